import csv
import json
from pathlib import Path

import pytest

import train
from scripts import study
from tests.clips import shape_folder
from tests.helpers import assert_identical, exported, metrics, read_lines, refusal, train_smoke
from trainer.storage.files import read_json
from trainer.studies.comparison import Run, t_quantile
from trainer.studies.findings import write_findings

ADAPTS = ["adapt={when:always,updates:2,clips:4}", "train.updates=null", "match.updates=6", "dmd.every=1"]


@pytest.fixture
def started(monkeypatch):
    """Trials run in this process, which saves a launch for each. The sweep's test covers the launcher."""
    labels = []

    def run(trials, *_, **__):
        for trial in trials:
            labels.append(trial.label)
            train.main(trial.overrides)

    monkeypatch.setattr("trainer.studies.study.run_locally", run)
    return labels


def results(folder):
    return list(csv.DictReader(Path(folder, "results.csv").read_text().splitlines()))


def test_arms_share_a_start_cost_the_same_and_are_not_run_twice(bank, started, capsys):
    common = ["experiment=smoke", f"data.cache={bank}", "wandb.mode=disabled", "eval.every=0", *ADAPTS, "out=my study"]
    arms = "arms=[flow,matching,dmd,matching+dmd,['loss.kernel=laplace','batch.gradient=8']]"
    study.main([*common, arms, "seeds=[1]"])
    rows = results("my study")
    assert [row["arm"] for row in rows] == [
        "flow",
        "matching",
        "dmd",
        "matching+dmd",
        "loss.kernel=laplace batch.gradient=8",
    ]
    for row in rows:
        assert abs(float(row["flops"]) - float(rows[1]["flops"])) <= float(row["flops"]) / int(row["updates"]) / 2
    folder = "my study/runs/matching/seed_1"
    updates = read_lines(f"{folder}/metrics.jsonl")[2:]
    assert float(rows[1]["seconds"]) == pytest.approx(sum(row["time/update"] for row in updates))
    assert float(rows[1]["patch_distance"]) == read_json(Path(folder, "summary.json"))["best"]["patch_distance"]
    last = {arm: metrics(f"my study/runs/{arm}/seed_1")[-1] for arm in ("flow", "dmd", "matching-dmd")}
    signals = [[name in row for name in ("flow/loss", "dmd/loss", "mmd/pixels")] for row in last.values()]
    assert signals == [[True, False, False], [False, True, False], [False, True, True]]
    assert_identical(
        exported("my study/runs/matching/seed_1"), exported(train_smoke("plain", bank, *ADAPTS[:-1], "seed=1"))
    )
    assert Path("my study/study.html").read_text().count("<video") == 12

    started.clear()
    study.main([*common, "arms=[flow,matching]", "seeds=[1,2]"])
    assert started == ["the start of seed 2", "flow, seed 2", "matching, seed 2"]
    assert "other settings" in refusal(capsys, study.main, [*common, "optimizer.lr=1"])
    assert "nor one of" in refusal(capsys, study.main, [*common, "arms=[flwo]"])


def test_runs_of_other_clips_settings_or_budgets_are_refused_with_the_difference(started, capsys, tmp_path):
    shape_folder(tmp_path / "clips", range(8))
    recipe = tmp_path / "mine/experiment/mine.yaml"
    recipe.parent.mkdir(parents=True)
    recipe.write_text("# @package _global_\ndefaults: [smoke]\nema: {decay: 0.5}\n")
    common = ["--config-dir=mine", "experiment=mine", "data.path=clips", "wandb.mode=disabled", "eval.every=0"]
    common += [*ADAPTS[:2], "match.updates=2", "seeds=[0]", "out=study", "arms=[matching]"]
    study.main(common)
    table = Path("study/results.csv").read_bytes()
    started.clear()

    assert "match.updates: was 2, now 1" in refusal(capsys, study.main, [*common, "match.updates=1"])
    recipe.write_text(recipe.read_text().replace("0.5", "0.25"))
    assert "ema.decay: was 0.5, now 0.25" in refusal(capsys, study.main, common)
    recipe.write_text(recipe.read_text().replace("0.25", "0.5"))
    next(Path("clips").glob("*.txt")).write_text("another caption")
    for more in ([], ["arms=[matching,flow]"], ["seeds=[0,1]"]):
        assert "data.path: was contents" in refusal(capsys, study.main, [*common, *more])
    assert (started, Path("study/results.csv").read_bytes()) == ([], table)


