import pytest
import torch

from losses.conditional import energy_distance, sinkhorn_distance


def test_its_mean_is_the_energy_distance_of_the_two_distributions():
    samples, real = 1 + 2 * torch.randn(40_000, 2, 1, 1).double(), torch.randn(40_000, 1, 1).double()
    own_spread = (real - real.roll(1, 0)).abs().mean()
    x = torch.linspace(-15, 15, 3001)  # twice the squared gap between the two distribution functions
    wanted = 2 * float(torch.trapezoid((torch.special.ndtr((x - 1) / 2) - torch.special.ndtr(x)).square(), x))
    assert float(energy_distance(samples, real).mean() - own_spread) == pytest.approx(wanted, abs=0.02)


def learned(distance, rollouts):
    """Each of two conditions has one outcome a draw: normal, with means -1 and 2 and deviations 0.5 and 1.5."""
    found = torch.tensor([[0.0, 0.0], [1.0, 1.0]], requires_grad=True)
    optimizer, which = torch.optim.Adam([found], 0.05), torch.arange(512) % 2
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 0.05 * (1 - step / 400)
        real = (3.0 * which - 1 + (0.5 + which) * torch.randn(512)).view(-1, 1, 1)
        mean, deviation = found[:, which].view(2, -1, 1, 1, 1)
        optimizer.zero_grad()
        distance(mean + deviation * torch.randn(512, rollouts, 1, 1), real).mean().backward()
        optimizer.step()
    return found.detach().flatten().tolist()


@pytest.mark.parametrize("rollouts", [2, 5])
def test_its_minimum_is_the_true_distribution_however_few_the_rollouts(rollouts):
    assert learned(energy_distance, rollouts) == pytest.approx([-1, 2, 0.5, 1.5], abs=0.08)


def test_the_sinkhorn_form_pulls_to_the_outcome_and_pushes_each_sample_from_its_nearest():
    samples = torch.tensor([0.0, 1.0, 10.0, 11.0], dtype=torch.float64).view(1, 4, 1, 1).requires_grad_()
    real, x = torch.tensor([[[3.0]]], dtype=torch.float64), samples.detach().flatten()
    (found,) = torch.autograd.grad(sinkhorn_distance(samples, real).sum(), samples)
    pull = 2 * (x - 3) / (x - 3).square().sum()
    push = 2 * (x - x[[1, 0, 3, 2]]) / 4 / torch.pdist(x[:, None]).square().mean()
    torch.testing.assert_close(found.flatten(), pull - push, rtol=1e-4, atol=1e-7)
