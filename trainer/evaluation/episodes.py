"""Whole held-out recordings, predicted from their first frames and under their own controls."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from models.lpips import Lpips
from models.protocols import Codec
from trainer.bank.catalogue import Clip, grouped
from trainer.bank.folder import BankCorpus
from trainer.bank.steering import Steering
from trainer.config.schema import Config, Video
from trainer.data.video.reading import read_cuts, to_frames, to_pixels
from trainer.evaluation.fidelity import Fidelity
from trainer.networks.conditions import CONTROLS, Condition
from trainer.networks.videos import VideoMaker

MOST_FRAMES = 257  # of a recording: one that is given, and a horizon of 256


@dataclass(frozen=True)
class HeldOutEpisode:
    clip: Clip  # with all the frames of its recording or shot
    condition: Condition


def given_frames(has_controls: bool, time_stride: int) -> int:
    """Without controls, only a second frame can show how things are moving."""
    return 1 if has_controls else 1 + time_stride


def held_out_episodes(
    config: Config, held_out: BankCorpus, train: Sequence[Clip], time_stride: int
) -> list[HeldOutEpisode]:
    """The first `eval.episodes`. They are read from the videos, so a bank without those has none."""
    if not config.eval.episodes or config.input:
        return []
    signals, trained_on = config.controls.signals, {(clip.recording, clip.shot) for clip in train}
    places = {clip.id: place for place, clip in enumerate(held_out.clips)}
    usable = [clip for clip in held_out.clips if clip.frames and not clip.crop]
    episodes: list[HeldOutEpisode] = []
    for clips in grouped(usable, lambda clip: (clip.recording, clip.shot, clip.caption)):
        clip = _joined(clips, config.video, ends_at_last_clip=(clips[0].recording, clips[0].shot) in trained_on)
        if len(episodes) < config.eval.episodes and len(clip.frames) > given_frames(bool(signals), time_stride):
            tracks = {CONTROLS: Steering(signals, time_stride, len(clip.frames)).track(clip)} if signals else {}
            (condition,) = held_out.captions.take([places[clip.id]])
            episodes.append(HeldOutEpisode(clip, replace(condition, tracks=tracks)))
    return episodes


def _joined(clips: Sequence[Clip], video: Video, ends_at_last_clip: bool) -> Clip:
    """From the first clip, for as long as each begins within the one before or its sequel."""
    first = min(clips, key=lambda clip: clip.start)
    frames: list[int] = []
    moments: list[float] = []
    end = 0
    for clip in sorted(clips, key=lambda clip: clip.start):
        offset = round((clip.start - first.start) * video.fps)
        if offset > len(frames):
            break
        frames[offset:] = [*clip.frames, *clip.sequel]
        moments[offset:] = clip.moments
        end = offset + len(clip.frames) if ends_at_last_clip else len(frames)
    end = min(end, MOST_FRAMES)
    return replace(first, frames=tuple(frames[:end]), moments=tuple(moments[:end]))


@torch.no_grad()
def episode_scores(
    maker: VideoMaker, codec: Codec, video: Video, episode: HeldOutEpisode, seed: int, frames: int, lpips: Lpips | None
) -> dict[str, float]:
    """Against the recording's own pixels. It makes that many `frames`, since all ranks must make the same calls."""
    real = next(read_cuts(Path(episode.clip.source), [episode.clip.cut], video))
    given = given_frames(CONTROLS in episode.condition.tracks, codec.time_stride)
    opening = codec.encode(to_pixels([real[:given]], maker.device, maker.dtype)).to(maker.dtype)
    length = 1 + -(-(frames - 1) // codec.time_stride)
    following = maker.latents([replace(episode.condition, given=opening[0])], [seed], length)
    parts = codec.stream(torch.cat((opening, following), 2).split(maker.latent_shape[1], 2))
    made = [picture for part in parts for picture in to_frames(part[0])]
    fidelity = Fidelity(real[given - 1], lpips)
    for predicted, recorded in zip(made[given : len(real)], real[given:], strict=True):
        fidelity.add(predicted, recorded)
    return fidelity.scores()
