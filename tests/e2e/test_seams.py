"""An objective, an input and a fitted codec, each from a file outside the package."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import my_seams
import numpy as np
import pytest
import reelmatch
import torch
from safetensors.torch import load_file

import train
from scripts import plan
from tests import oracles
from tests.helpers import (
    CPU,
    FLOAT64,
    ROOT,
    assert_identical,
    assert_same_run,
    launch,
    metrics,
    read_lines,
    refusal,
    relative_error,
    smoke,
    smoke_config,
    train_smoke,
)
from tests.steps import raw_gradient, smoke_step, student_of
from trainer.checkpoint.store import CheckpointStore
from trainer.data.video.reading import read_whole
from trainer.networks.drift import Drift
from trainer.runtime.ranks import Ranks
from trainer.update.gradients import GradientSet

CRITIC = "+objective.critic._target_=my_seams.Critic"
STEERED = ["generator._target_=my_seams.Steered", "+input.dial._target_=my_seams.Dial"]
CENTRED = "codec._target_=my_seams.Centred"


def critic_of(run):
    checkpoint = CheckpointStore(Path(run, "checkpoints"), Ranks(CPU)).latest()
    sections = [f"critic.network.{part}" for part in ("weights", "ema", "first_moments", "second_moments")]
    return {f"{one}/{name}": tensor for one in sections for name, tensor in checkpoint.section(one).items()}


def test_an_objectives_own_network_survives_a_kill_on_two_ranks(bank):
    whole = train_smoke("whole", bank, CRITIC, *FLOAT64)
    launch(ROOT / "tests/e2e/faulty_train.py", "kill_in_save", *smoke("run", bank, CRITIC, *FLOAT64), ranks=2, ok=False)
    halfway = critic_of("run")
    assert "Resumed from update 2" in launch(ROOT / "train.py", *smoke("run", bank, CRITIC, *FLOAT64), ranks=2)
    assert relative_error(critic_of("run"), critic_of(whole)) < 1e-6 < 0.01 < relative_error(halfway, critic_of(whole))
    for name in ("critic/loss", "critic.network/grad_norm", "grad_norm"):
        assert [row[name] for row in metrics("run")] == pytest.approx([row[name] for row in metrics(whole)], rel=1e-5)


def test_the_planner_counts_an_objective_that_it_has_never_heard_of():
    def flops(*overrides):
        plan.main(["experiment=smoke", "out=plan.json", *overrides])
        return json.loads(Path("plan.json").read_text())["pflop"]

    alone, few, many = flops(), flops(CRITIC), flops(CRITIC, "+objective.critic.videos=12")
    assert many - alone == pytest.approx(3 * (few - alone), rel=0.01)
    assert few > alone


@pytest.mark.parametrize("extra", [[], ["batch.micro=3", "batch.micro_replay=2", "picture.share=0.5"]])
def test_the_gradient_of_a_generator_with_a_further_input_equals_plain_autograd(bank, extra):
    step = smoke_step(bank, *FLOAT64, *STEERED, *extra)
    (fresh,), found = step.objectives, raw_gradient(step)
    wanted = oracles.one_graph_gradient(fresh, 1, fresh.plan.selected)
    assert wanted["steering.weight"].abs().min() > 0
    assert relative_error(found, {name: 2 * gradient for name, gradient in wanted.items()}) < 1e-8


def test_replay_follows_given_frames(bank):
    step = smoke_step(bank, *FLOAT64, *STEERED, "video.frames=6")
    pipeline, student = step.objectives[0].pipeline, student_of(step)
    condition = replace(step.objectives[0].conditions(1)[0], given=torch.randn(6, 2, 8, 8, dtype=torch.float64))
    cotangent = torch.randn(1, 6, 6, 8, 8, dtype=torch.float64)
    videos = pipeline.generate([condition], [5], 1)
    pipeline.to_parameters(videos, cotangent, Drift(), last=True)
    video = oracles.video_with_graph(pipeline, condition, 5, 1)
    torch.testing.assert_close(videos.latents, video)
    wanted = torch.autograd.grad(video, list(student.parameters.values()), cotangent)
    assert relative_error(GradientSet.of(student).tensors, dict(zip(student.parameters, wanted, strict=True))) < 1e-8


def test_the_input_reaches_adaptation_a_resumed_run_and_the_api(bank, capsys):
    settings = [*STEERED, "adapt={when:always,updates:2,clips:4}", "eval.every=1"]
    train_smoke("run", bank, *settings, "train.updates=3")
    assert_same_run(train_smoke("run", bank, *settings), train_smoke("whole", bank, *settings))
    model, still = reelmatch.load("run", overrides=STEERED[:1]), np.zeros((4, 2))
    turned = np.concatenate((still[:2], still[2:] + 9))
    first, second = (model.generate("a cat", inputs={"dial": dial}) for dial in (still, turned))
    assert [bool((a == b).all()) for a, b in zip(first, second, strict=True)] == [True, True, False, False]
    assert "whose `forward` takes it" in refusal(capsys, train.main, smoke("other", bank, STEERED[1]))


def test_a_codec_is_fitted_on_training_clips_once_goes_on_after_a_stop_and_travels_with_the_export(monkeypatch):
    fit, steps = my_seams.Centred.fit, []

    def stopped_once(codec, clips, state):
        for share in fit(codec, clips, state):
            steps.append(share)
            yield share
            if len(steps) == 5:
                raise SystemExit

    monkeypatch.setattr(my_seams.Centred, "fit", stopped_once)
    monkeypatch.setattr("trainer.bank.codec_fit.SAVE_SECONDS", 0)
    with pytest.raises(SystemExit):
        train_smoke("run", "bank", CENTRED)
    runs = [train_smoke(name, "bank", CENTRED, "train.updates=1") for name in ("run", "second")]
    sources = [Path(clip["source"]) for clip in read_lines("bank/clips.jsonl") if clip["split"] == "train"]
    clips = [read_whole(source, smoke_config().video) for source in sources]
    assert len(steps) == len(clips)
    carried = [load_file(run / "export/best/codec.safetensors") for run in runs]
    assert float(carried[0]["centre"]) == pytest.approx(np.mean(clips) / 255, rel=1e-4)
    assert_identical(*carried)
    video = reelmatch.load("run", overrides=[CENTRED]).generate("a cat")
    shutil.rmtree("bank")
    assert (
        reelmatch.load(shutil.move("run/export/best", "sent"), overrides=[CENTRED]).generate("a cat") == video
    ).all()
