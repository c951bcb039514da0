import pytest
import torch

from losses.kernels import Kernel
from losses.nystrom import fit_nystrom, summary_error
from tests.oracles import kernel


def plain_k_means(rows, count):
    seeds = [0]
    while len(seeds) < count:
        seeds.append(int(torch.cdist(rows, rows[seeds]).amin(1).argmax()))
    centres = rows[seeds]
    for _ in range(21):
        labels = torch.cdist(rows, centres).argmin(1)
        centres = torch.stack([rows[labels == label].mean(0) for label in range(count)])
    return centres


@pytest.mark.parametrize("strip", [7, 100])
def test_summary_from_distances_equals_the_one_from_features(strip):
    rows, held_out = torch.randn(60, 5).double(), torch.randn(9, 5).double()
    fit = fit_nystrom(torch.cdist(rows, rows).square(), Kernel(2.0), 8, strip)

    centres = plain_k_means(rows, 8)
    beta = torch.linalg.solve(kernel(centres, centres, 2.0) + 1e-6 * torch.eye(8), kernel(centres, rows, 2.0).mean(1))
    torch.testing.assert_close(fit.clusters.mean_over_members(rows.T).T, centres)
    torch.testing.assert_close(fit.coefficients, beta)
    assert fit.reference_mean == pytest.approx(float(kernel(rows, rows, 2.0).mean()))

    error, exact = (
        summary_error(fit, Kernel(2.0), torch.cdist(held_out, rows).square(), strip),
        kernel(held_out, rows, 2.0),
    )
    bias = float((kernel(held_out, centres, 2.0) @ beta - exact.mean(1)).square().mean())
    assert error.best_share(16) == pytest.approx(bias / (bias + float(exact.var(1, correction=0).mean()) / 16))


def test_identical_references_give_fewer_landmarks_not_a_singular_fit():
    rows = torch.randn(3, 4).double().repeat(5, 1)
    fit = fit_nystrom((rows[:, None] - rows).square().sum(-1), Kernel(1.0), 10, 4)
    torch.testing.assert_close(fit.coefficients, torch.full((3,), 1 / 3).double(), atol=1e-5, rtol=0)
