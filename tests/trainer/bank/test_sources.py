"""Mixes, the user's own prompts, latent shards, captions, and banks of any size."""

import json
from collections import Counter
from pathlib import Path

import lmdb
import numpy as np
import pytest
import torch

import train
from models.codecs.yuv import YUVCodec
from models.text import captioner, transformer
from scripts import prepare
from tests import oracles
from tests.clips import shape_folder
from tests.helpers import CPU, FLOAT64, metrics, read_lines, refusal, smoke, train_smoke
from tests.steps import smoke_job
from trainer.bank import captions, kernel_fit, summary
from trainer.data import shapes
from trainer.data.draws import draw_clips
from trainer.data.video.reading import to_pixels
from trainer.evaluation import scores
from trainer.networks.conditions import drawn
from trainer.runtime.ranks import Ranks
from trainer.storage.tensor_store import TensorStore

MIX = "data.mix=[{path: few, weight: 3}, {path: many, weight: 1}]"


def job_of(*overrides):
    return smoke_job("data.cache=bank", *overrides)


@pytest.fixture
def sets(tmp_path):
    shape_folder(tmp_path / "few", range(9))
    shape_folder(tmp_path / "many", range(9, 45))


def test_a_mix_is_weighted_in_the_summary_the_draws_and_the_scores(sets):
    job = job_of(MIX, *FLOAT64, "loss.landmarks=6", "eval.videos=16")
    corpus, held_out, target = job.prepared.train, job.prepared.held_out, job.references.targets["pixels"]
    space, sigma = job.references.spaces["pixels"], target.kernel.sigma

    def rows_and_weights(side):
        few = torch.tensor(["few" in Path(clip.source).parent.name for clip in side.clips])
        rows = space.points(side.columns("pixels", range(len(side)), slice(None)), None).features
        return rows, torch.where(few, 0.75 / few.sum(), 0.25 / (~few).sum()).double(), few

    (real, weights, few), landmarks = rows_and_weights(corpus), target.landmarks.features
    gram = oracles.kernel(landmarks, landmarks, sigma) + 1e-6 * torch.eye(6)
    torch.testing.assert_close(
        gram @ target.coefficients, oracles.kernel(landmarks, real, sigma) @ weights, atol=1e-6, rtol=0
    )
    assert target.reference_mean == pytest.approx(float(weights @ oracles.kernel(real, real, sigma) @ weights))

    draws = [drawn(corpus.captions, 0, "prompts", update, 8) for update in range(1, 400)]
    assert {int(few[clips].sum()) for clips in draws} == {6}
    counts = Counter(clip for clips in draws for clip in clips)
    assert [counts[clip] / (8 * 399) for clip in range(len(corpus))] == pytest.approx(weights.tolist(), abs=0.012)

    (y, y_weights, y_few), scorer = rows_and_weights(held_out), job.evaluator.scorer
    assert int(y_few[job.evaluator.order].sum()) == 6
    x, pairs = real[:8], y_weights[:, None] * y_weights * (1 - torch.eye(len(y)))
    wanted = (oracles.kernel(x, x, sigma).sum() - 8) / 56 - 2 * (oracles.kernel(x, y, sigma) @ y_weights).mean()
    wanted += (oracles.kernel(y, y, sigma) * pairs).sum() / pairs.sum()
    assert scorer(scorer.real(corpus, range(8))).values["mmd/pixels"] == pytest.approx(float(wanted), abs=1e-7)


def test_a_mix_trains_resumes_from_its_bank_alone_and_refuses_other_weights(sets, capsys):
    train_smoke("run", "bank", MIX, "train.updates=1")
    train_smoke("run", "bank", "train.updates=2")
    assert len(metrics("run")) == 2
    assert "data.path: was contents" in refusal(capsys, train.main, smoke("run", "bank", MIX.replace("3", "2")))
    assert "takes the place of" in refusal(capsys, train.main, smoke("other", "bank", MIX, "data.path=few"))


