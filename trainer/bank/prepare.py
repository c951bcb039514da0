"""From the user's clips to a complete bank, computing only what it lacks."""

import itertools
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from models.hub import digest_json
from models.protocols import Fingerprint, TextEncoder
from trainer.bank import intake, records
from trainer.bank.captions import with_captions
from trainer.bank.catalogue import HELD_OUT, TRAIN, Clip, by_video, count_reasons, digest_clips, split
from trainer.bank.corpus import LATENTS
from trainer.bank.extract import ClipEncoder
from trainer.bank.folder import FORMAT_VERSION, Bank, BankCorpus
from trainer.bank.summaries import Summariser, Wanted, damaged_shards, recipes_of
from trainer.bank.summary import Recipe, Summary, block_rows, summary_bytes
from trainer.bank.texts import OwnPrompts, PromptDraws, Texts, embed_texts, embeddings_in, text_key
from trainer.config.schema import Config
from trainer.data.listing.account import UNCAPTIONED, Rejection
from trainer.data.listing.prompts import stream_prompts
from trainer.errors import UserError
from trainer.networks.conditions import Condition
from trainer.runtime.ranks import Ranks
from trainer.storage.files import read_json_lines, remove, require_space, size_text
from trainer.storage.tensor_store import is_intact

log = logging.getLogger(__name__)

MOST_PREVIEWS = 64


@dataclass(frozen=True)
class Prepared:
    bank: Bank
    train: BankCorpus
    held_out: BankCorpus
    summaries: dict[str, Summary]
    digests: dict[str, str]  # of the clips and the frozen models, by the config key that names them
    prompts: OwnPrompts | None  # of data.prompts
    previews: Texts | None  # of eval.prompts


@dataclass(frozen=True)
class Outlook:
    """What is known of the bank before anything is extracted."""

    digests: dict[str, str]
    captions: list[str]
    text_width: int


