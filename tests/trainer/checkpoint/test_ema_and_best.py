import pytest
import torch

from tests.helpers import CPU, assert_identical, smoke_config
from trainer.assembly.generator import build_student, initial_weights
from trainer.checkpoint.best_state import BestState, Record
from trainer.runtime.ranks import Ranks
from trainer.update.ema import Ema


def new_student():
    config = smoke_config()
    return build_student(config, Ranks(CPU), initial_weights(config))


@pytest.fixture
def student():
    return new_student()


def fill(student, value):
    for shard in student.shards().values():
        shard.fill_(value)


def value(shards):
    return float(shards["proj_out.bias"][0])


def test_ema_is_bias_corrected_and_waits_for_its_start(student):
    ema, seen = Ema(student, decay=0.9, start=2, home=CPU), []
    for update, weight in enumerate((5.0, 1.0, 2.0, 4.0), 1):
        fill(student, weight)
        ema.advance(update)
        seen.append(value(ema.shards()))
    assert seen == pytest.approx([5, 1, (0.9 + 2) / 1.9, (0.81 + 1.8 + 4) / 2.71])


def test_best_state_keeps_an_independent_copy_of_the_lowest_finite_score(student):
    best = BestState(CPU, torch.float64)
    best.register("raw", student)
    taken = []
    for update, score in enumerate((torch.nan, 2.0, 1.0, 1.0, -torch.inf, 3.0)):
        fill(student, update)
        taken.append(best.offer("raw", score, update))
    assert taken == [False, True, True, False, False, False]
    assert (best.record, value(best.snapshot)) == (Record(1.0, 2, "raw"), 2)
    assert best.snapshot["proj_out.bias"].dtype == torch.float64
    with pytest.raises(ValueError, match="names and shapes"):
        best.load(Record(0.0, 9, "raw"), {"proj_out.bias": torch.zeros(96)})
    assert (best.record.update, value(best.snapshot)) == (2, 2)


def test_sources_must_be_known_and_distinct(student):
    best = BestState(CPU, torch.float32)
    best.register("raw", student)
    best.register("another model", new_student())
    with pytest.raises(ValueError, match="already registered"):
        best.register("raw", new_student())
    with pytest.raises(ValueError, match="ambiguous"):
        best.register("ema", Ema(student, 0.9, 0, CPU))
    with pytest.raises(ValueError, match="No source is named 'ema'"):
        best.offer("ema", 0.0, 0)


def test_swaps_restore_on_an_exception_and_loading_is_all_or_nothing(student):
    before = {name: shard.clone() for name, shard in student.shards().items()}
    zeros = {name: 0 * shard for name, shard in before.items()}
    with pytest.raises(ZeroDivisionError), student.swapped(zeros):
        _ = 1 / value(student.shards())
    with pytest.raises(ValueError, match=r"proj_out\.bias"):
        student.load(zeros | {"proj_out.bias": torch.zeros(1)})
    assert_identical(student.shards(), before)
