"""The updates of each stage, from their parts."""

import math
from dataclasses import dataclass
from functools import partial

from losses.protocols import FeatureLoss
from trainer.assembly.components import construct, instantiate, last_window, latent_size
from trainer.assembly.frozen import FrozenNetworks, home
from trainer.assembly.generator import build_maker
from trainer.bank.corpus import LATENTS, References
from trainer.config.checks import exit_groups, schedule_of
from trainer.config.schema import Config, Rates
from trainer.networks.drift import TOLERANCE
from trainer.networks.features import FeaturePath
from trainer.networks.student import Student
from trainer.objectives.anchor import Anchor
from trainer.objectives.continuation import Continuation
from trainer.objectives.matching import Matching
from trainer.objectives.rewards import Rewards
from trainer.runtime.pacer import Pacer
from trainer.runtime.phases import Phases, out_of_memory_advice
from trainer.update.batch_plan import BatchPlan
from trainer.update.ema import Ema
from trainer.update.fresh_videos import FreshVideos, VideoLoss
from trainer.update.immediate import ImmediateVideos
from trainer.update.objective import Objective
from trainer.update.optimizers import Descent
from trainer.update.replay import Pipeline
from trainer.update.step import Step


@dataclass(frozen=True)
class Stages:
    """A step holds an optimizer's state, so each is made only when its stage begins."""

    config: Config
    pipeline: Pipeline
    ema: Ema
    adapting: list[Objective]
    matching: list[Objective]

    def adaptation(self) -> Step:
        return self._step(self.adapting, "adapt.optimizer", self.config.adapt.optimizer, 0)

    def main(self, after: int = 0) -> Step:
        return self._step(self.matching, "optimizer", self.config.optimizer, after)

    def _step(self, objectives: list[Objective], key: str, rates: Rates, after: int) -> Step:
        student = self.pipeline.student
        with out_of_memory_advice("loading", "Add optimizer and ema to memory.offload, or use more ranks"):
            place = home(self.config, student.device, "optimizer")
            descent = Descent(instantiate(key, rates), rates, student, place, after)
        return Step(objectives, descent, self.ema, self.pipeline.phases)


def build_pipeline(config: Config, student: Student, frozen: FrozenNetworks, phases: Phases) -> Pipeline:
    path = FeaturePath(frozen.training_decoder, frozen.with_rewards, config.batch.decode_rows, phases, frozen.codec)
    return Pipeline(student, build_maker(config, student, frozen.codec, student.device), path, config.batch.replay_rows)


def build_stages(
    config: Config, student: Student, frozen: FrozenNetworks, references: References, pacer: Pacer
) -> Stages:
    """Call it before any checkpoint is restored: the anchor is the student's present weights."""
    pipeline = build_pipeline(config, student, frozen, Phases(student.device))
    tolerance = config.train.drift_tolerance or max(TOLERANCE[name] for name in config.precision.model_dump().values())

    def continuation(space: str, clips: int, uniform: bool) -> Continuation:
        share = config.picture.share
        return Continuation(pipeline, references.corpus, pacer, config.seed, tolerance, space, clips, uniform, share)

    objectives: list[Objective] = []
    if config.makes_videos:
        objectives.append(_fresh_videos(config, pipeline, references, pacer, tolerance))
    if (space := config.continuation.space) is not None:
        objectives.append(continuation(space, config.continuation.clips, config.continuation.levels == "uniform"))
    if config.train.anchor:
        objectives.append(Anchor(student, config.train.anchor))
    with out_of_memory_advice("loading", "Add ema to memory.offload, or use more ranks"):
        ema = Ema(student, config.ema.decay, config.ema.start, home(config, student.device, "ema"))
    adapting = continuation(LATENTS, config.adapt.clips, config.adapt.levels == "uniform")
    return Stages(config, pipeline, ema, [adapting], objectives)


def _loss(config: Config, plan: BatchPlan) -> FeatureLoss:
    """Videos of one exit step have consecutive positions, so comparing them alone is comparing blocks."""
    runs = plan.exits if plan.chunks and plan.groups % plan.exits == 0 else plan.groups
    arguments, group = config.loss.arguments, math.gcd(plan.population, plan.gradient) // runs
    if (
        config.loss.by_exit
        and not config.batch.immediate
        and not arguments.get("block")
        and plan.groups > 1
        and group > 1
    ):
        arguments["block"] = group
    return construct("loss", config.loss.target, arguments)


def batch_plan(config: Config) -> BatchPlan:
    batch, chunks = config.batch, latent_size(config)[0] // config.sampler.chunk_frames
    places = 1 + last_window(config, config.long.frames) // config.sampler.chunk_frames
    subset = (min(batch.chunks, chunks), chunks) if batch.chunks else None
    exits = schedule_of(config).exits
    return BatchPlan(config.seed, batch.population, batch.gradient, exit_groups(config), exits, places, subset)


def _fresh_videos(
    config: Config, pipeline: Pipeline, references: References, pacer: Pacer, tolerance: float
) -> FreshVideos:
    batch, ranks = config.batch, pipeline.student.ranks
    plan = batch_plan(config)
    losses: list[VideoLoss] = []
    if config.loss.enabled:
        independent = batch.reference_rows if config.loss.references == "independent" else None
        losses.append(Matching(references, _loss(config, plan), plan, ranks, independent))
    if weights := {f"reward/{name}": reward.weight for name, reward in config.reward.items() if reward.weight}:
        losses.append(Rewards(weights, ranks))
    kind = partial(ImmediateVideos, by_exit=config.loss.by_exit) if batch.immediate else FreshVideos
    return kind(
        pipeline,
        references,
        losses,
        plan,
        pacer,
        batch.micro,
        tolerance,
        config.diagnostics,
        keep_pixels=config.memory.keep_pixels,
        offload_recordings="kept" in config.memory.offload,
        picture_share=config.picture.share,
    )
