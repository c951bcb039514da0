import json
from pathlib import Path

import numpy as np
import pytest
import torch

from scripts import export
from tests.helpers import CPU, smoke_config, train_smoke
from trainer.assembly.job import build_job
from trainer.assembly.preflight import Preflight
from trainer.bank.blurred import blurred
from trainer.bank.corpus import CHANGES, PATCHES
from trainer.data.video.reading import read_whole, to_pixels
from trainer.data.video.writing import write_mp4
from trainer.evaluation.scores import Population
from trainer.evaluation.verdict import verdict
from trainer.runtime.ranks import Ranks

SCENES = {"bricks": (1.0, 0.4, 0.2), "water": (0.2, 0.5, 1.0)}


def pan(scene, seed):
    """Four frames of a pan over fine and coarse detail."""
    random = np.random.RandomState(seed)
    grain = random.rand(32, 36) > (0.5 if scene == "bricks" else 0.9)
    detail = 0.6 * grain + 0.4 * np.kron(random.rand(8, 9), np.ones((4, 4)))
    return np.stack([255 * detail[:, shift : shift + 32, None] * SCENES[scene] for shift in range(4)]).astype(np.uint8)


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """The verdict on new clips of the set, after some harm is done to them."""
    folder = tmp_path_factory.mktemp("pans")
    (folder / "clips").mkdir()
    for seed, scene in enumerate(list(SCENES) * 40):
        write_mp4(folder / f"clips/{seed}.mp4", [pan(scene, seed)], 8, quality=0)
        (folder / f"clips/{seed}.txt").write_text(scene)
    sizes = ["video={height:32,width:32}", "data.held_out=0.4", "encoder@judge=[texture]"]
    flight = Preflight(smoke_config(f"data.path={folder}/clips", f"data.cache={folder}/bank", *sizes), Ranks(CPU))
    job = build_job(flight.for_training())
    scorer, captions = job.evaluator.scorer, list(SCENES) * 20
    for seed, scene in enumerate(captions):  # through a file, as the references came
        write_mp4(folder / f"{seed}.mp4", [pan(scene, 100 + seed)], 8, quality=0)
    real = to_pixels([read_whole(folder / f"{seed}.mp4", job.config.video) for seed in range(len(captions))], CPU)

    def scores(videos):
        features = job.frozen.extractor({"pixels": videos}, [], [*scorer.spaces, CHANGES, PATCHES])
        columns = {entry: features[entry].flatten(1) for entry in scorer.spaces}
        rest = (captions, None, -1 - torch.arange(len(videos)), {})
        return scorer(Population(columns, features[CHANGES][..., 0], features[PATCHES], *rest), with_captions=True)

    start, floor, yardstick = scores(0 * real).flat(), scorer.floor(40).flat(), scorer.yardstick(job.prepared.blurred)

    def judge(harm):
        found = scores(harm(real.clone()).clamp(0, 1))
        return verdict(start, found.flat(), floor, yardstick, found.by_caption)

    return judge


