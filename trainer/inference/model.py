"""Saved weights, ready to make videos. The Python API and scripts.generate are both this."""

import numbers
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from models.hub import BUILDING
from models.protocols import TextEncoder
from trainer.assembly.frozen import build_codec
from trainer.assembly.generator import load_maker
from trainer.config.commands import FromSource
from trainer.config.compose import validated
from trainer.data.listing.text_files import MAX_CAPTION_CHARACTERS, tidy
from trainer.data.video.decoding import Frames, UnusableError
from trainer.data.video.reading import fit_pictures, read_opening, to_frames, to_pixels
from trainer.data.video.stills import as_shown
from trainer.data.video.writing import write_video
from trainer.errors import UserError
from trainer.inference.sources import Source
from trainer.networks.conditions import Condition, as_track
from trainer.networks.videos import VideoMaker
from trainer.runtime.precision import master_dtype
from trainer.runtime.ranks import Ranks
from trainer.runtime.seeding import derive

BUILDS = ("generator", "codec", "text_encoder")  # the sections whose classes generation needs

Start = str | os.PathLike[str] | Frames | Image.Image


class Model:
    def __init__(self, source: Source) -> None:
        self.blueprint = source.blueprint.verify(BUILDS)
        self.config, self.device, self.weights = source.config, source.ranks.device, source.weights()
        self.codec = build_codec(self.blueprint, self.device, self.weights.codec or source.fitted_codec())
        self.text_encoder: TextEncoder = self.blueprint.build("text_encoder")
        self._maker: VideoMaker | None = None
        self._embedded: dict[str, Condition] = {}

    @classmethod
    def load(cls, device: torch.device, overrides: Sequence[str], **source: Any) -> "Model":
        options = validated(FromSource, source | {"out": ""})
        with BUILDING:
            return cls(Source.open(options, overrides, BUILDS, Ranks(device, alone=True)))

    @property
    def fps(self) -> float:
        return self.config.video.fps

    def stream(
        self,
        prompt: str,
        *,
        seed: int = 0,
        frames: int | None = None,
        start: Start | None = None,
        sample: int = 0,
        then: Mapping[int, str] | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Iterator[Frames]:
        """Yields uint8 [frames, rows, columns, 3] arrays as soon as they are decoded.

        `start` is a picture or a clip, as a file, a PIL image or a uint8 array. `then` maps frames to later prompts.
        `inputs` holds a row for each frame of each further input that the student was trained with.
        """
        frames = self.config.video.frames if frames is None else _whole("frames", frames, least=1)
        seed, sample = _whole("seed", seed, least=-(2**63)), _whole("sample", sample)
        later = dict(sorted((_whole("A frame of `then`", frame), text) for frame, text in (then or {}).items()))
        first, *others = self.embed([prompt, *later.values()])
        opening = None if start is None else self.opening(start, None, frames)
        condition = self.condition(first, opening, dict(zip(later, others, strict=True)), frames)
        condition = replace(condition, tracks={name: self._track(name, rows) for name, rows in (inputs or {}).items()})
        return (parts[0] for parts in self.videos([condition], [derive(seed, first.text, sample)], frames))

    def generate(
        self,
        prompt: str,
        *,
        seed: int = 0,
        frames: int | None = None,
        start: Start | None = None,
        sample: int = 0,
        then: Mapping[int, str] | None = None,
        inputs: Mapping[str, Any] | None = None,
    ) -> Frames:
        """The whole video of `stream`."""
        parts = self.stream(prompt, seed=seed, frames=frames, start=start, sample=sample, then=then, inputs=inputs)
        return np.concatenate(list(parts))

    def save(self, video: Frames | Iterable[Frames], path: str | os.PathLike[str], *, crf: int = 16) -> None:
        """What `generate` returned, or a `stream` as it arrives, in the format that the file's suffix names."""
        write_video(Path(path), [video] if isinstance(video, np.ndarray) else video, self.fps, _whole("crf", crf))

    def _track(self, name: str, rows: Any) -> Tensor:
        if name not in self.config.input:
            raise UserError(f"The student has no input {name}. It has: {', '.join(self.config.input) or 'none'}.")
        track = torch.as_tensor(np.asarray(rows, np.float32))
        if not track.ndim or not len(track) or not track.isfinite().all():
            raise UserError(f"The input {name} needs a row of finite numbers for each frame.")
        return as_track(track, self.codec.time_stride)

    def embed(self, prompts: Iterable[str]) -> list[Condition]:
        """The text encoder is loaded for each call that brings a new prompt, so give it many at once."""
        given = [prompts] if isinstance(prompts, str) else prompts
        texts = [tidy(prompt) if isinstance(prompt, str) else "" for prompt in given]
        if not all(0 < len(text) <= MAX_CAPTION_CHARACTERS for text in texts):
            raise UserError(f"A prompt must be a text of between 1 and {MAX_CAPTION_CHARACTERS:,} characters.")
        if new := [text for text in dict.fromkeys(texts) if text not in self._embedded]:
            for tokens, text in zip(self.text_encoder.encode(new, self.device), new, strict=True):
                self._embedded[text] = Condition(text, tokens, self.text_encoder.positions)
        return [self._embedded[text] for text in texts]

    @torch.no_grad()
    def opening(self, start: Start, count: int | None, frames: int) -> Tensor:
        """The latents of a picture, or of `count` frames of a clip; by default of its first chunk, or a whole array."""
        video, stride = self.config.video, self.codec.time_stride
        start = as_shown(start) if isinstance(start, Image.Image) else start
        if not isinstance(start, np.ndarray | str | os.PathLike):
            raise UserError(f"start is a {type(start).__name__}. Give a file, a PIL image or a uint8 array.")
        if isinstance(start, np.ndarray):
            if start.dtype != np.uint8 or start.ndim not in (3, 4) or start.shape[-1] != 3 or not start.size:
                raise UserError("A start array must be uint8 RGB: [rows, columns, 3] or [frames, rows, columns, 3].")
            pictures = fit_pictures(start.reshape(-1, *start.shape[-3:]), video)
        else:
            count = count or 1 + (self.config.sampler.chunk_frames - 1) * stride
            try:
                pictures = read_opening(Path(start), video.model_copy(update={"frames": count}))
            except UnusableError as error:
                raise UserError(f"start={start} cannot be used ({error}). Give a picture or a clip.") from error
        if (len(pictures) - 1) % stride:
            raise UserError(f"start_frames={len(pictures)} must be 1 more than a multiple of {stride} for this codec.")
        if len(pictures) >= frames:
            raise UserError(f"The start already has {len(pictures)} frames. Raise frames= or lower start_frames=.")
        return self.codec.encode(to_pixels([pictures], self.device, master_dtype(self.config.precision.generator)))[0]

    def condition(
        self, text: Condition, opening: Tensor | None, later: Mapping[int, Condition], frames: int
    ) -> Condition:
        """A student that was trained on pictures holds its first frame to one. Any other is given it as a past."""
        is_held = opening is not None and opening.shape[1] == 1 and self.config.picture.share > 0
        given = 0 if opening is None or is_held else opening.shape[1]
        # A text takes over with the first chunk that starts at or after its frame.
        latents = (1 + -(-(frame - 1) // self.codec.time_stride) - given for frame in later)
        chunks = [max(0, -(-latent // self.config.sampler.chunk_frames)) for latent in latents]
        size, stride = self.config.sampler.chunk_frames, self.codec.time_stride
        for frame, chunk in zip(later, chunks, strict=True):
            if frame < 1 or (given + chunk * size - 1) * stride + 1 >= frames or chunks.count(chunk) > 1:
                raise UserError(
                    f"A prompt cannot take over at frame {frame} of {frames}. It needs a chunk of its own that starts "
                    f"there or later, and one starts every {size * stride} frames. Move it, or make the video longer."
                )
        switches = tuple(zip(chunks, later.values(), strict=True))
        return replace(text, given=opening if given else None, picture=opening if is_held else None, switches=switches)

    def ready(self, like: Condition) -> VideoMaker:
        """The generator loads only now, so that the text encoder has come and gone."""
        with BUILDING:
            if self._maker is None:
                self._maker = load_maker(self.blueprint, self.weights, self.codec, like.tokens.shape[1], self.device)
            return self._maker

    def videos(self, conditions: Sequence[Condition], seeds: Sequence[int], frames: int) -> Iterator[list[Frames]]:
        """The next frames of each video of a batch."""
        for pixels in self.ready(conditions[0]).stream(self.codec, conditions, seeds, frames):
            if not (finite := pixels.isfinite().flatten(1).all(1)).all():
                text = conditions[int(finite.int().argmin())].text
                raise UserError(
                    f"The video of '{text}' is not finite, and was not saved. "
                    "The weights may hold NaN or infinite values: try other ones, or precision.generator=fp32 "
                    "precision.codec=fp32."
                )
            yield [to_frames(video) for video in pixels]


def _whole(name: str, value: Any, least: int = 0) -> int:
    """A Python int, since a seed is hashed by how it prints."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise UserError(f"{name} is {value!r}. It must be a whole number{f' of at least {least}' * (least >= 0)}.")
    return int(value)
