import weakref

import pytest
import torch

from tests.helpers import CPU
from trainer.data.draws import draw_clips
from trainer.errors import NonFiniteError
from trainer.runtime.ranks import Ranks
from trainer.update.batch_plan import BatchPlan
from trainer.update.gradcache import CacheError, GradCache


def weighted(rows, selected):
    """The cotangent of the sum of squares, weighted so that the order of the rows shows."""
    return (torch.arange(1.0, len(rows) + 1)[:, None] * rows)[selected]


objective = {"a": weighted, "b": weighted}


def rows(count, width=2, value=1.0):
    return {"a": torch.full((count, 1, width), value), "b": torch.full((count, 3, 1), value)}


@pytest.fixture
def cache():
    cache = GradCache(Ranks(CPU), 4, [3, 0, 2, 1], selected=[1, 2])
    cache.add([3, 0], rows(2))
    return cache


def test_factors_are_on_the_replay_cotangents_only(cache):
    cache.add([2, 1], rows(2), "kept")
    result = cache.finalize(objective)
    (batch,) = result
    assert (batch.ids, batch.recording) == ([2, 1], "kept")
    assert batch.cotangents["a"][:, 0, 0].tolist() == [3, 2]
    assert batch.replay_cotangents()["a"][:, 0, 0].tolist() == [6, 4]
    assert cache.finalize(None) is result


@pytest.mark.parametrize(
    ("ids", "features", "kept", "message"),
    [
        ([2, 1, 5], rows(3), "kept", "overflows"),
        ([1, 2], rows(2), "kept", "Misaligned"),
        ([2, 1], rows(1), "kept", "one row"),
        ([2, 1], rows(2, width=3), "kept", "shapes changed"),
        ([2, 1], {"a": rows(2)["a"]}, "kept", "shapes changed"),
        ([2, 1], rows(2), None, "Replay state"),
    ],
)
def test_a_refused_add_changes_nothing(cache, ids, features, kept, message):
    with pytest.raises(CacheError, match=message):
        cache.add(ids, features, kept)
    cache.add([2, 1], rows(2), "kept")
    assert cache.finalize(objective)[0].cotangents["a"][:, 0, 0].tolist() == [3, 2]


def test_life_cycle(cache):
    with pytest.raises(CacheError, match="underfilled: 2 of 4"):
        cache.finalize(objective)
    with pytest.raises(CacheError, match="finalized"):
        cache.commit()
    kept, features = torch.zeros(1), {name: f.bfloat16().requires_grad_() for name, f in rows(2).items()}
    cache.add([2, 1], features, kept)
    features["a"].detach().zero_()
    result, alive = cache.finalize(objective), weakref.ref(kept)
    assert result[0].cotangents["a"][:, 0, 0].tolist() == [3, 2]
    with pytest.raises(CacheError, match="after finalize"):
        cache.add([], rows(0))
    del kept
    cache.commit()
    assert alive() is None
    with pytest.raises(CacheError, match="is over"):
        cache.finalize(objective)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_non_finite_features(cache, value):
    cache.add([2, 1], rows(2, value=value), "kept")
    with pytest.raises(NonFiniteError):
        cache.finalize(objective)


@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize(("ranks", "size"), [(2, 1), (4, 3), (1, 5)])
def test_ranks_and_microbatches_only_deal_the_work(groups, ranks, size):
    plan = BatchPlan(seed=0, population=48, gradient=16, groups=groups, exits=4)
    shares = [plan.microbatches(7, rank, ranks, size) for rank in range(ranks)]
    assert len({tuple((len(m.ids), m.exit_index, m.selected) for m in share) for share in shares}) == 1
    dealt = sorted((i, m.exit_index, m.selected) for share in shares for m in share for i in m.ids)
    assert dealt == [(i, m.exit_index, m.selected) for m in plan.microbatches(7, 0, 1, 48) for i in m.ids]
    assert len({exit_index for _, exit_index, selected in dealt if selected}) == groups


def test_each_pass_uses_every_clip_once_and_any_clip_can_be_selected():
    assert sorted(clip for update in range(1, 8) for clip in draw_clips(0, "p", update, 6, 21)) == sorted(
        [*range(21)] * 2
    )
    last = torch.tensor([draw_clips(seed, "p", 1, 6, 6)[-1] for seed in range(600)]).bincount()
    assert last.min() > 70
