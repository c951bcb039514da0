"""Captions for the clips that have none, written once into a file that the user may edit."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from models.text.captioner import Captioner
from trainer.bank.catalogue import Clip
from trainer.bank.extract import ClipEncoder
from trainer.bank.folder import Bank
from trainer.data.draws import batches
from trainer.data.listing.account import UNCAPTIONED, Rejection
from trainer.data.listing.tables import cell_text, read_table
from trainer.data.listing.text_files import tidy
from trainer.errors import UserError
from trainer.runtime.ranks import Ranks
from trainer.storage.files import write_text
from trainer.tracking.console import bar

log = logging.getLogger(__name__)

CAPTIONS = "captions.jsonl"
ROUND = 64  # clips on a rank between two saves


def with_captions(
    clips: Sequence[Clip], bank: Bank, encode: ClipEncoder, ranks: Ranks
) -> tuple[list[Clip], list[Rejection]]:
    """A caption that the user has emptied drops its clip."""
    file = bank.folder / CAPTIONS
    rows = ranks.on_main(lambda: _read(file))
    if todo := [clip for clip in clips if clip.caption == UNCAPTIONED and clip.id not in rows]:
        bank.require_writable(f"lacks captions for {len(todo)} clips")
        log.info("Captioning %d clips with %s.", len(todo), encode.config.captioner.model)
        _write_captions(todo, rows, file, encode, ranks)
        log.info("The captions are in %s. Edit them there; none is ever written twice.", file)
    captioned = [
        replace(c, caption=rows.get(c.id, {}).get("caption", "")) if c.caption == UNCAPTIONED else c for c in clips
    ]
    dropped = [
        Rejection(clip.source, "no caption", f"it is empty in {CAPTIONS}") for clip in captioned if not clip.caption
    ]
    return [clip for clip in captioned if clip.caption], dropped


def _read(file: Path) -> dict[str, dict[str, str]]:
    rows = {}
    for row in read_table(file, lambda _: True).rows if file.exists() and file.stat().st_size else ():
        if row.fault or "clip" not in row.cells:
            raise UserError(f"{file}, {row.place}, is not a JSON object with `clip` and `caption`. Mend or delete it.")
        rows[row.cells["clip"]] = {key: tidy(cell_text(value)) for key, value in row.cells.items()}
    return rows


def _write_captions(
    todo: Sequence[Clip], rows: dict[str, dict[str, str]], file: Path, encode: ClipEncoder, ranks: Ranks
) -> None:
    settings = encode.config.captioner
    with ranks.together():
        captioner = Captioner(settings.model, settings.instruction, settings.max_tokens, ranks.device)
    with bar(desc="Captioning", total=len(todo)) as shown:
        for part in batches(todo, ROUND * ranks.size):
            own = {}
            with ranks.together():
                for clip, frames in encode.decoded(ranks.share(part), []):
                    picks = np.unique(np.linspace(0, len(frames) - 1, settings.frames).round().astype(int))
                    caption = tidy(captioner([Image.fromarray(frames[pick]) for pick in picks]))
                    own[clip.id] = {
                        "caption": caption,
                        "source": clip.source,
                        "start": f"{clip.start:g}",
                        "clip": clip.id,
                    }
                    shown.update(ranks.size)
            for found in ranks.gather(own):
                rows |= found
            lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows.values())
            ranks.on_main(lambda lines=lines: write_text(file, "".join(lines)))  # type: ignore[misc]
