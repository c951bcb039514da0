import json
import os
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from trainer.data import text_files
from trainer.data.columns import Columns
from trainer.data.manifest import list_sources
from trainer.data.prompts import read_prompts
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
    reasons = ["no caption", "URL", "missing", "malformed row", "malformed row", "caption too long"]
    assert [rejection.reason for rejection in listing.rejected] == reasons


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.csv": "video,text,caption\n"}, "'text' and 'caption' could each be the caption column"),
        ({"m.csv": "clip,text\nb.mp4,x\n"}, "Its columns are: clip, text"),
        ({"m.csv": 'video,text\nb.mp4,"open\nb.mp4,x\n'}, "line 2"),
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


def test_prompt_files():
    Path("p.txt").write_bytes("one\r\n\r\n  café\u2028two \r\n".encode("utf-16"))
    assert read_prompts(Path("p.txt")) == ["one", "café two"]
