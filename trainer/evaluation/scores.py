"""Scoring a population of videos against the held-out clips."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from losses.kernels import Points, joint_distances
from losses.mmd import unbiased_mmd
from trainer.bank.catalogue import MAX_SCORED, shares_of
from trainer.bank.corpus import Space
from trainer.bank.folder import BankCorpus
from trainer.data.draws import batches, draw_weighted
from trainer.evaluation import measures
from trainer.runtime.ranks import Ranks
from trainer.runtime.seeding import random_state

CHANGES, PATCHES = "statistics.changes", "statistics.patches"
JACKKNIFE_GROUPS = 8
NEAREST_BLOCK = 128
MOST_SEARCHED = 8192  # training clips among which a video's nearest is sought
# The fewest videos, and held-out clips, that can support a score.
FEWEST = {"precision": (16, 20), "coverage": (16, 20), "frechet": (4, 4), "prompt_following": (8, 4)}
FEWEST_GROUPS = 4  # for a standard error
LAST = "last/"  # before the scores of a long video's last window


@dataclass(frozen=True)
class Population:
    features: dict[str, Tensor]  # this rank's columns of every video
    changes: Tensor
    patches: Tensor
    captions: list[str]  # empty where unknown
    prompts: Tensor | None
    origins: Tensor  # the held-out clip that gave the caption; negative for videos independent of those
    own_scores: dict[str, Tensor]  # those that each video has by itself, such as rewards; NaN where it has none
    training_clips: Sequence[int] = ()  # if the videos are themselves training clips
    given: Tensor | None = None  # whether each started from a picture


@dataclass(frozen=True)
class Scores:
    values: dict[str, float]
    errors: dict[str, float]  # standard errors
    nearest: list[int]  # each video's nearest training clip
    over_time: Sequence[dict[str, float]] = ()  # of long videos: each window's scores, with its last `frame`

    def flat(self) -> dict[str, float]:
        return self.values | {f"stderr/{name}": error for name, error in self.errors.items()}


@dataclass(frozen=True)
class Scorer:
    ranks: Ranks
    spaces: Mapping[str, Space]
    entries: list[str]
    judges: list[str]
    boundaries: list[int]  # the frame-to-frame changes that cross from one chunk to the next
    train: BankCorpus
    held_out: BankCorpus

    @property
    def neutral(self) -> str:
        """The space for measures of neighbourhood: a judge's, if there is one."""
        return (self.judges or self.entries)[0]

    @property
    def real_count(self) -> int:
        return min(len(self.held_out), MAX_SCORED)

    def real(self, corpus: BankCorpus, clips: Sequence[int]) -> Population:
        features = {entry: corpus.columns(entry, clips, space.columns) for entry, space in self.spaces.items()}
        changes, patches = corpus.features(CHANGES, clips)[..., 0], corpus.features(PATCHES, clips)
        captions, own = [corpus.clips[clip].caption for clip in clips], corpus is self.train
        origins = -1 - torch.arange(len(clips)) if own else torch.tensor(clips)
        return Population(
            features, changes, patches, captions, corpus.captions.prompts(clips), origins, {}, clips if own else ()
        )

    def floor(self, videos: int) -> Scores:
        """What real training clips score."""
        count = min(videos, len(self.train))
        clips = [index * len(self.train) // count for index in range(count)]
        if (shares := self.train.captions.shares) is not None:
            clips = sorted(set(draw_weighted(random_state(0, "floor"), shares, count)))
        return self(self.real(self.train, clips))

    @property
    def _held_out(self) -> Population:
        return self.real(self.held_out, range(self.real_count))

    def __call__(self, x: Population) -> Scores:
        y, shares = self._held_out, shares_of(self.held_out.clips[: self.real_count])
        joint = {entry: self._distances(entry, x, y, x.prompts is not None) for entry in self.spaces}
        plain = joint[self.neutral] if self.judges else self._distances(self.neutral, x, y, False)
        gaps, nearest = self._nearest(x)
        same_xx, same_xy = (_same(x.captions, other.captions) for other in (x, y))
        x_groups, y_groups = _jackknife_groups(x.origins, len(y.origins))
        given = torch.zeros(len(x.origins), dtype=torch.bool) if x.given is None else x.given
        own_from = int(given.any() and x.changes.shape[1] > 1)  # the change from a picture is a score of its own

        def measure(left_out: int) -> dict[str, float]:
            a, b = x_groups != left_out, y_groups != left_out
            weights = None if shares is None else torch.from_numpy(shares)[b]
            blocks = {name: (d[0][a][:, a], d[1][a][:, b], d[2][b][:, b]) for name, d in (joint | {"": plain}).items()}
            xx, xy, yy = blocks[""]
            values = {}
            for kind, entries in (("mmd", self.entries), ("judge", self.judges)):
                for entry in entries:
                    origins = (x.origins[a], y.origins[b])
                    values[f"{kind}/{entry}"] = unbiased_mmd(self.spaces[entry].kernel, blocks[entry], origins, weights)
                if entries:
                    values[kind] = statistics.fmean(values[f"{kind}/{entry}"] for entry in entries)
            for entry in self.judges if all(block.isfinite().all() for one in blocks.values() for block in one) else ():
                values[f"frechet/{entry}"] = (
                    measures.frechet(*blocks[entry], weights) if len(xx) > 1 < len(yy) else math.nan
                )
            values["patch_distance"] = measures.patch_distance(x.patches[a], y.patches[b], weights)
            values["precision"], values["coverage"] = measures.precision_and_coverage(xy, yy, weights)
            values["motion"] = _ratio(x.changes[a, own_from:], y.changes[b, own_from:], weights)
            boundaries = [boundary - own_from for boundary in self.boundaries if boundary >= own_from]
            values["chunk_jump"] = measures.chunk_jump(x.changes[a, own_from:], boundaries)
            values["picture/jump"] = _ratio(x.changes[a & given, :1], y.changes[b, :1], weights)
            values["diversity"] = measures.diversity(xx, yy, same_xx[a][:, a], weights)
            values["prompt_following"] = measures.prompt_following(xy, same_xy[a][:, b])
            values["nearest_reference"] = _ratio(gaps[a], self._held_out_gaps[b], weights)
            values["reach"] = min(measures.reach(self.spaces[e].kernel, *blocks[e][1:], weights) for e in self.entries)
            return values | {name: float(own[a].nanmean()) for name, own in x.own_scores.items()}

        # A measure that these videos cannot support, such as diversity without a repeated caption, is left out.
        sizes, groups = (len(x.origins), len(y.origins)), int(x_groups.max()) + 1
        values = {n: value for n, value in measure(-1).items() if math.isfinite(value) and is_supported(n, *sizes)}
        errors = measures.jackknife(measure, groups) if groups >= FEWEST_GROUPS else {}
        errors = {name: errors[name] for name in values if math.isfinite(errors.get(name, math.nan))}
        if any(name.startswith("frechet/") for name in values):  # it falls as they grow
            values |= dict(zip(("frechet_videos", "frechet_clips"), sizes, strict=True))
        return Scores(values, errors, nearest)

    def _distances(self, entry: str, x: Population, y: Population, with_prompts: bool) -> list[Tensor]:
        a, b = (self.spaces[entry].points(p.features[entry], p.prompts if with_prompts else None) for p in (x, y))
        return [block.cpu() for block in joint_distances([(a, a), (a, b), (b, b)], self.ranks.sum)]

    @cached_property
    def _held_out_gaps(self) -> Tensor:
        return self._nearest(self._held_out)[0]

    def _nearest(self, x: Population) -> tuple[Tensor, list[int]]:
        space = self.spaces[self.neutral]
        points = space.points(x.features[self.neutral], None)

        def block(clips: list[int]) -> Points:
            return space.points(self.train.columns(self.neutral, clips, space.columns), None)

        blocks = batches(range(min(len(self.train), MOST_SEARCHED)), NEAREST_BLOCK)
        distances = torch.cat(
            [joint_distances([(points, block(clips))], self.ranks.sum)[0].cpu() for clips in blocks], 1
        )
        for row, clip in enumerate(x.training_clips):
            distances[row, clip : clip + 1] = torch.inf
        gaps, nearest = distances.min(1)
        return gaps.sqrt(), nearest.tolist()


def is_supported(score: str, videos: int, clips: int) -> bool:
    least_videos, least_clips = FEWEST.get(score.removeprefix(LAST).partition("/")[0], (0, 0))
    return videos >= least_videos and clips >= least_clips


def _ratio(own: Tensor, real: Tensor, weights: Tensor | None) -> float:
    return float(own.double().mean() / measures.mean(real, weights))


def _jackknife_groups(origins: Tensor, real_count: int) -> tuple[Tensor, Tensor]:
    """Of the videos and of the held-out clips. A clip leaves together with the videos made from its caption."""
    distinct, numbered = origins.unique(return_inverse=True)
    groups = min(JACKKNIFE_GROUPS, len(distinct), real_count)
    own, real = numbered % groups, torch.arange(real_count) % groups
    real[origins[origins >= 0]] = own[origins >= 0]
    return own, real


def _same(left: Sequence[str], right: Sequence[str]) -> Tensor:
    return torch.tensor([[bool(a) and a == b for b in right] for a in left])
