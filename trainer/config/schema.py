"""The training settings: each key's type, range, default, meaning and effects.

A key whose default is `...` takes its value from a file in conf/: a group's option, or a link in train.yaml.
"""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from trainer.config.keys import (
    ACCOUNT,
    BANK,
    CONTENTS,
    FREE,
    KERNEL,
    MODEL,
    MOST_VIDEOS,
    PATH,
    SCORES,
    TEXT,
    Component,
    Count,
    Effect,
    EncoderPrecision,
    Fraction,
    Length,
    Location,
    Name,
    Names,
    Natural,
    NonNegative,
    Number,
    Positive,
    Precision,
    Seed,
    Settings,
    Share,
    Videos,
    Width,
    assign,
    effects_of,
    fields_of,
    key,
    matches,
)

VERSION = 6
INSTRUCTION = (
    "These are frames of one video, in order. Describe the video in two sentences - the subject, what it does, "
    "the setting, and how the camera moves."
)
Start = Annotated[Number, Field(gt=0, le=1)]
LORA_TARGETS = ["to_q", "to_k", "to_v", "to_out.0", "ffn.net.0.proj", "ffn.net.2"]


class RunSettings(Settings):
    dir: str = key(None, "the run's folder; null names one from the overrides that change the result", PATH)
    threads: Annotated[Count, Field(le=1024)] | None = key(
        None, "CPU threads a rank; null is OMP_NUM_THREADS, or else a share of the cores, 8 at most"
    )
    time_limit_minutes: Positive | None = key(None, "stop in time to have saved and exported by then")
    allow_changes: bool | Names = key(False, "true, or a list of keys: resume although they differ")
    estimate: bool = key(False, "time a little of each kind of work first, and say how long the run will take")
    native_bf16: bool = key(False, "a new run trains in bf16 on a CPU that has it, but for a precision that you set")
    trusted: bool = key(False, "follow the paths, links and wandb account stored in a run that came from elsewhere")


class Video(Settings):
    frames: Annotated[int, Field(ge=1, le=10_000)] = key(81, "of a clip; a picture has 1")
    height: Annotated[int, Field(ge=8, le=8192)] = key(480, "in pixels")
    width: Annotated[int, Field(ge=8, le=8192)] = key(832, "in pixels")
    fps: Annotated[Positive, Field(le=1000)] = key(16, "frames a second")

    @property
    def suffix(self) -> str:
        """Of a file that holds one."""
        return ".png" if self.frames == 1 else ".mp4"


class MixPart(Settings):
    path: Location
    weight: Annotated[Positive, Field(ge=1e-6)] = 1.0


class CaptionerSettings(Settings):
    enabled: bool = key(False, "caption the clips that have none, once, into the bank's captions.jsonl")
    model: Location = key("HuggingFaceTB/SmolVLM-Instruct", "any image-and-text chat model of transformers")
    frames: Annotated[Count, Field(le=64)] = key(4, "of a clip, shown to it in order")
    instruction: str = key(INSTRUCTION, "what it is asked", TEXT)
    max_tokens: Annotated[Count, Field(le=2048)] = key(120, "of a caption")


