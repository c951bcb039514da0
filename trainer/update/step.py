"""One update."""

import logging
import math
from dataclasses import dataclass

from trainer.errors import NonFiniteError
from trainer.networks.gradients import GradientSet
from trainer.runtime.phases import Phases
from trainer.update.ema import Ema
from trainer.update.objective import Metrics, Objective
from trainer.update.optimizers import Descent

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    objectives: list[Objective]
    descent: Descent
    ema: Ema
    phases: Phases

    def __call__(self, update: int) -> Metrics:
        """Do `update`, counted from 1. If it is skipped or interrupted, no state changes."""
        metrics: Metrics = {"lr": self.descent.rate(update), "skipped": 0}
        try:
            gradient = self.gradient(update, metrics)
            with self.phases("optimizer"):
                metrics["grad_norm"] = gradient.clip(self.descent.rates.clip)
                if not math.isfinite(metrics["grad_norm"]):
                    raise NonFiniteError("the gradient is not finite")
                self.descent.step(gradient.tensors, metrics["lr"])
                self.ema.advance(update)
            for objective in self.objectives:
                objective.commit()
        except NonFiniteError as cause:
            log.warning("Update %d is skipped: %s.", update, cause)
            metrics |= {"skipped": 1, "grad_norm": math.nan}
        finally:
            for objective in self.objectives:
                objective.discard()
        return metrics | self.phases.report()

    def gradient(self, update: int, metrics: Metrics) -> GradientSet:
        """The balanced sum of the objectives' gradients, before clipping."""
        total = self.objectives[0].gradient(update, metrics)
        for objective in self.objectives[1:]:
            total.to("cpu")  # it waits on the host, so that the device holds one gradient at a time
            own = objective.gradient(update, metrics)
            total = own.scale(objective.weight(own, total, metrics)).add(total.tensors)
        return total
