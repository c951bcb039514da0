import math

import numpy as np
import pytest
import torch

from trainer.evaluation.fidelity import Fidelity, averaged, ssim


def test_ssim_is_that_of_the_paper():
    made, real = np.random.RandomState(0).rand(2, 20, 24, 3) ** 3
    bell = torch.exp(-(torch.arange(-5.0, 6).double() ** 2) / (2 * 1.5**2))
    window = (torch.outer(bell, bell) / bell.sum() ** 2)[None, None]
    x, y = (torch.from_numpy(one).permute(2, 0, 1)[:, None] for one in (made, real))
    mx, my, xx, yy, xy = (torch.nn.functional.conv2d(one, window) for one in (x, y, x * x, y * y, x * y))
    structure = (2 * (xy - mx * my) + 0.03**2) / (xx - mx**2 + yy - my**2 + 0.03**2)
    wanted = structure * (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)
    assert ssim(made, real) == pytest.approx(float(wanted.mean()))


def scores_of(frames):
    """A video that brightens by 4 a frame, and a prediction that brightens by 3."""
    fidelity = Fidelity(np.zeros((12, 12, 3), np.uint8))
    for ahead in range(1, frames + 1):
        fidelity.add(np.full((12, 12, 3), 3 * ahead, np.uint8), np.full((12, 12, 3), 4 * ahead, np.uint8))
    return fidelity.scores()


def test_each_horizon_stands_beside_the_frozen_frame_and_counts_the_videos_that_reach_it():
    means, errors = averaged([scores_of(5), scores_of(9)])
    assert [name for name in means if name.startswith("psnr/")] == ["psnr/1", "psnr/2", "psnr/4", "psnr/8"]
    assert means["psnr/8"] == pytest.approx(20 * math.log10(255 / 8))
    assert means["frozen_psnr/4"] == pytest.approx(20 * math.log10(255 / 16))
    assert means["psnr_over_frozen"] == pytest.approx(20 * math.log10(4))
    assert ("psnr/4" in errors, "psnr/8" in errors) == (True, False)
