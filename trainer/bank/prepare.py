"""From the user's clips to a complete bank, computing only what it lacks."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from models.hub import digest_json
from models.protocols import Fingerprint, InputReader, TextEncoder
from trainer.bank import records
from trainer.bank.blurred import BlurredClips
from trainer.bank.captions import with_captions
from trainer.bank.catalogue import HELD_OUT, TRAIN, Clip, count_reasons, digest_clips
from trainer.bank.corpus import CHANGES, LATENTS, PATCHES
from trainer.bank.extract import ClipEncoder
from trainer.bank.folder import Bank, BankCorpus
from trainer.bank.intake import Intake, split_or_refuse, uses_bank_alone
from trainer.bank.kernel_fit import Recipe, block_rows, summary_bytes
from trainer.bank.split import FLATTERS, split
from trainer.bank.steering import Steering
from trainer.bank.summary import Summariser, Summary, Wanted, damaged_shards, recipes_of
from trainer.bank.texts import OwnPrompts, PromptDraws, Texts, embed_texts, embeddings_in, text_key
from trainer.bank.tracks import Tracks, digest_tracks, read_tracks, store_tracks, stored_signals, stored_tracks
from trainer.config.schema import Config
from trainer.data.listing.account import UNCAPTIONED, Rejection
from trainer.errors import UserError
from trainer.networks.conditions import CONTROLS, Condition
from trainer.runtime.ranks import Ranks
from trainer.storage.files import read_json_lines, remove, require_space, size_text
from trainer.storage.tensor_store import is_intact
from trainer.tracking.console import caveat

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Prepared:
    bank: Bank
    train: BankCorpus
    held_out: BankCorpus
    summaries: dict[str, Summary]
    digests: dict[str, str]  # of the clips and the frozen models, by the config key that names them
    prompts: OwnPrompts | None  # of data.prompts
    previews: Texts | None  # of eval.prompts
    blurred: dict[int, BankCorpus]  # training clips, by the side that they were reduced to; empty if they cannot be had


class Preparation:
    def __init__(
        self,
        config: Config,
        ranks: Ranks,
        encode: ClipEncoder,
        texts: Mapping[str, TextEncoder],
        readers: Mapping[str, InputReader],
        can_lack_latents: bool,
    ) -> None:
        """`texts` holds the text_encoder and, for a prompt-aware kernel, the prompt_encoder."""
        self.readers, self.can_lack_latents = readers, can_lack_latents
        self.config, self.ranks, self.encode, self.texts = config, ranks, encode, texts
        self.bank = Bank(Path(config.data.cache))
        self.alone = ranks.on_main(lambda: uses_bank_alone(config, self.bank))
        self.fingerprints = ranks.on_main(self._fingerprints)
        self.stores = {
            name: self.bank.store("text" if name in texts else "features", fingerprint)
            for name, fingerprint in self.fingerprints.items()
        }
        self.features = {name: store for name, store in self.stores.items() if name not in texts}
        self.embeddings = embeddings_in(self.stores, texts)
        self.rejected: list[Rejection] = []  # on rank 0
        self.trained_on: Collection[str] = ()
        self.rewrites_records = True  # of which clips the bank holds. A scoring on other clips must not
        self.late: set[str] = set()  # the sources among them that failed only in extraction

    def _fingerprints(self) -> dict[str, Fingerprint]:
        found = self.encode.fingerprints() | {name: encoder.fingerprint() for name, encoder in self.texts.items()}
        for entry in self.encode.by_caption:
            found[entry]["text"] = found["text_encoder"]
        if self.alone or not self.bank.writable:
            self._settle_for_stored(found)
        return found

    def _settle_for_stored(self, found: dict[str, Fingerprint]) -> None:
        """Where nothing can be extracted, do without what an older bank cannot have."""

        def is_stored(fingerprint: Fingerprint) -> bool:
            return bool(self.bank.store("features", fingerprint).shards())

        for entry, fingerprint in found.items():
            if not is_stored(fingerprint) and is_stored(without_code(fingerprint)):
                caveat(f"The bank does not say which code made its {entry}. They are used as they are.")
                found[entry] = without_code(fingerprint)
        if self.can_lack_latents and not is_stored(found[LATENTS]):
            del found[LATENTS]
        for entry in [entry for entry in found if self._is_optional(entry) and not is_stored(found[entry])]:
            caveat(f"The bank lacks the optional judge {entry}, and cannot add it. The run goes on without.")
            del found[entry]

    def _is_optional(self, entry: str) -> bool:
        return bool((judge := self.config.judge.get(entry.partition(".")[0])) and judge.optional)

    def survey(self, intake: Intake, wanted: Mapping[str, Wanted], example: Sequence[Condition]) -> dict[str, str]:
        """Refuse what `run` would, without changing the bank. Returns the digests that it expects."""
        self.trained_on = intake.trained_on
        self.encode.require_fitting_latents(intake.clips)
        if wanted and all(
            store.is_readable() for store in self.features.values()
        ):  # `run` mends a damaged shard, or names it
            recipes = recipes_of(self.config, intake.clips, self._stored(wanted))
            self._require_room(intake.clips, recipes, example)
        clips = self._without_known_failures(intake.clips)
        return self._digests(clips, intake.draws, self.tracks(clips))

    def _stored(self, wanted: Mapping[str, Wanted]) -> dict[str, Wanted]:
        return {entry: summary for entry, summary in wanted.items() if entry in self.features}

    def run(
        self,
        intake: Intake,
        wanted: Mapping[str, Wanted],
        approve: Callable[[list[Clip], dict[str, str]], None],
        texts: Collection[str],
    ) -> Prepared:
        """`approve` may refuse the clips and digests, on every rank. The bank's records are as they were until then."""
        ranks, config, draws, wanted = self.ranks, self.config, intake.draws, self._stored(wanted)
        self.rejected, self.trained_on = list(intake.rejected), intake.trained_on
        # Outside the lock, so that many runs can check a shared bank at the same time.
        damaged = [shard for store in self.stores.values() for shard in damaged_shards(store, config, ranks)]
        with ExitStack() as stack:
            ranks.on_main(lambda: stack.enter_context(self.bank.locked()))
            ranks.on_main(lambda: self._set_aside(damaged))
            for store in self.stores.values():
                store.refresh()
            clips = self._captioned(intake.clips)
            if intake.lacks_captions:
                approve(clips, ranks.on_main(lambda: self._digests(clips, draws, self.tracks(clips))))
            self._embed(
                {*(c.caption for c in clips), *texts, *intake.previews, *(draws.texts.values() if draws else ())}
            )
            clips = self._extract(clips, recipes_of(config, clips, wanted))
            tracks = ranks.on_main(lambda: self.tracks(clips))
            approve(clips, digests := self._digests(clips, draws, tracks))
            ranks.on_main(lambda: self._record(clips, tracks))
            train, held_out = (
                self._corpus([c for c in clips if c.split == side], tracks) for side in (TRAIN, HELD_OUT)
            )
            summaries = Summariser(config, ranks, self.bank, self.fingerprints)(train, held_out, wanted)
            blurred = self._blurred(train, [entry for entry, one in wanted.items() if one.judge])
        own = OwnPrompts(draws, self.embeddings) if draws else None
        shown = Texts(intake.previews, self.embeddings) if intake.previews else None
        return Prepared(self.bank, train, held_out, summaries, digests, own, shown, blurred)

    def tracks(self, clips: list[Clip]) -> Tracks:
        signals, stride = self.config.controls.signals, self.encode.codec.time_stride
        if self.alone and signals and signals != stored_signals(self.bank):
            raise UserError(
                f"The bank {self.bank.folder} lacks these controls at this scale. Set data.path to the clips."
            )
        if self.alone:
            return stored_tracks(self.bank, [*self.readers, *[CONTROLS] * bool(signals)], clips)
        tracks = read_tracks(self.readers, clips, stride)
        if signals:
            steering = Steering(signals, stride, self.config.video.frames)
            tracks[CONTROLS] = {clip.id: steering.track(clip) for clip in clips}
        return tracks

    def _digests(self, clips: list[Clip], draws: PromptDraws | None, tracks: Tracks) -> dict[str, str]:
        models = {name: without_code(one) for name, one in self.fingerprints.items() if not self._is_optional(name)}
        digests = {"data.path": digest_clips(clips)} | ({"data.prompts": draws.digest} if draws else {})
        return (
            digests | {f"{name}.model": digest_json(one) for name, one in models.items()} | digest_tracks(tracks, clips)
        )

    def _blurred(self, train: BankCorpus, judges: list[str]) -> dict[int, BankCorpus]:
        ranks, outside = self.ranks, {entry: self.fingerprints[entry] for entry in (*judges, CHANGES, PATCHES)}
        blurred = BlurredClips(self.bank, train, outside, self.config.video)
        stores = [store for corpus in blurred.corpora.values() for store in corpus.stores.values()]
        if damaged := [shard for store in stores for shard in damaged_shards(store, self.config, ranks)]:
            ranks.on_main(lambda: self._set_aside(damaged))
        if (lacking := ranks.on_main(blurred.lacking)) and self.bank.writable and not self.alone:
            with ranks.together(), self.encode.resident():
                blurred.extract(self.encode, ranks.share(lacking))
            for store in stores:
                store.refresh()
            lacking = ranks.on_main(blurred.lacking)
        return {} if lacking else blurred.corpora

    def _captioned(self, clips: list[Clip]) -> list[Clip]:
        if all(clip.caption != UNCAPTIONED for clip in clips):
            return clips
        clips, dropped = with_captions(clips, self.bank, self.encode, self.ranks)
        self.rejected += dropped
        return self.ranks.on_main(lambda: self._split(clips))

    def _without_known_failures(self, clips: list[Clip]) -> list[Clip]:
        """A file that failed in extraction last time will most likely be dropped again."""
        failed = {row["source"] for row in read_json_lines(self.bank.folder / "rejected.jsonl") if row.get("late")}
        return self._split([c for c in clips if c.source not in failed]) if failed and not self.alone else clips

    def _split(self, clips: list[Clip]) -> list[Clip]:
        return split_or_refuse(clips, self.rejected, self.late, self.trained_on, self.config, self.bank)

    def _set_aside(self, damaged: list[Path]) -> None:
        for shard in damaged:
            if not shard.exists() or is_intact(shard):  # another job mended it while this one waited
                continue
            if not self.bank.writable or (self.alone and shard.parent.parent.name == "features"):
                raise UserError(f"The shard {shard} is damaged. Restore it, or prepare again with data.path set.")
            log.warning("The shard %s is damaged; its contents will be computed again.", shard)
            shard.rename(shard.with_suffix(".damaged"))

    def _extract(self, clips: list[Clip], recipes: Mapping[str, Recipe]) -> list[Clip]:
        todo = self.ranks.on_main(lambda: self._plan_extraction(clips, recipes))
        if not todo:
            return clips
        with self.ranks.together(), self.encode.resident():
            # Each rank takes one stretch, so that all have work even if the set is a few large files.
            ordered = sorted(todo, key=lambda clip: (clip.video, clip.start))
            start, stop = (len(todo) * rank // self.ranks.size for rank in (self.ranks.rank, self.ranks.rank + 1))
            own = ordered[start:stop]
            failures = self.encode.extract(own, self.features, self.embeddings if self.encode.by_caption else None)
        failed = {failure.source: failure for found in self.ranks.gather(failures) for failure in found}
        for store in self.features.values():
            store.refresh()
        self.rejected += failed.values()
        self.late = set(failed)
        return self.ranks.on_main(lambda: self._split([clip for clip in clips if clip.source not in failed]))

    def lacking(self, clips: list[Clip]) -> dict[str, set[str]]:
        """The ids of the clips whose features are not stored, for each entry that has any."""
        ids = {name: {c.id for c in clips if self.encode.key(name, c) not in s} for name, s in self.features.items()}
        return {name: own for name, own in ids.items() if own}

    def _require_room(self, clips: list[Clip], recipes: Mapping[str, Recipe], example: Sequence[Condition]) -> int:
        """The disk for the lacking features and their summaries. It refuses what cannot be computed, or held."""
        if not (lacking := self.lacking(clips)):
            return 0
        for name in lacking:
            self._require_computable(name, can_compute=not self.alone)
        blank = self.encode.of_a_blank_clip(example, lacking)
        summaries = [(blank[entry].numel(), recipe) for entry, recipe in recipes.items() if entry in lacking]
        for width, recipe in summaries:
            block_rows(width, len(clips), recipe.landmarks, int(self.config.data.memory_limit_gb * 1e9))
        needed = sum(blank[name].nbytes * len(ids) for name, ids in lacking.items()) + summary_bytes(
            summaries, len(clips)
        )
        require_space(
            self.bank.folder, needed, "The features and their summaries need", "Free space or move data.cache."
        )
        return needed

    def _plan_extraction(self, clips: list[Clip], recipes: Mapping[str, Recipe]) -> list[Clip]:
        if not (lacking := self.lacking(clips)):
            return []
        needed = self._require_room(clips, recipes, Texts([clips[0].caption], self.embeddings).take([0]))
        for name in lacking:
            self._open_store(name)
        todo = [clip for clip in clips if any(clip.id in ids for ids in lacking.values())]
        log.info("Extracting %s for %d clips will need %s of disk.", ", ".join(lacking), len(todo), size_text(needed))
        remove(self.bank.folder / "contact_sheet.png")
        return todo

    def _require_computable(self, name: str, can_compute: bool = True) -> str | None:
        """Returns how stored features of that name differ from the wanted ones."""
        mismatch = self.bank.mismatch(self.stores[name], name, self.fingerprints[name])
        problem = f"holds {name} made with other settings ({mismatch})" if mismatch else f"lacks {name} for some clips"
        if not can_compute:
            raise UserError(
                f"The bank {self.bank.folder} {problem}. Match its settings, or set data.path to the clips."
            )
        self.bank.require_writable(problem)
        return mismatch and problem

    def _open_store(self, name: str) -> None:
        if problem := self._require_computable(name):
            log.info("The bank %s. They are kept, and new ones are computed.", problem)
        self.bank.label(self.stores[name], name, self.fingerprints[name])

    def _embed(self, texts: Collection[str]) -> None:
        captions = sorted(texts)

        def plan(name: str) -> list[str]:
            lacking = [caption for caption in captions if text_key(caption) not in self.stores[name]]
            if lacking:
                self._open_store(name)
            return lacking

        for name, encoder in self.texts.items():
            lacking = self.ranks.on_main(lambda name=name: plan(name))  # type: ignore[misc]
            with self.ranks.together():
                embed_texts(encoder, self.ranks.share(lacking), self.stores[name], self.ranks.device)
            self.stores[name].refresh()

    def _record(self, clips: list[Clip], tracks: Tracks) -> None:
        config, bank = self.config, self.bank
        held_out = [clip for clip in clips if clip.split == HELD_OUT]
        counts = f"{len(clips) - len(held_out):,} training and {len(held_out):,} held-out clips"
        if self.alone:
            log.info("%s.", counts)
            return
        how = split(clips, config.data, self.trained_on)[1]
        kind = "videos" if clips[0].episode is None else "episodes"
        told = f"{counts} from {len({clip.recording for clip in clips}):,} {kind}, split {how}."
        if windows := sum(clip.crop is not None for clip in clips):
            told += f" {windows:,} of them are overlapping windows and crops, each within its side."
        if FLATTERS in how:
            caveat(told)
        else:
            log.info("%s", told)
        is_recorded = self.rewrites_records or not (bank.folder / "clips.jsonl").exists()
        if is_recorded:
            records.record_rejections(bank, clips, self.rejected, self.late)
            records.record_clips(bank, clips)
        if self.rejected:
            where = (
                f"See {bank.folder / 'rejected.jsonl'}" if is_recorded else f"The first is {self.rejected[0].source}"
            )
            episodes = sorted({one.episode for one in self.rejected if one.episode is not None})
            whose = f", in episodes {', '.join(map(str, episodes))[:200]}" if episodes else ""
            log.warning("Rejected: %s%s. %s.", count_reasons(self.rejected), whose, where)
        records.say_what_is_amiss(clips, config)
        if bank.writable and is_recorded:
            store_tracks(bank, tracks, config.controls.signals)
            records.write_pictures(bank, clips, self.rejected, self.encode)

    def _corpus(self, clips: list[Clip], tracks: Tracks) -> BankCorpus:
        return BankCorpus(clips, self.features, self.embeddings, self.encode.by_caption, tracks)


def without_code(fingerprint: Fingerprint) -> Fingerprint:
    """A run records its plug-ins' code under keys of their own."""
    return {key: value for key, value in fingerprint.items() if key != "code"}
