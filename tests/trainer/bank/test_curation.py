from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import train
from scripts import prepare
from tests.clips import grey_ramp, numbers, shape_folder, write
from tests.films import black, faded_out, letterboxed, shot
from tests.helpers import read_lines
from trainer.assembly.settings import load_config
from trainer.bank.intake import take_in
from trainer.bank.scanner import Scanner
from trainer.config.schema import Video
from trainer.data.listing.columns import Columns
from trainer.data.listing.manifest import list_sources
from trainer.data.video.cutting import Cutting
from trainer.data.video.near_duplicates import copies, families
from trainer.data.video.reading import read_cuts
from trainer.storage.files import read_json

VIDEO = Video(frames=4, height=16, width=16, fps=8)
OWN = ["experiment=smoke", "data.path=films", "data.cache=bank", "data.default_caption=a film"]


def film(name, frames, **options):
    Path("films").mkdir(exist_ok=True)
    return write(Path("films", name), frames, pixels="yuv420p", **{"qp": "20"} | options)


def scanned(path="films", **options):
    listing = list_sources(Path(path), Columns(), default_caption="a film")
    return Scanner(None, Cutting(VIDEO, 99, **options)).scan(listing, 1), listing.rejected


@pytest.fixture
def raw():
    """Frames 0-9 and 10-25 are shots, the second ending in a fade; then black, a still, and a letterboxed shot."""
    second = shot(2, 24)
    return film(
        "raw.mp4",
        shot(1, 10) + second[:16] + faded_out(second[16:]) + black() + shot(3)[:1] * 12 + letterboxed(shot(4)),
    )


def test_curation_keeps_only_clean_clips_within_shots(raw):
    clips, rejected = scanned(curate=True)
    spans = [range(10), range(10, 26), range(54, 70)]
    assert [sum(set(clip.frames) <= set(span) for clip in clips) for span in spans] == [2, 3, 4]
    assert len(clips) == 9
    spans = {one.reason: [round(8 * time) for time in one.span] for one in rejected}
    assert spans == {"fading": [25, 33], "black": [33, 42], "frozen": [42, 54]}
    assert [clip.bars for clip in clips] == [(0, 0, 0, 0)] * 5 + [(0, 0, 11, 11)] * 4
    assert min(frames.max(3).min() for frames in read_cuts(raw, [clip.cut for clip in clips], VIDEO)) > 40


def test_drops_are_recorded_and_shown_and_without_curation_counted(raw, capsys):
    prepare.main([*OWN, "data.clips_per_video=99"])
    warning = next(line for line in capsys.readouterr().out.splitlines() if "data.curate=true" in line)
    assert all(f"are {flaw}" in warning for flaw in ("black", "frozen", "fading", "letterboxed", "across a cut"))
    narrow = Image.open("bank/contact_sheet.png").width
    prepare.main([*OWN, "data.curate=true"])
    assert "data.curate=true" not in capsys.readouterr().out
    drops = read_lines("bank/rejected.jsonl")
    assert [(row["kind"], row["start"] < row["end"]) for row in drops] == [("fading", 1), ("black", 1), ("frozen", 1)]
    assert Image.open("bank/contact_sheet.png").width > narrow + 3 * 3 * 96


def test_clean_clips_on_a_black_backdrop_are_left_whole(tmp_path):
    clips, rejected = scanned(shape_folder(tmp_path / "shapes", range(48)), curate=True)
    assert (len(clips), rejected, {clip.bars for clip in clips}) == (48, [], {(0, 0, 0, 0)})


def test_copies_stay_on_one_side_of_the_split(capsys):
    for seed in range(4):
        frames = shot(seed, 24)
        film(f"{seed}-first.mp4", frames)
        film(f"{seed}-small.mkv", [np.array(Image.fromarray(f).resize((64, 36))) for f in frames[4:]], qp="30")
        film(f"{seed}-rough.mp4", frames, qp="32")
    related = {(Path(clip.source).name[0], clip.family) for clip in scanned(inspect=True)[0]}
    assert len(related) == len({family for _, family in related if family}) == 4
    prepare.main([*OWN, "data.held_out=0.1", "data.keep_copies_together=false"])
    assert "near-duplicates of training videos" in capsys.readouterr().out
    prepare.main([*OWN, "data.held_out=0.1"])
    assert len({(Path(row["source"]).name[0], row["split"]) for row in read_lines("bank/clips.jsonl")}) == 4


def test_near_duplicates_are_found_among_many_videos_and_chained():
    random = np.random.RandomState(0)
    hashes = {f"{n:05d}": random.randint(2**63, size=8).tolist() for n in range(5000)}
    flips = [sum(1 << int(bit) for bit in random.choice(64, 3, replace=False)) for _ in range(8)]
    hashes["copy"] = [value ^ flip for value, flip in zip(hashes["00007"], flips, strict=True)]
    hashes["copy of a half"] = hashes["copy"][:4]
    assert families(copies(hashes)) == dict.fromkeys(["00007", "copy", "copy of a half"], "00007")


def test_each_segment_gets_its_own_frames_and_caption():
    film("a.mp4", grey_ramp(40), qp="1")
    film("cut.mp4", grey_ramp(4), qp="1")
    rows = ["a,first,0.3,1", "a,second,2,3", "a,brief,4,4.2", "a,late,60,70", "cut,already cut,100,100.5"]
    Path("films/m.csv").write_text("\n".join(["video,text,start,end", *rows]))
    clips, rejected = scanned()
    seen = sorted((c.caption, numbers(next(read_cuts(Path(c.source), [c.cut], VIDEO)))[0]) for c in clips)
    assert seen == [("already cut", 0), ("first", 3), ("second", 16), ("second", 20)]
    assert [one.reason for one in rejected] == ["too short", "past the end"]
    Path("films/m.csv").write_text("video,text,start_frame,end_frame\na,x,5,9\na,y,9,13\n")
    assert [clip.frames for clip in scanned()[0]] == [(5, 6, 7, 8), (9, 10, 11, 12)]


