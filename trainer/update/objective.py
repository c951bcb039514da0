"""What the step asks of a training signal."""

from abc import ABC, abstractmethod
from typing import Any

from trainer.networks.gradients import GradientSet

Metrics = dict[str, float]


class Objective(ABC):
    """Adds a gradient to an update, and changes its own state only if the update is committed."""

    name: str  # of its state in a checkpoint
    activities: tuple[str, ...] = ()  # what it reports to the pacer, in order

    @abstractmethod
    def gradient(self, update: int, metrics: Metrics) -> GradientSet:
        """Its own gradient, with what it measured added to `metrics`. A `NonFiniteError` skips the update."""

    def weight(self, own: GradientSet, earlier: GradientSet, metrics: Metrics) -> float:
        """The factor on its gradient, given the sum of those before it."""
        return 1.0

    def commit(self) -> None:  # noqa: B027 - optional
        """The optimizer has stepped."""

    def discard(self) -> None:  # noqa: B027
        """The update is over, whether it was committed or not."""

    def state(self) -> dict[str, Any]:
        return {}

    def restore(self, state: dict[str, Any]) -> None:  # noqa: B027
        """The reverse of `state`."""
