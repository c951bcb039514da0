"""The penalty strength / 2 |weights - initial|^2."""

from trainer.networks.gradients import GradientSet
from trainer.networks.student import Student
from trainer.update.objective import Metrics, Objective


class Anchor(Objective):
    name = "anchor"

    def __init__(self, student: Student, strength: float) -> None:
        """It holds the student near its present weights."""
        self.student, self.strength = student, strength
        self.initial = {name: shard.to("cpu", copy=True) for name, shard in student.shards().items()}

    def gradient(self, update: int, metrics: Metrics) -> GradientSet:
        student = self.student
        moved = GradientSet({n: w.clone() for n, w in student.shards().items()}, student.ranks, student.fsdp.replicas)
        metrics["anchor/distance"] = moved.add(self.initial, -1).norm()
        return moved.scale(self.strength)
