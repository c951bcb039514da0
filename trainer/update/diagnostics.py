"""How noisy the gradient of a subset of the videos is, and how many to differentiate."""

import logging
import math
import statistics
from collections.abc import Iterator

from trainer.networks.drift import Drift
from trainer.networks.features import rows_of
from trainer.runtime.pacer import Pacer
from trainer.update.batch_plan import BatchPlan
from trainer.update.gradcache import Replayable
from trainer.update.gradients import GradientSet
from trainer.update.replay import Pipeline, Recording

log = logging.getLogger(__name__)


def per_video_gradients(
    pipeline: Pipeline, plan: BatchPlan, replayable: list[Replayable[Recording]], videos: int, pacer: Pacer
) -> Iterator[GradientSet]:
    """g_i for some selected videos, scaled so that the full gradient is the mean of all B of them.

    FSDP mixes the gradients of the ranks, so while one rank replays a video the others replay zeros.
    """
    selected = plan.selected
    own = [(batch, row) for batch in replayable for row in range(len(batch.ids))]
    ids = [batch.ids[row] for batch, row in own]
    count = min(videos, len(selected))
    for position in pacer("diagnostics", [selected[index * len(selected) // count] for index in range(count)]):
        batch, row = own[ids.index(position) if position in ids else 0]
        span = slice(row, row + 1)
        factor = plan.population if position in ids else 0
        cotangents = {entry: factor * cotangent for entry, cotangent in rows_of(batch.cotangents, span).items()}
        pipeline.backward(batch.recording.rows(span), cotangents, rows_of(batch.features, span), Drift(), last=True)
        yield GradientSet.of(pipeline.student)


def gradient_noise(
    pipeline: Pipeline, plan: BatchPlan, replayable: list[Replayable[Recording]], videos: int, pacer: Pacer
) -> dict[str, float]:
    """Per-video norms and the simple noise scale, tr(covariance) / |mean|^2, of McCandlish et al. (2018)."""
    norms: list[float] = []
    total = None
    for gradient in per_video_gradients(pipeline, plan, replayable, videos, pacer):
        norms.append(gradient.norm())
        total = gradient.to("cpu") if total is None else total.add(gradient.tensors)
    count, population = len(norms), plan.population
    if total is None or count < 2 or not math.isfinite(sum(norms)):
        return {}
    squared_mean = (total.norm() / count) ** 2
    variance = (statistics.fmean(norm**2 for norm in norms) - squared_mean) * count / (count - 1)
    signal = squared_mean - variance / count
    scale = variance / signal if signal > 0 else math.inf

    # The b at which the subset's noise, variance (1/b - 1/B), equals the signal.
    unit = plan.groups * pipeline.student.ranks.size
    enough = 1 / (1 / max(scale, 1e-9) + 1 / population)
    advised = min(population, unit * max(1, math.ceil(enough / unit)))
    if signal > 0:
        log.info(
            "Gradient noise scale %.3g: batch.gradient=%d keeps the subset's noise below the signal.", scale, advised
        )
    else:
        log.info(
            "%d videos show no common gradient. Raise diagnostics.videos, or use batch.gradient=%d.", count, advised
        )
    return {
        "gradient/video_norm_mean": statistics.fmean(norms),
        "gradient/video_norm_median": statistics.median(norms),
        "gradient/video_norm_max": max(norms),
        "gradient/noise_scale": scale,
        "gradient/advised_batch": advised,
    }
