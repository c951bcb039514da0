"""tests/data/v*/commands.json hold what each release made of some commands. They are never regenerated."""

import copy
import json
from pathlib import Path

import pytest

from models.weights.read import open_weights
from tests.helpers import ROOT
from trainer.assembly.settings import load_config
from trainer.config.identity import differences
from trainer.config.keys import flattened, matches
from trainer.config.migrations import migrated
from trainer.config.stored import stored_config
from trainer.errors import UserError
from trainer.storage.run_folder import BANK_MARKER, RunFolder

RELEASED = {v: json.loads((ROOT / f"tests/data/{v}/commands.json").read_text()) for v in ("v1", "v2", "v3")}
EVERY = [pytest.param(one, id=f"{v} {' '.join(one['command'])}") for v, own in RELEASED.items() for one in own]


def leave_run(config):
    """As that release would have left it in the current folder."""
    config = copy.deepcopy(config)
    run, bank = Path(config["run"]["dir"]).absolute(), Path(config["data"]["cache"]).absolute()
    config["run"]["dir"], config["data"]["cache"] = str(run), str(bank)
    for folder in (run / "checkpoints/update_000001", bank):
        folder.mkdir(parents=True)
    (bank / BANK_MARKER).write_text("{}")
    RunFolder(run).record_config(config)
    return config


def made_by(version, *command):
    return next(one["config"] for one in RELEASED[version] if tuple(one["command"][: len(command)]) == command)


def changed(stored, config):
    return [
        key
        for key in differences(flattened(migrated(stored)), flattened(config.plain()))
        if not matches(key, ["origin"])
    ]


@pytest.mark.parametrize("released", EVERY)
def test_a_released_command_finds_its_run_its_bank_and_its_settings(released):
    stored = leave_run(released["config"])
    # Those are gone, as the changelog says, and their runs still open.
    if not any(word.startswith("+study=") for word in released["command"]):
        assert changed(stored, load_config(released["command"])) == []
    assert changed(stored, stored_config(stored, [])) == []


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_only_the_users_own_change_differs_and_a_new_run_gets_todays_settings(version):
    stored = leave_run(made_by(version, "experiment=demo"))
    config = load_config(["experiment=demo", "run.dir=runs/demo", "optimizer.lr=0.1"])
    assert changed(stored, config) == ["optimizer.lr"]
    assert "data.frame_rate=follow (stored: repeat)" in config.notices[0]
    assert load_config(["run.dir=new"]).data.frame_rate == "follow"


@pytest.mark.parametrize("released", RELEASED["v3"], ids=lambda one: " ".join(one["command"]))
def test_a_new_run_has_the_last_releases_settings_and_folders(released):
    config, wanted = load_config(released["command"]), migrated(released["config"])
    wanted["run"]["dir"] = str(Path(wanted["run"]["dir"]).absolute())
    wanted["data"]["cache"] = str(Path(wanted["data"]["cache"]).absolute())
    if "reward=[motion]" in released["command"]:  # under the footage recipe it never trained
        wanted["reward"]["motion"]["weight"] = 1.0
    if config.data.islands:  # that release found their controls later, and had a tether in no stage
        wanted["controls"] = config.plain()["controls"]
        wanted["objective"]["tether"]["weight"] = 0.0
    if config.run.native_bf16:  # and chose a CPU's precision later
        wanted["precision"]["generator"] = "fp32"
    wanted["data"] |= {"whole_videos": True, "declared_splits": True, "curate": wanted["data"]["curate"] and "auto"}
    if wanted["data"]["windows"]:  # footage now gives more clips, in a bank of their own
        wanted["data"] |= {"clips_per_video": None, "cache": config.data.cache}
        wanted["dmd"]["enabled"] = False  # and the parts that won nothing are gone
        del wanted["encoder"]["dinov2"], wanted["encoder"]["motion"]
        wanted["match"]["objectives"].remove("frames")
        wanted["objective"]["frames"]["past_noise"] = 0.0
    if wanted["data"]["windows"] or config.data.islands:  # the verdict now predicts held-out recordings
        wanted["eval"] |= {"episodes": 16, "lpips": "timm/vgg16.tv_in1k"}
        del wanted["objective"]["conditional"]["past_noise"], wanted["objective"]["conditional"]["past_swap"]
    wanted["original"] = config.plain()["original"]  # no run of that release sampled its references
    if "experiment=self_forcing" in released["command"]:  # now as its authors' code has it
        wanted["sampler"]["context_sigma"], wanted["ema"]["bias_corrected"] = 0.00498, False
        wanted["encoder"]["vjepa2"]["landmarks"] = None
    assert differences(flattened(wanted | {"origin": {}}), flattened(config.plain() | {"origin": {}})) == {}


def test_an_old_run_lends_no_setting_to_a_new_one():
    wanted = load_config(["experiment=virdm"]).optimizer
    leave_run(made_by("v1", "experiment=wan_1_3b"))
    assert load_config(["experiment=virdm"]).optimizer == wanted


def test_a_bundled_name_never_changes_its_weights():
    students = {folder.name for folder in (ROOT / "models/bundled").iterdir()} - {"lpips"}
    digests = {name: open_weights(f"bundled:{name}").digest() for name in students}
    assert digests == {
        "demo_warm_start": "90f2698d4ce798ca",
        "demo_student": "d45374520b895312",
        "islands": "8825bc04feb9d873",
        "islands_adapted": "f350bea47ee03353",
    }


def test_14b_needs_its_checkpoint_named_unless_it_resumes_a_run_that_went_without():
    with pytest.raises(UserError, match=r"Missing generator\.checkpoint"):
        load_config(["experiment=wan_14b"])
    stored = made_by("v1", "experiment=wan_14b")
    inherited = stored["generator"] | {"checkpoint": load_config(["experiment=wan_1_3b"]).generator.checkpoint}
    leave_run(stored | {"generator": inherited, "run": stored["run"] | {"dir": "runs/wan_14b"}})
    assert load_config(["experiment=wan_14b"]).generator.checkpoint.endswith("ode_init.pt")
