"""Scoring a population of videos against the held-out clips."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from losses.kernels import Points, joint_distances
from losses.mmd import unbiased_mmd
from trainer.bank.blurred import sample_of
from trainer.bank.catalogue import MAX_SCORED, shares_of
from trainer.bank.corpus import CHANGES, PATCHES, Space
from trainer.bank.folder import BankCorpus
from trainer.config.schema import Config
from trainer.data.draws import batches
from trainer.errors import UserError
from trainer.evaluation import measures
from trainer.evaluation.fidelity import OVER_FROZEN
from trainer.evaluation.published import DISTANCES
from trainer.evaluation.shape_scores import CAPTION, SCORES
from trainer.runtime.ranks import Ranks
from trainer.tracking.goals import BY_HORIZON, GOALS, LAST, PICTURE

JACKKNIFE_GROUPS = 8
NEAREST_BLOCK = 128
MOST_SEARCHED = 8192  # training clips among which a video's nearest is sought
# The fewest videos, and held-out clips, that can support a score.
FEWEST = {"precision": (16, 20), "coverage": (16, 20), "frechet": (4, 4), "prompt_following": (8, 4)}
FEWEST_GROUPS = 4  # for a standard error
FEWEST_OF_A_CAPTION, MOST_CAPTIONS = 16, 32  # videos, for a caption to be scored by itself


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
    by_caption: dict[str, dict[str, float]] = field(default_factory=dict)  # the scores outside the loss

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
    published: Mapping[str, str] = field(default_factory=dict)  # the name of a further score, by judge

    @property
    def neutral(self) -> str:
        """The space for measures of neighbourhood: a judge's, if there is one."""
        return (self.judges or self.entries)[0]

    @property
    def real_count(self) -> int:
        return min(len(self.held_out), MAX_SCORED)

    def real(self, corpus: BankCorpus, clips: Sequence[int]) -> Population:
        features = {
            entry: corpus.columns(entry, clips, space.columns)
            for entry, space in self.spaces.items()
            if entry in corpus.stores
        }
        changes, patches = corpus.features(CHANGES, clips)[..., 0], corpus.features(PATCHES, clips)
        captions, own = [corpus.clips[clip].caption for clip in clips], corpus is not self.held_out
        origins = -1 - torch.arange(len(clips)) if own else torch.tensor(clips)
        return Population(
            features, changes, patches, captions, corpus.captions.prompts(clips), origins, {}, clips if own else ()
        )

    def floor(self, videos: int) -> Scores:
        """What real training clips score."""
        return self(self.real(self.train, sample_of(self.train.clips, videos)))

    def yardstick(self, blurred: Mapping[int, BankCorpus]) -> list[dict[str, Any]]:
        """What the same training clips score outside the loss as they are, and then ever more blurred."""
        sharp = [(None, replace(one, stores=self.train.stores)) for one in list(blurred.values())[:1]]
        return [
            {
                "side": side,
                "scores": self.by_caption(self.real(corpus, range(len(corpus))), fewest=FEWEST_OF_A_CAPTION // 2),
            }
            for side, corpus in (*sharp, *blurred.items())
        ]

    def by_caption(self, x: Population, fewest: int = FEWEST_OF_A_CAPTION) -> dict[str, dict[str, float]]:
        """The scores outside the loss: of all the videos, under "", and of each caption that has enough."""
        y, shares = self._held_out, shares_of(self.held_out.clips[: self.real_count])
        distances = {entry: self._distances(entry, x, y, False) for entry in self.judges}
        own, real, skip = Counter(x.captions), Counter(y.captions), int(x.given is not None and bool(x.given.any()))
        captions = [
            text for text, count in own.most_common() if text and count >= fewest and real[text] >= FEWEST_GROUPS
        ]
        result = {}
        for caption in ["", *captions[:MOST_CAPTIONS] * (len(real) > 1)]:
            a, b = (torch.tensor([caption in ("", text) for text in one.captions]) for one in (x, y))
            weights = None if shares is None else torch.from_numpy(shares)[b]
            values = {"motion": _ratio(x.changes[a, skip:], y.changes[b, skip:], weights)}
            if not (caption and self.judges):
                values["patch_distance"] = measures.patch_distance(x.patches[a], y.patches[b], weights)
            if self.judges:
                blocks = {e: (d[0][a][:, a], d[1][a][:, b], d[2][b][:, b]) for e, d in distances.items()}
                origins = (x.origins[a], y.origins[b])
                values["judge"] = statistics.fmean(
                    unbiased_mmd(self.spaces[e].kernel, d, origins, weights) for e, d in blocks.items()
                )
            result[caption] = {name: value for name, value in values.items() if math.isfinite(value)}
        return result

    @property
    def _held_out(self) -> Population:
        return self.real(self.held_out, range(self.real_count))

    def __call__(self, x: Population, with_captions: bool = False) -> Scores:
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
        for entry, name in self.published.items():
            distance, fewest = DISTANCES[name.partition("/")[0]]
            if entry in self.spaces and min(sizes) >= fewest:
                a, b = (torch.cat(self.ranks.gather(one.features[entry].cpu()), 1).double() for one in (x, y))
                values |= {name: distance(a, b)} if a.isfinite().all() else {}
        return Scores(values, errors, nearest, by_caption=self.by_caption(x) if with_captions else {})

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


def check_metric(metric: str, entries: Sequence[str], judges: Sequence[str], rewards: Sequence[str]) -> None:
    known = [
        name
        for name, (goal, _) in GOALS.items()
        if goal and name not in ("frechet", "shapes", "reward", "replay", OVER_FROZEN, *BY_HORIZON, *DISTANCES)
    ]
    known += [*SCORES, *(PICTURE + name for name in SCORES), *rewards, *["reward"] * (len(rewards) > 1)]
    known = [*dict.fromkeys(known), *(f"mmd/{entry}" for entry in entries)]
    known += [f"{kind}/{entry}" for kind in ("judge", "frechet") for entry in judges]
    if metric.removeprefix(LAST) not in known or (metric.removeprefix(LAST) == "judge" and not judges):
        raise UserError(f"eval.metric={metric} is not a score of this run. Choose from: {', '.join(known)}.")


def require_measurable(config: Config, held_out_captions: Sequence[str], has_boundaries: bool) -> None:
    metric = config.eval.metric
    lacks = {
        "shapes/": not any(map(CAPTION.fullmatch, held_out_captions)),
        "prompt_following": len(set(held_out_captions)) < 2,
        "motion": config.video.frames == 1,
        "chunk_jump": not has_boundaries,
        "replay/": not config.controls.signals,
        "picture/": not config.picture.share,
        LAST: (config.eval.frames or 0) <= config.video.frames,
    }
    is_small = not is_supported(metric, config.eval.videos, len(held_out_captions))
    if is_small or any(lacking and name in metric for name, lacking in lacks.items() if "reward/" not in metric):
        fix = "Raise eval.videos and data.held_out, or choose" if is_small else "Choose"
        raise UserError(f"eval.metric={metric} cannot be measured on these clips. {fix} another score.")
