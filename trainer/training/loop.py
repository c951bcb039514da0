"""The training loop: update, evaluate, log, save."""

import logging
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from trainer.assembly.job import Job
from trainer.checkpoint.store import CheckpointStore, SaveError
from trainer.errors import UserError
from trainer.evaluation.evaluator import SELECTION, Samples
from trainer.evaluation.gaming import gaming_warning
from trainer.evaluation.goals import badness
from trainer.runtime.stopping import Stopped, StopRequests
from trainer.storage.run_folder import RunFolder
from trainer.tracking.console import UpdateBar
from trainer.tracking.metrics import MetricsFile
from trainer.tracking.tables import number
from trainer.tracking.wandb_run import WandbRun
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

    def run(self) -> None:
        """Train to the end. Whether it returns or raises `Stopped`, the state is saved."""
        try:
            self.close_update()
            while not self.is_done():
                self.update()
                self.close_update()
        except Stopped:
            self.save()
            raise
        self.save()

    def pause(self, stage: str, share: float) -> None:
        self.bar.show(stage, share)
        self.stop.check()

    def is_done(self) -> bool:
        config, progress, best = self.job.config, self.state.progress, self.state.best.record
        since_best = sum(scores["update"] > best.update for scores in progress.evaluations) if best else 0
        out_of_patience = config.eval.patience is not None and since_best >= config.eval.patience
        return out_of_patience or progress.update >= config.train.updates

    def update(self) -> None:
        progress, started = self.state.progress, time.perf_counter()
        self.bar.update = progress.update + 1
        row = self.state.step(progress.update + 1, self.pause)
        progress.update += 1
        progress.open_row = row | {"time/update": time.perf_counter() - started}
        progress.skips_in_a_row = progress.skips_in_a_row + 1 if row["skipped"] else 0
        self.unsaved = True

    def close_update(self) -> None:
        """Evaluate, log and save the update just done. Update 0 is the initial weights."""
        config, progress = self.job.config, self.state.progress
        if progress.open_row is None:
            return
        update = progress.update
        row, improved = {"update": update, **progress.open_row}, False
        videos: list[tuple[Path, str]] = []
        if _is_due(update, config.eval.every) or update in (0, config.train.updates):
            scores, improved, videos = self.evaluate()
            row |= {f"eval/{name}": value for name, value in scores.items()}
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
        progress, step = self.state.progress, self.state.step
        if not progress.floor:
            progress.floor = evaluator.scorer.floor(evaluator.videos).flat()
        samples = Samples(self.folder / "samples" / f"update_{progress.update:06d}", config.video.fps)
        with step.student.swapped(step.ema.shards()) if config.eval.weights == "ema" else nullcontext():
            scores = evaluator(self.job.sampling_pipeline(step.student), SELECTION, self.pause, samples).flat()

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
        if warning := gaming_warning(progress.evaluations):
            progress.warnings.append(warning)
            log.warning("%s", warning)
        captions = self.job.prepared.held_out.clips
        videos = [(samples.folder / f"{index:02d}.mp4", captions[index].caption) for index in evaluator.previewed]
        return scores, improved, videos

    def save(self) -> None:
        if not self.unsaved:
            return
        self.state.save(self.store)
        self.unsaved = False
        best = self.state.best.record

        def after_commit() -> None:
            self.folder.record(update=self.state.progress.update)
            self.store.prune(self.job.config.checkpoint.keep, best.update if best else None)

        self.job.ranks.on_main(after_commit)


def _is_due(update: int, every: int) -> bool:
    return every > 0 and update % every == 0
