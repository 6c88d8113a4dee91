"""The gateway's own clock, and whether to believe it."""

import ctypes
import struct
import sys
import time
import uuid
from functools import cache
from pathlib import Path

# The kernel's bound on its error grows by 0.5 ms a second until a time service resets it. systemd has the same limit.
_MAX_ERROR_US = 16_000_000
_VOUCHED_S = _MAX_ERROR_US / 500
_TIMEX_START = struct.Struct("Illl")  # modes, offset, frequency and that bound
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
        """Whether a time service has vouched for the date within the last nine hours."""
        if (error_us := _kernel_error_us()) is not None:
            return error_us < _MAX_ERROR_US
        try:
            return 0 <= time.time() - _TIMESYNCD_FLAG.stat().st_mtime + 1 < _VOUCHED_S
        except OSError:
            return False

    def has_date(self) -> bool:
        """Whether the clock has been set since the gateway started, though it may have drifted since."""
        return _TIMESYNCD_FLAG.exists() or self.synchronised()

    def boot(self) -> str | None:
        """A name for this boot while the date is in doubt, for the same times may then come round again."""
        return None if self.synchronised() else _boot_id()


def _kernel_error_us() -> int | None:
    timex = ctypes.create_string_buffer(_TIMEX_BYTES)
    # With no mode set, adjtimex only reads. A sandbox may refuse even that.
    if sys.platform != "linux" or _libc().adjtimex(timex) < 0:
        return None
    return int(_TIMEX_START.unpack_from(timex)[-1])


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


@cache
def _boot_id() -> str:
    return (_BOOT_ID.read_text() if _BOOT_ID.exists() else uuid.uuid4().hex)[:8]
