"""Everything that a run needs to carry on exactly, and its way to and from a checkpoint."""

from dataclasses import asdict, dataclass, field
from typing import Any

from trainer.checkpoint.best_state import BestState, Record
from trainer.checkpoint.store import Checkpoint, CheckpointStore
from trainer.config.identity import differences, matches
from trainer.errors import UserError
from trainer.networks.student import Shards
from trainer.update.step import Step


@dataclass
class Progress:
    update: int = 0
    # The metrics of an update that is done, but not yet evaluated and logged.
    open_row: dict[str, Any] | None = field(default_factory=dict)
    skips_in_a_row: int = 0
    evaluations: list[dict[str, float]] = field(default_factory=list)
    floor: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def require_same_run(checkpoint: Checkpoint, identity: dict[str, Any], allowed: bool | list[str]) -> dict[str, str]:
    """Refuse to mix two experiments in one run. Returns the changes that the user allowed."""
    changes = differences(checkpoint.state["identity"], identity)
    refused = [] if allowed is True else [key for key in changes if not matches(key, allowed or [])]
    if refused:
        listed = "; ".join(changes[key] for key in refused)
        raise UserError(
            f"{checkpoint.folder.parents[1]} was trained with other settings: {listed}. "
            "Use another run.dir, or add run.allow_changes=true to carry on with the new ones."
        )
    return changes


@dataclass
class RunState:
    step: Step
    best: BestState
    identity: dict[str, Any]
    architecture: dict[str, Any]
    progress: Progress = field(default_factory=Progress)

    def _sections(self) -> dict[str, Shards]:
        step = self.step
        return {
            "weights": step.student.shards(),
            **step.optimizer.moments,
            **({"ema": step.ema.average} if step.ema.count else {}),
        }

    def save(self, store: CheckpointStore) -> None:
        step, student, record = self.step, self.step.student, self.best.record
        state = {
            "progress": asdict(self.progress),
            "identity": self.identity,
            "architecture": self.architecture,
            "all_parameters_train": student.parameters.keys() == student.all_parameters.keys(),
            "optimizer_steps": step.optimizer.steps,
            "ema_count": step.ema.count,
            "first_continuation_loss": step.first_continuation_loss,
            "best": record and asdict(record),
        }
        sections = self._sections() | ({"best": self.best.snapshot} if record else {})
        first_replica = step.ranks.rank < student.shard_count
        store.save(self.progress.update, sections, state, student.shard_index if first_replica else None)

    def restore(self, checkpoint: Checkpoint, keep_scores: bool) -> None:
        """Without `keep_scores` the best state starts afresh, because old scores no longer compare."""
        step, student, state = self.step, self.step.student, checkpoint.state
        saved = checkpoint.section("weights")
        if {name: saved.shape(name) for name in saved} != {n: tuple(p.shape) for n, p in student.parameters.items()}:
            raise UserError(
                f"{checkpoint.folder} holds other trainable parameters than this model. Use another run.dir."
            )
        step.optimizer.steps, step.ema.count = state["optimizer_steps"], state["ema_count"]
        step.first_continuation_loss = state["first_continuation_loss"]
        for name, shards in self._sections().items():
            section = checkpoint.section(name)
            for parameter, shard in shards.items():
                shard.copy_(section.rows(parameter, student.rows(parameter)))
        self.progress = Progress(**state["progress"])
        if not keep_scores:
            self.progress.evaluations, self.progress.floor = [], {}
        elif state["best"]:
            section = checkpoint.section("best")
            self.best.load(Record(**state["best"]), {name: section.rows(name, student.rows(name)) for name in section})
