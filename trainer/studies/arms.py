"""The methods of a study, as overrides of a recipe. Each replaces what follows adaptation."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trainer.config.overrides import WHOLE_RUN, key_of, written
from trainer.config.schema import Config
from trainer.config.stages import ADAPT, FLOW, MATCH, Programme, Stage, switches
from trainer.errors import UserError
from trainer.storage.files import short_hash, slug

NAMED = {
    "flow": "goes on with the objective of the first stage, which is usually flow matching. It is the control.",
    "matching": "is the recipe without DMD. It matches the references by their MMD, or by conditional matching.",
    "dmd": "is distribution matching distillation, which learns from a frozen teacher and a trained critic.",
    "matching+dmd": "is the recipe with both the MMD and DMD.",
}
ALIASES = {"dmd+matching": "matching+dmd", "combination": "matching+dmd"}
MATCHING = ("matching", "matching+dmd")
SET_BY_THE_STUDY = ("seed", "run.dir", "hydra.run.dir", "resume", "fork")
FLOW_RATE = 0.2  # of adaptation's


def explanation(name: str) -> str:
    """It goes on from the arm's name."""
    return NAMED.get(name, "is the recipe with these overrides.")


@dataclass(frozen=True)
class Arm:
    name: str
    own: tuple[str, ...] = ()  # the overrides of an arm that has no name of ours

    @classmethod
    def of(cls, given: str | Sequence[str]) -> "Arm":
        if isinstance(given, str) and given in (*NAMED, *ALIASES):
            return cls(ALIASES.get(given, given))
        own = (given,) if isinstance(given, str) else tuple(given)
        if not own or not all("=" in one or one.startswith("~") for one in own):
            raise UserError(f"The arm {given} is neither a list of overrides nor one of: {', '.join(NAMED)}.")
        for override in own:
            if key_of(override) in (*SET_BY_THE_STUDY, *WHOLE_RUN):
                raise UserError(f"The arms share their start, so one cannot set {override}.")
        return cls(shlex.join(own), own)

    @property
    def folder(self) -> str:
        return f"{slug(self.name, 40)}-{short_hash(self.name, 6)}" if self.own else self.name.replace("+", "-")

    def overrides(self, recipe: Config) -> list[str]:
        if self.own:
            return list(self.own)
        if self.name in MATCHING:
            return [f"dmd.enabled={written(self.name != 'matching')}"]
        if self.name == "dmd":  # beside any flow matching that the recipe has there, as for its first frames
            programme = Programme.of(recipe)
            targets = {name: programme.objectives[name].component.target for name in programme.main.objectives}
            kept = [name for name, target in targets.items() if target.endswith(".ChunkFlow")]
            return [*_only(["dmd", *kept], recipe), "dmd.enabled=true"]
        present = recipe.optimizer.model_dump()
        rates = recipe.adapt.optimizer.model_dump()
        rates |= {"lr": FLOW_RATE * rates["lr"], "final_lr": 0.0, "horizon": present["horizon"]}
        return [
            *_only(recipe.adapt.objectives or [FLOW], recipe),
            *(f"~optimizer.{key}" for key in present if key not in rates),
            *(f"++optimizer.{key}={written(value)}" for key, value in rates.items() if present.get(key) != value),
        ]


def _only(objectives: list[str], recipe: Config) -> list[str]:
    """Overrides that leave one stage after adaptation, on these objectives alone."""
    overrides = [f"~stage.{name}" for name in recipe.stage]
    overrides.append(f"match.objectives={written(objectives)}")
    for name, values in switches(recipe.plain()).items():
        if name not in objectives and name not in (recipe.adapt.objectives or ()):
            overrides += [f"++{key}={written(off)}" for key, off in values.items()]
    return overrides


def has_matching(recipe: Config) -> bool:
    """Of the population, or among the rollouts of one past."""
    targets = [spec.component.target for spec in Programme.of(recipe).objectives.values()]
    return any(target.endswith((".Matching", ".ConditionalMatching")) for target in targets)


def later_stages(config: Config) -> list[Stage]:
    return [stage for stage in Programme.of(config).stages if stage.name != ADAPT]


def lengths(config: Config, updates: Mapping[str, int]) -> list[str]:
    """Overrides that give these stages so many updates. Rates fall over the same share of each as before."""
    found = ["train.updates=null"]
    for stage in later_stages(config):
        found.append(f"{stage.key}.updates={updates[stage.name]}")
        if stage.name == MATCH:
            found.append(f"optimizer.horizon={max(1, round(stage.rates.horizon * updates[MATCH] / stage.updates))}")
    return found


def fitted(config: Config, costs: Mapping[str, float], budget: float) -> dict[str, int]:
    """The updates of each stage, in the recipe's proportions, that cost the `budget`."""
    stages = later_stages(config)
    factor = budget / sum(costs[stage.name] * stage.updates for stage in stages)
    return {stage.name: max(1, round(factor * stage.updates)) for stage in stages}
