"""One visitor's video."""

import base64
import io
import tempfile
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from trainer.data.video.decoding import Frames
from trainer.data.video.writing import write_mp4
from trainer.errors import UserError
from trainer.inference.session import LiveSession
from trainer.serve.messages import Advance, Begin, Message
from trainer.serve.shelf import Shelf

KEPT_FRAMES, KEPT_BYTES = 2000, 32 << 20  # of what was played, for a download


class Player:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf, self.sessions, self.played = shelf, list[LiveSession](), deque[bytes]()
        self.size = 0  # of what is kept

    def answer(self, message: Message) -> dict[str, Any]:
        if isinstance(message, Begin):
            self._begin(message)
            return {"type": "started", "next_frames": self.sessions[0].next_frames}
        if isinstance(message, Advance):
            return {"type": "frames", "pictures": self._advance(message), "next_frames": self.sessions[0].next_frames}
        if message.type == "download":
            return {"type": "video", "mp4": _as_text(self._recording())}
        self.shelf.renew()
        return {"type": "about", **self.shelf.about()}

    def _begin(self, message: Begin) -> None:
        start = None if message.picture is None else self._received(message.picture)
        models = [self.shelf.before, self.shelf.model] if message.compare else [self.shelf.model]
        self.sessions = [model.session(message.prompt, seed=message.seed, start=start) for model in models]
        self.played, self.size = deque(), 0

    def _advance(self, message: Advance) -> list[str]:
        if not self.sessions:
            raise UserError("Start a video first.")
        frames = message.frames and np.stack([self._received(one) for one in message.frames])
        made = [one.step(message.prompt, message.controls, frames, message.strength) for one in self.sessions]
        pictures = [_compressed(picture) for picture in np.concatenate(made, 2)]
        self.played += pictures
        self.size += sum(map(len, pictures))
        while len(self.played) > KEPT_FRAMES or self.size > KEPT_BYTES:
            self.size -= len(self.played.popleft())
        return list(map(_as_text, pictures))

    def _received(self, text: str) -> Frames:
        video = self.shelf.model.config.video
        try:
            with Image.open(io.BytesIO(base64.b64decode(text)), formats=("JPEG", "PNG")) as picture:
                if picture.size == (video.width, video.height):  # before any pixel is decoded
                    return np.asarray(picture.convert("RGB"))
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
            pass
        raise UserError(f"A picture must be a JPEG or PNG of {video.width} x {video.height} pixels.")

    def _recording(self) -> bytes:
        if not self.played:
            raise UserError("Nothing has been played yet.")
        frames = (np.asarray(Image.open(io.BytesIO(picture)))[None] for picture in self.played)
        with tempfile.TemporaryDirectory() as scratch:
            write_mp4(file := Path(scratch, "played.mp4"), frames, self.shelf.model.fps)
            return file.read_bytes()


def _compressed(picture: Frames) -> bytes:
    Image.fromarray(picture).save(stream := io.BytesIO(), "JPEG", quality=94, subsampling=0)
    return stream.getvalue()


def _as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()
