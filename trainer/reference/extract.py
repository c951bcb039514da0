"""Filling the bank's stores: features of clips and embeddings of captions."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from models.protocols import Codec, Fingerprint, TextEncoder
from trainer.config.schema import Config
from trainer.data.manifest import Rejection
from trainer.data.parallel import in_parallel
from trainer.data.video import Frames, UnusableError, read_cuts, to_pixels
from trainer.networks.features import FeatureExtractor, Features, on_device
from trainer.reference.bank import caption_key
from trainer.reference.catalogue import Clip, by_video
from trainer.reference.corpus import LATENTS
from trainer.runtime.precision import DTYPES, master_dtype
from trainer.runtime.ranks import cores_per_rank
from trainer.storage.tensor_store import TensorStore
from trainer.tracking.console import progress

DECODE_TASK_BYTES = 512 << 20  # of clips from one file that a worker holds at once


def workers(config: Config) -> int:
    return config.data.workers or min(cores_per_rank(), 8)


@dataclass(frozen=True)
class ClipEncoder:
    """Real clips through the same encoders as generated ones."""

    config: Config
    extractor: FeatureExtractor
    codec: Codec
    device: torch.device

    def fingerprints(self) -> dict[str, Fingerprint]:
        config = self.config
        common = {"video": config.video.model_dump(), "dtype": config.data.feature_dtype}
        found: dict[str, Fingerprint] = {}
        by_encoder = {id(encoder): encoder.fingerprint() for encoder in self.extractor.encoders.values()}
        for entry, encoder in self.extractor.entries.items():
            layer = entry.rpartition(".")[2] if len(encoder.outputs) > 1 else encoder.outputs[0]
            found[entry] = by_encoder[id(encoder)] | common | {"layer": layer, "precision": config.precision.encoders}
        on_latents = [entry for entry, encoder in self.extractor.entries.items() if encoder.reads == "latents"]
        if config.continuation.space is not None:
            found[LATENTS] = dict(common)
            on_latents.append(LATENTS)
        for entry in on_latents:
            found[entry]["codec"] = self.codec.fingerprint() | {"precision": config.precision.codec}
        return found

    @torch.no_grad()
    def __call__(self, pixels: Tensor, wanted: Collection[str]) -> Features:
        inputs = {"pixels": pixels}
        if LATENTS in wanted or self.extractor.reads("latents", wanted):
            with on_device(self.codec, self.device, self.extractor.offload):
                inputs["latents"] = torch.cat(
                    [self.codec.encode(p) for p in pixels.split(self.config.batch.decode_rows)]
                )
        return self.extractor(inputs, wanted) | ({LATENTS: inputs["latents"]} if LATENTS in wanted else {})

    def pixels(self, clips: Sequence[Frames]) -> Tensor:
        return to_pixels(clips, self.device, master_dtype(self.config.precision.encoders))

    def bytes_per_clip(self, wanted: Collection[str]) -> dict[str, int]:
        """From a blank clip, which also shows at once whether the encoders accept this video size."""
        video = self.config.video
        blank = torch.zeros((video.frames, video.height, video.width, 3), dtype=torch.uint8).numpy()
        return {entry: self._stored(f).nbytes for entry, f in self(self.pixels([blank]), wanted).items()}

    def _stored(self, features: Tensor) -> Tensor:
        return features.to(DTYPES["bf16" if self.config.data.feature_dtype == "bfloat16" else "fp32"])

    def extract(self, clips: Sequence[Clip], stores: Mapping[str, TensorStore]) -> list[Rejection]:
        """Store what these clips lack. A file that fails is returned, and the rest go on."""
        failures: list[Rejection] = []
        decoded = iter(progress(decode_clips(clips, self.config, failures), "Extracting", len(clips)))
        while batch := list(itertools.islice(decoded, self.config.batch.encode_rows)):
            wanted = [entry for entry, store in stores.items() if any(clip.id not in store for clip, _ in batch)]
            features = self(self.pixels([frames for _, frames in batch]), wanted)
            stored = {entry: self._stored(tensor).cpu() for entry, tensor in features.items()}
            for row, (clip, _) in enumerate(batch):
                if broken := [entry for entry in wanted if not stored[entry][row].isfinite().all()]:
                    failures.append(Rejection(clip.source, "features not finite", broken[0]))
                    continue
                for entry in wanted:
                    if clip.id not in stores[entry]:
                        stores[entry].put(clip.id, stored[entry][row])
        for store in stores.values():
            store.flush()
        return failures


def decode_clips(clips: Sequence[Clip], config: Config, failures: list[Rejection]) -> Iterator[tuple[Clip, Frames]]:
    video = config.video
    most = max(1, DECODE_TASK_BYTES // (3 * video.frames * video.height * video.width))
    tasks = (group[start : start + most] for group in by_video(clips) for start in range(0, len(group), most))

    def decode(group: list[Clip]) -> list[tuple[Clip, Frames]]:
        try:
            return list(zip(group, read_cuts(Path(group[0].source), [c.cut for c in group], video), strict=True))
        except UnusableError as error:
            failures.append(Rejection(group[0].source, error.reason, error.detail))
            return []

    return itertools.chain.from_iterable(in_parallel(decode, tasks, workers(config)))


def embed_texts(encoder: TextEncoder, texts: Sequence[str], store: TensorStore, device: torch.device) -> None:
    """The encoder's weights are in memory only during this call."""
    if texts:
        embeddings = progress(encoder.encode(texts, device), "Embedding text", len(texts))
        for embedding, text in zip(embeddings, texts, strict=True):
            store.put(caption_key(text), embedding)
        store.flush()
