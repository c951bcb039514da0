"""The types and ranges of the training settings. conf/ holds their defaults and meanings."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _no_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


# docs/training.md lists these limits.
LARGEST = 10**7
MOST_VIDEOS = 16_384  # in anything that compares all pairs

Number = Annotated[float, BeforeValidator(_no_flag)]
Count = Annotated[int, Field(gt=0, le=LARGEST, strict=True)]
Natural = Annotated[int, Field(ge=0, le=LARGEST, strict=True)]
Seed = Annotated[int, Field(ge=0, strict=True)]
Videos = Annotated[int, Field(gt=0, le=MOST_VIDEOS, strict=True)]
Positive = Annotated[Number, Field(gt=0, le=1e9)]
NonNegative = Annotated[Number, Field(ge=0, le=1e9)]
Width = Annotated[Number, Field(ge=1e-6, le=1e6)]
Length = Annotated[int, Field(ge=2, le=100_000, strict=True)]
Fraction = Annotated[Number, Field(ge=0, lt=1)]
Location = Annotated[str, Field(min_length=1)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Precision = Literal["fp32", "bf16", "fp64"]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, serialize_by_alias=True
    )


class Component(Settings):
    """A class and its arguments, which the builder checks against the class's signature."""

    model_config = ConfigDict(extra="allow")
    target: str = Field(alias="_target_")

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class RunSettings(Settings):
    dir: str
    threads: Annotated[Count, Field(le=1024)] | None
    time_limit_minutes: Positive | None
    allow_changes: bool | Names


class Video(Settings):
    frames: Annotated[int, Field(ge=2, le=10_000)]
    height: Annotated[int, Field(ge=8, le=8192)]
    width: Annotated[int, Field(ge=8, le=8192)]
    fps: Annotated[Positive, Field(le=1000)]


class MixPart(Settings):
    path: Location
    weight: Annotated[Positive, Field(ge=1e-6)] = 1.0


class CaptionerSettings(Settings):
    enabled: bool
    model: Location
    frames: Annotated[Count, Field(le=64)]
    instruction: str
    max_tokens: Annotated[Count, Field(le=2048)]


class Data(Settings):
    path: Location | None
    mix: Annotated[list[MixPart], Field(min_length=1, max_length=1000)] | None
    curate: bool
    bounce: bool
    prompts: Location | None
    validation: Location | None
    cache: str
    shapes: Annotated[Count, Field(le=1_000_000)] | None
    root: Location | None
    video_column: str | None
    caption_column: str | None
    default_caption: str | None
    clips_per_video: Count
    held_out: Annotated[float, Field(gt=0, lt=1)]
    feature_dtype: Literal["float32", "bfloat16"]
    workers: Annotated[Count, Field(le=1024)] | None
    memory_limit_gb: Positive
    verify: bool

    @model_validator(mode="after")
    def _one_source(self) -> "Data":
        if self.mix and (self.path or self.validation):
            raise ValueError("data.mix takes the place of data.path and data.validation; list every set in it")
        return self

    @property
    def sets(self) -> list[MixPart]:
        """The user's clips. None are named for the demo's shapes, or for a bank that is used as it stands."""
        return self.mix or ([MixPart(path=self.path)] if self.path else [])


class GeneratorSettings(Settings):
    target: str = Field(alias="_target_")
    checkpoint: Location
    key: str | None
    architecture: dict[str, Any]


class Sampler(Settings):
    levels: tuple[float, ...]
    first_chunk_levels: tuple[float, ...] | None
    shift: Positive
    chunk_frames: Count
    window: Count | None
    sink: Natural
    span: Count | None
    context_sigma: Fraction
    refine: bool


class Lora(Settings):
    rank: Annotated[Count, Field(le=8192)] | None
    alpha: Positive | None
    targets: Annotated[Names, Field(min_length=1)]

    @property
    def scale(self) -> float:
        return self.alpha / self.rank if self.alpha and self.rank else 1.0


class CodecSettings(Component):
    training_decoder: Component | None = None


class EncoderSettings(Component):
    weight: NonNegative | list[NonNegative] = 1.0
    landmarks: Videos | None = None
    bandwidth: Width | None = None  # in place of loss.bandwidth
    optional: bool | None = None  # for a judge: go on without it, with a warning, if it cannot be had


class RewardSettings(Component):
    weight: NonNegative = 1.0


