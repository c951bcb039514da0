import datetime
import io
import json
import os
import tarfile
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image

from trainer.data.listing import text_files
from trainer.data.listing.columns import Columns
from trainer.data.listing.manifest import list_sources
from trainer.data.listing.prompts import read_prompts, stream_sequences
from trainer.data.listing.segments import Segment
from trainer.errors import UserError

WANTED = [("a.mp4", "café, at night"), ("b.mp4", "NA")]
CSV = 'video,caption\nsub/a.mp4,"café, at night"\nb.mp4,NA\n'


def folder(files, videos=("sub/a.mp4", "b.mp4")):
    for name, content in (dict.fromkeys(videos, b"") | files).items():
        Path("d", name).parent.mkdir(parents=True, exist_ok=True)
        Path("d", name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path("d").resolve()


def found(path, columns=None, **options):
    return sorted((Path(s.path).name, s.caption) for s in list_sources(path, columns or Columns(), **options).sources)


def records(video, caption, wrap=str):
    return [{video: "sub/a.mp4", caption: wrap("café, at night")}, {video: "b.mp4", caption: "NA"}]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "files",
    [
        {"sub/a.TXT": "café,\nat night\n", "b.txt": "NA", "._b.mp4": "", "cache/bank.json": "{}", "cache/x.mp4": ""},
        {"metadata.csv": CSV.replace("video,caption", "file_name,text")},
        {"metadata.jsonl": lines(records("file_name", "text"))},
        {"OpenVid-1M.csv": 'video,caption,aesthetic score\nsub/a.mp4,"café, at night",5\nb.mp4,NA,4\nabsent.mp4,x,3\n'},
        {"videos.txt": "sub/a.mp4\nb.mp4\n\n", "prompts.txt": "café, at night\r\nNA"},
        {"video.txt": "sub/a.mp4\nb.mp4", "caption.txt": "café, at night\nNA\n"},
        {"videos2caption.json": json.dumps(records("path", "cap", lambda text: [text, "second"]))},
        {"train.csv": 'idx,mp4,prompt\n0,sub/a.mp4,"café, at night"\n1,b.mp4,NA\n'},
        {"list.jsonl": json.dumps(records("video", "text"), indent=1)},
        {"lines.json": lines(records("video", "text")).replace("}\n", "},\n")},
        {"musubi.jsonl": lines(records("video_path", "caption"))},
        {"sora.csv": CSV.replace("video,caption", " Path , TEXT ")},
    ],
)
def test_layouts(files):
    assert found(folder(files)) == WANTED


def test_parquet():
    path = folder({})
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records("file_name", "text")), path / "metadata.parquet")
    assert found(path) == WANTED


@pytest.mark.parametrize(
    "content",
    [
        *(CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        "sep=;\nvideo;caption\nsub/a.mp4;café, at night\nb.mp4;NA\n",
        "video\tcaption\nsub\\a.mp4\tcafé, at night\nb.mp4\tNA\n",
        "My clips,\n\n" + CSV.replace("\nb", "\n,\n\nb") + ",,\n",
        CSV.replace(", at", ",\nat"),
        CSV.replace("NA", "NA\0\0"),
    ],
)
def test_manifests_from_excel_and_notepad(content):
    assert found(folder({"m.csv": content}) / "m.csv") == WANTED


def test_captions_stay_text():
    path = folder({"m.jsonl": '{"video": "b.mp4", "text": 1.50}\n{"video": "sub/a.mp4", "text": "${x} =1+1"}\n'})
    assert found(path) == [("a.mp4", "${x} =1+1"), ("b.mp4", "1.50")]


def test_paths_start_beside_the_manifest_in_videos_or_at_the_root():
    path = folder(
        {"m.csv": "video,text\nA.MP4,x\nb.mp4,y\ncafé.mp4,z\n"}, ["videos/A.MP4", "far/b.mp4", "cafe\u0301.mp4"]
    )
    assert [caption for _, caption in found(path / "m.csv", root=path / "far")] == ["x", "y", "z"]


def test_bad_rows_are_rejected_and_the_rest_goes_on():
    rows = [
        "video,text",
        "b.mp4,fine",
        "b.mp4,",
        "https://example.com/a.mp4,x",
        "c.mp4,x",
        "b.mp4,a, b",
        ",x",
        "b.mp4," + "x" * 20_001,
    ]
    listing = list_sources(folder({"m.csv": "\n".join(rows)}), Columns())
    assert len(listing.sources) == 1
    reasons = [
        "no caption",
        "URL",
        "missing",
        "malformed row",
        "malformed row",
        "caption too long",
        "not in the manifest",
    ]
    assert [rejection.reason for rejection in listing.rejected] == reasons


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.csv": "video,text,caption\n"}, "'text' and 'caption' could each be the caption column"),
        ({"m.csv": "clip,text\nb.mp4,x\n"}, "Its columns are: clip, text"),
        ({"m.csv": bytes(range(256))}, "not a text file"),
        ({"m.json": "[{"}, "not valid JSON"),
        ({"videos.txt": "a\nb\n", "prompts.txt": "x\n"}, "2 videos but prompts.txt has 1"),
        ({"metadata.csv": CSV, "metadata.jsonl": "{}"}, "holds both"),
    ],
)
def test_what_is_ambiguous_is_an_error(files, message):
    with pytest.raises(UserError, match=message):
        found(folder(files))


