"""No command makes a user's weights worse, or loses them."""

import json
import shutil
from pathlib import Path

import pytest

import train
from models.weights.read import open_weights
from scripts import export, report
from tests.helpers import assert_identical, exported, refusal, train_smoke
from trainer.tracking.goals import badness


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def test_a_scoring_change_scores_the_old_best_again(bank):
    run = train_smoke("run", bank, "train.updates=4", "optimizer.lr=0.05", "checkpoint.keep=1")
    best, before = exported(run, "best"), summary(run)
    assert before["best_update"] == 2
    train.main(["resume=run", "eval.videos=12", "run.allow_changes=true"])
    after = summary(run)
    scores = {
        one["update"]: badness(after["metric"], one[after["metric"]], after["floor"]) for one in after["evaluations"]
    }
    assert after["best_update"] == min(scores, key=scores.get) == before["best_update"]
    assert after["floor"]
    assert_identical(exported(run, "best"), best)

    train.main(["resume=run", "eval.metric=update", "run.allow_changes=true"])
    assert summary(run)["best_update"] == 4
    assert (run / f"checkpoints/update_{before['best_update']:06d}").is_dir()


@pytest.mark.parametrize("damaged", ["second_moments-00000.safetensors", "weights-00000.safetensors", "manifest.json"])
def test_a_damaged_checkpoint_rolls_no_export_back(finished_run, damaged):
    shutil.copytree(finished_run, "run")
    Path("run/checkpoints/update_000004", damaged).write_bytes(b"")
    report.main(["source=run"])
    for kind in ("last", "ema", "best"):
        assert_identical(exported("run", kind), exported(finished_run, kind))
    assert summary("run")["updates"] == 4


def test_overwriting_spares_the_users_files_and_the_start_of_a_run(finished_run, bank, capsys):
    export.main([f"source={finished_run}", "weights=ema", "out=start"])
    train_smoke("run", bank, "generator.checkpoint=start", "lora.rank=2", "train.updates=2")
    whole = train_smoke("whole", bank, "generator.checkpoint=start", "lora.rank=2")
    again = [f"source={finished_run}", "weights=last", "overwrite=true"]
    assert "needs those weights" in refusal(capsys, export.main, [*again, "out=start"])
    train.main(["resume=run", "train.updates=4"])
    assert_identical(exported("run"), exported(whole))

    export.main([f"source={finished_run}", "weights=initial", "out=sent"])
    for name in ("notes.txt", "README.md"):
        Path("sent", name).write_text("mine")
    export.main([*again, "out=sent"])
    assert [Path("sent", name).read_text() for name in ("notes.txt", "README.md")] == ["mine", "mine"]
    assert_identical(open_weights("sent").tensors, exported(finished_run))
    refusal(capsys, export.main, [f"source={finished_run}", "out=run/export/best", "overwrite=true"])


def test_a_run_on_a_reward_alone_keeps_the_best_by_that_reward(bank):
    found = summary(train_smoke("run", bank, "loss.enabled=false", "+reward.red._target_=my_parts.Red"))
    rewards = {row["update"]: row["reward/red"] for row in found["evaluations"]}
    assert found["best_update"] == max(rewards, key=rewards.get) > 0


def test_previews_of_earlier_prompts_leave_the_report(bank):
    for prompt, updates in (("an old prompt", 2), ("a new prompt", 4)):
        Path("prompts.txt").write_text(prompt)
        page = (
            train_smoke("run", bank, "eval.prompts=prompts.txt", f"train.updates={updates}") / "report.html"
        ).read_text()
        assert prompt in page
        assert "held-out caption" not in page.lower()
    assert "an old prompt" not in page
    assert "an old prompt" in Path("run/samples/update_000002/previews.json").read_text()
