"""The types of the other commands' settings. conf/<command>.yaml holds their defaults and meanings."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from trainer.config.keys import Count, Names, Natural, NonNegative, Number, Positive, Precision, Seed, Settings
from trainer.config.schema import Video

Kind = Literal["initial", "last", "ema", "best"]


class FromSource(Settings):
    source: str
    weights: Kind | None
    key: str | None
    adapter: str | None = None
    adapter_strength: Annotated[Number, Field(ge=-100, le=100)] = 1.0
    out: str


class Generate(FromSource):
    prompts: str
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


class Export(FromSource):
    format: Literal["diffusers", "self_forcing", "adapter", "comfyui", "comfyui_lora"]
    dtype: Literal["float32", "bfloat16", "float16"] | None
    overwrite: bool


class Evaluate(FromSource):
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
    suite: Literal["update", "loss", "memory", "data"]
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


class Compare(Settings):
    source: str
    out: str | None
    metric: str | None


class Dashboard(Settings):
    entity: str | None
    name: str
    dry_run: bool
