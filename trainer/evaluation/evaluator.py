"""Making the videos to score, on any number of ranks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from models.rollout import joined
from trainer.data.mp4 import write_mp4
from trainer.data.sampler import batches
from trainer.data.video import to_frames
from trainer.evaluation.scores import CHANGES, PATCHES, Population, Scorer, Scores
from trainer.evaluation.shapes import caption_scores
from trainer.networks.features import Features
from trainer.networks.pipeline import Pause, Pipeline
from trainer.runtime.seeding import derive

MATCHES = "matches"
SELECTION, FRESH = "selection", "fresh"  # noise that picks the best state, and noise that reports on it


@dataclass(frozen=True)
class Samples:
    """Where to save the first video of each previewed caption."""

    folder: Path
    fps: float


@dataclass(frozen=True)
class Evaluator:
    scorer: Scorer
    videos: int
    previews: int
    seed: int
    micro: int

    @property
    def entries(self) -> list[str]:
        return [*self.scorer.spaces, CHANGES, PATCHES]

    @property
    def previewed(self) -> range:
        """The held-out clips whose captions have samples. Video 2 i is made from caption i."""
        return range(min(self.previews, self.videos // 2, self.scorer.real_count))

    def own_share(self, count: int) -> list[int]:
        """Padded with repeats of the last video, because every rank must make the same calls."""
        ranks = self.scorer.ranks
        return [min(index, count - 1) for index in ranks.share(range(count + -count % ranks.size))]

    def __call__(self, pipeline: Pipeline, noise: str, pause: Pause, samples: Samples | None = None) -> Scores:
        """Two videos for each held-out caption, from seeds that depend on nothing else."""
        held_out, count = self.scorer.held_out, self.scorer.real_count
        # Captions spread over the held-out set, after the previewed ones, so that no few sources dominate.
        rest = sorted(range(len(self.previewed), count), key=lambda clip: derive(self.seed, "captions", clip))
        order = [*self.previewed, *rest]
        clips = [order[index // 2 % count] for index in range(self.videos)]
        captions = [held_out.clips[clip].caption for clip in clips]

        def generated() -> Iterator[Features]:
            work, feature_path = batches(self.own_share(self.videos), self.micro), pipeline.feature_path
            for done, ids in enumerate(work):
                pause("evaluate", done / len(work))
                seeds = [derive(self.seed, noise, index) for index in ids]
                latents = joined(pipeline.generate([clips[index] for index in ids], seeds))
                for part, own in zip(latents.split(feature_path.rows), batches(ids, feature_path.rows), strict=True):
                    pixels = feature_path.decode(part)
                    self._save(samples, own, pixels)
                    with feature_path.phases("encode"):
                        features = feature_path.extractor({"pixels": pixels, "latents": part}, self.entries)
                    yield with_matches(features, pixels, [captions[index] for index in own])
            feature_path.phases.report()

        return self.scorer(self.gathered(generated(), captions, held_out.prompts(clips), torch.tensor(clips)))

    def _save(self, samples: Samples | None, ids: Sequence[int], pixels: Tensor) -> None:
        for index, video in zip(ids, pixels, strict=True):
            if samples is not None and index % 2 == 0 and index // 2 in self.previewed:
                write_mp4(samples.folder / f"{index // 2:02d}.mp4", [to_frames(video)], samples.fps, quality=8)

    def gathered(
        self, parts: Iterable[Features], captions: list[str], prompts: Tensor | None, origins: Tensor
    ) -> Population:
        """One population from the features of every rank's `own_share`."""
        ranks, count = self.scorer.ranks, len(captions)
        own = [{entry: tensor.cpu() for entry, tensor in part.items()} for part in parts]

        def rows(entry: str) -> Tensor:
            return torch.cat([part.pop(entry) for part in own])

        def in_order(by_rank: Tensor) -> Tensor:
            return by_rank.unflatten(0, (ranks.size, len(by_rank) // ranks.size)).transpose(0, 1).flatten(0, 1)[:count]

        features = {
            e: in_order(ranks.to_columns(rows(e).flatten(1).to(ranks.device))).cpu() for e in self.scorer.spaces
        }
        changes, patches, matches = (in_order(torch.cat(ranks.gather(rows(e)))) for e in (CHANGES, PATCHES, MATCHES))
        return Population(features, changes[..., 0].float(), patches.float(), captions, prompts, origins, matches)


def with_matches(features: Features, pixels: Tensor, captions: list[str]) -> Features:
    return features | {MATCHES: torch.stack(list(caption_scores(pixels, captions).values()), 1)}
