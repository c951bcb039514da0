"""Making the videos to score, on any number of ranks."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from models.lpips import Lpips
from trainer.bank.catalogue import Clip, evaluation_order, preview_places
from trainer.bank.corpus import CHANGES, PATCHES, with_pictures
from trainer.bank.texts import Texts
from trainer.config.schema import Eval, Video
from trainer.data.draws import batches
from trainer.data.video.reading import to_frames
from trainer.data.video.writing import write_video
from trainer.evaluation.episodes import HeldOutEpisode, episode_scores
from trainer.evaluation.fidelity import averaged
from trainer.evaluation.replays import replay_errors, replay_scores
from trainer.evaluation.scores import Population, Scorer, Scores
from trainer.evaluation.shape_scores import caption_scores
from trainer.networks.conditions import CONTROLS, Condition, chained, joined_tracks
from trainer.networks.features import FeaturePath, Features
from trainer.networks.videos import VideoMaker
from trainer.runtime.pacer import Pacer
from trainer.runtime.seeding import derive
from trainer.tracking.goals import LAST

log = logging.getLogger(__name__)

SELECTION, FRESH = "selection", "fresh"  # noise that picks the best state, and noise that reports on it
CURVE_WINDOWS = 5  # of a long video, on fresh noise; selection scores only the first and the last


@dataclass(frozen=True)
class Evaluator:
    scorer: Scorer
    feature_path: FeaturePath  # through the full codec
    pacer: Pacer
    settings: Eval
    video: Video
    rewards: Mapping[str, float]  # the weight of each entry
    micro: int
    picture_share: float
    last_window: int  # the latent frame where it starts
    own_previews: Texts | None
    reads_shapes: bool  # the references are of the demo's task
    episodes: Sequence[HeldOutEpisode]  # that are predicted whole, on fresh noise
    lpips: Lpips | None  # which scores those

    @property
    def videos(self) -> int:
        return self.settings.videos

    @property
    def entries(self) -> list[str]:
        return [*self.scorer.spaces, *self.rewards, CHANGES, PATCHES]

    @cached_property
    def order(self) -> list[int]:
        """Videos 2 i and 2 i + 1 are made from the caption of held-out clip `order[i]`."""
        return evaluation_order(self.scorer.held_out.clips, self.settings.seed, -(-self.videos // 2))

    @cached_property
    def _previewed_pairs(self) -> list[int]:
        count = 0 if self.own_previews else self.settings.previews
        return preview_places(self.scorer.held_out.clips, self.order, count)

    @property
    def previewed(self) -> list[tuple[str, Clip | None, int | None]]:
        """For each saved video its text and, unless that is of eval.prompts, its held-out clip and its number."""
        if self.own_previews:
            return [(text, None, None) for text in self.own_previews.texts]
        clips = {2 * pair: self.scorer.held_out.clips[self.order[pair]] for pair in self._previewed_pairs}
        return [(clip.caption, clip, video) for video, clip in clips.items()]

    def own_share(self, count: int) -> list[int]:
        """Padded with repeats of the last video, because every rank must make the same calls."""
        ranks = self.scorer.ranks
        return [min(index, count - 1) for index in ranks.share(range(count + -count % ranks.size))]

    def __call__(self, maker: VideoMaker, noise: str, samples: Path | None = None) -> Scores:
        """Two videos for each held-out caption, from seeds that depend on nothing else. Previews go in `samples`."""
        held_out, path, given = self.scorer.held_out, self.feature_path, self._given(range(self.videos))
        clips = [self.order[index // 2] for index in range(self.videos)]
        starts, parts = self._window_starts(noise, maker.schedule.chunk_frames), defaultdict(list)
        shown = {2 * pair: place for place, pair in enumerate(self._previewed_pairs)}
        with path.resident(maker.device, self.entries):
            for ids in self.pacer("evaluate", batches(self.own_share(self.videos), self.micro)):
                conditions = self._conditions(ids)
                latents = self._latents(maker, conditions, noise, ids)
                for rows in batches(range(len(ids)), path.rows):
                    for start in starts:
                        parts[start].append(self._features(maker, latents[rows], [conditions[r] for r in rows], start))
                self._save(samples, [shown.get(index) for index in ids], latents)
        if samples and self.own_previews:
            self.preview(maker, noise, samples)
        values, errors = self._replays(maker, noise) if CONTROLS in held_out.tracks else ({}, {})
        if self.episodes and noise == FRESH:
            means, spreads = self._episodes(maker)
            values, errors = values | means, errors | spreads
        path.phases.report()

        captions, windows = [held_out.clips[clip].caption for clip in clips], {}
        for start in starts:
            videos = self.gathered(parts.pop(start), captions, self._prompts(clips, start), torch.tensor(clips))
            videos = replace(videos, given=None if start else torch.tensor(given))
            windows[start] = self.scorer(videos, with_captions=noise == FRESH and not start)
        scores = self._joined(windows)
        return replace(scores, values=scores.values | values, errors=scores.errors | errors)

    def _prompts(self, clips: Sequence[int], start: int) -> Tensor | None:
        """With the controls of the window that begins at latent frame `start`."""
        texts = self.scorer.held_out.captions
        if not (start and texts.tracks):
            return texts.prompts(clips)
        conditions = self._conditions(range(self.videos))
        tracks = {
            name: [one.tracks[name][start:][: len(own[0])] for one in conditions] for name, own in texts.tracks.items()
        }
        return replace(texts, texts=[one.text for one in conditions], tracks=tracks).prompts(range(self.videos))

    def _replays(self, maker: VideoMaker, noise: str) -> tuple[dict[str, float], dict[str, float]]:
        clips, path, found = list(dict.fromkeys(self.order)), self.feature_path, dict[int, Tensor]()
        with path.resident(maker.device, ()):
            for ids in self.pacer("evaluate", batches(self.own_share(len(clips)), self.micro)):
                pairs, seeds = (
                    [(clips[n], clips[n - 1]) for n in ids],
                    [derive(self.settings.seed, noise, "replay", n) for n in ids],
                )
                errors = replay_errors(maker, path, self.scorer.held_out, pairs, seeds, self.picture_share > 0)
                found |= dict(zip(ids, errors, strict=True))
        found = {n: errors for own in self.scorer.ranks.gather(found) for n, errors in own.items()}
        return replay_scores(torch.stack([found[n] for n in range(len(clips))]))

    def _episodes(self, maker: VideoMaker) -> tuple[dict[str, float], dict[str, float]]:
        path, ranks, found = self.feature_path, self.scorer.ranks, {}
        with path.resident(maker.device, ()):
            for index in self.pacer("evaluate", self.own_share(len(self.episodes))):
                first = index - index % ranks.size
                frames = max(len(one.clip.frames) for one in self.episodes[first : first + ranks.size])
                seed = derive(self.settings.seed, "episode", index)
                found[index] = episode_scores(
                    maker, path.codec, self.video, self.episodes[index], seed, frames, self.lpips
                )
        found = {index: scores for own in ranks.gather(found) for index, scores in own.items()}
        return averaged([found[index] for index in range(len(self.episodes))])

    def preview(self, maker: VideoMaker, noise: str, samples: Path) -> None:
        """Only the saved videos."""
        texts, videos = self.own_previews, [video for *_, video in self.previewed]
        for places in self.pacer("evaluate", batches(self.own_share(len(videos)), self.micro)):
            ids = places if texts else [videos[place] or 0 for place in places]
            with self.feature_path.resident(maker.device, ()):
                self._save(
                    samples,
                    places,
                    self._latents(maker, texts.take(ids) if texts else self._conditions(ids), noise, ids),
                )
        self.feature_path.phases.report()

    def _given(self, ids: Sequence[int]) -> list[bool]:
        """Which videos start from a picture: both of a pair, in an even spread."""
        return [math.ceil((n // 2 + 1) * self.picture_share) > math.ceil(n // 2 * self.picture_share) for n in ids]

    def _conditions(self, ids: Sequence[int]) -> list[Condition]:
        held_out = self.scorer.held_out
        conditions = held_out.captions.take([self.order[n // 2] for n in ids])
        for place, (index, one) in enumerate(zip(ids, conditions, strict=True)):
            later = chained(held_out.captions, derive(self.settings.seed, "later", index), self.last_window)
            conditions[place] = replace(one, tracks=joined_tracks(one.tracks, later))
        return with_pictures(conditions, held_out, self._given(ids))

    def _window_starts(self, noise: str, chunk: int) -> list[int]:
        count = CURVE_WINDOWS if noise == FRESH else 2
        return sorted({chunk * round(self.last_window / chunk * place / (count - 1)) for place in range(count)})

    def _latents(self, maker: VideoMaker, conditions: list[Condition], noise: str, ids: Sequence[int]) -> Tensor:
        seeds = [derive(self.settings.seed, noise, index) for index in ids]
        with self.feature_path.phases("rollout"):
            return maker.latents(conditions, seeds, self.last_window + maker.latent_shape[1])

    def _features(self, maker: VideoMaker, latents: Tensor, conditions: list[Condition], start: int) -> Features:
        """Of the window that begins at latent frame `start`."""
        path, texts = self.feature_path, [condition.text for condition in conditions]
        lead = latents[:, :, max(0, start - getattr(path.decoder, "memory", 0)) : start]
        window = latents[:, :, start : start + maker.latent_shape[1]]
        inputs = path.inputs(window, self.entries, None, lead if lead.shape[2] else None)
        pixels, given = inputs["pixels"], torch.tensor([start == 0 and c.picture is not None for c in conditions])
        own = self.caption_scores(pixels, texts, given if self.picture_share and start == 0 else None)
        with path.phases("encode"):
            if not given.any():
                return path.extractor(inputs, conditions, self.entries) | own
            own |= path.extractor(inputs, conditions, [CHANGES])
            # A given frame earns no credit: the encoders see the next frame in its place.
            pixels = pixels.clone()
            pixels[given, :, 0] = pixels[given, :, 1]
            if path.extractor.reads("latents", self.entries):
                window = torch.where(
                    given.view(-1, 1, 1, 1, 1).to(window.device), path.reopened(window, pixels), window
                )
            return path.extractor({"pixels": pixels, "latents": window}, conditions, self.entries) | own

    def caption_scores(self, pixels: Tensor, captions: list[str], given: Tensor | None = None) -> Features:
        return caption_scores(pixels, captions, given) if self.reads_shapes else {}

    def _joined(self, windows: dict[int, Scores]) -> Scores:
        first, last = windows[0], windows[self.last_window]
        if first is last:
            return first
        stride, frames = self.feature_path.decoder.time_stride, self.video.frames
        values, errors = ({f"{LAST}{name}": value for name, value in one.items()} for one in (last.values, last.errors))
        over_time = [{"frame": start * stride + frames} | scores.flat() for start, scores in windows.items()]
        return Scores(first.values | values, first.errors | errors, first.nearest, over_time, first.by_caption)

    @torch.no_grad()
    def _save(self, folder: Path | None, places: Sequence[int | None], latents: Tensor) -> None:
        for place, video in zip(places, latents.split(1), strict=True):
            if folder is not None and place is not None:
                parts = (to_frames(pixels[0]) for pixels in self.feature_path.decoder.stream([video]))
                try:
                    write_video(folder / f"{place:02d}{self.video.suffix}", parts, self.video.fps, quality=8)
                except OSError as error:
                    log.warning("A sample could not be saved in %s (%s). The run goes on.", folder, error)

    def gathered(
        self, parts: Iterable[Features], captions: list[str], prompts: Tensor | None, origins: Tensor
    ) -> Population:
        """One population from the features of every rank's `own_share`."""
        ranks, count = self.scorer.ranks, len(captions)
        own = [{entry: tensor.cpu() for entry, tensor in part.items()} for part in parts]

        def rows(entry: str) -> Tensor:
            return torch.cat([part.pop(entry) for part in own])

        def in_order(by_rank: Tensor) -> Tensor:
            return by_rank.unflatten(0, (ranks.size, len(by_rank) // ranks.size)).transpose(0, 1).flatten(0, 1)[:count]

        features = {
            e: in_order(ranks.to_columns(rows(e).flatten(1).to(ranks.device))).cpu() for e in self.scorer.spaces
        }
        whole = {e: in_order(torch.cat(ranks.gather(rows(e)))).float() for e in sorted(own[0])}
        changes, patches = whole.pop(CHANGES)[..., 0], whole.pop(PATCHES)
        own_scores = {name: values.flatten() for name, values in whole.items()}
        if len(self.rewards) > 1:
            own_scores["reward"] = torch.stack(
                [weight * own_scores[name] for name, weight in self.rewards.items()]
            ).sum(0)
        return Population(features, changes, patches, captions, prompts, origins, own_scores)
