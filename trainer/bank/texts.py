"""Embedded texts, and lists of them as sources of conditions."""

import hashlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from models.protocols import TextEncoder
from trainer.config.schema import Config
from trainer.config.stages import Programme
from trainer.data.draws import Shares, draw_clips
from trainer.data.listing.prompts import stream_prompts
from trainer.networks.conditions import CONTROLS, Condition
from trainer.storage.files import short_hash
from trainer.storage.tensor_store import TensorStore
from trainer.tracking.console import progress


def text_key(text: str) -> str:
    return short_hash(text, 24)


@dataclass(frozen=True)
class TextEmbeddings:
    tokens: TensorStore
    positions: int
    prompts: TensorStore | None  # for a prompt-aware kernel


@dataclass(frozen=True)
class Texts:
    """A source of conditions. With `of_clips`, text i is the caption of reference clip i."""

    texts: Sequence[str]
    embeddings: TextEmbeddings
    of_clips: bool = False
    shares: Shares | None = None
    tracks: Mapping[str, Sequence[Tensor]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.texts)

    def take(self, indices: Sequence[int]) -> list[Condition]:
        tokens, prompts = self.embeddings.tokens.get(self._keys(indices)), self.prompts(indices)
        return [
            Condition(
                self.texts[index],
                tokens[row],
                self.embeddings.positions,
                prompt=None if prompts is None else prompts[row],
                tracks={name: own[index] for name, own in self.tracks.items()},
                clip=index if self.of_clips else None,
            )
            for row, index in enumerate(indices)
        ]

    def prompts(self, indices: Sequence[int]) -> Tensor | None:
        """What the kernel compares beside the videos. Unrelated controls are about as far apart as unrelated texts."""
        store = self.embeddings.prompts
        parts = [] if store is None else [torch.stack(store.get(self._keys(indices))).flatten(1).float()]
        if CONTROLS in self.tracks:
            controls = torch.stack([self.tracks[CONTROLS][index][1:].flatten() for index in indices])
            parts.append(controls / (2 * controls.shape[1]) ** 0.5)
        return torch.cat(parts, 1) if parts else None

    def _keys(self, indices: Sequence[int]) -> list[str]:
        return [text_key(self.texts[index]) for index in indices]


def embed_texts(encoder: TextEncoder, texts: Sequence[str], store: TensorStore, device: torch.device) -> None:
    """The encoder's weights are in memory only during this call."""
    if texts:
        embeddings = progress(encoder.encode(texts, device), "Embedding text", len(texts))
        for embedding, text in zip(embeddings, texts, strict=True):
            store.put(text_key(text), embedding)
        store.flush()


@contextmanager
def embedded(texts: Sequence[str], encoders: Mapping[str, TextEncoder], device: torch.device) -> Iterator[Texts]:
    """Texts that are in no bank, through the text_encoder and any prompt_encoder, on disk for the block."""
    with tempfile.TemporaryDirectory() as scratch:
        stores = {name: TensorStore(Path(scratch, name)) for name in encoders}
        for name, encoder in encoders.items():
            embed_texts(encoder, sorted(set(texts)), stores[name], device)
        yield Texts(texts, embeddings_in(stores, encoders))


def embeddings_in(stores: Mapping[str, TensorStore], encoders: Mapping[str, TextEncoder]) -> TextEmbeddings:
    return TextEmbeddings(stores["text_encoder"], encoders["text_encoder"].positions, stores.get("prompt_encoder"))


@dataclass(frozen=True)
class PromptDraws:
    """The prompts of `data.prompts` that a run will draw. The file may have millions that it never reads again."""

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
        last = Programme.of(config).last_update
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
