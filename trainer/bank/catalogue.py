"""The clips that a bank holds, and the held-out split."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from models.hub import digest_json
from trainer.config.schema import Data
from trainer.data.draws import Shares, draw_weighted
from trainer.data.listing.account import Rejection
from trainer.data.video.decoding import NO_MARGINS, Margins
from trainer.data.video.timeline import Cut
from trainer.errors import UserError
from trainer.runtime.seeding import derive, random_state

TRAIN, HELD_OUT = "train", "heldout"
MIN_CLIPS = 2  # on each side of the split; an unbiased MMD needs a pair
FEW_HELD_OUT = 4  # held out whatever the share, if that is no more than a third
MAX_SCORED = 1024  # held-out clips
FLATTERS = "held-out scores will flatter the model"
MIN_VIDEOS = 5  # for a split by video


@dataclass(frozen=True, slots=True)
class Clip:
    video: str  # a digest of the file's contents
    start: float
    source: str
    caption: str
    split: str = TRAIN
    bars: Margins = NO_MARGINS
    part: int = 0  # which set of data.mix it is from,
    weight: float | None = None  # and that set's share of the mix
    # These are known only while the source is at hand.
    frames: tuple[int, ...] = ()
    flaws: tuple[str, ...] = ()  # what curation would have removed
    family: str | None = None  # names the video and its near-duplicates, if it has any

    @classmethod
    def of(cls, record: dict[str, Any]) -> "Clip":
        return replace(cls(**record), bars=Margins(*record.get("bars", ())))

    @property
    def id(self) -> str:
        return "-".join(map(str, (self.video, round(self.start * 1000), *(self.bars if any(self.bars) else ()))))

    @property
    def cut(self) -> Cut:
        return Cut(self.start, list(self.frames), self.bars)

    def record(self) -> dict[str, Any]:
        names = ["source", "caption", "split", "start", "video", *["bars"] * any(self.bars)]
        return {name: getattr(self, name) for name in (*names, *["part", "weight"] * (self.weight is not None))}


def grouped(clips: Sequence[Clip], key: Callable[[Clip], Hashable]) -> list[list[Clip]]:
    groups = defaultdict(list)
    for clip in clips:
        groups[key(clip)].append(clip)
    return list(groups.values())


def by_video(clips: Sequence[Clip]) -> list[list[Clip]]:
    return grouped(clips, lambda clip: clip.video)


def shares_of(clips: Sequence[Clip]) -> Shares | None:
    """Weights under which these clips stand for the mix, however many of each set they are. None without a mix."""
    if not clips or clips[0].weight is None:
        return None
    counts = Counter(clip.part for clip in clips)
    shares = np.array([(clip.weight or 0) / counts[clip.part] for clip in clips])
    return shares / shares.sum()


def split(clips: Sequence[Clip], data: Data, trained_on: Collection[str] = ()) -> tuple[list[Clip], str]:
    """Mark the held-out clips, and say how they were chosen. Each set of a mix has its own."""
    held: list[Clip] = []
    ways: dict[str, None] = {}
    taken: dict[str, bool] = {}  # whether a family is held out; one may reach into several sets
    for part in grouped(clips, lambda clip: clip.part):
        own, how = _held_out(part, data, taken)
        if data.mix and not 0 < len(own) < len(part):
            raise UserError(
                f"{data.mix[part[0].part].path} has {len(part)} usable clips, too few to hold some out and train on "
                "the others. Add videos to it, or leave it out of data.mix."
            )
        held, ways[how] = held + own, None
    how = ", and ".join(ways)
    if seen := sum(clip.id in trained_on for clip in held):
        held = [clip for clip in held if clip.id not in trained_on]
        how += f"; the clips have changed, and {seen} that the run trained on are kept out of the held-out set"
        if len(held) < MIN_CLIPS:
            raise UserError(
                "The clips have changed, and the run has trained on nearly all that would now be held out. "
                "Restore them, or name unseen ones with data.validation."
            )
    if len(held) < MIN_CLIPS or len(clips) - len(held) < MIN_CLIPS:
        raise UserError(
            f"{len(clips)} usable clips from {len(by_video(clips))} videos are too few to split: training and the "
            f"held-out set each need {MIN_CLIPS}. Add videos, raise data.clips_per_video or lower data.held_out."
        )
    ids = {clip.id for clip in held}
    return _interleaved([replace(clip, split=HELD_OUT if clip.id in ids else TRAIN) for clip in clips]), how


def _held_out(clips: list[Clip], data: Data, taken: dict[str, bool]) -> tuple[list[Clip], str]:
    """Digests are random, so their order is a shuffle."""
    if data.validation is not None:
        return [clip for clip in clips if clip.split == HELD_OUT], "by data.validation"

    def family(clip: Clip) -> str:
        return (data.curate and clip.family) or clip.video

    videos, families = by_video(clips), grouped(clips, family)
    wanted = max(1 if data.mix else MIN_CLIPS, min(FEW_HELD_OUT, len(clips) // 3), round(data.held_out * len(clips)))
    is_joined = len(families) < len(videos)
    if len(families) > 1 and (len(videos) >= MIN_VIDEOS or len(videos) == len(clips) or is_joined):
        held = [clip for clip in clips if taken.get(family(clip))]
        # A video that would swamp the held-out set comes last, and the very last always trains.
        free = [group for group in families if family(group[0]) not in taken]
        for group in sorted(free, key=lambda group: max(len(group), 2 * wanted)):
            is_held = taken[family(group[0])] = len(held) < wanted and len(held) + len(group) < len(clips)
            held += group if is_held else []
        return held, "by source video" + ", with near-duplicates kept together" * is_joined
    # The latest clips of each video in proportion, leaving every video its first.
    lateness = [((index + 0.5) / len(video), clip) for video in videos for index, clip in enumerate(video) if index]
    held = [clip for _, clip in sorted(lateness, key=lambda pair: -pair[0])[:wanted]]
    return held, f"by time range, as there are only {len(families)} videos; {FLATTERS}"


def _interleaved(clips: list[Clip]) -> list[Clip]:
    """So that the first clips on each side of the split are a sample of every set, in proportion while they last."""
    if clips[0].weight is None:
        return clips
    ordered = sorted(clips, key=lambda clip: (clip.video, clip.start))
    groups = grouped(ordered, lambda clip: (clip.part, clip.split))
    turns = [(rank / (clip.weight or 1), clip.part, clip) for group in groups for rank, clip in enumerate(group)]
    return [clip for *_, clip in sorted(turns, key=lambda turn: turn[:2])]


def evaluation_order(held_out: Sequence[Clip], seed: int, count: int) -> list[int]:
    """`count` held-out clips whose captions are generated from, shuffled so that no few videos dominate.

    Without a mix the first clip always leads: every bank has a preview of it.
    """
    scored = held_out[:MAX_SCORED]
    if (shares := shares_of(scored)) is not None:
        random = random_state(seed, "captions")
        return random.permutation(draw_weighted(random, shares, count)).tolist()
    order = [0, *sorted(range(1, len(scored)), key=lambda clip: derive(seed, "captions", clip))]
    return [order[index % len(order)] for index in range(count)]


def preview_places(held_out: Sequence[Clip], order: Sequence[int], count: int) -> list[int]:
    """Places in `order`. Another caption comes before another video, and that before a second clip of one."""
    captions, videos, places = set[str](), set[str](), list[int]()
    firsts = {clip: place for place, clip in reversed(list(enumerate(order)))}
    waiting = sorted(firsts.values())
    while waiting and len(places) < count:
        place = min(waiting, key=lambda p: (held_out[order[p]].caption in captions, held_out[order[p]].video in videos))
        waiting.remove(place)
        places.append(place)
        captions.add(held_out[order[place]].caption)
        videos.add(held_out[order[place]].video)
    return places


def digest_clips(clips: Sequence[Clip]) -> str:
    return digest_json([(c.id, c.caption, c.split, *([] if c.weight is None else [c.part, c.weight])) for c in clips])


def count_reasons(rejected: Sequence[Rejection]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in Counter(r.reason for r in rejected).most_common())
