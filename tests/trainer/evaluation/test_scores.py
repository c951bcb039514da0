import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from losses.kernels import Kernel
from models.rollout import joined
from scripts import evaluate
from tests import oracles
from tests.clips import read_all, shape_folder
from tests.helpers import read_lines, smoke_config, train_smoke
from tests.steps import job_and_steps, smoke_job
from trainer.bank.catalogue import Clip, preview_places
from trainer.bank.corpus import with_pictures
from trainer.data.video.writing import write_mp4
from trainer.evaluation import measures
from trainer.evaluation.verdict import gaming_warning
from trainer.tracking.goals import GOALS, badness, meaning, titled


def scores(*arguments):
    evaluate.main([*arguments, "out=scores.json"])
    return json.loads(Path("scores.json").read_text())


def test_a_run_and_its_export_score_as_the_summary_says(finished_run):
    summary = json.loads((finished_run / "summary.json").read_text())
    assert scores(f"source={finished_run}", "weights=initial").items() >= summary["initial"].items()
    found = scores(f"source={finished_run}/export/best")
    assert found.items() >= summary["best"].items()
    assert found["floor/mmd/pixels"] == summary["floor"]["mmd/pixels"]
    assert all(f"stderr/{name}" in found for name in ("mmd/pixels", "motion", "patch_distance", "diversity"))


def test_folders_of_good_copied_frozen_and_mislabelled_videos(finished_run, bank, tmp_path):
    def folder_scores(name):
        return scores(f"source={finished_run}", f"videos={name}")

    good = shape_folder(tmp_path / "good", range(48, 72))
    for name in ("copied", "frozen"):
        Path(name).mkdir()
    for row in read_lines(bank / "clips.jsonl"):
        if row["split"] == "train":
            shutil.copy(row["source"], "copied")
    for file in good.glob("*.mp4"):
        write_mp4(Path("frozen", file.name), [np.repeat(read_all(file)[:1], 4, 0)], 8)
    mislabelled = shutil.copytree(good, tmp_path / "mislabelled")
    for index in range(48, 72):
        shutil.copy(good / f"{48 + (index + 5) % 24}.txt", mislabelled / f"{index}.txt")

    real, frozen, wrong = folder_scores("good"), folder_scores("frozen"), folder_scores("mislabelled")
    assert abs(real["mmd"]) < 3 * real["stderr/mmd"]
    assert real["motion"] == pytest.approx(1, abs=0.3)
    assert frozen["motion"] < 0.1
    assert frozen["mmd/motion"] > real["mmd/motion"] + 0.05
    assert folder_scores("copied")["nearest_reference"] < 0.01 < 0.7 < real["nearest_reference"]
    assert real["prompt_following"] > wrong["prompt_following"] + 0.2
    assert real["shapes/colour"] == 1 > 0.1 > wrong["shapes/colour"]


def test_held_out_mmd_equals_the_naive_formula_and_judges_are_scored_apart(bank):
    job = smoke_job(f"data.cache={bank}", "encoder=[pixels]", "encoder@judge=[motion]", "loss.prompt_aware=true")
    floor, prepared = job.evaluator.scorer.floor(100).values, job.prepared
    assert list(job.references.targets) == ["pixels"]
    for name in ("mmd/pixels", "judge/motion"):
        entry = name.split("/")[1]
        space = job.references.spaces[entry]
        x, y = (
            oracles.joint(
                space.points(
                    side.columns(entry, range(len(side)), slice(None)), side.captions.prompts(range(len(side)))
                )
            )
            for side in (prepared.train, prepared.held_out)
        )
        target = type(job.references.targets["pixels"])(space.kernel, None, None, 0, monte_carlo_share=1.0)
        assert floor[name] == pytest.approx(float(oracles.mmd(x, y, target, diagonal=False)), abs=1e-6)


