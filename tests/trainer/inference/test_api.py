import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import reelmatch
import torch
from hydra import initialize_config_module
from PIL import Image

from models.generators.causal_wan import CausalWan
from models.rollout import joined
from scripts import generate
from tests.clips import read_all
from tests.helpers import ROOT, read_lines, train_smoke
from trainer.networks.conditions import Condition


@pytest.fixture
def model(finished_run):
    return reelmatch.load(finished_run)


def made(out, *arguments):
    generate.main([f"out={out}", "prompts=p.txt", *arguments])
    return [Path(out, row["file_name"]) for row in read_lines(f"{out}/metadata.jsonl")]


def test_it_gives_the_frames_of_the_command(model, finished_run):
    Path("p.txt").write_text("a  cat")
    Path("then.txt").write_text("a dog")
    (file,) = made("out", f"source={finished_run}", "seed=3", "frames=9", "then=then.txt", "switch_at=4")
    parts = list(model.stream("a  cat", seed=3, frames=9, then={4: "a dog"}))
    assert [(part.shape, part.dtype) for part in parts] == [((n, 16, 16, 3), np.uint8) for n in (2, 2, 2, 2, 1)]
    model.save(np.concatenate(parts), "own.mp4")
    assert Path("own.mp4").read_bytes() == file.read_bytes()


def test_a_batch_gives_each_video_as_it_is_alone(model, finished_run, capsys):
    conditions = model.embed(["a cat", "a much longer dog", "a bird"])
    together = np.concatenate([np.stack(parts) for parts in model.videos(conditions, [1, 2, 3], 6)], 1).astype(int)
    alone = np.concatenate([parts[0] for parts in model.videos(conditions[1:2], [2], 6)])
    assert np.abs(together[1] - alone).max() <= 1
    Path("p.txt").write_text("\n".join(map(str, range(17))))
    batched, single = (made(size, f"source={finished_run}", f"batch={size}", "crf=0") for size in ("5", "1"))
    assert max(np.abs(read_all(a).astype(int) - read_all(b)).mean() for a, b in zip(batched, single, strict=True)) < 0.1
    assert re.search(r"frames a second on each rank, 5 at a time; the first came after", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("sampler", "kept"), [("{window:8,sink:0}", [0, 1, 2, 3, 4, 5]), ("{window:5,sink:1}", [3, 4, 5])]
)
def test_a_switch_continues_from_what_the_window_shows_under_the_new_text(finished_run, sampler, kept, monkeypatch):
    model = reelmatch.load(finished_run, overrides=[f"sampler={sampler}", "sampler.levels=[1.0]"])
    cat, dog = model.embed(["a cat", "a dog"])
    maker = model.ready(cat)
    monkeypatch.setattr(type(maker), "noise", lambda *_: lambda: torch.linspace(-1, 1, 768).view(1, 6, 2, 8, 8))
    plain, switched = (joined(list(maker.chunks([c], [0], 8))) for c in (cat, model.condition(cat, None, {6: dog}, 8)))
    assert torch.equal(switched[:, :, :6], plain[:, :, :6])
    fresh = joined(list(maker.chunks([replace(dog, given=plain[0, :, kept])], [0], len(kept) + 2)))
    torch.testing.assert_close(switched[:, :, 6:], fresh)
    assert not torch.allclose(switched[:, :, 6:], plain[:, :, 6:])


def test_only_a_student_trained_on_pictures_holds_its_first_frame_to_one(model, bank):
    picture = np.full((20, 20, 3), (200, 30, 60), np.uint8)
    new = reelmatch.load(train_smoke("run", bank, "picture.share=0.5", "train.updates=1") / "export/best")
    for one, is_held in ((model, False), (new, True)):
        condition = one.condition(Condition("", torch.zeros(1), 1), one.opening(picture, None, 4), {}, 4)
        assert (condition.picture is not None, condition.given is None) == (is_held, is_held)
        video = one.generate("a cat", start=picture)
        assert len(video) == 4
        assert np.abs(video[0].astype(int) - picture[0, 0]).max() <= 1


@pytest.mark.parametrize(
    "arguments",
    [{"frames": 0}, {"then": {99: "late"}}, {"start": np.zeros((8, 8))}, {"start": "absent.png"}, {"prompt": " "}],
)
def test_a_slip_is_refused_at_the_call(model, arguments):
    with pytest.raises(reelmatch.UserError):
        model.stream(**{"prompt": "a cat"} | arguments)


def test_foreign_weights_load_inside_another_hydra_application(small_models):
    with initialize_config_module("conf", version_base="1.3"):
        model = reelmatch.load(
            small_models / "wan",
            overrides=["experiment=wan_1_3b", f"wan={small_models}/wan", "video={frames:9,height:16,width:16}"],
        )
    assert model.generate("a red circle").shape == (9, 16, 16, 3)


def test_packages_that_hide_ours_are_named_in_one_message():
    Path("models").mkdir()
    Path("models/__init__.py").touch()
    Path("trainer.py").touch()
    said = subprocess.run([sys.executable, "-c", "import reelmatch"], capture_output=True, text=True).stderr
    assert re.search(r"ImportError: Another project's code hides .*trainer\.py, `models` is .*/models\. Start", said)


def test_the_manuals_examples_run(finished_run):
    Path("runs").mkdir()
    Path("runs/demo").symlink_to(finished_run)
    Image.new("RGB", (32, 32), "red").save("first.png")
    pages = (ROOT / "README.md", ROOT / "docs/generation.md")
    examples = [code for page in pages for code in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)]
    exec("\n".join(examples), {})
    assert len(read_all("story.mp4")) == 48


def test_a_numpy_seed_is_the_int_and_a_picture_may_be_pils(finished_run):
    model = reelmatch.load(finished_run)
    video = model.generate("a cat", seed=1)
    assert (model.generate("a cat", seed=np.int64(1)) == video).all()
    assert (model.generate("a cat", start=Image.fromarray(video[0])) == model.generate("a cat", start=video[0])).all()


def test_a_later_prompt_takes_effect_or_is_refused(finished_run):
    model = reelmatch.load(finished_run)
    plain = model.generate("a cat", frames=8)
    assert (model.generate("a cat", frames=8, then={6: "a dog"})[6:] != plain[6:]).any()
    with pytest.raises(reelmatch.UserError, match="take over"):
        model.generate("a cat", frames=8, then={7: "a dog"})


@pytest.mark.parametrize(
    ("suffix", "container"), [("gif", "gif"), ("webm", "webm"), ("mp4", "mp4"), ("mkv", "matroska")]
)
def test_a_saved_video_is_what_its_name_says(finished_run, suffix, container):
    model = reelmatch.load(finished_run)
    model.save(model.generate("a cat"), f"cat.{suffix}")
    with av.open(f"cat.{suffix}") as file:
        assert container in file.format.name
        assert len(list(file.decode(video=0))) == 4


def test_loading_leaves_other_threads_modules_alone(finished_run, monkeypatch):
    build, devices = CausalWan.__init__, []

    def with_a_neighbour(module, **architecture):
        with ThreadPoolExecutor(1) as pool:
            devices.append(pool.submit(lambda: torch.nn.Linear(2, 2).weight.device.type).result())
        build(module, **architecture)

    monkeypatch.setattr(CausalWan, "__init__", with_a_neighbour)
    model = reelmatch.load(finished_run)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(model.generate, ["a cat"] * 2)
    assert (first == second).all()
    assert {*devices, torch.nn.Linear(2, 2).weight.device.type} == {"cpu"}
