"""Fitting a codec to the training clips: once for a bank, and from where it was after an interruption."""

import logging
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from models.hub import digest_json
from models.protocols import Codec
from models.weights.read import CODEC_FILE
from trainer.bank.blurred import sample_of
from trainer.bank.catalogue import HELD_OUT, TRAIN, Clip
from trainer.bank.extract import ClipEncoder
from trainer.bank.folder import Bank
from trainer.bank.intake import Intake, uses_bank_alone
from trainer.bank.pictures import filmstrip, write_sheet
from trainer.config.schema import Config
from trainer.data.video.reading import to_frames
from trainer.errors import UserError
from trainer.networks.features import fingerprint_of, is_safe_in_bf16
from trainer.runtime.precision import DTYPES, follows_student
from trainer.runtime.ranks import Ranks
from trainer.storage.files import atomic, read_json, write_json
from trainer.storage.tensor_files import write_tensors
from trainer.tracking.console import bar, progress

log = logging.getLogger(__name__)
SAVE_SECONDS = 30
MOST_CHECKED, SHOWN = 128, 8  # held-out clips
STATE = "state/"  # before the names of the codec's working tensors, among its weights
RECONSTRUCTIONS, FIT_FACTS = "reconstructions.png", "fit.json"


def codec_folder(codec: Any, encode: ClipEncoder, clips: list[Clip], bank: Bank) -> Path:
    """Where the fit of this unfitted `codec` belongs."""
    train = [clip.id for clip in clips if clip.split == TRAIN]
    return bank.folder / "codecs" / digest_json([fingerprint_of(codec), encode.config.video.model_dump(), train])


def fit_codec(codec: Any, encode: ClipEncoder, intake: Intake, bank: Bank, ranks: Ranks) -> Path:
    """Gives every rank's `codec` the fitted weights, and returns their folder. Held-out clips only measure it."""
    train, held_out = ([clip for clip in intake.clips if clip.split == side] for side in (TRAIN, HELD_OUT))
    folder = codec_folder(codec, encode, intake.clips, bank)

    def fit() -> None:
        with bank.locked():
            if not (folder / CODEC_FILE).is_file():
                if uses_bank_alone(encode.config, bank):
                    raise UserError(f"The bank {bank.folder} lacks a codec of these settings. Set data.path.")
                bank.require_writable("lacks a codec of these settings")
                _fit(codec, encode, train, held_out, folder)

    ranks.on_main(fit)
    codec.load_state_dict(load_file(folder / CODEC_FILE))
    psnr = read_json(folder / FIT_FACTS)["psnr"]
    log.info("The codec returns held-out clips at %.1f dB. Look at %s.", psnr, folder / RECONSTRUCTIONS)
    return folder


def fitting_steps(
    codec: Any, clips: Sequence[Tensor], state: dict[str, Tensor], config: Config, device: torch.device
) -> Iterator[float]:
    is_rounded = is_safe_in_bf16(codec) and follows_student(config, device, "precision.codec")
    steps = codec.fit(clips, state)
    while True:
        # Each step changes the weights, so their casts must not be kept.
        with torch.autocast(device.type, torch.bfloat16, enabled=is_rounded, cache_enabled=False):
            share = next(steps, None)
        if share is None:
            return
        yield share


def _fit(codec: Any, encode: ClipEncoder, train: list[Clip], held_out: list[Clip], folder: Path) -> None:
    config, unfinished, state = encode.config, folder / "unfinished.safetensors", dict[str, Tensor]()
    room = int(config.data.memory_limit_gb * 1e9 / (3 * config.video.frames * config.video.height * config.video.width))
    chosen = [train[index] for index in sample_of(train, max(1, room))]
    clips = [torch.from_numpy(f) for _, f in progress(encode.decoded(chosen, []), "Reading clips", len(chosen))]
    codec.to(torch.float32).to(encode.device)
    if unfinished.is_file():
        saved = load_file(unfinished, str(encode.device))
        state = {name.removeprefix(STATE): saved.pop(name) for name in list(saved) if name.startswith(STATE)}
        codec.load_state_dict(saved)
    saved_at = time.monotonic()
    with bar(desc="Fitting the codec", total=100) as shown, torch.enable_grad():
        for share in fitting_steps(codec, clips, state, config, encode.device):
            if gained := round(100 * share) - shown.n:  # an empty update would spoil the time left
                shown.update(gained)
            if time.monotonic() - saved_at >= SAVE_SECONDS:
                with atomic(unfinished) as file:
                    write_tensors(file, codec.state_dict() | {STATE + name: one for name, one in state.items()})
                saved_at = time.monotonic()
    _measure(codec, encode, [held_out[index] for index in sample_of(held_out, MOST_CHECKED)], folder)
    with atomic(folder / CODEC_FILE) as file:
        write_tensors(file, codec.state_dict())
    unfinished.unlink(missing_ok=True)
    codec.to(DTYPES[config.precision.codec]).to("cpu" if encode.extractor.offload else encode.device)


@torch.no_grad()
def _measure(codec: Codec, encode: ClipEncoder, clips: list[Clip], folder: Path) -> None:
    errors, columns = [], defaultdict(list)
    for place, (_, frames) in enumerate(encode.decoded(clips, [])):
        pixels = encode.pixels([frames]).float()
        returned = codec.decode(codec.encode(pixels))
        errors.append(float((returned - pixels).square().mean()))
        if place % max(1, len(clips) // SHOWN) == 0:
            columns["held-out clips"].append(filmstrip(frames, 3))
            columns["through the codec"].append(filmstrip(to_frames(returned[0]), 3))
    write_sheet(folder / RECONSTRUCTIONS, columns)
    write_json(
        folder / FIT_FACTS, {"psnr": -10 * math.log10(max(statistics.fmean(errors), 1e-10)), "clips": len(errors)}
    )
