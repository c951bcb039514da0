import shutil
from pathlib import Path

import pytest
import torch

from scripts import prepare
from tests import oracles
from tests.clips import shape_folder
from tests.helpers import CPU, flip_byte, read_lines, refusal, smoke_config, train_smoke
from trainer.assembly.job import prepare_bank
from trainer.assembly.preflight import Preflight
from trainer.bank import extract, kernel_fit, summary
from trainer.bank.folder import Bank
from trainer.bank.prepare import Preparation
from trainer.data.video.decoding import UnusableError
from trainer.errors import UserError
from trainer.runtime.ranks import Ranks
from trainer.storage import tensor_store

OWN = ["experiment=smoke", "data.path=clips", "data.cache=bank"]


@pytest.fixture
def clips(tmp_path):
    return shape_folder(tmp_path / "clips", range(12))


@pytest.fixture
def encoded(monkeypatch):
    """Each (entry, clip) that reaches a store."""
    seen, put = [], tensor_store.TensorStore.put

    def counting(self, key, tensor):
        if self.folder.parent.name == "features":
            seen.append((self.folder.name, key))
        put(self, key, tensor)

    monkeypatch.setattr(tensor_store.TensorStore, "put", counting)
    return seen


def prepared(*overrides):
    config = smoke_config(*OWN[1:], *overrides)
    return prepare_bank(Preflight(config, Ranks(CPU)).for_preparing())


def everything(result):
    rows = {entry: result.train.features(entry, range(len(result.train))) for entry in result.train.stores}
    return rows | {f"beta/{entry}": one.store.get(["coefficients"])[0] for entry, one in result.summaries.items()}


def test_a_messy_folder_ends_with_counts_and_records(clips, capsys):
    shutil.copy(clips / "0.mp4", clips / "copy.mp4")
    shutil.copy(clips / "1.mp4", clips / "uncaptioned.mp4")
    shape_folder(clips, [50], frames=2)
    (clips / "empty.mp4").touch()
    for name in ("copy", "empty"):
        (clips / f"{name}.txt").write_text("text")
    prepare.main(OWN)

    output = capsys.readouterr().out
    assert "8 training and 4 held-out clips from 12 videos, split by source video" in output
    assert "MB of disk" in output
    assert all(f"1 {reason}" in output for reason in ("duplicate", "no caption", "too short", "empty"))
    rejected = {Path(row["source"]).stem: row["reason"] for row in read_lines("bank/rejected.jsonl")}
    assert rejected.keys() == {"copy", "uncaptioned", "50", "empty"}
    assert rejected["50"] == "too short: 0.25 s found, 0.50 s needed"
    assert all(
        Path(row["source"]).with_suffix(".txt").read_text() == row["caption"] for row in read_lines("bank/clips.jsonl")
    )
    assert Path("bank/contact_sheet.png").stat().st_size > 1000


@pytest.mark.parametrize("videos", [12, 2])
def test_the_split_is_by_video_or_else_by_time(tmp_path, capsys, videos):
    shape_folder(tmp_path / "clips", range(videos), frames=24)
    prepare.main(OWN)
    rows = read_lines("bank/clips.jsonl")
    sides = [[row["split"] for row in rows if row["source"] == source] for source in {row["source"] for row in rows}]
    if videos == 2:
        assert sides == [["train"] * 4 + ["heldout"] * 2] * 2
        assert "by time range" in capsys.readouterr().out
    else:
        assert sorted(map(tuple, map(set, sides))) == [("heldout",)] * 3 + [("train",)] * 9


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("video.frames=40", "No usable clip. Rejected: 12 too short"),
        ("loss.landmarks=9", "8 training clips are too few for the 9 landmarks"),
        ("data.cache=clips", "a folder of its own"),
        ("data.held_out=0.9", "too few to split"),
        ("data.memory_limit_gb=0.000001", "Raise data.memory_limit_gb"),
    ],
)
def test_too_little_is_a_clear_error(clips, capsys, override, message):
    assert message in refusal(capsys, prepare.main, [*OWN, override])