def test_one_film_is_curated_by_default_and_split_by_its_shots():
    film("long.mp4", [frame for seed in range(8) for frame in shot(seed, 16) + black(4)])
    prepare.main([*OWN, "data.curate=auto"])
    rows = read_lines("bank/clips.jsonl")
    assert len(rows) == 32
    assert all(8 * row["start"] % 20 <= 12 for row in rows)
    sides = {(8 * row["start"] // 20, row["split"]) for row in rows}
    assert (len(sides), len({side for _, side in sides})) == (8, 2)
    assert load_config(["experiment=wan_1_3b", "data.path=films"]).data.curate == "auto"


def test_validation_keeps_other_segments_of_its_films_and_lists_the_copies_that_it_displaces():
    for seed in range(3):
        film(f"{seed}.mp4", shot(seed, 16))
    film("copy.mp4", shot(0, 16), qp="30")
    for name, (start, end, more) in {"train": (0, 1, "copy,x,1,2"), "later": (1, 2, "")}.items():
        rows = "".join(f"{seed},x,{start},{end}\n" for seed in range(3))
        Path(f"films/{name}.csv").write_text(f"video,text,start,end\n{rows}{more}")
    prepare.main([*OWN, "data.path=films/train.csv", "data.validation=films/later.csv"])
    clips = sorted(
        (Path(row["source"]).stem, row["start"], row["split"] == "train") for row in read_lines("bank/clips.jsonl")
    )
    assert clips == [(seed, start, start < 1) for seed in "012" for start in (0, 0.5, 1, 1.5)]
    assert {(Path(row["source"]).stem, row["kind"]) for row in read_lines("bank/rejected.jsonl")} == {
        ("copy", "also held out")
    }


def test_windows_cross_neither_a_cut_nor_the_split():
    film("a.mp4", shot(1, 40) + shot(2, 40))
    film("b.mp4", shot(3, 48))
    own = ["data.curate=auto", "data.windows=200", "data.clips_per_video=99"]
    clips, shown = take_in(load_config([*OWN, *own]), (), None).clips, {}
    assert len({clip.id for clip in clips}) == len(clips) > 180
    assert len({clip.crop for clip in clips if clip.split == "train"}) in (3, 4)
    for clip in clips:
        assert list(clip.frames) == list(range(clip.frames[0], clip.frames[0] + 4))
        assert Path(clip.source).stem == "b" or not clip.frames[0] < 40 <= clip.frames[-1]
        for frame in clip.frames:
            assert shown.setdefault((clip.video, frame), clip.split) == clip.split
    assert len(set(shown.values())) == 2


def test_clips_that_all_move_alike_make_a_bank_that_says_so(capsys):
    for take in range(6):
        Path(f"films/{take}").mkdir(parents=True)
        for number, frame in enumerate(grey_ramp(4)):
            Image.fromarray(frame + 10 * take).save(f"films/{take}/{number}.png")
    prepare.main(OWN)
    assert len(read_lines("bank/clips.jsonl")) == 6
    assert "An encoder gives every clip the same features" in capsys.readouterr().out


def test_clips_of_just_the_trained_length_are_curated_too():
    folder = shape_folder(Path("clips"), range(12))
    write(folder / "black.mp4", [np.zeros((16, 16, 3), np.uint8)] * 4)
    settings = ["experiment=smoke", "data.path=clips", "data.cache=bank", "data.default_caption=a clip"]
    for curate, rejected in (("auto", ["black"]), ("long", [])):
        prepare.main([*settings, f"data.curate={curate}"])
        assert [row["kind"] for row in read_lines("bank/rejected.jsonl")] == rejected


def test_a_long_film_gives_unused_footage_before_any_window_and_says_what_is_left_out(capsys):
    scene = np.random.RandomState(0).randint(40, 240, (2, 100, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    Path("films").mkdir()
    write(Path("films/walk.mp4"), [np.ascontiguousarray(scene[:, n : n + 32]) for n in range(640)])
    settings = ["experiment=smoke", "data.path=films", "data.cache=bank", "data.default_caption=a walk"]
    prepare.main([*settings, "data.clips_per_video=null", "data.windows=40"])
    starts = sorted(row["start"] for row in read_lines("bank/clips.jsonl"))
    assert (len(starts), np.diff(starts).min() >= 0.5) == (40, True)
    said = capsys.readouterr().out
    assert "25% of the footage" in said
    assert "raise data.windows" in said
    assert "50% of a typical picture's width is cropped" in said
    train.main([*settings, "run.dir=run", "train.updates=1"])
    assert "other stretches of the training videos" in read_json(Path("run/summary.json"))["verdict"]["text"]


@pytest.mark.parametrize("form", ["folders", "column"])
def test_a_declared_test_split_is_held_out(form):
    for name, shapes in (("train", range(6)), ("test" if form == "folders" else "more", range(6, 11))):
        shape_folder(Path("set", name), shapes)
    if form == "column":
        rows = [
            f"{file.relative_to('set')},a shape,{'Test' if 'more' in str(file) else 'train'}"
            for file in Path("set").rglob("*.mp4")
        ]
        Path("set/metadata.csv").write_text("\n".join(["video,text,split", *rows]))
    prepare.main(["experiment=smoke", "data.path=set", "data.cache=bank"])
    sides = {(Path(row["source"]).parent.name == "train", row["split"]) for row in read_lines("bank/clips.jsonl")}
    assert sides == {(True, "train"), (False, "heldout")}
