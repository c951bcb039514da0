"""Files of format 3 must open in every later release. tests/data/v3 is never regenerated."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import reelmatch

import train
from scripts import evaluate, study
from tests.helpers import ROOT, metrics

V3 = ROOT / "tests/data/v3"
SETTINGS = (V3 / "overrides.txt").read_text().split()
CURVES = json.loads((V3 / "curves.json").read_text())
STEERED = ["data.path=takes", "data.cache=steered_bank"]
SCENES = ["data.path=films", "data.cache=bank"]
RELEASED_DEFAULTS = [
    *("dmd.enabled=true", "encoder.motion.weight=2", "match.objectives=[matching,conditional,frames,tether]"),
    *("+objective.conditional.past_noise=0.2", "+objective.conditional.past_swap=0.1"),
    "objective.frames.past_noise=0.4",
]


@pytest.fixture(autouse=True)
def _copies(_isolated):
    shutil.copytree(V3, ".", dirs_exist_ok=True)


@pytest.mark.parametrize(
    ("run", "curve", "command"),
    [
        ("steered", "steered", [*SETTINGS, *STEERED, "run.dir=steered"]),
        ("steered", "steered", ["resume=steered", "data.cache=steered_bank"]),
        ("scenes", "scenes", [*SETTINGS, *SCENES, "run.dir=scenes"]),
        ("new", "scenes", [*SETTINGS, *SCENES, "run.dir=new", *RELEASED_DEFAULTS]),
    ],
)
def test_a_run_goes_on_along_the_curve_of_its_release(run, curve, command):
    train.main([*command, "train.updates=7"])
    for found, wanted in zip(metrics(run), CURVES[curve], strict=True):
        trained = [name for name in wanted if name.endswith(("lr", "loss", "grad_norm")) or name.startswith("mmd/")]
        assert [found[name] for name in trained] == pytest.approx([wanted[n] for n in trained], rel=5e-3, abs=1e-6)


def test_an_export_takes_its_controls_and_scores_as_its_run_did():
    model = reelmatch.load("steered/export/best")
    assert len(model.controls) == 2
    assert model.generate(model.captions[0], controls=np.ones((8, 2))).shape == (8, 32, 32, 3)
    evaluate.main(["source=steered/export/best", "data.cache=steered_bank", "out=scores.json"])
    wanted = json.loads(Path("steered/summary.json").read_text())["best"]["mmd/motion"]
    assert json.loads(Path("scores.json").read_text())["mmd/motion"] == pytest.approx(wanted, rel=1e-3)


def test_a_study_keeps_its_results_and_takes_another_arm(monkeypatch):
    def results():
        return {row["arm"]: row for row in csv.DictReader(Path("study/results.csv").read_text().splitlines())}

    def run(trials, *_, **__):
        for trial in trials:
            started.append(trial.label)
            train.main(trial.overrides)

    before, started = results(), []
    monkeypatch.setattr("trainer.studies.study.run_locally", run)
    study.main([*Path("study.txt").read_text().split(), "run.trusted=true", "arms=[flow,matching,dmd]"])
    assert started == ["dmd, seed 0"]
    assert {arm: results()[arm] for arm in before} == before
