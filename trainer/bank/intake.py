"""Where a bank's clips come from."""

import itertools
import logging
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from trainer.bank.catalogue import HELD_OUT, Clip, count_reasons
from trainer.bank.extract import workers
from trainer.bank.file_captions import named
from trainer.bank.folder import FORMAT_VERSION, ORIGINALS, UNPACKED, Bank
from trainer.bank.records import record_rejections, say_what_is_used
from trainer.bank.rendering import SHAPES_FOLDER, rendered
from trainer.bank.scanner import Scanner
from trainer.bank.split import leaks, split
from trainer.bank.steering import Steering, require_all_steered
from trainer.bank.texts import PromptDraws
from trainer.bank.windows import with_windows
from trainer.config.schema import Config
from trainer.data.listing.account import UNCAPTIONED, UNNAMED, Listing, Rejection
from trainer.data.listing.columns import Columns
from trainer.data.listing.hub_sets import local_set
from trainer.data.listing.manifest import list_sources
from trainer.data.listing.prompts import prompts_file, stream_prompts
from trainer.data.video.cutting import Cutting
from trainer.errors import UserError
from trainer.storage.files import read_json_lines
from trainer.tracking.console import caveat

log = logging.getLogger(__name__)

MOST_PREVIEWS = 64
VIDPROM = "hf://gdhe17/Self-Forcing/vidprom_filtered_extended.txt"


@dataclass(frozen=True)
class Intake:
    """What a job was given, before any model has seen it."""

    clips: list[Clip]  # each on its side of the split
    rejected: list[Rejection]
    trained_on: Collection[str]
    draws: PromptDraws | None  # of data.prompts
    previews: list[str]  # of eval.prompts

    @property
    def lacks_captions(self) -> bool:
        return any(clip.caption == UNCAPTIONED for clip in self.clips)


def take_in(
    config: Config,
    trained_on: Collection[str],
    prompts: tuple[PromptDraws | None, list[str]] | None,
    time_stride: int = 1,
    sampled: Path | None = None,
) -> Intake:
    """The scan is remembered in the bank, so a run does not repeat a check's. `sampled` lists a model's own clips."""
    bank, (draws, previews) = Bank(Path(config.data.cache)), prompts or (None, [])
    is_alone = uses_bank_alone(config, bank)
    if bank.version < FORMAT_VERSION and (is_alone or config.data.sets):
        caveat(
            "The bank is from a release that misread flipped, interlaced, transparent and untagged HD videos, and "
            "uneven frame times. What it holds is used as it is.",
            "A new data.cache decodes the clips afresh.",
        )
    require_present(config)
    if config.controls.use is True and not config.controls.signals:
        raise UserError(
            "The clips have no controls. Put x.npy, x.csv or x.jsonl beside each x.mp4; docs/controls.md has more."
        )
    if is_alone and config.data.prompts and not config.training_prompts:
        raise UserError(
            "These settings make each video from a clip's caption, and the bank has clips, so data.prompts would do "
            "nothing. Leave it out, or add loss.references=independent loss.prompt_aware=false picture.share=0."
        )
    if is_alone:
        log.info("data.path is not set, so the bank %s is used as it stands.", bank.folder)
        return Intake(bank.clips(), [], trained_on, draws, previews)
    with bank.locked():
        clips, rejected = find_clips(config, bank, sampled)
        if signals := config.controls.signals:
            steering = Steering(signals, time_stride, config.video.frames)
            faults = dict(steering.faults(clips))
            _say_unused_fields(steering.unused.keys() - {signal.name for signal in signals})
            clips, rejected = [c for c in clips if c not in faults], [*rejected, *dict.fromkeys(faults.values())]
        return Intake(
            split_or_refuse(clips, rejected, (), trained_on, config, bank), rejected, trained_on, draws, previews
        )


def _say_unused_fields(names: Collection[str]) -> None:
    if names:
        shown = ", ".join(sorted({name.partition(":")[0] for name in names}))[:500]
        log.info("Counters, clocks and state are no controls: %s. data.control_column='a,b' names your own.", shown)


def require_present(config: Config) -> None:
    """Before a bank's folder is made."""
    for path in (local_path(config, part.path) for part in config.data.sets):
        if not path.exists():
            list_videos(config, path, with_controls=False)


def local_path(config: Config, location: str) -> Path:
    """Of a set, which is downloaded if it is on the hub."""
    return local_set(location, Columns(camera=config.data.camera))


def split_or_refuse(
    clips: list[Clip],
    rejected: list[Rejection],
    late: Collection[str],
    trained_on: Collection[str],
    config: Config,
    bank: Bank,
) -> list[Clip]:
    try:
        return with_windows(split(clips, config.data, trained_on)[0], config.data, config.video)
    except UserError as error:
        record_rejections(bank, clips, rejected, late)
        raise UserError(f"{error} Rejected: {count_reasons(rejected) or 'none'}.") from error


def read_own_prompts(config: Config) -> tuple[PromptDraws | None, list[str]]:
    """Those to train on, and those to preview."""
    draws = PromptDraws.read(prompts_file(config.training_prompts), config) if config.training_prompts else None
    previews = stream_prompts(Path(config.eval.prompts)) if config.eval.prompts else ()
    return draws, list(itertools.islice(previews, MOST_PREVIEWS))


