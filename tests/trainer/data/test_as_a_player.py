"""Videos and pictures as a player shows them. FFmpeg's command line makes the files and is the oracle."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.clips import grey_ramp, numbers, write
from trainer.config.schema import Video
from trainer.data.video.reading import read_opening
from trainer.data.video.timeline import Timeline

PATTERN = "-f lavfi -i testsrc2=s=96x64:r=8:d=0.5"
LOSSLESS = "-c:v libx264 -qp 0 -pix_fmt yuv444p"


@pytest.fixture
def ffmpeg():
    if not shutil.which("ffmpeg") and not os.environ.get("REELMATCH_REQUIRE_FFMPEG"):
        pytest.skip("ffmpeg is not installed")
    return lambda line: subprocess.run(["ffmpeg", "-v", "error", *line.split()], check=True, capture_output=True).stdout


def shown(name, height=64, width=96, frames=4, fps=8):
    return read_opening(Path(name), Video(frames=frames, height=height, width=width, fps=fps)).astype(int)


def assert_like_ffmpeg(ffmpeg, name, options="", height=64, width=96, within=1.5):
    raw = ffmpeg(
        f"-i {name} {options} -frames:v 4 -sws_flags accurate_rnd+full_chroma_int -f rawvideo -pix_fmt rgb24 -"
    )
    assert (
        np.abs(shown(name, height, width) - np.frombuffer(raw, np.uint8).reshape(4, height, width, 3)).mean() < within
    )


@pytest.mark.parametrize(
    "matrix", [(-1, 0, 0, 1), (1, 0, 0, -1), (-1, 0, 0, -1), (0, 1, 1, 0), (0, -1, -1, 0), (0, 1, -1, 0), (0, -1, 1, 0)]
)
def test_every_flip_and_turn(ffmpeg, matrix):
    ffmpeg(f"{PATTERN} {LOSSLESS} a.mp4")
    content = bytearray(Path("a.mp4").read_bytes())
    for offset, value in zip((44, 48, 56, 60), matrix, strict=True):
        place = content.rindex(b"tkhd") + offset
        content[place : place + 4] = (value << 16).to_bytes(4, signed=True)
    Path("a.mp4").write_bytes(content)
    assert_like_ffmpeg(ffmpeg, "a.mp4", "", *((96, 64) if matrix[1] else (64, 96)))


def test_the_default_track_and_failing_that_the_largest(ffmpeg):
    both = f"-f lavfi -i color=red:s=192x128:r=8:d=0.5 {PATTERN} -map 0 -map 1 {LOSSLESS}"
    ffmpeg(f"{both} -disposition:v:0 0 -disposition:v:1 default a.mkv")
    assert_like_ffmpeg(ffmpeg, "a.mkv", "-map 0:1")
    ffmpeg(f"-f lavfi -i color=red:s=48x32:r=8:d=0.5 {PATTERN} -map 0 -map 1 -c:v ffv1 -pix_fmt yuv444p b.avi")
    assert_like_ffmpeg(ffmpeg, "b.avi")


def test_a_clean_aperture_hides_the_edges(ffmpeg):
    ffmpeg(f"{PATTERN} {LOSSLESS} whole.mov")
    content = bytearray(Path("whole.mov").read_bytes())
    box = (40).to_bytes(4) + b"clap" + b"".join(n.to_bytes(4) for n in (48, 1, 32, 1, 0, 1, 0, 1))
    start = content.rindex(b"moov")
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        start = content.index(name, start)
        content[start - 4 : start] = (int.from_bytes(content[start - 4 : start]) + len(box)).to_bytes(4)
    place = content.index(b"avcC", start) - 4
    Path("a.mov").write_bytes(content[:place] + box + content[place:])
    assert np.abs(shown("a.mov", 32, 48) - shown("whole.mov")[:, 16:48, 24:72]).max() <= 1


@pytest.mark.parametrize("order", ["tff", "bff"])
def test_fields_are_joined(ffmpeg, order):
    ffmpeg(
        f"-f lavfi -i testsrc2=s=96x64:r=16:d=1 -vf interlace={order}:lowpass=0 {LOSSLESS} -x264-params {order}=1 a.mp4"
    )
    assert_like_ffmpeg(ffmpeg, "a.mp4", "-vf bwdif=mode=send_frame", within=0.5)
    with pytest.raises(AssertionError):
        assert_like_ffmpeg(ffmpeg, "a.mp4", within=0.5)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mov", "prores_ks -pix_fmt yuva444p10le"),
        ("b.mov", "png"),
        ("a.webm", "libvpx-vp9 -lossless 1 -pix_fmt yuva420p"),
    ],
)
def test_transparency_is_black(ffmpeg, name, codec):
    picture = np.full((64, 96, 4), (0, 255, 0, 0), np.uint8)
    picture[:, 32:], picture[:, 64:] = (200, 30, 60, 128), (200, 30, 60, 255)
    Image.fromarray(picture).save("a.png")
    ffmpeg(f"-loop 1 -r 8 -i a.png -frames:v 4 -c:v {codec} {name}")
    assert np.abs(shown(name)[0, 32, 16::32] - [(0, 0, 0), (100, 15, 30), (200, 30, 60)]).max() < 5


@pytest.mark.parametrize(
    ("size", "encode", "decode"),
    [
        ("1280x720", "-vf scale=out_color_matrix=bt709", "-vf scale=96:64:in_color_matrix=bt709"),
        ("720x576", "", "-vf scale=96:64:in_color_matrix=bt601"),
        ("96x64", "-colorspace bt2020nc -color_primaries bt2020 -color_trc bt709", "-vf colorspace=all=bt709"),
    ],
)
def test_colours_tagged_or_not(ffmpeg, size, encode, decode):
    ffmpeg(f"-f lavfi -i color=0xB05040:s={size}:r=8:d=0.5,format=rgb24 {encode} {LOSSLESS} a.mp4")
    assert_like_ffmpeg(ffmpeg, "a.mp4", decode, within=3)


def test_an_edit_list_hides_the_frames_before_it(ffmpeg):
    ffmpeg(f"-f lavfi -i testsrc2=s=96x64:r=8:d=2 {LOSSLESS} whole.mp4")
    ffmpeg("-ss 0.5 -i whole.mp4 -c copy a.mp4")
    assert np.array_equal(shown("a.mp4"), shown("whole.mp4", frames=8)[4:])


def test_joined_streams_play_one_after_the_other():
    parts = [Path(write(f"{n}.ts", grey_ramp(16)[n : n + 8], bf="0")).read_bytes() for n in (0, 8)]
    Path("a.ts").write_bytes(b"".join(parts))
    assert numbers(shown("a.ts", 16, 16, 16)) == list(range(16))


@pytest.mark.parametrize(
    "stamps",
    [
        *(np.arange(20) / 16 + np.random.RandomState(seed).uniform(-0.004, 0.004, 20) for seed in range(5)),
        np.round(np.arange(20) / 16, 2),
        np.zeros(20),
        np.where(np.arange(20) == 7, 9000, np.arange(20) / 16),
        np.arange(20) % 10 / 16,
        np.arange(20) / 16 + 3600 * (np.arange(20) > 9),
    ],
)
def test_jittered_and_broken_clocks(stamps):
    timeline = Timeline.of(list(stamps), 0.0, 1 / 16, reorders=False, may_jump=True)
    (cut,) = timeline.cuts(0, timeline.seconds, Video(frames=20, height=8, width=8, fps=16), 1)
    assert cut.frames == list(range(20))


@pytest.mark.parametrize("name", ["a.webp", "a.png", "a.gif"])
def test_animated_pictures(name):
    first, *rest = map(Image.fromarray, grey_ramp(8))
    first.save(name, save_all=True, append_images=rest, duration=[250, *[120] * 7], lossless=True)
    assert numbers(shown(name, 16, 16)) == [0, 0, 1, 2]


@pytest.mark.parametrize(
    ("name", "image", "wanted"),
    [
        ("grey16.png", Image.new("I;16", (8, 8), 25700), (100, 100, 100)),
        ("grey32.tif", Image.new("I", (8, 8), 25700), (100, 100, 100)),
        ("float.tif", Image.new("F", (8, 8), 0.4), (102, 102, 102)),
        ("bits.png", Image.new("1", (8, 8), 1), (255, 255, 255)),
        ("half.png", Image.new("LA", (8, 8), (200, 128)), (100, 100, 100)),
        ("hidden.webp", Image.new("RGBA", (8, 8), (0, 255, 0, 0)), (0, 0, 0)),
        ("palette.gif", Image.new("RGB", (8, 8), (204, 0, 51)).convert("P"), (204, 0, 51)),
        ("print.jpg", Image.new("CMYK", (8, 8), (55, 225, 195, 0)), (200, 30, 60)),
        ("lab.tif", Image.new("RGB", (8, 8), (200, 30, 60)).convert("LAB"), (200, 30, 60)),
    ],
)
def test_pictures_in_every_mode(name, image, wanted):
    image.save(name)
    assert np.abs(shown(name, 8, 8) - wanted).max() < 4


def test_a_pictures_orientation_and_profile():
    picture, exif = np.zeros((8, 8, 3), np.uint8), Image.Exif()
    picture[:4], exif[274] = (200, 30, 60), 6  # turn clockwise
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    Image.fromarray(picture).save("a.png", exif=exif, icc_profile=swapped)
    assert np.abs(shown("a.png", 8, 8)[0, 0, [0, 7]] - [(0, 0, 0), (60, 30, 200)]).max() < 4
