"""The input that follows a row of the journal, in a plain file that is only appended to.

SQLite writes each byte twice, and several more pages for each commit, which wears out an SD card. Most commits hold
input alone, so they go here. Each is one frame: its length, its CRC-32 and its body, padded to whole pages, so that a
write that a power cut tears never touches an earlier commit.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from firmware_bridge.atomic import sync

PAGE_BYTES = 4096
_AHEAD_BYTES = 1 << 19  # claimed at once, which spares ext4 two pages of its own journal for each commit
_HEADER = struct.Struct("<II")


def append(path: Path, at: int, body: bytes) -> int:
    """Puts a frame on disk at an offset, over whatever a failed write left there. Returns where it ends."""
    frame = _HEADER.pack(len(body), zlib.crc32(body)) + body
    frame += bytes(-len(frame) % PAGE_BYTES)
    with path.open("r+b" if at else "wb") as file:
        if at + len(frame) > os.fstat(file.fileno()).st_size:
            with suppress(OSError):
                os.posix_fallocate(file.fileno(), at, _AHEAD_BYTES)
        file.seek(at)
        file.write(frame)
        file.flush()
        os.fdatasync(file.fileno())
    if not at:
        sync(path.parent)
    return at + len(frame)


def frames(path: Path) -> Iterator[tuple[memoryview, int]]:
    """Each body and where its frame ends, up to the first that is torn or damaged."""
    try:
        content, at = memoryview(path.read_bytes()), 0
    except FileNotFoundError:
        return
    while at + _HEADER.size <= len(content):
        size, crc = _HEADER.unpack_from(content, at)
        body = content[at + _HEADER.size :][:size]
        if not size or len(body) < size or zlib.crc32(body) != crc:
            return
        at += _HEADER.size + size
        at += -at % PAGE_BYTES
        yield body, at


def cut_to_whole_frames(path: Path) -> tuple[int, int]:
    """Returns the bytes kept and the bytes cut. What is kept is on disk, even if its writer was killed before that."""
    if not path.exists():
        return 0, 0
    size, end = len(path.read_bytes().rstrip(b"\0")), max((end for _, end in frames(path)), default=0)
    os.truncate(path, end)
    sync(path)
    sync(path.parent)
    return end, max(size - end, 0)
