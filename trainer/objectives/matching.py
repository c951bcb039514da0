"""The MMD gradient of an update, through the GradCache."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from losses.protocols import Comparison, FeatureLoss, LossTerm
from models.rollout import joined
from trainer.data.sampler import BatchPlan, Microbatch, draw_clips
from trainer.networks.drift import Drift
from trainer.networks.pipeline import Pause, Pipeline, Recording
from trainer.objectives.gradcache import Finalized, GradCache, Objective
from trainer.reference.corpus import References, to_device
from trainer.runtime.ranks import Ranks


@dataclass(frozen=True)
class Matching:
    pipeline: Pipeline
    references: References
    loss: FeatureLoss
    plan: BatchPlan
    ranks: Ranks
    micro: int
    independent_references: int | None  # None: the clips of the differentiated prompts
    keep_pixels: bool = False
    offload_kept: bool = False

    def prompts(self, update: int) -> list[int]:
        """The clip whose caption each position is generated from."""
        return draw_clips(self.plan.seed, "prompts", update, self.plan.population, len(self.references.corpus))

    def reference_clips(self, update: int) -> list[int]:
        if self.independent_references is None:
            return self.prompts(update)[self.plan.selected.start :]
        available = len(self.references.corpus)
        return draw_clips(self.plan.seed, "references", update, self.independent_references, available)

    def work(self, update: int) -> list[Microbatch]:
        return self.plan.microbatches(update, self.ranks.rank, self.ranks.size, self.micro)

    def open(self, update: int) -> GradCache[Recording]:
        ids = [position for microbatch in self.work(update) for position in microbatch.ids]
        return GradCache(self.ranks, self.plan.population, ids, self.plan.selected)

    def forward(self, update: int, cache: GradCache[Recording], pause: Pause) -> Finalized[Recording]:
        """Collect and finalize, while another thread reads the reference rows."""
        with ThreadPoolExecutor(1) as reader:
            rows = reader.submit(self._reference_rows, update)
            self.collect(update, cache, pause)
            with self.pipeline.feature_path.phases("loss"):
                return cache.finalize(self._objective(update, rows.result))

    def collect(self, update: int, cache: GradCache[Recording], pause: Pause) -> None:
        prompts, work = self.prompts(update), self.work(update)
        for done, microbatch in enumerate(work):
            pause("collect", done / len(work))
            clips = [prompts[position] for position in microbatch.ids]
            seeds = self.plan.noise_seeds(update, microbatch.ids)
            chunks = self.pipeline.generate(clips, seeds, microbatch.exit_index)
            features, pixels = self.pipeline.feature_path.features(
                joined(chunks), self.references.targets, self.keep_pixels and microbatch.selected
            )
            kept = Recording(clips, chunks, pixels) if microbatch.selected else None
            with self.ranks.together():
                cache.add(
                    microbatch.ids, features, kept.to(torch.device("cpu")) if kept and self.offload_kept else kept
                )
            del chunks, features, kept

    def replay(self, result: Finalized[Recording], pause: Pause) -> Drift:
        drift, work = Drift(), result.microbatches
        for done, microbatch in enumerate(work):
            pause("replay", done / len(work))
            cotangents = microbatch.replay_cotangents()
            self.pipeline.backward(microbatch.kept, cotangents, microbatch.features, drift, last=done + 1 == len(work))
        return drift

    def _reference_rows(self, update: int) -> dict[str, Tensor]:
        references = self.references
        return {
            entry: references.corpus.columns(entry, self.reference_clips(update), references.spaces[entry].columns)
            for entry, target in references.targets.items()
            if target.monte_carlo_share > 0
        }

    def _objective(self, update: int, reference_rows: Callable[[], dict[str, Tensor]]) -> Objective:
        corpus, device = self.references.corpus, self.ranks.device
        prompts = corpus.prompts(self.prompts(update))

        def objective(entry: str, rows: Tensor, selected: Tensor) -> LossTerm:
            space, target = self.references.spaces[entry], self.references.targets[entry]
            minibatch = None
            if target.monte_carlo_share > 0:
                real = to_device(reference_rows()[entry], device)
                minibatch = space.points(real, corpus.prompts(self.reference_clips(update)))
                del real
            target = replace(target, landmarks=target.landmarks.to(device))
            return self.loss(Comparison(space.points(rows, prompts), minibatch, target), selected, self.ranks.sum)

        return objective
