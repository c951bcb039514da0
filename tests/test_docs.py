"""The README and the manual: their links lead somewhere, their commands compose, and their examples run."""

import importlib
import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.clips import read_all
from tests.helpers import ROOT, metrics
from trainer.assembly.settings import first_look, load_config
from trainer.cli import commands
from trainer.cli.arguments import argument_parser, options, overrides_of
from trainer.config.facts import Facts
from trainer.config.overrides import last_value
from trainer.config.stored import stored_config
from trainer.studies.arms import Arm
from trainer.studies.trials import plan_trials

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXTENDING = ROOT / "docs/extending.md"
GENERATED = ("keys", "scores", "changelog")
PROGRAM = re.compile(r"train\.py|scripts\.(\w+)|scripts/slurm/\w+\.sbatch")
STAND_INS = {"google": "ddpm", "Lightricks": "ltx_video", "Wan-AI": "wan"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def commands_in(page):
    """Each of ours that has arguments, in a block or in a sentence, as its script's name and those arguments."""
    lines = [line for block in blocks(page, "bash") for line in block.replace("\\\n", " ").splitlines()]
    lines += re.findall(r"`((?:python|accelerate) [^`]+)`", prose(page))
    for line in lines:
        words = shlex.split(line, comments=True)
        for place, word in enumerate(words[:-1]):
            if program := PROGRAM.fullmatch(word):
                yield program[1] or "train", tuple(words[place + 1 :])


COMMANDS = sorted({command for page in PAGES if page != EXTENDING for command in commands_in(page)})


def compose(overrides, pipelines):
    if model := last_value(overrides, "pretrained"):
        overrides = [*overrides, f"pretrained={pipelines / STAND_INS[model.partition('/')[0]]}"]
    return load_config(overrides, lambda draft: first_look(draft) if model else Facts(are_own=bool(draft.data.sets)))


@pytest.mark.parametrize(("script", "arguments"), COMMANDS, ids=[" ".join((s, *a))[:70] for s, a in COMMANDS])
def test_a_command_composes(script, arguments, pipelines, finished_run):
    Path("runs").mkdir()
    for name in ("RUN", "runs/mine"):
        if any(re.match(f"(resume|fork)={name}", argument) for argument in arguments):
            Path(name).symlink_to(finished_run)
    parser = argument_parser()
    parser.add_argument("--cfg")
    parser.add_argument("--resolve", action="store_true")
    overrides = overrides_of(parser.parse_intermixed_args(arguments))
    assert script == "train" or importlib.import_module(f"scripts.{script}").main
    own = {name.lower(): model for name, model in vars(commands).items()}.get(script.replace("_", ""))
    settings, rest = options(own, overrides) if own else (None, overrides)
    if script in ("teacher", "compare", "gpu_check"):
        assert rest == []
    elif getattr(settings, "source", None):
        assert stored_config(load_config(["experiment=demo"]).plain(), rest)
    elif script == "sweep":
        trials = plan_trials(rest, Path("sweep").absolute(), settings.slurm.gpus)
        assert len(trials) > 1
    else:
        config = compose(rest, pipelines)
        for arm in getattr(settings, "arms", ()):
            assert compose([*rest, *Arm.of(arm).overrides(config)], pipelines)


def test_the_commands_were_found():
    assert {"train", "study", "sweep", "generate", "export", "check"} <= {script for script, _ in COMMANDS}


def test_the_examples_of_extending_run_as_printed(monkeypatch, finished_run):
    for block in [*blocks(EXTENDING, "python"), *blocks(EXTENDING, "yaml")]:
        file = Path(block.splitlines()[0].removeprefix("# "))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(block)
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    monkeypatch.setenv("WANDB_MODE", "disabled")
    for script, arguments in commands_in(EXTENDING):
        importlib.import_module("train" if script == "train" else f"scripts.{script}").main(arguments)
    calm, plain = metrics("runs/calm")[0], metrics(finished_run)[0]
    assert calm["calm/loss"] > 0
    assert calm["mmd/pixels"] == plain["mmd/pixels"]
    assert calm["grad_norm"] > 2 * plain["grad_norm"]
    first, *_, last = json.loads(Path("runs/bright/summary.json").read_text())["evaluations"]
    assert last["reward/bright"] > first["reward/bright"]
    assert all(row["grad_norm"] > 0 for row in metrics("runs/tiny"))
    assert len(read_all(next(Path("tiny_videos").glob("*.mp4")))) == 4


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_manual_stays_short():
    written = [page for page in PAGES[1:] if page.stem not in GENERATED]
    assert sum(len(page.read_text().split()) for page in written) <= 18_000
