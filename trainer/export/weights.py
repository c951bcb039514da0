"""A run's weights from its checkpoints, and its own exports of them."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from models.backbone import Backbone
from models.errors import ModelError
from models.family import Family
from models.hub import digest_files, locate, read_config
from models.lora import Merged
from models.pipeline import PipelineFiles
from models.schedule import Schedule
from models.weights.pipelines import carry, export_files, local_parts, parts_of, write_index
from models.weights.read import CARRIED, NETWORK_PARTS, Weights, read_settings
from models.weights.write import write_diffusers, written_files
from trainer.checkpoint.store import MANIFEST, Checkpoint, SavedTensors
from trainer.config.paths import pipeline_sources
from trainer.config.schema import Config
from trainer.config.trust import HUB_ID, without_paths
from trainer.errors import UserError
from trainer.export.captions import aliased, with_captions
from trainer.export.card import BASE, USAGE, write_card
from trainer.storage.files import replacing_files

log = logging.getLogger(__name__)
KINDS = ("last", "ema", "best")
WEIGHT_SECTIONS = ("weights", "ema", "best", "codec", "aliases")  # an export needs no optimizer


def trained_section(checkpoint: Checkpoint, kind: str) -> SavedTensors:
    """The EMA before its start, and the best state before any finite score, are the last weights."""
    return (kind != "last" and checkpoint.section(kind)) or checkpoint.section("weights")


def described(weights: Weights, config: Config, /, **facts: object) -> Weights:
    """With what an export says of itself."""
    plain = config.plain()
    own = {key: plain[key] for key in ("sampler", "video")}
    weights = with_captions(weights, config.export)
    settings = {key: value for key, value in weights.settings.items() if key != CARRIED}  # a file carries none
    return replace(weights, settings=settings | own | facts | {"config": without_paths(config)})


@dataclass(frozen=True)
class Exporter:
    config: Config
    initial: Callable[[], Weights]  # opened only if not every parameter trains
    backbone: type[Backbone]
    schedule: Schedule
    pipeline: str | None = None  # an export to take the other parts from, in place of the pretrained model

    @property
    def family(self) -> type[Family] | None:
        return self.backbone if issubclass(self.backbone, Family) else None

    @property
    def files(self) -> Sequence[str]:
        """What `write` writes."""
        return export_files(self.family, local_parts(self._sources))

    @property
    def _sources(self) -> dict[str, str]:
        sources = pipeline_sources(self.config)
        if self.pipeline:
            held = [part for part in sources if Path(self.pipeline, part).is_dir()]
            sources |= dict.fromkeys(["pipeline", *held], self.pipeline)
        return sources

    def write(self, weights: Weights, folder: Path, dtype: torch.dtype | None = None) -> None:
        """For diffusers: a family's whole pipeline, or else the network with the local models that it needs."""
        sources = self._sources
        parts = parts_of(self.family, sources) if self.family else local_parts(sources)
        told = {CARRIED: sorted(parts)} | ({USAGE: self.usage()} if self.family else {BASE: self.base(weights)})
        weights = replace(weights, settings=weights.settings | told)
        write_diffusers(weights, folder / (self.family.part if self.family else ""), self.backbone, dtype)
        carry(parts, folder)
        if self.family:
            write_index(folder, self.family, sources["pipeline"], self.scheduler)

    def base(self, weights: Weights) -> dict[str, Any]:
        """Of a student that uses parts of `wan`."""
        if BASE in weights.settings or self.config.codec.arguments.get("model") != self.config.wan:
            return dict(weights.settings.get(BASE, {}))
        return _published_as(self.config.wan, self.config.wan)

    @property
    def scheduler(self) -> Any:
        """Of diffusers, that takes the student's steps."""
        assert self.family is not None
        return self.family.noise_of(self.config.generator.architecture).scheduler(self.schedule)

    def usage(self) -> dict[str, Any]:
        """What a card says of the pipeline: where it is from, and how it is called."""
        assert self.family is not None
        base = self.config.pretrained or ""
        arguments = self.family.call_arguments(**self.config.video.model_dump(), guidance=1.0)
        return {
            **_published_as(base, self.pipeline or base),
            "arguments": arguments | {"num_inference_steps": len(self.schedule.levels)},
            "scheduler": type(self.scheduler).__name__,
            "reads_text": self.family.reads_text,
        }

    def unchanged_initial(self, checkpoint: Checkpoint) -> Weights:
        weights = self.initial()
        if weights.digest() != checkpoint.state["digests"]["generator.checkpoint"]:
            raise UserError(
                f"{weights.origin} is not the file this run started from. Name that with generator.checkpoint=."
            )
        return weights

    def weights(self, checkpoint: Checkpoint, kind: str) -> Weights:
        """Whole, with frozen parameters and adapters merged in as they are read."""
        state, files = checkpoint.state, (checkpoint.folder / MANIFEST,)
        base = {} if state["all_parameters_train"] else self.unchanged_initial(checkpoint).tensors
        tensors = Merged(base, trained_section(checkpoint, kind), self.config.lora.scale)
        update = state["best"]["update"] if kind == "best" and state["best"] else state["progress"]["update"]
        captions = aliased(state.get("captions") or [], state["aliases"], self.config.plain())
        weights = Weights(tensors, state["architecture"], str(checkpoint.folder), files, kind, captions)
        weights = replace(weights, codec=checkpoint.section("codec"), aliases=checkpoint.section("aliases"))
        facts = {"update": update, "run_update": state["progress"]["update"]}
        references = f"contents {state['digests']['data.path']}"
        return described(weights, self.config, weights=kind, references=references, **facts)

    def export(self, checkpoint: Checkpoint, folder: Path) -> bool:
        """Streams from the checkpoint's files. An intact export from later in the run stays; then this is False."""
        reached = {kind: _reached(folder / kind) for kind in KINDS}
        # An older export of the best does not say how far the run was, but the last beside it does.
        reached["best"] = max(reached["best"], reached["last"]) if reached["best"] >= 0 else -1
        later = [kind for kind in KINDS if reached[kind] > checkpoint.state["progress"]["update"]]
        writer = self
        for kind in (kind for kind in KINDS if kind not in later):
            with replacing_files(folder / kind, self.files) as partial:
                writer.write(self.weights(checkpoint, kind), partial)
            write_card(folder / kind, None)
            writer = replace(self, pipeline=str(folder / kind))  # on this disk, so its parts can be linked
        if later:
            log.info("The exports %s are newer than %s, so they stay.", ", ".join(later), checkpoint.folder.name)
        return not later


def _published_as(model: str, described_in: str) -> dict[str, Any]:
    """Its hub id and its licence, as far as they are known."""
    cached = re.search(r"/models--([\w.-]+?)--([\w.-]+)/snapshots/", os.path.realpath(model))
    name = "/".join(model.split("/")[:2]) if HUB_ID.fullmatch(model) and not os.path.lexists(model) else None
    licence = None
    with suppress(ModelError):
        licence = PipelineFiles(described_in).licence
    return {"base_model": "/".join(cached.groups()) if cached else name, "licence": licence}


def _reached(export: Path) -> int:
    """The run's update when this export was written; -1 if there is none, or it is damaged."""
    with suppress(ModelError):
        if (settings := read_settings(str(export))) and is_as_written(export, settings):
            return int(settings.get("run_update", settings.get("update", -1)))
    return -1


def is_as_written(export: Path, settings: Mapping[str, Any]) -> bool:
    """Whether the files under an export's names are the ones that reelmatch wrote."""
    export = locate(str(export), *NETWORK_PARTS)
    if "files" not in settings:  # an older export. diffusers signs the config of what it saves
        return "_diffusers_version" not in read_config(export)
    return settings["files"] == {file.name: digest_files([file]) for file in written_files(export)}
