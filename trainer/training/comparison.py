"""The student beside the model that it came from, at the student's steps and at the model's own."""

import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from trainer.assembly.given_videos import MIN_VIDEOS, find_videos, score_videos
from trainer.assembly.job import Job
from trainer.assembly.preflight import Preflight
from trainer.bank.intake import needs_samples
from trainer.bank.originals import Samples
from trainer.export.results import FEW, FULL
from trainer.networks.videos import VideoMaker
from trainer.runtime.meters import hardware, seconds
from trainer.storage.files import atomic, remove
from trainer.tracking.console import caveat

SAMPLED_REFERENCES = (
    'The clips called "real" are the original model\'s own samples, so no score compares with real data.'
)


@dataclass(frozen=True)
class BesideOriginal:
    few: Samples
    full: Samples
    is_of_references: bool  # the full sampler's samples are the references themselves

    @classmethod
    def sampled(cls, flight: Preflight, job: Job) -> "BesideOriginal | None":
        """Call it before the student takes its memory."""
        config, order, clips = job.config, job.evaluator.order, job.prepared.held_out.clips
        if is_own := job.ranks.on_main(lambda: needs_samples(config)):
            caveat(SAMPLED_REFERENCES)
        if not job.blueprint.family or config.original.compared < MIN_VIDEOS:
            return None
        if not job.ranks.on_main(lambda: job.prepared.bank.writable):
            caveat("The bank is read-only, so the original model is not sampled for the report.")
            return None
        prompts = [clips[order[video // 2 % len(order)]].caption for video in range(config.original.compared)]
        originals = flight.originals
        few = originals.compared(prompts, len(config.sampler.levels))
        return cls(
            few, originals.references() if is_own else originals.compared(prompts, config.original.steps), is_own
        )

    def rows(self, job: Job, maker: VideoMaker, scores: dict[str, dict[str, float]]) -> list[dict[str, Any]]:
        """`scores` are those of the `initial` and the `best` weights, and the `floor`."""
        rows, count = [], job.config.eval.videos
        for samples in (self.full, self.few):
            if samples is self.full and self.is_of_references:
                own = {"scores": scores["floor"], "samples": min(count, len(job.prepared.train))}
            else:
                clips = job.ranks.on_main(partial(find_videos, job.config, samples.manifest))
                own = {"scores": score_videos(job, clips).flat(), "samples": len(clips)}
            rows.append({"model": "original", "steps": samples.steps, **own, **samples.timing})
        student = {"steps": self.few.steps, "samples": count, **_timing(job, maker)}
        rows.append({"model": "student, before training", "scores": scores["initial"], **student})
        rows.append({"model": "student", "scores": scores["best"], **student})
        return rows

    def copy_previews(self, job: Job, folder: Path) -> None:
        """Of the same captions as the student's."""
        for name, samples in {FEW: self.few, **({} if self.is_of_references else {FULL: self.full})}.items():
            remove(folder / name)
            for place, (_, _, video) in enumerate(job.evaluator.previewed):
                if video is not None and video < samples.count:
                    with atomic(folder / name / f"{place:02d}{job.config.video.suffix}") as copy:
                        shutil.copyfile(samples.files[video], copy)


def _timing(job: Job, maker: VideoMaker) -> dict[str, Any]:
    """In batches of the same size as the original's."""
    path, count = job.evaluator.feature_path, job.config.batch.micro
    conditions = job.prepared.held_out.captions.take([0] * count)
    elapsed = seconds(lambda: path.decode(maker.latents(conditions, range(count))), maker.device)
    path.phases.report()
    return {"seconds": elapsed / count, "machine": hardware(maker.device)}
