"""One microbatch through every phase of the real code, on fake tensors."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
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
from trainer.assembly.generator import choose_trainable
from trainer.assembly.stages import batch_plan, build_pipeline
from trainer.assembly.untrained import CLIPS, RandomCorpus, landmark_count, monte_carlo_share, random_corpus
from trainer.bank.corpus import LATENTS
from trainer.config.schema import Config
from trainer.data.draws import batches
from trainer.networks.drift import Drift
from trainer.networks.features import FeaturePath
from trainer.networks.student import Student
from trainer.objectives.continuation import Continuation
from trainer.planning.tracing import TalliedPhases, Tally, make_fake, remembered, size_of
from trainer.runtime.pacer import Pacer
from trainer.runtime.precision import DTYPES, master_dtype
from trainer.runtime.ranks import Ranks
from trainer.update.replay import Pipeline, Recording

CPU = torch.device("cpu")
TRACED_DEPTHS = (2, 3)
TRACED_FRAMES = 4


@dataclass
class Probe:
    """Arithmetic is for one video, and memory for one microbatch beyond what is always there."""

    parameters: int = 0
    trainable: int = 0
    block_parameters: int = 0
    blocks: int = 0
    frozen_bytes: dict[str, int] = field(default_factory=dict)  # all, and those that an update uses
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
    known: dict[Any, int]
    calls = 0

    def __call__(self, latents: Tensor, timestep: Tensor, cache: KVCache, *, write: bool = False) -> Tensor:
        self.calls += 1
        kind, before = (min(cache.position, cache.capacity), write, bool(cache.text_states)), self.tally.flops
        if torch.is_grad_enabled():
            return super().__call__(latents, timestep, cache, write=write)
        if kind not in self.known or not cache.text_states:
            result = super().__call__(latents, timestep, cache, write=write)
            self.known[kind] = self.tally.flops - before
            return result
        self.tally.flops += self.known[kind]
        cache.advance(latents.shape[2] if write else 0)
        return latents


def probe(config: Config, gpus: int, rows: int) -> Probe:
    """Trace a microbatch of `rows` videos. Blocks cost alike, so two small depths stand for a deep generator."""
    on_device = config.model_copy(update={"memory": config.memory.model_copy(update={"offload": []})})
    depth = config.generator.architecture.get("num_layers", 0)
    # Names in train.parameters may pick blocks that a shallow copy lacks.
    depths = TRACED_DEPTHS if depth > sum(TRACED_DEPTHS) and not config.train.parameters else (depth,)
    with torch.device("meta"):
        frozen = build_frozen(on_device, torch.device("meta"))
    frozen.calibrate_rewards(torch.ones(1, config.video.frames - 1))
    modules, tally = [_generator(config, gpus, own) for own in depths], Tally()
    phases, traces = TalliedPhases(tally), [_sizes(module, frozen) for module in modules]
    with FakeTensorMode(allow_non_fake_inputs=True):
        for network in (*modules, frozen.codec, frozen.training_decoder, *frozen.with_rewards.encoders.values()):
            make_fake(network)
        corpus, path = random_corpus(config, frozen.codec.channels), None
        for module, trace in zip(modules, traces, strict=True):
            alone = config.fsdp.model_copy(update={"replicas": 1})
            student = _Remembering(module, Ranks(CPU), config.precision.generator, alone)
            student.tally, student.known = tally, {}
            for parameter in student.parameters.values():
                parameter.grad = torch.zeros_like(parameter)
            pipeline = build_pipeline(config, student, frozen, phases)
            path = path or _with_memory(pipeline.feature_path, phases)
            with tally:
                _trace_microbatch(
                    trace, config, replace(pipeline, feature_path=path), corpus, student, phases, frozen, rows
                )
            trace.peaks = dict(phases.peaks)
            phases.peaks.clear()
        result = (
            traces[0]
            if len(traces) == 1
            else Probe(**_beyond(asdict(traces[0]), asdict(traces[1]), depth - depths[-1]))
        )
        _trace_loss(result, config, frozen, gpus)
    return result


def _generator(config: Config, gpus: int, depth: int) -> Any:
    with torch.device("meta"):
        architecture = config.generator.architecture | ({"num_layers": depth} if depth else {})
        module = construct("generator.architecture", config.generator.target, architecture)
    if hasattr(module, "tune"):
        module.tune(recompute=config.memory.activation_checkpointing, compiled=False)
    choose_trainable(module, config)
    # FSDP hands the blocks weights in the compute precision; alone, autocast makes copies of the masters.
    return module.to(DTYPES[config.precision.generator] if gpus > 1 else master_dtype(config.precision.generator))


def _with_memory(path: FeaturePath, phases: TalliedPhases) -> FeaturePath:
    for holder, method in ((path, "features"), (path, "pull_back"), (path.decoder, "step")):
        if hasattr(holder, method):
            object.__setattr__(holder, method, remembered(getattr(holder, method), phases))
    if not getattr(path.decoder, "exact", True):
        object.__setattr__(path.decoder, "pull_back", partial(_few_frames, path.decoder.pull_back, phases.tally))
    return path


def _few_frames(
    pull_back: Callable[..., Tensor], tally: Tally, latents: Tensor, cotangent: Tensor, observe: Any, *lead: Tensor
) -> Tensor:
    """With a truncated gradient, every latent frame after the first three costs the same."""
    marks = []

    def marking(*seen: Any) -> None:
        marks.append(tally.flops)
        observe(*seen)

    result = torch.empty_like(latents)
    pull_back(latents[:, :, :TRACED_FRAMES], cotangent, marking, *lead)
    tally.flops += max(0, latents.shape[2] - TRACED_FRAMES) * (marks[-1] - marks[max(0, len(marks) - 2)])
    return result


def _beyond(shallow: Any, deeper: Any, steps: int) -> Any:
    """Along the line through two traces."""
    if isinstance(deeper, dict):
        return {key: _beyond(shallow[key], value, steps) for key, value in deeper.items()}
    return deeper + steps * (deeper - shallow)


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
        frozen_bytes={"all": unused + decoder + sum(encoders), "training": decoder + sum(encoders)},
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

    clips, plan = list(range(rows)), batch_plan(config)
    conditions, lead_in = corpus.take(clips), plan.places // 2  # the average window
    for exit_index in range(plan.exits):
        videos = Recording([], [])  # the last exit's are freed before the next are made
        keep_cache = config.batch.immediate
        videos = pipeline.generate(conditions, clips, exit_index, lead_in, keep_past=False, keep_cache=keep_cache)
    chunks, result.calls = videos.chunks, student.calls / plan.exits
    features = pipeline.features(videos, [*frozen.weights, *frozen.rewards])[0]
    result.collect_flops = per_video()
    result.collect_flops["rollout"] /= plan.exits
    result.widths = {entry: tensor[0].numel() for entry, tensor in features.items() if entry in frozen.weights}
    copies = 3 if config.sampler.context_sigma else 2
    result.kept_bytes, result.kept_tensors = copies * joined(chunks)[0].nbytes, copies * len(chunks)

    pixels, video = None, config.video
    if config.memory.keep_pixels and frozen.extractor.reads("pixels", frozen.weights):
        pixels = torch.empty(rows, 3, video.frames, video.height, video.width, dtype=DTYPES[config.precision.codec])
    cotangents = {entry: torch.empty_like(tensor) for entry, tensor in features.items()}
    past: Any = _Repeated([chunks[0].context] * lead_in) if lead_in else None
    pipeline.backward(replace(videos, pixels=pixels, past=past), cotangents, features, Drift(), last=True)
    result.replay_flops = per_video()
    if plan.chunks:
        written = [] if config.batch.immediate else range(lead_in + len(chunks) - 1)
        frames, capacity = config.sampler.chunk_frames, config.sampler.window or math.inf
        writes = [student.known[min(index * frames, capacity), True, True] / rows for index in written]
        result.replay_flops["replay"] = _of_a_subset(result.replay_flops["replay"], writes, lead_in, *plan.chunks)
    del videos, chunks, pixels, features, cotangents, past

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


class _Repeated(list[Tensor]):
    """Stands in for a spool, which needs real numbers."""

    def rows(self, span: slice) -> "_Repeated":
        return _Repeated(tensor[span] for tensor in self)


def _of_a_subset(flops: float, writes: list[float], lead_in: int, count: int, total: int) -> float:
    """The mean cost of replaying `count` of `total` chunks. A chunk is written only if a later one is chosen."""
    needed = [
        1 - math.comb(max(0, index - lead_in + 1), count) / math.comb(total, count) for index in range(len(writes))
    ]
    return (flops - sum(writes)) * count / total + sum(cost * share for cost, share in zip(writes, needed, strict=True))


def _trace_loss(result: Probe, config: Config, frozen: FrozenNetworks, gpus: int) -> None:
    batch, share, dtype = config.batch, monte_carlo_share(config), master_dtype(config.precision.encoders)
    # With `immediate`, each differentiated video is compared with the others by itself.
    others = (batch.population - batch.gradient) // (batch_plan(config).exits if config.loss.by_exit else 1)
    videos, times = (others + 1, batch.gradient) if batch.immediate else (batch.population, 1)
    loss, selected = instantiate("loss", config.loss), torch.arange(batch.gradient // times)
    result.peaks["loss"] = 0
    for entry, width in result.widths.items():
        columns, count = -(-width // gpus), landmark_count(config, frozen, entry)
        result.landmarks[entry] = count
        landmarks = Points(torch.empty(count, columns, dtype=dtype))
        target = Target(Kernel(1.0), landmarks, torch.empty(count, dtype=torch.float64), 0.0, share)
        with Tally() as tally:
            generated = Points(torch.empty(videos, columns, dtype=dtype))
            real = Points(torch.empty(batch.reference_rows, columns, dtype=dtype)) if share else None
            loss(Comparison(generated, real, target), selected, unsharded)
        result.loss_flops += times * tally.flops
        exchanged = 2 * generated.features.nbytes if gpus > 1 else 0
        result.peaks["loss"] = max(result.peaks["loss"], tally.peak + exchanged)
