"""The settings of the other commands. Those that take keys of train.py too pass the rest on."""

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
    key,
)
from trainer.config.schema import Video

Kind = Literal["initial", "adapted", "last", "ema", "best"]
Crf = Annotated[int, Field(ge=0, le=51)]
UpTo1000 = Annotated[Count, Field(le=1000)]
UpTo256 = Annotated[Count, Field(le=256)]
Frames = Annotated[list[Count], BeforeValidator(lambda at: [at] if isinstance(at, int) else at)]


class FromSource(Settings):
    source: str = key(..., "a run, an export, or Wan weights in any published form; keys of train.py change its own")
    weights: Kind | None = key(None, "of a run: initial, adapted, last, ema or best; null is best")
    adapter: str | None = key(None, "a LoRA file, to merge into them")
    adapter_strength: Annotated[Number, Field(ge=-100, le=100)] = key(1.0, "the factor on it")
    weight_set: str | None = key(None, "which weight set, in a file with several", alias="key")


class Generate(FromSource):
    out: str = key(..., "a folder")
    prompts: str | None = key(None, "a prompt a line, or CSV, JSON or JSON Lines; null is the source's captions")
    controls: str | None = key(None, "a file whose row t acts between frames t and t + 1")
    replay: str | None = key(None, "recordings to predict from their start: each is written beside the prediction")
    video: str | None = key(None, "a video to restyle")
    strength: Share | None = key(None, "from 0, which keeps that video, to 1, which ignores it; null is 0.3")
    extended_prompts: str | None = key(None, "conditions the videos, line for line; `prompts` still names them")
    seed: Seed = key(0, "of the noise")
    samples: UpTo1000 = key(1, "videos a prompt")
    frames: Count | None = key(None, "any length; null is that of `video` or `controls`, or the trained one")
    start: str | None = key(None, "a picture or a clip to continue")
    start_frames: Count | None = key(None, "how much of that clip; null is one chunk")
    then: Names = key([], "files of prompts that take over within each video, line for line")
    switch_at: Frames | None = key(None, "the frame at which each does; null spaces them evenly")
    batch: UpTo256 | None = key(None, "videos made at once; null is several for a small model and many videos")
    naming: Literal["safe", "vbench"] = key("safe", "or vbench: <prompt>-<sample>.mp4")
    crf: Crf = key(16, "H.264 quality; lower is better")


class Verify(FromSource):
    source: str = key("gdhe17/Self-Forcing/checkpoints/self_forcing_dmd.pt", "causal Wan weights in any published form")
    out: str = key("verify", "a folder for the video and the figures")
    prompt: str = key("A golden retriever runs along a beach at sunset, and the camera follows it.", "of the video")
    seed: Seed = key(0, "of the noise")


class Serve(FromSource):
    before: str | None = key(None, "the source to compare with; null is a run's own weights before matching")
    host: Location = key("127.0.0.1", "any address that others can reach needs a token, which is made and printed")
    port: Annotated[Natural, Field(le=65_535)] = key(8000, "0 takes a free one")
    open: bool = key(False, "the page, in this machine's browser")
    sessions: UpTo256 = key(8, "at once, or fewer if they do not fit in memory; the next visitor is told to wait")
    idle_minutes: Positive = key(10, "after which a paused page gives up its place")


class Export(FromSource):
    out: str = key(..., "a folder, or a file: .pt for self_forcing, .safetensors for ComfyUI")
    format: Literal["diffusers", "self_forcing", "adapter", "comfyui", "comfyui_lora"] = key(
        "diffusers", "diffusers, self_forcing or comfyui; for LoRA weights alone, adapter or comfyui_lora"
    )
    dtype: Literal["float32", "bfloat16", "float16"] | None = key(None, "null keeps each tensor as it is")
    overwrite: bool = key(False, "replace an earlier export")


class Evaluate(FromSource):
    out: str = key(..., "a JSON file")
    videos: str | None = key(None, "score this folder or manifest of videos instead of the weights")


