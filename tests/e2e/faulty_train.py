"""train.py with one fault, named by the first argument, injected on the last rank at update 4."""

import os
import signal
import sys
import time
from pathlib import Path

import torch

import train
from trainer.checkpoint import store
from trainer.update.fresh_videos import FreshVideos
from trainer.update.gradcache import GradCache
from trainer.update.step import Step

fault = sys.argv.pop(1)
last_rank = int(os.environ.get("RANK", "0")) + 1 == int(os.environ.get("WORLD_SIZE", "1"))
gradient, collect, write_tensors, armed = Step.gradient, FreshVideos.collect, store.write_tensors, []


def arming_gradient(self, update, *rest):
    if update == 4 and last_rank:
        armed.append(True)
    return gradient(self, update, *rest)


def faulty_collect(self, update, conditions, cache):
    if update == 4 and last_rank:
        if fault == "exception":
            raise RuntimeError("the first cause")
        if fault == "out_of_memory":
            self.pipeline.student.module.register_forward_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))
        if fault == "nan_and_full_disk":
            cache.add = lambda ids, rows, kept: GradCache.add(cache, ids, {e: r / 0 for e, r in rows.items()}, kept)
        if fault == "wait":  # for the test's signal, pausing between microbatches as a long update would
            Path("waiting").touch()
    while update == 4 and fault == "wait":
        time.sleep(0.05)
        self.pacer.listener("collect", 0)
    collect(self, update, conditions, cache)


def faulty_write(file, tensors):
    write_tensors(file, tensors)
    if armed and fault == "nan_and_full_disk":
        armed.clear()
        Path("/dev/full").write_text("x")
    if armed and fault == "kill_in_save" and "second_moments" in file.name:
        os.kill(os.getpid(), signal.SIGKILL)


Step.gradient, FreshVideos.collect, store.write_tensors = arming_gradient, faulty_collect, faulty_write
train.main()
