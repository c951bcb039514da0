"""`data.path=` alone, with untrained encoders and a few updates."""

import json
import math
import shutil
from pathlib import Path

import pytest
import reelmatch
import torch

import train
from scripts import export
from tests.clips import write
from tests.films import shot
from tests.helpers import metrics, read_lines
from trainer.assembly.settings import load_config
from trainer.bank.intake import take_in
from trainer.data.video.reading import read_cuts


def small(models):
    return [
        *(f"{key}.model={models}/bert" for key in ("text_encoder", "prompt_encoder")),
        f"judge.resnet50.model={models}/resnet50",
        "generator.architecture={num_layers:1,num_attention_heads:1,ffn_dim:16,text_dim:24}",
        f"eval.lpips={models}/vgg16",
        *("codec={steps:6,width:8,batch:2}", "data.windows=40", "long.frames=12", "eval={videos:4,previews:1}"),
        *("adapt={updates:2,clips:4}", "stage.conditional.updates=1", "match.updates=1", "batch.population=4"),
        *("objective.conditional.pasts=2", "objective.first_frames.chunks=2", "run.threads=1", "wandb.mode=disabled"),
    ]


def psnr_of(run):
    """Of the run's codec, on the bank's held-out clips."""
    model = reelmatch.load(run)
    config = model.config
    errors = []
    for clip in take_in(config, (), None).clips:
        if clip.split == "heldout":
            (frames,) = read_cuts(Path(clip.source), [clip.cut], config.video)
            pixels = torch.from_numpy(frames).permute(3, 0, 1, 2)[None] / 255
            errors.append(float((model.codec.decode(model.codec.encode(pixels)) - pixels).detach().square().mean()))
    return -10 * math.log10(sum(errors) / len(errors))


def test_raw_films_without_captions_become_an_export_that_needs_no_bank(small_models, capsys):
    Path("films").mkdir()
    write(Path("films/my_garden.mp4"), shot(1, 40) + shot(2, 40), 10)
    write(Path("films/street.mp4"), shot(3, 80), 20)
    train.main(["data.path=films", "data.cache=bank", "run.dir=run", *small(small_models)])
    printed = capsys.readouterr().out
    assert printed.index("the run should take about") < printed.index("The codec returns held-out clips")
    assert "my garden, shot 1; my garden, shot 2; street" in printed
    clips = read_lines("bank/clips.jsonl")
    assert len({(clip["caption"], clip["split"]) for clip in clips}) == 6
    assert [row["stage"] for row in metrics("run")] == ["adapt", "adapt", "conditional", "match"]
    assert {"mmd/pixels", "mmd/activity", "conditional/loss", "tether/loss"} <= metrics("run")[-1].keys()
    assert json.loads(Path("run/samples/fit.json").read_text())["psnr"] == pytest.approx(psnr_of("run"), abs=0.01)

    wanted = reelmatch.load("run", "last").generate("street", frames=20)
    export.main(["source=run", "weights=last", "out=sent"])
    for folder in ("bank", "run", "films"):
        shutil.rmtree(folder)
    model = reelmatch.load("sent")
    assert (wanted.shape, model.fps) == ((20, 64, 112, 3), 10)
    assert (model.generate("street", frames=20) == wanted).all()


def test_clips_choose_the_recipe_unless_one_is_named():
    codecs = [
        load_config(overrides).plain()["codec"]["_target_"].rpartition(".")[2]
        for overrides in ([], ["data.path=x"], ["data.mix=[{path:x,weight:1}]"], ["experiment=demo", "data.path=x"])
    ]
    assert codecs[0] == codecs[3] != codecs[1] == codecs[2] == "ConvCodec"
    sides = [load_config(["data.path=x", f"effort={name}"]).video.height for name in ("quick", "gpu_128", "gpu_256")]
    assert sides == [64, 128, 256]
