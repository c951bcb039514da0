"""Videos from prompts, streamed chunk by chunk into mp4 files."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from models.hub import digest_files, digest_json
from models.weights.read import Weights
from trainer.assembly.components import check_components, instantiate, latent_size
from trainer.assembly.frozen import build_codec
from trainer.assembly.videos import load_maker
from trainer.config.commands import Generate
from trainer.config.identity import differences, flattened
from trainer.config.schema import Config
from trainer.data.mp4 import write_mp4
from trainer.data.text_files import read_prompts
from trainer.data.video import Frames, UnusableError, read_opening, to_frames, to_pixels
from trainer.errors import UserError
from trainer.export.sources import Source
from trainer.reference.texts import embedded
from trainer.runtime.seeding import derive
from trainer.storage.files import read_json, read_json_lines, short_hash, slug, write_json, write_json_lines
from trainer.tracking.console import bar, progress

log = logging.getLogger(__name__)

BUILDS = ("generator", "codec", "text_encoder")  # the sections whose classes generation needs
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


def generate(options: Generate, source: Source) -> None:
    """Each rank holds the whole model and makes its videos one at a time, so nothing else can affect them."""
    config, ranks, out, orders = source.config, source.ranks, Path(options.out), read_orders(options)
    check_components(config, BUILDS)
    weights, opening = source.weights(), _read_start(options, config)
    todo = ranks.on_main(lambda: _open_folder(options, config, weights, orders))
    with ranks.together():
        if own := ranks.share(todo):
            _make_videos(options, config, weights, opening, own, ranks.device)
    log.info("%d videos made and %d already there, in %s.", len(todo), len(orders) - len(todo), out)


def _make_videos(
    options: Generate,
    config: Config,
    weights: Weights,
    opening: Frames | None,
    orders: Sequence[Order],
    device: torch.device,
) -> None:
    encoders = {"text_encoder": instantiate("text_encoder", config.text_encoder)}
    with embedded([order.conditioning for order in orders], encoders, device) as texts, torch.no_grad():
        codec = build_codec(config, device)
        maker = load_maker(config, weights, codec, texts.take([0])[0].tokens.shape[1], device)
        given = None if opening is None else codec.encode(to_pixels([opening], device, maker.dtype))[0]
        for index, order in enumerate(progress(orders, "Videos", len(orders))):
            condition, seed = (
                replace(texts.take([index])[0], given=given),
                derive(options.seed, order.prompt, order.sample),
            )
            frames = options.frames or config.video.frames
            parts = (to_frames(pixels[0]) for pixels in maker.stream(codec, [condition], [seed], frames))
            write_mp4(Path(options.out, order.name), _counted(parts, frames), config.video.fps, options.crf)


def _counted(parts: Iterator[Frames], total: int) -> Iterator[Frames]:
    with bar(desc="Frames", total=total) as shown:
        for part in parts:
            shown.update(len(part))
            yield part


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
