from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image

from tests.clips import grey_ramp, numbers, write
from tests.films import black, faded_out, shot
from trainer.config.schema import Video
from trainer.data.listing.columns import Columns
from trainer.data.listing.manifest import list_sources
from trainer.data.video.footage import Footage
from trainer.data.video.near_duplicates import copies
from trainer.data.video.reading import read_timeline, read_whole
from trainer.data.video.stills import as_shown, is_picture, open_picture

RATE = 24


def seen(frames, rate=RATE, **options):
    footage = Footage(1.0)
    read_timeline(write(Path("film.mp4"), frames, rate, pixels="yuv420p", qp="20", **options), footage.inspect)
    return footage


def barred(frame, bar=24):
    return np.pad(frame, ((bar, bar), (0, 0), (0, 0)))


def subtitled(frame, row=-14):
    frame = frame.copy()
    frame[row : row + 6, 40:88:2] = 255
    return frame


@pytest.mark.parametrize(("rate", "hold"), [(24, 1), (30, 1), (50, 1), (24, 2), (24, 3), (12, 1)])
@pytest.mark.parametrize(
    "change",
    [lambda frame: frame, lambda frame: frame // 3, lambda frame: barred(frame, 60)],
    ids=["plain", "dim", "in bars"],
)
def test_cuts_fades_black_and_stills_are_found_alike(rate, hold, change):
    """Seconds 0 to 3 are three shots, then come a fade, black, and two seconds of a still."""
    third = shot(3, 48)
    film = shot(1, 24) + shot(2, 24) + third[:24] + faded_out(third[24:]) + black(24) + shot(4)[:1] * 48
    shown = np.arange(6 * rate + rate) * RATE // rate // hold * hold
    footage = seen([change(film[number]) for number in shown], rate)
    assert [cut for cut in footage.shots if cut < 3 * rate] == [rate, 2 * rate]
    flaws = [[name for name, mask in footage.flaws.items() if mask[int(at * rate)]][:1] for at in np.arange(0.5, 7)]
    assert flaws == [[], [], [], ["fading"], ["black"], ["frozen"], ["frozen"]]


@pytest.mark.parametrize("length", [1, 2, 4])
def test_a_flash_is_no_cut(length):
    frames = shot(1, 48)
    frames[20 : 20 + length] = [np.minimum(f.astype(int) + 120, 255).astype(np.uint8) for f in frames[20 : 20 + length]]
    assert seen(frames + shot(2, 24)).shots == [48]


def test_a_small_subject_that_moves_is_not_frozen():
    frames = [shot(1)[0].copy() for _ in range(72)]
    for number, frame in enumerate(frames):
        frame[30:33, 10 + number // 2 : 12 + number // 2] = 0
    assert not seen(frames).flaws["frozen"].any()


def test_subtitles_do_not_keep_their_bar():
    assert seen([subtitled(barred(frame)) for frame in shot(1, 48)]).bars(0, 47) == (0, 0, 25, 25)


@pytest.mark.parametrize(
    "change", [barred, subtitled, lambda frame: subtitled(barred(frame))], ids=["bars", "subtitles", "both"]
)
def test_a_copy_is_linked_through(change):
    films = {"original": shot(1, 48), "copy": list(map(change, shot(1, 48))), "other": list(map(change, shot(2, 48)))}
    assert copies({name: seen(frames).hashes for name, frames in films.items()}) == [
        ("copy", "original"),
        ("original", "copy"),
    ]


def test_a_copy_is_linked_through_a_rotation_tag():
    tagged = seen(shot(1, 48), setup=lambda stream: stream.set_display_rotation(90)).hashes
    turned = seen([np.ascontiguousarray(np.rot90(frame)) for frame in shot(1, 48)]).hashes
    assert len(copies({"tagged": tagged, "turned": turned})) == 2


def test_a_folder_of_numbered_frames_is_a_video(tmp_path):
    (tmp_path / "clips/walk").mkdir(parents=True)
    (tmp_path / "clips/walk.txt").write_text("a walk")
    for number, frame in enumerate(grey_ramp(12)):
        Image.fromarray(frame).save(tmp_path / f"clips/walk/frame{number}.png")
    (source,) = list_sources(tmp_path / "clips", Columns()).sources
    assert (source.path, source.caption) == (str(tmp_path / "clips/walk"), "a walk")
    assert numbers(read_whole(tmp_path / "clips/walk", Video(frames=4, height=16, width=16, fps=8))) == list(range(12))


def test_a_tiled_heic_is_read_whole_whatever_its_name(tmp_path):
    picture = np.kron(np.array([[40, 100], [160, 220]], np.uint8), np.ones((256, 256), np.uint8))
    pillow_heif.from_pillow(Image.fromarray(picture).convert("RGB")).save(tmp_path / "photo.mp4", tile_size=256)
    assert is_picture(tmp_path / "photo.mp4")
    with open_picture(tmp_path / "photo.mp4") as image:
        assert as_shown(image)[128::256, 128::256, 1].flatten().tolist() == pytest.approx([40, 100, 160, 220], abs=5)


def test_the_left_and_top_crop_of_h264_is_applied(tmp_path):
    picture = np.pad(np.full((64, 64, 3), 200, np.uint8), ((18, 14), (22, 10), (0, 0)))
    write(tmp_path / "a.mp4", [picture] * 4, pixels="yuv420p", **{"x264-params": "crop-rect=22,18,10,14"})
    assert read_whole(tmp_path / "a.mp4", Video(frames=4, height=64, width=64, fps=8)).min() > 190
