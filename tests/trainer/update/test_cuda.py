import pytest
import torch

from tests.helpers import CPU, relative_error
from tests.steps import SEVERAL_ENCODERS, raw_gradient, smoke_step
from trainer.performance.synthetic import no_pause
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
        resident(update, no_pause)
        offloaded(update, no_pause)
    assert not any(moment.is_cuda for moment in offloaded.optimizer.first_moments.values())
    assert relative_error(offloaded.ema.shards(), on_host(resident.ema.shards())) < 1e-5


def test_no_microbatch_makes_the_host_wait(bank):
    step = on_gpu(bank, "precision.generator=bf16", "memory.keep_pixels=true")
    matching = step.matching
    result = matching.forward(1, matching.open(1), no_pause)
    torch.cuda.set_sync_debug_mode("error")
    try:
        matching.collect(2, matching.open(2), no_pause)
        drift = matching.replay(result, no_pause)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert drift.check(step.ranks, 0.1) < 0.1
