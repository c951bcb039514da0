"""Everything that a config describes, built in the order that finds mistakes soonest."""

import logging
from dataclasses import dataclass

import torch

from models.weights.read import Weights
from trainer.assembly.components import check_components, latent_size
from trainer.assembly.frozen import FrozenNetworks, build_frozen
from trainer.assembly.references import build_references, prepare_bank
from trainer.assembly.step import build_pipeline
from trainer.assembly.student import build_student, choose_trainable, empty_generator, require_inputs
from trainer.config.schema import Config
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.goals import check_metric
from trainer.evaluation.scores import Scorer
from trainer.networks.pipeline import Pipeline
from trainer.networks.student import Student
from trainer.reference.corpus import References
from trainer.reference.prepare import Prepared
from trainer.runtime.launch import launched
from trainer.runtime.phases import out_of_memory_advice
from trainer.runtime.ranks import Ranks
from trainer.tracking.console import to_console

log = logging.getLogger(__name__)

PREPARATION_ADVICE = "Lower batch.micro_encode or data.memory_limit_gb"


@dataclass(frozen=True)
class Job:
    config: Config
    ranks: Ranks
    frozen: FrozenNetworks
    prepared: Prepared
    references: References
    evaluator: Evaluator

    def sampling_pipeline(self, student: Student) -> Pipeline:
        """On held-out captions, through the full codec."""
        return build_pipeline(self.config, student, self.frozen, self.prepared.held_out, training=False)

    def student(self, weights: Weights) -> Student:
        require_inputs(weights, text_width=self.prepared.train.text([0]).shape[2])
        with out_of_memory_advice("loading", "Use more ranks, or add frozen and landmarks to memory.offload"):
            return build_student(self.config, self.ranks, weights)


def build_job(config: Config, ranks: Ranks, weights: Weights | None) -> Job:
    """`weights` are only checked here; the student takes its memory after the text encoder has left."""
    check_components(config)
    if weights is not None:
        choose_trainable(empty_generator(config, weights), config)
    with out_of_memory_advice("preparation", PREPARATION_ADVICE):
        frozen = build_frozen(config, ranks.device)
        check_metric(config.eval.metric, list(frozen.weights), frozen.judges)
        if weights is not None:
            require_inputs(weights, channels=frozen.codec.channels)
        prepared = prepare_bank(config, ranks, frozen)
        references = build_references(config, ranks, frozen, prepared)
    if ranks.device.type == "cuda":
        torch.cuda.empty_cache()

    stride, chunk = frozen.codec.time_stride, config.sampler.chunk_frames
    boundaries = [(start - 1) * stride for start in range(chunk, latent_size(config)[0], chunk)]
    scorer = Scorer(
        ranks, references.spaces, list(frozen.weights), frozen.judges, boundaries, prepared.train, prepared.held_out
    )
    evaluator = Evaluator(scorer, config.eval.videos, config.eval.previews, config.eval.seed, config.batch.micro)
    return Job(config, ranks, frozen, prepared, references, evaluator)


def prepare(config: Config) -> None:
    """Only the bank, which needs no generator."""
    check_components(config)
    with to_console(), launched(config.run.threads) as ranks, out_of_memory_advice("preparation", PREPARATION_ADVICE):
        prepare_bank(config, ranks, build_frozen(config, ranks.device))
        log.info("The bank is ready: %s", config.data.cache)
