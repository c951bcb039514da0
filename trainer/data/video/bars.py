"""Finding the black bars around a picture."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainer.data.video.decoding import NO_MARGINS, Margins

DARK = 10  # of 255


class Look(NamedTuple):
    """At one frame, by side."""

    margins: Margins  # that are dark
    edges: list[bool]  # whether a picture starts there


def look_at(grey: NDArray[np.uint8]) -> Look:
    sides = (grey.T, grey.T[::-1], grey, grey[::-1])
    stride = max(1, min(grey.shape) // 128)
    empty = [_first(side[:, ::stride].mean(1) > DARK) for side in sides]
    # Subtitles light less than half of a line. A bar that holds some is as wide as the one opposite.
    written = [_first((side[:, ::stride] > DARK).mean(1) > 0.5) for side in sides]
    margins = [max(empty[side], min(written[side], empty[side ^ 1])) for side in range(4)]
    # A bar ends in a long, lit edge. A dark scene does not.
    edges = [np.median(side[min(m + 2, len(side) - 1)]) > DARK for side, m in zip(sides, margins, strict=True)]
    return Look(Margins(*margins), [bool(edge) for edge in edges])


def _first(lit: NDArray[np.bool_]) -> int:
    return int(lit.argmax()) if lit.any() else len(lit)


def bars_in(looks: Sequence[Look]) -> Margins:
    """With a pixel of their soft edge."""
    if not looks:
        return NO_MARGINS
    margins = np.quantile([look.margins for look in looks], 0.25, 0, method="lower")
    lit = np.mean([look.edges for look in looks], 0) >= 0.5
    found = []
    for pair in (slice(0, 2), slice(2, 4)):
        narrow, wide = sorted(margins[pair].tolist())
        is_pair = narrow >= 2 and (lit[pair].all() or (lit[pair].any() and wide <= narrow + 2))
        found += [int(m) + 1 if is_pair and wide <= 1.25 * narrow + 2 else 0 for m in margins[pair]]
    return Margins(*found)
