"""Recovery through the real launcher, on two FSDP ranks."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import train
from tests.helpers import (
    ENVIRONMENT,
    ROOT,
    assert_same_run,
    exported,
    finish,
    flip_byte,
    kill,
    launch,
    metrics,
    read_lines,
    refusal,
    relative_error,
    smoke,
    start,
    train_smoke,
    wait_for,
)
from trainer.storage.run_folder import RunFolder

FAULTY = ("-m", "tests.e2e.faulty_train")
SETTINGS = ("ema.start=3", "train.updates=5", "eval.videos=7", "optimizer.eps=1e-4", "checkpoint.keep=3")


@pytest.fixture(scope="module")
def whole(tmp_path_factory, bank):
    run = tmp_path_factory.mktemp("whole")
    launch(ROOT / "train.py", *smoke(run, bank, *SETTINGS), ranks=2)
    return run


def test_a_kill_in_a_save_an_exception_and_sigterm_lose_nothing(whole, bank, capsys):
    arguments, folder = smoke("run", bank, *SETTINGS), RunFolder(Path("run"))
    launch(*FAULTY, "kill_in_save", *arguments, ranks=2, ok=False)
    assert [path.name for path in Path("run/checkpoints").glob("update_*")] == ["update_000002"]
    assert folder.state() in ("killed", "failed")

    output = launch(*FAULTY, "exception", *arguments, ranks=2, ok=False)
    assert "Resumed from update 2" in output
    assert output.count("Traceback") == output.count("error on rank 1: Traceback") == 1
    assert folder.status()["reason"] == "RuntimeError: the first cause"

    process = start(*FAULTY, "wait", *arguments, ranks=2)
    wait_for(Path("waiting").exists, process)
    assert "Another process" in refusal(capsys, train.main, arguments)
    process.terminate()
    assert "Stopped by SIGTERM, with update 3 saved" in finish(process, ok=None)
    assert folder.state() == "stopped"

    shutil.copytree("run", "fewer_ranks")
    launch(ROOT / "train.py", *arguments, ranks=2)
    assert_same_run("run", whole)
    assert [row["update"] for row in metrics("run")] == [1, 2, 3, 4, 5]
    assert not list(Path("run").rglob(".partial*"))

    train_smoke("fewer_ranks", bank, *SETTINGS)
    for kind in ("last", "ema", "best"):
        assert relative_error(exported("fewer_ranks", kind), exported(whole, kind)) < 1e-5
    assert metrics("fewer_ranks")[-1] == pytest.approx(metrics(whole)[-1], rel=1e-3, abs=1e-5)


def test_damage_memory_a_changed_objective_a_nan_a_full_disk_and_the_clock(whole, bank):
    arguments, folder = smoke("run", bank, *SETTINGS), RunFolder(shutil.copytree(whole, Path("run")))
    for update in (4, 5):
        flip_byte(f"run/checkpoints/update_00000{update}/weights-00001.safetensors")
    output = launch(*FAULTY, "out_of_memory", *arguments, ranks=2, ok=False)
    assert output.count("Falling back to update_000002") == 2
    assert output.count("Out of memory in the rollout phase. Lower batch.micro") == 1

    assert launch(ROOT / "train.py", *arguments, "seed=1", ranks=2, ok=False).count("seed: was 0, now 1") == 1
    launch(ROOT / "train.py", *arguments, "run.time_limit_minutes=0.01", ranks=2)
    assert (folder.state(), folder.status()["reason"]) == ("stopped", "the time limit")

    output = launch(*FAULTY, "nan_and_full_disk", *arguments, ranks=2)
    assert "Update 4 is skipped: the pixels features on rank 1 are not finite" in output
    assert "The checkpoint of update 4 could not be written" in output
    assert [row["skipped"] for row in metrics("run")] == [0, 0, 0, 1, 0]
    saved = json.loads(Path("run/checkpoints/update_000005/manifest.json").read_text())["state"]
    assert (saved["optimizer_steps"], saved["ema_count"]) == (4, 2)


def test_no_rank_saves_more_than_its_share(whole):
    first, second = (file.stat().st_size for file in sorted(whole.glob("checkpoints/update_000005/weights-*")))
    assert max(first, second) < 0.6 * (whole / "export/last/diffusion_pytorch_model.safetensors").stat().st_size


def test_two_machines_on_loopback_give_the_same_run(whole, bank):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = [
        f"--config_file={ROOT}/conf/accelerate/multi_node.yaml",
        "--main_process_ip=127.0.0.1",
        f"--main_process_port={port}",
    ]
    arguments = smoke("run", bank, *SETTINGS)
    machines = [
        start(ROOT / "train.py", *arguments, ranks=2, launcher=[*options, f"--machine_rank={n}"]) for n in (0, 1)
    ]
    for machine in machines:
        finish(machine)
    assert_same_run("run", whole)


def test_jobs_that_share_a_cache_survive_a_kill_and_each_other(finished_run, bank):
    arguments = ("-m", "scripts.prepare", "experiment=smoke", "data.cache=shared")
    jobs = [start(*arguments) for _ in range(3)]
    wait_for(lambda: list(Path("shared").glob("features/*")))
    kill(jobs[0])
    for job in jobs[1:]:
        finish(job)
    assert_same_run(train_smoke("run", "shared"), finished_run)
    assert len(read_lines("shared/clips.jsonl")) == 24
    assert json.loads(Path("shared/bank.json").read_text()) == {"format_version": 2}


@pytest.mark.slow
def test_a_hundred_kills_at_random_moments_change_nothing():
    settings = ("checkpoint.every=1", "eval.every=3", "adapt={when:always,updates:20,clips:4}", "optimizer=muon")
    command = [sys.executable, "-m", "tests.e2e.killer", *smoke("run", "bank", *settings, "train.updates=100000")]
    subprocess.run(command, env=os.environ | ENVIRONMENT, check=True)
    reached = len(Path("run/metrics.jsonl").read_bytes().splitlines())
    assert reached > 20
    last = f"train.updates={reached + 3}"
    assert_same_run(train_smoke("run", "bank", *settings, last), train_smoke("whole", "new_bank", *settings, last))
    assert not list(Path().rglob(".partial*"))
