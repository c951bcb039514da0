import pytest
from torch.utils.flop_counter import FlopCounterMode

from tests.helpers import FLOAT64, relative_error
from tests.steps import FRAMEWISE, conditional, raw_gradient, smoke_step, woken


@pytest.mark.parametrize("student", [[], FRAMEWISE])
def test_a_caption_s_keys_are_made_once_and_the_gradient_is_the_same(bank, monkeypatch, student):
    step = woken(smoke_step(bank, *FLOAT64, *student, *conditional(), "batch.micro=12"))

    def counted():
        with FlopCounterMode(display=False) as counter:
            return raw_gradient(step), counter.get_total_flops()

    shared, fewer = counted()
    monkeypatch.setattr("trainer.update.replay.repeats_of", lambda *_: None)
    separate, flops = counted()
    assert relative_error(shared, separate) < 1e-12
    assert fewer < flops
