"""Conditional matching: several rollouts from one caption and one real past, against what really followed."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from losses.conditional import energy_distance, sinkhorn_distance
from models.rollout import joined
from trainer.bank.corpus import LATENTS
from trainer.config.keys import Count, Names, NonNegative, Share, Videos
from trainer.data.draws import batches
from trainer.errors import UserError
from trainer.networks.conditions import Condition
from trainer.runtime.ranks import to_device
from trainer.runtime.seeding import derive
from trainer.update.losses import BatchLoss
from trainer.update.objective import Context
from trainer.update.pasts import RealPasts

DISTANCES = {"energy": energy_distance, "sinkhorn": sinkhorn_distance}


class ConditionalMatching(BatchLoss):
    def __init__(
        self,
        context: Context,
        spaces: Annotated[Names, Field(min_length=1)],
        pasts: Videos,
        rollouts: Annotated[Count, Field(le=64)],
        chunks: Count = 1,
        distance: Literal["energy", "sinkhorn"] = "energy",
        past_noise: NonNegative = 0.0,
        past_swap: Share = 0.0,
        past_skip: Share = 0.0,
        patch: Count = 1,
    ) -> None:
        """`spaces` are `latents` or entries. Encoders see whole clips, so with one a rollout runs to its clip's end.

        A token of the latents is a square of `patch` places. A student that `ignores_noise` gets as many videos, but
        each from a past of its own.
        """
        maker = context.pipeline.maker
        is_certain = len(maker.schedule.levels) == 1 and getattr(context.student.module, "ignores_noise", False)
        if distance == "energy" and is_certain:
            pasts, rollouts = pasts * rollouts, 1
        super().__init__(context, pasts)
        self.rows = max(1, self.rows // rollouts)
        self.rollouts = rollouts
        self.past_noise = past_noise
        self.past_swap = past_swap
        self.past_skip = past_skip
        self.patch = patch
        self.spaces = list(spaces)
        self.entries = [space for space in spaces if space != LATENTS]
        self.distance = DISTANCES[distance]
        self.length = chunks * maker.schedule.chunk_frames
        if rollouts == 1 and distance == "sinkhorn":
            raise UserError(f"objective.{context.name}.distance=sinkhorn needs 2 rollouts or more. Raise `rollouts`.")
        if any(side % patch for side in maker.latent_shape[2:]):
            raise UserError(f"objective.{context.name}.patch={patch} must divide the latents' rows and columns.")
        if self.length >= maker.latent_shape[1]:
            raise UserError(f"objective.{context.name}.chunks={chunks} leaves no past in a clip. Lower it.")

    @classmethod
    def needs(cls, **settings: Any) -> Collection[str]:
        return {LATENTS, *settings["spaces"]}

    def begin(self, update: int) -> None:
        context = self.context
        self.pasts = RealPasts.draw(context, update, self.size, self.past_noise, self.past_swap, self.past_skip)
        self.exit_index = derive(context.seed, context.name, "exit", update) % context.pipeline.maker.schedule.exits

    def problem(self, positions: list[int]) -> tuple[list[Condition], list[int], dict[str, Tensor]]:
        """A condition and a seed for each rollout, and for each past what followed it, by space."""
        maker, corpus = self.context.pipeline.maker, self.context.references.corpus
        past = self.pasts.past(self.length, whole=bool(self.entries))
        following = maker.latent_shape[1] - past if self.entries else self.length
        conditions, latents = self.pasts.take(positions, past, following)
        clips = [self.pasts.clips[position] for position in positions]
        real = {entry: to_device(corpus.features(entry, clips), maker.device) for entry in self.entries}
        videos = [position * self.rollouts + rollout for position in positions for rollout in range(self.rollouts)]
        shared = [one for one in conditions for _ in range(self.rollouts)]
        return shared, self.pasts.seeds("noise", videos), real | {LATENTS: latents}

    def summed_distance(self, made: Mapping[str, Tensor], real: Mapping[str, Tensor]) -> Tensor:
        terms = [
            self.distance(own.unflatten(0, (-1, self.rollouts)), wanted.to(own.dtype)).sum()
            for space in self.spaces
            for own, wanted in zip(self._views(space, made[space]), self._views(space, real[space]), strict=True)
        ]
        return torch.stack(terms).sum()

    def accumulate(self, positions: list[int], update: int, factor: float, last: bool) -> Tensor:
        """All the rollouts of a past are scored together, and then replayed a microbatch at a time."""
        pipeline = self.context.pipeline
        conditions, seeds, real = self.problem(positions)
        frames = conditions[0].given_frames + real[LATENTS].shape[2]
        keeps_graphs = getattr(self.context.student.module, "keeps_graphs", False) and not self.entries
        generate = pipeline.generate_with_graph if keeps_graphs else pipeline.generate
        parts = []
        with pipeline.resident(self.entries):
            for rows in batches(range(len(seeds)), pipeline.replay_rows):
                span = slice(rows[0], rows[-1] + 1)
                videos = generate(conditions[span], seeds[span], self.exit_index, frames=frames)
                features = pipeline.features(videos, self.entries)[0] if self.entries else {}
                parts.append((span, videos, features | {LATENTS: joined(videos.chunks)}))
            made = {space: torch.cat([own[space] for *_, own in parts]).requires_grad_() for space in self.spaces}
            loss = self.summed_distance(made, real)
            cotangents = dict(zip(made, torch.autograd.grad(factor * loss, list(made.values())), strict=True))
            for span, videos, own in parts:
                total = cotangents[LATENTS][span] if LATENTS in cotangents else torch.zeros_like(own[LATENTS])
                if self.entries:
                    of_features = {entry: cotangents[entry][span] for entry in self.entries}
                    total = total + pipeline.to_latents(videos, of_features, own, self.drift)[:, :, -total.shape[2] :]
                pipeline.to_parameters(videos, total, self.drift, last=last and span.stop == len(seeds))
        return loss.detach()

    def _views(self, space: str, values: Tensor) -> list[Tensor]:
        """[videos, tokens, channels]. Latents count as places and as whole frames, or places need not agree."""
        if space != LATENTS:
            return [values]
        frames = values.transpose(1, 2)
        places = frames.unflatten(3, (-1, self.patch)).unflatten(5, (-1, self.patch)).permute(0, 1, 3, 5, 2, 4, 6)
        return [places.flatten(4).flatten(1, 3), frames.flatten(2)]
