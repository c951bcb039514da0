"""The reference bank, and this rank's view of it."""

import logging
from collections.abc import Callable, Collection

from trainer.assembly.frozen import FrozenNetworks, build_text_encoders, home
from trainer.bank.corpus import References
from trainer.bank.extract import ClipEncoder
from trainer.bank.prepare import Outlook, Preparation, Prepared
from trainer.bank.summaries import Wanted
from trainer.config.schema import Config
from trainer.runtime.precision import master_dtype
from trainer.runtime.ranks import Ranks

log = logging.getLogger(__name__)


def wanted_summaries(frozen: FrozenNetworks) -> dict[str, Wanted]:
    wanted = {entry: Wanted(frozen.landmarks[entry], bandwidth=frozen.bandwidths[entry]) for entry in frozen.weights}
    return wanted | {entry: Wanted(1, judge=True) for entry in frozen.judges}


def preparation(config: Config, ranks: Ranks, frozen: FrozenNetworks, trained_on: Collection[str] = ()) -> Preparation:
    encode = ClipEncoder(config, frozen.extractor, frozen.codec, ranks.device)
    return Preparation(config, ranks, encode, build_text_encoders(config), trained_on)


def prepare_bank(
    config: Config,
    ranks: Ranks,
    frozen: FrozenNetworks,
    trained_on: Collection[str] = (),
    approve: Callable[[Outlook], None] = lambda _: None,
) -> Prepared:
    prepared = preparation(config, ranks, frozen, trained_on).run(wanted_summaries(frozen), approve)
    rows = max(config.batch.reference_rows, 1)
    for entry in frozen.weights:
        summary = prepared.summaries[entry]
        log.info(
            "%s: %d landmarks, bandwidth %.3g, summary error %.2g on held-out clips, best Monte Carlo share %.2f.",
            *(entry, summary.facts["landmarks"], summary.kernel.sigma),
            *(summary.error.squared_bias**0.5, summary.error.best_share(rows)),
        )
    return prepared


def build_references(config: Config, ranks: Ranks, frozen: FrozenNetworks, prepared: Prepared) -> References:
    dtype, share = master_dtype(config.precision.encoders), config.loss.monte_carlo_share
    spaces = {entry: summary.space(ranks, dtype) for entry, summary in prepared.summaries.items()}
    targets = {}
    for entry, weight in frozen.weights.items():
        summary = prepared.summaries[entry]
        own = summary.error.best_share(config.batch.reference_rows) if share == "auto" else share
        targets[entry] = summary.target(spaces[entry], own, weight, home(config, ranks.device, "landmarks"))
    return References(prepared.train, spaces, targets, prepared.prompts or prepared.train.captions)
