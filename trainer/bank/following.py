"""The controls, rate, shape and defaults that a new run takes from its footage."""

import functools
import logging
import statistics
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from models.hub import RANDOM
from trainer.bank.folder import Bank
from trainer.bank.intake import list_videos, paths_of, require_present, uses_bank_alone
from trainer.bank.steering import found_signals
from trainer.bank.tracks import stored_signals
from trainer.config.keys import flattened, matches
from trainer.config.schema import Config, Signal
from trainer.data.listing.account import CaptionedFile
from trainer.data.video.decoding import UnusableError
from trainer.data.video.reading import followed_rate, shown_size

log = logging.getLogger(__name__)

SAMPLE = 64  # files
FEW_CAPTIONS = 32
PATCH = "generator.architecture.patch_size"
WIDEST = 2.0  # times the shorter side


class Inventory:
    """The user's videos, listed once for all that follows from them."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._listed = functools.cache(lambda path: list_videos(config, path, False).sources)

    @functools.cached_property
    def bank(self) -> Bank:
        return Bank(Path(self.config.data.cache))

    def videos(self, with_all_paths: bool = False) -> list[CaptionedFile]:
        """Those of `data.path` or `data.mix`. All paths are also those for validation, and rendered ones."""
        config = self.config
        if not (config.data.sets or with_all_paths):
            return []
        require_present(config)
        with self.bank.locked():
            paths = paths_of(config, self.bank) if with_all_paths else [Path(one.path) for one in config.data.sets]
            return [one for path in paths for one in self._listed(path)]


def controls_in(config: Config, inventory: Inventory, time_stride: int) -> list[Signal] | None:
    data, bank = config.data, inventory.bank
    if uses_bank_alone(config, bank):
        return stored_signals(bank)
    if not (data.sets or data.islands):
        return None
    sources = inventory.videos(with_all_paths=True)
    return found_signals(sources, time_stride) if any(one.controls for one in sources) else None


def with_defaults(config: Config, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """Those of these settings that the user did not choose, and the keys that follow them."""
    own = {key: value for key, value in flattened(wanted).items() if not matches(key, config.origin.chosen)}
    own |= {key: own[source] for key, source in config.origin.links if source in own}
    known = flattened(config.plain())
    return {key: value for key, value in own.items() if key in known}


def for_variety(config: Config, inventory: Inventory) -> dict[str, Any]:
    """The settings to change where there are too many scenes for a small student to recall."""
    data, bank = config.data, inventory.bank
    if not data.when_varied or config.generator.checkpoint != RANDOM:
        return {}
    if uses_bank_alone(config, bank):
        captions = {clip.caption for clip in bank.clips()}
    else:
        captions = {one.caption for one in inventory.videos()}
    if len(captions) <= FEW_CAPTIONS:
        return {}
    log.info("The clips have %d captions, so the defaults in data.when_varied hold.", len(captions))
    return with_defaults(config, data.when_varied)


def followed(config: Config, inventory: Inventory) -> dict[str, Any]:
    """The settings to change. None of them is one that the user chose."""
    data, video, chosen = config.data, config.video, config.origin.chosen
    follows_rate = data.frame_rate == "follow" and not matches("video.fps", chosen)
    is_free = not any(matches(key, chosen) for key in ("video.height", "video.width", PATCH))
    follows_shape = data.follow_shape and is_free and video.height == video.width
    if not (follows_rate or follows_shape) or not (found := _rates_and_aspects(config, inventory)):
        return {}
    changes: dict[str, Any] = {}
    if follows_rate and (rate := _slowest([rate for rate, _ in found])) != video.fps:
        log.info("video.fps follows the footage: %.4g frames a second.", rate)
        changes["video.fps"] = rate
    if follows_shape and config.generator.checkpoint == RANDOM:
        changes |= _stretched(config, statistics.median(aspect for _, aspect in found))
    return changes


def _slowest(rates: list[float]) -> float:
    """But for odd files: at the rate of one that is far slower than the rest, their shots would be too short."""
    usual = statistics.median_high(rates)
    return sorted(rate for rate in rates if rate >= usual / 2)[len(rates) // 20]


def _stretched(config: Config, aspect: float) -> dict[str, Any]:
    """The patches stretch with the picture, so the student has as many tokens as on a square."""
    side, patch = config.video.height, list(config.generator.architecture.get("patch_size", (1, 1, 1)))
    axis, key = (2, "video.width") if aspect > 1 else (1, "video.height")
    longer = round(patch[axis] * min(max(aspect, 1 / aspect), WIDEST))
    if longer == patch[axis]:
        return {}
    length, patch[axis] = side * longer // patch[axis], longer
    log.info("%s follows the footage: %d pixels.", key, length)
    return {key: length, PATCH: patch}


def _rates_and_aspects(config: Config, inventory: Inventory) -> list[tuple[float, float]]:
    data, video, bank = config.data, config.video, inventory.bank
    if uses_bank_alone(config, bank):
        return [(one["fps"], one["width"] / one["height"]) for one in bank.videos()]
    files, found = sorted({one.path for one in inventory.videos()}), []
    for file in map(Path, files[:: -(-len(files) // SAMPLE) or 1]):
        with suppress(UnusableError):
            rows, columns = shown_size(file)
            found.append((followed_rate(file, video, data.picture_rate or video.fps), columns / rows))
    return found
