import csv
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from scripts import compare, sweep
from tests.helpers import ROOT, refusal
from trainer.cli.arguments import only_options
from trainer.cli.commands import Sweep
from trainer.storage.run_folder import RunFolder
from trainer.studies.slurm import sbatch_options
from trainer.studies.trials import plan_trials

AWKWARD = '=it\'s "$HOME" `id`; a b'
AWKWARD_OVERRIDE = "wandb.tags=['" + AWKWARD.replace("'", "\\'") + "',b]"


def test_sweep_syntax(tmp_path):
    axes = [
        "seed=range(2)",
        "optimizer.betas=[0,0.9],[0.5,0.9]",
        "loss=choice(nystrom,hybrid)",
        "wandb.name='a,b','$c d'",
    ]
    trials = plan_trials(["experiment=smoke", *axes], tmp_path / "my sweep", 1)
    seen = {
        (
            t.config.seed,
            t.config.optimizer.arguments["betas"][0],
            t.config.loss.monte_carlo_share > 0,
            t.config.wandb.name,
        )
        for t in trials
    }
    assert seen == {(s, b, h, n) for s in (0, 1) for b in (0, 0.5) for h in (False, True) for n in ("a,b", "$c d")}
    assert len({trial.folder for trial in trials}) == 16
    assert {trial.config.wandb.group for trial in trials} == {"my sweep"}


def test_every_trial_is_validated_first_and_a_dry_run_writes_nothing(capsys):
    message = refusal(capsys, sweep.main, ["experiment=smoke", "sweep.launcher=local", "batch.gradient=4,16"])
    assert "Trial batch.gradient=16" in message
    sweep.main(["experiment=smoke", "seed=0,1", "sweep.dry_run=true"])
    assert "2 of 2 trials would start" in capsys.readouterr().out
    assert not list(Path().iterdir())


def test_a_local_sweep_runs_what_is_unfinished_and_compare_ranks_it(bank, capsys, warm_subprocesses):
    arguments = ["experiment=smoke", f"data.cache={bank}", "wandb.mode=disabled", AWKWARD_OVERRIDE, "train.updates=2"]
    arguments += ["sweep.launcher=local", "sweep.parallel=2", "sweep.dir=my sweep", "optimizer.lr=0,0.003"]
    sweep.main(arguments)
    idle, trained = sorted(Path("my sweep").iterdir(), key=lambda path: "0.003" in path.name)
    assert RunFolder(idle).config()["wandb"]["tags"] == [AWKWARD, "b"]

    RunFolder(idle).record(state="stopped")
    capsys.readouterr()
    sweep.main([*arguments, "sweep.dry_run=true"])
    assert [line.split()[:2] for line in capsys.readouterr().out.splitlines()[:2]] == [
        ["run", "stopped"],
        ["skip", "finished"],
    ]

    copy = RunFolder(shutil.copytree(trained, Path("my sweep/=copy")))
    (copy / "config.yaml").write_text(yaml.safe_dump(copy.config() | {"seed": 1}))
    compare.main(["source=my sweep"])
    rows = list(csv.DictReader(Path("my sweep/compare.csv").read_text().splitlines()))
    assert [row["run"] for row in rows] == ["'=copy", trained.name, idle.name]
    assert set(list(rows[0])[:5]) == {"run", "state", "seed", "optimizer.lr", "mmd/pixels"}
    groups = list(csv.DictReader(Path("my sweep/compare_seeds.csv").read_text().splitlines()))
    assert [(group["seeds"], float(group["mmd"])) for group in groups] == [
        ("2", pytest.approx(float(rows[0]["mmd"]))),
        ("1", float(rows[2]["mmd"])),
    ]
    page = Path("my sweep/compare.html").read_text()
    assert page.split("<figure>")[1].count("<video") == 1 + len(groups)  # the real clip too
    assert re.search("<h1.*#1 optimizer.lr=0.003 leads .* but one seed cannot tell a lead from noise", page)
    assert "(one seed)" in page
    assert Path("my sweep/compare.png").stat().st_size > 1000


def test_a_trial_on_two_ranks(bank, warm_subprocesses):
    own = ["sweep.launcher=local", "sweep.processes=2", "sweep.dir=sweep"]
    sweep.main(["experiment=smoke", f"data.cache={bank}", "wandb.mode=disabled", "train.updates=1", *own])
    (trial,) = Path("sweep").iterdir()
    assert RunFolder(trial).state() == "finished"
    assert len(list(trial.glob("checkpoints/*/weights-*"))) == 2


def test_gpus_come_with_cpus_and_memory_unless_the_user_chose():
    def asked(*overrides):
        return sbatch_options(only_options(Sweep, overrides).slurm)

    assert {"--cpus-per-task=64", "--mem=512G"} <= set(asked("slurm.gpus=8"))
    assert {"--cpus-per-task=4", "--mem=0"} <= set(asked("slurm.gpus=8", "slurm.cpus=4", "slurm.memory='0'"))
    assert "--mem=512G" not in asked("slurm.gpus=8", "slurm.options=['--mem-per-gpu=1G']")


def test_a_job_that_saves_nothing_new_is_not_requeued_for_ever():
    script = f'scontrol() {{ :; }}; SLURM_JOB_ID=1; source "{ROOT}/scripts/slurm/common.sh"; requeue run "$1"'
    codes = [subprocess.run(["bash", "-c", script, "_", mark], capture_output=True).returncode for mark in "556666"]
    assert codes == [0, 0, 0, 0, 1, 1]


def test_a_sweep_checks_its_files_and_its_dry_run_shows_what_it_would_submit(capsys, monkeypatch):
    for override in ("generator.checkpoint=./absent.pt", "data.path=absent", "text_encoder.model=./absent"):
        message = refusal(capsys, sweep.main, ["experiment=smoke", "seed=0,1", override])
        assert override.partition("=")[0] in message
        assert "does not exist" in message
    monkeypatch.setattr("trainer.planning.job_plan.LEAST_PARAMETERS", 0)
    monkeypatch.setattr("trainer.planning.job_plan.JobPlan.hours_by_part", lambda *_: {"references": 1, "match": 10})
    sweep.main(["experiment=smoke", "seed=0,1,2", "slurm.gpus=2", "sweep.dry_run=true"])
    said = capsys.readouterr().out
    assert [line.split()[2] for line in said.splitlines() if line.startswith("sbatch")] == [
        "--array=0-0%1",
        "--array=0-2",
    ]
    assert "--gpus-per-node=2" in said
    assert "62 GPU-hours" in said
