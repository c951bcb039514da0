"""Every shipped Wan recipe against the cards that docs/performance.md names for it."""

import json
import re
import shlex
from pathlib import Path

import pytest

from scripts import plan
from tests.helpers import ROOT

ROW = re.compile(r"^\| (\d+) . [^,]+, (\d+) GB \| `([^`]+)`[^|]*\| ([\d.]+) GB", re.MULTILINE)
ROWS = ROW.findall((ROOT / "docs/performance.md").read_text(encoding="utf-8"))
SMALL = ("demo", "bench", "smoke", "footage")


def test_every_recipe_has_a_row():
    recipes = {file.stem for file in (ROOT / "conf/experiment").glob("*.yaml") if not file.stem.startswith(SMALL)}
    assert recipes == {command.split()[0] for _, _, command, _ in ROWS}


@pytest.mark.slow
@pytest.mark.parametrize(("gpus", "memory", "command", "peak"), ROWS)
def test_it_fits_its_cards(gpus, memory, command, peak):
    cards = [f"gpus={gpus}", f"gpu_memory_gb={memory}", "search=false", "out=plan.json"]
    plan.main([*shlex.split(f"experiment={command}"), *cards])
    result = json.loads(Path("plan.json").read_text())
    assert result["fits"]
    assert result["peak_memory_gb"] == pytest.approx(float(peak), abs=0.1)
    assert "two_step" not in command or result["pflop"] <= 220