def test_named_columns_and_a_default_caption():
    path = folder({"m.csv": "clip,text,long\nb.mp4,short,longer\nsub/a.mp4,short,\n"})
    assert found(path, Columns("Clip", "long"), default_caption="a video") == [
        ("a.mp4", "a video"),
        ("b.mp4", "longer"),
    ]


def test_an_oversized_manifest_is_refused_unread():
    path = folder({"m.csv": CSV}) / "m.csv"
    os.truncate(path, text_files.MAX_FILE_BYTES + 1)
    with pytest.raises(UserError, match="past the limit"):
        found(path)


def reasons(path, columns=None, **options):
    return sorted((Path(r.source).name, r.reason) for r in list_sources(path, columns or Columns(), **options).rejected)


def workbook(name, rows):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in rows:
        sheet.append(row)
    book.save(name)
    return Path(name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["NA", "a cat", "café", "Straße für Bären", "“it’s” – €5", "1 + 1 = 2!!!"])  # noqa: RUF001
def test_short_texts_in_every_listed_encoding(encoding, text):
    Path("p.txt").write_bytes(f"{text}\r\n".encode(encoding))
    assert read_prompts(Path("p.txt")) == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("text", ["猫", "一只猫在跑步", "кошка бежит", "🐱🐱🐱 ✨", "$$$ ### @@@", "x", "قطة"])
