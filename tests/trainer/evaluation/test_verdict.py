import json

import pytest

from tests.helpers import train_smoke
from trainer.evaluation.verdict import verdict

FLOOR = {"judge": 0.003, "patch_distance": 0.003, "motion": 1.0, "stderr/judge": 0.003}
START = {"judge": 0.2, "patch_distance": 0.02, "motion": 1.1}
GOOD = {"judge": 0.05, "patch_distance": 0.005, "motion": 1.0, "stderr/judge": 0.005, "shapes/direction": 0.99}


@pytest.mark.parametrize(
    ("changed", "fault"),
    [
        ({"judge": 0.21}, "the judge's MMD is 0.21, no nearer than the 0.2 of the start"),
        ({"judge": 0.6}, "the judge's MMD is still 0.6"),
        ({"patch_distance": 0.11}, "the patch distance is still 0.11"),
        ({"motion": 0.2}, "change only 20% as much"),
        ({"shapes/direction": 0.1}, "the direction is as captioned in only 10%"),
    ],
)
def test_each_fault_is_named(changed, fault):
    said = verdict(START, GOOD | changed, FLOOR)
    assert not said["ok"]
    assert fault in said["text"]


def test_it_is_quiet_on_a_good_run_and_on_a_start_that_was_already_real():
    assert verdict(START, GOOD, FLOOR)["ok"]
    assert verdict(FLOOR, FLOOR | {"judge": 0.004}, FLOOR)["ok"]
    assert not verdict(START, {}, FLOOR)["ok"]


def test_a_wreck_is_called_one_in_the_last_line_the_report_and_the_summary(bank, capsys):
    run = train_smoke("run", bank, "train.updates=1")
    said = json.loads((run / "summary.json").read_text())["verdict"]
    assert not said["ok"]
    assert capsys.readouterr().out.splitlines()[-1] == f"warning: {said['text']}"
    assert '<p class="warning">The best weights do NOT match' in (run / "report.html").read_text()
