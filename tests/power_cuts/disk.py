"""A real ext4 on a disk that records every write and flush, and the images that a power cut could leave of it.

qemu's `blklogwrites` driver keeps the record, in the format of Linux's dm-log-writes.
"""

import os
import shutil
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.broker import wait_until

SECTOR = 512
_ENTRY = struct.Struct("<QQQ")  # first sector, count of sectors, flags
_FLUSH, _DISCARD = 1, 4
_OPERATIONS_PER_S = 300  # about an SD card's. A message sent before its commit is then heard before it, too

AVAILABLE = bool(
    os.geteuid() == 0
    and shutil.which("qemu-storage-daemon")
    and all(Path(device).exists() for device in ("/dev/fuse", "/dev/loop-control"))
)


class Write(NamedTuple):
    """A flush has no data."""

    place: int  # in the record, which serves as the clock
    offset: int
    data: bytes


def run(*command):
    subprocess.run(command, check=True)


def make_image(image, megabytes=128):
    with image.open("wb") as file:
        file.truncate(megabytes << 20)
    run("mkfs.ext4", "-q", "-b", "4096", "-I", "256", "-E", "lazy_itable_init=0,lazy_journal_init=0", image)


def copy_image(image, copy):
    """Into a new file. An unmount may finish late, and until then `mount` gives the old file its old contents."""
    run("cp", "--sparse=always", "--remove-destination", image, copy)


@contextmanager
def mounted(image, folder):
    """Mounting replays the file system's journal, as a boot does."""
    folder.mkdir(exist_ok=True)
    run("mount", "-t", "ext4", "-o", "loop", image, folder)
    try:
        yield folder
    finally:
        run("umount", "--lazy", folder)


class RecordedDisk:
    def __init__(self, image):
        """The image itself stays as it is."""
        self._start = image
        self._live, self._record, self._device = (image.with_suffix(end) for end in (".live", ".record", ".device"))

    @contextmanager
    def mounted(self, folder):
        copy_image(self._start, self._live)
        self._record.write_bytes(b"")
        self._device.write_bytes(b"")
        nodes = (
            f"driver=blklogwrites,node-name=recorded,file.driver=file,file.filename={self._live},"
            f"log.driver=file,log.filename={self._record},log.cache.no-flush=on,file.cache.no-flush=on",
            "driver=throttle,node-name=slow,throttle-group=card,file=recorded",
        )
        command = [
            *("qemu-storage-daemon", "--object", f"throttle-group,id=card,x-iops-write={_OPERATIONS_PER_S}"),
            *(word for node in nodes for word in ("--blockdev", node)),
            *("--export", f"fuse,id=disk,node-name=slow,mountpoint={self._device},writable=on,allow-other=off"),
        ]
        with subprocess.Popen(command) as daemon:
            try:
                wait_until(lambda: self._device.stat().st_size)
                with mounted(self._device, folder):
                    yield folder
            finally:
                daemon.terminate()

    @property
    def place(self):
        return self._record.stat().st_size

    def writes(self):
        record, place, found = self._record.read_bytes(), SECTOR, []
        while place < len(record):
            sector, count, flags = _ENTRY.unpack_from(record, place)
            size = 0 if flags & _FLUSH else count * SECTOR
            stored = 0 if flags & _DISCARD else size
            data = record[place + SECTOR : place + SECTOR + stored]
            found.append(Write(place, sector * SECTOR, data.ljust(size, b"\0")))
            place += SECTOR + stored
        return found

    def cut(self, writes, image, random):
        """Makes the image that is left if the power fails after these writes. What was flushed is safe."""
        safe = max((n for n, write in enumerate(writes) if not write.data), default=0)
        # Of the rest, none, all, or some of the sectors reach the card, in any order.
        share = random.choice([0, 0.5, 0.9, 1])
        sectors = [
            (write.offset + at, write.data[at : at + SECTOR])
            for write in writes[safe:]
            for at in range(0, len(write.data), SECTOR)
        ]
        # ext4 itself relies on its superblock not being torn.
        kept = [(offset, data) for offset, data in sectors if offset >= 4096 and random.random() < share]
        copy_image(self._start, image)
        with image.open("r+b", buffering=0) as file:
            for offset, data in [*((write.offset, write.data) for write in writes[:safe]), *kept]:
                os.pwrite(file.fileno(), data, offset)
