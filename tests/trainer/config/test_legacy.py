"""tests/data/v1/commands.json holds what the first release made of some commands. It is never regenerated."""

import json
from pathlib import Path

import pytest

from models.weights.read import open_weights
from tests.helpers import ROOT
from trainer.config.identity import deciding, differences, flattened
from trainer.config.legacy import completed
from trainer.config.load import load_config
from trainer.config.stored import stored_config
from trainer.errors import UserError
from trainer.storage.run_folder import RunFolder

RELEASED = json.loads((ROOT / "tests/data/v1/commands.json").read_text())


def leave_run(released):
    """As that release would have left it in the current folder."""
    config = json.loads(json.dumps(released["config"]))
    config["run"]["dir"], config["data"]["cache"] = (
        str(Path(p).absolute()) for p in (config["run"]["dir"], config["data"]["cache"])
    )
    RunFolder(Path(config["run"]["dir"])).record_config(config)
    return config


@pytest.mark.parametrize("released", RELEASED, ids=lambda released: " ".join(released["command"]))
def test_a_released_command_finds_its_run_its_bank_and_its_settings(released):
    stored = leave_run(released)
    found = load_config(released["command"]).plain()
    assert flattened(found).items() >= flattened(stored).items()
    assert deciding(found) == deciding(completed(stored))
    assert flattened(stored_config(stored, []).plain()).items() >= flattened(stored).items()


def test_only_the_users_own_change_differs_and_a_new_run_gets_todays_settings():
    stored = leave_run(next(released for released in RELEASED if released["command"] == ["experiment=demo"]))
    changed = load_config(["run.dir=runs/demo", "optimizer.lr=0.1"]).plain()
    assert list(differences(deciding(completed(stored)), deciding(changed))) == ["optimizer.lr"]
    assert load_config([]).generator.checkpoint == "bundled:demo_warm_start"
    assert load_config(["run.dir=new"]).generator.checkpoint == "bundled:demo_student"


def test_the_released_student_is_unchanged():
    assert open_weights("bundled:demo_warm_start").digest() == "90f2698d4ce798ca"


def test_14b_needs_its_checkpoint_named_unless_it_resumes_a_run_that_went_without():
    with pytest.raises(UserError, match=r"Missing generator\.checkpoint"):
        load_config(["experiment=wan_14b"])
    stored = next(r for r in RELEASED if r["command"][0] == "experiment=wan_14b")["config"]
    inherited = stored["generator"] | {"checkpoint": load_config(["experiment=wan_1_3b"]).generator.checkpoint}
    leave_run({"config": stored | {"generator": inherited, "run": stored["run"] | {"dir": "runs/wan_14b"}}})
    assert load_config(["experiment=wan_14b"]).generator.checkpoint.endswith("ode_init.pt")
