"""The one look at a new run's pipeline and clips, from which its recipe and some defaults follow. It writes no bank."""

import math
import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from models.family import Family, family_of
from models.hub import RANDOM
from models.pipeline import PipelineFiles
from models.weights.read import read_settings
from trainer.assembly.blueprint import Blueprint
from trainer.assembly.components import find_class, is_bundled
from trainer.bank.folder import Bank
from trainer.bank.intake import holds_own_clips, list_videos, local_path
from trainer.bank.steering import Found, found_signals
from trainer.bank.tracks import stored_signals
from trainer.config.compose import validated
from trainer.config.facts import PREDICTED_FRAMES, Facts
from trainer.config.keys import section
from trainer.config.overrides import key_of
from trainer.config.schema import Config, Controls, Signal
from trainer.data import islands
from trainer.data.controls.signals import key_signal
from trainer.data.listing.account import CaptionedFile
from trainer.data.video.decoding import UnusableError
from trainer.data.video.reading import measured_rate, shown_size
from trainer.data.video.variety import Variety, variety_of
from trainer.errors import UserError

SAMPLE = 64  # files whose rate and shape are read


def facts_of_pipeline(draft: Config) -> Facts:
    """A family of the user's own comes with a recipe that names it."""
    family = find_class("generator", draft.generator.target)
    if not issubclass(family, Family):
        raise UserError("pretrained= brings its own student and experiment. Leave out experiment= and generator=.")
    files, recipe = PipelineFiles(draft.pretrained or ""), None
    if is_bundled(draft.generator.target):
        recipe, family = family_of(files)
        if any(key_of(choice) == "recipe" for choice in draft.origin.choices or ()) and draft.origin.recipe != recipe:
            raise UserError(f"{files.name} is of the family {recipe}. Leave out recipe=.")
    found = family.found_in(files)
    if trained := files.trained_architecture(family.part):
        found["generator.architecture"] = trained
    clips = Facts() if family.makes_pictures else facts_of_clips(draft)
    return replace(clips, family=recipe, of_the_pipeline=found)


def facts_of_clips(draft: Config) -> Facts:
    """Clips that are absent give none, so that a run can be planned elsewhere. Training refuses them later."""
    data, bank = draft.data, Bank(Path(draft.data.cache))
    blueprint = Blueprint(draft)
    # A generator of the user's that takes no controls may read the same files through an input of its own.
    is_steerable = draft.controls.use is not False and blueprint.takes_controls
    per_second: list[str] = []
    if data.sets:
        try:
            paths = [local_path(draft, part.path) for part in data.sets]
        except UserError:
            return Facts(are_own=True)
        if not all(path.exists() for path in paths):
            return Facts(are_own=True)
        videos = [one for path in paths for one in list_videos(draft, path, is_steerable).sources]
        found = _signals_in(blueprint, videos) if is_steerable else None
        signals, per_second = found or (None, [])
        rates, aspects = _rates_and_aspects(draft, videos)
        has_choice = draft.origin.recipe == "recall"
        variety = variety_of(videos, PREDICTED_FRAMES, bool(signals)) if has_choice else Variety()
    elif holds_own_clips(draft, bank):
        signals = stored_signals(bank) if is_steerable else None
        rates = [(one["fps"], draft.video.frames) for one in bank.videos()]
        aspects = [one["width"] / one["height"] for one in bank.videos()]
        variety = Variety(is_predictable={one["frames"] for one in bank.videos()} == {PREDICTED_FRAMES})
    else:
        keys = [key_signal(name) for name in islands.KEYS] if data.islands and is_steerable else None
        return _with_signals(Facts(), draft, keys, [])
    aspect = statistics.median(aspects) if aspects else None
    facts = Facts(True, variety.is_predictable, variety.is_described, rates=rates, aspect=aspect)
    return _with_signals(facts, draft, signals, per_second)


def _signals_in(blueprint: Blueprint, videos: Sequence[CaptionedFile]) -> Found | None:
    config = blueprint.config
    if config.data.validation:
        held_out = list_videos(config, local_path(config, config.data.validation), with_controls=True)
        videos = [*videos, *held_out.sources]
    if not any(one.controls for one in videos):
        return None
    rates: dict[str, float] = {}

    def rate_of(path: str) -> float:
        """Only a sample is opened, since the rates just scale the controls."""
        if path not in rates and len(rates) < SAMPLE:
            with suppress(UnusableError):
                rates[path] = measured_rate(Path(path), config.video, config.data.picture_rate)[0]
        return rates.get(path, statistics.median(rates.values() or [config.video.fps]))

    return found_signals(videos, blueprint.strides[0], rate_of)


def _with_signals(facts: Facts, draft: Config, signals: list[Signal] | None, per_second: list[str]) -> Facts:
    """Weights that know controls keep their order and scale."""
    if signals is None:
        return facts
    stored = {} if draft.generator.checkpoint == RANDOM else read_settings(draft.generator.checkpoint)
    if known := validated(Controls, section(stored, "config.controls")).signals:
        signals, per_second = known, []
    return replace(facts, signals=[one.model_dump() for one in signals], per_second=per_second)


def _rates_and_aspects(draft: Config, videos: Sequence[CaptionedFile]) -> tuple[list[tuple[float, int]], list[float]]:
    rates: list[tuple[float, int]] = []
    aspects: list[float] = []
    if draft.data.frame_rate != "follow" and not draft.data.follow_shape:
        return rates, aspects
    files = sorted({one.path for one in videos})
    for file in map(Path, files[:: max(1, math.ceil(len(files) / SAMPLE))]):
        with suppress(UnusableError):
            rows, columns = shown_size(file)
            if draft.data.picture_rate or not file.is_dir():  # numbered pictures serve at any rate
                rates.append(measured_rate(file, draft.video, draft.data.picture_rate))
            aspects.append(columns / rows)
    return rates, aspects
