"""The gateway's own clock, and whether to believe it."""

import ctypes
import sys
import time
import uuid
from functools import cache
from pathlib import Path

_TIME_ERROR = 5
_TIMEX_BYTES = 512  # more than `struct timex` takes anywhere
_TIMESYNCD_FLAG = Path("/run/systemd/timesync/synchronized")
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class Clock:
    def now_ns(self) -> int:
        return time.time_ns()

    def monotonic_ns(self) -> int:
        return time.monotonic_ns()

    def offset_ns(self) -> int:
        """What turns monotonic time into the date."""
        # Being interrupted between the two readings can only make it larger.
        return min(-self.monotonic_ns() + self.now_ns() for _ in range(2))

    def synchronised(self) -> bool:
        """Whether a time service vouches for the date."""
        if _TIMESYNCD_FLAG.exists():
            return True
        # With no mode set, adjtimex only reads.
        state = _libc().adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES)) if sys.platform == "linux" else -1
        return state in range(_TIME_ERROR)

    def boot(self) -> str | None:
        """A name for this boot while the date is in doubt, for the same times may then come round again."""
        return None if self.synchronised() else _boot_id()


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _boot_id() -> str:
    return (_BOOT_ID.read_text() if _BOOT_ID.exists() else uuid.uuid4().hex)[:8]
