"""Trains again and again, killing each attempt at a random moment. Forking saves each its imports."""

import os
import random
import signal
import sys
import time
from pathlib import Path

import train
from trainer.training import run  # noqa: F401

KILLS = 100


def attempt(arguments):
    if (child := os.fork()) == 0:
        try:
            train.main(arguments)
        except BaseException as error:
            print("ended with", repr(error), flush=True)
            os._exit(1)
        os._exit(0)
    return child


def written():
    file = Path("run/metrics.jsonl")
    return file.exists() and file.stat().st_mtime_ns


random.seed(0)
for kill in range(KILLS):
    before, child = written(), attempt(sys.argv[1:])
    if kill < 5:  # in start-up and preparation
        time.sleep(random.uniform(0.5, 3))
    else:
        while written() == before:
            assert os.waitpid(child, os.WNOHANG) == (0, 0), "an attempt ended by itself"
            time.sleep(0.005)
        time.sleep(random.uniform(0, 0.4))
    os.kill(child, signal.SIGKILL)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "an attempt ended by itself"
