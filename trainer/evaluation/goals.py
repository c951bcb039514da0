"""Which way each score should go."""

from collections.abc import Mapping, Sequence

from trainer.errors import UserError
from trainer.evaluation.shapes import CAPTION

LOWER = ("mmd", "judge", "patch_distance")
HIGHER = ("precision", "coverage", "prompt_following", "shapes/colour", "shapes/shape", "shapes/direction")
LIKE_REAL = {
    "motion": 1.0,
    "chunk_jump": 1.0,
    "diversity": 1.0,
    "nearest_reference": 1.0,
    "reach": 1.0,
}  # if there is no floor


def check_metric(metric: str, entries: Sequence[str], judges: Sequence[str], rewards: Sequence[str]) -> None:
    known = [*rewards, *LOWER, *HIGHER, *LIKE_REAL, *(f"mmd/{e}" for e in entries), *(f"judge/{e}" for e in judges)]
    if metric not in known or (metric == "judge" and not judges):
        raise UserError(f"eval.metric={metric} is not a score of this run. Choose from: {', '.join(known)}.")


def require_measurable(metric: str, held_out_captions: Sequence[str], has_boundaries: bool) -> None:
    lacks = {
        "shapes/": not any(map(CAPTION.fullmatch, held_out_captions)),
        "prompt_following": len(set(held_out_captions)) < 2,
        "chunk_jump": not has_boundaries,
    }
    if any(lacking and metric.startswith(name) for name, lacking in lacks.items()):
        raise UserError(f"eval.metric={metric} cannot be measured on these clips. Choose another score.")


def badness(metric: str, value: float, floor: Mapping[str, float]) -> float:
    """A score as a number to minimise."""
    if metric in LIKE_REAL:
        return abs(value - floor.get(metric, LIKE_REAL[metric]))
    return -value if metric in HIGHER or metric.startswith("reward/") else value
