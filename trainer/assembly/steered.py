"""Whether a new run has controls, and what follows from that."""

import logging
from typing import Any

from models.hub import RANDOM
from models.weights.read import read_settings
from trainer.assembly.blueprint import Blueprint
from trainer.bank.following import Inventory, controls_in, with_defaults
from trainer.config.compose import validated
from trainer.config.keys import section
from trainer.config.schema import Controls, Signal
from trainer.errors import UserError

log = logging.getLogger(__name__)


def steering_changes(blueprint: Blueprint, inventory: Inventory) -> dict[str, Any]:
    """The settings to change. None of them is one that the user chose."""
    config, settings = blueprint.config, blueprint.config.controls
    # A generator of the user's that takes no controls may read the same files through an input of its own.
    if settings.use is False or (settings.use == "auto" and not blueprint.takes_controls):
        return {}
    if not blueprint.takes_controls:
        raise UserError(
            f"controls.use=true needs a generator whose `forward` takes `controls`, unlike {config.generator.target}."
        )
    if not (found := controls_in(config, inventory, blueprint.geometry.time_stride)):
        if settings.use is True:
            raise UserError(
                "The clips have no controls. Put x.npy, x.csv or x.jsonl beside each x.mp4; docs/controls.md has more."
            )
        return {}
    if config.data.prompts:
        raise UserError("Controls come with the clips' captions, so they cannot go with data.prompts. Leave one out.")
    signals = settings.signals or _inherited(config.generator.checkpoint) or found
    told = (one.name if one.is_key else f"{one.name} ({one.low:.3g} to {one.high:.3g})" for one in signals)
    log.info("The clips have controls, which the student will learn to obey: %s.", ", ".join(told))
    defaults = with_defaults(config, settings.when_found or {})
    return {"controls.signals": [one.model_dump() for one in signals]} | defaults


def _inherited(checkpoint: str) -> list[Signal] | None:
    """Weights that know controls keep their order and scale."""
    stored = {} if checkpoint == RANDOM else read_settings(checkpoint)
    return validated(Controls, section(stored, "config.controls")).signals
