"""Videos from prompts, streamed chunk by chunk into mp4 files."""

import itertools
import logging
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from models.hub import digest_files, digest_json
from models.kv_cache import KVCache
from models.noise import Noise
from models.protocols import Codec, Generator
from models.rollout import rollout
from models.schedule import Schedule
from models.weights.read import Weights
from trainer.assembly.components import check_components, instantiate, latent_size
from trainer.assembly.frozen import build_codec
from trainer.assembly.student import empty_generator, require_inputs
from trainer.config.checks import schedule_of
from trainer.config.commands import Generate
from trainer.config.identity import differences, flattened
from trainer.config.schema import Config
from trainer.data.mp4 import write_mp4
from trainer.data.text_files import read_prompts
from trainer.data.video import Frames, UnusableError, read_opening, to_frames, to_pixels
from trainer.errors import UserError
from trainer.export.sources import Source
from trainer.reference.bank import caption_key, padded
from trainer.reference.extract import embed_texts
from trainer.runtime.precision import DTYPES, autocast, master_dtype
from trainer.runtime.seeding import derive
from trainer.storage.files import read_json, read_json_lines, short_hash, slug, write_json, write_json_lines
from trainer.storage.tensor_store import TensorStore
from trainer.tracking.console import progress

log = logging.getLogger(__name__)

NAME_BYTES = 235  # file systems allow 255, and the sample number and the suffix follow


@dataclass(frozen=True)
class Order:
    name: str
    prompt: str
    conditioning: str  # the extended prompt, if there is one
    sample: int


def vbench_stem(prompt: str) -> str:
    """The prompt itself, which VBench looks for, unless it cannot be a file name."""
    safe = re.sub(r"[/\\\x00-\x1f\x7f]|^[.-]", "_", prompt).encode(errors="replace")
    if safe == prompt.encode(errors="ignore") and len(safe) <= NAME_BYTES:
        return prompt
    return f"{safe[: NAME_BYTES - 9].decode(errors='ignore')}-{short_hash(prompt)}"


def read_orders(options: Generate) -> list[Order]:
    prompts = conditioning = read_prompts(Path(options.prompts))
    if options.extended_prompts is not None:
        conditioning = read_prompts(Path(options.extended_prompts))
        if len(conditioning) != len(prompts):
            raise UserError(
                f"There are {len(prompts)} prompts but {len(conditioning)} extended ones. They pair by line."
            )
    orders: dict[str, Order] = {}
    repeats: Counter[str] = Counter()
    for prompt, text in zip(prompts, conditioning, strict=True):
        stem = vbench_stem(prompt)
        if options.naming == "safe":
            # No line number, so that adding a prompt to the file renames nothing.
            stem = f"{slug(prompt, 80) or 'video'}-{short_hash(prompt + text)}"
            repeats[stem] += 1
            stem += f"-copy{repeats[stem]}" * (repeats[stem] > 1)
        for sample in range(options.samples):
            orders.setdefault(f"{stem}-{sample}.mp4", Order(f"{stem}-{sample}.mp4", prompt, text, sample))
    return list(orders.values())


