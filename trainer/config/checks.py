"""Rules that span several settings. They run before any model loads."""

import re
from collections.abc import Collection, Iterator

from models.schedule import Schedule
from trainer.config.keys import Tree, defaults_of, flattened, matches
from trainer.config.overrides import value_of
from trainer.config.schema import Config
from trainer.config.stages import Programme
from trainer.errors import UserError

# Keys that do nothing while another is off: that switch, its value then, and those keys.
DEPENDENT: tuple[tuple[str, str, tuple[str, ...]], ...] = (
    ("adapt.when", "never", ("adapt.objectives", "adapt.updates", "adapt.optimizer", "adapt.eval_every")),
    ("captioner.enabled", "false", ("captioner",)),
    ("continuation.space", "null", ("continuation",)),
    ("diagnostics.every", "0", ("diagnostics",)),
    ("dmd.enabled", "false", ("dmd",)),
    ("generator.adapter", "null", ("generator.adapter_strength",)),
    ("lora.rank", "null", ("lora",)),
    ("loss.prompt_aware", "false", ("loss.prompt_bandwidth",)),
    ("sampler.first_chunk_steps", "null", ("sampler.first_chunk_noise",)),
)
# Encoders and judges share their files, so each has keys that only the other reads.
MISPLACED = ("judge.*.weight", "judge.*.landmarks", "encoder.*.optional", "encoder.*.score")

CAUSAL_ONLY = (
    *("sampler.chunk_frames", "sampler.window", "sampler.sink", "sampler.span", "sampler.context_sigma"),
    *("sampler.first_chunk_levels", "sampler.first_chunk_steps", "long.frames", "eval.frames"),
    *("picture.share", "batch.chunks", "eval.episodes"),
)


class IdleKeyError(UserError):
    def __init__(self, key: str, switched_off: str) -> None:
        super().__init__(f"{key} does nothing with {switched_off}. Switch that on, or leave the key out.")
        self.switched_off = switched_off


def require_effective(config: Config, typed: Collection[str], before: Tree) -> None:
    """Refuse a key that the user changed to no effect. One whose switch they typed too, as in a sweep, may stay."""
    flat = flattened(config.plain())
    for key in sorted({*typed, *config.origin.chosen}):
        if flat.get(key) in (None, before.get(key)):
            continue
        if key in typed and matches(key, ["original"]) and not config.sampled_model:
            raise UserError(f"{key} does nothing, since no model is sampled. Leave it out.")
        if matches(key, MISPLACED) and (key in typed or flat[key] != 1.0):
            reader = "an encoder" if key.startswith("judge.") else "a judge"
            raise UserError(f"{key} does nothing: only {reader} has that setting. Leave it out.")
        for switch, off, dependents in DEPENDENT:
            if (
                key in typed
                and matches(key, dependents)
                and switch not in typed
                and flat[switch] == value_of(f"{switch}={off}")
            ):
                raise IdleKeyError(key, f"{switch}={off}")


def schedule_of(config: Config) -> Schedule:
    """As it is asked for. The backbone has the last word."""
    sampler = config.sampler
    start = sampler.start[: len(sampler.levels)][-1] if isinstance(sampler.start, list) else sampler.start
    try:
        return Schedule(**sampler.model_dump(exclude={"start"}), start=start)
    except ValueError as error:
        raise UserError(f"sampler: {error}.") from error


def require_whole(config: Config) -> None:
    """For a student that denoises a whole video at once."""
    flat, defaults = flattened(config.plain()), flattened(defaults_of(Config))
    for key in CAUSAL_ONLY:
        if flat[key] != defaults.get(key):
            raise UserError(f"{key} needs a causal student, and this one denoises a whole video at once. Leave it out.")


def exit_groups(config: Config) -> int:
    return config.batch.exit_groups or schedule_of(config).exits


def check_training(config: Config, ranks: int) -> None:
    """Raise every reason why `config` cannot train on this many ranks."""
    if found := list(training_faults(config, ranks)):
        raise UserError(" ".join(found))


