"""The memory allocator, for a process that works through an archive."""

import numpy as np


def keep_freed_memory() -> None:
    """glibc gives each batch's arrays back to the system, and faulting them in again takes a fifth of the time.

    Once a block this large has been freed, it keeps twice as much: see M_MMAP_THRESHOLD in mallopt(3).
    """
    np.empty(31 << 20, np.uint8)
