"""The MMD between an update's videos and the references, in each feature space."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

from torch import Tensor

from losses.kernels import Points
from losses.protocols import Comparison, FeatureLoss, Target
from trainer.bank.corpus import References
from trainer.errors import UserError
from trainer.networks.conditions import Condition, drawn, prompts_of
from trainer.runtime.ranks import Ranks, to_device
from trainer.update.batch_plan import BatchPlan
from trainer.update.gradcache import Scoring
from trainer.update.objective import Metrics


@dataclass(frozen=True)
class Matching:
    references: References
    loss: FeatureLoss
    plan: BatchPlan
    ranks: Ranks
    independent_references: int | None  # None: the clips of the differentiated prompts

    @property
    def entries(self) -> Collection[str]:
        return self.references.targets

    def reference_clips(self, update: int, conditions: Sequence[Condition]) -> list[int]:
        if self.independent_references is not None:
            clips = self.references.corpus.captions
            return drawn(clips, self.plan.seed, "references", update, self.independent_references)
        own = [c.clip for c in conditions[self.plan.selected.start :] if c.clip is not None]
        if len(own) < self.plan.gradient:
            raise UserError("Matched references need prompts that are captions. Use loss.references=independent.")
        return own

    @contextmanager
    def scoring(self, update: int, conditions: Sequence[Condition], metrics: Metrics) -> Iterator[dict[str, Scoring]]:
        references, device = self.references, self.ranks.device

        def brought(entry: str) -> tuple[Points | None, Target]:
            space, target, minibatch = references.spaces[entry], references.targets[entry], None
            if target.monte_carlo_share > 0:
                real, prompts = reading.result()
                minibatch = space.points(to_device(real[entry], device), prompts)
            # The loss is the mean over the entries.
            target = replace(target, landmarks=target.landmarks.to(device), weight=target.weight / len(self.entries))
            return minibatch, target

        # Scoring a part of the batch at a time comes back to each entry, so its references then stay on the device.
        kept = cache(brought)

        def score(entry: str, rows: Tensor, selected: Tensor, positions: Sequence[int] | None = None) -> Tensor:
            space, (minibatch, target) = references.spaces[entry], kept(entry) if positions else brought(entry)
            generated = space.points(rows, prompts_of([conditions[p] for p in positions] if positions else conditions))
            term = self.loss(Comparison(generated, minibatch, target), selected, self.ranks.sum)
            metrics["loss"] = metrics.get("loss", 0.0) + float(term.scaled)
            metrics.update({f"{name}/{entry}": float(v) for name, v in {"mmd": term.raw, **term.details}.items()})
            return term.cotangents

        with ThreadPoolExecutor(1) as reader:  # the disk works while the videos are made
            reading = reader.submit(self._minibatch, update, conditions)
            yield {entry: partial(score, entry) for entry in self.entries}

    def _minibatch(self, update: int, conditions: Sequence[Condition]) -> tuple[dict[str, Tensor], Tensor | None]:
        """The reference rows of the entries that have a Monte Carlo term, and their prompts."""
        corpus, spaces = self.references.corpus, self.references.spaces
        entries = [entry for entry, target in self.references.targets.items() if target.monte_carlo_share > 0]
        if not entries:
            return {}, None
        clips = self.reference_clips(update, conditions)
        rows = {entry: corpus.columns(entry, clips, spaces[entry].columns) for entry in entries}
        return rows, prompts_of(corpus.captions.take(clips))
