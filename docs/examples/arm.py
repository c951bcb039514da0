"""Recordings of a drawn robot arm among three cubes, which lie at new places in each episode.

python docs/examples/arm.py clips FOLDER
python docs/examples/arm.py score RUN OUT.png
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from steering import played

from trainer.data.video.writing import write_mp4

EPISODES, FRAMES, SIDE, FPS = 50, 160, 64, 15
UNSEEN, HORIZONS = 192, (4, 8, 32)
ZOOM = 4  # drawn this much larger, for smooth edges
LINKS, CUBE = (19, 15, 9), 6
CUBE_COLOURS = np.array([(215, 45, 40), (40, 175, 70), (45, 85, 220)])
# The targets of the base, three joints, the gripper and its twist.
LOW, HIGH = np.array([22, -0.7, -1.3, -1.1, 0.15, -0.6]), np.array([42, 0.7, 1.3, 1.1, 0.8, 0.6])
FOLLOWING = 0.4  # of the way to its target, that a joint goes in a frame
Y, X = np.mgrid[: SIDE * ZOOM, : SIDE * ZOOM] / ZOOM
TABLE = (np.stack((185 - 0.4 * Y, 160 - 0.4 * Y, 120 - 0.2 * X), -1) + 7 * np.sin(X / 2)[..., None]).astype(np.uint8)


def heading(angle: float) -> np.ndarray:
    return np.array([np.sin(angle), -np.cos(angle)])


def joints(pose: np.ndarray) -> list[np.ndarray]:
    places = [np.array([pose[0], SIDE - 4])]
    for length, angle in zip(LINKS, pose[1:4].cumsum(), strict=True):
        places.append(places[-1] + length * heading(angle))
    return places


def picture(pose: np.ndarray, cubes: np.ndarray) -> np.ndarray:
    image = Image.fromarray(TABLE)
    pen = ImageDraw.Draw(image)
    for place, colour in zip(cubes, CUBE_COLOURS, strict=True):
        pen.rectangle([*ZOOM * (place - CUBE / 2), *ZOOM * (place + CUBE / 2)], tuple(colour))
    places = joints(pose)
    for start, end, width in zip(places, places[1:], (5, 4, 3), strict=False):
        pen.line([*ZOOM * start, *ZOOM * end], (240, 240, 235), ZOOM * width)
        pen.circle(tuple(ZOOM * start), ZOOM * 0.6 * width, (50, 50, 55))
    for side in (-1, 1):
        tip = places[-1] + 5 * heading(pose[1:4].sum() + pose[5] + side * pose[4])
        pen.line([*ZOOM * places[-1], *ZOOM * tip], (30, 30, 30), ZOOM * 2)
    return np.asarray(image.reduce(ZOOM))


def episode(index: int, frames: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pictures, the targets after each, and where the cubes are. The gripper pushes those that it meets."""
    random = np.random.RandomState(index)
    knots = random.uniform(LOW, HIGH, (frames // 16 + 2, 6))
    times = np.arange(frames) / 16 + random.rand()
    targets = np.stack([np.interp(times, range(len(knots)), column) for column in knots.T], 1)
    pose, cubes = targets[0], random.uniform((6, 6), (SIDE - 6, SIDE - 16), (3, 2))
    pictures, places = [], []
    for target in targets:
        pictures.append(picture(pose, cubes))
        places.append(cubes)
        pose = pose + FOLLOWING * (target - pose)
        gaps = cubes - joints(pose)[-1]
        lengths = np.linalg.norm(gaps, axis=1, keepdims=True)
        cubes = (cubes + gaps / lengths * (4 - lengths).clip(0)).clip(4, SIDE - 4)
    return np.stack(pictures), targets, np.stack(places)


def clips(folder: str) -> None:
    for index in range(EPISODES):
        pictures, targets, _ = episode(index, FRAMES)
        write_mp4(Path(folder, f"episode_{index:03d}.mp4"), [pictures], FPS, 10)
        np.save(Path(folder, f"episode_{index:03d}.npy"), targets)


def psnr(made: np.ndarray, real: np.ndarray) -> float:
    errors = np.square((made.astype(float) - real) / 255).mean((1, 2, 3))
    return float(np.mean(-10 * np.log10(errors)))


def kept_cubes(made: np.ndarray, real: np.ndarray, places: np.ndarray) -> list[bool]:
    """For each cube that was never pushed and shows at both ends, whether half of its pixels have its colour."""
    kept = []
    for video, truth, own in zip(made, real, places, strict=True):
        for colour, first, last in zip(CUBE_COLOURS, own[0], own[-1], strict=True):
            before, after, shown = (np.abs(one - colour).max(2) < 50 for one in (truth[0], truth[-1], video[-1]))
            if (first == last).all() and min(before.sum(), after.sum()) >= CUBE**2 / 2:
                kept.append(bool(shown[after].mean() >= 0.5))
    return kept


def show(made: np.ndarray, real: np.ndarray, places: np.ndarray, out: str) -> None:
    for frame in HORIZONS:
        ours, frozen = psnr(made[:, frame], real[:, frame]), psnr(real[:, 0], real[:, frame])
        print(f"frame {frame}: {ours:.1f} dB, {ours - frozen:+.1f} over a frozen frame")
    kept = kept_cubes(made, real, places)
    print(f"untouched cubes kept: {np.mean(kept):.0%} of {len(kept)}")
    rows = [np.hstack(videos[video, ::4]) for video in range(4) for videos in (real, made)]
    Image.fromarray(np.vstack(rows)).save(out)


def unseen() -> tuple[np.ndarray, ...]:
    episodes = [episode(10_000 + video, HORIZONS[-1] + 1) for video in range(UNSEEN)]
    return tuple(np.stack(part) for part in zip(*episodes, strict=True))


def score(run: str, out: str) -> None:
    real, targets, places = unseen()
    show(played(run, targets[:, :-1], list(real[:, 0])), real, places, out)


if __name__ == "__main__":
    {"clips": clips, "score": score}[sys.argv[1]](*sys.argv[2:])