def test_only_the_prompts_that_are_drawn_are_embedded(monkeypatch, capsys):
    Path("many.txt").write_text("".join(f"prompt {n}\n" for n in range(100_000)))
    Path("shown.json").write_text('["a preview", "<b>another</b>", "a third"]')
    seen, encode = [], transformer.TokenEncoder.encode
    monkeypatch.setattr(
        transformer.TokenEncoder,
        "encode",
        lambda self, texts, device: seen.extend(texts) or encode(self, texts, device),
    )
    own = ["data.prompts=many.txt", "eval.prompts=shown.json"]
    train_smoke("run", "bank", *own, "train.updates=1")
    train_smoke("run", "bank", *own, "train.updates=2")
    wanted = [f"prompt {n}" for update in (1, 2) for n in draw_clips(0, "prompts", update, 8, 100_000)]
    assert sorted(text for text in seen if text.startswith("prompt")) == sorted(wanted)
    assert len(list(Path("run/samples/best").glob("*.mp4"))) == 3
    assert "&lt;b&gt;another" in Path("run/report.html").read_text()
    Path("many.txt").write_text("another file\n")
    assert "data.prompts: was contents" in refusal(capsys, train.main, smoke("run", "bank", *own))


@pytest.mark.parametrize(
    ("clash", "fix"),
    [
        ("loss.references=matched", "independent"),
        ("loss.prompt_aware=true", "prompt_aware=false"),
        ("picture.share=0.5", "cannot go with"),
    ],
)
def test_what_cannot_work_with_other_prompts_is_refused(capsys, clash, fix):
    assert fix in refusal(capsys, train.main, smoke("run", "bank", "data.prompts=p.txt", clash))


def write_shard(folder, indices, steps):
    latents = YUVCodec().encode(to_pixels([shapes.render(n, 4, 16, 16)[0] for n in indices], CPU)).half()
    rows = latents.transpose(1, 2).numpy()
    rows = np.stack([0 * rows, rows], 1) if steps else rows
    folder.mkdir(parents=True)
    with lmdb.open(str(folder), map_size=1 << 22) as shard, shard.begin(write=True) as writing:
        writing.put(b"latents_shape", " ".join(map(str, rows.shape)).encode())
        for number, (index, row) in enumerate(zip(indices, rows, strict=True)):
            writing.put(f"latents_{number}_data".encode(), row.tobytes())
            writing.put(f"prompts_{number}_data".encode(), f"clip {index}".encode())
    return latents


def test_causal_forcings_shards_give_their_own_latents_and_decoded_pixels(tmp_path, capsys):
    latents = torch.cat([write_shard(tmp_path / f"set/{n}", range(4 * n, 4 * n + 4), steps=n) for n in (0, 1)]).float()
    job = job_of("data.path=set", "continuation.space=latents")
    corpus = job.prepared.train
    own, rows = latents[[int(clip.caption.split()[1]) for clip in corpus.clips]], range(len(corpus))
    assert len(corpus) + len(job.prepared.held_out) == 8
    assert torch.equal(corpus.features("latents", rows), own)
    (wanted,) = job.frozen.extractor.encoders["pixels"](YUVCodec().decode(own))
    torch.testing.assert_close(corpus.features("pixels", rows), wanted, atol=2e-3, rtol=0)
    assert "cannot be resized" in refusal(
        capsys, prepare.main, ["experiment=smoke", "data.path=set", "video.height=32"]
    )
    Path("cut").mkdir()
    Path("cut/data.mdb").write_bytes(Path("set/1/data.mdb").read_bytes()[:12288])
    assert "truncated" in refusal(capsys, prepare.main, ["experiment=smoke", "data.path=cut"])


