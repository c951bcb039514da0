"""Deciding, from the evaluation before update 1, whether a run adapts before it matches."""

import logging
from collections.abc import Mapping

from trainer.config.schema import Config

log = logging.getLogger(__name__)


def plan_adaptation(config: Config, scores: Mapping[str, float], has_latents: bool) -> int:
    """How many updates adapt. It says what was measured and what follows from it."""
    adapt, reach = config.adapt, scores.get("reach")
    far = reach is not None and reach < adapt.reach
    measured = (
        ""
        if reach is None
        else f"The kernel's reach is {reach:.2g}, {'below' if far else 'not below'} {adapt.reach:g}. "
    )
    if adapt.when == "always" or (adapt.when == "auto" and far and has_latents):
        log.info(
            "%sThe first %d updates adapt the student to the references by flow matching.", measured, adapt.updates
        )
        if config.last_update(adapt.updates) <= adapt.updates:
            log.warning(
                "train.updates=%d ends the run before matching starts. Raise it to match.", config.train.updates
            )
        return adapt.updates
    if far and config.loss.enabled and config.loss.kernel == "gaussian":
        remedy = (
            "set data.path, since the bank has no latents to adapt on"
            if adapt.when == "auto"
            else "set adapt.when=auto"
        )
        log.warning(
            "%sThe initial videos are so unlike the references that the loss will push them apart more than it draws "
            "them in, and the MMD can fall while they get worse. To adapt by flow matching first, %s and allow for "
            "adapt.updates in train.updates. Or try loss=monte_carlo loss.kernel=energy loss.normalize=false.",
            *(measured, remedy),
        )
    elif adapt.when == "auto":
        log.info("%sThe references are near enough to match without adapting first.", measured)
    return 0
