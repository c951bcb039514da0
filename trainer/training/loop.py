"""The training loop: update, evaluate, log, save."""

import logging
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.assembly.job import Job
from trainer.bank.corpus import LATENTS
from trainer.checkpoint.best_state import BestState
from trainer.checkpoint.store import CheckpointStore, SaveError
from trainer.config.schema import Config
from trainer.config.stages import ADAPT, Programme
from trainer.errors import UserError
from trainer.evaluation.evaluator import SELECTION
from trainer.evaluation.verdict import gaming_warning
from trainer.export.results import PREVIEWS
from trainer.networks.sharded import Shards
from trainer.runtime.stopping import Stopped, StopRequests
from trainer.storage.files import remove
from trainer.storage.run_folder import RunFolder
from trainer.tracking.console import UpdateBar, caveat
from trainer.tracking.goals import badness
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.text import number, update_line
from trainer.tracking.wandb_run import WandbRun
from trainer.training.state import RunState

log = logging.getLogger(__name__)

HEADLINE = ("mmd", "judge", "patch_distance", "motion", "replay/gain")


PRINT_SECONDS = 15  # between updates' lines on the console; the log has them all
PREVIEWS_A_STAGE = 4
SAVE_WAITS = (1, 2, 4, 8, 15, 30)  # seconds


