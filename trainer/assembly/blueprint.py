"""What a config describes, worked out once and before anything is built: classes, sizes and needs."""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

from models.backbone import Backbone, Sizes, as_backbone
from models.family import Family
from models.schedule import Schedule
from trainer.assembly.components import Part, code_digest, find_class, is_bundled, require_sane, resolve
from trainer.bank.corpus import LATENTS
from trainer.config.checks import batch_faults, exit_groups, require_whole, schedule_of
from trainer.config.keys import matches
from trainer.config.schema import Config, Other, Rates
from trainer.config.stages import Programme
from trainer.errors import UserError
from trainer.networks.conditions import CONTROLS
from trainer.update.batch_plan import BatchPlan
from trainer.update.objective import Objective, VideoObjective
from trainer.update.optimizers import Optimizer

WEIGHT = "weight"
STRIDES = ("time_stride", "space_stride")


@dataclass(frozen=True)
class Geometry:
    frames: int  # latent frames, rows and columns of a clip
    rows: int
    columns: int
    time_stride: int
    chunk_frames: int

    @property
    def size(self) -> tuple[int, int, int]:
        return self.frames, self.rows, self.columns

    @property
    def chunks(self) -> int:
        return self.frames // self.chunk_frames

    @property
    def boundaries(self) -> list[int]:
        """The changes between pixel frames that cross from one chunk to the next."""
        return [(start - 1) * self.time_stride for start in range(self.chunk_frames, self.frames, self.chunk_frames)]

    def last_window(self, frames: int | None) -> int:
        """The latent frame, at a chunk's start, where the last window of a video of `frames` begins."""
        spare = (frames - 1) // self.time_stride + 1 - self.frames if frames else 0
        return max(0, spare - spare % self.chunk_frames)


