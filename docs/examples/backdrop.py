"""The demo's shapes on a backdrop that its student never saw.

python docs/examples/backdrop.py clips NAME OUT      writes the clips
python docs/examples/backdrop.py score NAME VIDEOS   measures the backdrop of what scripts.generate made
"""

import sys
from pathlib import Path

import numpy as np
from common import FRAMES, SIDE, Frames, read_generated, write_clips
from PIL import Image, ImageFilter

from trainer.data.shapes import render

CLIPS = 960
# The colours of the top left, top right and bottom left corners.
BACKDROPS = {
    "dusk": ((40, 20, 90), (40, 20, 90), (150, 80, 110)),
    "lagoon": ((10, 70, 80), (90, 130, 140), (10, 70, 80)),
    "paper": ((215, 215, 225), (215, 215, 225), (215, 215, 225)),
}


def backdrop(name: str) -> Frames:
    corner, right, below = np.array(BACKDROPS[name], float)
    ramp = np.linspace(0, 1, SIDE)
    return (corner + ramp[None, :, None] * (right - corner) + ramp[:, None, None] * (below - corner)).astype(np.uint8)


def backdrop_error(frame: Frames, wanted: Frames) -> float:
    """The mean error outside a box of 18 x 18 pixels around the shape, which is at most 13 across."""
    error = np.abs(frame.astype(float) - wanted).mean(2)
    blurred = np.array(Image.fromarray(error.astype(np.uint8)).filter(ImageFilter.BoxBlur(6)))
    row, column = np.argwhere(blurred == blurred.max()).mean(0).round().astype(int)
    error[max(0, row - 9) : row + 9, max(0, column - 9) : column + 9] = np.nan
    return float(np.nanmean(error)) / 255


if __name__ == "__main__":
    action, name, folder = sys.argv[1:]
    behind = backdrop(name)
    if action == "clips":
        write_clips(Path(folder), (render(index, FRAMES, SIDE, SIDE, behind) for index in range(CLIPS)))
    else:
        errors = [backdrop_error(frame, behind) for frames, _ in read_generated(Path(folder)) for frame in frames]
        print(f"backdrop error {np.mean(errors):.4f} in {len(errors)} frames")
