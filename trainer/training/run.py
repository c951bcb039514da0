"""A training run from start to end. Called again, it carries on."""

import logging
import os
from contextlib import ExitStack, closing
from pathlib import Path

import torch

from models.weights.read import Weights
from trainer.assembly.components import check_components
from trainer.assembly.generator import initial_tensor, initial_weights
from trainer.assembly.job import Job, build_job
from trainer.checkpoint.best_state import BestState
from trainer.checkpoint.store import Checkpoint, CheckpointStore
from trainer.config.identity import identity
from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.export.results import write_results
from trainer.export.writers import KINDS
from trainer.runtime.launch import launched
from trainer.runtime.ranks import Ranks
from trainer.runtime.stopping import TIME_LIMIT, Stopped, StopRequests, failing_together
from trainer.storage.run_folder import TRAINED, RunFolder
from trainer.tracking.console import UpdateBar, to_console, to_file
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.wandb_run import WandbRun
from trainer.training.finish import finish, newest, record_previews, show_results
from trainer.training.loop import Loop
from trainer.training.state import RunState, require_same_run

log = logging.getLogger(__name__)


def train(config: Config) -> None:
    check_components(config)
    with to_console(), launched(config.run.threads) as ranks, ExitStack() as stack:
        # Each rank composed the config itself, and a folder named by the time may differ between them.
        config = config.model_copy(
            update={"run": config.run.model_copy(update={"dir": ranks.gather(config.run.dir)[0]})}
        )
        folder = RunFolder(Path(config.run.dir))
        ranks.on_main(lambda: stack.enter_context(folder.claimed()))
        stack.enter_context(to_file(folder / "logs" / f"rank_{ranks.rank}.log"))
        with failing_together(folder, ranks):
            log.info("Run %s, on %d x %s.", folder.path, ranks.size, ranks.device.type)
            if os.environ.get("ACCELERATE_MIXED_PRECISION", "no") not in ("no", config.precision.generator):
                log.warning("The launcher's mixed precision is not used. Set precision.generator instead.")
            ranks.on_main(lambda: _forget_stop(folder))
            _train(config, ranks, folder)


def _forget_stop(folder: RunFolder) -> None:
    if (folder / "STOP").exists():
        log.info("The STOP file was left from before this job, so it is removed.")
        (folder / "STOP").unlink(missing_ok=True)


def _train(config: Config, ranks: Ranks, folder: RunFolder) -> None:
    status = ranks.on_main(folder.status)
    store = CheckpointStore(folder / "checkpoints", ranks)
    checkpoint = _latest(store, folder)
    if checkpoint:  # settings can be compared before anything loads; contents only afterwards
        stored = {k: v for k, v in checkpoint.state["identity"].items() if str(v).startswith("contents ")}
        require_same_run(checkpoint, identity(config, {}) | stored, config.run.allow_changes)

    def approve(digests: dict[str, str]) -> None:
        if checkpoint:
            require_same_run(checkpoint, identity(config, digests), config.run.allow_changes)

    weights = initial_weights(config)
    job = build_job(config, ranks, weights, ranks.on_main(folder.trained_on) if checkpoint else (), approve)
    state, changed = _state(job, weights, checkpoint)
    progress, metrics = state.progress, MetricsFile(folder / "metrics.jsonl")

    def open_folder() -> None:
        if checkpoint:
            store.set_aside_after(checkpoint)
        else:
            (folder / TRAINED).unlink(missing_ok=True)
        folder.record_config(config.plain())
        folder.record_trained_on(clip.id for clip in job.prepared.train.clips)
        if changed:
            record_previews(job, folder)
        metrics.rewind(progress.update - (progress.open_row is not None))
        folder.record(found=None)

    ranks.on_main(open_folder)
    stop = StopRequests(ranks, folder / "STOP", config.run.time_limit_minutes)
    wandb = WandbRun(config, status["id"] if ranks.is_main else None)
    outcome = {"state": "failed", "reason": ""}
    try:
        with stop.listening(), closing(UpdateBar(progress.update, config.last_update(progress.adaptation))) as bar:
            loop = Loop(job, state, folder, store, stop, metrics, wandb, bar, unsaved=changed)
            outcome = _conclude(loop, weights, status["found"] == "finished" and not changed)
    finally:
        wandb.finish(failed=outcome["state"] == "failed")
    if ranks.is_main and outcome["state"] == "finished":
        show_results(folder.path)


def _conclude(loop: Loop, weights: Weights, results_current: bool) -> dict[str, str]:
    job, folder, progress = loop.job, loop.folder, loop.state.progress
    outputs = [folder / "summary.json", folder / "report.html", *(folder / "export" / kind for kind in KINDS)]
    try:
        if not (results_current and loop.is_done() and job.ranks.on_main(lambda: all(p.exists() for p in outputs))):
            loop.run()
            finish(loop, initial_tensor(job.config, weights, loop.state.student))
        outcome = {"state": "finished", "reason": ""}
    except Stopped as request:
        log.info("Stopped by %s, with update %d saved. The same command carries on.", request, progress.update)
        outcome = {"state": "stopped", "reason": str(request)}
        if str(request) == TIME_LIMIT:  # the other kinds of stop may have only seconds left
            job.ranks.on_main(lambda: _write_interim_results(loop))

    def record() -> None:
        folder.record(**outcome, update=progress.update, asked_updates=loop.last_update, adaptation=progress.adaptation)
        (folder / "STOP").unlink(missing_ok=True)

    job.ranks.on_main(record)
    return outcome


def _write_interim_results(loop: Loop) -> None:
    try:
        write_results(loop.folder, loop.job.config, newest(loop), "stopped")
    except OSError as error:
        log.warning("The exports could not be written (%s). `python -m scripts.report` writes them later.", error)


def _latest(store: CheckpointStore, folder: RunFolder) -> Checkpoint | None:
    checkpoint, status = store.latest(), store.ranks.on_main(folder.status)
    if checkpoint is None and "update" in status:
        raise UserError(
            f"{folder.path} had reached update {status['update']}, but its checkpoints are gone. "
            "Restore them, or start over in another run.dir."
        )
    if checkpoint is None and folder.exists:
        log.warning("The earlier attempt ended before its first checkpoint, so training starts at update 1.")
    return checkpoint


def _state(job: Job, weights: Weights, checkpoint: Checkpoint | None) -> tuple[RunState, bool]:
    """The state to carry on from, and whether it differs from the checkpoint's."""
    config = job.config
    run_identity = identity(config, job.digests)
    changes = require_same_run(checkpoint, run_identity, config.run.allow_changes) if checkpoint else {}
    for change in changes.values():
        log.warning("Resuming with a change. %s.", change)
    stages = job.stages(weights)
    student = stages.pipeline.student
    best = BestState(torch.device("cpu"), student.dtype)
    best.register(config.eval.weights, stages.ema if config.eval.weights == "ema" else student)
    state = RunState(stages, best, run_identity, weights.architecture)
    if checkpoint is None:
        state.step_for(0)  # so that too little memory for the optimizer shows before the first evaluation
    else:
        state.restore(checkpoint, changes)
        log.info("Resumed from update %d.", state.progress.update)
    return state, checkpoint is None or bool(changes)
