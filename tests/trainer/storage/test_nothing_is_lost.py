"""Only files that we wrote are ever replaced, and what a kill leaves is cleared."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import train
from models.weights import write
from scripts import export, generate, prepare
from tests.helpers import assert_identical, exported, refusal, smoke, train_smoke
from trainer.storage import files
from trainer.storage.run_folder import RunFolder


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def plant(folder, *names):
    for name in names:
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(f"my {name}")
    return contents(folder)


def test_an_export_replaces_its_own_files_through_a_link_and_leaves_the_rest(finished_run, capsys):
    mine = plant("real/export/last", "README.md", ".git/HEAD", "vae/config.json")
    Path("link").symlink_to("real/export/last")
    export.main([f"source={finished_run}", "weights=initial", "out=link"])
    (stray := Path("link/diffusion_pytorch_model-00001-of-00002.safetensors")).write_text("not of our writing")
    assert "has changed since" in refusal(capsys, export.main, [f"source={finished_run}", "out=link", "overwrite=true"])
    stray.unlink()
    export.main([f"source={finished_run}", "weights=last", "out=link", "overwrite=true"])
    assert Path("link").is_symlink()
    assert contents("real/export/last").items() >= mine.items()
    assert len(contents("real/export/last")) == 6
    assert_identical(exported("real"), exported(finished_run))


def test_foreign_weights_are_not_overwritten_even_on_request(finished_run, capsys):
    mine = plant("theirs", "config.json", "model.pt")
    for out in (["out=theirs"], ["out=theirs/model.pt", "format=self_forcing"]):
        assert "not an earlier export" in refusal(
            capsys, export.main, [f"source={finished_run}", *out, "overwrite=true"]
        )
    assert contents("theirs") == mine


def test_a_runs_exports_keep_the_users_files(finished_run, bank):
    shutil.copytree(finished_run, "run", ignore=shutil.ignore_patterns("wandb"))
    plant("run/export/best", "README.md")
    assert Path(train_smoke("run", bank, "train.updates=5"), "export/best/README.md").exists()


@pytest.mark.parametrize("name", ["config.yaml", "status.json", "export/x", "metrics.jsonl"])
def test_a_run_does_not_start_among_files_of_its_names(bank, capsys, name):
    mine = plant("project", name)
    for _ in range(2):
        assert "is not a run" in refusal(capsys, train.main, smoke("project", bank))
    assert contents("project") == mine


def test_nor_does_a_bank_or_generation(finished_run, capsys):
    mine = plant("clips", "rejected.jsonl", "metadata.jsonl")
    assert "is not a bank" in refusal(capsys, prepare.main, ["experiment=smoke", "data.cache=clips"])
    Path("prompts.txt").write_text("a cat")
    assert "did not write" in refusal(
        capsys, generate.main, [f"source={finished_run}", "prompts=prompts.txt", "out=clips"]
    )
    assert contents("clips") == mine


@pytest.mark.parametrize("form", ["diffusers", "self_forcing"])
def test_an_export_on_a_full_disk_is_one_message_and_keeps_the_earlier_one(finished_run, capsys, monkeypatch, form):
    arguments = [f"source={finished_run}", "out=out/model", f"format={form}", "overwrite=true"]
    export.main(arguments)
    before, save_file, save = contents("out"), write.save_file, torch.save
    monkeypatch.setattr(write, "save_file", lambda tensors, *_, **__: save_file(tensors, "/proc/full"))
    monkeypatch.setattr(torch, "save", lambda content, _: save(content, "/dev/full"))
    assert "Is the disk full" in refusal(capsys, export.main, arguments)
    assert contents("out") == before


def test_what_a_dead_writer_left_goes_and_a_live_ones_stays(finished_run):
    code = "from pathlib import Path; from trainer.storage.files import partial_path; partial_path(Path()).mkdir()"
    subprocess.run([sys.executable, "-c", code], check=True)
    live, old = files.partial_path(Path()), Path(".partial-of-another-machine")
    for file in (live, old):
        file.touch()
    os.utime(old, (0, 0))
    export.main([f"source={finished_run}", "out=out"])
    assert list(Path().glob(".partial-*")) == [live]


def test_a_lock_that_is_held_is_named(bank, capsys):
    with RunFolder(Path("run")).claimed():
        assert f"{Path('run/.lock').absolute()}: delete it" in refusal(capsys, train.main, smoke("run", bank))
    assert "writer" in json.loads(Path("run/status.json").read_text())
