"""Decoding video files into clips of one size and frame rate."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trainer.config.schema import Video
from trainer.data.containers import is_truncated

Frames = NDArray[np.uint8]  # [frames, rows, columns, 3]

MAX_SIDE = 8192
HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
TIME_SLACK = 0.0015  # Matroska rounds times to the millisecond
# A playlist that is named like a video must not make the decoder open other files or URLs.
LOCAL_ONLY = {
    "protocol_whitelist": "file",
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,asf,flv,ogg,mxf,gif,yuv4mpegpipe,nut,h264,hevc,mp3,wav,aac,flac",
}


class UnusableError(Exception):
    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.reason = reason
        self.detail = detail


@dataclass(frozen=True)
class Cut:
    start: float  # seconds after the first frame
    frames: list[int]  # in the order the decoder gives them, from 0


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Iterator[Any]]]:
    """The main video stream and its frames. Every way to fail becomes an UnusableError."""
    import av

    reason = "unreadable"
    try:
        if not path.is_file():
            raise UnusableError("missing")
        if not path.stat().st_size:
            raise UnusableError("empty")
        if is_truncated(path):
            raise UnusableError("truncated", "the file ends before its container does")
        with av.open(f"file:{path}", options=LOCAL_ONLY, metadata_errors="replace") as container:
            cover_art = av.stream.Disposition.attached_pic
            streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
            if not streams:
                raise UnusableError("audio only" if container.streams.audio else "unreadable", "no video stream")
            if streams[0].codec_context is None:
                raise UnusableError("unreadable", "no decoder for its codec")
            _check_size(streams[0].codec_context)
            streams[0].codec_context.thread_count = 1  # files are decoded side by side instead
            reason = "corrupt"
            yield streams[0], container.decode(streams[0])
    except (av.FFmpegError, OSError) as error:
        raise UnusableError(reason, str(error.strerror)) from error


def _check_size(picture: Any) -> None:
    if max(picture.width, picture.height) > MAX_SIDE:
        raise UnusableError("frame too large", f"{picture.width} x {picture.height}; the limit is {MAX_SIDE} a side")


def find_cuts(path: Path, video: Video, limit: int) -> list[Cut]:
    """Decode the whole file, keeping only times, and spread up to `limit` clips evenly over it."""
    times, order, seconds = _timeline(path)
    span, length = (video.frames - 1) / video.fps, video.frames / video.fps
    room = seconds - span - 2 * TIME_SLACK  # a clip's last frame must begin before the video ends
    if room <= 0:
        raise UnusableError("too short", f"{seconds:.2f} s found, {length:.2f} s needed")
    count = min(limit, 1 + int(room / length))
    spare = max(0, math.floor((seconds - count * length) * video.fps + TIME_SLACK))
    cuts = []
    for index in range(count):
        start = (index * video.frames + spare * index // max(count - 1, 1)) / video.fps
        shown = np.searchsorted(times, start + np.arange(video.frames) / video.fps + TIME_SLACK) - 1
        cuts.append(Cut(round(start, 3), order[shown].tolist()))
    return cuts


def _timeline(path: Path) -> tuple[NDArray[np.float64], NDArray[np.intp], float]:
    """Rising times from 0, the decoder's number of the frame shown at each, and the duration."""
    stamps: list[float] = []
    with _opened(path) as (stream, frames):
        nominal, final = 1 / float(stream.guessed_rate or stream.average_rate or 25), 0.0
        for frame in frames:
            _check_size(frame)
            if frame.color_trc in HDR_TRANSFERS:
                raise UnusableError("HDR", f"{HDR_TRANSFERS[frame.color_trc]} transfer; tone-map it to SDR first")
            if frame.is_corrupt:
                raise UnusableError("corrupt", f"frame {len(stamps)} is damaged")
            stamps.append(frame.time if frame.time is not None else stamps[-1] + nominal if stamps else 0.0)
            final = float(frame.duration * stream.time_base) if frame.duration else 0.0
        reorders = stream.codec_context.has_b_frames
    if not stamps:
        raise UnusableError("empty", "no frames")
    # A decoder that reorders frames knows their order better than the container, AVI above all.
    order = np.arange(len(stamps)) if reorders else np.argsort(stamps, kind="stable")
    times = np.sort(stamps) - min(stamps)
    usual = float(np.median(np.diff(times))) if len(times) > 1 else nominal
    return times, order, float(times[-1]) + max(final, usual)


def read_cuts(path: Path, cuts: Sequence[Cut], video: Video) -> Iterator[Frames]:
    """One pass over the file that holds only the frames of the clip in hand."""
    wanted = {number for cut in cuts for number in cut.frames}
    held: dict[int, Frames] = {}
    with _opened(path) as (stream, frames):
        numbered = enumerate(frames)
        for index, cut in enumerate(cuts):
            while not held.keys() >= set(cut.frames):
                number, frame = next(numbered, (None, None))
                if number is None:
                    raise UnusableError("corrupt", "it has fewer frames than when it was scanned")
                if number in wanted:
                    held[number] = fit_frame(frame, float(stream.sample_aspect_ratio or 1), video)
            yield np.stack([held[number] for number in cut.frames])
            later = {number for other in cuts[index + 1 :] for number in other.frames}
            held = {number: picture for number, picture in held.items() if number in later}


def fit_frame(frame: Any, pixel_aspect: float, video: Video) -> Frames:
    """Square the pixels, turn upright, scale to cover the target and crop the centre."""
    turns = round(frame.rotation / 90) % 4
    height, width = (video.width, video.height) if turns % 2 else (video.height, video.width)
    scale = max(height / frame.height, width / (frame.width * pixel_aspect))
    rows, columns = max(height, round(frame.height * scale)), max(width, round(frame.width * pixel_aspect * scale))
    if rows * columns > MAX_SIDE**2:
        raise UnusableError("frame too large", f"{frame.width} x {frame.height} is too narrow to cover the target")
    # Without the range, FFmpeg takes full-range footage for limited and crushes its blacks.
    colour = {"src_color_range": frame.color_range, "dst_color_range": "JPEG"}
    rgb = frame.reformat(columns, rows, "rgb24", interpolation=_scaler(), threads=1, **colour).to_ndarray()
    top, left = (rows - height) // 2, (columns - width) // 2
    return np.ascontiguousarray(np.rot90(rgb[top : top + height, left : left + width], turns))


def _scaler() -> Any:
    from av.video.reformatter import Interpolation

    return Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT


def read_opening(path: Path, video: Video) -> Frames:
    """The first `video.frames` frames of a clip, or a picture as one frame."""
    from PIL import Image, ImageOps

    if Image.registered_extensions().get(path.suffix.lower()) in (None, "GIF", "MPEG"):
        return next(read_cuts(path, find_cuts(path, video, 1), video))
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise UnusableError("unreadable", str(error)) from error
    return np.array(ImageOps.fit(upright, (video.width, video.height)))[None]


def to_pixels(clips: Sequence[Frames], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """[batch, 3, frames, rows, columns] in [0, 1]."""
    return torch.from_numpy(np.stack(clips)).to(device).permute(0, 4, 1, 2, 3).contiguous().to(dtype) / 255


def to_frames(pixels: Tensor) -> Frames:
    """One [3, frames, rows, columns] video as bytes."""
    return (pixels.float().nan_to_num().clamp(0, 1) * 255).round().byte().permute(1, 2, 3, 0).cpu().numpy()
