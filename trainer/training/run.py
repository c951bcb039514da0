"""A training run from start to end. Called again, it carries on."""

import logging
import os
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from models.weights.read import SETTINGS_FILE
from models.weights.write import written_files
from trainer.assembly.blueprint import Blueprint
from trainer.assembly.job import build_job
from trainer.assembly.preflight import Preflight
from trainer.checkpoint.changes import allowed_changes
from trainer.checkpoint.store import Checkpoint, CheckpointStore
from trainer.config.schema import Config
from trainer.config.stages import ADAPT
from trainer.config.trust import vouch_for
from trainer.export.results import write_results
from trainer.export.weights import KINDS
from trainer.planning.rehearsal import Rehearsal
from trainer.runtime.launch import launched
from trainer.runtime.ranks import Ranks
from trainer.runtime.stopping import TIME_LIMIT, Stopped, StopRequests, failing_together
from trainer.storage.files import remove
from trainer.storage.run_folder import TRAINED, RunFolder
from trainer.tracking.console import Caveats, UpdateBar, caveat, handled_by, to_console, to_file
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.wandb_run import WandbRun
from trainer.training.comparison import BesideOriginal
from trainer.training.finish import exporter_of, finish, newest, previews_changed, record_previews, show_results
from trainer.training.forks import require_same_parent, take_past, take_stage_ends
from trainer.training.loop import Loop
from trainer.training.state import RunState

log = logging.getLogger(__name__)

RESERVE_FACTOR = 3  # a later checkpoint is larger, and a later report has more to draw


def train(config: Config) -> None:
    Blueprint(config).verify(ranks=int(os.environ.get("WORLD_SIZE", "1")))  # before the run's folder is claimed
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
            stack.enter_context(handled_by(caveats := Caveats()))
            _train(config, ranks, folder, caveats.texts)


def _forget_stop(folder: RunFolder) -> None:
    if (folder / "STOP").exists():
        log.info("The STOP file was left from before this job, so it is removed.")
        (folder / "STOP").unlink(missing_ok=True)


def _train(config: Config, ranks: Ranks, folder: RunFolder, caveats: list[str]) -> None:
    status, fork = ranks.on_main(folder.status), config.fork
    if fork:
        ranks.on_main(lambda: require_same_parent(folder, fork))
    flight = Preflight(config, ranks).for_training()
    checkpoint, weights = flight.checkpoint, flight.weights
    assert weights is not None
    if checkpoint is None and folder.exists:
        log.info("The earlier attempt ended before its first checkpoint, so training starts at update 1.")
    if config.run.estimate and checkpoint is None:
        Rehearsal.of(flight, {}).run(None)
    job = build_job(flight)
    comparison = BesideOriginal.sampled(flight, job)
    state, store = RunState(job, job.steps(weights), weights), CheckpointStore(folder / "checkpoints", ranks)
    changed = _restore(state, checkpoint, folder)
    progress, metrics = state.progress, MetricsFile(folder / "metrics.jsonl")
    is_current = not ranks.on_main(lambda: _open_folder(folder, state, checkpoint, changed)) and not changed
    stop = StopRequests(ranks, folder / "STOP", config.run.time_limit_minutes)
    wandb = WandbRun(config, status["id"] if ranks.is_main else None)
    outcome = {"state": "failed", "reason": ""}
    try:
        with stop.listening(), closing(UpdateBar(progress.update, state.programme.last_update)) as bar:
            loop = Loop(job, state, folder, store, stop, metrics, wandb, bar, caveats, unsaved=changed)
            if checkpoint and changed:  # so that the stored settings and the newest checkpoint agree
                loop.save()
            if fork:
                ranks.on_main(lambda: take_stage_ends(folder, fork, progress.ends, ranks))
            outcome = _conclude(loop, comparison, status["found"] == "finished" and is_current)
    finally:
        wandb.finish(failed=outcome["state"] == "failed")
    if ranks.is_main and outcome["state"] == "finished":
        show_results(folder.path)


