import json
from pathlib import Path

import numpy as np
import pytest
import torch

import train
from tests.helpers import refusal, smoke, train_smoke
from trainer.evaluation import published


def test_the_formulas_give_what_their_authors_packages_gave():
    """cd-fvd 0.1.1's `compute_fvd_from_stats`, and videojedi 1.1.0's `mmd_poly` times 100."""
    random = np.random.RandomState(0)
    x, y = (
        torch.from_numpy(random.randn(300, 20) * 1.3 + 0.2),
        torch.from_numpy(random.randn(260, 20) @ random.randn(20, 20) / 4),
    )
    assert published.frechet_video_distance(x, y) == pytest.approx(8.205694662590657, rel=1e-6)
    assert published.jedi(x, y) == pytest.approx(7.367007024410863, rel=1e-10)


def test_they_are_named_for_their_weights_and_need_enough_samples(bank, small_models, capsys, monkeypatch):
    settings = ["encoder@judge=[fvd,jedi]", "train.updates=0"]
    settings += [f"judge.fvd.model={small_models}/videomae_v2", "judge.fvd={layers:[2],frames:4,size:32}"]
    settings += [f"judge.jedi.model={small_models}/vjepa2", "judge.jedi={layers:[2],frames:4,size:32,short_side:32}"]
    assert "fvd needs 256 videos" in refusal(capsys, train.main, smoke("run", bank, *settings))
    for name, one in published.DISTANCES.items():
        monkeypatch.setitem(published.DISTANCES, name, one._replace(fewest=4))
    summary = json.loads(Path(train_smoke("run", "bank", *settings), "summary.json").read_text())
    for name in ("fvd/videomae_v2", "jedi/vjepa2"):
        assert 0 < summary["floor"][name] < summary["best"][name]


@pytest.mark.slow
def test_jedi_on_the_real_vjepa2_tells_an_untrained_student_from_real_clips():
    settings = ["encoder@judge=[jedi]", "judge.jedi={frames:2,size:32,short_side:32}", "train.updates=0"]
    run = train_smoke("run", "bank", *settings, "data={shapes:290,held_out:0.5}", "eval.videos=128", "batch.micro=64")
    summary, name = json.loads((run / "summary.json").read_text()), "jedi/vjepa2-vitl-fpc64-256"
    assert 0 < 5 * summary["floor"][name] < summary["best"][name]
