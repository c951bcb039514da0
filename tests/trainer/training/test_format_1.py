"""Files of format 1 must open in every later release. tests/data/v1 is never regenerated."""

import json
import shutil
from pathlib import Path

import pytest

import train
from scripts import evaluate, export, generate
from tests.helpers import ROOT, assert_identical, exported, metrics, refusal, saved_tensors
from trainer.storage.run_folder import RunFolder

V1 = ROOT / "tests/data/v1"
SETTINGS = [*(V1 / "overrides.txt").read_text().split(), "run.dir=run", "data.cache=bank"]
NEXT = json.loads((V1 / "next_update.json").read_text())


@pytest.fixture(autouse=True)
def _copies(_isolated):
    for name in ("run", "bank"):
        shutil.copytree(V1 / name, name)


def test_a_checkpoint_resumes_on_its_bank(capsys):
    before = saved_tensors("run")
    assert {name.split("/")[0] for name in before} == {"weights", "first_moments", "second_moments", "ema", "best"}
    train.main([*SETTINGS, "train.updates=4"])
    assert "A new data.cache decodes the clips afresh" in capsys.readouterr().out
    rows = metrics("run")
    assert [row["update"] for row in rows] == [1, 2, 3, 4]
    assert {name: rows[3][name] for name in NEXT} == pytest.approx(NEXT, rel=1e-3)


def test_an_export_generates_evaluates_and_equals_its_checkpoint():
    Path("prompts.txt").write_text("a red circle moving left")
    generate.main(["source=run/export/best", "prompts=prompts.txt", "out=videos"])
    assert len(list(Path("videos").glob("*.mp4"))) == 1
    evaluate.main(["source=run/export/best", "data.path=null", "data.cache=bank", "out=scores.json"])
    wanted = json.loads(Path("run/summary.json").read_text())["best"]["mmd/pixels"]
    assert json.loads(Path("scores.json").read_text())["mmd/pixels"] == pytest.approx(wanted, rel=1e-3)
    RunFolder(Path("run")).record(state="stopped")  # so that the checkpoint is read, not the export
    export.main(["source=run", "weights=best", "out=again/export/best"])
    assert_identical(exported("again", "best"), exported("run", "best"))


@pytest.mark.parametrize(
    "file", ["bank/bank.json", "run/checkpoints/update_000002/manifest.json", "run/export/best/reelmatch.json"]
)
def test_a_newer_format_is_refused(file, capsys):
    Path(file).write_text(json.dumps(json.loads(Path(file).read_text()) | {"format_version": 99}))
    main, arguments = (export.main, ["source=run/export/best", "out=x"]) if "export" in file else (train.main, SETTINGS)
    assert "needs a newer reelmatch" in refusal(capsys, main, arguments)


def test_resume_needs_no_command_and_a_users_change_is_still_refused(capsys):
    assert "loss.kernel: was gaussian, now laplace" in refusal(capsys, train.main, [*SETTINGS, "loss.kernel=laplace"])
    assert "loss.prompt_aware: was True" in refusal(capsys, train.main, [s for s in SETTINGS if "prompt" not in s])
    assert "seed: was 0, now 1" in refusal(
        capsys, train.main, ["resume=run", "data.path=null", "data.cache=bank", "seed=1"]
    )
    train.main(["resume=run", "data.path=null", "data.cache=bank", "train.updates=3"])
    train.main(["resume=run", "train.updates=4"])
    assert {name: metrics("run")[3][name] for name in NEXT} == pytest.approx(NEXT, rel=1e-3)
