import pytest
import torch

from tests import oracles
from tests.helpers import FLOAT64, relative_error
from tests.steps import ANCHORED, raw_gradient, smoke_step, student_of, tether, woken


def gaps_with_graph(step):
    """Of every frame of the first update's differentiated videos, to the nearest of all real frames."""
    (fresh,) = step.objectives
    corpus, conditions, gaps = fresh.context.references.corpus, fresh.conditions(1), []
    real = torch.stack([f for clip in corpus.features("latents", range(len(corpus.clips))) for f in clip.unbind(1)])
    for group in (one for one in fresh.work(1) if one.selected):
        for position, seed in zip(group.ids, fresh.plan.noise_seeds(1, group.ids), strict=True):
            video = oracles.video_with_graph(fresh.pipeline, conditions[position], seed, group.exit_index)
            gaps += [(frame - real).square().mean((1, 2, 3)).min().sqrt() for frame in video[0].unbind(1)]
    return torch.stack(gaps)


@pytest.mark.parametrize("student", [["batch.micro=3"], ANCHORED])
def test_the_gradient_is_autograd_s_of_the_gaps_beyond_the_slack(bank, student):
    slack = float(gaps_with_graph(woken(smoke_step(bank, *FLOAT64, *student, *tether(0)))).detach().quantile(0.5))
    step = woken(smoke_step(bank, *FLOAT64, *student, *tether(slack)))
    found, loss = raw_gradient(step, 1, logged := {}), (gaps_with_graph(step) - slack).clamp_min(0).mean()
    parameters = student_of(step).parameters
    wanted = dict(zip(parameters, torch.autograd.grad(3 * loss, list(parameters.values())), strict=True))
    assert logged["tether/loss"] == pytest.approx(loss.item())
    assert loss > 0
    assert relative_error(found, wanted) < 1e-8