def uses_bank_alone(config: Config, bank: Bank) -> bool:
    """Without `data.path`, a bank of the user's clips is used as it stands, videos or no videos."""
    if any(part.path == config.data.cache for part in config.data.sets):
        raise UserError("data.cache is the folder of the clips. Give the bank a folder of its own.")
    if config.data.sets:
        return False
    if holds_own_clips(config, bank):
        return True
    if config.data.shapes is None and not config.sampled_model:
        raise UserError(
            "No clips were named. Set data.path to your clips, or data.cache to a prepared bank. Or let Wan make them "
            f"from prompts, such as the published data.prompts={VIDPROM}"
        )
    return False


def needs_samples(config: Config) -> bool:
    """Whether the references are a pipeline's own samples."""
    return config.asks_for_samples and not holds_own_clips(config, Bank(Path(config.data.cache)))


def holds_own_clips(config: Config, bank: Bank) -> bool:
    """Whether it has clips that the run would not render or sample itself."""
    file = bank.folder / "clips.jsonl"
    makers = {SHAPES_FOLDER: config.data.shapes, ORIGINALS: config.sampled_model}
    made = (makers.get(Path(row.get("source", "")).parent.parent.name) for row in read_json_lines(file))
    return file.exists() and not any(made)


def list_videos(config: Config, path: Path, with_controls: bool) -> Listing:
    data = config.data
    default = UNCAPTIONED if config.captioner.enabled else data.default_caption
    if default is None and data.name_uncaptioned:
        default = UNNAMED
    columns = Columns(
        data.video_column,
        data.caption_column,
        default is not None,
        with_controls,
        data.control_column,
        data.camera,
        config.video.frames == 1,
    )
    return list_sources(path, columns, Path(data.root) if data.root else None, default, Path(data.cache, UNPACKED))


def _say_counts(path: Path, listing: Listing) -> None:
    ignored = ", ".join(f"{count:,} {suffix}" for suffix, count in listing.ignored.most_common(8))
    kind = "episodes" if any(source.episode is not None for source in listing.sources) else "videos or segments"
    parts = {
        f"{len(listing.sources):,} {kind}": True,
        f"{listing.defaulted:,} of them without a caption of their own": listing.defaulted,
        f"{len(listing.rejected):,} left out": listing.rejected,
        f"{listing.ignored.total():,} other files ({ignored})": listing.ignored,
    }
    log.info("%s: %s.", path, "; ".join(text for text, count in parts.items() if count))
    for note in listing.notes:
        log.info("%s", note)
    for doubt in listing.doubts:
        log.warning("%s", doubt)
    if listing.hints and (listing.defaulted or any(one.reason == "no caption" for one in listing.rejected)):
        log.warning("Some captions may have been missed: %s.", "; ".join(listing.hints[:3]))


def find_clips(config: Config, bank: Bank, sampled: Path | None = None) -> tuple[list[Clip], list[Rejection]]:
    data, video = config.data, config.video
    whole, is_steered = _joined(config, paths_of(config, bank, sampled)), bool(config.controls.signals)
    if is_steered:
        require_all_steered(whole.sources)
    curate = data.curate is True or (bool(data.sets) and (data.curate == "auto" or data.curate))
    options = (bool(data.sets), curate, data.frame_rate == "repeat", bool(data.windows), data.picture_rate)
    scanner = Scanner(bank.folder / "scans", Cutting(video, data.clip_limit, *options, is_steered))
    clips = named(scanner.scan(whole, workers(config), remember=bank.writable))
    if data.sets and clips:
        say_what_is_used(clips, scanner.seconds, config)
    if not data.mix:
        clips = [replace(clip, split=HELD_OUT, part=0) if clip.part else clip for clip in clips]
        leaking = dict(leaks(clips, scanner.copies, video.frames / video.fps) if data.keep_copies_together else ())
        return [clip for clip in clips if clip not in leaking], [*whole.rejected, *leaking.values()]
    counts, total = Counter(clip.part for clip in clips), sum(part.weight for part in data.mix)
    if empty := [part.path for number, part in enumerate(data.mix) if not counts[number]]:
        reasons = count_reasons(whole.rejected) or "none"
        raise UserError(f"{empty[0]}, in data.mix, has no usable clip of its own. Rejected: {reasons}.")
    return [replace(clip, weight=data.mix[clip.part].weight / total) for clip in clips], whole.rejected


def paths_of(config: Config, bank: Bank, sampled: Path | None = None) -> list[Path]:
    """The sets, or else the sampled or the rendered clips, and then the held-out ones."""
    paths = [local_path(config, part.path) for part in config.data.sets] or [sampled or rendered(config, bank)]
    return [*paths, local_path(config, config.data.validation)] if config.data.validation else paths


def _joined(config: Config, paths: list[Path]) -> Listing:
    """What two sets both name belongs to the later. The held-out clips come last."""
    whole = Listing()
    for number, path in enumerate(paths):
        listing = list_videos(config, path, with_controls=bool(config.controls.signals))
        if config.data.sets:
            _say_counts(path, listing)
        own = {(source.path, source.segment) for source in listing.sources}
        for source in (source for source in whole.sources if (source.path, source.segment) in own):
            whole.reject(source.path, "named twice", f"it counts for {path}")
        whole.sources = [source for source in whole.sources if (source.path, source.segment) not in own]
        whole.sources += [source._replace(part=number) for source in listing.sources]
        whole.rejected += listing.rejected
    return whole
