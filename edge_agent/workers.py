"""The other cores, for a long archive."""

import multiprocessing
import signal
from concurrent.futures import Executor
from importlib.util import find_spec

_IDLE_S = 20  # after which a worker ends, as when its caller has paused or was killed


def cores() -> int:
    """Those that this process may use. A gateway's plain install has no `loky`, and leaves the others to the agent."""
    if not find_spec("loky") or multiprocessing.current_process().daemon:
        return 1
    import loky

    return int(loky.cpu_count())


def _pool(count: int) -> Executor:
    # Unlike those of `multiprocessing`, these workers neither fork the caller nor run its script again.
    import loky

    threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1")
    pool: Executor = loky.ProcessPoolExecutor(count, timeout=_IDLE_S, initializer=_leave_ctrl_c, env=threads)
    return pool


def _leave_ctrl_c() -> None:
    """To the caller, who ends the workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
