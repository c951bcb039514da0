"""An entry's bandwidth and Nystrom summary: fitted once under a memory limit, then read by every run."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from losses.kernels import Family, Kernel, Points, median_distance, squared_distances
from losses.nystrom import Clusters, SummaryError, fit_nystrom, strips, summary_error
from losses.protocols import Target
from trainer.data.sampler import batches
from trainer.errors import UserError
from trainer.reference.corpus import Space
from trainer.reference.distances import DOUBLE, DistanceFile, JointDistances
from trainer.runtime.ranks import Ranks
from trainer.storage.files import atomic, read_json, require_space, size_text, write_json
from trainer.storage.tensor_store import TensorStore

BANDWIDTH_SAMPLE = 2048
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
    """What a summary is fitted to, and checked on."""

    store: TensorStore
    train: Sequence[str]
    held_out: Sequence[str]
    prompts: Tensor | None  # of the training clips, then the held-out ones


def block_rows(width: int, count: int, landmarks: int, limit: int) -> int:
    """How many rows to hold at once within `limit` bytes."""
    sample = min(count, BANDWIDTH_SAMPLE)
    # The larger of the two small-matrix stages, and a few single rows; then blocks of features and of distances.
    fixed = DOUBLE * (max(3 * sample**2, 5 * landmarks**2) + 6 * width)
    per_row = DOUBLE * (4 * width + 8 * count)
    if limit < fixed + per_row:
        raise UserError(
            f"Summarising {count:,} clips of {width:,} numbers needs {size_text(fixed + per_row)} at the least. "
            "Raise data.memory_limit_gb."
        )
    return min(count, (limit - fixed) // per_row)


def summary_bytes(entries: Sequence[tuple[int, Recipe]], clips: int) -> int:
    """The disk for summaries of these widths: their landmarks, and the scratch file of the one being fitted."""
    return DOUBLE * clips**2 + sum(4 * width * recipe.landmarks for width, recipe in entries)


def is_whole(folder: Path) -> bool:
    try:
        facts, store = read_json(folder / FACTS), TensorStore(folder)
        wanted = [
            "centre",
            "coefficients",
            *["prompts"] * bool(facts["prompt_scale"]),
            *map(str, range(facts["landmarks"])),
        ]
        return all(key in store for key in wanted)
    except (OSError, UserError):
        return False


def fit_summary(folder: Path, source: Rows, recipe: Recipe, memory_limit: int, device: torch.device) -> None:
    keys, train = [*source.train, *source.held_out], len(source.train)
    width = math.prod(source.store.shape(keys[0]))
    rows, needed = (
        block_rows(width, len(keys), recipe.landmarks, memory_limit),
        summary_bytes([(width, recipe)], len(keys)),
    )
    require_space(folder.parent, needed, "The summary needs", "Free space or move data.cache.")

    with atomic(folder) as partial, tempfile.TemporaryFile(dir=folder.parent) as scratch:
        centre = _mean(source.store, source.train, rows).float()
        file = DistanceFile(scratch, len(keys))
        file.fill(source.store, keys, centre.to(device, torch.float64), rows)
        kernel, prompt_scale = _bandwidths(JointDistances(file, range(train), train), source.prompts, recipe, rows)
        prompts = source.prompts.double() * prompt_scale if source.prompts is not None and prompt_scale else None
        fit = fit_nystrom(JointDistances(file, range(train), train, prompts), kernel, recipe.landmarks, rows)
        error = summary_error(fit, kernel, JointDistances(file, range(train, len(keys)), train, prompts), rows)

        store = TensorStore(partial, shard_bytes=4 * width * rows)
        _store_landmarks(store, source, fit.clusters, centre, rows)
        store.put("centre", centre)
        store.put("coefficients", fit.coefficients)
        if prompts is not None:
            store.put("prompts", fit.clusters.mean_over_members(prompts[:train].T).T)
        store.flush()
        facts = {"sigma": kernel.sigma, "multiples": kernel.multiples, "prompt_scale": prompt_scale, "width": width}
        facts |= {"landmarks": len(fit.coefficients), "reference_mean": fit.reference_mean, **asdict(error)}
        write_json(partial / FACTS, facts | {"family": kernel.family})


def _mean(store: TensorStore, keys: Sequence[str], rows: int) -> Tensor:
    sums = (store.matrix(block, dtype=torch.float64).sum(0) for block in batches(keys, rows))
    return sum(sums, torch.zeros((), dtype=torch.float64)) / len(keys)


def _bandwidths(distances: JointDistances, prompts: Tensor | None, recipe: Recipe, rows: int) -> tuple[Kernel, float]:
    """Clips are in the order of their digests, so the first ones are a random sample."""
    count = min(len(distances), BANDWIDTH_SAMPLE)
    sample = JointDistances(distances.file, range(count), count)
    upper = [strip[torch.arange(count) > torch.arange(count)[span, None]] for span, strip in strips(sample, rows)]
    sigma = recipe.bandwidth * median_distance(torch.cat(upper))
    if sigma == 0:
        raise UserError("An encoder gives every clip the same features. Check the clips on the bank's contact sheet.")
    del upper
    text_sigma = 0.0
    if prompts is not None:
        unit = prompts[:count].double()
        text_sigma = recipe.prompt_bandwidth * median_distance(squared_distances(unit, unit))
    # With a single caption there is nothing for the kernel to tell apart.
    return Kernel(sigma, recipe.multiples, recipe.kernel), sigma / text_sigma if text_sigma else 0.0


def _store_landmarks(store: TensorStore, source: Rows, clusters: Clusters, centre: Tensor, rows: int) -> None:
    for label in range(len(clusters.sizes)):
        members = [source.train[index] for index in (clusters.labels == label).nonzero()[:, 0].tolist()]
        store.put(str(label), (_mean(source.store, members, rows) - centre).float())


class Summary:
    """A fitted summary, from which each rank reads its own columns."""

    def __init__(self, folder: Path) -> None:
        self.facts: dict[str, Any] = read_json(folder / FACTS)
        self.store = TensorStore(folder)
        self.error = SummaryError(self.facts["squared_bias"], self.facts["variance"])
        self.kernel = Kernel(self.facts["sigma"], tuple(self.facts["multiples"]), self.facts.get("family", "gaussian"))

    def space(self, ranks: Ranks, dtype: torch.dtype) -> Space:
        columns = ranks.columns(self.facts["width"])
        centre = self.store.matrix(["centre"], columns, dtype)[0].to(ranks.device)
        return Space(columns, centre, self.kernel, self.facts["prompt_scale"])

    def target(self, space: Space, share: float, weight: float, home: torch.device) -> Target:
        # A pure Monte Carlo loss never looks at the landmarks.
        count = self.facts["landmarks"] if share < 1 else 1
        features = self.store.matrix([str(label) for label in range(count)], space.columns, space.centre.dtype)
        prompts = self.store.get(["prompts"])[0][:count].to(home) if space.prompt_scale else None
        coefficients = self.store.get(["coefficients"])[0][:count].to(space.centre.device)
        landmarks = Points(features.to(home), prompts)
        return Target(self.kernel, landmarks, coefficients, self.facts["reference_mean"], share, weight)