class Data(Settings):
    path: Location | None = key(
        None,
        "a folder of videos, a manifest, or a LeRobot set's hub id; null uses the bank as it stands",
        PATH | CONTENTS,
    )
    mix: Annotated[list[MixPart], Field(min_length=1, max_length=1000)] | None = key(
        None, "several sets in place of `path`: [{path: a, weight: 3}, {path: b}]", CONTENTS
    )
    curate: bool | Literal["auto", "long"] = key(
        "auto",
        "cut at shots, drop black, frozen and fading stretches, and crop bars; `auto` does for all clips of your own, "
        "and `long` for those that are longer than video.frames",
    )
    whole_videos: bool = key(True, "hold out whole episodes or videos if there are enough, whatever their captions")
    declared_splits: bool = key(True, "hold out what a set marks as its test or validation split")
    keep_copies_together: bool = key(True, "near-duplicates stay on one side of the split")
    split_by_caption: bool = key(
        False, "hold out a part of each caption's footage, so that every caption is trained on"
    )
    windows: Annotated[Count, Field(le=1_000_000)] | None = key(
        None, "overlapping windows and crops fill up to this many clips"
    )
    follow_shape: bool = key(
        False, "a default square video, and a new student's patches, stretch to the footage's shape"
    )
    name_uncaptioned: bool = key(False, "a video or shot without a caption is named after its file")
    picture_rate: Annotated[Positive, Field(le=1000)] | None = key(
        None, "of folders of numbered frames; null is video.fps"
    )
    bounce: bool = key(False, "rendered shapes bounce off the edges, so they stay in view for ever")
    islands: bool = key(False, "render flights over the bundled islands in place of shapes")
    camera: str | None = key(None, "of a LeRobot set; null is its first", TEXT | CONTENTS)
    control_column: str | None = key(
        None,
        "of a manifest, or several of a log or a LeRobot set, as 'a,b'; null goes by the usual names",
        TEXT | CONTENTS,
    )
    prompts: Location | None = key(
        None,
        "a file, or hf://owner/name/file, to train on and, without clips, to make the references from",
        PATH | CONTENTS,
    )
    validation: Location | None = key(None, "the held-out clips; null takes them from `path`", PATH | CONTENTS)
    cache: str = key(None, "the bank's folder; null names one under cache/", PATH | FREE)
    shapes: Annotated[Count, Field(le=1_000_000)] | None = key(..., "with no path and no bank, render this many shapes")
    root: Location | None = key(None, "where a manifest's relative paths start, if not beside it", PATH | CONTENTS)
    video_column: str | None = key(None, "null finds it by its usual names", TEXT | CONTENTS)
    caption_column: str | None = key(None, "null finds it by its usual names", TEXT | CONTENTS)
    default_caption: str | None = key(None, "for videos without one; null rejects them", TEXT)
    frame_rate: Literal["follow", "fixed", "repeat"] = key(
        "fixed",
        "`follow` moves a default video.fps to the footage's; `fixed` rejects slower footage; `repeat` lets it stutter",
    )
    clips_per_video: Count | None = key(..., "the most that a shot is cut into; null is `windows`, or else no limit")
    held_out: Annotated[float, Field(gt=0, lt=1)] = key(..., "the share of the clips that is kept for scoring")
    feature_dtype: Literal["float32", "bfloat16"] = key(..., "of the features on disk")
    workers: Annotated[Count, Field(le=1024)] | None = key(None, "decoding threads a rank", FREE)
    memory_limit_gb: Positive = key(8, "a rank's working memory for fitting a summary", FREE)
    verify: bool = key(True, "check every shard's checksum at the start", FREE)

    @model_validator(mode="after")
    def _one_source(self) -> "Data":
        if self.mix and (self.path or self.validation):
            raise ValueError("data.mix takes the place of data.path and data.validation; list every set in it")
        return self

    @property
    def clip_limit(self) -> int:
        return self.clips_per_video or self.windows or 10**9

    @property
    def sets(self) -> list[MixPart]:
        """The user's clips. None are named for the demo's shapes, or for a bank that is used as it stands."""
        return self.mix or ([MixPart(path=self.path)] if self.path else [])


class Signal(Settings):
    """One control. The student sees (value - centre) / scale."""

    name: Annotated[str, Field(max_length=200)]
    is_key: bool
    centre: float
    scale: Annotated[float, Field(gt=0)]
    low: float
    high: float


class Controls(Settings):
    use: bool | Literal["auto"] = key("auto", "`auto` takes them if the clips have them; true insists")
    signals: Annotated[list[Signal], Field(min_length=1, max_length=256)] | None = key(
        None, "their names and scales, which a new run finds"
    )