class Preparation:
    def __init__(
        self,
        config: Config,
        ranks: Ranks,
        encode: ClipEncoder,
        texts: Mapping[str, TextEncoder],
        trained_on: Collection[str] = (),
    ) -> None:
        """`texts` holds the text_encoder and, for a prompt-aware kernel, the prompt_encoder."""
        self.trained_on = trained_on
        self.config, self.ranks, self.encode, self.texts = config, ranks, encode, texts
        self.bank = Bank(Path(config.data.cache))
        self.alone = ranks.on_main(lambda: intake.uses_bank_alone(config, self.bank))
        self.fingerprints = ranks.on_main(self._fingerprints)
        self.stores = {
            name: self.bank.store("text" if name in texts else "features", fingerprint)
            for name, fingerprint in self.fingerprints.items()
        }
        self.features = {name: store for name, store in self.stores.items() if name not in texts}
        self.embeddings = embeddings_in(self.stores, texts)
        self.rejected: list[Rejection] = []  # on rank 0
        self.draws: PromptDraws | None = None
        self.late: set[str] = set()  # the sources among them that failed only in extraction

    def _fingerprints(self) -> dict[str, Fingerprint]:
        found = self.encode.fingerprints() | {name: encoder.fingerprint() for name, encoder in self.texts.items()}
        for entry in self.encode.by_caption:
            found[entry]["text"] = found["text_encoder"]
        if self.alone or not self.bank.writable:
            self._settle_for_stored(found)
        return found

    def _settle_for_stored(self, found: dict[str, Fingerprint]) -> None:
        """Where nothing can be extracted, do without what a bank of the first release cannot have."""

        def is_stored(fingerprint: Fingerprint) -> bool:
            return bool(self.bank.store("features", fingerprint).shards())

        for entry, fingerprint in found.items():
            if not is_stored(fingerprint) and is_stored(without_code(fingerprint)):
                log.warning("The bank does not say which code made its %s. They are used as they are.", entry)
                found[entry] = without_code(fingerprint)
        optional = self.config.adapt.when == "auto" and self.config.continuation.space is None
        optional &= not self.config.picture.share
        if optional and not is_stored(found[LATENTS]):
            del found[LATENTS]
        for entry in [entry for entry in found if self._is_optional(entry) and not is_stored(found[entry])]:
            log.warning("The bank lacks the optional judge %s, and cannot add it. The run goes on without.", entry)
            del found[entry]

    def _is_optional(self, entry: str) -> bool:
        return bool((judge := self.config.judge.get(entry.partition(".")[0])) and judge.optional)

    def run(self, wanted: Mapping[str, Wanted], approve: Callable[[Outlook], None] = lambda _: None) -> Prepared:
        """`approve` may refuse, on every rank. The bank's records are as they were until it has accepted."""
        ranks, config = self.ranks, self.config
        wanted = {entry: summary for entry, summary in wanted.items() if entry in self.features}
        self.draws, previews = ranks.on_main(lambda: read_own_prompts(config))
        # Outside the lock, so that many runs can check a shared bank at the same time.
        damaged = [shard for store in self.stores.values() for shard in damaged_shards(store, config, ranks)]
        with ExitStack() as stack:
            ranks.on_main(lambda: stack.enter_context(self.bank.locked()))
            ranks.on_main(lambda: self._set_aside(damaged))
            clips = ranks.on_main(self.catalogue)
            recipes = recipes_of(config, clips, wanted)
            clips = self._captioned(clips)
            self._embed({*(c.caption for c in clips), *previews, *(self.draws.texts.values() if self.draws else ())})
            approve(ranks.on_main(lambda: self._outlook(self._without_known_failures(clips))))
            clips = self._extract(clips, recipes)
            approve(outlook := ranks.on_main(lambda: self._outlook(clips)))
            ranks.on_main(lambda: self._record(clips))
            train, held_out = (self._corpus([c for c in clips if c.split == side]) for side in (TRAIN, HELD_OUT))
            summaries = Summariser(config, ranks, self.bank, self.fingerprints)(train, held_out, wanted)
        own = OwnPrompts(self.draws, self.embeddings) if self.draws else None
        shown = Texts(previews, self.embeddings) if previews else None
        return Prepared(self.bank, train, held_out, summaries, outlook.digests, own, shown)

    def _captioned(self, clips: list[Clip]) -> list[Clip]:
        if all(clip.caption != UNCAPTIONED for clip in clips):
            return clips
        clips, dropped = with_captions(clips, self.bank, self.encode, self.ranks)
        self.rejected += dropped
        return self.ranks.on_main(lambda: self._split(clips))

    def _outlook(self, clips: list[Clip]) -> Outlook:
        digests = {"data.path": digest_clips(clips)} | ({"data.prompts": self.draws.digest} if self.draws else {})
        digests |= {
            f"{name}.model": digest_json(without_code(f))
            for name, f in self.fingerprints.items()
            if not self._is_optional(name)
        }
        width = self.embeddings.tokens.shape(text_key(clips[0].caption))[1]
        return Outlook(digests, [clip.caption for clip in clips if clip.split == HELD_OUT], width)

    def _without_known_failures(self, clips: list[Clip]) -> list[Clip]:
        """A file that failed in extraction last time will most likely be dropped again."""
        failed = {row["source"] for row in read_json_lines(self.bank.folder / "rejected.jsonl") if row.get("late")}
        return self._split([c for c in clips if c.source not in failed]) if failed and not self.alone else clips

    def _split(self, clips: list[Clip]) -> list[Clip]:
        try:
            return split(clips, self.config.data, self.trained_on)[0]
        except UserError as error:
            records.record_rejections(self.bank, clips, self.rejected, self.late)
            raise UserError(f"{error} Rejected: {count_reasons(self.rejected) or 'none'}.") from error

    def _set_aside(self, damaged: list[Path]) -> None:
        for shard in damaged:
            if not shard.exists() or is_intact(shard):  # another job mended it while this one waited
                continue
            if not self.bank.writable or (self.alone and shard.parent.parent.name == "features"):
                raise UserError(f"The shard {shard} is damaged. Restore it, or prepare again with data.path set.")
            log.warning("The shard %s is damaged; its contents will be computed again.", shard)
            shard.rename(shard.with_suffix(".damaged"))

    def catalogue(self) -> list[Clip]:
        if self.bank.version < FORMAT_VERSION and (self.alone or self.config.data.sets):
            log.warning(
                "The bank %s is from a release that misread flipped, interlaced, transparent and untagged HD videos, "
                "and uneven frame times. What it holds is used as it is; a new data.cache decodes the clips afresh.",
                self.bank.folder,
            )
        if self.alone:
            log.info("data.path is not set, so the bank %s is used as it stands.", self.bank.folder)
            return self.bank.clips()
        clips, self.rejected = intake.find_clips(self.config, self.bank)
        self.encode.require_fitting_latents(clips)
        return self._split(clips)

    def _extract(self, clips: list[Clip], recipes: Mapping[str, Recipe]) -> list[Clip]:
        todo = self.ranks.on_main(lambda: self._plan_extraction(clips, recipes))
        if not todo:
            return clips
        with self.ranks.together(), self.encode.resident():
            own = [clip for group in self.ranks.share(by_video(todo)) for clip in group]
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

    def disk_needed(self, clips: list[Clip], recipes: Mapping[str, Recipe], example: Sequence[Condition]) -> int:
        """For the lacking features and their summaries. It also refuses a summary that is past the memory limit."""
        lacking = self.lacking(clips)
        if not lacking:
            return 0
        blank = self.encode.of_a_blank_clip(example, lacking)
        summaries = [(blank[entry].numel(), recipe) for entry, recipe in recipes.items() if entry in lacking]
        for width, recipe in summaries:
            block_rows(width, len(clips), recipe.landmarks, int(self.config.data.memory_limit_gb * 1e9))
        return sum(blank[name].nbytes * len(ids) for name, ids in lacking.items()) + summary_bytes(
            summaries, len(clips)
        )

    def _plan_extraction(self, clips: list[Clip], recipes: Mapping[str, Recipe]) -> list[Clip]:
        lacking = self.lacking(clips)
        if not lacking:
            return []
        for name in lacking:
            self._open_store(name, can_compute=not self.alone)
        needed = self.disk_needed(clips, recipes, Texts([clips[0].caption], self.embeddings).take([0]))
        todo = [clip for clip in clips if any(clip.id in ids for ids in lacking.values())]
        log.info("Extracting %s for %d clips will need %s of disk.", ", ".join(lacking), len(todo), size_text(needed))
        require_space(
            self.bank.folder, needed, "The features and their summaries need", "Free space or move data.cache."
        )
        remove(self.bank.folder / "contact_sheet.png")
        return todo

    def _open_store(self, name: str, can_compute: bool = True) -> None:
        """Make ready to add to a store, saying why stored features of that name will not do."""
        mismatch = self.bank.mismatch(self.stores[name], name, self.fingerprints[name])
        problem = f"holds {name} made with other settings ({mismatch})" if mismatch else f"lacks {name} for some clips"
        if not can_compute:
            raise UserError(
                f"The bank {self.bank.folder} {problem}. Match its settings, or set data.path to the clips."
            )
        self.bank.require_writable(problem)
        if mismatch:
            log.warning("The bank %s. They are kept, and new ones are computed.", problem)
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

    def _record(self, clips: list[Clip]) -> None:
        config, bank = self.config, self.bank
        held_out = [clip for clip in clips if clip.split == HELD_OUT]
        counts = f"{len(clips) - len(held_out):,} training and {len(held_out):,} held-out clips"
        if self.alone:
            log.info("%s.", counts)
            return
        log.info(
            "%s from %d videos, split %s.", counts, len(by_video(clips)), split(clips, config.data, self.trained_on)[1]
        )
        records.record_rejections(bank, clips, self.rejected, self.late)
        if self.rejected:
            log.warning("Rejected: %s. See %s.", count_reasons(self.rejected), bank.folder / "rejected.jsonl")
        records.say_what_is_amiss(clips, config)
        records.record_clips(bank, clips)
        if bank.writable:
            records.write_pictures(bank, clips, self.rejected, self.encode)

    def _corpus(self, clips: list[Clip]) -> BankCorpus:
        return BankCorpus(clips, self.features, self.embeddings, self.encode.by_caption)


def read_own_prompts(config: Config) -> tuple[PromptDraws | None, list[str]]:
    """Those to train on, and those to preview."""
    draws = PromptDraws.read(Path(config.data.prompts), config) if config.data.prompts else None
    previews = stream_prompts(Path(config.eval.prompts)) if config.eval.prompts else ()
    return draws, list(itertools.islice(previews, MOST_PREVIEWS))


def without_code(fingerprint: Fingerprint) -> Fingerprint:
    """A run records its plug-ins' code under keys of their own."""
    return {key: value for key, value in fingerprint.items() if key != "code"}
