import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from scripts import generate
from tests.clips import read_all, shape_folder
from tests.helpers import CPU, read_lines, refusal
from trainer.runtime.meters import peak_tensor_bytes
from trainer.storage.locks import folder_lock


@pytest.fixture
def make(finished_run):
    def make(out, prompts, *overrides, source=finished_run):
        Path("prompts.txt").write_text("\n".join(prompts), encoding="utf-8")
        generate.main([f"source={source}", "prompts=prompts.txt", f"out={out}", *overrides])
        return [Path(out, row["file_name"]) for row in read_lines(f"{out}/metadata.jsonl")]

    return make


def test_a_video_depends_only_on_its_seed_and_prompt(make, finished_run):
    cat, dog = (file.read_bytes() for file in make("a", ["a cat", "a dog"]))
    other = make("b", ["a bird", "a dog"], "samples=2", source=finished_run / "export/best")
    assert other[2].read_bytes() == dog
    changed = [other[3], *make("c", ["a dog"], "seed=1"), *make("d", ["a dog"], "weights=initial")]
    assert len({cat, dog, *(file.read_bytes() for file in changed)}) == 5


def test_finished_files_are_skipped_but_not_across_settings(make, finished_run, capsys):
    (first,) = make("out", ["one"])
    stamp = first.stat().st_mtime_ns
    assert make("out", ["new", "one"])[1].stat().st_mtime_ns == stamp
    arguments = [f"source={finished_run}", "prompts=prompts.txt", "out=out", "seed=5"]
    assert "seed: was 0, now 5" in refusal(capsys, generate.main, arguments)


@pytest.mark.parametrize("naming", ["safe", "vbench"])
def test_any_prompt_gives_a_safe_name_of_its_own(make, naming):
    prompts = ["../../up", "a/b", "a_b", "-rf", ".", "???", "猫" * 300, "猫" * 301, "$(x) `y` ${z}"]
    files = make("out", prompts, f"naming={naming}")
    assert sorted(files) == sorted(Path("out").glob("[!.-]*.mp4"))
    assert len(files) == len(prompts)


def test_vbench_names_come_from_the_originals_and_conditioning_from_the_extended(make):
    Path("long.txt").write_text("a cat, drawn in great detail")
    extended = make("a", ["A cat, running."], "naming=vbench", "samples=2", "extended_prompts=long.txt")
    assert [file.name for file in extended] == ["A cat, running.-0.mp4", "A cat, running.-1.mp4"]
    assert extended[0].read_bytes() != make("b", ["A cat, running."], "naming=vbench")[0].read_bytes()


def test_any_length_at_flat_memory(make):
    def peak(frames):
        return peak_tensor_bytes(lambda: make(str(frames), ["a"], f"frames={frames}", "sampler.sink=1"), CPU)

    assert peak(61) == peak(9)
    assert len(read_all(next(Path("61").glob("*.mp4")))) == 61


def test_starting_from_a_picture_or_a_clip(make, tmp_path):
    Image.new("RGB", (40, 30), (200, 30, 60)).save("start.png")
    frames = read_all(make("a", ["a"], "start=start.png", "frames=6", "crf=0")[0])
    assert len(frames) == 6
    assert np.abs(frames[0].mean((0, 1)) - (200, 30, 60)).max() < 5
    clip = shape_folder(tmp_path / "clips", [0]) / "0.mp4"
    continued = read_all(make("b", ["a"], f"start={clip}", "crf=0")[0]).astype(int)
    assert np.abs(continued[:2] - read_all(clip)[:2]).mean() < 5


@pytest.mark.parametrize(
    "change",
    ["crf=30", "precision.generator=bf16", "+codec.gain=4", "text_encoder.positions=8", "extended_prompts=b.txt"],
)
def test_old_videos_are_not_kept_across_any_change(make, finished_run, capsys, change):
    for name in "ab":
        Path(f"{name}.txt").write_text(f"a cat, take {name}")
    settings = ["naming=vbench", "extended_prompts=a.txt"]
    make("out", ["a cat"], *settings)
    arguments = [f"source={finished_run}", "prompts=prompts.txt", "out=out", *settings, change]
    assert "from other settings" in refusal(capsys, generate.main, arguments)


def test_a_second_job_too_many_samples_and_weights_that_are_not_finite_are_refused(finished_run, capsys):
    Path("prompts.txt").write_text("a cat")
    broken = shutil.copytree(finished_run / "export/best", Path("broken"))
    arguments, file = (
        [f"source={broken}", "prompts=prompts.txt", "out=out"],
        broken / "diffusion_pytorch_model.safetensors",
    )
    with folder_lock(Path("out")):
        assert "Another job is generating" in refusal(capsys, generate.main, arguments)
    assert "samples=1000000000" in refusal(capsys, generate.main, [*arguments, "samples=1000000000"])
    save_file({name: tensor * np.nan for name, tensor in load_file(file).items()}, file)
    assert "is not finite" in refusal(capsys, generate.main, arguments)
    assert not list(Path("out").glob("*.mp4"))
