"""Making the videos to score, on any number of ranks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from models.rollout import joined
from trainer.data.mp4 import write_mp4
from trainer.data.sampler import batches
from trainer.data.video import to_frames
from trainer.evaluation import shapes
from trainer.evaluation.scores import CHANGES, PATCHES, Population, Scorer, Scores
from trainer.networks.features import FeaturePath, Features
from trainer.networks.videos import VideoMaker
from trainer.reference.catalogue import evaluation_order
from trainer.runtime.pacer import Pacer
from trainer.runtime.seeding import derive

log = logging.getLogger(__name__)

SELECTION, FRESH = "selection", "fresh"  # noise that picks the best state, and noise that reports on it


@dataclass(frozen=True)
class Samples:
    """Where to save the first video of each previewed caption."""

    folder: Path
    fps: float


@dataclass(frozen=True)
class Evaluator:
    scorer: Scorer
    feature_path: FeaturePath  # through the full codec
    rewards: list[str]
    pacer: Pacer
    videos: int
    previews: int
    seed: int
    micro: int

    @property
    def entries(self) -> list[str]:
        return [*self.scorer.spaces, *self.rewards, CHANGES, PATCHES]

    @property
    def order(self) -> list[int]:
        """Videos 2 i and 2 i + 1 are made from the caption of held-out clip `order[i]`."""
        return evaluation_order(len(self.scorer.held_out), self.seed)

    @property
    def previewed(self) -> list[int]:
        return self.order[: min(self.previews, self.videos // 2)]

    def own_share(self, count: int) -> list[int]:
        """Padded with repeats of the last video, because every rank must make the same calls."""
        ranks = self.scorer.ranks
        return [min(index, count - 1) for index in ranks.share(range(count + -count % ranks.size))]

    def __call__(self, maker: VideoMaker, noise: str, samples: Samples | None = None) -> Scores:
        """Two videos for each held-out caption, from seeds that depend on nothing else."""
        source, order, path = self.scorer.held_out.captions, self.order, self.feature_path
        clips = [order[index // 2 % len(order)] for index in range(self.videos)]

        def generated() -> Iterator[Features]:
            for ids in self.pacer("evaluate", batches(self.own_share(self.videos), self.micro)):
                conditions = source.take([clips[index] for index in ids])
                with path.phases("rollout"):
                    latents = joined(list(maker.chunks(conditions, [derive(self.seed, noise, i) for i in ids])))
                for rows in batches(range(len(ids)), path.rows):
                    pixels, own = path.decode(latents[rows]), [conditions[row] for row in rows]
                    self._save(samples, [ids[row] for row in rows], pixels)
                    with path.phases("encode"):
                        features = path.extractor({"pixels": pixels, "latents": latents[rows]}, own, self.entries)
                    yield features | shapes.caption_scores(pixels, [condition.text for condition in own])
            path.phases.report()

        captions = [source.texts[clip] for clip in clips]
        return self.scorer(self.gathered(generated(), captions, source.prompts(clips), torch.tensor(clips)))

    def _save(self, samples: Samples | None, ids: Sequence[int], pixels: Tensor) -> None:
        count = len(self.previewed)
        for index, video in zip(ids, pixels, strict=True):
            if samples is not None and index % 2 == 0 and index // 2 < count:
                try:
                    write_mp4(samples.folder / f"{index // 2:02d}.mp4", [to_frames(video)], samples.fps, quality=8)
                except OSError as error:
                    log.warning("A sample could not be saved in %s (%s). The run goes on.", samples.folder, error)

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
        whole = {e: in_order(torch.cat(ranks.gather(rows(e)))).float() for e in sorted(own[0])}
        changes, patches = whole.pop(CHANGES)[..., 0], whole.pop(PATCHES)
        own_scores = {name: values.flatten() for name, values in whole.items()}
        return Population(features, changes, patches, captions, prompts, origins, own_scores)
