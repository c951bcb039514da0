"""The frame editor's recipe: when it is chosen, its gradient, and its scores on whole recordings."""

from pathlib import Path

import numpy as np
import pytest
import reelmatch
import torch

import train
from models.lpips import Lpips
from scripts import generate
from tests import oracles
from tests.clips import read_all, write
from tests.footage import film
from tests.helpers import FLOAT64, refusal, relative_error
from tests.steps import EDITOR, conditional, raw_gradient, shaken, smoke_job, smoke_step
from trainer.assembly.settings import load_config
from trainer.data.video.variety import told_share
from trainer.evaluation.fidelity import psnr
from trainer.storage.files import read_json
from trainer.update.pasts import RealPasts

SHORT = [
    *("adapt.updates=2", "match.updates=2", "encoder@judge=[]", "data.windows=24"),
    *("objective.next_frame.pasts=2", "objective.conditional.pasts=1"),
    *("eval={videos:4,previews:1,episodes:2}", "run.estimate=false", "wandb.mode=disabled", "run.dir=run"),
]


def tables(folder, count=20, *, kinds=20, steered=False, frames=20, moving=True):
    """A block slides past three others, which lie in one of so many ways."""
    Path(folder).mkdir()
    for take in range(count):
        random, pictures = np.random.RandomState(take % kinds), np.full((frames, 64, 64, 3), 90, np.uint8)
        for row, column in random.randint(50, size=(3, 2)):
            pictures[:, row : row + 12, column : column + 12] = random.randint(2, size=3) * 255
        for place, picture in enumerate(pictures if moving else []):
            picture[take : take + 6, place : place + 6] = 200
        write(Path(folder, f"take_{take}.mp4"), pictures, 12)
        if steered:
            np.save(Path(folder, f"take_{take}.npy"), np.random.RandomState(take).randn(frames, 2))
    return f"data.path={folder}"


def recipe_of(*overrides):
    return load_config(list(overrides)).origin.recipe


def test_it_is_chosen_for_many_recordings_that_each_show_a_fixed_camera_something_new():
    assert recipe_of(novel := tables("novel")) == "prediction"
    assert recipe_of(tables("steered", steered=True), "effort=quick") == "prediction"
    assert recipe_of(tables("alike", kinds=4)) == "recall"
    assert recipe_of(tables("alike_but_steered", kinds=4, steered=True)) == "prediction"
    assert recipe_of(tables("idle", kinds=4, steered=True, moving=False)) == "recall"
    assert recipe_of(tables("few", 10)) == recipe_of(tables("short", frames=12)) == "recall"
    for take in range(20):
        film(f"panning/{take}.mp4", take, 20)
    assert recipe_of("data.path=panning") == "recall"
    for tuning in ("codec.steps=5", "effort=gpu_128", "encoder=[pixels]"):
        assert recipe_of(novel, tuning) == "recall"


def test_captions_keep_the_transformer_only_if_they_tell_what_is_shown():
    colours = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
    random = np.random.RandomState(0)
    names = random.choice(list(colours), 30)
    Path("blocks").mkdir()
    for take, name in enumerate(names):
        pictures = np.zeros((20, 64, 64, 3), np.uint8)
        row, column = random.randint(55), random.randint(35)
        for place, picture in enumerate(pictures):
            picture[row : row + 9, column + place : column + place + 9] = colours[name]
        write(Path(f"blocks/{take}.mp4"), pictures, 12)

    def recipe_with(captions):
        for take, caption in enumerate(captions):
            Path(f"blocks/{take}.txt").write_text(caption)
        return recipe_of("data.path=blocks")

    assert recipe_with(f"A {name} block slides." for name in names) == "recall"
    assert recipe_with(f"take {take}, {name}" for take, name in enumerate(names)) == "recall"
    assert recipe_with(f"A {name} block slides." for name in random.permutation(names)) == "prediction"
    assert recipe_with(f"episode {take}" for take in range(30)) == "prediction"
    for take in range(30):
        np.save(f"blocks/{take}.npy", random.randn(20, 2))
    assert recipe_with(f"A {name} block slides." for name in names) == "prediction"


def test_what_captions_tell_is_the_error_of_ridge_regression_on_recordings_left_out():
    random = np.random.RandomState(0)
    has_word = random.rand(24, 5) < 0.5
    traits = has_word @ random.randn(5, 1) + 0.5 * random.randn(24, 1)
    captions = [" ".join(np.array(list("abcde"))[row]) for row in has_word]
    words, centred, errors = has_word.astype(float), traits - traits.mean(), []
    for left_out in range(24):
        x, y = np.delete(words, left_out, 0), np.delete(centred, left_out, 0)
        errors.append(words[left_out] @ np.linalg.solve(x.T @ x + np.eye(5), x.T @ y) - centred[left_out])
    assert told_share(captions, traits) == pytest.approx(1 - np.square(errors).mean() / traits.var(), abs=1e-3)


