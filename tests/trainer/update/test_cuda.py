import pytest
import torch

from tests.helpers import CPU, relative_error
from tests.steps import SEVERAL_ENCODERS, raw_gradient, smoke_step
from trainer.runtime.ranks import Ranks

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
OFFLOAD = ["memory.offload=[kept,landmarks,ema,optimizer,frozen]", "memory.keep_pixels=true"]
EXTRAS = [*SEVERAL_ENCODERS, "loss.prompt_aware=true", "continuation.space=pixels", "train.anchor=1"]


def on_gpu(bank, *overrides):
    return smoke_step(bank, *EXTRAS, *overrides, ranks=Ranks(torch.device("cuda")))


def on_host(tensors):
    return {name: tensor.to(CPU) for name, tensor in tensors.items()}


@pytest.mark.parametrize(
    ("overrides", "tolerance"),
    [
        ([], 1e-2),
        (OFFLOAD, 1e-2),
        (["compile=true", "memory.activation_checkpointing=true"], 1e-2),
        (["precision.generator=bf16"], 0.2),
    ],
)
def test_the_gradient_is_the_cpu_s(bank, overrides, tolerance):
    wanted = raw_gradient(smoke_step(bank, *EXTRAS))
    assert relative_error(on_host(raw_gradient(on_gpu(bank, *overrides))), wanted) < tolerance


def test_offloading_changes_no_update(bank):
    resident, offloaded = on_gpu(bank, "optimizer.eps=1e-3"), on_gpu(bank, "optimizer.eps=1e-3", *OFFLOAD)
    for update in (1, 2):
        resident(update)
        offloaded(update)
    assert not any(moment.is_cuda for moment in offloaded.student.descent.moments["first_moments"].values())
    assert relative_error(offloaded.student.ema.shards(), on_host(resident.student.ema.shards())) < 1e-5


def test_no_microbatch_makes_the_host_wait(bank):
    step = on_gpu(bank, "precision.generator=bf16")
    fresh = step.objectives[0]
    result = fresh.forward(1, {})
    torch.cuda.set_sync_debug_mode("error")
    try:
        fresh.collect(2, fresh.conditions(2), fresh.open(2))
        drift = fresh.replay(result)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert drift.check(fresh.pipeline.student.ranks, 0.1) < 0.1