def test_measures_on_cases_with_known_answers():
    real = torch.tensor([0.0, 1, 2, 3, 100, 101, 102, 103])[:, None]
    fake = torch.tensor([1.5, 1.5, 1.5, 50])[:, None]
    assert measures.precision_and_coverage(torch.cdist(fake, real) ** 2, torch.cdist(real, real) ** 2) == (0.75, 0.5)
    assert measures.chunk_jump(torch.tensor([[1.0, 6, 3]]), [1]) == 3
    assert measures.diversity(torch.full((2, 2), 4.0), torch.full((3, 3), 64.0), torch.ones(2, 2).bool()) == 0.25
    patches = torch.randn(8, 512, 4)
    assert measures.patch_distance(patches, patches.flip(0) + 0.25) == pytest.approx(0.25)
    values = np.random.RandomState(0).randn(8)
    error = measures.jackknife(lambda group: {"mean": np.delete(values, group).mean()}, 8)["mean"]
    assert error == pytest.approx(values.std(ddof=1) / 8**0.5)


def test_each_score_knows_its_better_side():
    assert badness("mmd/pixels", 0.1, {}) < badness("mmd/pixels", 0.2, {})
    assert badness("coverage", 0.9, {}) < badness("coverage", 0.2, {})
    assert badness("motion", 1.2, {"motion": 1.1}) < min(badness("motion", v, {"motion": 1.1}) for v in (0.5, 2))


@pytest.mark.parametrize(
    ("mmd", "judge", "warns"), [(0.1, 0.5, True), (0.1, 0.21, False), (0.1, 0.1, False), (0.4, 0.5, False)]
)
def test_gaming_is_a_falling_mmd_with_a_judge_that_clearly_worsens(mmd, judge, warns):
    errors = {"stderr/mmd": 0.01, "stderr/judge": 0.01}
    history = [errors | {"update": 0, "mmd": 0.3, "judge": 0.2}, errors | {"update": 9, "mmd": mmd, "judge": judge}]
    assert (gaming_warning(history) is not None) == warns


def test_neutral_settings_change_no_score(finished_run):
    wanted = scores(f"source={finished_run}")
    for changed in (
        ["eval.previews=0"],
        ["eval.previews=4", "eval.every=3", "batch.micro=3", "memory.keep_pixels=true"],
    ):
        assert scores(f"source={finished_run}", *changed) == pytest.approx(wanted, rel=1e-4, abs=1e-6)


def test_a_judge_can_be_added_to_a_finished_run(finished_run, bank):
    Path("mine/encoder").mkdir(parents=True)
    Path("mine/encoder/coarse.yaml").write_text("coarse: {_target_: models.encoders.pixels.Pixels, size: 8}")
    source = [f"source={finished_run}", f"data.cache={shutil.copytree(bank, 'bank')}"]
    before = scores(*source)
    after = scores(*source, "--config-dir", "mine", "encoder@judge=[coarse]", "judge.coarse.size=2")
    assert after["mmd"] == before["mmd"]
    assert after["judge/coarse"] > after["floor/judge/coarse"]


def test_reach_is_the_kernel_across_over_the_kernel_within_real_clips():
    real = torch.tensor([[0.0, 2], [2, 0]])
    for family in ("gaussian", "energy"):
        assert measures.reach(Kernel(1.0, family=family), torch.full((3, 2), 8.0), real) == pytest.approx(np.exp(-3))


def test_the_frechet_distance_equals_its_formula():
    x, y = torch.randn(30, 5).double(), 1 + 2 * torch.randn(20, 5).double() @ torch.randn(5, 5).double()
    a, b = x.T.cov(), y.T.cov()
    wanted = (
        (x.mean(0) - y.mean(0)).square().sum() + (a + b).trace() - 2 * torch.linalg.eigvals(a @ b).sqrt().sum().real
    )
    assert measures.frechet(*(torch.cdist(p, q).square() for p, q in ((x, x), (x, y), (y, y)))) == pytest.approx(
        float(wanted)
    )


