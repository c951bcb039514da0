"""One update."""

import logging
import math
from dataclasses import dataclass, field

from losses.balance import balance_factor
from trainer.checkpoint.ema import Ema
from trainer.config.schema import Diagnostics
from trainer.networks.drift import Drift
from trainer.networks.gradients import GradientSet
from trainer.networks.pipeline import Pause, Recording
from trainer.networks.student import Shards, Student
from trainer.objectives.continuation import Continuation
from trainer.objectives.diagnostics import gradient_noise
from trainer.objectives.gradcache import GradCache, NonFiniteError
from trainer.objectives.matching import Matching
from trainer.reference.corpus import LATENTS
from trainer.runtime.phases import Phases
from trainer.runtime.ranks import Ranks
from trainer.update.optimizers import Descent, learning_rate

log = logging.getLogger(__name__)

Metrics = dict[str, float]
OUT_OF_REACH = 1e-12  # a mean kernel value this small gives no usable gradient


@dataclass(frozen=True)
class Anchor:
    """The penalty strength / 2 |weights - initial|^2."""

    strength: float
    initial: Shards


@dataclass
class Step:
    student: Student
    ranks: Ranks
    phases: Phases
    optimizer: Descent
    ema: Ema
    matching: Matching | None
    continuation: Continuation | None
    anchor: Anchor | None
    drift_tolerance: float
    diagnostics: Diagnostics
    first_continuation_loss: float | None = None
    _out_of_reach: set[str] = field(default_factory=set)  # entries that were warned about

    def __call__(self, update: int, pause: Pause) -> Metrics:
        """Do `update`, counted from 1. If it is skipped or interrupted, no state changes."""
        rate = learning_rate(self.optimizer.rates, update)
        metrics: Metrics = {"lr": rate, "skipped": 0}
        cache = self.matching.open(update) if self.matching else None
        try:
            gradient = self.gradient(update, cache, metrics, pause)
            with self.phases("optimizer"):
                metrics["grad_norm"] = gradient.clip(self.optimizer.rates.clip)
                if not math.isfinite(metrics["grad_norm"]):
                    raise NonFiniteError("the gradient is not finite")
                self.optimizer.step(gradient.tensors, rate)
                self.ema.advance(update)
            if self.first_continuation_loss is None:
                self.first_continuation_loss = metrics.get("continuation/loss")
            if cache:
                cache.commit()
        except NonFiniteError as cause:
            log.warning("Update %d is skipped: %s.", update, cause)
            metrics |= {"skipped": 1, "grad_norm": math.nan}
        finally:
            if cache:
                cache.discard()
        return metrics | self.phases.report()

    def gradient(self, update: int, cache: GradCache[Recording] | None, metrics: Metrics, pause: Pause) -> GradientSet:
        """The raw gradient of the whole objective, before clipping."""
        gradient = None if cache is None else self._mmd_gradient(update, cache, metrics, pause)
        if self.continuation:
            gradient = self._with_continuation(update, gradient, metrics, pause)
        assert gradient is not None
        if self.anchor:
            moved = GradientSet({n: w.clone() for n, w in self.student.shards().items()}, self.ranks, gradient.replicas)
            metrics["anchor/distance"] = moved.add(self.anchor.initial, -1).norm()
            gradient.add(moved.tensors, self.anchor.strength)
        return gradient

    def _mmd_gradient(self, update: int, cache: GradCache[Recording], metrics: Metrics, pause: Pause) -> GradientSet:
        assert self.matching is not None
        result = self.matching.forward(update, cache, pause)
        metrics |= {"loss": result.loss} | {f"mmd/{entry}": raw for entry, raw in result.raw.items()} | result.metrics
        for entry in result.raw:
            if entry not in self._out_of_reach and abs(metrics.get(f"attraction/{entry}", 1)) < OUT_OF_REACH:
                self._out_of_reach.add(entry)
                log.warning(
                    "Update %d: in %s the videos are beyond the kernel's reach, so nothing draws them to the "
                    "references. Raise loss.bandwidth, or add wider loss.bandwidth_multiples.",
                    *(update, entry),
                )
        if self.diagnostics.every and update % self.diagnostics.every == 0:
            metrics |= gradient_noise(self.matching, result, self.diagnostics.videos, pause)
        metrics["replay_drift"] = self.matching.replay(result, pause).check(self.ranks, self.drift_tolerance)
        return self._take()

    def _with_continuation(self, update: int, mmd: GradientSet | None, metrics: Metrics, pause: Pause) -> GradientSet:
        assert self.continuation is not None
        if mmd is not None:
            metrics["continuation/mmd_grad_norm"] = mmd.norm()
            mmd.to("cpu")
        drift = Drift()
        loss = metrics["continuation/loss"] = self.continuation.backward(update, drift, pause)
        gradient = self._take()
        if not math.isfinite(loss):
            raise NonFiniteError("the continuation loss is not finite")
        if self.continuation.space != LATENTS:
            metrics["continuation/replay_drift"] = drift.check(self.ranks, self.drift_tolerance)
        if mmd is None:
            return gradient
        metrics["continuation/grad_norm"] = gradient.norm()
        metrics["continuation/factor"] = balance_factor(
            mmd_norm=metrics["continuation/mmd_grad_norm"],
            continuation_norm=metrics["continuation/grad_norm"],
            loss=loss,
            first_loss=self.first_continuation_loss or loss,
        )
        return gradient.scale(metrics["continuation/factor"]).add(mmd.tensors)

    def _take(self) -> GradientSet:
        return GradientSet.take(self.student.parameters, self.ranks, self.student.fsdp.replicas)
