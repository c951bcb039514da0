"""Restyles grey, grainy flights with the bundled world's model, which is told of no key.

python docs/examples/restyle.py OUT.png
"""

import sys
from pathlib import Path

import numpy as np
import reelmatch
from steering import flown, share

from trainer.bank.pictures import filmstrip, write_sheet
from trainer.data import islands

VIDEOS, SIDE, GRAIN = 6, 64, 12
STRENGTHS = (0.0, 0.3, 0.45, 1.0)


def colourfulness(videos: np.ndarray) -> float:
    return float(np.ptp(videos, axis=-1).mean())


def main(out: str) -> None:
    model = reelmatch.load("bundled:islands")
    real = np.stack([islands.episode(10_000 + video, SIDE, SIDE)[0] for video in range(VIDEOS)])
    grey = real.mean(-1, keepdims=True) + GRAIN * np.random.RandomState(0).randn(*real.shape[:-1], 1)
    given, wanted = grey.clip(0, 255).astype(np.uint8).repeat(3, -1), flown(real)
    columns = {"input": given}
    for strength in STRENGTHS:
        sessions = [model.session(islands.CAPTION, seed=seed) for seed in range(VIDEOS)]
        pairs = zip(sessions, given, strict=True)
        made = np.array([[one.step(frames=frame, strength=strength)[0] for frame in video] for one, video in pairs])
        followed = share((flown(made) == wanted).all(-1), wanted.any(-1))
        colour, error = colourfulness(made) / colourfulness(real), np.abs(made - real.astype(int)).mean() / 255
        print(f"strength {strength}: moves followed {followed}; colour {colour:.2f}; error {error:.3f}")
        columns[f"strength {strength}"] = made
    write_sheet(Path(out), {title: [filmstrip(v[24:], 2) for v in videos[:3]] for title, videos in columns.items()})


if __name__ == "__main__":
    main(*sys.argv[1:])
