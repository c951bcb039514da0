"""The prompts of `data.prompts` that a run will draw. The file may have millions that it never reads again."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainer.config.schema import Config
from trainer.data.prompts import stream_prompts
from trainer.data.sampler import draw_clips
from trainer.networks.conditions import Condition
from trainer.reference.texts import TextEmbeddings, Texts


@dataclass(frozen=True)
class PromptDraws:
    count: int  # in the file
    digest: str  # of all of them
    texts: dict[int, str]  # by position

    @classmethod
    def read(cls, file: Path, config: Config) -> "PromptDraws":
        count, digest = 0, hashlib.sha256()
        for prompt in stream_prompts(file):
            count += 1
            digest.update(prompt.encode(errors="backslashreplace") + b"\n")
        # Whether a run adapts is decided later, so the updates of both cases are covered.
        last = config.last_update(0 if config.adapt.when == "never" else config.adapt.updates)
        updates = range(1, min(last, -(-count // config.batch.population)) + 1)  # one pass draws them all
        wanted = {n for u in updates for n in draw_clips(config.seed, "prompts", u, config.batch.population, count)}
        texts = {n: prompt for n, prompt in enumerate(stream_prompts(file)) if n in wanted}
        return cls(count, digest.hexdigest()[:16], texts)


@dataclass(frozen=True)
class OwnPrompts:
    """A source of conditions."""

    draws: PromptDraws
    embeddings: TextEmbeddings
    shares: None = None

    def __len__(self) -> int:
        return self.draws.count

    def take(self, indices: Sequence[int]) -> list[Condition]:
        return Texts([self.draws.texts[index] for index in indices], self.embeddings).take(range(len(indices)))
