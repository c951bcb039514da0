"""What a first look at the pipeline, the clips and the machine finds, and the recipe and defaults that follow."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from trainer.config.compose import validated
from trainer.config.keys import Settings, Tree, flattened, matches, nested, section
from trainer.config.overrides import key_of
from trainer.config.schema import Config, Video

PATCH = "generator.architecture.patch_size"
# The keys that a family may find in a pipeline's configs.
OF_A_PIPELINE = (
    *("generator.architecture", "codec._target_", "codec.architecture", "codec.time_stride", "codec.space_stride"),
    *("text_encoder.positions", "video.frames", "video.height", "video.width", "video.fps"),
)
PREDICTED_FRAMES, PREDICTED_SIDE = 16, 64  # of the clips of the recipe `prediction`
# Whoever sets one of these is tuning the transformer, its codec or its MMD, which that recipe does not have.
OF_THE_TRANSFORMER = (
    *("generator", "codec", "text_encoder", "encoder", "loss", "long", "lora", "sampler", "dmd"),
    *("video.frames", "objective.frames", "objective.tether"),
)
STEERED_FPS = 24  # a key acts from one frame to the next, so fewer are skipped
WIDEST = 2.0  # times the shorter side


class Sized(Settings):
    """The part of the settings that facts are reckoned with, before the whole has been checked."""

    video: Video


@dataclass(frozen=True)
class Facts:
    are_own: bool = False  # the clips are the user's, and not rendered
    are_predictable: bool = False  # a fixed camera shows something new or steered in each of many recordings
    are_described: bool = False  # and no controls, but their captions, tell what
    signals: list[Tree] | None = None  # of their controls
    per_second: Sequence[str] = ()  # those that are movements, and so await the rate of the frames
    rates: Sequence[tuple[float, int]] = ()  # of some files: frames a second, and at least how many frames it has
    aspect: float | None = None  # of the median picture
    precision: str | None = None  # the fastest for the student, if it trains on a CPU
    ranks: int = 1  # to which a small recipe's batch is rounded up
    population: int | None = None  # as it was rounded for a stored run
    family: str | None = None  # the recipe of the pipeline that `pretrained` names
    of_the_pipeline: Tree = field(default_factory=dict)  # by key

    @classmethod
    def of_a_run(cls, stored: Tree) -> "Facts":
        """A run keeps what it found at its start."""
        flat, recipe = flattened(stored), section(stored, "origin").get("recipe")
        video = validated(Sized, {"video": stored.get("video")}).video
        held = {key: section(stored, key) for key in OF_A_PIPELINE if section(stored, key)}
        return cls(
            family=recipe if stored.get("pretrained") else None,
            of_the_pipeline=held if stored.get("pretrained") else {},
            population=flat.get("batch.population"),
            are_own=recipe != "shapes",
            are_predictable=recipe == "prediction",
            signals=flat.get("controls.signals"),
            rates=[(video.fps, video.frames)],
            aspect=video.width / video.height,
            precision=flat.get("precision.generator"),
        )

    def recipe(self, default: str, flat: Tree) -> tuple[str, str]:
        """The option of conf/recipe/ that takes the place of an experiment's `default`, and why."""
        if self.family:
            return self.family, "that is the family of the pipeline"
        if default == "shapes" and self.are_own:
            return "own_clips", "the clips are your own"
        if default != "recall" or not self.are_own:
            return default, ""
        if not self.are_predictable:
            return default, "prediction needs many recordings from a fixed camera, each with something new or steered"
        if self.are_described:
            return default, "the captions tell what each recording shows, and only its student reads text"
        if _tunes_the_transformer(flat):
            return default, "your settings are for its transformer"
        return (
            "prediction",
            "a fixed camera shows something new or steered in each recording (its student reads no text)",
        )

    def defaults(self, tree: Tree, chosen: Sequence[str]) -> Tree:
        """The values that take the place of the recipe's, in `tree`. None is of a key that the user has `chosen`."""
        found: Tree = {key: value for key, value in self.of_the_pipeline.items() if not matches(key, chosen)}
        flat = flattened(tree)
        video = validated(Sized, {"video": nested(flat | found).get("video")}).video
        if flat.get("run.native_bf16"):
            found["precision.generator"] = self.precision
        if flat.get("data.frame_rate") == "follow" and self.rates:
            is_steered = self.signals and flat.get("origin.recipe") == "recall"
            found["video.fps"] = self._rate(STEERED_FPS if is_steered else video.fps, video.frames)
        fps = video.fps if matches("video.fps", chosen) else found.get("video.fps", video.fps)
        found["controls.signals"] = self.signals and [self._per_frame(signal, fps) for signal in self.signals]
        population = flat.get("batch.population")
        if isinstance(population, int) and ["batch.gradient", "batch.population"] in map(
            list, flat.get("origin.links", ())
        ):
            found["batch.population"] = self.population or population + -population % self.ranks
        is_new_student = flat.get("generator.checkpoint") == "random"
        is_free = not any(matches(key, chosen) for key in ("video.height", "video.width", PATCH))
        if flat.get("data.follow_shape") and is_new_student and is_free and self.aspect:
            found |= _stretched(video, list(flat.get(PATCH, (1, 1, 1))), self.aspect)
        return {key: new for key, new in found.items() if new not in (None, flat.get(key)) and not matches(key, chosen)}

    def _per_frame(self, signal: Tree, fps: float) -> Tree:
        if signal["name"] not in self.per_second:
            return signal
        return signal | {name: signal[name] / fps for name in ("centre", "scale", "low", "high")}

    def _rate(self, wanted: float, frames: int) -> float:
        """Each file gives its every n-th frame, as near to `wanted` as leaves it a whole clip. The slowest decides.

        Odd files do not: at the rate of one that is far slower than the rest, their shots would be too short.
        """
        rates = []
        for rate, count in self.rates:
            step = min(round(rate / wanted), (count - 1) // (frames - 1))
            rates.append(round(rate / max(1, step), 6))
        usual = statistics.median_high(rates)
        return sorted(rate for rate in rates if rate >= usual / 2)[len(rates) // 20]


Look = Callable[[Config], Facts]  # from settings that are right only in where the clips are, and how they are read


def _tunes_the_transformer(flat: Tree) -> bool:
    keys = [*flat["origin.chosen"], *map(key_of, flat["origin.choices"])]
    is_resized = (flat.get("video.height"), flat.get("video.width")) != (PREDICTED_SIDE, PREDICTED_SIDE)
    return is_resized or any(matches(key, OF_THE_TRANSFORMER) for key in keys)


def _stretched(video: Video, patch: list[int], aspect: float) -> Tree:
    """The patches stretch with the picture, so the student has as many tokens as on a square."""
    axis, key = (2, "video.width") if aspect > 1 else (1, "video.height")
    longer = round(patch[axis] * min(max(aspect, 1 / aspect), WIDEST))
    if video.height != video.width or longer == patch[axis]:
        return {}
    length = video.height * longer // patch[axis]
    patch[axis] = longer
    return {key: length, PATCH: patch}