class GeneratorSettings(Settings):
    target: str = key(..., "the class", alias="_target_")
    checkpoint: Location = key(..., "initial weights: a file, a folder, a hub id, or `random`", MODEL | CONTENTS)
    architecture: dict[str, Any] = key(..., "for `random` and for planning; a checkpoint brings its own")
    adapter: Location | None = key(None, "a LoRA file, merged into the initial weights", MODEL | CONTENTS)
    adapter_strength: Annotated[Number, Field(ge=-100, le=100)] = key(1.0, "the factor on it")
    weight_set: str | None = key(None, "which weight set, in a file with several", CONTENTS, alias="key")


class Sampler(Settings):
    levels: tuple[float, ...] = key(..., "the noise level of each step, before the shift")
    first_chunk_levels: tuple[float, ...] | None = key(..., "null is the same as for later chunks")
    first_chunk_steps: Annotated[Count, Field(le=1000)] | None = key(None, "in their place, this many even steps")
    first_chunk_noise: Share | None = key(
        None,
        "the deviation of fresh noise between those, if any; less is cleaner and less varied. null takes Euler steps",
    )
    shift: Positive = key(5.0, "moves the levels towards noise")
    chunk_frames: Count = key(3, "latent frames that are denoised together")
    window: Count | None = key(None, "latent frames attended to, the chunk and the sink included")
    sink: Natural = key(0, "first latent frames that never leave the window")
    span: Count | None = key(None, "the sink follows, within this many latent frames; null leaves it at the start")
    context_sigma: Fraction = key(0.0, "noise on a chunk as it enters the cache, in training")
    refine: bool = key(False, "at inference too, after one more denoising call at that level")
    early_exits: bool = key(True, "training ends a chunk at a random step; false differentiates only the last")
    start: Start | Annotated[list[Start], Field(min_length=1)] = key(
        1.0, "the share of a table of timesteps that lies at or below the first step; a list is for 1, 2, ... steps"
    )


class Original(Settings):
    samples: Videos = key(1280, "that it makes as the references, if no clips are named")
    steps: Annotated[Count, Field(le=1000)] = key(50, "of its full sampler")
    guidance: NonNegative = key(5.0, "classifier-free; 1 is none")
    negative_prompt: Annotated[str, Field(max_length=20_000)] = key("", "that it is guided away from", TEXT)
    compared: Annotated[Natural, Field(le=1024)] = key(
        16, "of its samples, for the report, at the student's steps and at its own; 0 is none", FREE
    )


class Lora(Settings):
    rank: Annotated[Count, Field(le=8192)] | None = key(None, "null trains the weights themselves")
    alpha: Positive | None = key(None, "null is the rank")
    targets: Annotated[Names, Field(min_length=1)] = key(LORA_TARGETS, "the blocks' linear layers that get an adapter")

    @property
    def scale(self) -> float:
        return self.alpha / self.rank if self.alpha and self.rank else 1.0


class CodecSettings(Component):
    training_decoder: Component | None = key(None, "a cheaper decoder for the updates alone")


class EncoderSettings(Component):
    weight: NonNegative | list[NonNegative] = key(
        1.0, "not for a judge: one, or one for each layer; 0 is out of the loss"
    )
    landmarks: Videos | None = key(None, "not for a judge: of its summary; null is up to 256")
    bandwidth: Width | None = key(None, "in place of loss.bandwidth, or of a judge's 1")
    optional: bool | None = key(None, "for a judge: go on without it if it cannot be had")
    score: Literal["fvd", "jedi"] | None = key(None, "for a judge: report this distance too")


class RewardSettings(Component):
    weight: NonNegative = key(1.0, "0 only evaluates it")


class ObjectiveSettings(Component):
    weight: NonNegative | None = key(None, "the factor on its gradient; 0 is off, and null is 1")


OF_THE_KERNEL = SCORES | KERNEL | BANK


