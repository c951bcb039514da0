"""The settings that save arithmetic or copies, against plain autograd."""

import itertools
from collections import Counter

import pytest
import torch

from losses.kernels import Kernel, Points
from losses.mmd import MMDLoss
from losses.protocols import Comparison, Target
from tests import oracles
from tests.helpers import FLOAT64, assert_identical, relative_error
from tests.steps import raw_gradient, smoke_step, student_of
from trainer.networks import visits
from trainer.update.batch_plan import BatchPlan


def mean_of(gradients, factor=1):
    return {name: factor * sum(one[name] for one in gradients) / len(gradients) for name in gradients[0]}


@pytest.mark.parametrize("immediate", [False, True])
def test_subsets_of_chunks_average_to_the_whole_gradient(bank, monkeypatch, immediate):
    sizes = [*FLOAT64, "video.frames=6", f"batch.immediate={immediate}"]
    whole, step, parts = smoke_step(bank, *sizes), smoke_step(bank, *sizes, "batch.chunks=2"), []
    wanted = raw_gradient(whole)
    for subset in itertools.combinations(range(3), 2):
        monkeypatch.setattr(BatchPlan, "_subsets", lambda *_, subset=subset: iter([subset]))
        parts.append(raw_gradient(step))
    assert relative_error(mean_of(parts), wanted) < 1e-8 < 0.01 < relative_error(parts[0], wanted)
    if not immediate:
        own = oracles.one_graph_gradient(step.objectives[0], 1, range(4, 8))
        assert relative_error(parts[-1], mean_of([own], 8 / 4 * 3 / 2)) < 1e-8


def test_chunks_and_windows_are_uniform_and_do_not_depend_on_ranks():
    plan = BatchPlan(0, 16, 8, groups=2, exits=2, places=5, chunks=(3, 7))

    def draws(update, ranks, size):
        work = [batch for rank in range(ranks) for batch in plan.microbatches(update, rank, ranks, size)]
        return {position: (batch.lead_in, batch.chunks) for batch in work for position in batch.ids}

    assert all(draws(update, 1, 8) == draws(update, 4, 1) for update in range(5))
    last = [draws(update, 1, 8)[15] for update in range(1500)]
    assert list(Counter(place for place, _ in last).values()) == pytest.approx([300] * 5, rel=0.15)
    assert list(Counter(chunk for _, own in last for chunk in set(own)).values()) == pytest.approx([643] * 7, rel=0.1)


@pytest.mark.parametrize(
    "extra",
    [["batch.micro=3", "loss.prompt_aware=true"], ["loss.by_exit=true", "batch.exit_groups=2", "picture.share=0.5"]],
)
def test_immediate_gives_each_video_its_gradient_among_the_unselected(bank, extra):
    step = smoke_step(bank, *FLOAT64, "batch.immediate=true", *extra)
    (fresh,), wanted = step.objectives, []
    exits = {position: batch.exit_index * fresh.plan.by_exit for batch in fresh.work(1) for position in batch.ids}
    for position in fresh.plan.selected:
        among = [*(other for other in range(4) if exits[other] == exits[position]), position]
        wanted.append(mean_of([oracles.one_graph_gradient(fresh, 1, [position], among=among)], len(among)))
    assert relative_error(raw_gradient(step), mean_of(wanted)) < 1e-8


def test_immediate_is_unbiased_over_the_choice_of_the_selected():
    videos, real = torch.randn(6, 5, dtype=torch.float64, requires_grad=True), torch.randn(7, 5, dtype=torch.float64)
    target, loss = (
        Target(Kernel(2.0), Points(real[:3]), torch.rand(3).double(), 0.5, 0.4),
        MMDLoss(False, normalize=False),
    )
    (wanted,), found = torch.autograd.grad(oracles.mmd(videos, real, target, False), videos), torch.zeros(6, 5).double()
    subsets = list(itertools.combinations(range(6), 2))
    for selected in subsets:
        for video in selected:
            rows = videos.detach()[[*(other for other in range(6) if other not in selected), video]]
            found[video] += (
                5 / 2 * loss(Comparison(Points(rows), Points(real), target), torch.tensor([4])).cotangents[0]
            )
    torch.testing.assert_close(found / len(subsets), wanted)


def test_immediate_writes_the_cache_only_in_the_rollout_and_skips_what_is_not_finite(bank):
    step, clean, writes = smoke_step(bank, "batch.immediate=true"), smoke_step(bank, "batch.immediate=true"), []
    module = student_of(step).module
    module.register_forward_pre_hook(
        lambda _m, _a, options: writes.append(options.get("write", False)), with_kwargs=True
    )
    hook = module.proj_out.register_forward_hook(lambda _m, _i, out: out * torch.nan)
    assert step(1)["skipped"] == 1
    assert sum(writes) == 4  # one in each microbatch
    hook.remove()
    assert step(2)["grad_norm"] == clean(2)["grad_norm"]


def test_offloaded_networks_come_twice_an_update_whatever_the_batch(bank, monkeypatch):
    step, comings, host_tensors = smoke_step(bank, "memory.offload=[frozen]", "batch.micro=1"), [], visits._host_tensors
    monkeypatch.setattr(
        visits, "_host_tensors", lambda network, pin: comings.append(id(network)) or host_tensors(network, pin)
    )
    found = raw_gradient(step)
    assert list(Counter(comings).values()) == [2, 2, 2]  # the decoder and two encoders
    assert_identical(found, raw_gradient(smoke_step(bank, "batch.micro=1")))


def test_a_visit_copies_nothing_back():
    class Away(torch.nn.BatchNorm1d):
        def to(self, device):  # another type stands in for another device, since it too makes a copy
            return self.double() if device.type == "meta" else self.float()

    network = Away(3)
    before = {name: tensor.data_ptr() for name, tensor in network.state_dict().items()}
    with visits.on_device(network, torch.device("meta"), offload=True):
        assert network.weight.dtype == network.running_mean.dtype == torch.float64
    assert {name: tensor.data_ptr() for name, tensor in network.state_dict().items()} == before


def test_the_ema_is_the_same_through_its_staging_buffer(bank):
    plain, staged = smoke_step(bank), smoke_step(bank)
    staged.student.ema._staging = torch.empty(max(map(torch.numel, staged.student.ema.average.values())))
    for update in (1, 2):
        plain(update), staged(update)
    assert_identical(staged.student.ema.shards(), plain.student.ema.shards())
