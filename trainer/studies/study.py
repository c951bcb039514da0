"""A study: one start for each seed, a fork of it for each arm, and the same cost for all."""

import logging
import math
import os
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trainer.assembly.settings import load_config, looking_once
from trainer.assembly.untrained import without_weights
from trainer.cli.commands import Study
from trainer.config.checks import IdleKeyError
from trainer.config.overrides import SEARCH_PATH, key_of, written
from trainer.config.paths import names_the_run
from trainer.config.schema import Config
from trainer.config.stages import ADAPT, Programme
from trainer.config.stored import stored_config
from trainer.config.trust import outside_classes
from trainer.errors import UserError
from trainer.planning.footprint import Estimator
from trainer.storage.files import read_json, write_json
from trainer.studies import slurm
from trainer.studies.arms import MATCHING, SET_BY_THE_STUDY, Arm, fitted, has_matching, later_stages, lengths
from trainer.studies.comparison import Run
from trainer.studies.findings import with_costs, write_findings
from trainer.studies.staleness import newest_state, require_alike, require_current, require_same_lengths
from trainer.studies.sweep import run_locally
from trainer.studies.trials import Trial, check_models
from trainer.tracking.console import to_console
from trainer.tracking.metrics import MetricsFile

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
RECORD = "study.json"
TIMED_UPDATES = 5
POLL_SECONDS = 5


def run_study(options: Study, overrides: Sequence[str]) -> None:
    arms = list(dict.fromkeys(map(Arm.of, options.arms)))
    seeds = list(dict.fromkeys(options.seeds))
    for key in map(key_of, overrides):
        if key in SET_BY_THE_STUDY:
            raise UserError(f"A study sets {key} for each run. Use seeds= and out=.")
    with to_console():
        study = StudyFolder(options, overrides, seeds[0])
        for arm in arms:
            if arm.name in MATCHING and not has_matching(study.recipe):
                raise UserError(
                    f"The recipe has no MMD for the arm {arm.name}. Add loss.enabled=true, or leave it out."
                )
        check_models([Trial(arm.name, [], study.config(arm)) for arm in arms])
        starts = study.begin(seeds)
        updates = study.updates_at_equal_cost(arms, starts[seeds[0]])
        trials = {(arm, seed): study.trial(arm, starts[seed], updates[arm], "runs") for seed in seeds for arm in arms}
        for trial in trials.values():
            require_same_lengths(trial)
            require_current(trial)
        study.run(list(trials.values()))
        runs: dict[str, list[Run]] = {arm.name: [] for arm in arms}
        for (arm, seed), trial in trials.items():
            if not arm.own:  # an arm of the user's may name other clips on purpose
                require_alike(starts[seed], trial, ["data.path"])
            runs[arm.name].append(with_costs(trial.folder, starts[seed].folder, study.flops(arm)))
        write_findings(study.out, runs, options.equal)


