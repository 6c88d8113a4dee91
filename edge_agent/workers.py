"""Measures the coming segments of a long archive on the other cores.

The pipeline runs in order as ever, in the caller's process. Workers repeat, for each coming segment, the `costly` calls
that the last two of its group had in common. A call that they did not foresee is made on the spot, so no result depends
on them.
"""

import multiprocessing
import pickle
import signal
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, Self, TypeVar

from edge_agent.pipeline.acquisition.costly import supplier
from edge_agent.pipeline.acquisition.segments import Segment

Item = TypeVar("Item")
Call = bytes  # a function and its arguments but for the segment, pickled
Key = tuple[tuple[str, ...], bytes]  # a segment's channels and samples

# Workers take most of a second to start, and save nothing where reading and cutting are most of the work.
START_AFTER_S, _LEAST_SHARE = 2.0, 0.3
_MOST_WORKERS = 6  # the caller's own part of the work keeps no more than these busy
_AHEAD_PER_WORKER, _MOST_EMPTY_AHEAD = 4, 4  # segments, and items without any
_IDLE_S = 20  # after which a worker ends, as when its caller has paused or was killed


class Workers:
    def __init__(self) -> None:
        self._pool: Executor | None = None
        self._started: Future[int] = Future()
        self._count: int | None = None  # until it is decided
        self._began_s, self._measuring_s = time.thread_time(), 0.0
        self._jobs: dict[Key, tuple[set[Call], Future[dict[Call, Any]]]] = {}
        self._recent: dict[tuple[str, ...], deque[set[Call]]] = defaultdict(lambda: deque(maxlen=2))
        self._segment: Segment | None = None
        self._key: Key | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._drop(list(self._jobs))
        if self._pool:
            self._pool.shutdown()

    @contextmanager
    def supplying(self) -> Iterator[None]:
        """Within this, `costly` calls take the workers' results."""
        token = supplier.set(self._supply)
        try:
            yield
        finally:
            supplier.reset(token)

    def ahead_of(self, items: Iterable[Item], segments_of: Callable[[Item], Iterable[Segment]]) -> Iterator[Item]:
        """Gives the same items. `segments_of` sees each one from some point on, when all before it have been used."""
        items = iter(items)
        for item in items:
            yield item
            if self._ready():
                break
        waiting: deque[tuple[Item, list[Key]]] = deque()
        while True:
            try:
                item = next(items)
            except Exception as end:
                # What was read before a bad file still counts.
                yield from (item for item, _ in waiting)
                if isinstance(end, StopIteration):
                    return
                raise
            waiting.append((item, [self._submit(segment) for segment in segments_of(item)]))
            while self._far_enough([len(keys) for _, keys in waiting]):
                item, keys = waiting.popleft()
                yield item
                self._drop(keys)

    def _far_enough(self, counts: list[int]) -> bool:
        """Whether the workers have enough to do while the first of the items with these many segments is used."""
        return sum(counts[1:]) >= _AHEAD_PER_WORKER * (self._count or 1) or counts.count(0) > _MOST_EMPTY_AHEAD

    def _ready(self) -> bool:
        spent_s = time.thread_time() - self._began_s
        if self._count is None and self._measuring_s >= max(START_AFTER_S, _LEAST_SHARE * spent_s):
            self._count = min(cores(), _MOST_WORKERS)
            if self._count > 1:
                with suppress(OSError):  # no more processes are allowed, or there is no shared memory
                    self._pool = _pool(self._count)
                    self._started = self._pool.submit(int)
        return self._started.done() and not self._started.exception()

    def _submit(self, segment: Segment) -> Key:
        assert self._pool
        key, recent = _key_of(segment), self._recent[segment.channels]
        if recent and (calls := recent[0] & recent[-1]):
            bare = replace(segment, nearest=segment.nearest[:0], filtered=segment.filtered[:0], peaks=None)
            with suppress(BrokenExecutor, OSError):
                self._jobs[key] = calls, self._pool.submit(_measure, bare, calls)
        return key

    def _drop(self, keys: list[Key]) -> None:
        for key in keys:
            if job := self._jobs.pop(key, None):
                job[1].cancel()

    def _supply(self, function: Any, segment: Segment, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if self._pool:
            recent, call = self._recent[segment.channels], pickle.dumps((function, arguments, named))
            if segment is not self._segment:
                self._segment, self._key = segment, _key_of(segment)
                recent.append(set())
            recent[-1].add(call)
            if self._key in self._jobs:
                calls, future = self._jobs[self._key]
                if call in calls and not future.exception():
                    calls.remove(call)  # the caller may change what it is given
                    return future.result()[call]
        started_s = time.thread_time()
        value = function.__wrapped__(segment, *arguments, **named)
        self._measuring_s += time.thread_time() - started_s
        return value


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


def _key_of(segment: Segment) -> Key:
    return segment.channels, segment.samples.tobytes("F")


def _measure(segment: Segment, calls: set[Call]) -> dict[Call, Any]:
    loaded = {call: pickle.loads(call) for call in calls}
    return {call: function(segment, *arguments, **named) for call, (function, arguments, named) in loaded.items()}
