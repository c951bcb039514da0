"""Will this run work? Every problem that can be found in minutes, all at once."""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch

from models.errors import ModelError
from models.text.captioner import Captioner
from models.weights.read import Weights
from trainer.assembly.components import check_components, components, instantiate
from trainer.assembly.frozen import FrozenNetworks, build_frozen
from trainer.assembly.generator import choose_trainable, empty_generator, initial_weights, require_inputs
from trainer.assembly.job import require_optimizable, try_plugins
from trainer.assembly.needs import Size, require_host_memory, require_run_space, run_bytes_lacking
from trainer.assembly.references import preparation, wanted_summaries
from trainer.bank import intake
from trainer.bank.catalogue import HELD_OUT, TRAIN, Clip, count_reasons, split
from trainer.bank.folder import Bank
from trainer.bank.prepare import read_own_prompts
from trainer.bank.records import none_usable
from trainer.bank.summaries import recipes_of
from trainer.config.checks import check_training
from trainer.config.commands import Check
from trainer.config.identity import LOCATIONS, deciding, differences, matches
from trainer.config.legacy import completed
from trainer.config.load import load_config
from trainer.config.schema import Config
from trainer.errors import ReportedError, UserError
from trainer.evaluation.goals import check_metric, require_measurable
from trainer.planning.rehearsal import Rehearsal
from trainer.runtime.launch import launched
from trainer.runtime.machine import require_reachable, require_usable_gpus
from trainer.runtime.ranks import Ranks
from trainer.storage.files import nearest_existing, require_space, write_json
from trainer.storage.run_folder import RunFolder
from trainer.tracking.console import to_console
from trainer.tracking.wandb_run import is_logged_in, is_reachable, resolve_mode, wandb_settings

log = logging.getLogger(__name__)

Value = TypeVar("Value")

LARGEST_ON_A_CPU = 100_000_000  # parameters of a student that is tried without a GPU


@dataclass
class Findings:
    problems: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=lambda: {"hours": None})

    def attempt(self, what: str, work: Callable[[], Value]) -> Value | None:
        """The result of `work`, or None with its problem noted."""
        try:
            result = work()
        except (UserError, ModelError, OSError) as error:
            log.info("FAILED  %s", what)
            if str(error) not in self.problems:
                self.problems.append(str(error))
            return None
        log.info("ok      %s", what)
        return result


def check(options: Check, overrides: Sequence[str]) -> None:
    found, is_main = Findings(), os.environ.get("RANK", "0") == "0"
    with to_console(), ExitStack() as stack:
        config = found.attempt("the settings", lambda: load_config(overrides))
        found.attempt("the GPUs and their driver", require_usable_gpus)
        before = len(found.problems)
        found.attempt("the address of this node", require_reachable)
        if config is not None and len(found.problems) == before:  # otherwise joining the other ranks would hang
            ranks = stack.enter_context(launched(config.run.threads, checked=False))
            out = Path(options.out or "check")
            _check_run(found, config, ranks, out.with_name(f"{out.stem}_sample.mp4"))
            found.problems = list(dict.fromkeys(p for own in ranks.gather(found.problems) for p in own))
        for part in found.left_out:
            log.info("Left out: %s.", part)
        for number, problem in enumerate(found.problems, 1):
            log.info("Problem %d: %s", number, problem)
        log.info("%s", f"{len(found.problems)} to mend before this run." if found.problems else "No problem was found.")
        if options.out and is_main:
            write_json(Path(options.out), {"problems": found.problems, "left_out": found.left_out, **found.figures})
    if found.problems:
        raise ReportedError(found.problems[0])