def test_other_scripts_and_symbols(encoding, text):
    Path("p.txt").write_bytes(text.encode(encoding))
    assert read_prompts(Path("p.txt")) == [text]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "A fox, running.\r\n\r\n  007\u2028 \r\n"),
        ("p.csv", 'id,Prompt,concept\n1,"A fox, running.",animal\n2,,\n3,007,x\n'),
        ("p.csv", "prompt\nA fox, running.\n007\n"),
        ("p.json", '["A fox, running.", "007"]'),
        ("p.json", '{"prompts": ["A fox, running.", "007"]}'),
        ("p.json", '[{"prompt_en": "A fox, running.", "dimension": ["scene"]}, {"prompt_en": "007"}]'),
        ("p.jsonl", '{"text": "A fox, running."}\n{"text": ["007"]}\n'),
        ("p.jsonl", '"A fox, running."\n"007"\n'),
    ],
)
def test_prompt_files(name, content):
    Path(name).write_text(content, encoding="utf-8")
    assert read_prompts(Path(name)) == ["A fox, running.", "007"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_one_accent_in_the_middle_of_a_large_file(encoding):
    filler = ("x" * 999 + "\n") * 6000
    Path("p.txt").write_bytes(f"{filler}a café\n{filler}".encode(encoding))
    assert read_prompts(Path("p.txt"))[6000] == "a café"


def test_a_table_without_a_column_of_prompts_is_refused():
    Path("p.csv").write_text("id,story\n1,a fox\n")
    with pytest.raises(UserError, match="no column of prompts"):
        read_prompts(Path("p.csv"))


def test_a_workbook_gives_the_text_of_every_type_of_cell():
    path = folder({}, ["7.mp4", "b.mp4"])
    rows = [["My clips"], [], ["Video", "Caption", "Start"], [7, 1984, datetime.time(0, 1, 2, 500_000)], ["b", "NA"]]
    listing = list_sources(workbook(path / "m.xlsx", rows), Columns())
    assert [source[1:3] for source in listing.sources] == [("1984", Segment(62.5, None)), ("NA", None)]


def test_parquet_cells_of_every_type():
    path = folder({}, ["7.mp4", "8.mp4"])
    for captions in ([b"caf\xc3\xa9", b"NA"], [{"en": "café", "fr": "x"}, {"en": "NA"}], [["café", "x"], [None, "NA"]]):
        pyarrow.parquet.write_table(pyarrow.table({"video": [7.0, 8.0], "text": captions}), path / "m.parquet")
        assert found(path) == [("7.mp4", "café"), ("8.mp4", "NA")]
    pyarrow.parquet.write_table(pyarrow.table({"video": [7, 8], "text": [float("nan"), 1.5]}), path / "m.parquet")
    assert (found(path), reasons(path)) == ([("8.mp4", "1.5")], [("7.mp4", "no caption")])


@pytest.mark.parametrize(
    "name",
    [
        "SUB/Café.MP4",
        "sub/cafe\u0301",
        "D:\\data\\Sub\\café.mp4",
        "\\\\nas\\share\\sub\\café.mp4",
        "file:sub/caf%C3%A9.mp4",
    ],
)
def test_an_existing_file_is_found_however_it_is_spelled(name):
    path = folder({"m.csv": f"video,text\n{name},x\n"}, ["sub/café.mp4"])
    assert found(path) == [("café.mp4", "x")]


def test_a_name_that_fits_two_files_is_not_guessed():
    path = folder({"m.csv": "video,text\nA,x\nb.mp4,y\n"}, ["a.mp4", "a.mkv", "b.mp4", "B.mp4"])
    assert found(path / "m.csv") == [("b.mp4", "y")]
    assert reasons(path / "m.csv") == [("a.mp4", "ambiguous name")]


def test_a_stray_quote_costs_only_its_own_row():
    rows = 'video,text\na.mp4,"never closed\nb.mp4,"Hello" she said\nc.mp4,"x, y"\nd.mp4,"open again\ne.mp4,z\n'
    path = folder({"m.csv": rows}, [f"{name}.mp4" for name in "abcde"])
    assert found(path) == [("b.mp4", '"Hello" she said'), ("c.mp4", "x, y"), ("e.mp4", "z")]
    assert reasons(path) == [("a.mp4", "malformed row"), ("d.mp4", "malformed row")]


@pytest.mark.parametrize(
    ("header", "cells", "wanted"),
    [
        ("start,end", "1.5,62", Segment(1.5, 62)),
        ("Start Time (seconds),End Time (seconds)", '"1,5",62 s', Segment(1.5, 62)),
        ("timestamp_start,timestamp_end", "0:00:01.500,01:02", Segment(1.5, 62)),
        ("start_ms,end_ms", "1500,62000", Segment(1.5, 62)),
        ("start_sec,duration", "1.5,60.5", Segment(1.5, 62)),
        ("start_frame,end_frame", "10,20.0", Segment(10, 20, in_frames=True)),
        ("duration,fps", "5,24", None),
        ("start,end", ",", None),
    ],
)
def test_segments_in_their_usual_spellings(header, cells, wanted):
    path = folder({"m.csv": f"video,text,{header}\nb.mp4,x,{cells}\n"})
    assert list_sources(path, Columns()).sources[0].segment == wanted


@pytest.mark.parametrize("cells", ["5,2", "soon,9", "-1,2", "0,1e999", "00:00:01:12,9"])
def test_bad_times_reject_their_row(cells):
    path = folder({"m.csv": f"video,text,start,end\nb.mp4,x,{cells}\n"}, ["b.mp4"])
    assert reasons(path) == [("b.mp4", "malformed row")]


def test_every_file_of_a_folder_is_used_rejected_or_counted(monkeypatch):
    files = {"top.txt": "one", "set/metadata.csv": "video,text\nin.mp4,two\n", "made/generation.json": "{}"}
    files |= {"orphan.txt": "x", "old.vob": "", "moving.caption": "three", **{f"frames/{n}.jpg": "" for n in range(4)}}
    videos = [
        "TOP.mp4",
        "set/in.mp4",
        "set/out.mp4",
        "made/x.mp4",
        "$RECYCLE.BIN/x.mp4",
        "@eaDir/x.mp4",
        "locked/x.mp4",
    ]
    path, scandir = folder(files, videos), os.scandir
    Image.new("RGB", (8, 8)).save(path / "moving.webp", save_all=True, append_images=[Image.new("RGB", (8, 8), "red")])
    Image.new("RGB", (8, 8)).save(path / "still.webp")

    def guarded(place):  # root can read any folder
        if str(place).endswith("locked"):
            raise PermissionError(13, "Permission denied", str(place))
        return scandir(place)

    monkeypatch.setattr(os, "scandir", guarded)
    assert found(path) == [("TOP.mp4", "one"), ("in.mp4", "two"), ("moving.webp", "three")]
    assert dict(reasons(path)) == {
        "$RECYCLE.BIN": "system folder",
        "@eaDir": "system folder",
        "frames": "no caption",
        "locked": "unreadable folder",
        "made": "folder of generated videos",
        "old.vob": "unsupported kind",
        "out.mp4": "not in the manifest",
    }
    assert list_sources(path, Columns()).ignored == {".txt": 1, ".webp": 1}


def test_a_default_caption_says_what_it_may_be_hiding():
    path = folder({"m.csv": "video,description\nb.mp4,a cat\n"}, ["b.mp4"])
    listing = list_sources(path, Columns(caption_optional=True), default_caption="a video")
    assert listing.defaulted == 1
    assert "description" in listing.hints[0]


def test_videos_inside_tars_and_parquet_shards():
    path = folder({}, [])
    path.mkdir()
    members = {
        "0.mp4": b"\0zero",
        "0.txt": b"from text",
        "../../1.video.mp4": b"\0one",
        "../../1.json": b'{"caption": "from json"}',
    }
    with tarfile.open(path / "a.tar", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    for number, cell in enumerate([b"\0two", {"bytes": b"\0three", "path": "x.mp4"}]):
        pyarrow.parquet.write_table(
            pyarrow.table({"video": [cell], "text": [f"row {number}"]}), path / f"{number}.parquet"
        )
    (path / "cut.tar").write_bytes((path / "a.tar").read_bytes()[:514])
    listing = list_sources(path, Columns(), scratch=Path("scratch"))
    assert {Path(s.path).read_bytes()[1:]: s.caption for s in listing.sources} == {
        b"zero": "from text",
        b"one": "from json",
        b"two": "row 0",
        b"three": "row 1",
    }
    assert all(Path(source.path).parent.parent == Path("scratch") for source in listing.sources)
    assert [rejection.reason for rejection in listing.rejected] == ["unreadable shard"]


def segments(table):
    listing = list_sources(folder({"m.csv": table}, ["a.mp4"]), Columns())
    return [(one.caption, one.segment) for one in listing.sources]


@pytest.mark.parametrize(
    ("table", "in_frames"),
    [
        ('path,cap,cut\na.mp4,x,"[0, 2]"\na.mp4,y,"[2, 5]"', True),
        ("path,cap,frame_idx\na.mp4,x,0:2\na.mp4,y,2:5", True),
        ("video,text,start_frame_index,num_frames\na,x,0,2\na,y,2,3", True),
        ("video,text,in_point,out_point\na,x,0,2\na,y,2,5", False),
        ("video,text,startTime,endTime\na,x,0,2\na,y,2,5", False),
        (
            """videoID,timestamp,caption\na,"[['0:00:00.000', '0:00:02.000'], ['0:00:02', '0:00:05']]","['x', 'y']\"""",
            False,
        ),
    ],
    ids=["Open-Sora-Plan", "its older form", "a count", "an editor's", "camel case", "Panda-70M"],
)
def test_the_usual_forms_of_a_segment_are_read(table, in_frames):
    assert segments(table) == [("x", Segment(0, 2, in_frames)), ("y", Segment(2, 5, in_frames))]


def test_rows_that_share_a_file_need_times_that_are_understood():
    with pytest.raises(UserError, match=r"several rows for a, which differ in von, bis"):
        segments("video,text,von,bis\na,x,0,2\na,y,2,5")


@pytest.mark.parametrize(
    "files",
    [
        {"m.csv": 'video,caption\nsub/a.mp4,"[\'café, at night\', \'another\']"\nb.mp4,"[""NA""]"\n'},
        {"captions.json": json.dumps({"sub/a.mp4": "café, at night", "b": ["NA"]})},
        {"captions.json": json.dumps({"sub/a.mp4": {"caption": "café, at night"}, "b.mp4": {"caption": "NA"}})},
    ],
)
def test_lists_in_cells_and_captions_by_file_name(files):
    assert found(folder(files)) == WANTED


def test_a_shard_whose_first_rows_are_failed_downloads_is_read():
    path = folder({"b.txt": ""}, [])
    pyarrow.parquet.write_table(
        pyarrow.table({"mp4": [None, b"", b"\0\0\0 ftyp"], "caption": list("xyz")}), path / "0.parquet"
    )
    assert [caption for _, caption in found(path)][-1] == "z"


@pytest.mark.parametrize("caption", ["猫", "一只猫在跑步", "日本語", "naïve café", "Ünï"])
def test_valid_utf_8_is_read_as_utf_8(caption):
    assert found(folder({"m.csv": f"video,text\na.mp4,{caption}\n"}, ["a.mp4"])) == [("a.mp4", caption)]


def test_a_row_may_be_a_sequence_and_a_fence_is_no_prompt():
    Path("p.jsonl").write_text(lines([{"prompts": ["a cat", "it jumps"]}, {"prompts": ["a dog"]}]))
    assert list(stream_sequences(Path("p.jsonl"))) == [["a cat", "it jumps"], ["a dog"]]
    with pytest.raises(UserError, match="sequence of prompts"):
        read_prompts(Path("p.jsonl"))
    Path("p.txt").write_text("```text\na cat\n```\n")
    assert read_prompts(Path("p.txt")) == ["a cat"]