def test_scores_need_a_sample_that_supports_them(finished_run):
    judge = ["+judge.coarse._target_=models.encoders.pixels.Pixels", "+judge.coarse.size=2", "data.cache=bank"]
    few, many = (scores(f"source={finished_run}", *judge, *more) for more in ([], ["data.shapes=96", "eval.videos=16"]))
    assert {"precision", "coverage"} <= many.keys() - few.keys()
    assert (few["frechet_videos"], few["frechet_clips"], few["frechet/coarse"] > few["floor/frechet/coarse"]) == (
        8,
        6,
        True,
    )


def test_a_given_frame_earns_no_credit(bank):
    config = smoke_config(f"data.cache={bank}", "picture.share=1")
    job, steps = job_and_steps(config)
    maker, evaluator = steps.pipeline.maker, job.evaluator
    conditions = with_pictures(evaluator.scorer.held_out.captions.take([0, 1]), evaluator.scorer.held_out, [True, True])
    latents = joined(list(maker.chunks(conditions, [0, 1])))
    assert torch.equal(latents[:, :, :1], torch.stack([condition.picture for condition in conditions]))
    spoiled = torch.cat((latents[:, :, :1] + 1, latents[:, :, 1:]), 2)
    before, after = (evaluator._features(maker, one, conditions, 0) for one in (latents, spoiled))
    assert not torch.equal(before["statistics.changes"][:, 0], after["statistics.changes"][:, 0])  # picture/jump
    for features in (before, after):
        features["statistics.changes"] = features["statistics.changes"][:, 1:]
    torch.testing.assert_close(before, after, equal_nan=True)


def test_long_videos_are_scored_window_by_window(bank):
    run = train_smoke("run", bank, "long.frames=12", "sampler.window=4", "train.updates=1", "eval.metric=last/mmd")
    summary, short = (
        json.loads((run / "summary.json").read_text()),
        scores(f"source={run}", "eval.frames=null", "eval.metric=mmd"),
    )
    first, *_, last = summary["over_time"]["best"]
    assert [window["frame"] for window in summary["over_time"]["initial"]] == [4, 6, 8, 10, 12]
    assert (first["mmd"], last["motion"]) == (pytest.approx(short["mmd"]), summary["best"]["last/motion"])
    assert last["motion"] != first["motion"]
    assert len(read_all(run / "samples/best/00.mp4")) == 12
    assert "Drift in long videos" in (run / "report.html").read_text()


def test_previews_come_from_different_captions_and_videos():
    clips = [Clip(video, 0, "", caption) for video, caption in ("ax", "ax", "bx", "ay", "cx")]
    assert preview_places(clips, [0, 1, 2, 3, 4, 0], 9) == [0, 3, 2, 4, 1]


def test_the_report_explains_every_score(finished_run):
    names = [name for name in json.loads((finished_run / "summary.json").read_text())["best"] if "stderr" not in name]
    page = (finished_run / "report.html").read_text()
    shown = [name for name in names if not name.startswith("frechet_")]
    assert [name for name in shown if not re.search(rf"{re.escape(titled(name))}\s*<small>\w", page)] == []
    assert all(meaning(f"last/{name}") != meaning("last/unknown") for name in GOALS)
    assert all(meaning(name) for name in names)


def test_scoring_on_other_clips_leaves_the_banks_records_alone(tmp_path):
    shape_folder(tmp_path / "clips", range(8))
    shape_folder(tmp_path / "others", range(8, 12))
    train_smoke("run", "bank", "data.path=clips", "train.updates=0")
    before = {file: file.read_bytes() for file in Path("bank").glob("*.jsonl")}
    evaluate.main(["source=run", "data.validation=others", "out=scores.json"])
    assert {file: file.read_bytes() for file in Path("bank").glob("*.jsonl")} == before != {}
