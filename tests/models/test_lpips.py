"""The expected values are those of the authors' package, lpips 0.1.4, on the same weights and pictures."""

import pytest
import torch

from models.errors import ModelError
from models.lpips import Lpips


def pictures():
    """A real picture, then itself, a grainy copy and a mirrored one."""
    generator = torch.Generator().manual_seed(0)
    real = torch.rand(3, 5, 7, generator=generator).repeat_interleave(8, 1).repeat_interleave(8, 2)
    grainy = (real + 0.1 * torch.randn(real.shape, generator=generator)).clamp(0, 1)
    return torch.stack((real, grainy, real.flip(2))), real


def test_it_agrees_with_the_authors_package(small_models):
    assert Lpips(f"{small_models}/vgg16")(*pictures()).tolist() == pytest.approx([0, 0.019451, 0.182503], rel=1e-3)


@pytest.mark.slow
def test_it_agrees_on_the_published_weights():
    assert Lpips("timm/vgg16.tv_in1k")(*pictures()).tolist() == pytest.approx([0, 0.250654, 0.338535], rel=1e-3)


def test_another_network_is_refused(small_models):
    with pytest.raises(ModelError, match="is not VGG-16"):
        Lpips(f"{small_models}/resnet50")
