"""Whether a video file ends before its container says it does. Decoders often just stop there, silently."""

from pathlib import Path
from typing import BinaryIO

MATROSKA = b"\x1a\x45\xdf\xa3"


def is_truncated(path: Path) -> bool:
    size = path.stat().st_size
    with path.open("rb") as stream:
        head = stream.read(12)
        if head[4:8] == b"ftyp":
            return _mp4_end(stream, size) > size
        if head[:4] == MATROSKA:
            return _matroska_end(stream) > size
        declared = int.from_bytes(head[4:8], "little")
        return head[:4] == b"RIFF" and size < declared < 0xFFFFFFFF


def _mp4_end(stream: BinaryIO, size: int) -> int:
    offset = 0
    while offset + 8 <= size:
        stream.seek(offset)
        header = stream.read(16)
        length = int.from_bytes(header[:4])
        length = int.from_bytes(header[8:]) if length == 1 else length
        # A zero length means "to the end", and cameras append trailers that are not boxes.
        if length < 8 or (offset + length > size and header[4:8] not in (b"mdat", b"moov", b"moof")):
            return size
        offset += length
    return offset


def _matroska_end(stream: BinaryIO) -> int:
    """The end of the segment that follows the header; 0 if it was recorded live, without a length."""
    offset = 0
    for _ in ("header", "segment"):
        stream.seek(offset + 4)
        field = stream.read(8)
        width = 9 - field[0].bit_length() if field else 9
        if width > len(field):
            return offset + 4 + width
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(field[:width]) & unknown
        if length == unknown:
            return 0
        offset += 4 + width + length
    return offset
