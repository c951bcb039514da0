"""References never stutter."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml

import train
from tests.helpers import read_lines, refusal, smoke, train_smoke
from trainer.data.video.writing import write_mp4

SETTINGS = ["data.path=clips", "data.default_caption=noise", "train.updates=0"]


def films(rate, names=range(12)):
    Path("clips").mkdir(exist_ok=True)
    for name in names:
        write_mp4(
            Path(f"clips/{name}.mp4"),
            [np.random.RandomState(name).randint(255, size=(8, 16, 16, 3), dtype=np.uint8)],
            rate,
        )


def test_a_small_recipe_follows_slow_footage():
    films(5)
    run = train_smoke("run", "bank", *SETTINGS, "data.frame_rate=follow")
    assert yaml.safe_load((run / "config.yaml").read_text())["video"]["fps"] == 5
    assert all(np.diff(clip["frames"]).tolist() == [1, 1, 1] for clip in read_lines("bank/clips.jsonl"))
    train_smoke("run", "bank", *SETTINGS, "data.frame_rate=follow", "train.updates=1")
    assert json.loads((run / "summary.json").read_text())["updates"] == 1


@pytest.mark.parametrize("fixing", [["data.frame_rate=fixed"], ["data.frame_rate=follow", "video.fps=8"]])
def test_at_a_fixed_rate_slow_footage_is_rejected_with_the_reason(capsys, fixing):
    films(5)
    assert "12 too slow" in refusal(capsys, train.main, smoke("run", "bank", *SETTINGS, *fixing))
    films(8, range(12, 24))
    train_smoke("run", "bank", *SETTINGS, *fixing)
    assert {row["reason"] for row in read_lines("bank/rejected.jsonl")} == {"too slow"}
    assert all(len(set(clip["frames"])) == 4 for clip in read_lines("bank/clips.jsonl"))
