"""Everything that a run or a scoring works with, from what the preflight has opened."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from models.protocols import FittedCodec
from models.weights.read import Weights
from trainer.assembly.blueprint import Blueprint
from trainer.assembly.frozen import FrozenNetworks, home
from trainer.assembly.generator import build_student
from trainer.assembly.preflight import Preflight
from trainer.assembly.stages import Steps, build_pipeline
from trainer.bank.catalogue import MAX_SCORED
from trainer.bank.codec_fit import fit_codec
from trainer.bank.corpus import CHANGES, References
from trainer.bank.file_captions import aliases_of, file_captions
from trainer.bank.intake import holds_own_clips, needs_samples
from trainer.bank.prepare import Prepared
from trainer.bank.texts import Texts
from trainer.config.schema import Config
from trainer.data.video.decoding import UnusableError
from trainer.data.video.reading import read_cuts, read_opening
from trainer.evaluation.episodes import held_out_episodes
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.fidelity import lpips_of
from trainer.evaluation.published import published_scores
from trainer.evaluation.scores import Scorer
from trainer.evaluation.shape_scores import CAPTION, shows_shapes
from trainer.networks.features import FeaturePath
from trainer.runtime.launch import launched
from trainer.runtime.pacer import Pacer
from trainer.runtime.phases import Phases, out_of_memory_advice
from trainer.runtime.precision import master_dtype
from trainer.runtime.ranks import Ranks
from trainer.tracking.console import to_console

log = logging.getLogger(__name__)
SHAPES_LOOKED_AT = 16
PREPARATION_ADVICE = "Lower batch.micro_encode or data.memory_limit_gb"


@dataclass(frozen=True)
class Job:
    blueprint: Blueprint
    ranks: Ranks
    pacer: Pacer
    frozen: FrozenNetworks
    prepared: Prepared
    references: References
    evaluator: Evaluator
    digests: dict[str, str]  # of the contents of the files that decide the result, by the key that names each
    codec_folder: Path | None  # in the bank, if the codec was fitted there

    @property
    def config(self) -> Config:
        return self.blueprint.config

    @property
    def text_width(self) -> int:
        return self.prepared.train.captions.take([0])[0].tokens.shape[1]

    @cached_property
    def aliases(self) -> dict[str, str]:
        """For the captions that are names of files."""
        return aliases_of(file_captions([*self.prepared.train.clips, *self.prepared.held_out.clips]))

    def steps(self, weights: Weights) -> Steps:
        """The student takes its memory only now, after the text encoder has left."""
        with out_of_memory_advice("loading", "Use more ranks, or add frozen and landmarks to memory.offload"):
            student = build_student(self.blueprint, self.ranks, weights)
        pipeline = build_pipeline(self.blueprint, student, self.frozen, Phases(student.device))
        return Steps(self.blueprint, pipeline, self.references, self.pacer)


def prepare_bank(flight: Preflight) -> Prepared:
    frozen, preparation, intake = flight.frozen, flight.preparation, flight.intake
    assert frozen and preparation and intake, "only a check goes on after a fault"  # noqa: PT018
    with out_of_memory_advice("preparation", PREPARATION_ADVICE):
        if isinstance(frozen.codec, FittedCodec) and not flight.fitted:
            flight.codec_folder = fit_codec(frozen.codec, preparation.encode, intake, preparation.bank, flight.ranks)
            preparation = flight.new_preparation(frozen, preparation.texts)  # the codec's fingerprint has changed
        return preparation.run(intake, frozen.summaries, flight.approve, flight.blueprint.texts())


def build_references(config: Config, ranks: Ranks, frozen: FrozenNetworks, prepared: Prepared) -> References:
    dtype, share = master_dtype(config.precision.encoders), config.loss.monte_carlo_share
    spaces = {entry: summary.space(ranks, dtype) for entry, summary in prepared.summaries.items()}
    targets = {}
    for entry, weight in frozen.weights.items():
        summary = prepared.summaries[entry]
        facts = (entry, summary.facts["landmarks"], summary.kernel.sigma, summary.error.squared_bias**0.5)
        best = summary.error.best_share(max(config.batch.reference_rows, 1))
        log.debug("%s: %d landmarks, bandwidth %.3g, summary error %.2g, best Monte Carlo share %.2f.", *facts, best)
        own = best if share == "auto" else share
        targets[entry] = summary.target(spaces[entry], own, weight, home(config, ranks.device, "landmarks"))
    train = prepared.train
    return References(
        train,
        spaces,
        targets,
        prepared.prompts or train.captions,
        lambda text: Texts([text], train.embeddings).take([0])[0],
    )


def build_job(flight: Preflight) -> Job:
    blueprint, config, ranks, prepared = flight.blueprint, flight.config, flight.ranks, prepare_bank(flight)
    frozen, pacer, geometry = flight.frozen, Pacer(), blueprint.geometry
    assert frozen is not None
    with out_of_memory_advice("preparation", PREPARATION_ADVICE):
        references = build_references(config, ranks, frozen, prepared)
    if frozen.rewards:
        frozen.calibrate_rewards(prepared.train.features(CHANGES, range(min(len(prepared.train), MAX_SCORED)))[..., 0])
    if ranks.device.type == "cuda":
        torch.cuda.empty_cache()
    judges, sides = (
        [entry for entry in frozen.judges if entry in prepared.summaries],
        (prepared.train, prepared.held_out),
    )
    scorer = Scorer(
        ranks, references.spaces, list(frozen.weights), judges, geometry.boundaries, *sides, published_scores(config)
    )
    path = FeaturePath(frozen.codec, frozen.with_rewards, config.batch.decode_rows, Phases(ranks.device), frozen.codec)
    evaluator = Evaluator(
        scorer,
        path,
        pacer,
        config.eval,
        config.video,
        rewards={f"reward/{name}": reward.weight for name, reward in config.reward.items()},
        micro=config.batch.micro,
        picture_share=config.picture.share,
        last_window=geometry.last_window(config.eval.frames),
        own_previews=prepared.previews,
        reads_shapes=ranks.on_main(lambda: _are_shapes(prepared, config)),
        episodes=held_out_episodes(config, prepared.held_out, prepared.train.clips, geometry.time_stride),
        lpips=lpips_of(config, ranks.device) if config.eval.episodes else None,
    )
    return Job(
        blueprint,
        ranks,
        pacer,
        frozen,
        prepared,
        references,
        evaluator,
        prepared.digests | flight.digests,
        flight.codec_folder,
    )


def _are_shapes(prepared: Prepared, config: Config) -> bool:
    """Those that we render are. Any others are looked at, in their files or else in the bank's previews."""
    if config.pretrained or needs_samples(config):
        return False
    if not config.data.sets and not holds_own_clips(config, prepared.bank):
        return True
    looked_at = []
    for clip in [clip for clip in prepared.held_out.clips if CAPTION.fullmatch(clip.caption)][:SHAPES_LOOKED_AT]:
        preview = prepared.bank.preview(clip, config.video)
        with suppress(UnusableError, OSError):
            if clip.frames:
                looked_at.append((next(read_cuts(Path(clip.source), [clip.cut], config.video)), clip.caption))
            elif preview.is_file():
                looked_at.append((read_opening(preview, config.video), clip.caption))
    return shows_shapes(looked_at)


def prepare(config: Config) -> None:
    """Only the bank, which needs no generator."""
    with to_console(), launched(config.run.threads) as ranks:
        prepare_bank(Preflight(config, ranks).for_preparing())
        log.info("The bank is ready: %s", config.data.cache)