@dataclass
class Loop:
    job: Job
    state: RunState
    folder: RunFolder
    store: CheckpointStore
    stop: StopRequests
    metrics: MetricsFile
    wandb: WandbRun
    bar: UpdateBar
    caveats: list[str]  # all that this job has given so far
    unsaved: bool
    recent_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=20))
    printed_at: float = -math.inf
    has_learned: bool = False  # in this job, so that its clips count as trained on

    def run(self, on_started: Callable[[], None]) -> None:
        """Train to the end. Whether it returns or raises `Stopped`, the state is saved."""
        self.job.pacer.listener = self.between_microbatches
        try:
            if self.state.progress.is_stale:
                self.rescore()
            self.close_update()
            on_started()
            while not self.is_done():
                self.update()
                self.close_update()
            self.measure_real_clips()  # a run of an older release may have finished without
        except Stopped:
            self.save()
            raise
        self.save_patiently()

    def between_microbatches(self, activity: str, share: float) -> None:
        self.bar.show(activity, share)
        self.stop.check()

    def is_done(self) -> bool:
        patience, progress, best = self.job.config.eval.patience, self.state.progress, self.state.best.record
        programme = self.state.programme
        since = max(best.update, programme.stages[-1].start) if best else math.inf
        out_of_patience = patience is not None and sum(s["update"] > since for s in progress.evaluations) >= patience
        return out_of_patience or progress.update >= programme.last_update

    def update(self) -> None:
        progress, programme, started = self.state.progress, self.state.programme, time.perf_counter()
        update, last = progress.update + 1, programme.last_update
        stage, step = programme.at(update), self.state.step_for(update)
        if update == stage.start + 1 and len(programme.stages) > 1:
            self.recent_seconds.clear()  # another stage's pace says nothing of this one's
            self.printed_at = -math.inf
            log.info("Stage %s starts, on %s.", stage.name, " and ".join(stage.objectives))
        if update == 1 + sum(one.updates for one in programme.stages if one.name == ADAPT):
            for objective in self.state.steps.objectives.values():
                objective.adapted()
        self.bar.begin(update, last, [activity for one in step.objectives for activity in one.activities])
        row: dict[str, Any] = step(update) | ({"stage": stage.name} if len(programme.stages) > 1 else {})
        end = last if stage is programme.stages[-1] else min(stage.end, last)
        is_end = update == (last if stage is programme.stages[-1] else stage.end)
        progress.update, progress.ends, progress.closes = update, programme.ends(update), stage.name if is_end else None
        progress.open_row, self.unsaved = row | {"time/update": time.perf_counter() - started}, True
        progress.skips_in_a_row = progress.skips_in_a_row + 1 if row["skipped"] else 0
        self.has_learned |= row["lr"] > 0 and not row["skipped"]
        self.recent_seconds.append(progress.open_row["time/update"])
        left = (end - update) * statistics.fmean(self.recent_seconds)
        is_shown = time.monotonic() - self.printed_at >= PRINT_SECONDS or update == end
        self.printed_at = time.monotonic() if is_shown else self.printed_at
        line = update_line({"update": update, **progress.open_row}, last, left, is_last_stage=end == last)
        log.log(logging.INFO if is_shown else logging.DEBUG, "%s", line)

    def close_update(self) -> None:
        """Evaluate, log and save the update just done. Update 0 is the initial weights."""
        config, progress, programme = self.job.config, self.state.progress, self.state.programme
        if progress.open_row is None:
            return
        update, stage = progress.update, programme.at(progress.update)
        row, improved, within = {"update": update, **progress.open_row}, False, update - stage.start
        samples = self.folder / "samples" / f"update_{update:06d}"
        if not update or progress.closes or update == programme.last_update or _is_due(within, stage.eval_every):
            scores = self.evaluate(update, self.scored_weights)
            improved = self.offer(scores, self.scored_weights)
            row |= {f"eval/{name}": value for name, value in scores.items()}
            if not update:
                progress.adapts = should_adapt(config, scores, LATENTS in self.job.prepared.train.stores)
        elif not stage.eval_every and within > 1 and _is_due(within, stage.updates // PREVIEWS_A_STAGE):
            self.job.evaluator.preview(self.state.steps.pipeline.maker, SELECTION, self.cleared(samples))
            log.info("Update %d: previews are in %s.", update, samples)
        if update:
            self.job.ranks.on_main(lambda: self.metrics.append(row))
        self.wandb.log(row, self.previews_in(samples))
        progress.open_row, self.unsaved = None, True
        if progress.skips_in_a_row > config.train.max_skips:
            raise UserError(
                f"{progress.skips_in_a_row} updates in a row were not finite, so training stops. Check the initial "
                "weights, lower optimizer.lr, or set the precision of the codec and encoders to fp32."
            )
        if progress.closes and stage is not programme.stages[-1]:  # no later checkpoint could be forked in its place
            self.save_patiently()
        elif update and (improved or _is_due(update, config.checkpoint.every)):
            try:
                self.save()
            except SaveError as error:
                log.warning("%s Training goes on.", error)

    def previews_in(self, samples: Path) -> list[tuple[Path, str]]:
        """With captions that may be published."""
        aliases = {} if self.job.config.export.file_names else self.job.aliases
        captions = [aliases.get(text, text) for text, *_ in self.job.evaluator.previewed]
        videos = [
            (samples / f"{place:02d}{self.job.config.video.suffix}", caption) for place, caption in enumerate(captions)
        ]
        return [(file, caption) for file, caption in videos if file.exists()]

    @property
    def scored_weights(self) -> Shards | None:
        """None stands for the live ones."""
        return self.state.steps.ema.shards() if self.job.config.eval.weights == "ema" else None

    def cleared(self, samples: Path) -> Path:
        """Without the videos of earlier captions."""
        self.job.ranks.on_main(lambda: remove(samples) if (samples / PREVIEWS).exists() else None)
        return samples

    def measure_real_clips(self) -> None:
        progress, evaluator = self.state.progress, self.job.evaluator
        is_judge_new = any(f"judge/{entry}" not in progress.floor for entry in evaluator.scorer.judges)
        if not progress.floor or is_judge_new:
            progress.floor, progress.yardstick = evaluator.scorer.floor(evaluator.videos).flat(), []
        if not progress.yardstick and self.job.prepared.blurred:
            progress.yardstick, self.unsaved = evaluator.scorer.yardstick(self.job.prepared.blurred), True

    def evaluate(self, update: int, shards: Shards | None) -> dict[str, float]:
        """The scores of these weights, which are those of `update`."""
        metric, samples = self.job.config.eval.metric, self.cleared(self.folder / "samples" / f"update_{update:06d}")
        self.measure_real_clips()
        with nullcontext() if shards is None else self.state.student.swapped(shards):
            scores = self.job.evaluator(self.state.steps.pipeline.maker, SELECTION, samples).flat()
        if metric not in (*scores, "update") and "mmd" in scores:
            raise UserError(f"eval.metric={metric} cannot be measured on these clips. Choose another score.")
        return scores

    def offer(self, scores: dict[str, float], shards: Shards | None, update: int | None = None) -> bool:
        """Record an evaluation. Returns whether it is the best yet."""
        progress, metric = self.state.progress, self.job.config.eval.metric
        update = progress.update if update is None else update
        progress.evaluations.append(row := {"update": update, **scores})
        score = badness(metric, row.get(metric, math.nan) if "mmd" in scores else math.nan, progress.floor)
        improved = self.state.best.offer(shards or self.state.student.shards(), score, update)
        shown = ", ".join(
            f"{name} {number(scores[name])}" for name in dict.fromkeys((metric, *HEADLINE)) if name in scores
        )
        log.info("Update %d: %s%s", update, shown or "no finite score", " (best)" if improved else "")
        matched = [one for one in progress.evaluations if one["update"] >= self.state.programme.main.start]
        if matched and self.job.config.loss.enabled and (warning := gaming_warning(matched)):
            progress.warnings.append(warning)
            log.warning("%s", warning)
        return improved

    def rescore(self) -> None:
        """After a change of the scoring, the best weights so far compete again, under the new one."""
        state, progress, was = self.state, self.state.progress, self.state.best
        progress.floor, progress.yardstick = {}, []
        contenders = {was.record.update: was.snapshot} if was.record else {}
        if progress.open_row is None and progress.update not in contenders:
            contenders[progress.update] = self.scored_weights  # type: ignore[assignment]
        log.info("The scoring has changed, so the weights of updates %s are scored again.", sorted({0, *contenders}))
        scores = {update: self.evaluate(update, one) for update, one in ({0: state.initial()} | contenders).items()}
        # Nothing below can be interrupted, so a stop never finds the best state half replaced.
        progress.evaluations = [] if 0 in contenders else [{"update": 0, **scores[0]}]
        progress.once_best += [was.record.update] if was.record else []
        state.best, progress.warnings, progress.is_stale, self.unsaved = BestState(), [], False, True
        for update, shards in contenders.items():
            self.offer(scores[update], shards, update)

    def save_patiently(self) -> None:
        """For a stage's last checkpoint: wait for a full disk, and end the job rather than go on without it."""
        for seconds in SAVE_WAITS:
            try:
                self.save()
                return
            except SaveError as error:
                log.warning("%s It is tried again in %g s.", error, seconds)
                time.sleep(seconds)
        self.save()

    def save(self) -> None:
        if not self.unsaved:
            return

        def write_records() -> None:
            self.metrics.flush()
            if self.has_learned:
                self.folder.record_trained_on(clip.id for clip in self.job.prepared.train.clips)

        try:
            self.job.ranks.on_main(write_records)
        except (OSError, UserError) as error:
            raise SaveError(
                f"metrics.jsonl could not be written ({error}). Free space in {self.folder.path}."
            ) from error
        progress, best = self.state.progress, self.state.best.record
        progress.caveats = list(dict.fromkeys([*progress.caveats, *self.caveats]))
        self.state.save(self.store)
        self.unsaved = False

        def after_commit() -> None:
            kept = [*progress.ends.values(), *progress.once_best, *([best.update] if best else [])]
            self.store.prune(self.job.config.checkpoint.keep, kept)
            with suppress(OSError):  # on a full disk, the checkpoint itself says how far the run is
                self.folder.record(update=progress.update)

        self.job.ranks.on_main(after_commit)


def should_adapt(config: Config, scores: Mapping[str, float], has_latents: bool) -> bool:
    """From the evaluation before update 1. It says what was measured and what follows from it."""
    adapt, reach = config.adapt, scores.get("reach")
    is_far = reach is not None and reach < adapt.reach
    measured = f"The kernel's reach is {number(reach)}, {'below' if is_far else 'not below'} {adapt.reach:g}."
    collapses = is_far and config.loss.enabled and config.loss.kernel == "gaussian"
    danger = (
        f"{measured} The initial videos are so unlike the references that the loss will push them apart more than it "
        "draws them in, and the MMD can fall while they get worse."
    )
    if adapt.when == "always" or (adapt.when == "auto" and is_far and has_latents):
        why = f"{measured} " if adapt.when == "auto" else ""
        log.info("%sThe first %d updates adapt the student to the references.", why, adapt.updates)
        if Programme.of(config).last_update <= adapt.updates:
            log.warning(
                "train.updates=%d ends the run before matching starts. Raise it to match.", config.train.updates
            )
        return True
    if collapses and adapt.when == "auto":
        raise UserError(f"{danger} The bank has no latents to adapt on: set data.path, or add adapt.when=never.")
    if collapses:
        caveat(danger, "To adapt by flow matching first, set adapt.when=auto.")
    elif adapt.when == "auto":
        log.info("%s The run goes without adapting.", measured)
    return False


def _is_due(update: int, every: int) -> bool:
    return every > 0 and update % every == 0
