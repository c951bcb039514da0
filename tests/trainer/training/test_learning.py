"""The bundled student on the demo's own settings, cut down to seconds. It downloads the text encoder."""

import json
from pathlib import Path

import train


def test_matching_improves_a_measure_outside_the_loss_and_keeps_the_motion():
    small = ["encoder=[pixels,motion,texture]", "encoder@judge=[]", "data.shapes=192", "batch.population=16"]
    train.main(
        [*small, "optimizer.horizon=16", "eval.videos=32", "run.dir=run", "run.threads=1", "wandb.mode=disabled"]
    )
    summary = json.loads(Path("run/summary.json").read_text())
    initial, best = summary["initial"], summary["best"]
    assert summary["best_update"] == 16
    assert best["patch_distance"] < 0.7 * initial["patch_distance"]
    assert 0.8 < best["motion"] < 1.5
    assert best["shapes/direction"] > 0.85
