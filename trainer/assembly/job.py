"""Everything that a config describes, built in the order that finds mistakes soonest."""

import logging
from dataclasses import dataclass

import torch

from models.hub import digest_json
from models.weights.read import Weights
from trainer.assembly.components import check_components, code_digests, components, latent_size
from trainer.assembly.frozen import FrozenNetworks, build_frozen
from trainer.assembly.references import build_references, prepare_bank
from trainer.assembly.step import Stages, build_stages
from trainer.assembly.student import build_student, choose_trainable, empty_generator, require_inputs
from trainer.config.schema import Config
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.goals import check_metric
from trainer.evaluation.scores import CHANGES, Scorer
from trainer.networks.drift import Drift
from trainer.networks.features import FeaturePath, reads_text
from trainer.networks.plugins import Plugin
from trainer.reference.catalogue import MAX_SCORED
from trainer.reference.corpus import References
from trainer.reference.prepare import Prepared
from trainer.runtime.launch import launched
from trainer.runtime.pacer import Pacer
from trainer.runtime.phases import Phases, out_of_memory_advice
from trainer.runtime.precision import master_dtype
from trainer.runtime.ranks import Ranks
from trainer.tracking.console import to_console

log = logging.getLogger(__name__)

PREPARATION_ADVICE = "Lower batch.micro_encode or data.memory_limit_gb"


@dataclass(frozen=True)
class Job:
    config: Config
    ranks: Ranks
    pacer: Pacer
    frozen: FrozenNetworks
    prepared: Prepared
    references: References
    evaluator: Evaluator

    @property
    def text_width(self) -> int:
        return self.prepared.train.captions.take([0])[0].tokens.shape[1]

    def digests(self, weights: Weights) -> dict[str, str]:
        """Of the contents of every file that decides the result, by the key that names it."""

        def find() -> dict[str, str]:
            decoders = {"codec": self.frozen.codec, "codec.training_decoder": self.frozen.training_decoder}
            used = decoders.keys() & components(self.config).keys()
            found = {f"{key}.model": digest_json(decoders[key].fingerprint()) for key in sorted(used)}
            return found | code_digests(self.config) | {"generator.checkpoint": weights.digest()}

        return self.prepared.digests | self.ranks.on_main(find)

    def stages(self, weights: Weights) -> Stages:
        require_inputs(weights, text_width=self.text_width)
        with out_of_memory_advice("loading", "Use more ranks, or add frozen and landmarks to memory.offload"):
            student = build_student(self.config, self.ranks, weights)
        return build_stages(self.config, student, self.frozen, self.references, self.pacer)


def build_job(config: Config, ranks: Ranks, weights: Weights | None, training: bool = False) -> Job:
    """`weights` are only checked here; the student takes its memory after the text encoder has left."""
    check_components(config)
    if weights is not None:
        choose_trainable(empty_generator(config, weights), config)
    with out_of_memory_advice("preparation", PREPARATION_ADVICE):
        frozen = build_frozen(config, ranks.device)
        check_metric(config.eval.metric, list(frozen.weights), frozen.judges, list(frozen.rewards))
        if weights is not None:
            require_inputs(weights, channels=frozen.codec.channels)
        if training:
            _try_plugins(config, frozen, ranks.device)
        prepared = prepare_bank(config, ranks, frozen)
        references = build_references(config, ranks, frozen, prepared)
    if frozen.rewards:
        frozen.calibrate_rewards(prepared.train.features(CHANGES, range(min(len(prepared.train), MAX_SCORED)))[..., 0])
    if ranks.device.type == "cuda":
        torch.cuda.empty_cache()

    stride, chunk, pacer = frozen.codec.time_stride, config.sampler.chunk_frames, Pacer()
    boundaries = [(start - 1) * stride for start in range(chunk, latent_size(config)[0], chunk)]
    scorer = Scorer(
        ranks, references.spaces, list(frozen.weights), frozen.judges, boundaries, prepared.train, prepared.held_out
    )
    path = FeaturePath(frozen.codec, frozen.with_rewards, config.batch.decode_rows, Phases(ranks.device))
    sizes = (config.eval.videos, config.eval.previews, config.eval.seed, config.batch.micro)
    evaluator = Evaluator(scorer, path, list(frozen.rewards), pacer, *sizes)
    return Job(config, ranks, pacer, frozen, prepared, references, evaluator)


def _try_plugins(config: Config, frozen: FrozenNetworks, device: torch.device) -> None:
    """One random video through the user's own code, forwards and backwards, before the hours of extraction."""
    extractor, video = frozen.with_rewards, config.video
    trained = {
        *frozen.weights,
        config.continuation.space,
        *(f"reward/{n}" for n, r in config.reward.items() if r.weight),
    }
    own = {e: n for e, n in extractor.entries.items() if isinstance(n, Plugin) and not reads_text(n) and e in trained}
    if not own:
        return
    frozen.calibrate_rewards(torch.ones(1, video.frames - 1))
    shapes = {
        "pixels": (3, video.frames, video.height, video.width),
        "latents": (frozen.codec.channels, *latent_size(config)),
    }
    dtype = master_dtype(config.precision.encoders)
    inputs = {kind: torch.rand(1, *shape, device=device, dtype=dtype) for kind, shape in shapes.items()}
    features = extractor(inputs, [], own)
    extractor.pull_back(inputs, [], features, features, Drift())


def prepare(config: Config) -> None:
    """Only the bank, which needs no generator."""
    check_components(config)
    with to_console(), launched(config.run.threads) as ranks, out_of_memory_advice("preparation", PREPARATION_ADVICE):
        prepare_bank(config, ranks, build_frozen(config, ranks.device))
        log.info("The bank is ready: %s", config.data.cache)
