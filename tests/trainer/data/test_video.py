import wave
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

from tests.clips import grey_ramp, numbers, read_all, write
from trainer.config.schema import Video
from trainer.data import shapes
from trainer.data.video.decoding import UnusableError
from trainer.data.video.reading import find_cuts, read_cuts
from trainer.data.video.writing import write_mp4

VIDEO = Video(frames=4, height=16, width=16, fps=8)


def clips(path, video=VIDEO, limit=1):
    return list(read_cuts(Path(path), find_cuts(Path(path), video, limit), video))


def rejection(path):
    with pytest.raises(UnusableError) as error:
        clips(path)
    return str(error.value)


@pytest.mark.parametrize(
    ("name", "options", "wanted"),
    [
        ("fast.mp4", {"rate": 24}, [0, 3, 6, 9]),
        ("ntsc.mkv", {"rate": Fraction(30000, 1001)}, [0, 3, 7, 11]),
        ("slow.mp4", {"rate": 4}, [0, 0, 1, 1]),
        ("late.mkv", {"times": [5 + i / 16 for i in range(16)]}, [0, 2, 4, 6]),
        ("variable.mp4", {"times": [0, 0.01, 0.02, 0.12, 0.3, *(0.37 + i / 8 for i in range(11))]}, [0, 3, 3, 5]),
        ("reordered.avi", {"rate": 8, "x264-params": "bframes=3:b-adapt=0:scenecut=0"}, [0, 1, 2, 3]),
    ],
)
def test_frames_are_picked_by_decoded_time(name, options, wanted):
    assert numbers(clips(write(name, grey_ramp(16), **options))[0]) == wanted


def test_a_wrong_frame_count_in_the_header():
    content = bytearray(Path(write("a.avi", grey_ramp(8), codec="ffv1")).read_bytes())
    for marker, offset in ((b"avih", 24), (b"strh", 40)):
        content[content.index(marker) + offset] = 2
    Path("a.avi").write_bytes(content)
    assert [numbers(clip) for clip in clips("a.avi", limit=9)] == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_exactly_long_enough_is_accepted_and_one_frame_less_is_not(name):
    assert numbers(clips(write(name, grey_ramp(4)))[0]) == [0, 1, 2, 3]
    assert rejection(write(name, grey_ramp(3))) == "too short: 0.38 s found, 0.50 s needed"


