"""Two distances that papers report, as their authors' packages compute them from [videos, numbers] features."""

from collections.abc import Callable
from pathlib import PurePath
from typing import NamedTuple

import torch
from torch import Tensor

from trainer.config.schema import Config
from trainer.errors import UserError


def frechet_video_distance(x: Tensor, y: Tensor) -> float:
    """As `cd-fvd` has it (Ge et al., 2024), with covariances over n and not n - 1."""
    a, b = ((one - one.mean(0)) / len(one) ** 0.5 for one in (x, y))
    spreads = a.square().sum() + b.square().sum() - 2 * torch.linalg.svdvals(a @ b.T).sum()
    return float((x.mean(0) - y.mean(0)).square().sum() + spreads)


def jedi(x: Tensor, y: Tensor) -> float:
    """As `videojedi` has it (Luo et al., 2024): 100 times the biased MMD under the kernel (x . y / width)^2."""
    xx, yy, xy = ((a @ b.T / x.shape[1]).square().mean() for a, b in ((x, x), (y, y), (x, y)))
    return 100 * float(xx + yy - 2 * xy)


class Published(NamedTuple):
    distance: Callable[[Tensor, Tensor], float]
    fewest: int  # videos, and held-out clips


DISTANCES = {"fvd": Published(frechet_video_distance, 256), "jedi": Published(jedi, 128)}


def published_scores(config: Config) -> dict[str, str]:
    """For each judge that has one, the score's name, which says whose weights it came from."""
    return {
        name: f"{judge.score}/{PurePath(str(judge.arguments.get('model', name))).name}"
        for name, judge in config.judge.items()
        if judge.score
    }


def require_samples(config: Config, videos: int, clips: int) -> None:
    for name, judge in config.judge.items():
        if judge.score and (len(judge.arguments.get("layers", ())) > 1 or config.data.mix):
            raise UserError(f"judge.{name}.score={judge.score} needs a judge of one layer, and clips that are no mix.")
        if judge.score and min(videos, clips) < (fewest := DISTANCES[judge.score].fewest):
            raise UserError(
                f"{judge.score} needs {fewest} videos and as many held-out clips, or its bias swamps it. There are "
                f"{videos} and {clips}. Raise eval.videos and data.held_out, or leave the judge {name} out."
            )
