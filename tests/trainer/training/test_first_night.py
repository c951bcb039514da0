"""Refusals come early, progress is told, and a run in any state gives its results."""

import errno
import re
import shutil
import time
from pathlib import Path

import pytest
import torch

import train
from scripts import evaluate, report
from tests.clips import shape_folder
from tests.helpers import (
    CPU,
    assert_identical,
    assert_same_run,
    exported,
    metrics,
    read_lines,
    refusal,
    smoke,
    train_smoke,
)
from trainer.assembly import needs
from trainer.assembly.settings import load_config
from trainer.checkpoint.store import CheckpointStore
from trainer.runtime.meters import peak_tensor_bytes
from trainer.runtime.stopping import StopRequests
from trainer.storage import files
from trainer.tracking import console
from trainer.training.loop import Loop

OWN = ["experiment=smoke", "wandb.mode=disabled", "train.updates=1"]


@pytest.fixture
def clips(tmp_path):
    return shape_folder(tmp_path / "clips", range(12))


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["generator.architecture.text_dim=8"], "takes 8 numbers a token of text, but the text_encoder gives 16"),
        (["data.memory_limit_gb=1e-6"], "Raise data.memory_limit_gb"),
        (["eval.metric=chunk_jump", "sampler.chunk_frames=4"], "cannot be measured"),
        (["checkpoint.keep=10000000", "generator.architecture.ffn_dim=60000"], "lower checkpoint.keep"),
        (["optimizer=muon", "train.parameters=bias"], "no trainable matrix"),
    ],
)
def test_a_refusal_comes_before_extraction(capsys, overrides, message):
    assert message in refusal(capsys, train.main, smoke("run", "bank", *overrides))
    assert not list(Path("bank").glob("features/*/*.safetensors"))