class Loss(Component):
    enabled: bool = key(True, "match the references by MMD")
    by_exit: bool = key(False, "compare the videos of each exit step alone, so that no step can make up for another")
    monte_carlo_share: Share | Literal["auto"] = key(
        ..., "0 uses the landmarks alone, 1 a minibatch of references, `auto` the mix of least error"
    )
    references: Literal["matched", "independent"] = key(
        "matched", "the clips of the differentiated prompts, or a free draw"
    )
    landmarks: Videos | None = key(None, "for every encoder; null is the encoder's own", BANK)
    kernel: Literal["gaussian", "laplace", "energy"] = key(
        "gaussian", "the last two still attract from afar", OF_THE_KERNEL
    )
    bandwidth: Width = key(1.0, "times the median distance between references", OF_THE_KERNEL)
    bandwidth_multiples: Annotated[tuple[Width, ...], Field(min_length=1)] = key(
        (1.0,), "the kernel is the mean over these multiples of the bandwidth", OF_THE_KERNEL
    )
    prompt_aware: bool = key(False, "multiply by a kernel on prompt embeddings", OF_THE_KERNEL)
    prompt_bandwidth: Width = key(1.0, "times the median distance between reference prompts", OF_THE_KERNEL)


class ContinuationSettings(Settings):
    space: str | None = key(None, "null is off; `latents`; or an entry, such as videomae_v2.24", BANK)
    clips: Videos = key(32, "real clips an update, over all ranks")
    levels: Literal["schedule", "uniform"] = key("schedule", "the sampler's noise levels, or all, as in flow matching")


class Other(Settings):
    """Another generator of the student's class."""

    model: Location | None = key(None, "its weights, in any form that generator.checkpoint takes")
    architecture: dict[str, Any] = key({}, "where it differs from the student's, for `random` and for planning")


class Dmd(Settings):
    enabled: bool = key(False, "distil a teacher, beside the stage's other objectives or with loss.enabled=false")
    teacher: Other = key(Other(), "It sees whole videos; without a model, the run's own adapted student")
    critic: Other = key(Other(), "What the critic starts as; without a model, the teacher")
    critic_lr: Positive = key(4e-7, "constant; its optimizer is otherwise the main one")
    guidance: Annotated[Positive, Field(le=100)] = key(1.0, "of the teacher; 1 is none")
    negative_prompt: Annotated[str, Field(max_length=20_000)] = key("", "that it is guided away from", TEXT)
    levels: tuple[Positive, Share] = key((0.02, 0.98), "the least and the most noise, after the shift")
    every: Count = key(5, "the critic learns in every update, and the student in one of this many")
    weight: Positive = key(1.0, "beside other objectives")


class PictureSettings(Settings):
    share: Share = key(0.0, "of the videos, that start from their clip's first frame")


class Long(Settings):
    frames: Length | None = key(None, "roll out up to this length, and match a window at a random place")


class Train(Settings):
    updates: Natural | None = key(None, "the update to stop at, over all stages; null is the last stage's end", FREE)
    parameters: Annotated[Names, Field(min_length=1)] | None = key(None, "regular expressions for the names that train")
    anchor: NonNegative = key(0.0, "strength of a penalty on the distance from the initial weights")
    max_skips: Natural = key(3, "non-finite updates in a row that are tolerated", FREE)
    drift_tolerance: Positive | None = key(None, "relative replay error; null is 0.01, or 0.1 with bf16", FREE)


class Rates(Component):
    """An optimizer, and the rate and clipping that the trainer gives it."""

    lr: NonNegative = key(2.5e-06, "the learning rate")
    final_lr: NonNegative | None = key(None, "null is a fifth of lr")
    schedule: Literal["cosine", "linear", "constant"] = key("cosine", "how the rate falls")
    warmup: Natural = key(0, "updates over which the rate rises")
    horizon: Count = key(125, "updates over which the rate falls; it stays flat after them")
    clip: Positive | None = key(10.0, "on the gradient's norm; null is off")


class Adapt(Settings):
    when: Literal["never", "auto", "always"] = key("auto", "`auto` adapts if the initial videos are out of reach", BANK)
    reach: NonNegative = key(0.5, "they are, if their `reach` is below this")
    objectives: Annotated[Names, Field(min_length=1)] | None = key(
        None, "their names; null is flow matching on whole clips"
    )
    updates: Count = key(100, "the stage's length")
    clips: Videos = key(16, "real clips an update, over all ranks")
    levels: Literal["schedule", "uniform"] = key("schedule", "the sampler's noise levels, or all")
    eval_every: Natural = key(..., "as eval.every, in this stage", FREE)
    optimizer: Rates = key(..., "as `optimizer`; choose one with optimizer@adapt.optimizer=muon")


