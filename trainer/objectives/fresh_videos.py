"""The rollout, decode and replay that everything which scores generated videos shares."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import Protocol

import torch

from trainer.config.schema import Diagnostics
from trainer.data.sampler import BatchPlan, Microbatch, draw_clips
from trainer.networks.conditions import Condition, ConditionSource
from trainer.networks.drift import Drift
from trainer.networks.gradients import GradientSet
from trainer.networks.pipeline import Pipeline, Recording
from trainer.objectives.diagnostics import gradient_noise
from trainer.objectives.gradcache import GradCache, Replayable, Scoring
from trainer.objectives.objective import Metrics, Objective
from trainer.runtime.pacer import Pacer


class VideoLoss(Protocol):
    """A loss on the features of an update's videos, such as matching or a reward."""

    @property
    def entries(self) -> Collection[str]: ...

    def scoring(
        self, update: int, conditions: Sequence[Condition], metrics: Metrics
    ) -> AbstractContextManager[dict[str, Scoring]]:
        """Entered before the videos are made. Each scoring adds to `metrics`, and its part to the `loss` there."""


@dataclass
class FreshVideos(Objective):
    pipeline: Pipeline
    source: ConditionSource
    losses: list[VideoLoss]
    plan: BatchPlan
    pacer: Pacer
    micro: int
    drift_tolerance: float
    diagnostics: Diagnostics
    keep_pixels: bool = False
    offload_recordings: bool = False
    _cache: GradCache[Recording] | None = field(default=None, init=False)

    name = "fresh_videos"
    activities = ("collect", "replay")

    def gradient(self, update: int, metrics: Metrics) -> GradientSet:
        selected = self.forward(update, metrics)
        if self.diagnostics.every and update % self.diagnostics.every == 0:
            metrics |= gradient_noise(self.pipeline, self.plan, selected, self.diagnostics.videos, self.pacer)
        metrics["replay_drift"] = self.replay(selected).check(self.pipeline.student.ranks, self.drift_tolerance)
        return GradientSet.of(self.pipeline.student)

    def conditions(self, update: int) -> list[Condition]:
        """One for each position in the global batch."""
        return self.source.take(draw_clips(self.plan.seed, "prompts", update, self.plan.population, len(self.source)))

    def work(self, update: int) -> list[Microbatch]:
        ranks = self.pipeline.student.ranks
        return self.plan.microbatches(update, ranks.rank, ranks.size, self.micro)

    def open(self, update: int) -> GradCache[Recording]:
        ids = [position for microbatch in self.work(update) for position in microbatch.ids]
        self._cache = GradCache(self.pipeline.student.ranks, self.plan.population, ids, self.plan.selected)
        return self._cache

    def forward(self, update: int, metrics: Metrics) -> list[Replayable[Recording]]:
        """Make and score all the videos. Returns this rank's selected ones, with their cotangents."""
        cache, conditions = self.open(update), self.conditions(update)
        scorings: dict[str, Scoring] = {}
        with ExitStack() as stack:
            for loss in self.losses:
                scorings |= stack.enter_context(loss.scoring(update, conditions, metrics))
            self.collect(update, conditions, cache)
            with self.pipeline.phases("loss"):
                return cache.finalize(scorings)

    def collect(self, update: int, conditions: Sequence[Condition], cache: GradCache[Recording]) -> None:
        pipeline, entries = self.pipeline, [entry for loss in self.losses for entry in loss.entries]
        for microbatch in self.pacer("collect", self.work(update)):
            own, seeds = [conditions[i] for i in microbatch.ids], self.plan.noise_seeds(update, microbatch.ids)
            videos = pipeline.generate(own, seeds, microbatch.exit_index)
            features, videos = pipeline.features(videos, entries, self.keep_pixels and microbatch.selected)
            if microbatch.selected and self.offload_recordings:
                videos = videos.to(torch.device("cpu"))
            with pipeline.student.ranks.together():
                cache.add(microbatch.ids, features, videos if microbatch.selected else None)
            del videos, features

    def replay(self, selected: list[Replayable[Recording]]) -> Drift:
        drift = Drift()
        for batch in self.pacer("replay", selected):
            cotangents = batch.replay_cotangents()
            self.pipeline.backward(batch.recording, cotangents, batch.features, drift, last=batch is selected[-1])
        return drift

    def commit(self) -> None:
        assert self._cache is not None
        self._cache.commit()

    def discard(self) -> None:
        if self._cache is not None:
            self._cache.discard()