def _check_run(found: Findings, config: Config, ranks: Ranks, sample: Path) -> None:
    found.attempt(f"the connections between {ranks.size} ranks", lambda: _require_connected(ranks))
    found.attempt("the batch against the ranks", lambda: check_training(config, ranks.size))
    found.attempt("the classes' arguments and the video's size", lambda: check_components(config))
    weights = found.attempt("the initial weights", lambda: initial_weights(config))
    size = weights and found.attempt("the generator against its weights", lambda: _size(config, weights))
    if size:
        found.attempt("host memory", lambda: require_host_memory(config, size, ranks.size))
        found.attempt("disk for the run", lambda: require_run_space(config, size))
    frozen = _frozen(found, config, ranks)
    clips = None
    if ranks.is_main:
        found.attempt("the run's folder", lambda: _require_free(config))
        found.attempt("wandb", lambda: _require_wandb(config))
        if config.data.prompts or config.eval.prompts:
            found.attempt("the files of prompts", lambda: read_own_prompts(config))
        if (captioner := config.captioner).enabled:
            found.attempt("the captioner", lambda: Captioner(captioner.model, "", 1, ranks.device))
        clips = found.attempt("the clips", lambda: _clips(config))
    clips = ranks.gather(clips)[0]
    if clips:
        found.attempt("the number of clips", lambda: _require_enough(config, clips))
    if weights and frozen:
        found.attempt(
            "the codec against the generator", lambda: require_inputs(weights, channels=frozen.codec.channels)
        )

    if ranks.any(bool(found.problems)) or not (weights and size and frozen and clips):
        found.left_out.append(
            "the bank's disk, the microbatch, the hours and the sample, until the problems are mended"
        )
    elif ranks.device.type == "cpu" and size.parameters > LARGEST_ON_A_CPU:
        found.left_out.append(
            "the bank's disk, the microbatch, the hours and the sample, which at this size need a GPU"
        )
    else:
        found.attempt(
            "one microbatch through every phase",
            lambda: _rehearse(found, config, ranks, weights, frozen, clips, sample),
        )
        if ranks.device.type == "cpu":
            found.left_out.append("GPU memory and GPU speed: there is no GPU here, so the figures are this CPU's")


def _require_connected(ranks: Ranks) -> None:
    try:
        total = int(ranks.sum(torch.ones(1, device=ranks.device)))
    except RuntimeError as error:
        raise UserError(f"The ranks cannot exchange tensors ({error}). Check NCCL_SOCKET_IFNAME.") from error
    if total != ranks.size:
        raise UserError(f"A sum over {ranks.size} ranks gave {total}. Try NCCL_P2P_DISABLE=1.")


def _size(config: Config, weights: Weights) -> Size:
    module = empty_generator(config, weights)
    choose_trainable(module, config)
    require_optimizable(config, module)
    return Size.of(module)


def _frozen(found: Findings, config: Config, ranks: Ranks) -> FrozenNetworks | None:
    """Built together if they can be. Otherwise each is opened alone, so that no fault hides another."""
    for key in ("text_encoder", *["prompt_encoder"] * config.loss.prompt_aware):
        found.attempt(key, lambda: instantiate(key, components(config)[key]).fingerprint())  # noqa: B023
    frozen = found.attempt("the codec, encoders, judges and rewards", lambda: build_frozen(config, ranks.device))
    if frozen is None:
        for key, component in components(config).items():
            if key.startswith(("codec", "encoder.", "judge.", "reward.")):
                found.attempt(key, partial(instantiate, key, component))
        return None
    entries = (list(frozen.weights), frozen.judges, list(frozen.rewards))
    found.attempt("eval.metric", lambda: check_metric(config.eval.metric, *entries))
    found.attempt("your own classes", lambda: try_plugins(config, frozen, ranks.device))
    return frozen


def _require_free(config: Config) -> None:
    folder = RunFolder(Path(config.run.dir))
    folder.require_ours()
    for place, key in ((folder.path, "run.dir"), (Path(config.data.cache), "data.cache")):
        parent = nearest_existing(place)
        if not parent.is_dir() or not (os.access(parent, os.W_OK) or (key == "data.cache" and parent == place)):
            raise UserError(f"{place} cannot be written. Choose another {key}.")
    if folder.state() == "running":
        raise UserError(f"Another process is training in {folder.path}. Stop it, or choose another run.dir.")
    if folder.exists and not config.run.allow_changes and any(folder.path.glob("checkpoints/update_*")):
        before, now = (deciding(tree) for tree in (completed(folder.config()), config.plain()))
        if changes := [text for key, text in differences(before, now).items() if not matches(key, LOCATIONS)]:
            raise UserError(
                f"{folder.path} was trained with other settings: {'; '.join(changes)}. Use another run.dir."
            )


