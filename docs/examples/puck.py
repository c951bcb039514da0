"""Recordings with two continuous controls, as a user might have them: a puck that a stick pushes over a table.

python docs/examples/puck.py clips FOLDER
python docs/examples/puck.py score RUN OUT.png
"""

import sys
from pathlib import Path

import numpy as np
from steering import draw, played, share

from trainer.data.video.writing import write_mp4

EPISODES, FRAMES, SIDE, FPS = 200, 32, 64, 16
RADIUS, SPEED, VIDEOS = 6, 3, 64
Y, X = np.mgrid[:SIDE, :SIDE] + 0.5
TABLE = np.stack((40 + Y, 90 + 0.8 * X, 150 - Y), -1) + 14 * ((X // 16 + Y // 16) % 2)[..., None]


def picture(place: np.ndarray) -> np.ndarray:
    cover = (RADIUS + 0.5 - np.hypot(X - place[0], Y - place[1])).clip(0, 1)[..., None]
    return (cover * (250, 150, 30) + (1 - cover) * TABLE).round().astype(np.uint8)


def episode(index: int, frames: int) -> tuple[np.ndarray, np.ndarray]:
    """Where the puck is in each frame, and the stick after it."""
    random, sticks = np.random.RandomState(index), []
    places = [random.uniform(RADIUS, SIDE - RADIUS, 2)]
    for frame in range(frames):
        sticks.append(random.uniform(-1, 1, 2) if not frame or random.rand() < 0.2 else sticks[-1])
        places.append((places[-1] + SPEED * sticks[-1]).clip(RADIUS, SIDE - RADIUS))
    return np.array(places[:-1]), np.array(sticks)


def clips(folder: str) -> None:
    for index in range(EPISODES):
        places, sticks = episode(index, FRAMES)
        write_mp4(Path(folder, f"puck_{index:03d}.mp4"), [np.stack([picture(place) for place in places])], FPS, 10)
        np.save(Path(folder, f"puck_{index:03d}.npy"), sticks)


def found(pictures: np.ndarray) -> np.ndarray:
    """The centre of what is orange. NaN unless that is about one puck."""
    mask = pictures[..., 0].astype(int) - pictures[..., 2] > 110
    area = mask.sum((-1, -2))[..., None]
    centres = np.stack([(mask * axis).sum((-1, -2)) for axis in (X, Y)], -1) / area.clip(1)
    return np.where(np.abs(area / (np.pi * RADIUS**2) - 1) < 0.5, centres, np.nan)


def score(run: str, out: str) -> None:
    places, sticks = map(np.stack, zip(*(episode(10_000 + video, 63) for video in range(VIDEOS)), strict=True))
    starts = [picture(own[0]) for own in places]
    # At frame 60 the stick turns towards the middle of the table, so that no wall is in the way.
    inwards = SIDE / 2 - np.nan_to_num(found(played(run, sticks[:, :60], starts)[:, 60]))
    sticks[:, 60:] = 0.8 * (inwards / np.linalg.norm(inwards, axis=1, keepdims=True))[:, None]
    videos = played(run, sticks, starts)
    made, travel = found(videos), np.linalg.norm(np.diff(places[:, :9], axis=1), axis=2).sum(1)
    misses = np.linalg.norm(made[:, 8] - places[:, 8], axis=1) / travel
    print(f"after 8 frames, the miss over the travel: median {np.median(np.nan_to_num(misses, nan=np.inf)):.2f}")
    print("within a quarter:", share(misses < 0.25))
    moved = made[:, 63] - made[:, 60]
    along, length = (moved * sticks[:, 60]).sum(1) / 0.8, np.linalg.norm(moved, axis=1)
    print(
        "turns obeyed at frame 60, within 30 degrees and at half speed or more:",
        share((along > 0.866 * length) & (along > 1.2 * SPEED)),
    )
    draw(videos, out)


if __name__ == "__main__":
    {"clips": clips, "score": score}[sys.argv[1]](*sys.argv[2:])
