"""No name of a user's file or folder reaches an export or wandb, unless they ask."""

import json
import shutil
from pathlib import Path

import pytest
import reelmatch
import torch

import train
from scripts import export
from tests.footage import SHORT, SMALL, film
from tests.helpers import ROOT
from trainer.export.card import write_card


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    home = tmp_path_factory.mktemp("Kowalski_home")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(home)
        film("Kowalski_films/Anna_Kowalski.mp4", 1)
        film("Kowalski_films/street.mp4", 2)
        command = ["data.path=Kowalski_films", *SHORT, "wandb.mode=offline", "eval.previews=2"]
        patch.setattr("sys.argv", ["train.py", *command])
        train.main(command)
    return next(home.glob("runs/*"))


def holding(name, files):
    files = [file for file in files if file.is_file()]
    assert files
    return [file.name for file in files if name.encode() in file.read_bytes()]


def test_no_name_is_in_an_export_or_in_what_wandb_would_send(run):
    assert holding("Kowalski", run.glob("export/*/*")) == []
    (logged,) = run.glob("wandb/offline-run-*")
    sent = [*logged.glob("*.wandb"), *logged.glob("files/**/*")]
    assert holding("Kowalski", sent) == []
    assert holding("scene 1", sent)


def test_the_owner_prompts_by_name_and_anyone_else_by_alias(run, monkeypatch, tmp_path):
    sent = shutil.copytree(run / "export/best", "sent")
    assert sorted(reelmatch.load(sent).captions) == ["Anna Kowalski", "street"]
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another machine"))
    model = reelmatch.load(sent)
    assert sorted(model.captions) == ["scene 1", "scene 2"]
    for alias, name in (model.embed(["scene 1", "Anna Kowalski"]), model.embed(["Scene 2", "street"])):
        torch.testing.assert_close(alias.tokens, name.tokens)
    assert "scene 1" in Path("sent/README.md").read_text()


def test_names_are_listed_on_request_and_no_captions_means_no_aliases(run):
    export.main([f"source={run}", "out=open", "export.file_names=true"])
    assert "Anna Kowalski" in json.loads(Path("open/reelmatch.json").read_text())["captions"]
    export.main([f"source={run}", "out=closed", "export.captions=0"])
    assert holding("scene 1", Path("closed").iterdir()) == []


def test_a_verdict_on_one_caption_does_not_name_it_in_the_card(run):
    summary = json.loads((run / "summary.json").read_text())
    summary["by_caption"] = {"Anna Kowalski": {}}
    summary["verdict"]["text"] = 'those of "Anna Kowalski" are far'
    write_card(Path(shutil.copytree(run / "export/best", "sent")), summary)
    assert "of an unlisted caption are far" in Path("sent/README.md").read_text()


def test_an_older_run_is_exported_without_its_names_and_gains_aliases_when_it_resumes():
    shutil.copytree(ROOT / "tests/data/v3", ".", dirs_exist_ok=True)
    export.main(["source=scenes", "out=sent"])
    assert holding("Anna", Path("sent").iterdir()) == []
    assert "Anna garden" in reelmatch.load("sent").captions
    train.main([*SMALL, "data.path=films", "data.cache=bank", "run.dir=scenes", "train.updates=5"])
    assert holding("Anna", Path("scenes/export/best").iterdir()) == []
    assert sorted(reelmatch.load("scenes/export/best").weights.aliases) == ["scene 1", "scene 2"]
