"""The types of the other commands' settings. conf/<command>.yaml holds their defaults and meanings."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from trainer.config.keys import (
    Count,
    Location,
    Names,
    Natural,
    NonNegative,
    Number,
    Positive,
    Precision,
    Seed,
    Settings,
    Share,
)
from trainer.config.schema import Video

Kind = Literal["initial", "adapted", "last", "ema", "best"]


class FromSource(Settings):
    source: str
    weights: Kind | None
    key: str | None
    adapter: str | None = None
    adapter_strength: Annotated[Number, Field(ge=-100, le=100)] = 1.0


class Generate(FromSource):
    out: str
    prompts: str | None
    controls: str | None = None
    replay: str | None = None
    video: str | None = None
    strength: Share | None = None
    extended_prompts: str | None
    seed: Seed
    samples: Annotated[Count, Field(le=1000)]
    frames: Count | None
    start: str | None
    start_frames: Count | None
    then: Names
    switch_at: Annotated[list[Count], BeforeValidator(lambda at: [at] if isinstance(at, int) else at)] | None
    batch: Annotated[Count, Field(le=256)] | None
    naming: Literal["safe", "vbench"]
    crf: Annotated[int, Field(ge=0, le=51)]


class Serve(FromSource):
    before: str | None
    host: Location
    port: Annotated[Natural, Field(le=65_535)]
    open: bool
    sessions: Annotated[Count, Field(le=256)]
    idle_minutes: Positive


class Export(FromSource):
    out: str
    format: Literal["diffusers", "self_forcing", "adapter", "comfyui", "comfyui_lora"]
    dtype: Literal["float32", "bfloat16", "float16"] | None
    overwrite: bool


class Evaluate(FromSource):
    out: str
    videos: str | None


class Teacher(Settings):
    prompts: str
    out: str
    model: str
    video: Video
    steps: Annotated[Count, Field(le=1000)]
    guidance: NonNegative
    shift: Positive | None
    negative_prompt: str
    precision: Precision
    offload: bool
    seed: Seed
    samples: Annotated[Count, Field(le=1000)]
    crf: Annotated[int, Field(ge=0, le=51)]


class VBench(FromSource):
    out: str
    prompts: str | None
    extended_prompts: str | None
    vbench: str | None
    seed: Seed
    batch: Annotated[Count, Field(le=256)] | None


class Report(Settings):
    source: str


class Check(Settings):
    out: str | None


class GpuCheck(Settings):
    out: str
    size: Literal["full", "small"]
    parts: Names | None
    minutes: Positive


class Plan(Settings):
    out: str | None
    gpus: Count
    gpu_memory_gb: Positive
    clips: Count
    search: bool


class Benchmark(Settings):
    out: str | None
    suite: Literal["update", "stages", "loss", "memory", "data", "live"]
    source: str | None = None
    frames: Count = 100_000
    repeats: Count
    baseline: bool
    fast: Names
    gpu_memory_gb: Positive | None


class Slurm(Settings):
    partition: str | None
    account: str | None
    time: str | None
    nodes: Count
    gpus: Natural | None
    cpus: Count | None
    memory: str | None
    warning_seconds: Count
    options: Names


class Trials(Settings):
    dir: str | None
    launcher: Literal["slurm", "local"]
    processes: Count | None
    parallel: Count | None
    dry_run: bool


class Sweep(Settings):
    sweep: Trials
    slurm: Slurm


class Study(Sweep):
    arms: Annotated[list[str | list[str]], Field(min_length=1, max_length=32)]
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=100)]
    out: str
    equal: Literal["flops", "seconds"]
    budget: Annotated[Number, Field(gt=0)] | None


class Compare(Settings):
    source: str
    out: str | None
    metric: str | None


class Dashboard(Settings):
    entity: str | None
    name: str
    dry_run: bool
