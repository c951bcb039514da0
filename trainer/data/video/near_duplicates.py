"""Finding videos that show the same pictures, as re-encodes and resized or trimmed copies do."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SIDE = 32
COSINES = np.cos(np.pi * np.arange(1, 9)[:, None] * (np.arange(SIDE) + 0.5) / SIDE)
MOST_BITS = 6  # of 64, in which two hashes of one picture differ
NEIGHBOURS = 6
LEAST_SHARE = 0.5  # of the shorter video's pictures


def picture_hash(grey: NDArray[np.uint8]) -> int:
    """The signs of the picture's coarsest 8 x 8 frequencies, which survive compression and scaling."""
    above_subtitles = np.ascontiguousarray(grey[: len(grey) * 4 // 5])
    small = np.asarray(Image.fromarray(above_subtitles).resize((SIDE, SIDE), Image.Resampling.BOX), np.float64)
    return int.from_bytes(np.packbits(COSINES @ small @ COSINES.T > 0).tobytes())


def copies(hashes: Mapping[str, Sequence[int]]) -> list[tuple[str, str]]:
    """Pairs of videos, of which the second shows much of the first."""
    names = sorted(hashes)
    counts = np.array([len(hashes[name]) for name in names], np.int64)
    owners = np.repeat(np.arange(len(names)), counts)
    values = np.array([value for name in names for value in hashes[name]], np.uint64)
    # Each is a picture, and another video that has one like it.
    pictures, others = np.divmod(np.unique(_matches(values, owners, len(names))), max(len(names), 1))
    pairs, shared = np.unique(np.stack((owners[pictures], others), 1), axis=0, return_counts=True)
    return [(names[one], names[other]) for one, other in pairs[shared >= LEAST_SHARE * counts[pairs[:, 0]]].tolist()]


def families(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each video that has a near-duplicate, the first name among those that it is linked to."""
    heads: dict[str, str] = {}

    def head(video: str) -> str:
        while heads.setdefault(video, video) != video:
            heads[video] = video = heads[heads[video]]
        return video

    for one, other in pairs:
        low, high = sorted((head(one), head(other)))
        heads[high] = low
    return {video: head(video) for video in list(heads)}


def _matches(values: NDArray[np.uint64], owners: NDArray[np.int64], videos: int) -> NDArray[np.int64]:
    """Like hashes share their leading bits under some rotation, so sorting finds them without comparing all pairs."""
    found = [np.zeros(0, np.int64)]
    for bits in range(0, 64, 4):
        order = np.argsort(values << np.uint64(bits) | values >> np.uint64(-bits % 64), kind="stable")
        for gap in range(1, NEIGHBOURS + 1):
            a, b = order[:-gap], order[gap:]
            alike = (np.bitwise_count(values[a] ^ values[b]) <= MOST_BITS) & (owners[a] != owners[b])
            found += [a[alike] * videos + owners[b[alike]], b[alike] * videos + owners[a[alike]]]
        found = [np.unique(np.concatenate(found))]
    return found[0]
