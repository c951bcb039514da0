"""One microbatch through every phase of the real code, on fake tensors."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode

from losses.kernels import Kernel, Points, unsharded
from losses.protocols import Comparison, Target
from models.kv_cache import KVCache
from models.rollout import joined
from trainer.assembly.components import construct, instantiate
from trainer.assembly.frozen import FrozenNetworks, build_frozen
from trainer.assembly.step import build_pipeline
from trainer.assembly.student import choose_trainable
from trainer.config.schema import Config
from trainer.data.sampler import batches
from trainer.networks.drift import Drift
from trainer.networks.pipeline import Pipeline, Recording
from trainer.networks.student import Student
from trainer.objectives.continuation import Continuation
from trainer.performance.synthetic import CLIPS, RandomCorpus, landmark_count, monte_carlo_share, random_corpus
from trainer.performance.tracing import TalliedPhases, Tally, make_fake, size_of
from trainer.reference.corpus import LATENTS
from trainer.runtime.pacer import Pacer
from trainer.runtime.precision import DTYPES, master_dtype
from trainer.runtime.ranks import Ranks

CPU = torch.device("cpu")


@dataclass
class Probe:
    """Arithmetic is for one video, and memory for one microbatch beyond what is always there."""

    parameters: int = 0
    trainable: int = 0
    block_parameters: int = 0
    blocks: int = 0
    frozen_bytes: dict[str, int] = field(default_factory=dict)  # all, and the most that decode and encode need
    widths: dict[str, int] = field(default_factory=dict)
    landmarks: dict[str, int] = field(default_factory=dict)
    kept_bytes: int = 0
    kept_tensors: int = 1
    calls: float = 0  # of the generator in a rollout, on average over the exits
    collect_flops: dict[str, float] = field(default_factory=dict)
    replay_flops: dict[str, float] = field(default_factory=dict)
    continuation_flops: float = 0
    loss_flops: float = 0  # on one rank
    peaks: dict[str, int] = field(default_factory=dict)


class _Remembering(Student):
    """A call without gradient costs what the last one of its kind did, so each kind is traced once."""

    tally: Tally
    known: dict[Any, int] | None = None
    calls = 0

    def __call__(self, latents: Tensor, timestep: Tensor, cache: KVCache, *, write: bool = False) -> Tensor:
        self.calls += 1
        if self.known is None:
            return super().__call__(latents, timestep, cache, write=write)
        kind, before = (cache.position, write, bool(cache.text_states)), self.tally.flops
        if kind not in self.known or not cache.text_states:
            result = super().__call__(latents, timestep, cache, write=write)
            self.known[kind] = self.tally.flops - before
            return result
        self.tally.flops += self.known[kind]
        cache.advance(latents.shape[2] if write else 0)
        return latents


def probe(config: Config, gpus: int, rows: int) -> Probe:
    """Trace a microbatch of `rows` videos."""
    with torch.device("meta"):
        frozen = build_frozen(
            config.model_copy(update={"memory": config.memory.model_copy(update={"offload": []})}), torch.device("meta")
        )
        module = construct("generator.architecture", config.generator.target, config.generator.architecture)
    if hasattr(module, "tune"):
        module.tune(recompute=config.memory.activation_checkpointing, compiled=False)
    choose_trainable(module, config)
    # FSDP hands the blocks weights in the compute precision; alone, autocast makes copies of the masters.
    module.to(DTYPES[config.precision.generator] if gpus > 1 else master_dtype(config.precision.generator))
    frozen.calibrate_rewards(torch.ones(1, config.video.frames - 1))
    result = _sizes(module, frozen)
    with FakeTensorMode(allow_non_fake_inputs=True):
        for network in (module, frozen.codec, frozen.training_decoder, *frozen.with_rewards.encoders.values()):
            make_fake(network)
        student = _Remembering(
            module, Ranks(CPU), config.precision.generator, config.fsdp.model_copy(update={"replicas": 1})
        )
        for parameter in student.parameters.values():
            parameter.grad = torch.zeros_like(parameter)
        student.tally = Tally()
        phases = TalliedPhases(student.tally)
        pipeline, corpus = build_pipeline(config, student, frozen, phases), random_corpus(config, frozen.codec.channels)
        with student.tally:
            _trace_microbatch(result, config, pipeline, corpus, student, phases, frozen, rows)
        result.peaks = dict(phases.peaks)
        _trace_loss(result, config, frozen, gpus)
    return result


def _sizes(module: Any, frozen: FrozenNetworks) -> Probe:
    encoders = [size_of(encoder) for encoder in frozen.with_rewards.encoders.values()]
    blocks = getattr(module, "blocks", [module])
    decoder = size_of(frozen.training_decoder)
    unused = 0 if frozen.training_decoder is frozen.codec else size_of(frozen.codec)
    return Probe(
        parameters=sum(p.numel() for p in module.parameters()),
        trainable=sum(p.numel() for p in module.parameters() if p.requires_grad),
        block_parameters=sum(p.numel() for p in blocks[0].parameters()),
        blocks=len(blocks),
        frozen_bytes={"all": unused + decoder + sum(encoders), "decode": decoder, "encode": max(encoders)},
    )


def _trace_microbatch(
    result: Probe,
    config: Config,
    pipeline: Pipeline,
    corpus: RandomCorpus,
    student: _Remembering,
    phases: TalliedPhases,
    frozen: FrozenNetworks,
    rows: int,
) -> None:
    def per_video() -> dict[str, float]:
        flops = {phase: count / rows for phase, count in phases.flops.items()}
        phases.flops.clear()
        return flops

    clips, exits, student.known = list(range(rows)), pipeline.maker.schedule.exits, {}
    conditions = corpus.take(clips)
    for exit_index in range(exits):
        chunks = []  # the last exit's are freed before the next are made
        chunks = pipeline.generate(conditions, clips, exit_index).chunks
    result.calls, student.known = student.calls / exits, None
    features = pipeline.feature_path.features(joined(chunks), conditions, [*frozen.weights, *frozen.rewards])[0]
    result.collect_flops = per_video()
    result.collect_flops["rollout"] /= exits
    result.widths = {entry: tensor[0].numel() for entry, tensor in features.items() if entry in frozen.weights}
    copies = 3 if config.sampler.context_sigma else 2
    result.kept_bytes, result.kept_tensors = copies * joined(chunks)[0].nbytes, copies * len(chunks)

    pixels, video = None, config.video
    if config.memory.keep_pixels and frozen.extractor.reads("pixels", frozen.weights):
        pixels = torch.empty(rows, 3, video.frames, video.height, video.width, dtype=DTYPES[config.precision.codec])
    cotangents = {entry: torch.empty_like(tensor) for entry, tensor in features.items()}
    pipeline.backward(Recording(conditions, chunks, pixels), cotangents, features, Drift(), last=True)
    result.replay_flops = per_video()
    del chunks, pixels, features, cotangents

    if (space := config.continuation.space) is not None:
        if space != LATENTS:
            shape = pipeline.feature_path.features(corpus.features(LATENTS, [0]), conditions[:1], [space])[0][
                space
            ].shape[1:]
            corpus.rows[space] = torch.empty(shape).expand(CLIPS, *shape)
            per_video()
        continuation = Continuation(pipeline, corpus, Pacer(), 0, 1.0, space, rows, False)
        for part in batches(clips, pipeline.replay_rows):
            continuation.microbatch(1, part, part, 1.0, Drift(), last=True)
        result.continuation_flops = Counter(per_video()).total()


def _trace_loss(result: Probe, config: Config, frozen: FrozenNetworks, gpus: int) -> None:
    batch, share, dtype = config.batch, monte_carlo_share(config), master_dtype(config.precision.encoders)
    loss, selected = instantiate("loss", config.loss), torch.arange(batch.gradient)
    result.peaks["loss"] = 0
    for entry, width in result.widths.items():
        columns, count = -(-width // gpus), landmark_count(config, frozen, entry)
        result.landmarks[entry] = count
        landmarks = Points(torch.empty(count, columns, dtype=dtype))
        target = Target(Kernel(1.0), landmarks, torch.empty(count, dtype=torch.float64), 0.0, share)
        with Tally() as tally:
            generated = Points(torch.empty(batch.population, columns, dtype=dtype))
            real = Points(torch.empty(batch.reference_rows, columns, dtype=dtype)) if share else None
            loss(Comparison(generated, real, target), selected, unsharded)
        result.loss_flops += tally.flops
        exchanged = 2 * generated.features.nbytes if gpus > 1 else 0
        result.peaks["loss"] = max(result.peaks["loss"], tally.peak + exchanged)
