"""An update, from its parts."""

from trainer.assembly.components import instantiate, latent_size
from trainer.assembly.frozen import FrozenNetworks, home
from trainer.checkpoint.ema import Ema
from trainer.config.checks import exit_groups, schedule_of
from trainer.config.schema import Config
from trainer.data.sampler import BatchPlan
from trainer.networks.drift import TOLERANCE
from trainer.networks.features import FeaturePath
from trainer.networks.pipeline import Pipeline
from trainer.networks.student import Student
from trainer.objectives.continuation import Continuation
from trainer.objectives.matching import Matching
from trainer.reference.corpus import Corpus, References
from trainer.runtime.phases import Phases
from trainer.runtime.ranks import Ranks
from trainer.update.optimizers import Descent
from trainer.update.step import Anchor, Step


def build_pipeline(
    config: Config, student: Student, frozen: FrozenNetworks, corpus: Corpus, training: bool
) -> Pipeline:
    decoder = frozen.training_decoder if training else frozen.codec
    feature_path = FeaturePath(decoder, frozen.extractor, config.batch.decode_rows, Phases(student.device))
    shape = (frozen.codec.channels, *latent_size(config))
    return Pipeline(student, schedule_of(config), shape, feature_path, corpus, config.batch.replay_rows)


def build_step(config: Config, ranks: Ranks, student: Student, frozen: FrozenNetworks, references: References) -> Step:
    """Call it before any checkpoint is restored: the anchor is the student's present weights."""
    pipeline, batch = build_pipeline(config, student, frozen, references.corpus, training=True), config.batch
    matching = continuation = anchor = None
    if config.loss.enabled:
        matching = Matching(
            pipeline,
            references,
            instantiate("loss", config.loss),
            BatchPlan(config.seed, batch.population, batch.gradient, exit_groups(config), pipeline.schedule.exits),
            ranks,
            batch.micro,
            independent_references=batch.reference_rows if config.loss.references == "independent" else None,
            keep_pixels=config.memory.keep_pixels,
            offload_kept="kept" in config.memory.offload,
        )
    if (space := config.continuation.space) is not None:
        uniform = config.continuation.levels == "uniform"
        continuation = Continuation(pipeline, ranks, config.seed, space, config.continuation.clips, uniform)
    if config.train.anchor:
        anchor = Anchor(config.train.anchor, {name: w.to("cpu", copy=True) for name, w in student.shards().items()})
    return Step(
        student,
        ranks,
        pipeline.feature_path.phases,
        Descent(
            instantiate("optimizer", config.optimizer),
            config.optimizer,
            student,
            home(config, ranks.device, "optimizer"),
        ),
        Ema(student, config.ema.decay, config.ema.start, home(config, ranks.device, "ema")),
        matching,
        continuation,
        anchor,
        config.train.drift_tolerance or max(TOLERANCE[name] for name in config.precision.model_dump().values()),
        config.diagnostics,
    )
