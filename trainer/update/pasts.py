"""Moments in real clips: what came before, as a condition, and what really followed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from models.rollout import Noise
from trainer.bank.corpus import LATENTS
from trainer.networks.conditions import CONTROLS, Condition, drawn
from trainer.runtime.ranks import to_device
from trainer.runtime.seeding import derive, random_state
from trainer.update.objective import Context

FULL_WINDOW_SHARE = 0.75  # of the updates; all of a long video but its start is made with a full window
CELLS = 4  # down and across a picture, that are swapped


@dataclass(frozen=True)
class RealPasts:
    """An update's draws for the global batch. Each is a function of its position alone."""

    context: Context
    update: int
    clips: list[int]
    places: list[float]  # where in its clip each lies, from 0 to 1
    noises: list[float]  # on its past
    swap: float = 0.0  # the most of a past's picture that comes from other clips
    skip: float = 0.0  # the share of steered pasts that repeat their first frame, so that the controls must be read

    @classmethod
    def draw(
        cls, context: Context, update: int, count: int, past_noise: float, swap: float = 0.0, skip: float = 0.0
    ) -> "RealPasts":
        clips = drawn(context.references.corpus.captions, context.seed, context.name, update, count)
        places, noises = random_state(context.seed, context.name, "moments", update).random_sample((2, count))
        return cls(context, update, clips, places.tolist(), (past_noise * noises).tolist(), swap, skip)

    @property
    def can_start_anywhere(self) -> bool:
        """Whether any latent frame could be a video's first. A causal codec's first is like no other."""
        pipeline = self.context.pipeline
        codec = pipeline.feature_path.codec
        return codec.time_stride == 1 and not getattr(codec, "memory", 0) and not pipeline.maker.schedule.sink

    def past(self, following: int, whole: bool = False) -> int:
        """How many latent frames this update's pasts have. With `whole` they begin where their clips do."""
        maker, random = self.context.pipeline.maker, random_state(self.context.seed, self.context.name, self.update)
        size, window, longest = maker.schedule.chunk_frames, maker.schedule.window, maker.latent_shape[1] - following
        if window and self.can_start_anywhere and not whole and (full := (window - 1) // size * size) <= longest:
            if random.random_sample() < FULL_WINDOW_SHARE:
                return full
            longest = full
        return size * int(random.randint(1, longest // size + 1)) if longest else 0

    def take(self, positions: Sequence[int], past: int, following: int) -> tuple[list[Condition], Tensor]:
        """Conditions that are given `past` latent frames, and on the device the `following` ones."""
        context, maker, clips = self.context, self.context.pipeline.maker, [self.clips[n] for n in positions]
        corpus, starts = (
            context.references.corpus,
            1 + self.can_start_anywhere * (maker.latent_shape[1] - past - following),
        )
        firsts = [int(self.places[position] * starts) for position in positions]
        pairs = zip(corpus.features(LATENTS, clips), firsts, strict=True)
        latents = torch.stack([clip[:, first : first + past + following] for clip, first in pairs]).to(maker.dtype)
        given, sinks = latents[:, :, :past], latents[:, :, : min(maker.schedule.sink, past)]
        if past and self.swap:
            others = corpus.features(LATENTS, [self.clips[n - 1] for n in positions])[:, :, :past].to(given.dtype)
            given = self._patched(given, others, positions)
            if past >= (maker.schedule.window or math.inf):
                sinks = self._exchanged(sinks, others, positions)
        conditions = corpus.captions.take(clips)
        if past and self.skip and CONTROLS in conditions[0].tracks:
            is_skipped = torch.tensor([position < self.skip * len(self.clips) for position in positions])
            given = torch.where(is_skipped.view(-1, 1, 1, 1, 1), given[:, :, :1], given)
        if past and any(self.noises):
            noise = Noise(self.seeds("past", positions), given.shape[1:], given.device, given.dtype)()
            given = given + noise * given.new_tensor([self.noises[n] for n in positions]).view(-1, 1, 1, 1, 1)
        if sink := sinks.shape[2]:  # undamaged, since errors never gather in them
            given = torch.cat((sinks, given[:, :, sink:]), 2)
        conditions = [
            replace(one, given=own if past else None, tracks={name: rows[first:] for name, rows in one.tracks.items()})
            for one, own, first in zip(conditions, given, firsts, strict=True)
        ]
        return conditions, to_device(latents[:, :, past:], maker.device)

    def _patched(self, pasts: Tensor, others: Tensor, positions: Sequence[int]) -> Tensor:
        """Noise alone never shows a student a picture whose parts disagree, which its own errors soon make."""
        context, count = self.context, len(self.clips)
        random = random_state(context.seed, context.name, "swaps", self.update)
        cells = random.rand(count, 1, 1, CELLS, CELLS) < self.swap * random.rand(count, 1, 1, 1, 1)
        chosen = F.interpolate(torch.from_numpy(cells[list(positions)]).float(), (1, *pasts.shape[3:])) > 0
        return torch.where(chosen, others, pasts)

    def _exchanged(self, sinks: Tensor, others: Tensor, positions: Sequence[int]) -> Tensor:
        """A few become another clip's, as after a change of prompt."""
        context = self.context
        draws = random_state(context.seed, context.name, "sinks", self.update).rand(len(self.clips), 1, 1, 1, 1)
        is_foreign = torch.from_numpy(draws[list(positions)] < self.swap / 2)
        return torch.where(is_foreign, others[:, :, : sinks.shape[2]], sinks)

    def seeds(self, purpose: object, positions: Sequence[int]) -> list[int]:
        return [derive(self.context.seed, self.context.name, str(purpose), self.update, n) for n in positions]