def training_faults(config: Config, ranks: int) -> Iterator[str]:
    try:
        Programme.of(config)
        schedule_of(config)
        if config.loss.enabled or config.dmd.enabled or any(reward.weight for reward in config.reward.values()):
            yield from batch_faults(config, ranks)
    except UserError as error:
        yield str(error)
    if config.loss.enabled:
        yield from _reference_faults(config)
    for key, frames in (("long.frames", config.long.frames), ("eval.frames", config.eval.frames)):
        if frames is not None and frames < config.video.frames:
            yield f"{key}={frames} is shorter than the clips' video.frames={config.video.frames}. Raise it."
    if config.long.frames and config.sampler.window is None:
        yield "long.frames needs a sampler.window, in latent frames, or memory would grow with the length."
    if config.dmd.enabled:
        yield from _dmd_faults(config)
    if config.training_prompts and (config.picture.share or config.input or config.controls.signals):
        yield "Pictures, controls and inputs come with the clips' captions, so they cannot go with data.prompts."
    if ranks % config.fsdp.replicas or config.fsdp.replicas == ranks > 1:
        yield f"fsdp.replicas={config.fsdp.replicas} must divide the {ranks} ranks into groups of 2 or more."
    if ranks % config.fsdp.sequence:
        yield f"fsdp.sequence={config.fsdp.sequence} must divide the {ranks} ranks. Change it, or launch more."
    if config.fsdp.sequence > 1 and (config.batch.immediate or config.memory.keep_graph):
        yield "fsdp.sequence cannot go with batch.immediate or memory.keep_graph, which hold a video's state. Drop one."
    if config.eval.patience and not config.eval.every:
        yield "eval.patience needs evaluations. Set eval.every above 0."
    if shared := sorted(config.encoder.keys() & config.judge.keys()):
        yield f"{shared[0]} is both a training encoder and a judge. A judge must be in no loss."
    for pattern in config.train.parameters or []:
        try:
            re.compile(pattern)
        except re.error as error:
            yield f"train.parameters: '{pattern}' is not a regular expression ({error})."


def batch_faults(config: Config, ranks: int) -> Iterator[str]:
    batch, groups = config.batch, exit_groups(config)
    if batch.gradient > batch.population:
        yield (
            f"batch.gradient={batch.gradient} exceeds batch.population={batch.population}. "
            "The differentiated videos are a subset of the population: lower the one or raise the other."
        )
    unit = groups * ranks
    if batch.gradient % unit or batch.population % unit:
        yield (
            f"batch.population={batch.population} and batch.gradient={batch.gradient} must both be multiples of "
            f"{unit}: {groups} exit groups, each dealt evenly to {ranks} ranks. "
            "Change them, or lower batch.exit_groups."
        )
    block = config.loss.arguments.get("block")
    if batch.immediate and (batch.population - batch.gradient < 2 * groups or block or config.diagnostics.every):
        yield (
            "batch.immediate compares each differentiated video with those that are not. It needs two of those in "
            "each exit group, and no loss.block or diagnostics. Lower batch.gradient, or turn it off."
        )
    if batch.immediate and (config.long.frames or config.sampler.window):
        yield "batch.immediate reuses a cache of the whole video, which a sampler.window does not keep."
    together = batch.population // groups if config.loss.by_exit else batch.population
    if together < 2:
        yield "loss.by_exit needs two videos in each exit group. Raise batch.population, or turn it off."
    if isinstance(block, int) and (block < 2 or together % block):
        yield f"loss.block={block} must be at least 2 and divide the {together} videos that are compared."


def _dmd_faults(config: Config) -> Iterator[str]:
    dmd = config.dmd
    if dmd.levels[0] > dmd.levels[1]:
        yield f"dmd.levels={list(dmd.levels)} must rise. Give the least noise first."
    if dmd.critic.model and not dmd.teacher.model:
        yield "The critic of a causal teacher starts as that teacher. Set dmd.teacher.model too, or neither."
    if dmd.teacher.model and (config.long.frames or 0) > config.video.frames:
        yield "A bidirectional teacher knows only videos from their start, so it cannot go with long.frames."


def _reference_faults(config: Config) -> Iterator[str]:
    batch = config.batch
    if config.loss.kernel == "energy" and config.loss.monte_carlo_share != 1:
        yield "Landmarks cannot summarise the energy kernel, which is unbounded. Add loss=monte_carlo."
    if config.training_prompts and config.loss.prompt_aware:
        yield (
            "A prompt-aware kernel draws each video to the references of like prompts, and those of data.prompts "
            "have none. Add loss.prompt_aware=false."
        )
    if config.loss.monte_carlo_share == 0:
        return
    if config.training_prompts and config.loss.references == "matched":
        yield (
            "Matched references are the clips whose captions were drawn, and the prompts of data.prompts are no "
            "captions. Add loss.references=independent."
        )
    if batch.reference_rows < 2:
        yield "A Monte Carlo term needs batch.reference of at least 2. Raise it, or use loss=nystrom."
    if config.picture.share and config.loss.references == "matched":
        yield (
            "A matched reference begins with the very picture that its video was given, which would earn credit. "
            "Add loss.references=independent."
        )
    if config.loss.references == "matched" and batch.reference_rows != batch.gradient:
        yield (
            f"Matched references are the clips of the {batch.gradient} differentiated prompts, so "
            f"batch.reference={batch.reference} cannot hold. Set it to null, or use loss.references=independent."
        )
