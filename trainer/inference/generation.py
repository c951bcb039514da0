"""Videos from prompts, streamed chunk by chunk into mp4 files."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from filelock import Timeout
from torch import Tensor

from models.hub import digest_files, digest_json
from models.protocols import Codec, TextEncoder
from models.weights.read import Weights
from trainer.assembly.components import check_components, code_digests, instantiate, latent_size
from trainer.assembly.frozen import build_codec
from trainer.assembly.videos import load_maker
from trainer.config.commands import Generate
from trainer.config.identity import differences, flattened
from trainer.config.schema import Config
from trainer.data.decoding import Frames, UnusableError
from trainer.data.mp4 import write_mp4
from trainer.data.prompts import read_prompts
from trainer.data.video import read_opening, to_frames, to_pixels
from trainer.errors import UserError
from trainer.export.sources import Source
from trainer.networks.videos import VideoMaker
from trainer.reference.texts import Texts, embedded
from trainer.runtime.seeding import derive
from trainer.storage.files import (
    read_json,
    read_json_lines,
    remove_partials,
    short_hash,
    slug,
    write_json,
    write_json_lines,
)
from trainer.storage.locks import folder_lock, stale_lock_advice
from trainer.tracking.console import bar, progress

log = logging.getLogger(__name__)

BUILDS = ("generator", "codec", "text_encoder")  # the sections whose classes generation needs
RECORD, METADATA = "generation.json", "metadata.jsonl"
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
    codec, encoder = build_codec(config, ranks.device), instantiate("text_encoder", config.text_encoder)
    with ExitStack() as stack:
        ranks.on_main(lambda: stack.enter_context(_claimed(out)))
        todo = ranks.on_main(lambda: _open_folder(out, _settings(options, config, weights, codec, encoder), orders))
        own = ranks.share(todo)
        with (
            ranks.together(),
            embedded([order.conditioning for order in own], {"text_encoder": encoder}, ranks.device) as texts,
        ):
            if own:
                maker = load_maker(config, weights, codec, texts.take([0])[0].tokens.shape[1], ranks.device)
                _make_videos(options, config, maker, codec, opening, own, texts)
    log.info("%d videos made and %d already there, in %s.", len(todo), len(orders) - len(todo), out)


@torch.no_grad()
def _make_videos(
    options: Generate,
    config: Config,
    maker: VideoMaker,
    codec: Codec,
    opening: Frames | None,
    orders: Sequence[Order],
    texts: Texts,
) -> None:
    given = None if opening is None else codec.encode(to_pixels([opening], maker.device, maker.dtype))[0]
    frames = options.frames or config.video.frames
    for index, order in enumerate(progress(orders, "Videos", len(orders))):
        condition, seed = replace(texts.take([index])[0], given=given), derive(options.seed, order.prompt, order.sample)
        parts = _checked(maker.stream(codec, [condition], [seed], frames), frames, order)
        write_mp4(Path(options.out, order.name), parts, config.video.fps, options.crf)


def _checked(parts: Iterator[Tensor], total: int, order: Order) -> Iterator[Frames]:
    with bar(desc="Frames", total=total) as shown:
        for pixels in parts:
            if not pixels.isfinite().all():
                raise UserError(
                    f"The video of '{order.prompt}' is not finite, and was not saved. The weights may hold NaN or "
                    "infinite values: try other ones, or precision.generator=fp32 precision.codec=fp32."
                )
            shown.update(pixels.shape[2])
            yield to_frames(pixels[0])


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


@contextmanager
def _claimed(out: Path) -> Iterator[None]:
    if (out / METADATA).exists() and not (out / RECORD).exists():
        raise UserError(f"{out} has a {METADATA} that this command did not write. Use another out=.")
    lock = folder_lock(out)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another job is generating into {out}. Wait, or use another out=. {stale_lock_advice(out)}"
        ) from None
    try:
        remove_partials(out)
        yield
    finally:
        lock.release()


def _settings(
    options: Generate, config: Config, weights: Weights, codec: Codec, encoder: TextEncoder
) -> dict[str, Any]:
    """All that decides a video, besides its own text."""
    plain = config.plain()
    return flattened({key: plain[key] for key in ("sampler", "video")}) | {
        "seed": options.seed,
        "frames": options.frames or config.video.frames,
        "weights": digest_json([weights.digest(), weights.settings.get("update")]),
        "start": options.start and [digest_files([Path(options.start)]), options.start_frames],
        "extended_prompts": options.extended_prompts is not None,
        "codec": digest_json(codec.fingerprint()),
        "text_encoder": digest_json(encoder.fingerprint()),
        "precision.generator": config.precision.generator,
        "precision.codec": config.precision.codec,
        "crf": options.crf,
        **code_digests(config, BUILDS),
    }


def _open_folder(out: Path, settings: dict[str, Any], orders: Sequence[Order]) -> list[Order]:
    """The videos still to make. Finished ones count only if they were made from the same settings and text."""
    todo = [order for order in orders if not (out / order.name).exists()]
    earlier = {row.get("file_name"): row for row in read_json_lines(out / METADATA)}
    stored = read_json(out / RECORD) if (out / RECORD).exists() and any(out.glob("*.mp4")) else {}
    # The first release recorded fewer settings, and no extended prompts. What it left out cannot be compared.
    changes = list(differences(stored, {key: value for key, value in settings.items() if key in stored}).values())
    for order in set(orders) - set(todo):
        if order.name not in earlier:
            raise UserError(f"{out / order.name} exists, but this command did not make it. Use another out=.")
        if earlier[order.name].get("conditioning", order.conditioning) != order.conditioning:
            changes.append(f"{order.name} came from another extended prompt")
    if changes:
        raise UserError(f"{out} holds videos from other settings ({'; '.join(changes[:5])}). Use another out=.")
    write_json(out / RECORD, settings)
    rows = {o.name: {"file_name": o.name, "text": o.prompt, "conditioning": o.conditioning} for o in orders}
    write_json_lines(out / METADATA, [*rows.values(), *(row for name, row in earlier.items() if name not in rows)])
    return todo