def test_too_little_host_memory_names_what_takes_it(capsys, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    sizes = ["memory.keep_pixels=true", "batch={population:256,gradient:256}"]
    assert "3.1 MB for memory.keep_pixels" in refusal(capsys, train.main, smoke("run", "bank", *sizes))
    wan = load_config(["experiment=wan_1_3b"])
    assert needs.host_bytes(wan, needs.Size(0, 0), 1)["memory.keep_pixels"] == pytest.approx(24.8e9, rel=0.01)


def test_a_refused_resume_leaves_the_bank_as_it_was(clips, capsys):
    train_smoke("run", "bank", "data.path=clips", "train.updates=1")
    before = {file: file.read_bytes() for file in Path("bank").glob("*.*")}, sorted(Path("bank/features").rglob("*"))
    shape_folder(clips, range(20, 24))
    (clips / "empty.mp4").touch()
    assert "data.path: was contents" in refusal(capsys, train.main, smoke("run", "bank", "data.path=clips"))
    assert before == ({file: file.read_bytes() for file in before[0]}, sorted(Path("bank/features").rglob("*")))


def test_evaluation_never_holds_out_a_clip_that_was_trained_on(clips, capsys):
    train_smoke("run", "bank", "data.path=clips", "train.updates=1")
    trained = {row["source"] for row in read_lines("bank/clips.jsonl") if row["split"] == "train"}
    shape_folder(clips, range(20, 36))
    evaluate.main(["source=run/export/best", "out=scores.json", "data.held_out=0.6"])
    assert not trained & {row["source"] for row in read_lines("bank/clips.jsonl") if row["split"] != "train"}
    said = capsys.readouterr().out
    assert "that the run trained on are kept out" in said
    assert "warning: The clips are not those of the run" in said
    shutil.copytree("run/export/best", "alone")
    evaluate.main(["source=alone", "out=scores.json"])
    assert "It may have trained on some" in capsys.readouterr().out


def test_every_spelling_of_a_path_is_one_run_and_a_moved_project_goes_on(monkeypatch, tmp_path, capsys):
    shape_folder(tmp_path / "here/clips", range(12))
    monkeypatch.chdir("here")
    spellings = ("clips", "clips/", "./clips", tmp_path / "here/clips", "'clips'")
    assert len({(c.run.dir, c.data.cache) for c in (load_config([*OWN, f"data.path={s}"]) for s in spellings)}) == 1
    train.main([*OWN, "data.path=clips"])
    monkeypatch.chdir(Path(tmp_path / "here").rename(tmp_path / "there"))
    (run,) = Path("runs").iterdir()
    capsys.readouterr()
    evaluate.main([f"source={run}", "out=scores.json"])
    train.main([*OWN, "data.path=clips/", "train.updates=2"])
    said = capsys.readouterr().out
    assert "Resumed from update 1" in said
    assert "Extracting" not in said
    assert not (tmp_path / "here").exists()


def test_piped_output_has_whole_lines_by_time_and_the_log_one_for_each_update(bank, capsys):
    run = train_smoke("run", bank)
    said, line = (
        capsys.readouterr().out,
        r"update \d/4: mmd/pixels \S+, mmd/motion \S+, grad_norm \S+, \S+ s, \S+ GB, \d+ s left",
    )
    assert {"1", "4"} <= {one[7] for one in re.findall(f"^{line}$", said, re.MULTILINE)}
    assert len(re.findall(line, (run / "logs/rank_0.log").read_text())) == 4
    assert not {"\r", "\x1b"} & set(said)


def test_long_work_is_never_silent(monkeypatch, capsys):
    monkeypatch.setattr(console, "QUIET_SECONDS", 0.05)

    def hear(text):
        deadline = time.monotonic() + 60
        while text not in capsys.readouterr().out:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with console.to_console():
        hear("Still at work")
        for _ in console.progress([1], "Fitting", 1):
            hear("Fitting")


def test_a_stop_file_from_before_the_job_does_not_stop_it(bank):
    Path("run").mkdir()
    Path("run/STOP").touch()
    assert len(metrics(train_smoke("run", bank))) == 4


def test_the_time_limit_writes_the_results_and_report_rebuilds_them(bank, monkeypatch, capsys):
    check = StopRequests.check

    def after_two_updates(self):
        self.deadline = 0 if Path("run/checkpoints/update_000002").exists() else None
        check(self)

    with monkeypatch.context() as patch:
        patch.setattr(StopRequests, "check", after_two_updates)
        train_smoke("run", bank)
    page = Path("run/report.html").read_text()
    assert "the weights of update 2, the last that was scored. The run is stopped" in page
    assert page.count("data:video/mp4") == 6
    assert_identical(exported("run"), exported(train_smoke("two", bank, "train.updates=2")))

    train_smoke("run", bank)
    wanted = {name: tensor.clone() for name, tensor in exported("run", "best").items()}
    Path("run/export/best/diffusion_pytorch_model.safetensors").write_bytes(b"")
    Path("run/samples/best/00.mp4").write_bytes(b"\0" * 30)
    assert "scripts.report" in refusal(capsys, evaluate.main, ["source=run", "out=scores.json"])
    report.main(["source=run"])
    assert_identical(exported("run", "best"), wanted)
    assert Path("run/report.html").read_text().count("data:video/mp4") == 5


def test_a_disk_that_is_full_for_a_while_loses_nothing(bank, finished_run, monkeypatch, capsys):
    full, update, sync = [], Loop.update, files.os.fsync

    def fills_at_two(loop):
        full[:] = [True] * (loop.state.progress.update + 1 in (2, 3))
        update(loop)

    def refuses(descriptor):
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(Loop, "update", fills_at_two)
    monkeypatch.setattr(files.os, "fsync", refuses)
    assert_same_run(train_smoke("run", bank), finished_run)
    assert "Training goes on" in capsys.readouterr().out


def test_a_save_copies_no_weights(bank, monkeypatch):
    peaks, save = [], CheckpointStore.save
    monkeypatch.setattr(
        CheckpointStore, "save", lambda *a: peaks.append(peak_tensor_bytes(lambda: [save(*a), torch.ones(1)], CPU))
    )
    run = train_smoke("run", bank, "train.updates=2")
    assert 0 < max(peaks) < 0.1 * (run / "export/last/diffusion_pytorch_model.safetensors").stat().st_size
