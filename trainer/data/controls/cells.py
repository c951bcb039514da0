"""From rows as people write them, numbers or named keys, to one table of numbers."""

import math
import numbers
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from trainer.data.controls.poses import MOTIONS, Rows, is_matrices, motion_of
from trainer.data.listing.tables import folded, listed

MOST_CONTROLS, MOST_ROWS, LONGEST_NAME = 256, 2_000_000, 64
UNNAMED = "control"
COUNTERS = ("frame", "frame_index", "frame_id", "frame_number", "index", "step", "unnamed:_0", "")
CLOCKS = ("t", "time", "time_s", "time_ms", "timestamp", "seconds")
TRUTHS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
NOTHING = ("none", "noop", "no-op", "-")
GAPS = ("", "na", "n/a", "#n/a", "null")

Cell = float | frozenset[str] | None


@dataclass(frozen=True)
class Recorded:
    """Row t acts between frames t and t + 1."""

    names: tuple[str, ...]
    rows: Rows
    keys: frozenset[str] = frozenset()  # the names that were written in cells
    omits: bool = False  # a key that it does not name was never pressed
    is_pose: bool = False  # then there is exactly one row fewer than frames

    @property
    def is_unnamed(self) -> bool:
        return not self.omits and self.names == numbered(UNNAMED, len(self.names))


def numbered(name: str, count: int) -> tuple[str, ...]:
    return tuple(f"{name} {place + 1}" for place in range(count))


def from_array(array: Any, is_pose: bool = False) -> Recorded:
    """A ValueError says what is wrong with it, here and in `from_rows`."""
    array = array[:, None] if array.ndim == 1 else array
    is_pose = is_pose or is_matrices(array)
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError("it holds no numbers")
    if not (is_matrices(array) or (array.shape[1:] == (7,) if is_pose else array.ndim == 2)):
        wanted = "[frames, 4, 4] or [frames, 7]" if is_pose else "[frames, numbers]"
        raise ValueError(f"its shape is {list(array.shape)}, not {wanted}")
    _require_small(len(array), array.shape[1])
    rows = np.array(array, np.float64)
    if (wrong := ~(np.abs(rows) < 1e30).reshape(len(rows), -1).all(1)).any():
        raise ValueError(f"row {wrong.argmax() + 1} is not finite")
    return (
        Recorded(MOTIONS, motion_of(rows), is_pose=True) if is_pose else Recorded(numbered(UNNAMED, len(rows[0])), rows)
    )


def from_rows(rows: Iterable[Any], omits: bool = True) -> Recorded:
    """Each row is numbers, names of keys, or an object of those. With `omits`, an object may leave out a key."""
    columns, count, has_objects = defaultdict[str, dict[int, Cell]](dict), 0, False
    for count, row in enumerate(rows, 1):
        has_objects |= isinstance(row, Mapping)
        for name, cell in _cells(row if isinstance(row, Mapping) else {UNNAMED: row}):
            columns[name][count - 1] = cell
        _require_small(count, len(columns))
    if not count:
        raise ValueError("it has no rows")
    dense, pressed, has_keys = {}, defaultdict[str, list[int]](list), False
    for name, cells in columns.items():
        if folded(name) in CLOCKS:
            continue
        if _holds_keys(name, cells):
            has_keys = True
            for row, cell in cells.items():
                for key in [f"{cell:g}"] if isinstance(cell, float) else cell or ():
                    pressed[key].append(row)
            continue
        values = _numbers(name, cells, count, omits)
        if folded(name) not in COUNTERS:
            dense[name] = values
        elif (wrong := np.diff(values) != 1).any():
            raise ValueError(f"its {name or 'index'} skips at row {wrong.argmax() + 2}; give one row for each frame")
    _require_small(count, len(dense) + len(pressed))
    table = dense | {
        key: np.bincount(pressed[key], minlength=count).astype(float).clip(0, 1) for key in sorted(pressed)
    }
    if long := [name for name in table if len(name) > LONGEST_NAME]:
        raise ValueError(f"the name '{long[0][:20]}...' is over {LONGEST_NAME} characters")
    if not table and columns and not has_keys:
        raise ValueError("it has only times")
    whole = np.array(list(table.values())).reshape(len(table), count).T
    return Recorded(tuple(table), whole, frozenset(pressed), has_keys or (omits and has_objects))


def _require_small(rows: int, controls: int) -> None:
    if rows > MOST_ROWS or controls > MOST_CONTROLS:
        raise ValueError(f"it is past the limit of {MOST_ROWS:,} rows of {MOST_CONTROLS} controls")


def _cells(row: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Cell]]:
    for key, given in row.items():
        name, value = prefix + " ".join(str(key).split()), listed(given.tolist() if hasattr(given, "tolist") else given)
        if isinstance(value, Mapping):
            yield from _cells(value, f"{name}.")
        elif not isinstance(value, list | tuple | set | frozenset):
            yield name, parsed(value)
        elif any(isinstance(one, list | tuple | Mapping) for one in value):
            raise ValueError(f"its {name} holds lists within lists; save poses as .npy")
        elif value and not any(isinstance(parsed(one), frozenset) for one in value):
            yield from zip(numbered(name, len(value)), map(parsed, value), strict=True)
        else:
            yield name, frozenset(str(one).strip().casefold() for one in value) - {"", *NOTHING}


def parsed(value: Any) -> Cell:
    if isinstance(value, numbers.Real | np.bool_):
        return float(value)
    if (text := "" if value is None else str(value).strip().casefold().replace("\u2212", "-")) in GAPS:
        return None
    try:
        return TRUTHS[text] if text in TRUTHS else float(text)
    except ValueError:
        return frozenset(re.split(r"[\s+,;|]+", text)) - {"", *NOTHING}


def _holds_keys(name: str, cells: Mapping[int, Cell]) -> bool:
    """A few digits among words are keys too. A few words among numbers are slips."""
    words = [row for row, cell in cells.items() if isinstance(cell, frozenset)]
    count = sum(isinstance(cell, float) for cell in cells.values())
    is_garbled = any(re.match(r"[-.]?\d.", key) for row in words for key in cells[row] or ())  # type: ignore[union-attr]
    if words and (count > len(words) or is_garbled):
        raise ValueError(f"its {name} in row {words[0] + 1} is neither a number nor the name of a key")
    return bool(words) or not count


def _numbers(name: str, cells: Mapping[int, Cell], count: int, omits: bool) -> Rows:
    gap = 0.0 if omits and set(cells.values()) <= {0.0, 1.0} else math.nan
    values = np.array([cells.get(row, gap) for row in range(count)], np.float64)
    if (wrong := ~(np.abs(values) < 1e30)).any():
        raise ValueError(f"its {name} in row {wrong.argmax() + 1} is missing or not finite")
    return values
