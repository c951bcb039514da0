"""Running frames through FFmpeg's filters."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any


def filtered(frames: Iterable[Any], chain: Sequence[str]) -> Iterator[Any]:
    """`chain` holds filters as `name=arguments`. They start afresh where the frames change size or format."""
    import av

    for _, alike in itertools.groupby(frames, lambda frame: (frame.width, frame.height, frame.format.name)):
        graph = None
        for frame in itertools.chain(alike, [None]):  # None draws out the frames that the filters still hold
            graph = graph or _graph(frame, chain)
            graph.push(frame)
            try:
                while True:
                    yield graph.pull()
            except (av.BlockingIOError, av.EOFError):
                continue


def _graph(like: Any, chain: Sequence[str]) -> Any:
    import av

    graph = av.filter.Graph()
    graph.threads = 1
    shape = f"video_size={like.width}x{like.height}:pix_fmt={like.format.name}:time_base={like.time_base}"
    source = f"buffer={shape}:colorspace={like.colorspace}:range={like.color_range}"
    graph.link_nodes(*(graph.add(*one.split("=", 1)) for one in (source, *chain, "buffersink"))).configure()
    return graph
