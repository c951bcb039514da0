"""Which way each score should go."""

from collections.abc import Mapping, Sequence

from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.evaluation.scores import LAST, is_supported
from trainer.evaluation.shape_scores import CAPTION, SCORES

LOWER = ("mmd", "judge", "patch_distance")
HIGHER = ("precision", "coverage", "prompt_following", *SCORES, *(f"picture/{name}" for name in SCORES))
# Each with what real clips score, for when there is no floor.
LIKE_REAL = dict.fromkeys(("motion", "chunk_jump", "picture/jump", "diversity", "nearest_reference", "reach"), 1.0)


def check_metric(metric: str, entries: Sequence[str], judges: Sequence[str], rewards: Sequence[str]) -> None:
    known = [*rewards, *LOWER, *HIGHER, *LIKE_REAL, *(f"mmd/{entry}" for entry in entries)]
    known += [f"{kind}/{entry}" for kind in ("judge", "frechet") for entry in judges]
    if metric.removeprefix(LAST) not in known or (metric.removeprefix(LAST) == "judge" and not judges):
        raise UserError(f"eval.metric={metric} is not a score of this run. Choose from: {', '.join(known)}.")


def require_measurable(config: Config, held_out_captions: Sequence[str], has_boundaries: bool) -> None:
    metric = config.eval.metric
    lacks = {
        "shapes/": not any(map(CAPTION.fullmatch, held_out_captions)),
        "prompt_following": len(set(held_out_captions)) < 2,
        "chunk_jump": not has_boundaries,
        "picture/": not config.picture.share,
        LAST: (config.eval.frames or 0) <= config.video.frames,
    }
    is_small = not is_supported(metric, config.eval.videos, len(held_out_captions))
    if is_small or any(lacking and name in metric for name, lacking in lacks.items() if "reward/" not in metric):
        fix = "Raise eval.videos and data.held_out, or choose" if is_small else "Choose"
        raise UserError(f"eval.metric={metric} cannot be measured on these clips. {fix} another score.")


def badness(metric: str, value: float, floor: Mapping[str, float]) -> float:
    """A score as a number to minimise."""
    metric = metric.removeprefix(LAST)
    if metric in LIKE_REAL:
        return abs(value - floor.get(metric, LIKE_REAL[metric]))
    return -value if metric in HIGHER or metric.startswith("reward/") else value
