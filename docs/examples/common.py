"""Clips in the demo's size, to and from folders."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np

from trainer.data.video.decoding import Frames
from trainer.data.video.writing import write_mp4
from trainer.storage.files import read_json_lines

FRAMES, SIDE, FPS = 8, 32, 16


def write_clips(folder: Path, clips: Iterable[tuple[Frames, str]]) -> None:
    """Also lists the captions in a prompt file beside the folder."""
    captions = set()
    for index, (frames, caption) in enumerate(clips):
        write_mp4(folder / f"{index:05d}.mp4", [frames], FPS, quality=4)
        (folder / f"{index:05d}.txt").write_text(caption + "\n", encoding="utf-8")
        captions.add(caption)
    folder.with_suffix(".prompts").write_text("\n".join(sorted(captions)) + "\n", encoding="utf-8")


def read_video(file: Path) -> Frames:
    with av.open(str(file)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def read_generated(folder: Path) -> Iterator[tuple[Frames, str]]:
    return ((read_video(folder / row["file_name"]), row["text"]) for row in read_json_lines(folder / "metadata.jsonl"))