def test_captions_are_written_once_and_edits_are_followed(tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        captions, "Captioner", lambda *_: lambda frames: calls.append(len(frames)) or f"seen {len(calls)}"
    )
    for file in sorted(shape_folder(tmp_path / "clips", range(8)).glob("*.txt"))[:3]:
        file.unlink()
    arguments = [
        "experiment=smoke",
        "data.path=clips",
        "data.cache=bank",
        "captioner.enabled=true",
        "captioner.frames=2",
    ]
    prepare.main(arguments)
    first, second, third = read_lines("bank/captions.jsonl")
    edited = [first | {"caption": "my café"}, second | {"caption": ""}, third]
    Path("bank/captions.jsonl").write_text("\n".join(json.dumps(row, ensure_ascii=False) for row in edited), "utf-16")
    prepare.main(arguments)
    assert calls == [2, 2, 2]
    assert {row["caption"] for row in read_lines("bank/clips.jsonl") if "moving" not in row["caption"]} == {
        "my café",
        "seen 3",
    }
    assert [row["source"] for row in read_lines("bank/rejected.jsonl")] == [second["source"]]


@pytest.mark.slow
def test_a_real_captioner_sees_the_colour():
    from PIL import Image

    describe = captioner.Captioner("HuggingFaceTB/SmolVLM-256M-Instruct", "What colour is the shape?", 12, CPU)
    for index, colour in ((2, "red"), (4, "green"), (8, "blue")):
        assert colour in describe([Image.fromarray(shapes.render(index, 2, 128, 128)[0][0])]).lower()


@pytest.mark.parametrize("mixed", [False, True])
def test_past_the_sample_the_rest_is_streamed(tmp_path, monkeypatch, mixed):
    monkeypatch.setattr(kernel_fit, "SAMPLE", 100)
    rows = (3 * torch.randn(8, 20)[torch.arange(520) % 8] + torch.randn(520, 20)).double()
    prompts, store, keys = torch.randn(520, 3), TensorStore(tmp_path / "rows"), [str(n) for n in range(520)]
    for key, row in zip(keys, rows, strict=True):
        store.put(key, row)
    store.flush()

    def shares(count):
        raw = 1.0 + 4 * (np.arange(count) % 8 == 0) * mixed
        return raw / raw.sum()

    source = kernel_fit.Rows(store, keys[:500], keys[500:], lambda places: prompts[places], shares)
    kernel_fit.fit_summary(tmp_path / "fit", source, kernel_fit.Recipe(16, 1.0, (1.0,), 3.0), 400_000, CPU)
    fitted = summary.Summary(tmp_path / "fit")
    space = fitted.space(Ranks(CPU), torch.float64)
    target, points = fitted.target(space, 0.0, 1.0, CPU), oracles.joint(space.points(rows, prompts))
    weights, landmarks, sigma = torch.from_numpy(shares(500)), oracles.joint(target.landmarks), target.kernel.sigma
    gram = oracles.kernel(landmarks, landmarks, sigma) + 1e-6 * torch.eye(16)
    means = oracles.kernel(landmarks, points[:500], sigma) @ weights
    torch.testing.assert_close(gram @ target.coefficients, means, atol=1e-5, rtol=0)
    exact = oracles.kernel(points, points[:500], sigma) @ weights
    misses = oracles.kernel(points[500:], landmarks, sigma) @ target.coefficients - exact[500:]
    assert fitted.error.squared_bias == pytest.approx(float(misses.square().mean()), rel=1e-2)
    assert target.reference_mean == pytest.approx(float(exact[:500] @ weights), rel=0.03)


def test_scratch_space_and_the_clips_that_scoring_reads_stop_growing(monkeypatch):
    recipe = [(1000, kernel_fit.Recipe(256, 1.0, (1.0,), 1.0))]
    assert kernel_fit.summary_bytes(recipe, 10**6) == kernel_fit.summary_bytes(recipe, 20_000) < 10**9
    monkeypatch.setattr(scores, "MOST_SEARCHED", 5)
    assert max(job_of().evaluator.scorer.floor(18).nearest) < 5
