"""A little of each kind of work on the real weights: does it look right, does it fit, and how long will it all take?"""

import logging
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from models.rollout import joined
from models.weights.read import Weights
from trainer.assembly.components import latent_size
from trainer.assembly.frozen import FrozenNetworks, build_text_encoders
from trainer.assembly.generator import build_student
from trainer.assembly.stages import Stages, build_stages
from trainer.assembly.untrained import random_references
from trainer.bank.catalogue import Clip
from trainer.bank.corpus import References
from trainer.bank.extract import ClipEncoder
from trainer.bank.texts import embedded
from trainer.config.checks import exit_groups
from trainer.config.schema import Config
from trainer.data.listing.account import Rejection
from trainer.data.video.mp4 import write_mp4
from trainer.data.video.reading import to_frames
from trainer.errors import UserError
from trainer.networks.conditions import Condition
from trainer.networks.visits import on_device
from trainer.objectives.continuation import Continuation
from trainer.planning.plan import USABLE
from trainer.runtime.meters import seconds
from trainer.runtime.pacer import Pacer
from trainer.runtime.precision import master_dtype
from trainer.runtime.ranks import Ranks
from trainer.storage.files import size_text
from trainer.tracking.text import duration
from trainer.update.step import Step

log = logging.getLogger(__name__)

WORST_CODEC_ERROR = 0.1  # mean, with pixels in 0..1
COLLECTING = ("rollout", "decode", "encode")
REPLAYING = ("encode_backward", "decode_backward", "replay")


@dataclass
class Rehearsal:
    config: Config
    ranks: Ranks
    frozen: FrozenNetworks
    encode: ClipEncoder
    figures: dict[str, Any]
    clip_seconds: float = 0.0  # to prepare one

    def embed(self, captions: list[str]) -> list[Condition]:
        with embedded(captions, build_text_encoders(self.config), self.ranks.device) as texts:
            conditions = texts.take(range(len(captions)))
        if not all(condition.tokens.isfinite().all() for condition in conditions):
            raise UserError(
                "The text encoder's output is not finite. Check its weights, or set text_encoder.dtype=float32."
            )
        return conditions

    @torch.no_grad()
    def try_clips(self, clips: list[Clip], conditions: list[Condition]) -> None:
        """Two real clips through every encoder, and one through the codec and back."""
        device, frozen = self.ranks.device, self.frozen
        failures: list[Rejection] = []
        decoded: list[Any] = []
        reading = seconds(lambda: decoded.extend(f for _, f in self.encode.decoded(clips, failures)), device)
        if failures:
            raise UserError(
                f"{failures[0].source} passed the scan but cannot be read ({failures[0].reason}). Remove it."
            )
        pixels, wanted, features = self.encode.pixels(decoded), self.encode.fingerprints().keys(), {}
        encoding = seconds(lambda: features.update(self.encode(pixels, conditions, wanted)), device)
        self.clip_seconds = (reading + encoding) / len(clips)

        faults = []
        for entry in (*frozen.weights, *frozen.judges):
            first, second = features[entry].double()
            apart = self.figures.setdefault("feature_distance", {})[entry] = float(
                (first - second).norm() / first.norm()
            )
            log.info("%s: two clips are %.2g of its features' length apart.", entry, apart)
            if not apart > 0:
                faults.append(f"{entry} {'gives two clips the same features' if apart == 0 else 'is not finite'}")
        decoders = {"codec": frozen.codec, "codec.training_decoder": frozen.training_decoder}
        with on_device(frozen.codec, device, frozen.extractor.offload):
            latents = frozen.codec.encode(pixels[:1])
        for key, decoder in list(decoders.items())[: 1 + (frozen.training_decoder is not frozen.codec)]:
            with on_device(decoder, device, frozen.extractor.offload):
                error = float((decoder.decode(latents).float() - pixels[:1]).abs().mean())
            self.figures.setdefault("codec_error", {})[key] = error
            log.info("%s: a clip comes back with a mean error of %.3f, on pixels in 0..1.", key, error)
            if not error <= WORST_CODEC_ERROR:
                faults.append(f"{key} returns a clip with an error of {error:.2g}, past {WORST_CODEC_ERROR}")
        if faults:
            raise UserError(f"{'; '.join(faults)}. Are these the right weights? If so, try fp32 for their precision.")

    def try_update(self, weights: Weights, condition: Condition, sample: Path, clips_to_prepare: int) -> None:
        """One sample video, and one small update whose cost is scaled up to the real batch."""
        config, ranks, small = self.config, self.ranks, _one_microbatch(self.config, self.ranks.size)
        student = build_student(small, ranks, weights)
        self.frozen.calibrate_rewards(torch.ones(1, config.video.frames - 1))
        # The bank may not exist yet, and an update costs the same against random references of the real size.
        references = random_references(small, ranks, student, self.frozen, condition)
        stages = build_stages(small, student, self.frozen, references, Pacer())
        video_seconds = self._sample(stages, condition, sample)

        update, peak = _scaled(
            stages.main(),
            config.batch.population / small.batch.population,
            config.batch.gradient / small.batch.gradient,
            config.continuation.clips / small.continuation.clips,
        )
        adapting = 0.0
        if config.adapt.when != "never":
            adapting = (
                config.adapt.updates * _scaled(stages.adaptation(), 0, 0, config.adapt.clips / small.adapt.clips)[0]
            )
        peak += self._held_videos(references) * (config.batch.population - small.batch.population)
        updates = config.last_update(0)
        evaluations = 4 + (updates - 1) // config.eval.every if config.eval.every else 4
        costs = {
            "preparation": clips_to_prepare * self.clip_seconds / ranks.size,
            "update": update,
            "adaptation": adapting,
            "evaluation": evaluations * config.eval.videos * video_seconds / ranks.size,
        }
        costs["run"] = sum(costs.values()) + (updates - 1) * update
        self.figures |= {"hours": costs["run"] / 3600, "peak_memory_gb": peak / 1e9}
        self.figures["hours_by_part"] = {name: cost / 3600 for name, cost in costs.items()}
        log.info("Peak memory: %s on each rank.", size_text(peak))
        log.info(
            "Preparation %s; an update %s; adaptation, if needed, %s; all evaluations %s; the whole run %s.",
            *map(duration, costs.values()),
        )
        if ranks.device.type == "cuda" and peak > USABLE * (total := torch.cuda.mem_get_info()[1]):
            raise UserError(
                f"The full batch needs {size_text(peak)} of a GPU's {size_text(total)}. "
                "`python -m scripts.plan` finds the settings that fit."
            )

    def _sample(self, stages: Stages, condition: Condition, file: Path) -> float:
        """Saves one video, and returns the seconds that a video takes in an evaluation."""
        config, maker, made = self.config, stages.pipeline.maker, []
        path = replace(stages.pipeline.feature_path, decoder=self.frozen.codec)
        conditions = [condition] * min(config.batch.micro, config.eval.videos)

        def evaluate() -> None:
            made.append(joined(list(maker.chunks(conditions, range(len(conditions))))))
            path.features(made[0], conditions, [*self.frozen.weights, *self.frozen.judges])

        elapsed, pixels = seconds(evaluate, maker.device), path.decode(made[0][:1])
        path.phases.report()
        if self.ranks.any(not pixels.isfinite().all()):
            raise UserError(
                "The generator's video is not finite. Check generator.checkpoint, or try precision in fp32."
            )
        self.ranks.on_main(lambda: write_mp4(file, [to_frames(pixels[0])], config.video.fps))
        self.figures["sample"] = str(file)
        log.info("Look at %s, which the initial weights made of: %s", file, condition.text)
        return elapsed / len(conditions)

    def _held_videos(self, references: References) -> float:
        """The device bytes that each further video of the batch adds on a rank."""
        config, share = self.config, self.config.batch.gradient / self.config.batch.population
        features = sum(space.centre.nbytes for space in references.spaces.values())
        latents = (
            self.frozen.codec.channels
            * math.prod(latent_size(config))
            * master_dtype(config.precision.generator).itemsize
        )
        recording = 0 if "kept" in config.memory.offload else (3 if config.sampler.context_sigma else 2) * latents
        return (1 + share) * features + share * recording / self.ranks.size