class Match(Settings):
    objectives: Annotated[Names, Field(min_length=1)] | None = key(
        None, "their names; any that is in no stage joins them"
    )
    updates: Count | None = key(150, "the stage's length; null is optimizer.horizon", FREE)


class StageSettings(Settings):
    objectives: Annotated[Names, Field(min_length=1)] = key(..., "their names")
    updates: Count = key(..., "the stage's length")
    after: Literal["adapt", "match"] = key("match", "the bundled stage that it follows")
    optimizer: dict[str, Any] = key({}, "what differs from `optimizer`; the horizon is the stage's length")
    eval_every: Natural = key(0, "as eval.every, in this stage", FREE)


class Batch(Settings):
    population: Annotated[Videos, Field(ge=2)] = key(256, "B: videos in the loss, over all ranks")
    gradient: Count = key(128, "b: those that are differentiated")
    reference: Annotated[Natural, Field(le=MOST_VIDEOS)] | None = key(
        None, "rows of the reference minibatch; null is b"
    )
    exit_groups: Count | None = key(None, "groups that share an exit step; null is one for each step")
    chunks: Count | None = key(None, "differentiate this many random chunks of each video, rescaled; null is all")
    immediate: bool = key(False, "differentiate each video straight after its rollout, against the other B - b")
    one_pass: bool = key(False, "replay and flow matching take all chunks of a video at once, and hold them all", FREE)
    micro: Count = key(1, "videos that a rank handles at once", FREE)
    micro_replay: Count | None = key(None, "the same in replay; null is `micro`", FREE)
    micro_decode: Count | None = key(None, "the same in the decoder; null is `micro`", FREE)
    micro_encode: Count | None = key(None, "the same in the encoders, at most micro_decode", FREE)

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
    decay: Fraction = key(0.95, "of the average of the weights")
    start: Natural = key(1, "the first update that is averaged")
    bias_corrected: bool = key(True, "or else it starts as a copy of that update's weights, which then fades slowly")


class Eval(Settings):
    every: Natural = key(10, "also at update 0 and at each stage's end; 0 is only those", FREE)
    videos: Annotated[Videos, Field(ge=4)] = key(64, "that are scored")
    frames: Length | None = key(..., "score windows of videos this long; null is video.frames")
    episodes: Annotated[Natural, Field(le=1024)] = key(
        0, "held-out recordings that the last evaluation replays whole, for PSNR and SSIM beside a frozen frame", FREE
    )
    lpips: Location | None = key(None, "VGG-16 by hub id or folder, so that predictions get LPIPS too", MODEL | FREE)
    previews: Natural = key(4, "captions with saved videos", FREE)
    prompts: Location | None = key(None, "a file of prompts to preview in their place", PATH | FREE)
    seed: Seed = key(0, "of the scored videos' noise")
    weights: Literal["raw", "ema"] = key("raw", "which are scored, and kept as the best")
    metric: str = key("mmd", "the score that picks the best state; without the MMD, the default is what trains")
    patience: Count | None = key(None, "stop after this many evaluations without a new best", FREE)


class CheckpointSettings(Settings):
    every: Natural = key(5, "also at a new best, a stop and each stage's end")
    keep: Count = key(2, "the last n, beside the best and each stage's last")


class ExportSettings(Settings):
    captions: Natural = key(12, "training captions that they list, 12 at most; 0 keeps them private")
    file_names: bool = key(False, "exports and wandb may show captions that are names of files, not `scene 1`")


class Precisions(Settings):
    generator: Precision = key("bf16", "of its arithmetic; weights and EMA stay in fp32 or more")
    codec: Precision = key("bf16", "of its weights and arithmetic")
    encoders: EncoderPrecision = key(
        "tf32", "of their arithmetic; tf32 is fp32 with 10-bit products on a GPU, and bf16 spoils V-JEPA 2's gradient"
    )


