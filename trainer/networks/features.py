"""The frozen networks between latents and named features, forwards and backwards."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor

from models.protocols import Codec, Decoder, Encoder, Fingerprint, FittedCodec, Frozen
from trainer.config.keys import EncoderPrecision
from trainer.errors import UserError
from trainer.networks.conditions import Condition, text_of
from trainer.networks.drift import Drift
from trainer.networks.visits import on_device
from trainer.runtime.phases import Phases
from trainer.runtime.precision import autocast, master_dtype, products
from trainer.runtime.ranks import to_device

Features = dict[str, Tensor]  # entry name to [batch, tokens, channels]


def entry_names(name: str, encoder: Encoder) -> list[str]:
    """An encoder's feature spaces: its name, or `name.layer` when it has several."""
    return [name] if len(encoder.outputs) == 1 else [f"{name}.{label}" for label in encoder.outputs]


def reads_text(encoder: Encoder) -> bool:
    return getattr(encoder, "reads_text", False)


def is_safe_in_bf16(network: Frozen) -> bool:
    return getattr(network, "is_safe_in_bf16", False)


@dataclass(frozen=True)
class FeatureExtractor:
    encoders: Mapping[str, Encoder]
    precision: EncoderPrecision
    rows: int  # videos an encoder sees at once
    offload: bool = False
    bf16_where_safe: bool = False  # for the encoders that declare it so

    @property
    def entries(self) -> dict[str, Encoder]:
        return {entry: e for name, e in self.encoders.items() for entry in entry_names(name, e)}

    def reads(self, kind: str, wanted: Collection[str]) -> bool:
        return any(encoder.reads == kind for entry, encoder in self.entries.items() if entry in wanted)

    def _encode(self, name: str, videos: Tensor, conditions: Sequence[Condition]) -> Features:
        encoder, dtype = self.encoders[name], master_dtype(self.precision)
        text = [to_device(text_of(conditions), videos.device)] if reads_text(encoder) else []
        is_rounded = self.bf16_where_safe and is_safe_in_bf16(encoder)
        with autocast(videos.device, "bf16" if is_rounded else self.precision):
            outputs = encoder(videos, *text)
        return {entry: output.to(dtype) for entry, output in zip(entry_names(name, encoder), outputs, strict=True)}

    def _visit(self, inputs: Mapping[str, Tensor], wanted: Collection[str]) -> Iterator[tuple[str, str, slice]]:
        """Each needed encoder in turn, with the input it reads and a span of rows."""
        for name, encoder in self.encoders.items():
            if any(entry in wanted for entry in entry_names(name, encoder)):
                videos = inputs[encoder.reads]
                with on_device(encoder, videos.device, self.offload), products(self.precision):
                    for start in range(0, len(videos), self.rows):
                        yield name, encoder.reads, slice(start, start + self.rows)

    @torch.no_grad()
    def __call__(
        self, inputs: Mapping[str, Tensor], conditions: Sequence[Condition], wanted: Collection[str]
    ) -> Features:
        """`inputs` holds the pixels, the latents or both."""
        parts = defaultdict(list)
        for name, kind, span in self._visit(inputs, wanted):
            for entry, features in self._encode(name, inputs[kind][span], conditions[span]).items():
                parts[entry].append(features)
        return {entry: torch.cat(pieces) for entry, pieces in parts.items() if entry in wanted}

    def pull_back(
        self,
        inputs: Mapping[str, Tensor],
        conditions: Sequence[Condition],
        cotangents: Features,
        expected: Features,
        drift: Drift,
    ) -> dict[str, Tensor]:
        """Cotangents of the inputs, with one encoder's graph alive at a time."""
        dtype = master_dtype(self.precision)
        result = {kind: torch.zeros_like(videos, dtype=dtype) for kind, videos in inputs.items()}
        for name, kind, span in self._visit(inputs, cotangents):
            videos = inputs[kind][span].detach().requires_grad_()
            with torch.enable_grad():
                features = {e: f for e, f in self._encode(name, videos, conditions[span]).items() if e in cotangents}
            for entry, replayed in features.items():
                drift.compare("features", replayed, expected[entry][span])
            if all(output.requires_grad for output in features.values()):
                torch.autograd.backward(list(features.values()), [cotangents[entry][span] for entry in features])
            if videos.grad is None:
                raise UserError(
                    f"No gradient passes from {name} back to the video, so it cannot train the student. Look in it "
                    "for no_grad, detach, NumPy or a cast to integers. An encoder that has no gradient can be a judge."
                )
            result[kind][span] += videos.grad
        return result


