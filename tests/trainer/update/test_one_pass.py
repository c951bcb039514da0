"""All chunks at once, against one at a time, which test_step.py holds to plain autograd."""

import pytest

from tests.helpers import FLOAT64, relative_error
from tests.steps import ANCHORED, FRAMEWISE, conditional, raw_gradient, smoke_step, student_of, woken
from trainer.errors import UserError

FLOW = ["continuation={space:latents,levels:uniform}", "loss.enabled=false"]
DMD = ["dmd={enabled:true,every:1}"]


@pytest.mark.parametrize(
    "overrides",
    [
        [*FLOW, "video.frames=8"],
        [*FLOW, "video.frames=8", "picture.share=0.5", "memory.activation_checkpointing=true"],
        [*FLOW, "video.frames=10", "sampler={window:5,sink:1}"],
        [*FLOW, "video.frames=12", "sampler={window:6,sink:3,span:7}"],
        ["continuation.space=pixels", "sampler.context_sigma=0.1", "lora.rank=2"],
        ["long.frames=16", "sampler={window:5,sink:1,span:6}", *DMD],
        [*FRAMEWISE, *FLOW, "picture.share=0.5"],
        [*FRAMEWISE, "long.frames=9", "batch.micro=3", *DMD],
        [*ANCHORED, "long.frames=9", *DMD],
        [*FRAMEWISE, *conditional("chunks:2,past_noise:0.1")],
    ],
)
def test_it_gives_the_same_gradient_in_fewer_calls(bank, overrides):
    def gradient(one_pass):
        step, calls = woken(smoke_step(bank, *FLOAT64, *overrides, f"batch.one_pass={one_pass}")), []
        student_of(step).module.register_forward_hook(lambda *_: calls.append(1))
        return raw_gradient(step), len(calls)

    (found, few), (wanted, many) = gradient(True), gradient(False)
    assert relative_error(found, wanted) < 1e-9
    assert few < many


def test_a_generator_that_takes_one_chunk_is_refused(bank, monkeypatch):
    monkeypatch.delattr("models.generators.causal_wan.CausalWan.takes_many_chunks")
    with pytest.raises(UserError, match=r"batch\.one_pass=false"):
        smoke_step(bank, "batch.one_pass=true")
