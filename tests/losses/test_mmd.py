from dataclasses import replace

import pytest
import torch

from losses.continuation import balance_factor
from losses.kernels import Kernel, Points, joint_distances, median_distance, squared_distances
from losses.mmd import MMDLoss, unbiased_mmd
from losses.nystrom import fit_nystrom
from losses.protocols import Comparison, Target
from tests import oracles


def points(count, prompts=False):
    return Points(torch.randn(count, 9).double(), torch.randn(count, 3).double() if prompts else None)


def comparison(share, prompts=False, multiples=(1.0,)):
    target = Target(Kernel(3.0, multiples), points(4, prompts), torch.rand(4).double() / 2, 0.4, share, weight=2.5)
    return Comparison(points(6, prompts), points(5, prompts), target)


@pytest.mark.parametrize("share", [0.0, 1 / 3, 1.0])
@pytest.mark.parametrize("diagonal", [True, False])
@pytest.mark.parametrize(("prompts", "multiples"), [(False, (1.0,)), (True, (0.5, 1.0, 2.0))])
def test_loss_and_cotangents_equal_the_naive_formula(share, diagonal, prompts, multiples):
    case, selected = comparison(share, prompts, multiples), torch.tensor([4, 1, 2])
    term = MMDLoss(diagonal=diagonal)(case, selected)

    rows = oracles.joint(case.generated).clone().requires_grad_()
    raw = oracles.mmd(rows, oracles.joint(case.references), case.target, diagonal)
    scaled = 2.5 * raw / (raw.detach().abs() + 1e-4)
    scaled.backward()
    torch.testing.assert_close((term.raw, term.scaled), (raw.detach(), scaled.detach()), rtol=1e-11, atol=0)
    torch.testing.assert_close(term.cotangents, rows.grad[selected, :9], rtol=1e-9, atol=1e-13)


@pytest.mark.parametrize("share", [0.0, 1 / 3, 1.0])
def test_gradient_vanishes_on_the_reference_set(share):
    real, kernel = points(6), Kernel(3.0)
    fit = fit_nystrom(squared_distances(real.features, real.features), kernel, landmarks=6, rows=6)
    landmarks = Points(fit.clusters.mean_over_members(real.features.T).T)
    case = Comparison(real, real, Target(kernel, landmarks, fit.coefficients, fit.reference_mean, share))
    loss = MMDLoss(diagonal=True, normalize=False)
    assert loss(case, torch.arange(6)).cotangents.abs().max() < 1e-7
    assert loss(replace(case, generated=points(6)), torch.arange(6)).cotangents.abs().max() > 1e-3


def test_a_negative_estimate_does_not_flip_the_gradient():
    case = comparison(0.0)
    case = replace(case, target=replace(case.target, reference_mean=-5.0))
    normalised, plain = (MMDLoss(normalize=n)(case, torch.arange(6)) for n in (True, False))
    assert normalised.raw < 0
    assert (normalised.cotangents * plain.cotangents >= 0).all()


def test_blocks_are_separate_losses():
    case = comparison(1 / 3)
    parts = [replace(case, generated=Points(rows)) for rows in case.generated.features.split(3)]
    wanted = torch.cat([MMDLoss()(part, torch.arange(3)).cotangents for part in parts]) / 2
    torch.testing.assert_close(MMDLoss(block=3)(case, torch.arange(6)).cotangents, wanted)


def test_distances_stay_exact_at_a_million_dimensions_under_autocast():
    x, y = torch.randn(2, 3, 1_000_000)
    with torch.autocast("cpu", torch.bfloat16):
        found = squared_distances(x, y)
    torch.testing.assert_close(found, torch.cdist(x.double(), y.double()).square(), rtol=2e-6, atol=0)


def test_unbiased_mmd_is_centred_on_zero_even_with_paired_rows():
    """x shares a large part with the y of its origin, as a video does with its caption's clip."""
    values = []
    for _ in range(300):
        shared = 3 * torch.randn(8, 4)
        x, y = (Points(shared + torch.randn(8, 4)) for _ in "xy")
        values.append(unbiased_mmd(Kernel(4.0), joint_distances([(x, x), (x, y), (y, y)]), (torch.arange(8),) * 2))
    values = torch.tensor(values)
    assert values.mean().abs() < 3 * values.std() / 300**0.5


def test_median_distance_ignores_identical_pairs():
    assert median_distance(torch.tensor([0.0, 0, 0, 0, 4, 9, 16])) == 3
    assert median_distance(torch.full((4,), 1e-16)) == 0


@pytest.mark.parametrize(("loss", "wanted"), [(2.0, 3.0), (9.0, 3.0), (1.0, 1.65), (0.0, 0.3)])
def test_balancing_fades_with_the_continuation_loss(loss, wanted):
    assert balance_factor(mmd_norm=6, continuation_norm=2, loss=loss, first_loss=2) == pytest.approx(wanted)
