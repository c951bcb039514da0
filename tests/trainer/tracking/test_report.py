"""What a reader sees first, and that the pages fit a phone."""

import os
import re
from pathlib import Path

import pytest

from scripts import compare
from trainer.serve.measure import browser_path, chromium
from trainer.storage.files import read_json
from trainer.tracking.text import interval, with_error


@pytest.mark.parametrize(
    ("value", "error", "shown"),
    [
        (0.08123, 0.0043, "0.081 ± 0.004"),
        (0.08123, 0.0012, "0.0812 ± 0.0012"),
        (1234.5, 56.0, "1230 ± 60"),
        (-0.0004, 0.03, "0.00 ± 0.03"),
        (1.0, 1e-12, "1.000 ± 0.000"),
        (0.08123, None, "0.0812"),
    ],
)
def test_a_figure_has_no_more_digits_than_its_error_allows(value, error, shown):
    assert interval(value, error) == shown


@pytest.mark.parametrize(
    ("value", "error", "shown"), [(0.438, 2.4, "0.4 (0.0 to 1.0)"), (0.97, 0.08, "0.97 (0.89 to 1.00)")]
)
def test_a_shares_interval_stays_within_0_and_1(value, error, shown):
    assert with_error({"last/coverage": value, "stderr/last/coverage": error}, "last/coverage") == shown


def test_the_report_opens_with_the_answer_and_folds_all_but_a_few_scores_away(finished_run):
    page, summary = (finished_run / "report.html").read_text(), read_json(finished_run / "summary.json")
    assert re.search(r"<h1[^>]*>Training (worked|fell short): ", page)
    shown = page.partition("<details>")[0]
    assert re.findall(r"<small>(\w+)</small></div>", shown)[:3] == ["real", "before", "after"]
    assert 3 <= shown.count("<tr><th>") - 1 <= 5
    assert f'"after">{with_error(summary["best"], "patch_distance")}<' in shown


@pytest.mark.skipif(not os.environ.get("REELMATCH_REQUIRE_BROWSER") and not browser_path(), reason="needs Chromium")
def test_nothing_is_cut_off_on_a_phone(finished_run):
    compare.main([f"source={finished_run}", "out=."])
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        for file in (finished_run / "report.html", Path("compare.html").resolve()):
            page.goto(file.as_uri())
            assert page.evaluate("document.body.scrollHeight") < 3000
            page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
            is_cut = "one => one.scrollWidth > one.clientWidth"
            assert not page.evaluate(f"[...document.querySelectorAll('html, .wide')].some({is_cut})")


def test_rounding_noise_is_shown_as_0():
    assert with_error({"motion": 2.19e-07, "stderr/motion": 7e-09}, "motion") == "0"
