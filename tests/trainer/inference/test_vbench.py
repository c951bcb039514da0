import json
import sys
from pathlib import Path

import pytest

from scripts import vbench
from tests.helpers import refusal
from trainer.inference.vbench import DIMENSIONS, totals

# VideoCrafter-2.0 on VBench's leaderboard.
PUBLISHED = {
    "subject_consistency": 96.85,
    "background_consistency": 98.22,
    "temporal_flickering": 98.41,
    "motion_smoothness": 97.73,
    "dynamic_degree": 42.50,
    "aesthetic_quality": 63.13,
    "imaging_quality": 67.22,
    "object_class": 92.55,
    "multiple_objects": 40.66,
    "human_action": 95.00,
    "color": 92.92,
    "spatial_relationship": 35.86,
    "scene": 55.29,
    "appearance_style": 25.13,
    "temporal_style": 25.84,
    "overall_consistency": 28.23,
}
SCORES = {name: PUBLISHED[name] / 100 for name in DIMENSIONS}
INFO = [
    {"prompt_en": "In a still frame, a stop sign", "dimension": ["temporal_flickering"]},
    {"prompt_en": "a cat", "dimension": ["scene"]},
    {"prompt_en": "a cat", "dimension": ["color"]},
]
# Takes the arguments of VBench 0.1.5 and writes its files, but scores nothing.
STAND_IN = f"""#!/bin/sh
if [ "$1" = static_filter ]; then mkdir -p "$5/filtered_videos"; exit; fi
[ -d "$5" ] && [ ! -e "../fail-$3" ] || exit 0
mkdir -p "$7"
case "$3" in
{" ".join(f"{name}) score={value};;" for name, value in SCORES.items())}
esac
echo "{{\\"$3\\": [$score, []]}}" > "$7/results_$3_eval_results.json"
"""


def test_the_totals_of_a_published_row():
    found = totals(SCORES)
    assert [found[name] for name in ("total", "quality", "semantic")] == pytest.approx([80.44, 82.20, 73.42], abs=0.01)
    gamed = totals(SCORES | {"dynamic_degree": 1.0})
    assert gamed["total"] > found["total"] + 3
    assert gamed["total_without_dynamic_degree"] == found["total_without_dynamic_degree"]


def test_the_standard_set_the_commands_and_the_totals(finished_run, capsys):
    site = Path(f"env/lib/python{sys.version_info.major}/site-packages/vbench")
    site.mkdir(parents=True)
    (site / "VBench_full_info.json").write_text(json.dumps(INFO))
    arguments = [f"source={finished_run}", "out=my out"]
    assert "prompts=PATH" in refusal(capsys, vbench.main, arguments)
    vbench.main([*arguments, f"prompts={site}"])
    wanted = {f"In a still frame, a stop sign-{n}.mp4" for n in range(25)} | {f"a cat-{n}.mp4" for n in range(5)}
    assert [{file.name for file in Path(f"my out/{name}/videos").iterdir()} for name in ("initial", "best")] == [
        wanted
    ] * 2
    assert "vbench evaluate --dimension scene --videos_path videos" in capsys.readouterr().out

    Path("env/bin").mkdir()
    Path("env/bin/vbench").write_text(STAND_IN)
    Path("env/bin/vbench").chmod(0o755)
    Path("my out/fail-color").touch()
    assert "VBench failed on color" in refusal(capsys, vbench.main, [*arguments, "vbench=env"])
    Path("my out/fail-color").unlink()
    vbench.main([*arguments, "vbench=env"])
    result = json.loads(Path("my out/vbench.json").read_text())
    assert {name: round(one["total"], 1) for name, one in result.items()} == {"initial": 80.4, "best": 80.4}