def test_only_what_is_new_is_computed(clips, encoded):
    prepared("encoder=[pixels]")
    assert len(encoded) == 3 * 12  # with the two pixel statistics
    prepared()
    assert len(encoded) == 4 * 12
    shape_folder(clips, [20, 21])
    (clips / "3.mp4").rename(clips / "moved.mp4")
    (clips / "3.txt").rename(clips / "moved.txt")
    prepared()
    assert len(encoded) == len(set(encoded)) == 4 * 14
    before = {file: file.stat().st_mtime_ns for file in Path("bank").rglob("*.*") if file.name != ".lock"}
    prepared()
    assert before == {file: file.stat().st_mtime_ns for file in Path("bank").rglob("*.*") if file.name != ".lock"}


def test_an_interrupted_preparation_continues(clips, encoded, monkeypatch):
    monkeypatch.setattr(tensor_store, "SHARD_ROWS", 2)
    with monkeypatch.context() as patch:
        flush = tensor_store.TensorStore.flush
        patch.setattr(tensor_store.TensorStore, "flush", lambda self: flush(self) if len(encoded) < 22 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            prepared()
    encoded.clear()
    resumed = prepared()
    assert 0 < len(encoded) < 48 - 15
    torch.testing.assert_close(everything(resumed), everything(prepared("data.cache=other")))


def test_a_clip_that_fails_late_is_rejected_too(clips, monkeypatch):
    def read(path, *rest, read_cuts=extract.read_cuts):
        if path.name == "5.mp4":
            raise UnusableError("corrupt")
        return read_cuts(path, *rest)

    monkeypatch.setattr(extract, "read_cuts", read)
    assert len(prepared().bank.clips()) == 11
    assert [row["reason"] for row in read_lines("bank/rejected.jsonl")] == ["corrupt"]


def test_a_moved_read_only_bank_works_without_its_videos(clips, monkeypatch):
    first = prepared()
    wanted = everything(first)
    Path("bank").rename("moved")
    shutil.rmtree(clips)
    monkeypatch.setattr(Bank, "writable", False)
    moved = prepared("data.path=null", "data.cache=moved")
    torch.testing.assert_close(everything(moved), wanted, rtol=0, atol=0)
    assert moved.digests == first.digests
    with pytest.raises(UserError, match="read-only but lacks a summary"):
        prepared("data.path=null", "data.cache=moved", "loss.bandwidth=2")


def test_a_mismatch_names_the_field(clips, caplog):
    prepared()
    with pytest.raises(UserError, match="size: was 4, now 8"):
        prepared("data.path=null", "encoder.pixels.size=8")
    assert prepared("encoder.pixels.size=8").train.features("pixels", [0]).shape == (1, 4, 192)
    assert "size: was 4, now 8" in caplog.text


def test_a_damaged_shard_is_named_and_computed_again(clips, caplog):
    first = prepared()
    wanted, shards = (
        everything(first),
        [first.train.stores["pixels"].shards()[0], first.summaries["motion"].store.shards()[0]],
    )
    for shard in shards:
        flip_byte(shard)
    with pytest.raises(UserError, match=shards[0].name):
        prepared("data.path=null")
    torch.testing.assert_close(everything(prepared()), wanted)
    assert all(shard.name in caplog.text for shard in shards)


def test_the_summary_out_of_core_equals_the_formulas(tmp_path):
    rows, prompts = 50 + torch.randn(40, 6, 50), torch.nn.functional.normalize(torch.randn(40, 3))
    store, keys = tensor_store.TensorStore(tmp_path / "rows"), [str(index) for index in range(40)]
    for key, row in zip(keys, rows, strict=True):
        store.put(key, row)
    store.flush()
    assert kernel_fit.block_rows(300, 40, 5, 100_000) == 3
    fits = []
    for limit in (100_000, 10**9):
        source, recipe = (
            kernel_fit.Rows(store, keys[:34], keys[34:], lambda places: prompts[places]),
            kernel_fit.Recipe(5, 0.7, (1.0,), 1.0),
        )
        kernel_fit.fit_summary(tmp_path / str(limit), source, recipe, limit, CPU)
        fitted = summary.Summary(tmp_path / str(limit))
        space = fitted.space(Ranks(CPU), torch.float64)
        fits.append(fitted.target(space, 0.0, 1.0, CPU))
    small, large = fits
    torch.testing.assert_close(oracles.joint(small.landmarks), oracles.joint(large.landmarks))

    sigma = 0.7 * float(torch.pdist(rows[:34].flatten(1).double()).median())
    assert (small.kernel.sigma, space.prompt_scale) == pytest.approx(
        (sigma, sigma / float(torch.pdist(prompts[:34]).median()))
    )
    real, landmarks = oracles.joint(space.points(rows[:34].flatten(1), prompts[:34])), oracles.joint(small.landmarks)
    gram = oracles.kernel(landmarks, landmarks, sigma) + 1e-6 * torch.eye(5)
    torch.testing.assert_close(
        small.coefficients, torch.linalg.solve(gram, oracles.kernel(landmarks, real, sigma).mean(1)), atol=1e-6, rtol=0
    )
    assert small.reference_mean == pytest.approx(float(oracles.kernel(real, real, sigma).mean()))


def test_four_clips_are_enough_to_train_and_score(tmp_path):
    run = train_smoke("run", "bank", f"data.path={shape_folder(tmp_path / 'clips', range(4))}", "train.updates=1")
    assert read_lines(run / "metrics.jsonl")[0]["eval/mmd/pixels"] is not None


def test_validation_clips_are_the_held_out_ones_even_inside_the_training_folder(clips):
    shape_folder(clips / "later", range(20, 23))
    result = prepared("data.validation=clips/later")
    assert sorted(Path(clip.source).stem for clip in result.held_out.clips) == ["20", "21", "22"]
    assert len(result.train) == 12


def test_features_that_read_the_caption_follow_it(clips, encoded):
    wan = ["encoder=[wan_latent]", "encoder.wan_latent={model:random,layers:[1],tokens:2}"]
    wan += [
        "+encoder.wan_latent.architecture={num_layers:1,num_attention_heads:1,attention_head_dim:12,ffn_dim:8,text_dim:16,in_channels:6}"
    ]
    prepared(*wan)
    encoded.clear()
    (clips / "3.txt").write_text("another caption")
    prepared(*wan)
    assert len(encoded) == 1


@pytest.mark.parametrize("cut", ["at a line", "within a line"])
def test_a_half_copied_list_of_clips_is_refused(clips, cut):
    prepared()
    text = "".join(Path("bank/clips.jsonl").read_text().splitlines(True)[:9])
    Path("bank/clips.jsonl").write_text(text if cut == "at a line" else text.replace(', "of": 12', "")[:-9])
    with pytest.raises(UserError, match="is incomplete"):
        prepared("data.path=null")


def test_a_clip_that_is_replaced_after_the_scan_is_not_stored_as_the_old_one(clips, monkeypatch):
    original, plan = (clips / "0.mp4").read_bytes(), Preparation._plan_extraction
    with monkeypatch.context() as patch:
        patch.setattr(
            Preparation, "_plan_extraction", lambda *a: shutil.copy(clips / "1.mp4", clips / "0.mp4") and plan(*a)
        )
        prepared()
    assert [row["kind"] for row in read_lines("bank/rejected.jsonl")] == ["changed"]
    (clips / "0.mp4").write_bytes(original)
    torch.testing.assert_close(everything(prepared()), everything(prepared("data.cache=clean")))


def test_a_missing_summary_shard_and_a_truncated_preview_are_made_again(clips):
    first = prepared()
    wanted, preview = everything(first), next(Path("bank/previews").rglob("*.mp4"))
    whole = preview.read_bytes()
    first.summaries["pixels"].store.shards()[0].unlink()
    preview.write_bytes(whole[:200])
    torch.testing.assert_close(everything(prepared()), wanted)
    assert preview.read_bytes() == whole


def test_only_a_bounded_amount_of_small_tensors_stays_in_memory(monkeypatch):
    monkeypatch.setattr(tensor_store, "KEPT_BYTES", 100)
    store = tensor_store.TensorStore(Path("store"))
    for value, key in enumerate("abc"):
        store.put(key, torch.full((10,), float(value)))
    store.flush()
    first, again = store.get("abc"), store.get("abc")
    assert [one is other for one, other in zip(first, again, strict=True)] == [True, True, False]
    assert [float(one.mean()) for one in again] == [0, 1, 2]
