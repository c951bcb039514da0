"""A run as a list of stages, each with its objectives. The bundled objectives' short keys are spelled out here."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trainer.config.compose import validated
from trainer.config.keys import Component
from trainer.config.schema import Config, Rates
from trainer.errors import UserError

ADAPT, MATCH, FLOW = "adapt", "match", "flow"


@dataclass(frozen=True)
class Stage:
    name: str
    key: str  # of its own settings
    objectives: list[str]
    rates: Rates
    updates: int
    eval_every: int
    start: int = 0  # the update before its first

    @property
    def end(self) -> int:
        return self.start + self.updates

    @property
    def rates_key(self) -> str:
        return "optimizer" if self.name == MATCH else f"{self.key}.optimizer"


def objectives_of(config: Config) -> dict[str, tuple[str, Component]]:
    """By name, every objective that is switched on, with the key under which the user sets it."""
    continuation, adapt = config.continuation, config.adapt
    rewards = {name: reward.weight for name, reward in config.reward.items() if reward.weight}
    flow = {"space": "latents", "clips": adapt.clips, "levels": adapt.levels}
    matching = {"references": config.loss.references, "rows": config.batch.reference_rows}
    bundled: dict[str, tuple[object, str, str, Mapping[str, Any]]] = {
        "matching": (config.loss.enabled, "loss", "matching.Matching", matching),
        "dmd": (config.dmd.enabled, "dmd", "dmd.DistributionMatching", config.dmd.model_dump(exclude={"enabled"})),
        "rewards": (rewards, "reward", "rewards.Rewards", {"weights": rewards}),
        "continuation": (continuation.space, "continuation", "continuation.Continuation", continuation.model_dump()),
        "anchor": (config.train.anchor, "train.anchor", "anchor.Anchor", {"strength": config.train.anchor}),
        FLOW: (
            (adapt.when != "never" and FLOW in (adapt.objectives or [FLOW])) or FLOW in (config.match.objectives or ()),
            ADAPT,
            "continuation.Continuation",
            flow,
        ),
    }
    if taken := sorted(bundled.keys() & config.objective.keys()):
        raise UserError(f"objective.{taken[0]} has the name of a bundled objective. Choose another.")
    return {
        name: (key, Component.model_validate({"_target_": f"trainer.objectives.{target}", **settings}))
        for name, (is_on, key, target, settings) in bundled.items()
        if is_on
    } | {name: (f"objective.{name}", component) for name, component in config.objective.items()}


def _require_known(key: str, names: Collection[str], known: Collection[str]) -> None:
    if unknown := [one for one in names if one not in known]:
        raise UserError(f"{key}.objectives names {unknown[0]}. Those that are switched on are: {', '.join(known)}.")


def _own_stage(config: Config, name: str, known: Collection[str]) -> Stage:
    own, key = config.stage[name], f"stage.{name}"
    if name in (ADAPT, MATCH):
        raise UserError(f"{key} has the name of a bundled stage. Choose another.")
    _require_known(key, own.objectives, known)
    rates = validated(Rates, config.optimizer.model_dump() | {"horizon": own.updates} | own.optimizer)
    return Stage(name, key, own.objectives, rates, own.updates, own.eval_every)


@dataclass(frozen=True)
class Programme:
    stages: list[Stage]  # the last goes on for as long as the run does
    last_update: int

    @classmethod
    def of(cls, config: Config, adapts: bool = True) -> "Programme":
        """With adapt.when=auto, the evaluation before update 1 decides whether the run `adapts`."""
        names, adapt = list(objectives_of(config)), config.adapt
        own = {name: _own_stage(config, name, names) for name in config.stage}
        _require_known(ADAPT, adapt.objectives or (), names)
        _require_known(MATCH, config.match.objectives or (), names)
        taken = [*(adapt.objectives or ()), *(one for stage in own.values() for one in stage.objectives)]
        elsewhere = {FLOW, *(one for one in taken if one in config.objective)}
        main = config.match.objectives or [name for name in names if name not in elsewhere]
        main = [*main, *["dmd"] * (config.dmd.enabled and "dmd" not in (*main, *taken))]
        length = config.match.updates or config.optimizer.horizon
        first = Stage(ADAPT, ADAPT, adapt.objectives or [FLOW], adapt.optimizer, adapt.updates, adapt.eval_every)
        order = [first] * (adapt.when == "always" or (adapt.when == "auto" and adapts))
        order += [stage for name, stage in own.items() if config.stage[name].after == ADAPT]
        order += [Stage(MATCH, MATCH, main, config.optimizer, length, config.eval.every)] * bool(main)
        order += [stage for name, stage in own.items() if config.stage[name].after == MATCH]
        if not own and main in ([], ["anchor"]):
            raise UserError(
                "loss.enabled=false leaves nothing to train on. Set continuation.space, dmd.enabled or a reward."
            )
        starts = [0, *itertools.accumulate(stage.updates for stage in order)]
        stages = [replace(stage, start=start) for stage, start in zip(order, starts, strict=False)]
        return cls(stages, starts[-1] if config.train.updates is None else config.train.updates)

    @property
    def main(self) -> Stage:
        return next((stage for stage in self.stages if stage.name == MATCH), self.stages[-1])

    def at(self, update: int) -> Stage:
        return next((stage for stage in self.stages if update <= stage.end), self.stages[-1])

    def ends(self, update: int) -> dict[str, int]:
        """For each stage that has begun by `update`, its last update so far."""
        begun = [stage for stage in self.stages if stage.start < update]
        return {stage.name: update if stage is begun[-1] else stage.end for stage in begun}
