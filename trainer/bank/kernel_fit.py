"""Fitting an entry's bandwidth, landmarks and coefficients under a memory limit.

Landmarks and bandwidth come from a sample of the clips. All the others then pass by the landmarks once.
"""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from losses.kernels import Family, Kernel, Points, joint_distances, median_distance, squared_distances
from losses.nystrom import Clusters, NystromFit, SummaryError, fit_nystrom, strips, summary_error
from trainer.bank.corpus import Space
from trainer.bank.distances import DOUBLE, DistanceFile, JointDistances
from trainer.data.draws import Shares, batches, draw_weighted
from trainer.errors import UserError
from trainer.runtime.seeding import random_state
from trainer.storage.files import atomic, require_space, size_text, write_json
from trainer.storage.tensor_store import TensorStore
from trainer.tracking.console import caveat, progress

BANDWIDTH_SAMPLE = 2048


SAMPLE = 10_000  # clips whose pairs are all compared; the published sets are smaller, so theirs are exact


MOST_CHECKED = 1024  # held-out clips at which the summary is compared with the exact kernel mean


FACTS = "summary.json"


@dataclass(frozen=True)
class Recipe:
    landmarks: int
    bandwidth: float
    multiples: tuple[float, ...]
    prompt_bandwidth: float
    kernel: Family = "gaussian"

    def record(self) -> dict[str, Any]:
        """What names a summary's folder. The Gaussian goes unsaid, so that released banks keep their summaries."""
        return {key: value for key, value in asdict(self).items() if value != "gaussian"}


@dataclass(frozen=True)
class Rows:
    """What a summary is fitted to, and checked on. The first of either kind must be a fair sample."""

    store: TensorStore
    train: Sequence[str]
    held_out: Sequence[str]
    prompts: Callable[[Sequence[int]], Tensor | None] | None = (
        None  # by place among the training clips, then the held-out
    )
    shares: Callable[[int], Shares | None] | None = None  # of that many of the first training clips

    def weights(self, count: int) -> Tensor:
        shares = self.shares(count) if self.shares else None
        return torch.full((count,), 1 / count, dtype=torch.float64) if shares is None else torch.from_numpy(shares)

    def prompts_at(self, places: Sequence[int]) -> Tensor | None:
        return self.prompts(places) if self.prompts else None


def _compared(clips: int, landmarks: int) -> int:
    """The most rows of the distance file."""
    return min(clips, max(SAMPLE, landmarks) + MOST_CHECKED)