@dataclass(frozen=True)
class FeaturePath:
    """Decoder and encoders as one map from latents to features."""

    decoder: Decoder
    extractor: FeatureExtractor
    rows: int  # videos decoded at once
    phases: Phases
    codec: Codec  # encodes the picture that a window opens with

    @contextmanager
    def resident(self, device: torch.device, wanted: Collection[str]) -> Iterator[None]:
        """Offloaded networks stay for the block, in place of a visit for each video."""
        needed = {id(encoder): encoder for entry, encoder in self.extractor.entries.items() if entry in wanted}
        with ExitStack() as stack:
            for network in (self.decoder, *needed.values()):
                stack.enter_context(on_device(network, device, self.extractor.offload))
            yield

    @torch.no_grad()
    def decode(self, latents: Tensor, lead: Tensor | None = None) -> Tensor:
        with self.phases("decode"), on_device(self.decoder, latents.device, self.extractor.offload):
            return self.decoder.decode(latents) if lead is None else self.decoder.decode(latents, lead)

    @torch.no_grad()
    def reopened(self, latents: Tensor, pixels: Tensor) -> Tensor:
        """With the first picture's own latent in front. A reference begins so, while a later latent holds several."""
        with on_device(self.codec, latents.device, self.extractor.offload):
            return torch.cat((self.codec.encode(pixels[:, :, :1].to(latents.dtype)), latents[:, :, 1:]), 2)

    def inputs(
        self, latents: Tensor, wanted: Collection[str], pixels: Tensor | None = None, lead: Tensor | None = None
    ) -> dict[str, Tensor]:
        """What the encoders read."""
        is_reopened = lead is not None and self.extractor.reads("latents", wanted)
        if not is_reopened and not self.extractor.reads("pixels", wanted):
            return {"latents": latents}
        pixels = self.decode(latents, lead) if pixels is None else pixels.to(latents.device, non_blocking=True)
        return {"latents": self.reopened(latents, pixels) if is_reopened else latents, "pixels": pixels}

    def features(
        self,
        latents: Tensor,
        conditions: Sequence[Condition],
        wanted: Collection[str],
        keep_pixels: bool = False,
        lead: Tensor | None = None,
    ) -> tuple[Features, Tensor | None]:
        """The features and, if asked for, the pixels in host memory. `lead` precedes a window in a longer video."""
        parts, kept = [], None
        for start in range(0, len(latents), self.rows):
            span = slice(start, start + self.rows)
            inputs = self.inputs(latents[span], wanted, None, _rows(lead, span))
            with self.phases("encode"):
                parts.append(self.extractor(inputs, conditions[span], wanted))
            if keep_pixels and "pixels" in inputs:
                if kept is None:
                    shape = (len(latents), *inputs["pixels"].shape[1:])
                    # Not pinned: pinned blocks round up to a power of two, which would add 9 GB at full size.
                    kept = torch.empty(shape, dtype=inputs["pixels"].dtype)
                kept[span].copy_(inputs["pixels"])
            del inputs
        return {entry: torch.cat([part[entry] for part in parts]) for entry in parts[0]}, kept

    def pull_back(
        self,
        latents: Tensor,
        conditions: Sequence[Condition],
        cotangents: Features,
        expected: Features,
        drift: Drift,
        pixels: Tensor | None = None,
        lead: Tensor | None = None,
    ) -> Tensor:
        """Features to pixels, then pixels to latents. Without kept `pixels`, they are decoded again."""
        parts = []
        for start in range(0, len(latents), self.rows):
            span = slice(start, start + self.rows)
            inputs = self.inputs(latents[span], cotangents, _rows(pixels, span), _rows(lead, span))
            with self.phases("encode_backward"):
                own = (rows_of(cotangents, span), rows_of(expected, span))
                pulled = self.extractor.pull_back(inputs, conditions[span], *own, drift)
            if lead is not None:  # the encoders saw a stand-in
                pulled["latents"][:, :, 0] = 0
            if self.extractor.reads("pixels", cotangents):
                decoded = (latents[span], inputs["pixels"], pulled["pixels"], _rows(lead, span))
                pulled["latents"] = pulled["latents"] + self._through_decoder(*decoded, drift)
                del decoded
            parts.append(pulled["latents"])
            del inputs, pulled
        return torch.cat(parts)

    def _through_decoder(
        self, latents: Tensor, pixels: Tensor, cotangent: Tensor, lead: Tensor | None, drift: Drift
    ) -> Tensor:
        def observe(frames: slice, replayed: Tensor) -> None:
            drift.compare("pixels", replayed, pixels[:, :, frames])

        with self.phases("decode_backward"), on_device(self.decoder, latents.device, self.extractor.offload):
            return self.decoder.pull_back(latents, cotangent, observe, *([] if lead is None else [lead]))


def _rows(tensor: Tensor | None, span: slice) -> Tensor | None:
    return None if tensor is None else tensor[span]


def rows_of(features: Mapping[str, Tensor], span: slice) -> Features:
    return {entry: tensor[span] for entry, tensor in features.items()}


def fingerprint_of(network: Frozen) -> Fingerprint:
    """That of a fitted codec changes with its weights."""
    if not isinstance(network, FittedCodec):
        return network.fingerprint()
    weights = {name: tensor.float().cpu().contiguous() for name, tensor in network.state_dict().items()}
    return network.fingerprint() | {"fitted": hashlib.sha256(safetensors.torch.save(weights)).hexdigest()[:16]}