def test_real_clips_pass_and_the_grade_falls_with_blur(judged):
    real = judged(lambda videos: videos)
    assert (real["ok"], real["grade"]) == (True, "like real clips"), real
    found = [judged(lambda x, side=side: (blurred(x, side) + blurred(x, side // 2)) / 2) for side in (16, 8)]
    assert [(one["ok"], one["grade"]) for one in found] == [(False, "rough"), (False, "far")]
    assert "better than real clips blurred to 8 pixels" in found[0]["text"]
    assert real["answer"] == "Training worked: the student's samples score as well as real ones."
    assert found[1]["answer"] == "Training fell short: the student's samples are far from real ones."


@pytest.mark.parametrize(
    ("harm", "fault"),
    [
        (lambda videos: videos + 0.2 * torch.tensor([1, -1, 1, -1]).view(4, 1, 1), "% as much as real ones"),
        (lambda videos: videos[:, :, :1].expand_as(videos), "change 0% as much"),
        (lambda videos: blurred(videos, 2) + torch.tensor([0.8, 0.3, -1]).view(3, 1, 1, 1), "are unlike real ones"),
        (
            lambda videos: videos.index_copy(0, torch.arange(1, 40, 2), videos[1::2, :, :1].expand(-1, -1, 4, -1, -1)),
            '"water" change 0%',
        ),
        (lambda videos: videos.roll(1, 0), 'samples of "bricks" are'),
    ],
    ids=["flickering", "frozen", "wrecked", "one caption frozen", "captions swapped"],
)
def test_harm_is_named(judged, harm, fault):
    said = judged(harm)
    assert not said["ok"]
    assert fault in said["text"]


def test_no_scores_and_no_yardstick_give_no_pass():
    scores = {"judge": 0.004, "patch_distance": 0.003, "motion": 1.0}
    assert not verdict(scores, {}, scores)["ok"]
    assert [verdict({}, scores, scores)[key] for key in ("ok", "grade")] == [False, "ungraded"]


def test_a_wreck_and_its_caveats_are_in_the_console_the_report_and_the_card(bank, capsys):
    run = train_smoke("run", bank, "train.updates=1", "loss.bandwidth=0.3")
    said, printed = json.loads((run / "summary.json").read_text())["verdict"], capsys.readouterr().out
    assert not said["ok"]
    assert f"\n{said['answer']}\n  - {said['reasons'][0]}\n" in printed
    assert "warning: Training" not in printed
    assert printed.rpartition("\nscore ")[2].count(" is better") + printed.count("It should be near") == 4
    export.main(["source=run", "out=sent"])
    for text in (printed, (run / "report.html").read_text(), Path("sent/README.md").read_text()):
        assert "Training fell short" in text
        assert "so unlike the references" in text


@pytest.mark.parametrize(
    ("reached", "is_ok", "words"),
    [
        (0.02, True, "scores as well as"),
        (0.04, True, "closes 95%"),
        (0.22, False, "closes 50%"),
        (0.5, False, "no nearer"),
    ],
)
def test_a_pretrained_student_is_judged_beside_its_original(reached, is_ok, words):
    figures = [(10, 0.02, 4.0), (1, 0.42, 0.4), (1, 0.9, 0.5), (1, reached, 0.5)]
    rows = [{"steps": steps, "scores": {"judge": judge}, "seconds": seconds} for steps, judge, seconds in figures]
    said = verdict({"judge": 0.9}, {"judge": reached}, {"judge": 0.0}, comparison=rows)
    assert said["ok"] is is_ok
    assert words in said["text"]
    assert "8.0 times as fast" in said["text"]


@pytest.mark.parametrize(("error", "is_a_fault"), [(0.03, True), (0.01, False)])
def test_a_model_must_beat_a_frozen_frame(error, is_a_fault):
    replays = {"replay/error_1": 0.5, "replay/still_1": 0.1, "replay/error_16": error, "replay/still_16": 0.02}
    assert ("frozen" in verdict({"judge": 0.9}, {"judge": 0.1} | replays, {"judge": 0.0})["text"]) is is_a_fault


@pytest.mark.parametrize(("gain", "is_a_fault"), [(-0.5, True), (3.0, False)])
def test_whole_recordings_decide_that_where_they_were_scored(gain, is_a_fault):
    best = {"judge": 0.1, "psnr_over_frozen": gain, "replay/error_4": 0.5, "replay/still_4": 0.1}
    assert ("frozen" in verdict({"judge": 0.9}, best, {"judge": 0.0})["answer"]) is is_a_fault


@pytest.mark.parametrize("name", ["precision", "coverage"])
@pytest.mark.parametrize(("share", "is_a_fault"), [(0.01, True), (0.3, False)])
def test_a_good_judge_does_not_excuse_samples_that_miss_the_real_ones(name, share, is_a_fault):
    yardstick = [{"side": side, "scores": {"": {"judge": 1 / side, "patch_distance": 1}}} for side in (64, 32, 16, 8)]
    best = {"judge": 0.02, "patch_distance": 0.01, name: share, f"stderr/{name}": 0.01}
    said = verdict({"judge": 0.9}, best, {"judge": 0.0, name: 0.8}, yardstick)
    assert (said["ok"], name in said["answer"]) == (not is_a_fault, is_a_fault)


def test_a_start_that_only_repeats_its_picture_is_no_yardstick():
    frozen = {"judge": 0.002, "motion": 0.0, "picture/jump": 0.0}
    said = verdict(frozen, {"judge": 0.065, "motion": 1.0}, {"judge": 0.0})["text"]
    assert "is 0.065" in said
    assert "no nearer" not in said


@pytest.mark.parametrize(("real", "is_a_fault"), [(0.02, False), (0.5, True)])
def test_no_coverage_is_a_fault_only_where_real_clips_surely_have_some(real, is_a_fault):
    floor = {"judge": 0.0, "coverage": real, "stderr/coverage": 0.02}
    assert ("variety" in verdict({"judge": 0.9}, {"judge": 0.1, "coverage": 0.0}, floor)["text"]) is is_a_fault
