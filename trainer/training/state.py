"""Everything that a run needs to carry on exactly, and its way to and from a checkpoint."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from typing import Any

from trainer.assembly.stages import Stages
from trainer.checkpoint.best_state import BestState, Record
from trainer.checkpoint.store import Checkpoint, CheckpointStore
from trainer.config.identity import differences, matches
from trainer.config.legacy import LATER_DIGESTS
from trainer.errors import UserError
from trainer.networks.student import Shards, Student
from trainer.update.step import Step

# A change to these makes earlier scores incomparable with later ones, so the best state starts afresh.
SCORING = (
    *("eval", "data", "video", "sampler", "codec", "encoder", "judge", "reward", "picture", "*.model"),
    *("loss.kernel", "loss.bandwidth*", "loss.prompt*"),
)


@dataclass
class Progress:
    update: int = 0
    adaptation: int = 0  # how many of the first updates adapt; decided at update 0
    # The metrics of an update that is done, but not yet evaluated and logged.
    open_row: dict[str, Any] | None = field(default_factory=dict)
    skips_in_a_row: int = 0
    evaluations: list[dict[str, float]] = field(default_factory=list)
    floor: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def require_same_run(checkpoint: Checkpoint, identity: dict[str, Any], allowed: bool | list[str]) -> dict[str, str]:
    """Refuse to mix two experiments in one run. Returns the changes that the user allowed."""
    stored = checkpoint.state["identity"]
    changes = differences(stored, {k: v for k, v in identity.items() if k in stored or not matches(k, LATER_DIGESTS)})
    refused = [] if allowed is True else [key for key in changes if not matches(key, allowed or [])]
    if refused:
        listed = "; ".join(changes[key] for key in refused)
        raise UserError(
            f"{checkpoint.folder.parents[1]} was trained with other settings: {listed}. "
            "Use another run.dir, go on with the run's own settings by resume=RUN, "
            "or add run.allow_changes=true to carry on with the new ones."
        )
    return changes


@dataclass
class RunState:
    stages: Stages
    best: BestState
    identity: dict[str, Any]
    architecture: dict[str, Any]
    progress: Progress = field(default_factory=Progress)
    _steps: dict[bool, Step] = field(default_factory=dict)  # the present stage's, by whether it adapts

    @property
    def student(self) -> Student:
        return self.stages.pipeline.student

    def step_for(self, update: int) -> Step:
        adapts = max(update, 1) <= self.progress.adaptation
        if adapts not in self._steps:
            self._steps.clear()  # first, so that two optimizers' states never coexist
            self._steps[adapts] = self.stages.adaptation() if adapts else self.stages.main(self.progress.adaptation)
        return self._steps[adapts]

    def _sections(self) -> dict[str, Shards]:
        ema = self.stages.ema
        return {"weights": self.student.shards(), **({"ema": ema.average} if ema.count else {})}

    def save(self, store: CheckpointStore) -> None:
        step, student, record = self.step_for(self.progress.update), self.student, self.best.record
        state = {
            "progress": asdict(self.progress),
            "identity": self.identity,
            "architecture": self.architecture,
            "all_parameters_train": student.is_all_trained,
            "optimizer_steps": step.descent.steps,
            "ema_count": step.ema.count,
            "objectives": {objective.name: objective.state() for objective in step.objectives},
            "best": record and asdict(record),
        }
        sections = self._sections() | step.descent.moments | ({"best": self.best.snapshot} if record else {})
        first_replica = student.ranks.rank < student.shard_count
        store.save(self.progress.update, sections, state, student.shard_index if first_replica else None)

    def restore(self, checkpoint: Checkpoint, changes: Collection[str]) -> None:
        """`changes` are the keys that the user changed on purpose."""
        student, state = self.student, checkpoint.state
        saved = checkpoint.section("weights")
        if {name: saved.shape(name) for name in saved} != {n: tuple(p.shape) for n, p in student.parameters.items()}:
            raise UserError(
                f"{checkpoint.folder} holds other trainable parameters than this model. Use another run.dir."
            )
        self.progress, self.stages.ema.count = Progress(**state["progress"]), state["ema_count"]
        step, sections = self.step_for(self.progress.update), self._sections()
        key = "adapt.optimizer" if step.objectives is self.stages.adapting else "optimizer"
        if {f"{key}._target_", f"{key}.matrices"}.isdisjoint(changes):  # another optimizer starts afresh
            step.descent.steps, sections = state["optimizer_steps"], sections | step.descent.moments
        for name, shards in sections.items():
            section = checkpoint.section(name)
            for parameter, shard in shards.items():
                shard.copy_(section.rows(parameter, student.rows(parameter)))
        for objective in step.objectives:
            if objective.name in state["objectives"]:
                objective.restore(state["objectives"][objective.name])
        if any(matches(key, SCORING) for key in changes):
            self.progress.evaluations, self.progress.floor = [], {}
        elif state["best"]:
            section = checkpoint.section("best")
            self.best.load(Record(**state["best"]), {name: section.rows(name, student.rows(name)) for name in section})