class Blueprint:
    """Each member raises its own fault when first asked for, so that a check can list them all."""

    def __init__(self, config: Config) -> None:
        self.config, self.components = config, config.components
        self._parts: dict[str, Part] = {}

    def part(self, key: str) -> Part:
        if key not in self._parts:
            self._parts[key] = resolve(key, self.components[key].target, self.components[key].arguments)
        return self._parts[key]

    def build(self, key: str) -> Any:
        return self.part(key).build()

    def checks(self, builds: Sequence[str] = ("*",), ranks: int = 1) -> Iterator[Callable[[], object]]:
        """So that a slip in the last model's settings does not wait for the first to load."""
        yield from (partial(self.part, key) for key in self.components if matches(key, builds))
        yield from (lambda: self.generator, lambda: self.geometry, lambda: self.schedule)
        if "*" in builds:
            yield from (partial(self.build, "loss"), partial(self._require_trainable, ranks))
            yield lambda: [optimizer_of(stage.rates_key, stage.rates) for stage in Programme.of(self.config).stages]

    def verify(self, builds: Sequence[str] = ("*",), ranks: int = 1) -> Self:
        for check in self.checks(builds, ranks):
            check()
        return self

    @cached_property
    def generator(self) -> type[Backbone]:
        """Its class. Its arguments come from its weights."""
        settings = self.config.generator
        cls = as_backbone(find_class("generator", settings.target))
        if issubclass(cls, Family) != bool(self.config.pretrained):
            raise UserError(f"pretrained= and a family's class need each other, but the student is {settings.target}.")
        if not cls.is_causal:
            require_whole(self.config)
        elif self.config.memory.keep_graph:
            raise UserError("memory.keep_graph needs a student that denoises a whole video at once. Leave it out.")
        if is_bundled(settings.target):
            require_sane("generator.architecture", settings.architecture)
        if self.config.picture.share and not cls.takes_frame_timesteps:
            raise UserError(
                f"picture.share needs a timestep for each frame. Once {cls.__name__} accepts [batch, frames] "
                "timesteps, give it `takes_frame_timesteps = True`."
            )
        if self.config.batch.one_pass and not cls.takes_many_chunks:
            raise UserError(f"{cls.__name__} takes one chunk a call. Set batch.one_pass=false.")
        taken = inspect.signature(cls.forward).parameters
        if not any(one.kind is one.VAR_KEYWORD for one in taken.values()) and (
            lost := self.config.input.keys() - taken
        ):
            raise UserError(f"input.{min(lost)} needs a generator whose `forward` takes it. {cls.__name__}'s does not.")
        if self.config.controls.use is True and (CONTROLS not in taken or CONTROLS in self.config.input):
            raise UserError(
                f"controls.use=true needs a generator whose `forward` takes `controls`, unlike {settings.target}."
            )
        return cls

    @property
    def takes_controls(self) -> bool:
        return CONTROLS in inspect.signature(self.generator.forward).parameters and CONTROLS not in self.config.input

    @property
    def control_width(self) -> int:
        """The numbers that steer one latent frame."""
        return len(signals) * self.geometry.time_stride if (signals := self.config.controls.signals) else 0

    @property
    def architecture(self) -> dict[str, Any]:
        """Of a generator that starts from nothing."""
        return self.config.generator.architecture | ({CONTROLS: self.control_width} if self.control_width else {})

    @property
    def family(self) -> type[Family] | None:
        """Of the pipeline that the student comes from, if it does."""
        return self.generator if issubclass(self.generator, Family) else None

    @property
    def sizes(self) -> Sizes:
        """By the settings, for work without weights."""
        return self.generator.sizes(self.architecture)

    @property
    def strides(self) -> tuple[int, int]:
        """Of the codec, in time and in space. Its arguments say them, or else its class."""
        codec = self.part("codec")
        time, space = (codec.arguments.get(name) or getattr(codec.cls, name) for name in STRIDES)
        return time, space

    @cached_property
    def schedule(self) -> Schedule:
        try:
            return self.generator.schedule(self.architecture, schedule_of(self.config), self.geometry.size)
        except ValueError as error:
            raise UserError(f"{error}.") from error

    @cached_property
    def geometry(self) -> Geometry:
        video, (time, space) = self.config.video, self.strides
        frames = 1 + (video.frames - 1) // time
        chunk = self.config.sampler.chunk_frames if self.generator.is_causal else frames
        if (video.frames - 1) % time and not self.generator.is_causal:
            raise UserError(f"video.frames={video.frames} must be 1 more than a multiple of {time} for this codec.")
        if (video.frames - 1) % time or frames % chunk:
            valid = [1 + (chunk * count - 1) * time for count in (max(1, frames // chunk), max(1, frames // chunk) + 1)]
            raise UserError(
                f"video.frames={video.frames} is not a whole number of chunks of {chunk} latent frames. "
                f"Use {valid[0]} or {valid[1]}."
            )
        if video.height % space or video.width % space:
            raise UserError(f"video.height and video.width must be multiples of {space} for this codec.")
        return Geometry(frames, video.height // space, video.width // space, time, chunk)

    @cached_property
    def objectives(self) -> dict[str, Part]:
        """Those that some stage trains on."""
        parts = {}
        for name, spec in Programme.of(self.config).objectives.items():
            cls, arguments = find_class(spec.key, spec.component.target), spec.component.arguments
            if not issubclass(cls, Objective):
                raise UserError(f"{spec.key}._target_ must be a subclass of trainer.update.objective.Objective.")
            if WEIGHT in spec.component.model_dump(exclude_none=True) and WEIGHT in inspect.signature(cls).parameters:
                arguments[WEIGHT] = spec.weight  # the class applies it itself
            parts[name] = resolve(spec.key, spec.component.target, arguments, 1)
        return parts

    @cached_property
    def makes_videos(self) -> bool:
        """Whether some update generates videos to score."""
        return any(issubclass(part.cls, VideoObjective) for part in self.objectives.values())

    def needs(self, without: Collection[str] = ()) -> set[str]:
        """The bank's entries that training reads, beside the MMD's."""
        parts = (part for name, part in self.objectives.items() if name not in without)
        return {entry for part in parts for entry in part.cls.needs(**part.arguments)} | (
            {LATENTS} if self.config.picture.share or self.config.controls.signals else set()
        )

    def texts(self) -> set[str]:
        return {text for part in self.objectives.values() for text in part.cls.texts(**part.arguments)}

    def other_generators(self) -> dict[str, Other]:
        """By key, those with weights of their own that objectives name."""
        named = {f"{p.key}.{name}": value for p in self.objectives.values() for name, value in p.arguments.items()}
        return {key: value for key, value in named.items() if isinstance(value, Other) and value.model}

    def _require_trainable(self, ranks: int) -> None:
        for part in self.objectives.values():
            try:
                part.cls.check(ranks, **part.arguments)
            except ValueError as error:
                raise UserError(f"{part.key}.{error}.") from error
        for fault in batch_faults(self.config, ranks) if self.makes_videos else ():
            raise UserError(fault)
        if self.family and not self.family.reads_text and self.config.data.prompts:
            raise UserError(f"{self.config.pretrained} reads no text, so data.prompts would do nothing. Leave it out.")
        if self.config.data.prompts and not self.makes_videos and not self.config.asks_for_samples:
            raise UserError("With loss.enabled=false no video is made from data.prompts. Leave one of the two out.")

    @cached_property
    def plan(self) -> BatchPlan:
        config, batch, chunks = self.config, self.config.batch, self.geometry.chunks
        places = 1 + self.geometry.last_window(config.long.frames) // self.geometry.chunk_frames
        subset = (min(batch.chunks, chunks), chunks) if batch.chunks else None
        sizes = (batch.population, batch.gradient, exit_groups(config), self.schedule.exits)
        return BatchPlan(config.seed, *sizes, places, subset, config.loss.by_exit)

    def code_digests(self, builds: Sequence[str] = ("*",)) -> dict[str, str]:
        """Of the user's own classes."""
        config = self.config
        targets = {key: one.target for key, one in self.components.items()} | {"generator": config.generator.target}
        if "*" in builds:
            targets |= {stage.rates_key: stage.rates.target for stage in Programme.of(config).stages}
            targets |= {f"objective.{name}": one.target for name, one in config.objective.items()}
        own = {key: target for key, target in targets.items() if matches(key, builds) and not is_bundled(target)}
        return {f"{key}.code": code_digest(key, target) for key, target in own.items()}


def optimizer_of(key: str, rates: Rates) -> Any:
    if not issubclass(find_class(key, rates.target), Optimizer):
        raise UserError(
            f"{key}._target_={rates.target} lacks `new_moments` and `step`. torch's own optimizers cannot "
            "be resharded here: choose optimizer=adamw or muon, or follow trainer.update.optimizers.Optimizer."
        )
    return resolve(key, rates.target, rates.arguments).build()
