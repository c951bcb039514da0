"""Recordings beside what the model makes from their first frames and any controls."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from models.lpips import Lpips
from trainer.bank.scanner import content_digest
from trainer.cli.commands import Generate
from trainer.config.paths import set_location
from trainer.data.controls.alignment import placed
from trainer.data.controls.files import ControlSource, read_controls
from trainer.data.controls.signals import aligned
from trainer.data.listing.account import UNNAMED, CaptionedFile
from trainer.data.listing.columns import Columns
from trainer.data.listing.folders import GENERATION_MARKER
from trainer.data.listing.hub_sets import local_set
from trainer.data.listing.manifest import list_sources
from trainer.data.listing.prompts import read_prompts
from trainer.data.orders import Order, filling
from trainer.data.video.cutting import span_of
from trainer.data.video.decoding import Frames, UnusableError
from trainer.data.video.reading import frames_at_rate, read_frames, read_timeline
from trainer.data.video.writing import write_mp4
from trainer.errors import UserError
from trainer.evaluation.episodes import given_frames
from trainer.evaluation.fidelity import COMPARED_FRAMES, OVER_FROZEN, Fidelity, averaged, lpips_of
from trainer.inference.generation import settings_of
from trainer.inference.model import Model
from trainer.inference.sources import Source
from trainer.storage.files import short_hash, slug
from trainer.tracking.console import progress
from trainer.tracking.text import horizon_rows, text_table, with_error

log = logging.getLogger(__name__)


def replay(options: Generate, source: Source) -> None:
    model = Model(source)
    model.require_causal("replay=")
    if options.controls and not model.controls:
        raise UserError(f"{source.name} was trained without controls. Leave out controls=.")
    if clash := [key for key in ("start", "video", "strength", "then", "extended_prompts") if getattr(options, key)]:
        raise UserError(f"A replay follows its recording. Leave out {clash[0]}=.")
    recordings = _episodes(options, model)
    digests = {path: content_digest(path) for path in {one.path for one in recordings}}
    episodes = {order: one for one in recordings for order in _orders(one, options.samples, digests)}
    settings = settings_of(options, model, options.frames, [])
    scores: list[dict[str, float]] = []
    lpips = lpips_of(model.config, source.ranks.device)
    with filling(Path(options.out, GENERATION_MARKER), settings, list(episodes), source.ranks) as todo:
        own = source.ranks.share(todo)
        model.embed(order.prompt for order in own)
        for order in progress(own, "Replaying", len(own)):
            try:
                parts = _side_by_side(model, episodes[order], options, order.sample, lpips, scores)
                write_mp4(Path(options.out, order.name), parts, model.fps, options.crf)
            except (UnusableError, ValueError) as error:
                one = episodes[order]
                name = one.path if one.episode is None else f"Episode {one.episode}, in {one.path},"
                raise UserError(f"{name} cannot be replayed: {error}.") from error
    log.info("%d replays made in %s, each with the recording on the left.", len(todo), options.out)
    scores = [one for own in source.ranks.gather(scores) for one in own]
    if scores:
        means, errors = averaged(scores)
        flat = means | {f"stderr/{name}": error for name, error in errors.items()}
        log.info("\n%s\n", text_table(horizon_rows(flat)))
        log.info(
            "They are %s dB above a frozen frame, in up to %d frames.", with_error(flat, OVER_FROZEN), COMPARED_FRAMES
        )


def _episodes(options: Generate, model: Model) -> list[CaptionedFile]:
    data = model.config.data
    columns = Columns(None, None, True, bool(model.controls), data.control_column, data.camera)
    listing = list_sources(local_set(set_location(str(options.replay)), columns), columns, None, UNNAMED)
    for one in listing.rejected:
        log.warning("Left out: %s (%s).", one.source, one.reason)
    if options.controls and listing.sources[1:]:
        raise UserError("controls= names those of one recording. Leave it out, or give replay= one video.")
    episodes = [
        one._replace(controls=ControlSource(options.controls)) if options.controls else one for one in listing.sources
    ]
    if not episodes:
        raise UserError(f"replay={options.replay} has no usable video. Give a video, a folder or a manifest.")
    if model.controls and not all(one.controls for one in episodes):
        raise UserError(
            f"replay={options.replay} needs videos that all have controls, as in training, or controls=FILE."
        )
    prompts = read_prompts(Path(options.prompts)) if options.prompts else []
    fallback = prompts or model.captions
    if not fallback and any(one.caption == UNNAMED for one in episodes):
        raise UserError("A recording has no caption, and the model lists none. Add prompts=FILE, with one line.")
    return [one._replace(caption=fallback[0]) if prompts or one.caption == UNNAMED else one for one in episodes]


def _orders(episode: CaptionedFile, samples: int, digests: Mapping[str, str]) -> list[Order]:
    """Named by their contents, so that a changed recording is replayed again."""
    rows = read_controls(episode.controls).rows.tobytes().hex() if episode.controls else ""
    label = slug(Path(episode.path).stem, 80) if episode.episode is None else f"episode_{episode.episode:06d}"
    stem = f"{label}-{short_hash(repr([digests[episode.path], episode.segment, rows]))}"
    return [Order(f"{stem}-{sample}.mp4", episode.caption, episode.caption, sample) for sample in range(samples)]


def _side_by_side(
    model: Model,
    episode: CaptionedFile,
    options: Generate,
    sample: int,
    lpips: Lpips | None,
    scores: list[dict[str, float]],
) -> Iterator[Frames]:
    """At its end, it adds the replay's own to the `scores`."""
    path, config, controls = Path(episode.path), model.config, None
    timeline = read_timeline(path, picture_rate=model.fps)
    span = span_of(episode.segment, timeline, alone=False)
    numbers = frames_at_rate(timeline, span, model.fps)[: options.frames]
    given = given_frames(bool(model.controls), model.codec.time_stride)
    if len(numbers) <= given:
        raise ValueError(f"it has no frame to predict after the {given} that the student is given")
    if model.controls and episode.controls:
        on_video = placed(read_controls(episode.controls), timeline.span(*span), episode.episode is not None)
        controls = aligned(on_video.leading_to(numbers, timeline.moments(numbers)), config.controls.signals or [])[1:]
    real = read_frames(path, numbers, config.video)
    start = np.stack(list(itertools.islice(real, given)))
    made = model.stream(
        episode.caption, seed=options.seed, sample=sample, start=start, frames=len(numbers), controls=controls
    )
    fidelity = Fidelity(start[-1], lpips)
    pairs = zip(itertools.chain(start, real), itertools.chain.from_iterable(made), strict=True)
    for place, (recorded, predicted) in enumerate(pairs):
        if place >= given:
            fidelity.add(predicted, recorded)
        yield np.concatenate((recorded, predicted), 1)[None]
    scores.append(fidelity.scores())