def test_recordings_that_share_a_file_are_looked_at_one_by_one():
    tables("apart")
    write(Path("all.mp4"), np.concatenate([read_all(file) for file in Path("apart").glob("*.mp4")]), 12)
    rows = [f"all.mp4,blocks,{20 * take},{20 * take + 20}" for take in range(20)]
    Path("list.csv").write_text("\n".join(["video,caption,start_frame,end_frame", *rows]))
    assert recipe_of("data.path=list.csv") == "prediction"


@pytest.mark.parametrize("is_steered", [False, True])
def test_the_gradient_of_its_own_rollouts_equals_plain_autograd(steered, is_steered):
    settings = conditional("chunks:2,patch:4,past_skip:0.5,rollouts:2")
    step = shaken(smoke_step("bank", *steered[:is_steered], *FLOAT64, *EDITOR, *settings, "batch.micro=3"))
    assert step.objectives[0].rollouts == (1 if is_steered else 2)
    found, wanted = raw_gradient(step), oracles.conditional_gradient(step.objectives[0], 1)[1]
    assert all(gradient.any() for gradient in wanted.values())
    assert relative_error(found, wanted) < 1e-8


def test_a_steered_editor_of_two_steps_draws_noise_and_so_keeps_its_rollouts(steered):
    step = smoke_step("bank", *steered, *EDITOR, *conditional("rollouts:2"), "sampler.levels=[1.0,0.3]")
    assert step.objectives[0].rollouts == 2


@pytest.mark.parametrize("is_steered", [False, True])
def test_a_skipped_past_only_repeats_its_first_frame_and_needs_controls(steered, is_steered):
    context = smoke_step("bank", *steered[:is_steered], *conditional()).objectives[0].context
    plain, skipped = (RealPasts.draw(context, 1, 4, 0.0, skip=share).take(range(4), 3, 1)[0] for share in (0.0, 0.5))
    assert [bool((one.given == one.given[:, :1]).all()) for one in skipped] == [is_steered, is_steered, False, False]
    assert all((a.given[:, 0] == b.given[:, 0]).all() for a, b in zip(plain, skipped, strict=True))


def test_an_episode_has_every_frame_of_its_recording_and_each_frames_controls():
    clips = tables("clips", 8, steered=True, frames=19)
    job = smoke_job(
        clips, "video.fps=12", "data={windows:40,clips_per_video:null,default_caption:a}", "eval.episodes=9"
    )
    held_out = {clip.source for clip in job.prepared.held_out.clips}
    assert {episode.clip.source for episode in job.evaluator.episodes} == held_out
    for episode in job.evaluator.episodes:
        assert episode.clip.frames == tuple(range(19))
        signal, rows = job.config.controls.signals[0], np.load(Path(episode.clip.source).with_suffix(".npy"))
        told = episode.condition.tracks["controls"][1:, 0, 0].numpy() * signal.scale + signal.centre
        assert told == pytest.approx(rows[:-1, 0], abs=1e-5)


@pytest.mark.parametrize("is_steered", [False, True])
def test_a_run_scores_whole_recordings_as_its_replays_do_and_its_sessions_fork(capsys, small_models, is_steered):
    settings = ["recipe=prediction", f"eval.lpips={small_models}/vgg16", "+reward.red={_target_:my_parts.Red,weight:1}"]
    train.main([tables("clips", 8, steered=is_steered), *settings, *SHORT])
    summary, model, given = read_json(Path("run/summary.json")), reelmatch.load("run"), 1 if is_steered else 2
    if is_steered:  # untrained, it only freezes the picture
        assert summary["initial"]["psnr_over_frozen"] == pytest.approx(0, abs=1e-6)
    assert {"ssim/16", "lpips/16", "frozen_lpips/16"} <= summary["best"].keys()
    assert "frozen LPIPS" in Path("run/report.html").read_text()

    generate.main(["source=run", "replay=clips/take_3.mp4", "out=replays"])
    real = read_all("clips/take_3.mp4") / 255
    (row,) = (line.split() for line in capsys.readouterr().out.splitlines() if line.startswith("8 ahead"))
    assert float(row[3]) == pytest.approx(psnr(real[given - 1], real[given + 7]), abs=0.1)
    frozen, wanted = torch.from_numpy(real[[given - 1, given + 7]]).permute(0, 3, 1, 2)
    assert float(row[-1]) == pytest.approx(Lpips(f"{small_models}/vgg16")(frozen[None], wanted).item(), rel=0.05)

    generate.main(["source=run", "replay=clips/take_3.mp4", "out=offline", "eval.lpips=./absent"])
    printed = "".join(capsys.readouterr())
    assert ("LPIPS is left out" in printed, "frozen SSIM" in printed, "frozen LPIPS" in printed) == (True, True, False)

    if is_steered:
        session, plans = model.session("blocks", start=read_all("clips/take_3.mp4")[0]), np.zeros((2, 3, 2))
        session.step(controls=[[1, 0], [0, 1]])
        plans[1] = 1
        for plan, imagined in zip(plans, session.imagine(plans), strict=True):
            assert np.abs(session.fork().step(controls=plan).astype(int) - imagined).max() <= 1


def test_another_size_names_the_patches_that_it_needs(capsys):
    command = [tables("clips", 4), "recipe=prediction", "video={height:32,width:32}"]
    assert "video.height / 16" in refusal(capsys, train.main, command)
