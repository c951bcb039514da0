"""How well shots are found in real footage, and in films joined from known pieces of it.

python docs/examples/shots.py VIDEOS   the folder of footage.py's videos, with bikes.mp4 and Megamind.avi
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import read_video
from footage import SCENES
from PIL import Image

from trainer.data.video.footage import Footage
from trainer.data.video.reading import read_timeline
from trainer.data.video.writing import write_mp4

# The first frames of later shots, model-labelled from pictures of the frames.
CUTS = {"bikes.mp4": {30, 76, 137, 187, 242}, "Megamind.avi": {98, 154, 200}} | {name: set() for name in SCENES}
FILMS, PIECES = 10, 11


def found(file: Path) -> set[int]:
    footage = Footage(5.0)
    read_timeline(file, footage.inspect)
    return set(footage.shots)


def report(name: str, pairs: list[tuple[set[int], set[int]]]) -> None:
    right, true, said = (sum(map(len, sets)) for sets in ([a & b for a, b in pairs], *zip(*pairs, strict=True)))
    print(f"{name}: {right} of {true} cuts found at their exact frame, and {said - right} false ones")


if __name__ == "__main__":
    folder, random = Path(sys.argv[1]), np.random.RandomState(0)
    for name, cuts in CUTS.items():
        report(name, [(cuts, found(folder / name))])
    videos = [np.stack([Image.fromarray(f).resize((320, 180)) for f in read_video(folder / n)]) for n in SCENES]
    for name, steps in {"cuts between scenes": (1, len(videos)), "jump cuts within a scene": (0, 1)}.items():
        pairs = []
        for film in range(FILMS):
            scenes = (film + np.cumsum(random.randint(*steps, PIECES))) % len(videos)
            pieces = [videos[n][random.randint(len(videos[n]) - 40) :][: random.randint(8, 40)] for n in scenes]
            with tempfile.TemporaryDirectory() as scratch:
                write_mp4(Path(scratch, "film.mp4"), pieces, 25, quality=26)
                pairs.append((set(np.cumsum([len(p) for p in pieces[:-1]]).tolist()), found(Path(scratch, "film.mp4"))))
        report(name, pairs)
