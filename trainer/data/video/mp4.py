"""Writing H.264 files that browsers play."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from trainer.data.video.decoding import Frames
from trainer.storage.files import atomic


def write_mp4(path: Path, parts: Iterable[Frames], fps: float, quality: int = 16) -> None:
    with mp4_writer(path, fps, quality) as write:
        for part in parts:
            write(part)


@contextmanager
def mp4_writer(path: Path, fps: float, quality: int = 16) -> Iterator[Callable[[Frames], None]]:
    """Encode frames as they arrive. `quality` is x264's CRF. The file appears only when it is complete."""
    import av

    with atomic(path) as partial, av.open(f"file:{partial}", "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=Fraction(fps).limit_denominator(1001))
        stream.pix_fmt = "yuv420p"
        # The same bytes every time: x264's output varies with its threads, and from run to run with AVX-512.
        stream.options = {"crf": str(quality), "preset": "veryfast", "x264-params": "cpu-independent=1"}
        stream.codec_context.thread_count = 1
        stream.codec_context.colorspace = 6  # BT.601, which the conversion uses; untagged HD plays as BT.709

        def write(frames: Frames) -> None:
            for picture in frames:
                rows, columns, _ = picture.shape
                even = np.pad(picture, ((0, rows % 2), (0, columns % 2), (0, 0)), mode="edge")
                if not stream.codec_context.is_open:
                    stream.height, stream.width = even.shape[:2]
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(even), format="rgb24")))

        yield write
        container.mux(stream.encode())