def _restore(state: RunState, checkpoint: Checkpoint | None, folder: RunFolder) -> bool:
    """Returns whether the state differs from the run's newest checkpoint."""
    if checkpoint is None:
        state.step_for(0)  # so that too little memory for the optimizer shows before the first evaluation
        return True
    changes, run = allowed_changes(checkpoint, state.job.config, state.job.digests), checkpoint.run
    state.restore(checkpoint, changes)
    for change in changes.values():
        caveat(f"From update {state.progress.update + 1} on, the run has a change. {change}.")
    log.info("%s from update %d.", "Resumed" if run == folder.path else f"Forked off {run}", state.progress.update)
    lacks_aliases = checkpoint.state["aliases"] is None and bool(state.job.aliases)  # which its exports need
    return bool(changes) or run != folder.path or lacks_aliases


def _open_folder(folder: RunFolder, state: RunState, checkpoint: Checkpoint | None, changed: bool) -> bool:
    """Returns whether the previews are of other captions than before."""
    job, progress, start = state.job, state.progress, state.job.config.generator.checkpoint
    if checkpoint is None:
        (folder / TRAINED).unlink(missing_ok=True)
        remove(folder / "initial")
    elif (parent := RunFolder(checkpoint.run)) == folder:
        CheckpointStore(folder / "checkpoints", job.ranks).set_aside_after(checkpoint)
    else:
        take_past(folder, parent, progress.ends.values())
    if state.weights.settings and os.path.isabs(start) and not folder.kept_initial(start):
        home = state.weights.files[0].parent
        is_folder = Path(state.weights.origin).is_dir() and (home / SETTINGS_FILE).is_file()
        folder.keep_initial(start, [home / SETTINGS_FILE, *written_files(home)] if is_folder else state.weights.files)
    vouch_for(job.config)
    folder.record_config(job.config.plain())
    if (has_new_previews := previews_changed(job, folder)) or changed:
        record_previews(job, folder)
    MetricsFile(folder / "metrics.jsonl").rewind(progress.update - (progress.open_row is not None))
    folder.record(found=None)
    return has_new_previews


def _conclude(loop: Loop, comparison: BesideOriginal | None, results_current: bool) -> dict[str, str]:
    job, folder, progress = loop.job, loop.folder, loop.state.progress
    outputs = [folder / "summary.json", folder / "report.html", *(folder / "export" / kind for kind in KINDS)]
    try:
        results_current &= not progress.is_stale and bool(progress.yardstick or not job.prepared.blurred)
        if not (results_current and loop.is_done() and job.ranks.on_main(lambda: all(p.exists() for p in outputs))):
            loop.run(on_started=partial(_reserve_time, loop))
            finish(loop, comparison)
        outcome = {"state": "finished", "reason": ""}
    except Stopped as request:
        log.info("Stopped by %s, with update %d saved. The same command carries on.", request, progress.update)
        outcome = {"state": "stopped", "reason": str(request)}
        if str(request) == TIME_LIMIT:  # the other kinds of stop may have only seconds left
            job.ranks.on_main(lambda: _write_interim_results(loop))
            log.info("Weights: %s\nReport:  %s", folder / "export", folder / "report.html")

    def record() -> None:
        asked = {"asked_updates": loop.state.programme.last_update, "adaptation": progress.ends.get(ADAPT, 0)}
        folder.record(**outcome, update=progress.update, **asked)
        (folder / "STOP").unlink(missing_ok=True)

    job.ranks.on_main(record)
    return outcome


def _reserve_time(loop: Loop) -> None:
    """Under a time limit, do once what its stop will have to do, and stop that much sooner."""
    if loop.stop.deadline is None:
        return
    folder = loop.folder
    absent = [path for path in (folder / "export", folder / "report.html") if not path.exists()]

    def rehearse() -> None:
        _write_interim_results(loop)
        for path in absent:  # they would soon be stale
            remove(path)

    began = time.monotonic()
    loop.save()
    loop.job.ranks.on_main(rehearse)
    loop.stop.reserve(RESERVE_FACTOR * (time.monotonic() - began))


def _write_interim_results(loop: Loop) -> None:
    try:
        write_results(loop.folder, exporter_of(loop.state), newest(loop), "stopped")
    except OSError as error:
        log.warning("The exports could not be written (%s). `python -m scripts.report` writes them later.", error)
