"""The demo's judge against training time, for the released procedure, our exact one and the fast one.

python docs/examples/time_to_quality.py OUT.png

The released procedure has the exact one's gradient, so it shares that curve at its own measured pace.
"""

import sys
from functools import partial

import torch
from matplotlib.figure import Figure

from trainer.assembly.generator import initial_weights
from trainer.assembly.job import build_job
from trainer.benchmark.baseline import released_gradient
from trainer.config.load import load_config
from trainer.evaluation.evaluator import FRESH
from trainer.runtime.meters import seconds
from trainer.runtime.ranks import Ranks

BATCHES = (16, 64, 256)
MARKS = (12, 24, 48)  # seconds of training
FAST = ["batch.immediate=true"]
CPU = torch.device("cpu")


def trained(batch: int, savings: list[str]) -> tuple[list[float], list[float], float]:
    """The seconds and the judge at each mark, and how many times longer the released procedure takes."""
    sizes = [f"batch.population={batch}", f"batch.gradient={batch // 2}", "eval.videos=96"]
    config = load_config([*sizes, "optimizer.schedule=constant", "optimizer.lr=2e-4", *savings])
    weights = initial_weights(config)
    job = build_job(config, Ranks(CPU), weights)
    stages = job.stages(weights)
    step, update, spent = stages.main(), 0, 0.0
    times, scores = [0.0], [job.evaluator(stages.pipeline.maker, FRESH).values["judge"]]
    for mark in MARKS:
        while spent < mark:
            update += 1
            spent += seconds(partial(step, update), CPU)
        times.append(spent)
        scores.append(job.evaluator(stages.pipeline.maker, FRESH).values["judge"])
    contestants = (partial(released_gradient, step.objectives[0], config, 1), partial(step, update + 1))
    released, ours = (sum(seconds(one, CPU) for _ in range(max(1, 64 // batch))) for one in contestants)
    print(f"B={batch} {savings}: {update} updates, seconds {times}, judge {scores}, released {released / ours:.2f}x")
    return times, scores, released / ours


if __name__ == "__main__":
    torch.set_num_threads(1)
    figure = Figure(figsize=(9, 3), dpi=100, layout="constrained")
    for batch, axes in zip(BATCHES, figure.subplots(1, len(BATCHES), sharex=True, sharey=True), strict=True):
        times, scores, slower = trained(batch, [])
        axes.plot([slower * time for time in times], scores, "o-", label="released")
        axes.plot(times, scores, "o-", label="exact")
        axes.plot(*trained(batch, FAST)[:2], "o-", label="fast")
        axes.set(title=f"B = {batch}", xlabel="seconds of training")
    figure.axes[0].set(ylabel="the judge's MMD")
    axes.legend(frameon=False)
    figure.savefig(sys.argv[1])