def test_equal_seconds_of_a_recipe_that_does_not_adapt(bank, started):
    study.main(["experiment=smoke", f"data.cache={bank}", "wandb.mode=disabled", "seeds=[0]", "equal=seconds", "out=s"])
    timed, (flow, matching) = json.loads(Path("s/study.json").read_text())["seconds"], results("s")
    assert int(matching["updates"]) == 4
    assert int(flow["updates"]) == max(1, round(4 * timed["matching"]["match"] / timed["flow"]["match"]))


def test_matching_is_without_dmd_in_a_recipe_that_has_it_and_costs_what_the_recipe_does(bank, started, capsys):
    common = [
        "experiment=smoke",
        f"data.cache={bank}",
        "wandb.mode=disabled",
        "dmd={enabled:true,every:1}",
        "seeds=[0]",
    ]
    study.main([*common, "arms=[matching]", "out=s"])
    assert "dmd/loss" not in metrics("s/runs/matching/seed_0")[-1]
    assert int(results("s")[0]["updates"]) > 4
    assert "no MMD for the arm matching" in refusal(capsys, study.main, [*common, "loss.enabled=false", "out=t"])


def test_the_tables_say_what_is_within_the_noise_and_keep_text_as_text(finished_run):
    judges = {"flow": [1.0, 2.0, 3.0], "=a_b|<i>%": [0.5, 1.6, 2.4], "noisy": [0.0, 3.5, 1.0], "bad": [2.0, 3.0, 4.1]}
    costs = {"updates": 1, "seconds": 1, "flops": 1}
    arms = {
        arm: [Run(finished_run, "finished", {"seed": n}, costs | {"judge": one}, {}, []) for n, one in enumerate(own)]
        for arm, own in judges.items()
    }
    write_findings(Path(), arms, "flops")
    assert "| -0.5 ± 0.2 (better) | 0 ± 4 (within the noise) | 1.03 ± 0.14 (worse) |" in Path("results.md").read_text()
    assert results(".")[3]["arm"] == "'=a_b|<i>%"
    assert r"=a\_b\textbar{}\textless{}i\textgreater{}\%" in Path("results.tex").read_text()
    assert "<i>%" not in Path("study.html").read_text()
    assert [t_quantile(n) for n in (1, 2, 9, 60)] == pytest.approx([12.706, 4.303, 2.262, 2.000], abs=1e-3)


@pytest.mark.parametrize(
    ("judges", "answer"),
    [
        ({"flow": [3.0, 4.0], "dmd": [2.0, 3.01], "matching": [1.0, 2.02]}, "matching won: "),
        ({"flow": [3.0, 4.0], "dmd": [1.2, 2.0], "matching": [1.0, 2.02]}, "is within the noise of dmd."),
        ({"flow": [3.0], "matching": [1.0]}, "one seed cannot tell"),
    ],
)
def test_the_page_opens_with_the_winner_and_explains_each_arm(finished_run, judges, answer):
    def run(seed, judge):
        scores = {"updates": 1, "seconds": 1, "flops": 1, "judge": judge, "coverage": 0.1 + 0.7 * seed}
        return Run(finished_run, "finished", {"seed": seed}, scores, {}, [])

    write_findings(Path(), {arm: [run(*one) for one in enumerate(own)] for arm, own in judges.items()}, "flops")
    page = Path("study.html").read_text()
    assert answer in page.partition("</h1>")[0]
    assert "<b>flow</b> goes on with" in page
    assert ("(0.0 to 1.0)" in page) is (len(judges["flow"]) > 1)