def test_a_long_video_is_cut_evenly_up_to_the_limit():
    write("a.mp4", grey_ramp(42))
    assert [numbers(clip)[0] for clip in clips("a.mp4", limit=3)] == [0, 19, 38]
    seen = [number for clip in clips("a.mp4", limit=99) for number in numbers(clip)]
    assert len(seen) == len(set(seen)) == 40


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_comes_before_the_crop(degrees):
    upright = np.zeros((32, 64, 3), np.uint8)
    upright[:16, :32] = 255
    stored = np.ascontiguousarray(np.rot90(upright, -degrees // 90))
    write("a.mp4", [stored] * 4, setup=lambda stream: stream.set_display_rotation(degrees))
    (clip,) = clips("a.mp4", Video(frames=4, height=16, width=32, fps=8))
    assert np.abs(clip[0].astype(int) - upright[::2, ::2]).mean() < 4


def test_non_square_pixels_and_odd_sizes_keep_their_aspect():
    picture = np.zeros((33, 33, 3), np.uint8)
    picture[8:25, 12:21] = 255  # a square once the pixels are twice as wide
    write("a.mp4", [picture] * 4, setup=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(2)))
    bright = clips("a.mp4")[0][0, :, :, 0] > 127
    assert bright.any(0).sum() == bright.any(1).sum() == 8


@pytest.mark.parametrize(("pixels", "codec"), [("yuv420p10le", "ffv1"), ("yuvj420p", "mjpeg"), ("gray", "ffv1")])
def test_pixel_formats_keep_their_colours(pixels, codec):
    colour = (40, 40, 40) if pixels == "gray" else (200, 30, 60)
    write("a.mkv", [np.full((32, 32, 3), colour, np.uint8)] * 4, codec=codec, pixels=pixels)
    assert np.abs(clips("a.mkv")[0].mean((0, 1, 2)) - colour).max() < 4


@pytest.mark.parametrize(("colour_range", "yuv"), [(1, (75, 124, 201)), (2, (68, 123, 212))])
def test_bt709_and_full_range_tags_are_followed(colour_range, yuv):
    """(200, 30, 60) by the BT.709 formulas, in limited and in full range."""
    with av.open("a.mp4", "w") as output:
        stream = output.add_stream("libx264", rate=8, width=32, height=32, pix_fmt="yuv444p", options={"qp": "1"})
        stream.codec_context.colorspace, stream.codec_context.color_range = 1, colour_range
        for _ in range(4):
            planes = np.array(yuv, np.uint8)[:, None, None]
            output.mux(
                stream.encode(av.VideoFrame.from_ndarray(planes * np.ones((32, 32), np.uint8), format="yuv444p"))
            )
        output.mux(stream.encode())
    assert np.abs(clips("a.mp4")[0].mean((0, 1, 2)) - (200, 30, 60)).max() < 4


def test_a_size_that_changes_mid_stream():
    ramp = grey_ramp(2) + grey_ramp(4, 48, 96)[2:]
    parts = [Path(write(f"{i}.h264", ramp[i : i + 2], bf="0")).read_bytes() for i in (0, 2)]
    Path("a.h264").write_bytes(b"".join(parts))
    assert numbers(clips("a.h264")[0]) == [0, 1, 2, 3]


@pytest.mark.parametrize(("transfer", "name"), [(16, "PQ"), (18, "HLG")])
def test_hdr_is_rejected_by_name(transfer, name):
    write("a.mp4", grey_ramp(4), setup=lambda stream: setattr(stream.codec_context, "color_trc", transfer))
    assert rejection("a.mp4").startswith(f"HDR: {name}")


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})]
)
def test_truncated_files_are_rejected_even_when_a_clip_would_fit(name, options):
    noise = list(np.random.RandomState(0).randint(255, size=(40, 32, 32, 3), dtype=np.uint8))
    file = Path(write(name, noise, container={"options": options}))
    assert len(clips(file)) == 1
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert rejection(file).startswith("truncated")


def test_files_that_are_no_videos():
    Path("empty.mp4").touch()
    Path("text.mp4").write_text("<html>404</html>")
    write("real.mp4", grey_ramp(8))
    Path("list.mp4").write_text("ffconcat version 1.0\nfile real.mp4\n")
    with wave.open("sound.mp4", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16000))
    write("huge.mkv", grey_ramp(1, 2, 8200), codec="ffv1")
    found = [rejection(f"{name}.mp4").split(":")[0] for name in ("empty", "text", "list", "sound", "absent")]
    assert found == ["empty", "unreadable", "unreadable", "audio only", "missing"]
    assert rejection("huge.mkv").startswith("frame too large")


def test_writing_pads_odd_sizes_and_keeps_colours(tmp_path):
    write_mp4(tmp_path / "a:b.mp4", [np.full((2, 15, 17, 3), (200, 30, 60), np.uint8)] * 2, 8)
    frames = read_all(tmp_path / "a:b.mp4")
    assert frames.shape == (4, 16, 18, 3)
    assert np.abs(frames.mean((0, 1, 2)) - (200, 30, 60)).max() < 4


def test_the_same_frames_are_written_as_the_same_bytes(tmp_path):
    def written(index):
        write_mp4(tmp_path / "clip.mp4", [shapes.render(index, 8, 32, 32)[0]], 16)
        return (tmp_path / "clip.mp4").read_bytes()

    assert [written(index) for index in range(100)] == [written(index) for index in reversed(range(100))][::-1]


def test_reading_prints_nothing_while_other_threads_use_ffmpeg(capfd):
    frames = [np.zeros((16, 16, 3), np.uint8)] * 4

    def write_and_read(number):
        write(f"{number}.mp4", frames)
        return len(clips(f"{number}.mp4"))

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(write_and_read, range(300))) == {1}
    assert capfd.readouterr().err == ""
