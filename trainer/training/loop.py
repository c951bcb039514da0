"""The training loop: update, evaluate, log, save."""

import logging
import math
import statistics
import time
from collections import deque
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.assembly.job import Job
from trainer.bank.corpus import LATENTS
from trainer.checkpoint.store import CheckpointStore, SaveError
from trainer.errors import UserError
from trainer.evaluation.evaluator import SELECTION
from trainer.evaluation.goals import badness
from trainer.evaluation.verdict import gaming_warning
from trainer.runtime.stopping import Stopped, StopRequests
from trainer.storage.run_folder import RunFolder
from trainer.tracking.console import UpdateBar
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.text import number, update_line
from trainer.tracking.wandb_run import WandbRun
from trainer.training.adaptation import plan_adaptation
from trainer.training.state import RunState

log = logging.getLogger(__name__)

HEADLINE = ("mmd", "judge", "patch_distance", "motion")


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
    unsaved: bool
    recent_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=5))

    def run(self) -> None:
        """Train to the end. Whether it returns or raises `Stopped`, the state is saved."""
        self.job.pacer.listener = self.between_microbatches
        try:
            self.close_update()
            while not self.is_done():
                self.update()
                self.close_update()
        except Stopped:
            self.save()
            raise
        self.save()

    @property
    def last_update(self) -> int:
        return self.job.config.last_update(self.state.progress.adaptation)

    def between_microbatches(self, activity: str, share: float) -> None:
        self.bar.show(activity, share)
        self.stop.check()

    def is_done(self) -> bool:
        patience, progress, best = self.job.config.eval.patience, self.state.progress, self.state.best.record
        since = max(best.update, progress.adaptation) if best else math.inf
        out_of_patience = patience is not None and sum(s["update"] > since for s in progress.evaluations) >= patience
        return out_of_patience or progress.update >= self.last_update

    def update(self) -> None:
        progress, started = self.state.progress, time.perf_counter()
        step = self.state.step_for(progress.update + 1)
        self.bar.begin(progress.update + 1, self.last_update, [a for o in step.objectives for a in o.activities])
        row: dict[str, Any] = step(progress.update + 1)
        progress.update += 1
        if progress.adaptation:
            row["stage"] = "adapt" if progress.update <= progress.adaptation else "match"
        progress.open_row = row | {"time/update": time.perf_counter() - started}
        progress.skips_in_a_row = progress.skips_in_a_row + 1 if row["skipped"] else 0
        self.recent_seconds.append(progress.open_row["time/update"])
        end = min(progress.adaptation, self.last_update) if row.get("stage") == "adapt" else self.last_update
        left = (end - progress.update) * statistics.fmean(self.recent_seconds)
        log.info("%s", update_line({"update": progress.update, **progress.open_row}, self.last_update, left))
        self.unsaved = True

    def is_evaluated(self, update: int) -> bool:
        """At the start and end of each stage, and at that stage's cadence."""
        config, boundary = self.job.config, self.state.progress.adaptation
        within, every = (
            (update, config.adapt.eval_every) if update < boundary else (update - boundary, config.eval.every)
        )
        return within == 0 or update == self.last_update or _is_due(within, every)

    def close_update(self) -> None:
        """Evaluate, log and save the update just done. Update 0 is the initial weights."""
        config, progress = self.job.config, self.state.progress
        if progress.open_row is None:
            return
        update = progress.update
        row, improved = {"update": update, **progress.open_row}, False
        videos: list[tuple[Path, str]] = []
        if self.is_evaluated(update):
            scores, improved, videos = self.evaluate()
            row |= {f"eval/{name}": value for name, value in scores.items()}
            if update == 0:
                progress.adaptation = plan_adaptation(config, scores, LATENTS in self.job.prepared.train.stores)
            elif update == progress.adaptation < self.last_update:
                log.info("Adaptation is done. Matching starts, and runs to update %d.", self.last_update)
        if update:
            self.job.ranks.on_main(lambda: self.metrics.append(row))
        self.wandb.log(row, videos)
        progress.open_row, self.unsaved = None, True
        if progress.skips_in_a_row > config.train.max_skips:
            raise UserError(
                f"{progress.skips_in_a_row} updates in a row were not finite, so training stops. Check the initial "
                "weights, lower optimizer.lr, or set the precision of the codec and encoders to fp32."
            )
        if update and (improved or _is_due(update, config.checkpoint.every)):
            try:
                self.save()
            except SaveError as error:
                log.warning("%s Training goes on.", error)

    def evaluate(self) -> tuple[dict[str, float], bool, list[tuple[Path, str]]]:
        """The scores, whether they are the best yet, and the sample videos with their captions."""
        config, evaluator = self.job.config, self.job.evaluator
        progress, stages = self.state.progress, self.state.stages
        if not progress.floor:
            progress.floor = evaluator.scorer.floor(evaluator.videos).flat()
        samples = self.folder / "samples" / f"update_{progress.update:06d}"
        with self.state.student.swapped(stages.ema.shards()) if config.eval.weights == "ema" else nullcontext():
            scores = evaluator(stages.pipeline.maker, SELECTION, samples).flat()

        metric = config.eval.metric
        if metric not in scores and "mmd" in scores:
            raise UserError(f"eval.metric={metric} cannot be measured on these clips. Choose another score.")
        score = badness(metric, scores.get(metric, float("nan")), progress.floor)
        improved = self.state.best.offer(config.eval.weights, score, progress.update)
        progress.evaluations.append({"update": progress.update, **scores})
        shown = ", ".join(
            f"{name} {number(scores[name])}" for name in dict.fromkeys((metric, *HEADLINE)) if name in scores
        )
        log.info("Update %d: %s%s", progress.update, shown or "no finite score", " (best)" if improved else "")
        matched = [scores for scores in progress.evaluations if scores["update"] >= progress.adaptation]
        if matched and (warning := gaming_warning(matched)):
            progress.warnings.append(warning)
            log.warning("%s", warning)
        videos = [(samples / f"{place:02d}.mp4", text) for place, (text, *_) in enumerate(evaluator.previewed)]
        return scores, improved, [video for video in videos if video[0].exists()]

    def save(self) -> None:
        if not self.unsaved:
            return
        try:
            self.job.ranks.on_main(self.metrics.flush)
        except (OSError, UserError) as error:
            raise SaveError(
                f"metrics.jsonl could not be written ({error}). Free space in {self.folder.path}."
            ) from error
        self.state.save(self.store)
        self.unsaved = False
        best = self.state.best.record

        def after_commit() -> None:
            self.store.prune(self.job.config.checkpoint.keep, best.update if best else None)
            with suppress(OSError):  # on a full disk, the checkpoint itself says how far the run is
                self.folder.record(update=self.state.progress.update)

        self.job.ranks.on_main(after_commit)


def _is_due(update: int, every: int) -> bool:
    return every > 0 and update % every == 0
