"""The models that a server plays: its source's weights, which may be renewed, and those from before matching."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from models.text.nothing import NoText
from trainer.checkpoint.store import CheckpointStore
from trainer.cli.commands import FromSource, Serve
from trainer.data.controls.signals import resting
from trainer.errors import UserError
from trainer.inference.model import BUILDS, Model
from trainer.inference.sources import Source
from trainer.runtime.machine import free_bytes
from trainer.runtime.ranks import Ranks
from trainer.serve.messages import LONGEST_PROMPT
from trainer.serve.recording import KEPT_BYTES, KEPT_FRAMES
from trainer.storage.files import size_text

log = logging.getLogger(__name__)

SMALL = 1e8  # parameters. Such a model knows only the scenes and captions that it was trained on
USABLE = 0.7  # of the free memory. A step needs the rest while it works
STAND_IN = "a video"  # the first prompt, where no caption is known


class Shelf:
    """Use it from one thread, as the models are."""

    def __init__(self, options: Serve, overrides: Sequence[str], ranks: Ranks) -> None:
        self.options, self.overrides, self.ranks = options, overrides, ranks
        self.source = self._open()
        self.model = Model(self.source)
        self.places = options.sessions

    def _open(self) -> Source:
        source = Source.open(self.options, self.overrides, BUILDS, self.ranks)
        is_training = source.run.exists and source.run.status()["state"] != "finished"
        return replace(source, kind=source.kind or "last") if is_training else source

    def warm_up(self) -> None:
        """All that the first visitor would wait for, and how many visitors fit."""
        session = self.model.session(next(iter(self.model.captions), STAND_IN))
        for _ in range(2):
            session.step()
        free, each = free_bytes(self.ranks.device), session.nbytes
        if self.can_compare:  # which takes a second session, and once the earlier weights
            free -= sum(tensor.nbytes for tensor in self.model.weights.tensors.values())
        fitting = max(1, int(USABLE * (free + each)) // max(1, each * (1 + self.can_compare)))
        if fitting < self.places:
            self.places = fitting
            log.info("A session takes %s, so there is room for %d visitors at once.", size_text(each), fitting)

    @property
    def can_compare(self) -> bool:
        return self.source.run.exists or bool(self.options.before)

    @property
    def update(self) -> int | None:
        return self.model.weights.settings.get("update")

    def renew(self) -> int | None:
        """Sessions that have begun keep their weights. Returns the update of a newer checkpoint that is damaged."""
        if not self.source.run.exists:
            raise UserError("Only a run's folder has newer weights.")
        source = self._open()
        saved = CheckpointStore(source.run / "checkpoints", self.ranks).committed()
        if (model := Model(source)).weights.settings != self.model.weights.settings:
            model.text_encoder = self.model.text_encoder  # which may be loaded
            self.source, self.model = source, model
        return saved[-1][0] if saved and source.checkpoint().state["progress"]["update"] < saved[-1][0] else None

    @cached_property
    def before(self) -> Model:
        if name := self.options.before:
            model = Model(Source.open(FromSource(source=name), self.overrides, BUILDS, self.ranks))
        elif self.source.run.exists:
            model = Model(replace(self.source, kind="adapted"))
            model.text_encoder = self.model.text_encoder
        else:
            raise UserError("An export has no earlier weights. Serve its run, or name them with before=.")
        if len({repr((m.config.video, m.config.sampler.chunk_frames, m.controls)) for m in (model, self.model)}) > 1:
            raise UserError("The weights in before= make videos of another size, or take other controls.")
        return model

    def about(self) -> dict[str, Any]:
        """For the page. It names no folder but the last."""
        model, signals = self.model, self.model.config.controls.signals or []
        return {
            "name": Path(self.source.name).name,
            "update": self.update,
            "video": model.config.video.model_dump(),
            "captions": model.captions,
            "prompt": next(iter(model.captions), STAND_IN),
            "reads_text": not isinstance(model.text_encoder, NoText),
            "controls": [
                one.model_dump() | {"rest": rest} for one, rest in zip(signals, resting(signals), strict=True)
            ],
            "is_run": self.source.run.exists,
            "can_compare": self.can_compare,
            "is_small": sum(tensor.numel() for tensor in model.weights.tensors.values()) < SMALL,
            "limits": {"prompt": LONGEST_PROMPT, "frames": KEPT_FRAMES, "bytes": KEPT_BYTES},
        }