class Memory(Settings):
    activation_checkpointing: bool = key(False, "recompute the generator's blocks in the backward pass")
    keep_pixels: bool = key(False, "hold the differentiated videos on the host, to save decoding them again")
    keep_graph: bool = key(
        False, "save the replay by holding the rollout's graph, where a rank differentiates one microbatch, whole"
    )
    offload: list[Literal["kept", "landmarks", "ema", "optimizer", "frozen"]] = key([], "what waits on the host")


class Fsdp(Settings):
    keep_gathered: bool = key(True, "gather the parameters once an update, not once a call")
    reduce_once: bool = key(True, "hold whole gradients, and reduce them once an update")
    replicas: Count = key(1, "the number of nodes, to shard within each and replicate across them")
    sequence: Count = key(1, "neighbouring ranks that share each video, its activations and its KV cache")


class Diagnostics(Settings):
    every: Natural = key(0, "measure per-video gradients and advise on batch.gradient; 0 is off")
    videos: Annotated[Videos, Field(ge=2)] = key(16, "that are measured")


class Wandb(Settings):
    mode: Literal["auto", "online", "offline", "disabled"] = key("auto", "`auto` is online if logged in", ACCOUNT)
    project: str = key("reelmatch", "in wandb", TEXT | ACCOUNT)
    entity: str | None = key(None, "your user or team", ACCOUNT)
    group: str | None = key(None, "in wandb", TEXT)
    name: str | None = key(None, "null is the folder's", TEXT)
    tags: Names = key([], "in wandb")
    upload_best: bool = key(False, "log export/best as an artifact", ACCOUNT)


class Origin(Settings):
    """Tells a later command what the user decided, and what only a default."""

    chosen: list[str] = Field(default=[])  # keys that the command line or the user's own YAML set
    choices: list[str] | None = None  # of groups' options; None if they were not recorded
    recipe: str | None = None  # the option of conf/recipe/ that the clips or the user chose
    links: list[tuple[str, str]] = Field(default=[])  # the first key of each takes the value of the second


class Fork(Settings):
    run: str
    stage: str
    changes: list[str]  # the keys that the command sets


