"""Runs under `accelerate launch`: notes which of the ranks' own threads are there as Python starts to shut down."""

import atexit
import json
import os
import sys
from pathlib import Path

import psutil

from trainer.config.cli import one_message
from trainer.errors import UserError
from trainer.runtime.launch import launched
from trainer.runtime.ranks import Ranks

started = set()


def threads():
    return {thread.id for thread in psutil.Process().threads()}


@atexit.register  # registered first, so it runs last
def note():
    Path(f"rank_{os.environ['RANK']}.json").write_text(json.dumps([len(started), len(started & threads())]))


if __name__ == "__main__":
    with one_message(), launched(1) as first:
        before = threads()
        ranks = Ranks(first.device)  # still referenced at the end, as a run's is from its cycles
        started |= threads() - before
        if sys.argv[1] == "error" and ranks.rank == 1:
            raise UserError("the cause")
        ranks.any(False)
