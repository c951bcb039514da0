"""How well cuts are found in real footage under ordinary changes, beside PySceneDetect's adaptive detector.

python docs/examples/shots.py VIDEOS   a folder with the videos named below
It needs `pip install scenedetect-headless`.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np
from scenedetect import AdaptiveDetector, detect

from trainer.data.video.decoding import Frames
from trainer.data.video.footage import Footage
from trainer.data.video.reading import read_timeline
from trainer.data.video.writing import write_mp4

SCENES = ("bigbuckbunny.mp4", "carphone_pristine.mp4", "box.mp4", "cup.mp4", "vtest.avi")
# The first frames of later shots, model-labelled from pictures of the frames.
CUTS = {"bikes.mp4": {30, 76, 137, 187, 242}, "Megamind.avi": {98, 154, 200}}
RATE, FILMS, PIECES = 25, 2, 11
Film = tuple[Frames, set[int]]


def flashed(frames: Frames, cuts: set[int]) -> Frames:
    frames = frames.copy()
    for number in (n for n in range(20, len(frames) - 2, 50) if min(abs(n - cut) for cut in {-9, *cuts}) > 3):
        frames[number] = np.minimum(frames[number].astype(int) + 80, 255)
    return frames


# Each with the file's rate, the frames that each picture is held for, and what is done to the pictures.
CHANGES: dict[str, tuple[int, int, Callable[[Frames, set[int]], Frames]]] = {
    "as it is": (RATE, 1, lambda frames, _: frames),
    "at 30 fps": (30, 1, lambda frames, _: frames),
    "at 50 fps": (50, 1, lambda frames, _: frames),
    "on twos": (RATE, 2, lambda frames, _: frames),
    "at 30% brightness": (RATE, 1, lambda frames, _: (0.3 * frames).astype(np.uint8)),
    "its middle third, in bars": (RATE, 1, lambda f, _: np.pad(f[:, :, 64:128], ((0, 0), (0, 0), (64, 64), (0, 0)))),
    "with a flash every 2 s": (RATE, 1, flashed),
}


def small(file: Path) -> Frames:
    with av.open(str(file)) as container:
        options = {"width": 192, "height": 108, "format": "rgb24", "interpolation": "AREA"}
        return np.stack([frame.to_ndarray(**options) for frame in container.decode(video=0)])


def joined(videos: list[Frames], steps: tuple[int, int]) -> Iterator[Film]:
    random = np.random.RandomState(0)
    for film in range(FILMS):
        scenes = (film + np.cumsum(random.randint(*steps, PIECES))) % len(videos)
        pieces = [videos[n][random.randint(len(videos[n]) - 40) :][: random.randint(16, 40)] for n in scenes]
        yield np.concatenate(pieces), set(np.cumsum([len(piece) for piece in pieces[:-1]]).tolist())


def ours(file: Path) -> set[int]:
    footage = Footage(5.0)
    read_timeline(file, footage.inspect)
    return set(footage.shots)


def theirs(file: Path) -> set[int]:
    return {start.frame_num for start, _ in detect(str(file), AdaptiveDetector())[1:]}


def cells(films: list[Film], change: str) -> list[str]:
    """For each detector, the cuts found at their exact frame, and the false ones."""
    (rate, hold, harm), totals = CHANGES[change], np.zeros((2, 3), int)
    for frames, cuts in films:
        shown = np.arange(len(frames) * rate // RATE) * RATE // rate // hold * hold
        true = {int(np.searchsorted(shown, cut)) for cut in cuts}
        with tempfile.TemporaryDirectory() as scratch:
            write_mp4(file := Path(scratch, "film.mp4"), [harm(frames, cuts)[shown]], rate, quality=23)
            totals += [(len(found & true), len(true), len(found - true)) for found in (ours(file), theirs(file))]
    return [f"{right} of {count}, {false} false" for right, count, false in totals]


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    scenes = [small(folder / name)[:200] for name in SCENES]
    # Megamind.avi opens with one black frame.
    edited = [(small(folder / name)[1:], {cut - 1 for cut in cuts}) for name, cuts in CUTS.items()]
    films = [*edited, *joined(scenes, (1, len(scenes))), *((scene, set[int]()) for scene in scenes)]
    print("| Footage | reelmatch | PySceneDetect |\n|---|---|---|")
    for name in CHANGES:
        print("|", " | ".join([name, *cells(films, name)]), "|", flush=True)
    print("|", " | ".join(["jumps within one scene", *cells(list(joined(scenes, (0, 1))), "as it is")]), "|")