@dataclass(frozen=True)
class VideoMaker:
    config: Config
    generator: Generator
    codec: Codec
    device: torch.device
    frames: int
    prefix: Tensor | None

    def schedule(self) -> Schedule:
        """Past the trained length, attend to a window of that length, which also keeps memory flat."""
        schedule, trained = schedule_of(self.config), latent_size(self.config)[0]
        if schedule.window is None and self.frames > self.config.video.frames:
            return replace(schedule, window=max(trained, schedule.sink + schedule.chunk_frames))
        return schedule

    @torch.no_grad()
    def __call__(self, text: Tensor, seed: int, label: str) -> Iterator[Frames]:
        schedule, given = self.schedule(), [] if self.prefix is None else [self.prefix]
        latent_frames = 1 + -(-(self.frames - 1) // self.codec.time_stride) - sum(part.shape[2] for part in given)
        count = -(-latent_frames // schedule.chunk_frames)
        shape = (self.codec.channels, schedule.chunk_frames, *latent_size(self.config)[1:])
        noise = Noise([seed], shape, self.device, master_dtype(self.config.precision.generator))
        chunks = rollout(self.generator, schedule, text.to(self.device), noise, count, prefix=self.prefix)
        left = self.frames
        for pixels in self.codec.stream(itertools.chain(given, (c.clean for c in progress(chunks, label, count)))):
            if left > 0:
                yield to_frames(pixels[0, :, :left])
            left -= pixels.shape[2]


def generate(options: Generate, source: Source) -> None:
    """Each rank holds the whole model and makes its videos one at a time, so nothing else can affect them."""
    config, ranks, out, orders = source.config, source.ranks, Path(options.out), read_orders(options)
    check_components(config)
    weights, opening = source.weights(), _read_start(options, config)
    todo = ranks.on_main(lambda: _open_folder(options, config, weights, orders))
    own = ranks.share(todo)
    with ranks.together(), tempfile.TemporaryDirectory() as scratch:
        if own:
            encoder, texts = instantiate("text_encoder", config.text_encoder), TensorStore(Path(scratch))
            embed_texts(encoder, sorted({order.conditioning for order in own}), texts, ranks.device)
            require_inputs(weights, text_width=texts.shape(caption_key(own[0].conditioning))[1])
            make = _video_maker(options, config, weights, opening, ranks.device)
        for number, order in enumerate(own, 1):
            text = padded(texts.get([caption_key(order.conditioning)]), encoder.positions)
            frames = make(text, derive(options.seed, order.prompt, order.sample), f"Video {number}/{len(own)}, chunks")
            write_mp4(out / order.name, frames, config.video.fps, options.crf)
    log.info("%d videos made and %d already there, in %s.", len(todo), len(orders) - len(todo), out)


def _read_start(options: Generate, config: Config) -> Frames | None:
    if options.start is None:
        return None
    stride = (config.video.frames - 1) // max(latent_size(config)[0] - 1, 1)
    count = options.start_frames or 1 + (config.sampler.chunk_frames - 1) * stride
    if (count - 1) % stride:
        raise UserError(f"start_frames={count} must be 1 more than a multiple of {stride} for this codec.")
    try:
        opening = read_opening(Path(options.start), config.video.model_copy(update={"frames": count}))
    except UnusableError as error:
        raise UserError(f"start={options.start} cannot be used ({error}). Give a picture or a clip.") from error
    if len(opening) >= (options.frames or config.video.frames):
        raise UserError(f"The start already has {len(opening)} frames. Raise frames= or lower start_frames=.")
    return opening


def _open_folder(options: Generate, config: Config, weights: Weights, orders: Sequence[Order]) -> list[Order]:
    """The videos still to make. Finished ones count only if they were made with the same settings."""
    out, plain = Path(options.out), config.plain()
    settings = flattened({key: plain[key] for key in ("sampler", "video")}) | {
        "seed": options.seed,
        "frames": options.frames or config.video.frames,
        "weights": digest_json([weights.digest(), weights.settings.get("update")]),
        "start": options.start and [digest_files([Path(options.start)]), options.start_frames],
        "extended_prompts": options.extended_prompts is not None,
    }
    todo = [order for order in orders if not (out / order.name).exists()]
    record = out / "generation.json"
    if any(out.glob("*.mp4")) and record.exists() and (changes := differences(read_json(record), settings)):
        raise UserError(f"{out} holds videos from other settings ({'; '.join(changes.values())}). Use another out=.")
    write_json(record, settings)
    rows = [{"file_name": order.name, "text": order.prompt} for order in orders]
    names = {order.name for order in orders}
    earlier = [row for row in read_json_lines(out / "metadata.jsonl") if row.get("file_name") not in names]
    write_json_lines(out / "metadata.jsonl", rows + earlier)
    return todo


def _video_maker(
    options: Generate, config: Config, weights: Weights, opening: Frames | None, device: torch.device
) -> VideoMaker:
    codec, precision = build_codec(config, device), config.precision.generator
    require_inputs(weights, channels=codec.channels)
    module = empty_generator(config, weights).to(DTYPES[precision]).to_empty(device=device).requires_grad_(False)
    for name, parameter in module.named_parameters():
        parameter.copy_(weights.tensors[name])

    def generator(latents: Tensor, timestep: Tensor, cache: KVCache, *, write: bool = False) -> Tensor:
        with autocast(device, precision):
            return module(latents, timestep, cache, write=write)

    with torch.no_grad():
        prefix = None if opening is None else codec.encode(to_pixels([opening], device, master_dtype(precision)))
    return VideoMaker(config, generator, codec, device, options.frames or config.video.frames, prefix)
