import json
import shutil
from pathlib import Path

import pytest

from tests.clips import shape_folder
from tests.helpers import assert_identical, exported, metrics, train_smoke

ADAPT = ["adapt={updates:3,clips:4,eval_every:0}", "adapt.optimizer.lr=2e-3", "optimizer@adapt.optimizer=muon"]
FAR = "loss.bandwidth=0.3"  # the untrained student's reach is then about 0.1


def test_one_curve_holds_both_stages_and_equals_two_runs_in_a_row(bank):
    run = train_smoke("run", bank, *ADAPT, "adapt.when=always", "train.updates=null", "optimizer.horizon=2")
    rows = metrics(run)
    assert [(row["stage"], "mmd/pixels" in row, "eval/mmd" in row) for row in rows] == [
        *[("adapt", False, False)] * 2,
        ("adapt", False, True),
        ("match", True, False),
        ("match", True, True),
    ]
    assert (rows[0]["lr"], rows[3]["lr"]) == (2e-3, 1e-3)
    assert json.loads((run / "summary.json").read_text())["adaptation_updates"] == 3

    flow = ["loss.enabled=false", "continuation={space:latents,levels:schedule}", "optimizer=muon", "train.updates=3"]
    alone = train_smoke("flow", bank, *flow, "optimizer={lr:2e-3,horizon:3}")
    first = train_smoke("first", bank, *ADAPT, "adapt.when=always", "train.updates=3", "optimizer.horizon=2")
    assert_identical(exported(first), exported(alone))
    train_smoke("first", bank, *ADAPT, "adapt.when=always", "train.updates=null", "optimizer.horizon=2")
    assert_identical(exported(first), exported(run))


@pytest.mark.parametrize(
    ("overrides", "stages", "said"),
    [
        (["adapt.when=auto", FAR], ["adapt"] * 3 + ["match"], "below 0.5. The first 3 updates adapt"),
        (["adapt.when=auto"], [None] * 4, "near enough to match without adapting"),
        ([FAR], [None] * 4, "To adapt by flow matching first, set adapt.when=auto"),
    ],
)
def test_the_reach_before_update_one_decides_or_warns(bank, capsys, overrides, stages, said):
    assert [row.get("stage") for row in metrics(train_smoke("run", bank, *ADAPT, *overrides))] == stages
    assert said in capsys.readouterr().out


def test_a_recipe_in_reach_gets_no_warning(bank, capsys):
    train_smoke("run", bank, "train.updates=1")
    assert "reach is" not in capsys.readouterr().out


def test_a_bank_without_latents_or_videos_still_serves(tmp_path, capsys):
    train_smoke("old", "bank", f"data.path={shape_folder(tmp_path / 'clips', range(12))}", "train.updates=0")
    shutil.rmtree("clips")
    train_smoke("run", "bank", *ADAPT, "adapt.when=auto", "adapt.reach=9", "train.updates=1")
    assert "the bank has no latents to adapt on" in capsys.readouterr().out
    assert Path("run/export/best").is_dir()