def _require_wandb(config: Config) -> None:
    """Only a run that insists on being online has a problem. Otherwise it logs offline, and is told so."""
    if config.wandb.mode in ("offline", "disabled"):
        return
    settings = wandb_settings()
    fault = None
    if not is_logged_in(settings):
        fault = "you are not logged in to wandb. Run `wandb login`"
    elif resolve_mode(config.wandb.mode) == "online" and not is_reachable(settings):
        fault = f"{settings.base_url} does not answer from here. Check the proxy"
    if fault and config.wandb.mode == "online":
        raise UserError(f"wandb.mode=online, but {fault}, or set wandb.mode=offline.")
    if fault:
        log.info("wandb will log offline: %s.", fault)


def _clips(config: Config) -> list[Clip]:
    """The scan is remembered in the bank, so the run will not repeat it."""
    bank = Bank(Path(config.data.cache))
    if intake.uses_bank_alone(config, bank):
        return bank.clips()
    for path in (Path(part.path) for part in config.data.sets if not Path(part.path).exists()):
        intake.list_videos(config, path)  # refuses, before a bank's folder is made
    with bank.locked():
        clips, rejected = intake.find_clips(config, bank)
    if not clips:
        raise UserError(none_usable(rejected))
    if rejected:
        log.warning("Rejected: %s. The first is %s.", count_reasons(rejected), rejected[0].source)
    return split(clips, config.data)[0]


def _require_enough(config: Config, clips: list[Clip]) -> None:
    train, held_out = ([clip for clip in clips if clip.split == side] for side in (TRAIN, HELD_OUT))
    log.info("%d training and %d held-out clips.", len(train), len(held_out))
    landmarks = max(config.loss.landmarks or spec.landmarks or 0 for spec in config.encoder.values())
    if landmarks > len(train):
        raise UserError(
            f"{len(train)} training clips are too few for {landmarks} landmarks. "
            f"Add clips, or set loss.landmarks={len(train)} or less."
        )
    require_measurable(config, [clip.caption for clip in held_out], has_boundaries=True)


def _rehearse(
    found: Findings,
    config: Config,
    ranks: Ranks,
    weights: Weights,
    frozen: FrozenNetworks,
    clips: list[Clip],
    sample: Path,
) -> None:
    bank = preparation(config, ranks, frozen)
    rehearsal = Rehearsal(config, ranks, frozen, bank.encode, found.figures)
    bank.encode.require_fitting_latents(clips)
    conditions = rehearsal.embed([clip.caption for clip in clips[:2]])
    require_inputs(weights, text_width=conditions[0].tokens.shape[1])
    needed = bank.disk_needed(clips, recipes_of(config, clips, wanted_summaries(frozen)), conditions[:1])
    if nearest_existing(bank.bank.folder).stat().st_dev == nearest_existing(Path(config.run.dir)).stat().st_dev:
        needed += max(0, run_bytes_lacking(config, _size(config, weights)))
    advice = "Free space, lower checkpoint.keep, or move data.cache."
    found.attempt(
        "disk for the bank", lambda: require_space(bank.bank.folder, needed, "The bank and the run need", advice)
    )
    if bank.alone:
        found.left_out.append("the codec's error and the encoders' features, which need data.path")
    else:
        found.attempt(
            "real clips through the codec and the encoders", lambda: rehearsal.try_clips(clips[:2], conditions)
        )
    lacking = len(set().union(*bank.lacking(clips).values()))
    rehearsal.try_update(weights, conditions[0], sample, lacking)