def _one_microbatch(config: Config, ranks: int) -> Config:
    """The smallest batches in which every rank has a whole microbatch at each exit step."""
    tree, batch = config.plain(), config.batch
    videos = min(batch.population, max(2, exit_groups(config) * ranks * batch.micro))
    others = min(batch.population - batch.gradient, 2 * videos) if batch.immediate else 0
    tree["batch"] |= {"population": videos + others, "gradient": videos, "reference": batch.reference_rows}
    tree["loss"] |= {"references": "independent"} | ({"block": None} if "block" in tree["loss"] else {})
    tree["diagnostics"]["every"] = 0
    for section in ("continuation", "adapt"):
        tree[section]["clips"] = min(tree[section]["clips"], ranks * batch.replay_rows)
    return Config.model_validate(tree)


def _scaled(step: Step, collected: float, replayed: float, continued: float) -> tuple[float, float]:
    """The seconds of an update with that many times the videos and the clips, and the peak bytes of this one."""
    metrics = step(1)  # also the warm-up
    if metrics["skipped"]:
        raise UserError(
            "An update on these weights is not finite. Set the precision of the codec and encoders to fp32."
        )
    total = metrics["time/optimizer"]
    for objective in step.objectives:
        objective.gradient(2, {})
        objective.discard()
        spent = {name.removeprefix("time/"): s for name, s in step.phases.report().items() if name.startswith("time/")}
        for phase, elapsed in spent.items():
            times = collected if phase in COLLECTING else replayed if phase in REPLAYING else 1
            total += elapsed * (continued if isinstance(objective, Continuation) else times)
    return total, 1e9 * max(peak for name, peak in metrics.items() if name.startswith("memory/"))
