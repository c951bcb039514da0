"""Scoring saved weights, or any folder of videos, against a run's references."""

import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import torch

from trainer.assembly.frozen import build_text_encoders
from trainer.assembly.job import Job, build_job
from trainer.config.commands import Evaluate
from trainer.data.manifest import Rejection, list_sources
from trainer.data.sampler import batches
from trainer.data.tables import Columns
from trainer.errors import UserError
from trainer.evaluation.evaluator import FRESH, with_matches
from trainer.evaluation.scores import Scores
from trainer.export.sources import Source
from trainer.networks.features import Features
from trainer.reference.catalogue import Clip, Scanner, count_reasons
from trainer.reference.extract import ClipEncoder, decode_clips, workers
from trainer.storage.files import write_json
from trainer.tracking.console import UpdateBar
from trainer.tracking.tables import score_rows, text_table

log = logging.getLogger(__name__)

UNCAPTIONED = "\x01"  # stands in for a caption while files are listed
MIN_VIDEOS = 2


def evaluate(source: Source, options: Evaluate) -> None:
    """Write a flat map of scores, their standard errors and the real-against-real floor."""
    config, ranks, videos = source.config, source.ranks, options.videos
    if videos is None:
        # The weights are whole, with any adapter merged in.
        lora, train = (
            config.lora.model_copy(update={"rank": None}),
            config.train.model_copy(update={"parameters": None}),
        )
        fsdp = config.fsdp.model_copy(update={"replicas": 1})
        config, weights = config.model_copy(update={"lora": lora, "train": train, "fsdp": fsdp}), source.weights()
        job = build_job(config, ranks, weights)
        bar = UpdateBar(0, 1, ["evaluate"])
        scores, count = job.evaluator(job.sampling_pipeline(job.student(weights)), FRESH, bar.show), config.eval.videos
        bar.close()
    else:
        clips = ranks.on_main(lambda: _find_videos(source, Path(videos)))
        job = build_job(config, ranks, None)
        scores, count = _score_videos(job, clips), len(clips)
    floor = job.evaluator.scorer.floor(count)
    result = scores.flat() | {f"floor/{name}": value for name, value in floor.flat().items()} | {"videos": count}
    ranks.on_main(lambda: write_json(Path(options.out), result))
    log.info("\n%s", text_table(score_rows({f"{count} videos": scores.flat(), "real clips": floor.flat()})))


def _find_videos(source: Source, videos: Path) -> list[Clip]:
    """The opening of each file. Copies of one video all count, since they are a real lack of diversity."""
    listing = list_sources(videos, Columns(caption_optional=True), None, UNCAPTIONED)
    clips = Scanner(None, source.config.video, 1, distinct=False).scan(listing, workers(source.config))
    if listing.rejected:
        log.warning("Left out: %s. The first is %s.", count_reasons(listing.rejected), listing.rejected[0].source)
    if len(clips) < MIN_VIDEOS:
        video = source.config.video
        raise UserError(
            f"{videos} has {len(clips)} usable videos of {video.frames / video.fps:.2f} s; scoring needs {MIN_VIDEOS}."
        )
    return clips


def _score_videos(job: Job, clips: list[Clip]) -> Scores:
    config, evaluator, device = job.config, job.evaluator, job.ranks.device
    captions = ["" if clip.caption == UNCAPTIONED else clip.caption for clip in clips]
    prompts = None
    if config.loss.prompt_aware and all(captions):
        prompts = torch.cat(list(build_text_encoders(config)["prompt_encoder"].encode(captions, device)))
    elif config.loss.prompt_aware:
        log.warning("Some videos have no caption, so the MMD ignores prompts and does not compare with the run's.")
    encode = ClipEncoder(config, job.frozen.extractor, job.frozen.codec, device)

    def encoded() -> Iterator[Features]:
        for ids in batches(evaluator.own_share(len(clips)), config.batch.encode_rows):
            failures: list[Rejection] = []
            decoded = itertools.chain.from_iterable(decode_clips([clips[index]], config, failures) for index in ids)
            frames = [frames for _, frames in decoded]
            if failures:
                raise UserError(f"{failures[0].source} changed while it was being scored ({failures[0].reason}).")
            pixels = encode.pixels(frames)
            yield with_matches(encode(pixels, evaluator.entries), pixels, [captions[index] for index in ids])

    return evaluator.scorer(evaluator.gathered(encoded(), captions, prompts, -1 - torch.arange(len(clips))))