class Config(Settings):
    version: int = key(VERSION, "of the settings' layout", FREE)
    seed: Seed = key(0, "of everything random in training")
    wan: Location = key(
        "Wan-AI/Wan2.1-T2V-1.3B-Diffusers", "hub id or folder with vae/, text_encoder/ and tokenizer/", MODEL | CONTENTS
    )
    pretrained: Location | None = key(
        None, "a diffusers pipeline, by hub id or folder, that picks the student and its recipe", MODEL | CONTENTS
    )
    original: Original = key(..., "How that pipeline, or else `wan`, is sampled as it was published", CONTENTS | BANK)
    compile: bool = key(False, "torch.compile the generator's blocks", FREE)
    run: RunSettings = key(..., "The run's folder and limits", FREE)
    video: Video = key(..., "The clips' size, which is also the generated videos'", OF_THE_KERNEL)
    data: Data = key(..., "The clips and their bank", OF_THE_KERNEL)
    captioner: CaptionerSettings = key(..., "Captions for clips that have none", CONTENTS | BANK)
    controls: Controls = key(Controls(), "Keys, actions or a camera path that steer the video", SCORES | BANK)
    generator: GeneratorSettings = key(..., "The student")
    sampler: Sampler = key(..., "How a video is cut into chunks and denoised", SCORES)
    lora: Lora = key(..., "Low-rank adapters")
    codec: CodecSettings = key(..., "Between pixels and latents", SCORES | BANK)
    text_encoder: Component = key(..., "What the student reads text through", BANK)
    prompt_encoder: Component = key(..., "Sentence embeddings for loss.prompt_aware", BANK)
    input: dict[Name, Component] = key({}, "Further per-frame inputs of the student", SCORES | BANK)
    encoder: Annotated[dict[Name, EncoderSettings], Field(min_length=1)] = key(..., "The MMD's spaces", OF_THE_KERNEL)
    judge: dict[Name, EncoderSettings] = key({}, "Encoders that are scored, but in no loss", SCORES | BANK)
    reward: dict[Name, RewardSettings] = key({}, "Numbers to raise for each video", SCORES)
    objective: dict[Name, ObjectiveSettings] = key({}, "Further training signals", BANK)
    loss: Loss = key(..., "The MMD")
    dmd: Dmd = key(Dmd(), "Distribution matching distillation", BANK)
    adapt: Adapt = key(..., "The first stage: flow matching on the references")
    match: Match = key(..., "The main stage")
    stage: dict[Name, StageSettings] = key({}, "Further stages")
    picture: PictureSettings = key(..., "Videos from a picture", SCORES | BANK)
    long: Long = key(..., "Videos longer than the clips")
    continuation: ContinuationSettings = key(..., "Predicting each chunk of a real clip from its real past")
    train: Train = key(..., "What trains, and for how long")
    optimizer: Rates = key(..., "The main stage's optimizer")
    batch: Batch = key(..., "The videos of an update")
    ema: EmaSettings = key(..., "The moving average of the weights")
    eval: Eval = key(..., "Scores and previews", SCORES)
    export: ExportSettings = key(ExportSettings(), "What exports tell", FREE)
    checkpoint: CheckpointSettings = key(..., "Resumable state", FREE)
    precision: Precisions = key(..., "Number formats", BANK)
    memory: Memory = key(..., "Trading speed for memory", FREE)
    fsdp: Fsdp = key(..., "Sharding over the ranks", FREE)
    diagnostics: Diagnostics = key(..., "The gradient's noise", FREE)
    wandb: Wandb = key(..., "Logging to wandb", FREE)
    origin: Origin = key(Origin(), "", FREE)
    # These belong to one command, and are never stored.
    fork: Fork | None = Field(default=None, exclude=True)
    notices: list[str] = Field(default=[], exclude=True)

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def changed(self, values: Mapping[str, Any]) -> "Config":
        tree = self.plain() | {"fork": self.fork, "notices": self.notices}
        for name, value in values.items():
            assign(tree, name, value)
        return Config.model_validate(tree)

    @property
    def sampled_model(self) -> str | None:
        """The pipeline that makes the references where neither clips nor a bank of them is given."""
        return self.pretrained or (self.wan if self.data.prompts and not (self.data.shapes or self.data.sets) else None)

    @property
    def asks_for_samples(self) -> bool:
        """Whether there is a pipeline to make the references, and no clips are named."""
        return bool(self.sampled_model) and not self.data.sets

    @property
    def training_prompts(self) -> str | None:
        """Where a video must have a clip's caption, data.prompts only makes the references, and those bring it."""
        is_matched = self.loss.references == "matched" and self.loss.monte_carlo_share != 0
        needs_captions = self.picture.share or (self.loss.enabled and (is_matched or self.loss.prompt_aware))
        return None if needs_captions and self.asks_for_samples else self.data.prompts

    @property
    def components(self) -> dict[str, Component]:
        """By key, the networks and the loss that are built from a `_target_` and its arguments."""
        found = {name: getattr(self, name) for name in ("loss", "codec", "text_encoder", "prompt_encoder")}
        found["codec.training_decoder"] = self.codec.training_decoder
        for group in ("input", "encoder", "judge", "reward"):
            found |= {f"{group}.{name}": one for name, one in getattr(self, group).items()}
        return {name: one for name, one in found.items() if one is not None}


BASES = ("wan", "pretrained")  # keys that several models take their place from
ANY_MODEL = MODEL | CONTENTS | SCORES  # the effects of every component's `model`


@functools.cache
def keys_with(effects: Effect) -> tuple[str, ...]:
    """Patterns for the keys that have any of these effects."""
    own = [name for name, field in fields_of(Config) if effects_of(field) & effects]
    return (*own, "*.model") if ANY_MODEL & effects else tuple(own)


def has(name: str, effects: Effect) -> bool:
    return matches(name, keys_with(effects))
