"""Everything that a config describes, built in the order that finds mistakes soonest."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from torch import nn

from models.hub import digest_json
from models.lora import plain_name
from models.weights.read import Weights
from trainer.assembly.components import (
    check_components,
    code_digests,
    components,
    instantiate,
    last_window,
    latent_size,
)
from trainer.assembly.frozen import FrozenNetworks, build_frozen
from trainer.assembly.generator import build_student, choose_trainable, empty_generator, require_inputs
from trainer.assembly.needs import Size, require_host_memory, require_run_space
from trainer.assembly.references import build_references, prepare_bank
from trainer.assembly.stages import Stages, build_stages
from trainer.bank.catalogue import MAX_SCORED
from trainer.bank.corpus import References
from trainer.bank.prepare import Outlook, Prepared
from trainer.config.schema import Config
from trainer.errors import UserError
from trainer.evaluation.evaluator import Evaluator
from trainer.evaluation.goals import check_metric, require_measurable
from trainer.evaluation.scores import CHANGES, Scorer
from trainer.networks.drift import Drift
from trainer.networks.features import FeaturePath, reads_text
from trainer.networks.plugins import Plugin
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
    digests: dict[str, str]  # of the contents of the files that decide the result, by the key that names each

    @property
    def text_width(self) -> int:
        return self.prepared.train.captions.take([0])[0].tokens.shape[1]

    def stages(self, weights: Weights) -> Stages:
        with out_of_memory_advice("loading", "Use more ranks, or add frozen and landmarks to memory.offload"):
            student = build_student(self.config, self.ranks, weights)
        return build_stages(self.config, student, self.frozen, self.references, self.pacer)


def build_job(
    config: Config,
    ranks: Ranks,
    weights: Weights | None,
    trained_on: Collection[str] = (),
    approve: Callable[[dict[str, str]], None] | None = None,
) -> Job:
    """`weights` are only checked here; the student takes its memory after the text encoder has left.

    For training, `approve` sees the digests of all that decides the result, and may refuse before any extraction.
    """
    check_components(config)
    if weights is not None:
        module = empty_generator(config, weights)
        choose_trainable(module, config)
        if approve:
            with ranks.together():
                require_room(config, module, ranks)
            require_optimizable(config, module)
    with out_of_memory_advice("preparation", PREPARATION_ADVICE):
        frozen = build_frozen(config, ranks.device)
        if any(judges != frozen.judges for judges in ranks.gather(frozen.judges)):
            raise UserError("A judge loads on some ranks only. Download it for every node, or add encoder@judge=[].")
        check_metric(config.eval.metric, list(frozen.weights), frozen.judges, list(frozen.rewards))
        digests = {}
        if weights is not None:
            require_inputs(weights, channels=frozen.codec.channels)
            if approve:
                try_plugins(config, frozen, ranks.device)
                digests = ranks.on_main(lambda: _digests(config, frozen, weights))

        def look_ahead(outlook: Outlook) -> None:
            if weights is not None:
                require_inputs(weights, text_width=outlook.text_width)
            if approve:
                require_measurable(config, outlook.captions, has_boundaries=len(_boundaries(config, frozen)) > 0)
                approve(outlook.digests | digests)

        prepared = prepare_bank(config, ranks, frozen, trained_on, look_ahead)
        references = build_references(config, ranks, frozen, prepared)
    if frozen.rewards:
        frozen.calibrate_rewards(prepared.train.features(CHANGES, range(min(len(prepared.train), MAX_SCORED)))[..., 0])
    if ranks.device.type == "cuda":
        torch.cuda.empty_cache()

    pacer, boundaries = Pacer(), _boundaries(config, frozen)
    judges = [entry for entry in frozen.judges if entry in prepared.summaries]
    scorer = Scorer(
        ranks, references.spaces, list(frozen.weights), judges, boundaries, prepared.train, prepared.held_out
    )
    path = FeaturePath(frozen.codec, frozen.with_rewards, config.batch.decode_rows, Phases(ranks.device), frozen.codec)
    last = last_window(config, config.eval.frames)
    evaluator = Evaluator(scorer, path, list(frozen.rewards), pacer, config, last, prepared.previews)
    return Job(config, ranks, pacer, frozen, prepared, references, evaluator, prepared.digests | digests)


def require_room(config: Config, module: nn.Module, ranks: Ranks) -> None:
    require_run_space(config, Size.of(module))
    require_host_memory(config, Size.of(module), ranks.size)


def require_optimizable(config: Config, module: nn.Module) -> None:
    """Start each stage's optimizer on weights that have only shapes."""
    weights = {plain_name(name): p.detach() for name, p in module.named_parameters() if p.requires_grad}
    for key, component in components(config).items():
        if key.endswith("optimizer"):
            instantiate(key, component).new_moments(weights, torch.device("meta"))


def _boundaries(config: Config, frozen: FrozenNetworks) -> list[int]:
    chunk = config.sampler.chunk_frames
    return [(start - 1) * frozen.codec.time_stride for start in range(chunk, latent_size(config)[0], chunk)]


def _digests(config: Config, frozen: FrozenNetworks, weights: Weights) -> dict[str, str]:
    """Of the files that the bank knows nothing of."""
    decoders = {"codec": frozen.codec, "codec.training_decoder": frozen.training_decoder}
    found = {
        f"{key}.model": digest_json(one.fingerprint()) for key, one in decoders.items() if key in components(config)
    }
    return found | code_digests(config) | {"generator.checkpoint": weights.digest()}


def try_plugins(config: Config, frozen: FrozenNetworks, device: torch.device) -> None:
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