class StudyFolder:
    def __init__(self, options: Study, overrides: Sequence[str], first_seed: int) -> None:
        self.options = options
        self.out = Path(os.path.abspath(os.path.expanduser(options.out)))
        self.record = self._open_record(overrides)
        self.is_prepared = False
        self.look = looking_once()
        # A choice among checkpoints would give an arm with more evaluations more chances.
        self.shared = [f"wandb.group={written(self.out.name)}", "eval.metric=update", *overrides]
        # The settings that a start trains under, whether it has begun or not.
        self.recipe = self._start(first_seed).config
        self.shared.append(f"data.cache={written(self.recipe.data.cache)}")

    def _open_record(self, overrides: Sequence[str]) -> dict[str, Any]:
        deciding = sorted(filter(names_the_run, overrides))
        wanted = {"overrides": deciding, "equal": self.options.equal, "budget": self.options.budget}
        if not (self.out / RECORD).exists():
            if any(self.out.glob("results.*")):
                raise UserError(f"{self.out} has results that no study wrote. Choose another out=.")
            return {"format_version": FORMAT_VERSION, **wanted}
        record: dict[str, Any] = read_json(self.out / RECORD)
        if record.get("format_version") != FORMAT_VERSION:
            raise UserError(f"{self.out} holds a study that needs a newer reelmatch. Upgrade.")
        for key, value in wanted.items():
            if record[key] != value:
                difference = f"{key}: was {record[key]}, now {value}"
                raise UserError(f"{self.out} holds a study of other settings: {difference}. Choose another out=.")
        return record

    def _trial(self, label: str, folder: Path, overrides: Sequence[str]) -> Trial:
        own = [*overrides, f"run.dir={written(str(folder))}"]
        return Trial(label, own, load_config(own, self.look))

    def _start(self, seed: int, *overrides: str) -> Trial:
        folder = self.out / "starts" / f"seed_{seed}"
        try:
            return self._trial(f"the start of seed {seed}", folder, [*self.shared, f"seed={seed}", *overrides])
        except IdleKeyError as error:  # it is there for an arm that switches it on
            self.shared.append(error.switched_off)
            return self._start(seed, *overrides)

    def begin(self, seeds: Sequence[int]) -> dict[int, Trial]:
        """Runs the start of each seed: its adaptation, or only the evaluation that decides against it."""
        adapt = self.recipe.adapt
        length = f"train.updates={adapt.updates}"
        starts = {seed: self._start(seed, length if adapt.when == "always" else "train.updates=0") for seed in seeds}
        for start in starts.values():
            require_current(start)
        write_json(self.out / RECORD, self.record)
        self.run(list(starts.values()))
        if adapt.when == "auto":
            starts |= {seed: self._start(seed, length) for seed in seeds if _adapts(starts[seed])}
            self.run(list(starts.values()))
        for start in starts.values():
            require_alike(starts[seeds[0]], start)
        return starts

    def config(self, arm: Arm) -> Config:
        return stored_config(self.recipe.plain(), [*self._passed_on(), *arm.overrides(self.recipe)], builds=())

    def _passed_on(self) -> list[str]:
        """What a fork does not take from its start: settings of speed and logging, and trust in the user's classes."""
        passed = []
        for override in self.shared:
            key = key_of(override)
            is_free = not names_the_run(override) and not key.startswith("hydra.")
            if is_free or key == SEARCH_PATH:
                passed.append(override)
        return [*passed, *(f"++{key}={target}" for key, target in outside_classes(self.recipe).items())]

    def trial(self, arm: Arm, start: Trial, updates: Mapping[str, int], kind: str) -> Trial:
        seed = start.config.seed
        if _adapts(start):
            opening = [f"fork={written(f'{start.folder.path}@{ADAPT}')}", *self._passed_on()]
        else:
            opening = [*self.shared, f"seed={seed}", "adapt.when=never"]
        own = [*opening, *arm.overrides(self.recipe), *lengths(self.config(arm), updates)]
        return self._trial(f"{arm.name}, seed {seed}", self.out / kind / arm.folder / f"seed_{seed}", own)

    def updates_at_equal_cost(self, arms: Sequence[Arm], start: Trial) -> dict[Arm, dict[str, int]]:
        """For each arm, the length of each of its stages."""
        budget = self.options.budget
        unchanged = Arm("matching+dmd" if self.recipe.dmd.enabled else "matching")
        measured = arms if budget else [*arms, unchanged]
        if self.options.equal == "flops":
            costs = {arm: self.flops(arm) for arm in measured}
        else:
            costs = self._seconds(measured, start)
        budget = budget or self._spent_by_the_recipe(costs[unchanged], _adapts(start))
        updates = {arm: fitted(self.config(arm), costs[arm], budget) for arm in arms}
        for arm, own in updates.items():
            log.info("%s: %s.", arm.name, ", ".join(f"{count:,} updates of {name}" for name, count in own.items()))
        return updates

    def _spent_by_the_recipe(self, costs: Mapping[str, float], adapts: bool) -> float:
        programme = Programme.of(self.recipe, adapts)
        ends = programme.ends(programme.last_update)
        begun = [stage for stage in programme.stages if stage.name in costs and stage.name in ends]
        if not begun:
            raise UserError(
                "train.updates ends the recipe within adaptation, which leaves nothing to compare. Raise it."
            )
        return sum(costs[stage.name] * (ends[stage.name] - stage.start) for stage in begun)

    def flops(self, arm: Arm) -> dict[str, float]:
        """Of one update of each stage. They are stored, so that a resumed study keeps its lengths."""
        counted = self.record.setdefault("flops", {})
        if arm.name not in counted:
            log.info("Counting the arithmetic of %s.", arm.name)
            blueprint, estimate = without_weights(self.config(arm), 1), Estimator(1)
            stages = later_stages(blueprint.config)
            counted[arm.name] = {stage.name: sum(estimate(blueprint, stage).flops.values()) for stage in stages}
            write_json(self.out / RECORD, self.record)
        return dict(counted[arm.name])

    def _seconds(self, arms: Sequence[Arm], start: Trial) -> dict[Arm, dict[str, float]]:
        """As `flops`, from a short run of each arm."""
        timed = self.record.setdefault("seconds", {})
        pilots = {}
        for arm in arms:
            if arm.name not in timed:
                config = self.config(arm)
                cycle = config.dmd.every if config.dmd.enabled else 1
                count = 1 + cycle * math.ceil(TIMED_UPDATES / cycle)  # a stage's first update also warms up
                pilots[arm] = self.trial(arm, start, {stage.name: count for stage in later_stages(config)}, "timing")
        self.run(list(pilots.values()))
        for arm, pilot in pilots.items():
            rows = MetricsFile(pilot.folder / "metrics.jsonl").rows()
            ends = read_json(pilot.folder / "summary.json")["stages"]
            timed[arm.name] = {}
            for stage in later_stages(pilot.config):
                own = rows[ends[stage.name] - stage.updates + 1 : ends[stage.name]]
                timed[arm.name][stage.name] = statistics.fmean(row["time/update"] for row in own)
        write_json(self.out / RECORD, self.record)
        return {arm: timed[arm.name] for arm in arms}

    def run(self, trials: Sequence[Trial]) -> None:
        options = self.options
        processes = options.sweep.processes or options.slurm.gpus or 1
        todo = [trial for trial in trials if not trial.is_finished]
        if not todo:
            return
        prepares, self.is_prepared = not self.is_prepared, True
        if options.sweep.launcher == "local":
            run_locally(todo, processes, options.sweep.parallel or 1, prepares=prepares)
            return
        queued = slurm.queued_runs(self.out)
        waiting = [trial for trial in todo if trial.config.run.dir not in queued]
        if waiting:
            slurm.submit(waiting, self.out, options, processes, prepares)
        while slurm.queued_runs(self.out):
            time.sleep(POLL_SECONDS)
        for trial in todo:
            if not trial.is_finished:
                raise UserError(f"{trial.label} did not finish; see {self.out / 'slurm'}. Run this again to resume.")


def _adapts(start: Trial) -> bool:
    return bool(newest_state(start)["progress"]["adapts"])