class Teacher(Settings):
    out: str = key(..., "a folder, which data.path can then name")
    prompts: str | None = key(None, "a prompt a line, or CSV, JSON or JSON Lines; null for a model that reads none")
    model: str = key("Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "any pipeline that `pretrained` takes")
    video: Video = key(Video(), "The clips' size; what is left out is as in the recipe of the model's family")
    steps: UpTo1000 | None = key(None, "null is that recipe's")
    guidance: NonNegative | None = key(None, "classifier-free; null is that recipe's")
    shift: Positive | None = key(None, "null is that of the model's scheduler")
    negative_prompt: str = key("", "that it is guided away from")
    precision: Precision = key("bf16", "of the pipeline's arithmetic")
    offload: bool = key(False, "keep each network on the host until it is needed")
    seed: Seed = key(0, "of the noise")
    samples: UpTo1000 = key(1, "videos a prompt")
    crf: Crf = key(10, "H.264 quality; lower is better")


class VBench(FromSource):
    out: str = key(..., "a folder")
    vbench: str | None = key(None, "the folder of VBench's environment, or its `vbench` program; null looks on PATH")
    prompts: str | None = key(None, "VBench_full_info.json, or VBench's prompts/; null takes that environment's")
    extended_prompts: str | None = key(None, "conditions the videos, line for line with all 946 of VBench's prompts")
    seed: Seed = key(0, "of the noise")
    batch: UpTo256 | None = key(None, "as for scripts.generate")


class Report(Settings):
    source: str = key(..., "a run in any state")


class Check(Settings):
    out: str | None = key(None, "a JSON file; the sample video is saved beside it, or else as check_sample.mp4")


class GpuCheck(Settings):
    out: str = key("gpu_check", "a folder for the table, and each part's JSON and log; no finished part is repeated")
    size: Literal["full", "small"] = key("full", "or small, which tries every part in minutes on any machine")
    parts: Names | None = key(None, "null is all: [cuda_tests, two_ranks, 24gb, vae, tiny, compile, baseline]")
    minutes: Positive = key(9.5, "a part is stopped after this long")


class Plan(Settings):
    out: str | None = key(None, "a JSON file")
    gpus: Count = key(1, "over all nodes")
    gpu_memory_gb: Positive = key(80, "of each")
    clips: Count = key(5000, "in the bank, for the disk estimate")
    search: bool = key(True, "if it does not fit, look for settings that do")


class Benchmark(Settings):
    out: str | None = key(None, "a JSON file")
    suite: Literal["update", "stages", "loss", "memory", "data", "live"] = key(
        "update", "or stages, loss, memory, data or live; the experiment defaults to bench_generator"
    )
    source: str | None = key(None, "for live: a run or an export; null is the bundled world, or an experiment")
    frames: Count = key(100_000, "for live: of the one session whose speed and memory are measured")
    repeats: Count = key(3, "timed runs after one to warm up; the median is reported")
    baseline: bool = key(True, "also time the released procedure, after checking that the gradients agree")
    fast: Names = key([], "overrides for a third contestant, such as ['codec=tiny','compile=true']")
    gpu_memory_gb: Positive | None = key(None, "let torch take no more of the GPU than a card of this size has")


class Slurm(Settings):
    partition: str | None = key(None, "as for sbatch")
    account: str | None = key(None, "as for sbatch")
    time: str | None = key(None, "as for sbatch")
    nodes: Count = key(1, "for each trial")
    gpus: Natural | None = key(None, "on each node")
    cpus: Count | None = key(None, "on each node; null is 8 for each GPU")
    memory: str | None = key(None, "on each node, such as 500G; null is 64G for each GPU")
    warning_seconds: Count = key(600, "before the time limit, save and requeue")
    options: Names = key([], "more sbatch options, such as ['--qos=low']")


class Launching(Settings):
    launcher: Literal["slurm", "local"] = key("local", "or slurm; the command then waits for its jobs")
    processes: Count | None = key(None, "ranks on each node; null is slurm.gpus, or 1")
    parallel: Count | None = key(None, "trials at once; null is 1 locally, and no limit on Slurm")


class Trials(Launching):
    launcher: Literal["slurm", "local"] = key("slurm", "or local")
    dir: str | None = key(None, "null names one under sweeps/ from the overrides")
    dry_run: bool = key(False, "list the trials and their commands, and start nothing")


class Sweep(Settings):
    sweep: Trials = key(Trials(), "Add overrides of train.py in Hydra's sweep syntax: seed=0,1,2 'seed=range(3)'")
    slurm: Slurm = key(Slurm(), "null leaves a setting to the cluster")


class Study(Settings):
    arms: Annotated[list[str | list[str]], Field(min_length=1, max_length=32)] = key(
        ["flow", "matching"], "also dmd, matching+dmd, or a list of overrides. Differences are from the first"
    )
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=100)] = key([0, 1, 2], "each has its own start")
    out: str = key(..., "a folder for the runs and the tables")
    equal: Literal["flops", "seconds"] = key("flops", "or seconds: what each arm gets the same of, after adaptation")
    budget: Annotated[Number, Field(gt=0)] | None = key(None, "that many; null is what the recipe itself takes")
    sweep: Launching = key(Launching(), "Where the runs are started")
    slurm: Slurm = key(Slurm(), "null leaves a setting to the cluster")


class Compare(Settings):
    source: str = key(..., "a sweep's folder, or any folder of runs")
    out: str | None = key(None, "a folder for the CSV files and the plot; null is `source`")
    metric: str | None = key(None, "to rank by; null is the runs' eval.metric, or the judge if their kernels differ")


class Dashboard(Settings):
    entity: str | None = key(None, "your wandb user or team; null is wandb.entity")
    name: str = key("reelmatch", "of the workspace. Add the run's overrides, so that the panels match its encoders")
    dry_run: bool = key(False, "list the panels without contacting wandb")
