"""Clips cropped from five public videos. The last fifth of each video gives the held-out clips.

python docs/examples/footage.py VIDEOS OUT   writes OUT/train and OUT/later
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import FRAMES, SIDE, Frames, read_video, write_clips
from PIL import Image

# The captions are model-written. The number is the stride between a clip's frames.
SCENES = {
    "bigbuckbunny.mp4": ("a big rabbit beside its burrow", 2),
    "carphone_pristine.mp4": ("a man talking in a car", 2),
    "box.mp4": ("a hand moving a box over a table", 3),
    "cup.mp4": ("a hand turning a dark cup", 3),
    "vtest.avi": ("people walking past a lawn", 2),
}
TRAIN, LATER = 240, 48  # clips of each scene


def crops(frames: Frames, stride: int, count: int, random: np.random.RandomState) -> Iterator[Frames]:
    """Squares of 75 to 100% of the height, near the middle, from random moments."""
    _, height, width, _ = frames.shape
    for _ in range(count):
        side = random.uniform(0.75, 1) * height
        left = np.clip((width - side) / 2 + random.uniform(-0.12, 0.12) * height, 0, width - side)
        top, first = random.uniform(0, height - side), random.randint(len(frames) - (FRAMES - 1) * stride)
        box = (left, top, left + side, top + side)
        chosen = frames[first::stride][:FRAMES]
        yield np.stack([Image.fromarray(f).resize((SIDE, SIDE), Image.Resampling.BOX, box) for f in chosen])


if __name__ == "__main__":
    videos, out = map(Path, sys.argv[1:])
    random, train, later = np.random.RandomState(0), [], []
    for name, (caption, stride) in SCENES.items():
        frames = read_video(videos / name)
        boundary = len(frames) * 4 // 5
        train += [(clip, caption) for clip in crops(frames[:boundary], stride, TRAIN, random)]
        later += [(clip, caption) for clip in crops(frames[boundary:], stride, LATER, random)]
    write_clips(out / "train", train)
    write_clips(out / "later", later)
