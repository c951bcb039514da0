"""PSNR, SSIM and LPIPS of predicted frames by horizon, beside those of the last given frame, frozen."""

import logging
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from models.errors import ModelError
from models.lpips import Lpips
from trainer.config.schema import Config
from trainer.data.video.decoding import Frames

log = logging.getLogger(__name__)

Picture = NDArray[np.floating[Any]]  # [rows, columns, colours] in [0, 1]

OVER_FROZEN = "psnr_over_frozen"
COMPARED_FRAMES = 32  # in that score
LEAST_ERROR = 1e-5  # 50 dB, or a frame in which nothing moves would score without limit
WINDOW, SIGMA = 11, 1.5  # of SSIM's Gaussian, as in Wang et al., 2004


def psnr(made: Picture, real: Picture) -> float:
    return _decibels(_squared_error(made, real))


def ssim(made: Picture, real: Picture) -> float:
    from skimage.metrics import structural_similarity

    side = min(real.shape[:2])
    window = min(WINDOW, side - 1 + side % 2)
    options = {"gaussian_weights": True, "sigma": SIGMA, "use_sample_covariance": False, "win_size": window}
    return float(structural_similarity(made, real, data_range=1, channel_axis=2, **options))


def lpips_of(config: Config, device: torch.device) -> Lpips | None:
    """Nothing depends on this score, so a network that cannot be had only costs a warning."""
    if not config.eval.lpips or min(config.video.height, config.video.width) < Lpips.least_side:
        return None
    try:
        return Lpips(config.eval.lpips).to(device)
    except ModelError as error:
        log.warning("LPIPS is left out, as eval.lpips=null would do without this warning. %s", error)
        return None


def _squared_error(made: Picture, real: Picture) -> float:
    return float(np.square(made - real).mean())


def _decibels(squared_error: float) -> float:
    return -10 * math.log10(max(squared_error, LEAST_ERROR))


class Fidelity:
    """Of one video, a frame at a time. The horizons are 1, 2, 4 and so on."""

    def __init__(self, frozen: Frames, lpips: Lpips | None = None) -> None:
        self._frozen = frozen / 255
        self._lpips = lpips
        self._ahead = 0
        self._errors: list[tuple[float, float]] = []
        self._scores: dict[str, float] = {}

    def add(self, predicted: Frames, recorded: Frames) -> None:
        made, real = predicted / 255, recorded / 255
        self._ahead += 1
        if self._ahead <= COMPARED_FRAMES:
            self._errors.append((_squared_error(made, real), _squared_error(self._frozen, real)))
        if self._ahead.bit_count() == 1:
            for name, measure in (("psnr", psnr), ("ssim", ssim)):
                self._scores[f"{name}/{self._ahead}"] = measure(made, real)
                self._scores[f"frozen_{name}/{self._ahead}"] = measure(self._frozen, real)
            if self._lpips:
                pictures = torch.from_numpy(np.stack((real, made, self._frozen))).permute(0, 3, 1, 2)
                own, frozen = self._lpips(pictures[1:], pictures[0]).tolist()
                self._scores |= {f"lpips/{self._ahead}": own, f"frozen_lpips/{self._ahead}": frozen}

    def scores(self) -> dict[str, float]:
        own, frozen = np.mean(self._errors, 0)
        return {OVER_FROZEN: _decibels(own) - _decibels(frozen), **self._scores}


def averaged(videos: Sequence[Mapping[str, float]]) -> tuple[dict[str, float], dict[str, float]]:
    """Means and their standard errors. A horizon counts the videos that reach it."""
    means, errors = {}, {}
    for name in dict.fromkeys(name for scores in videos for name in scores):
        values = [scores[name] for scores in videos if name in scores]
        means[name] = statistics.fmean(values)
        if len(values) > 1:
            errors[name] = statistics.stdev(values) / math.sqrt(len(values))
    return means, errors