class Loss(Component):
    enabled: bool
    by_exit: bool
    monte_carlo_share: Annotated[Number, Field(ge=0, le=1)] | Literal["auto"]
    references: Literal["matched", "independent"]
    landmarks: Videos | None
    kernel: Literal["gaussian", "laplace", "energy"]
    bandwidth: Width
    bandwidth_multiples: Annotated[tuple[Width, ...], Field(min_length=1)]
    prompt_aware: bool
    prompt_bandwidth: Width


class ContinuationSettings(Settings):
    space: str | None
    clips: Videos
    levels: Literal["schedule", "uniform"]


class PictureSettings(Settings):
    share: Annotated[Number, Field(ge=0, le=1)]


class Long(Settings):
    frames: Length | None


class Train(Settings):
    updates: Natural | None
    parameters: Annotated[Names, Field(min_length=1)] | None
    anchor: NonNegative
    max_skips: Natural
    drift_tolerance: Positive | None


class Rates(Component):
    """An optimizer, and the rate and clipping that the trainer gives it."""

    lr: NonNegative
    final_lr: NonNegative | None
    schedule: Literal["cosine", "linear", "constant"]
    warmup: Natural
    horizon: Count
    clip: Positive | None


class Adapt(Settings):
    when: Literal["never", "auto", "always"]
    reach: NonNegative
    updates: Count
    clips: Videos
    levels: Literal["schedule", "uniform"]
    eval_every: Natural
    optimizer: Rates


class Batch(Settings):
    population: Annotated[Videos, Field(ge=2)]
    gradient: Count
    reference: Annotated[Natural, Field(le=MOST_VIDEOS)] | None
    exit_groups: Count | None
    chunks: Count | None
    immediate: bool
    micro: Count
    micro_replay: Count | None
    micro_decode: Count | None
    micro_encode: Count | None

    @property
    def reference_rows(self) -> int:
        return self.gradient if self.reference is None else self.reference

    @property
    def replay_rows(self) -> int:
        return self.micro_replay or self.micro

    @property
    def decode_rows(self) -> int:
        return self.micro_decode or self.micro

    @property
    def encode_rows(self) -> int:
        return self.micro_encode or self.decode_rows


class EmaSettings(Settings):
    decay: Fraction
    start: Natural


class Eval(Settings):
    every: Natural
    videos: Annotated[Videos, Field(ge=4)]
    frames: Length | None
    previews: Natural
    prompts: Location | None
    seed: Seed
    weights: Literal["raw", "ema"]
    metric: str
    patience: Count | None


class CheckpointSettings(Settings):
    every: Natural
    keep: Count


class Precisions(Settings):
    generator: Precision
    codec: Precision
    encoders: Precision


class Memory(Settings):
    activation_checkpointing: bool
    keep_pixels: bool
    offload: list[Literal["kept", "landmarks", "ema", "optimizer", "frozen"]]


class Fsdp(Settings):
    keep_gathered: bool
    reduce_once: bool
    replicas: Count


class Diagnostics(Settings):
    every: Natural
    videos: Annotated[Videos, Field(ge=2)]


class Wandb(Settings):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: str
    entity: str | None
    group: str | None
    name: str | None
    tags: Names
    upload_best: bool


class Config(Settings):
    seed: Seed
    run: RunSettings
    video: Video
    data: Data
    captioner: CaptionerSettings
    generator: GeneratorSettings
    sampler: Sampler
    lora: Lora
    codec: CodecSettings
    text_encoder: Component
    prompt_encoder: Component
    encoder: Annotated[dict[str, EncoderSettings], Field(min_length=1)]
    judge: dict[str, EncoderSettings] = {}
    reward: dict[str, RewardSettings] = {}
    loss: Loss
    adapt: Adapt
    picture: PictureSettings
    long: Long
    continuation: ContinuationSettings
    train: Train
    optimizer: Rates
    batch: Batch
    ema: EmaSettings
    eval: Eval
    checkpoint: CheckpointSettings
    precision: Precisions
    memory: Memory
    fsdp: Fsdp
    compile: bool
    diagnostics: Diagnostics
    wandb: Wandb

    @property
    def makes_videos(self) -> bool:
        """Whether an update generates videos to score."""
        return self.loss.enabled or any(reward.weight for reward in self.reward.values())

    @property
    def needs_latents(self) -> bool:
        return self.continuation.space is not None or self.adapt.when != "never" or self.picture.share > 0

    def last_update(self, adaptation: int) -> int:
        """For a run whose first `adaptation` updates adapt."""
        return adaptation + self.optimizer.horizon if self.train.updates is None else self.train.updates

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
