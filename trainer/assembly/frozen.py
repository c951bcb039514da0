"""The networks that do not train."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from models.encoders.statistics import PixelStatistics
from models.errors import ModelError
from models.hub import digest_json
from models.protocols import Codec, Decoder, Encoder, TextEncoder
from trainer.assembly.components import code_digest, instantiate, is_bundled
from trainer.bank.corpus import LATENTS
from trainer.config.schema import Component, Config
from trainer.errors import UserError
from trainer.networks.features import FeatureExtractor, entry_names
from trainer.networks.plugins import EncoderPlugin, RewardPlugin
from trainer.runtime.precision import DTYPES, master_dtype

log = logging.getLogger(__name__)

STATISTICS = "statistics"
RESERVED = (STATISTICS, LATENTS, "text_encoder", "prompt_encoder", "codec")


@dataclass(frozen=True)
class FrozenNetworks:
    codec: Codec  # encodes references; decodes for evaluation and previews
    training_decoder: Decoder
    extractor: FeatureExtractor  # training encoders, judges and pixel statistics
    weights: dict[str, float]  # of the entries in the loss
    landmarks: dict[str, int | None]
    bandwidths: dict[str, float | None]
    judges: list[str]
    rewards: dict[str, Any]  # plug-ins by entry, which is `reward/<name>`

    @property
    def with_rewards(self) -> FeatureExtractor:
        """For generated videos. The bank holds no rewards."""
        return replace(self.extractor, encoders={**self.extractor.encoders, **self.rewards})

    def calibrate_rewards(self, changes: Tensor) -> None:
        for reward in self.rewards.values():
            if hasattr(reward.inner, "calibrate"):
                reward.inner.calibrate(changes)


def home(config: Config, device: torch.device, what: str) -> torch.device:
    """Where something lives between its uses."""
    return torch.device("cpu") if what in config.memory.offload else device


def build_codec(config: Config, device: torch.device) -> Codec:
    codec: Codec = instantiate("codec", config.codec)
    return codec.to(DTYPES[config.precision.codec]).to(device)


def build_frozen(config: Config, device: torch.device) -> FrozenNetworks:
    if taken := [name for name in (*config.encoder, *config.judge) if name in RESERVED or {".", "/"} & set(name)]:
        raise UserError(
            f"An encoder cannot be named {taken[0]}. Choose a name without dots or slashes that is not reserved."
        )
    place, dtype = home(config, device, "frozen"), master_dtype(config.precision.encoders)
    codec = build_codec(config, place)
    decoder: Decoder = codec
    if config.codec.training_decoder is not None:
        decoder = instantiate("codec.training_decoder", config.codec.training_decoder)
        decoder.to(DTYPES[config.precision.codec]).to(place)
        shapes = [(d.channels, d.time_stride, d.space_stride) for d in (decoder, codec)]
        if shapes[0] != shapes[1]:
            raise UserError(f"codec.training_decoder has channels and strides {shapes[0]}, but the codec {shapes[1]}.")

    encoders: dict[str, Encoder] = {}
    for group, specs in (("encoder", config.encoder), ("judge", config.judge)):
        for name, spec in specs.items():
            try:
                encoders[name] = _encoder(f"{group}.{name}", spec).to(dtype).to(place)
            except ModelError as error:
                if group != "judge" or not spec.optional:
                    raise
                log.warning("The run goes on without its optional judge, %s. %s", name, error)
    encoders[STATISTICS] = PixelStatistics()
    extractor = FeatureExtractor(
        encoders, config.precision.encoders, config.batch.encode_rows, "frozen" in config.memory.offload
    )
    weights, landmarks = _loss_entries(config, encoders)
    space = config.continuation.space
    bandwidths = {e: spec.bandwidth for name, spec in config.encoder.items() for e in entry_names(name, encoders[name])}
    trainable = list(bandwidths)
    if space not in (None, LATENTS, *trainable):
        raise UserError(f"continuation.space={space} must be null, {LATENTS}, or one of {', '.join(trainable)}.")
    judges = [entry for name in config.judge if name in encoders for entry in entry_names(name, encoders[name])]
    rewards = {
        f"reward/{name}": RewardPlugin(f"reward.{name}", instantiate(f"reward.{name}", spec)).to(dtype).to(place)
        for name, spec in config.reward.items()
    }
    return FrozenNetworks(codec, decoder, extractor, weights, landmarks, bandwidths, judges, rewards)


def _encoder(key: str, spec: Component) -> Any:
    encoder = instantiate(key, spec)
    if is_bundled(spec.target):
        return encoder
    return EncoderPlugin(key, encoder, digest_json([spec.target, code_digest(key, spec.target), spec.arguments]))


def _loss_entries(config: Config, encoders: dict[str, Encoder]) -> tuple[dict[str, float], dict[str, int | None]]:
    weights: dict[str, float] = {}
    landmarks: dict[str, int | None] = {}
    for name, spec in config.encoder.items():
        entries = entry_names(name, encoders[name])
        values = spec.weight if isinstance(spec.weight, list) else [spec.weight] * len(entries)
        if len(values) != len(entries):
            raise UserError(f"encoder.{name}.weight needs one number, or one for each of its {len(entries)} layers.")
        weights |= {entry: value for entry, value in zip(entries, values, strict=True) if value > 0}
        landmarks |= dict.fromkeys(entries, config.loss.landmarks or spec.landmarks)
    if not weights:
        raise UserError("Every encoder has weight 0. Give at least one a weight above 0.")
    return weights, landmarks


def build_text_encoders(config: Config) -> dict[str, TextEncoder]:
    wanted: dict[str, Any] = {"text_encoder": config.text_encoder}
    if config.loss.prompt_aware:
        wanted["prompt_encoder"] = config.prompt_encoder
    return {key: instantiate(key, component) for key, component in wanted.items()}