def block_rows(width: int, count: int, landmarks: int, limit: int) -> int:
    """How many rows to hold at once within `limit` bytes."""
    count = _compared(count, landmarks)
    sample = min(count, BANDWIDTH_SAMPLE)
    # The larger of the two small-matrix stages, and a few single rows; then blocks of features and of distances.
    fixed = DOUBLE * (max(3 * sample**2, 5 * landmarks**2) + 6 * width)
    per_row = DOUBLE * (4 * width + 8 * count)
    if limit < fixed + per_row:
        raise UserError(
            f"Summarising clips of {width:,} numbers needs {size_text(fixed + per_row)} at the least. "
            "Raise data.memory_limit_gb."
        )
    return min(count, 1024, (limit - fixed) // per_row)


def summary_bytes(entries: Sequence[tuple[int, Recipe]], clips: int) -> int:
    """The disk for summaries of these widths: their landmarks, and the scratch file of the one being fitted."""
    scratch = max((DOUBLE * _compared(clips, recipe.landmarks) ** 2 for _, recipe in entries), default=0)
    return scratch + sum(4 * width * recipe.landmarks for width, recipe in entries)


def fit_summary(folder: Path, source: Rows, recipe: Recipe, memory_limit: int, device: torch.device) -> None:
    total, checked = len(source.train), min(len(source.held_out), MOST_CHECKED)
    train = min(total, max(SAMPLE, recipe.landmarks))
    keys, weights = [*source.train[:train], *source.held_out[:checked]], source.weights(train)
    width = math.prod(source.store.shape(keys[0]))
    rows = block_rows(width, len(keys), recipe.landmarks, memory_limit)
    needed = summary_bytes([(width, recipe)], len(keys))
    require_space(folder.parent, needed, "The summary needs", "Free space or move data.cache.")

    with atomic(folder) as partial, tempfile.TemporaryFile(dir=folder.parent) as scratch:
        centre = _mean(source.store, keys[:train], rows).float()
        file, prompts = (
            DistanceFile(scratch, len(keys)),
            source.prompts_at([*range(train), *range(total, total + checked)]),
        )
        file.fill(source.store, keys, centre.to(device, torch.float64), rows)
        among = JointDistances(file, range(train), train)
        kernel, prompt_scale = _bandwidths(among, float(centre.norm()), source, prompts, recipe, rows)
        prompts = prompts.double() * prompt_scale if prompts is not None and prompt_scale else None
        fit = fit_nystrom(JointDistances(file, range(train), train, prompts), kernel, recipe.landmarks, rows, weights)
        held_out = JointDistances(file, range(train, len(keys)), train, prompts)

        store = TensorStore(partial, shard_bytes=4 * width * rows)
        _store_landmarks(store, source, fit.clusters, centre, rows)
        store.put("centre", centre)
        if prompts is not None:
            store.put("prompts", fit.clusters.mean_over_members(prompts[:train].T).T)
        store.flush()
        if train < total:
            space = Space(slice(None), centre.to(device), kernel, prompt_scale)
            fit, error = _over_all_clips(fit, source, store, space, held_out, rows)
        else:
            error = summary_error(fit, kernel, held_out, rows, weights)
        store.put("coefficients", fit.coefficients)
        store.flush()
        facts = {"sigma": kernel.sigma, "multiples": kernel.multiples, "prompt_scale": prompt_scale, "width": width}
        facts |= {"landmarks": len(fit.coefficients), "reference_mean": fit.reference_mean, **asdict(error)}
        write_json(partial / FACTS, facts | {"family": kernel.family})


def _over_all_clips(
    fit: NystromFit, source: Rows, landmarks: TensorStore, space: Space, held_out: JointDistances, rows: int
) -> tuple[NystromFit, SummaryError]:
    """The sample's landmarks, with the coefficients of all the training clips, and the error against them all."""
    total, count, device = len(source.train), len(fit.coefficients), space.centre.device
    weights = source.weights(total).to(device)

    def targets() -> Iterator[Points]:
        for labels in batches(range(count), rows):
            prompts = landmarks.get(["prompts"])[0][labels] if space.prompt_scale else None
            yield Points(landmarks.matrix([str(label) for label in labels]), prompts).to(device)
        for places in batches(range(len(held_out)), rows):
            features = source.store.matrix([source.held_out[place] for place in places])
            yield space.points(features, source.prompts_at([total + place for place in places]))

    held = list(targets()) if count + len(held_out) <= 3 * rows else None  # otherwise they are read again each time
    moments = torch.zeros(2, count + len(held_out), dtype=torch.float64, device=device)
    for start in progress(range(0, total, rows), "Summarising", -(-total // rows)):
        places = range(start, min(start + rows, total))
        clips = space.points(source.store.matrix(source.train[start : places.stop]), source.prompts_at(places))
        values = space.kernel(torch.cat([joint_distances([(clips, one)])[0] for one in held or targets()], 1))
        moments += weights[start : places.stop] @ torch.stack((values, values.square()))
    means, squares = moments.cpu()
    # Each clip meets itself once, which is a larger share of the sample's pairs than of all pairs.
    own, sample, whole = float(space.kernel(means.new_zeros(()))), source.weights(held_out.references), weights
    others = (fit.reference_mean - own * float(sample @ sample)) / (1 - float(sample @ sample))
    reference_mean = others + (own - others) * float(whole @ whole)
    fit = replace(fit, coefficients=torch.linalg.solve(fit.gram, means[:count]), reference_mean=reference_mean)
    near = torch.cat([space.kernel(fit.clusters.distances_from(strip)) for _, strip in strips(held_out, rows)])
    return fit, SummaryError.of(near @ fit.coefficients, means[count:], squares[count:])


def _mean(store: TensorStore, keys: Sequence[str], rows: int) -> Tensor:
    sums = (store.matrix(block, dtype=torch.float64).sum(0) for block in batches(keys, rows))
    return sum(sums, torch.zeros((), dtype=torch.float64)) / len(keys)


def _bandwidths(
    distances: JointDistances, length: float, source: Rows, prompts: Tensor | None, recipe: Recipe, rows: int
) -> tuple[Kernel, float]:
    """From the first clips, or in a mix from a draw among them by weight. `length` is that of their mean."""
    count = min(len(distances), BANDWIDTH_SAMPLE)
    shares = source.shares(count) if source.shares else None
    picks = torch.tensor(range(count) if shares is None else sorted(draw_weighted(random_state(0), shares, count)))
    upper = []
    for span, strip in strips(JointDistances(distances.file, range(count), count), rows):
        own = picks[(picks >= span.start) & (picks < span.stop)]
        upper.append(strip[own - span.start][:, picks][picks > own[:, None]])
    sigma = recipe.bandwidth * median_distance(torch.cat(upper))
    if sigma == 0 and (sigma := recipe.bandwidth * length):
        caveat("An encoder gives every clip the same features, so its kernel is as wide as they are long.")
    if sigma == 0:
        raise UserError("An encoder gives every clip features of 0. Check the clips on the bank's contact sheet.")
    del upper
    text_sigma = 0.0
    if prompts is not None:
        unit = prompts[picks].double()
        text_sigma = recipe.prompt_bandwidth * median_distance(squared_distances(unit, unit))
    # With a single caption there is nothing for the kernel to tell apart.
    return Kernel(sigma, recipe.multiples, recipe.kernel), sigma / text_sigma if text_sigma else 0.0


def _store_landmarks(store: TensorStore, source: Rows, clusters: Clusters, centre: Tensor, rows: int) -> None:
    for label in range(len(clusters.sizes)):
        members = [source.train[index] for index in (clusters.labels == label).nonzero()[:, 0].tolist()]
        store.put(str(label), (_mean(source.store, members, rows) - centre).float())
