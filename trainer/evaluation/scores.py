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
from trainer.data.sampler import batches
from trainer.evaluation import measures
from trainer.reference.bank import BankCorpus
from trainer.reference.catalogue import MAX_SCORED
from trainer.reference.corpus import Space
from trainer.runtime.ranks import Ranks

CHANGES, PATCHES = "statistics.changes", "statistics.patches"
JACKKNIFE_GROUPS = 8
NEAREST_BLOCK = 128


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


@dataclass(frozen=True)
class Scores:
    values: dict[str, float]
    errors: dict[str, float]  # standard errors
    nearest: list[int]  # each video's nearest training clip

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
        return self(self.real(self.train, [index * len(self.train) // count for index in range(count)]))

    def __call__(self, x: Population) -> Scores:
        y = self.real(self.held_out, range(self.real_count))
        joint = {entry: self._distances(entry, x, y, x.prompts is not None) for entry in self.spaces}
        xx, xy, yy = self._distances(self.neutral, x, y, False)
        gaps, nearest = self._nearest(x)
        same_xx, same_xy = (_same(x.captions, other.captions) for other in (x, y))
        x_groups, y_groups = _jackknife_groups(x.origins, len(y.origins))

        def measure(left_out: int) -> dict[str, float]:
            a, b = x_groups != left_out, y_groups != left_out
            values = {}
            for kind, entries in (("mmd", self.entries), ("judge", self.judges)):
                for entry in entries:
                    within, across, real = joint[entry]
                    blocks = (within[a][:, a], across[a][:, b], real[b][:, b])
                    values[f"{kind}/{entry}"] = unbiased_mmd(
                        self.spaces[entry].kernel, blocks, (x.origins[a], y.origins[b])
                    )
                if entries:
                    values[kind] = statistics.fmean(values[f"{kind}/{entry}"] for entry in entries)
            values["patch_distance"] = measures.patch_distance(x.patches[a], y.patches[b])
            values["precision"], values["coverage"] = measures.precision_and_coverage(xy[a][:, b], yy[b][:, b])
            values["motion"] = float(x.changes[a].mean() / y.changes[b].mean())
            values["chunk_jump"] = measures.chunk_jump(x.changes[a], self.boundaries)
            values["diversity"] = measures.diversity(xx[a][:, a], yy[b][:, b], same_xx[a][:, a])
            values["prompt_following"] = measures.prompt_following(xy[a][:, b], same_xy[a][:, b])
            values["nearest_reference"] = float(gaps[a].mean() / self._held_out_gaps[b].mean())
            values["reach"] = min(
                measures.reach(self.spaces[entry].kernel, joint[entry][1][a][:, b], joint[entry][2][b][:, b])
                for entry in self.entries
            )
            return values | {name: float(own[a].nanmean()) for name, own in x.own_scores.items()}

        # A measure that these videos cannot support, such as diversity without a repeated caption, is left out.
        values = {name: value for name, value in measure(-1).items() if math.isfinite(value)}
        errors = measures.jackknife(measure, int(x_groups.max()) + 1)
        return Scores(values, {name: errors[name] for name in values if math.isfinite(errors[name])}, nearest)

    def _distances(self, entry: str, x: Population, y: Population, with_prompts: bool) -> list[Tensor]:
        a, b = (self.spaces[entry].points(p.features[entry], p.prompts if with_prompts else None) for p in (x, y))
        return [block.cpu() for block in joint_distances([(a, a), (a, b), (b, b)], self.ranks.sum)]

    @cached_property
    def _held_out_gaps(self) -> Tensor:
        return self._nearest(self.real(self.held_out, range(self.real_count)))[0]

    def _nearest(self, x: Population) -> tuple[Tensor, list[int]]:
        space = self.spaces[self.neutral]
        points = space.points(x.features[self.neutral], None)

        def block(clips: list[int]) -> Points:
            return space.points(self.train.columns(self.neutral, clips, space.columns), None)

        blocks = batches(range(len(self.train)), NEAREST_BLOCK)
        distances = torch.cat(
            [joint_distances([(points, block(clips))], self.ranks.sum)[0].cpu() for clips in blocks], 1
        )
        distances[range(len(x.training_clips)), x.training_clips] = torch.inf
        gaps, nearest = distances.min(1)
        return gaps.sqrt(), nearest.tolist()


def _jackknife_groups(origins: Tensor, real_count: int) -> tuple[Tensor, Tensor]:
    """Of the videos and of the held-out clips. A clip leaves together with the videos made from its caption."""
    distinct, numbered = origins.unique(return_inverse=True)
    groups = min(JACKKNIFE_GROUPS, len(distinct), real_count)
    own, real = numbered % groups, torch.arange(real_count) % groups
    real[origins[origins >= 0]] = own[origins >= 0]
    return own, real


def _same(left: Sequence[str], right: Sequence[str]) -> Tensor:
    return torch.tensor([[bool(a) and a == b for b in right] for a in left])
