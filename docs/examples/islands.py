"""How well a run of experiment=demo_play obeys its keys, and keeps its world, by its pixels alone.

python docs/examples/islands.py RUN OUT.png
"""

import itertools
import sys

import numpy as np
import torch
from steering import around_the_craft, draw, flown, played, share

from trainer.data import islands

VIDEOS, FRAMES, SIDE = 10, 1000, 64


def main(run: str, out: str) -> None:
    keys = np.stack([islands.pressed(10_000 + video, FRAMES - 1) for video in range(VIDEOS)])
    videos, seen = played(run, keys), around_the_craft(SIDE)
    print("keys obeyed:", share((flown(videos) == keys @ np.array(list(islands.KEYS.values()))).all(-1)))

    places = itertools.product(range(islands.ROUND), repeat=2)
    views = (
        torch.from_numpy(np.stack([islands.view(SIDE, SIDE, place, (0, -1))[seen] for place in places]))
        .flatten(1)
        .float()
    )
    last = torch.from_numpy(videos[:, -1][:, seen]).flatten(1).float()
    errors, step = torch.cdist(last, views, 1).amin(1), torch.cdist(views, views, 1).topk(2, largest=False).values[:, 1]
    gaps = (errors / step.median()).numpy()
    red, green = videos[:, -1, 24:40, 24:40, :2].astype(int).transpose(3, 0, 1, 2)
    has_craft = (red - green > 100).sum((1, 2)) >= 20
    print(f"frame {FRAMES}: its error from the nearest true view, over that of one step: {gaps.mean():.2f}")
    print("intact, with a craft and within a step of a true view:", share((gaps < 1) & has_craft))
    draw(videos, out)


if __name__ == "__main__":
    main(*sys.argv[1:])
