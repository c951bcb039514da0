"""The penalty strength / 2 |weights - initial|^2."""

from trainer.update.gradients import GradientSet
from trainer.update.objective import Context, Metrics, Objective


class Anchor(Objective):
    def __init__(self, context: Context, strength: float) -> None:
        """It holds the student near its initial weights."""
        self.student, self.strength = context.student, strength
        self.initial = {name: shard.to("cpu", copy=True) for name, shard in self.student.shards().items()}

    def gradient(self, update: int, metrics: Metrics) -> GradientSet:
        student = self.student
        moved = GradientSet({n: w.clone() for n, w in student.shards().items()}, student.ranks, student.fsdp.replicas)
        metrics["anchor/distance"] = moved.add(self.initial, -1).norm()
        return moved.scale(self.strength)
