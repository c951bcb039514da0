"""Video files with known contents."""

from fractions import Fraction

import av
import numpy as np

from trainer.data import shapes
from trainer.data.video.writing import write_mp4


def grey_ramp(count, rows=32, columns=32):
    """Frame i is grey 10 + 4 i, so a decoded frame tells its number."""
    return [np.full((rows, columns, 3), 10 + 4 * index, np.uint8) for index in range(count)]


def numbers(frames):
    return [round((float(frame.mean()) - 10) / 4) for frame in frames]


def write(path, pictures, rate=8, times=None, codec="libx264", pixels="yuv444p", setup=None, container=None, **options):
    with av.open(str(path), "w", **(container or {})) as output:
        stream = output.add_stream(codec, rate=rate)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt, stream.options = pixels, ({"qp": "1"} if codec == "libx264" else {}) | options
        if times:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if setup:
            setup(stream)
        for index, picture in enumerate(pictures):
            frame = (
                picture if isinstance(picture, av.VideoFrame) else av.VideoFrame.from_ndarray(picture, format="rgb24")
            )
            if times:
                frame.pts, frame.time_base = round(1000 * times[index]), Fraction(1, 1000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return path


def shape_folder(folder, indices, frames=4):
    for index in indices:
        pictures, caption = shapes.render(index, frames, 16, 16)
        write_mp4(folder / f"{index}.mp4", [pictures], 8)
        (folder / f"{index}.txt").write_text(caption)
    return folder


def read_all(path):
    with av.open(str(path)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])


def steered_folder(folder, count=8, frames=4, rate=8, size=16):
    """Shapes with two controls each: the frame's number, and the clip's."""
    for index in range(count):
        write_mp4(folder / f"take_{index}.mp4", [shapes.render(index, frames, size, size)[0]], rate)
        (folder / f"take_{index}.txt").write_text("a shape")
        np.save(folder / f"take_{index}.npy", np.stack((np.arange(frames), np.full(frames, index - 3.0)), 1))
    return folder
