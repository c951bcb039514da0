"""Rules that span several settings. They run before any model loads."""

import re

from models.schedule import Schedule
from trainer.config.schema import Config
from trainer.errors import UserError


def schedule_of(config: Config) -> Schedule:
    try:
        return Schedule(**config.sampler.model_dump())
    except ValueError as error:
        raise UserError(f"sampler: {error}.") from error


def exit_groups(config: Config) -> int:
    return config.batch.exit_groups or schedule_of(config).exits


def check_training(config: Config, ranks: int) -> None:
    """Raise the first reason why `config` cannot train on this many ranks."""
    schedule_of(config)
    if config.makes_videos:
        _check_batch(config, ranks)
    elif config.continuation.space is None:
        raise UserError("loss.enabled=false leaves nothing to train on. Set continuation.space=latents, or a reward.")
    if config.data.prompts and not config.makes_videos:
        raise UserError("With loss.enabled=false no video is made from data.prompts. Leave one of the two out.")
    if config.loss.enabled:
        _check_references(config)
    _check_lengths(config)
    if config.picture.share and config.data.prompts:
        raise UserError("Pictures come with the clips' captions, so picture.share cannot go with data.prompts.")
    for key, clips, used in (
        ("continuation.clips", config.continuation.clips, config.continuation.space is not None),
        ("adapt.clips", config.adapt.clips, config.adapt.when != "never"),
    ):
        if used and clips % ranks:
            raise UserError(f"{key}={clips} must be a multiple of the {ranks} ranks.")
    if ranks % config.fsdp.replicas or config.fsdp.replicas == ranks > 1:
        raise UserError(f"fsdp.replicas={config.fsdp.replicas} must divide the {ranks} ranks into groups of 2 or more.")
    if config.eval.patience and not config.eval.every:
        raise UserError("eval.patience needs evaluations. Set eval.every above 0.")
    if shared := sorted(config.encoder.keys() & config.judge.keys()):
        raise UserError(f"{shared[0]} is both a training encoder and a judge. A judge must be in no loss.")
    for pattern in config.train.parameters or []:
        try:
            re.compile(pattern)
        except re.error as error:
            raise UserError(f"train.parameters: '{pattern}' is not a regular expression ({error}).") from error


def _check_batch(config: Config, ranks: int) -> None:
    batch, groups = config.batch, exit_groups(config)
    if batch.gradient > batch.population:
        raise UserError(
            f"batch.gradient={batch.gradient} exceeds batch.population={batch.population}. "
            "The differentiated videos are a subset of the population: lower the one or raise the other."
        )
    unit = groups * ranks
    if batch.gradient % unit or batch.population % unit:
        raise UserError(
            f"batch.population={batch.population} and batch.gradient={batch.gradient} must both be multiples of "
            f"{unit}: {groups} exit groups, each dealt evenly to {ranks} ranks. "
            "Change them, or lower batch.exit_groups."
        )
    block = config.loss.arguments.get("block")
    if batch.immediate and (batch.population - batch.gradient < 2 * groups or block or config.diagnostics.every):
        raise UserError(
            "batch.immediate compares each differentiated video with those that are not. It needs two of those in "
            "each exit group, and no loss.block or diagnostics. Lower batch.gradient, or turn it off."
        )
    if batch.immediate and (config.long.frames or config.sampler.window):
        raise UserError("batch.immediate reuses a cache of the whole video, which a sampler.window does not keep.")
    if isinstance(block, int) and (block < 2 or batch.population % block):
        raise UserError(f"loss.block={block} must be at least 2 and divide batch.population={batch.population}.")


def _check_lengths(config: Config) -> None:
    for key, frames in (("long.frames", config.long.frames), ("eval.frames", config.eval.frames)):
        if frames is not None and frames < config.video.frames:
            raise UserError(f"{key}={frames} is shorter than the clips' video.frames={config.video.frames}. Raise it.")
    if config.long.frames and config.sampler.window is None:
        raise UserError("long.frames needs a sampler.window, in latent frames, or memory would grow with the length.")


def _check_references(config: Config) -> None:
    batch = config.batch
    if config.loss.kernel == "energy" and config.loss.monte_carlo_share != 1:
        raise UserError("Landmarks cannot summarise the energy kernel, which is unbounded. Add loss=monte_carlo.")
    if config.data.prompts and config.loss.prompt_aware:
        raise UserError(
            "A prompt-aware kernel draws each video to the references of like prompts, and those of data.prompts "
            "have none. Add loss.prompt_aware=false."
        )
    if config.loss.monte_carlo_share == 0:
        return
    if config.data.prompts and config.loss.references == "matched":
        raise UserError(
            "Matched references are the clips whose captions were drawn, and the prompts of data.prompts are no "
            "captions. Add loss.references=independent."
        )
    if batch.reference_rows < 2:
        raise UserError("A Monte Carlo term needs batch.reference of at least 2. Raise it, or use loss=nystrom.")
    if config.picture.share and config.loss.references == "matched":
        raise UserError(
            "A matched reference begins with the very picture that its video was given, which would earn credit. "
            "Add loss.references=independent."
        )
    if config.loss.references == "matched" and batch.reference_rows != batch.gradient:
        raise UserError(
            f"Matched references are the clips of the {batch.gradient} differentiated prompts, so "
            f"batch.reference={batch.reference} cannot hold. Set it to null, or use loss.references=independent."
        )
