"""Gives a node's packets their true times: from its own stamps, or from when they arrived."""

from collections import deque
from typing import NamedTuple

import numpy as np

from firmware_bridge.protocols.packets import Sweeps
from firmware_bridge.samples import NS_PER_S, Floats
from firmware_bridge.sources import MAX_RATE_HZ, MIN_RATE_HZ
from firmware_bridge.timing.sample_clock import BlockTime, SampleClock

_EXACT_S, _EXACT_SHARE = 2e-6, 1e-4  # of a packet's length: the error of a good crystal
_MAX_RATE_ERROR = 0.25
_JITTER_S = 0.1
_EXACT_JOINS_TO_TRUST = 16
_SAME_RATE = 0.05

_GATHER_NS = NS_PER_S // 2
_WARM_UP_NS = 2 * NS_PER_S
_PAUSE_NS = 3 * NS_PER_S


class _Stamp(NamedTuple):
    size: int
    t_ns: int
    stamped: int
    counter: int | None


class StampedTimebase:
    """Exact stamps pass unchanged, with no need of state, so a crash cannot alter them.

    Only when packet after packet just fails to meet its neighbour are the stamps taken to jitter, or the declared rate
    to be wrong. From then on a `SampleClock` gives the times.
    """

    def __init__(self) -> None:
        self.clock: SampleClock | None = None
        self._declared_hz = 0.0
        self._recent: deque[_Stamp] = deque(maxlen=3)
        self._misses_s: list[float] = []  # of the latest joins, while they all nearly meet
        self._exact_joins = 0

    def place(self, sweeps: Sweeps, t_ns: int, rate_hz: float) -> BlockTime:
        stamp = _Stamp(len(sweeps.values), t_ns, sweeps.stamped_sweep, sweeps.counter)
        if abs(self._declared_hz / rate_hz - 1) > _SAME_RATE:
            self.clock, self._declared_hz = None, rate_hz
            self._recent.clear()
        if self._recent:
            self._judge(self._recent[-1], stamp, rate_hz, sweeps.stamp_step_s)
        self._recent.append(stamp)
        if self.clock:
            return self.clock.place(*stamp) or self.clock.start(*stamp)
        return BlockTime(_first_ns(stamp, rate_hz), rate_hz)

    def _judge(self, last: _Stamp, stamp: _Stamp, rate_hz: float, stamp_step_s: float) -> None:
        length_s = last.size / rate_hz
        miss_s = (_first_ns(stamp, rate_hz) - _first_ns(last, rate_hz)) / NS_PER_S - length_s
        exact_s = _EXACT_S + _EXACT_SHARE * length_s
        if abs(miss_s) <= exact_s:
            self._misses_s.clear()
            self._exact_joins += 1
            if self._exact_joins >= _EXACT_JOINS_TO_TRUST and not stamp_step_s:
                self.clock = None
            return
        self._exact_joins = 0
        if self.clock:
            return
        rate_error_s = _MAX_RATE_ERROR * min(length_s, 4.0)
        if abs(miss_s - round(miss_s * rate_hz) / rate_hz) > exact_s:
            near, needed = abs(miss_s) <= _JITTER_S + rate_error_s + stamp_step_s, 2
        else:
            # Whole samples off is a loss or a late packet, unless it is the same few every time.
            near = abs(miss_s) <= rate_error_s and all(abs(miss_s - other) <= exact_s for other in self._misses_s)
            needed = 3
        self._misses_s = [*self._misses_s, miss_s] if near else []
        if len(self._misses_s) >= needed:
            first, *others = list(self._recent)[-needed:]
            self.clock = SampleClock(rate_hz, slack_s=1.1 * stamp_step_s)
            self.clock.start(*first)
            for other in others:
                self.clock.place(*other)
            self.clock.resume_at(_first_ns(last, rate_hz) + round(length_s * NS_PER_S))
            self._misses_s.clear()


def _first_ns(stamp: _Stamp, rate_hz: float) -> int:
    return stamp.t_ns - round(stamp.stamped * NS_PER_S / rate_hz)


class _Piece(NamedTuple):
    samples: Floats
    arrived_ns: int
    counter: int | None


Timed = tuple[BlockTime, Floats]


class ArrivalTimebase:
    """Times samples on the gateway's monotonic clock.

    A link only ever delays, so of each half second the arrival that was delayed least is believed. The first two
    seconds wait for the rate to be measured. Without `may_wait`, nothing waits, and the declared rate is the start.
    """

    def __init__(self, may_wait: bool) -> None:
        self.clock: SampleClock | None = None
        self.untimed = 0  # samples whose rate could not be measured
        self._may_wait = may_wait
        self._running = False
        self._declared_hz: float | None = None
        self._pieces: list[_Piece] = []

    def add(self, samples: Floats, arrived_ns: int, rate_hz: float | None, counter: int | None) -> list[Timed]:
        timed = []
        if self._pieces:
            last = self._pieces[-1]
            continues = counter is None or last.counter is None or counter == last.counter + len(last.samples)
            if not continues or arrived_ns - last.arrived_ns > _PAUSE_NS:
                timed = self.flush()
            elif arrived_ns > last.arrived_ns:
                timed = self._release(last.arrived_ns)
        self._declared_hz = rate_hz
        self._pieces.append(_Piece(samples, arrived_ns, counter))
        return timed if self._may_wait else self.flush()

    def expire(self, now_ns: int) -> list[Timed]:
        """Lets go of samples that no others are following."""
        if self._pieces and now_ns - self._pieces[-1].arrived_ns > (_GATHER_NS if self._running else _PAUSE_NS):
            return self.flush()
        return []

    def flush(self) -> list[Timed]:
        timed = self._release(None) if self._pieces else []
        self.untimed += sum(len(piece.samples) for piece in self._pieces)
        self._pieces = []
        return timed

    def _release(self, now_ns: int | None) -> list[Timed]:
        """Times the waiting samples if enough have gathered by now. None for now means that no more will."""
        waited_ns = _WARM_UP_NS if now_ns is None else now_ns - self._pieces[0].arrived_ns
        if waited_ns < (_GATHER_NS if self._running else _WARM_UP_NS):
            return []
        when = self.clock.place(*self._least_delayed(self.clock)) if self.clock and self._running else None
        self._running = when is not None
        if when is None and waited_ns >= _WARM_UP_NS and (clock := self._tuned_clock()):
            self.clock, self._running = clock, True
            when = clock.start(*self._least_delayed(clock))
        if when is None:
            if waited_ns >= _WARM_UP_NS and now_ns is not None:
                return self.flush()
            return []
        pieces, self._pieces = self._pieces, []
        return [(when, np.concatenate([piece.samples for piece in pieces]))]

    def _least_delayed(self, clock: SampleClock) -> _Stamp:
        period_ns, last, ends = NS_PER_S / clock.rate_hz, -1, []
        for piece in self._pieces:
            last += len(piece.samples)
            ends.append((piece.arrived_ns - last * period_ns, piece.arrived_ns, last))
        _, arrived_ns, stamped = min(ends)
        return _Stamp(last + 1, arrived_ns, stamped, self._pieces[0].counter)

    def _tuned_clock(self) -> SampleClock | None:
        """The clock so far, or the declared rate, unless the waiting samples came at quite another."""
        first_ns, last_ns = self._pieces[0].arrived_ns, self._pieces[-1].arrived_ns
        since_first = sum(len(piece.samples) for piece in self._pieces if piece.arrived_ns > first_ns)
        measured_hz = since_first * NS_PER_S / (last_ns - first_ns) if last_ns - first_ns >= _WARM_UP_NS / 2 else None
        if self.clock and (measured_hz is None or abs(measured_hz / self.clock.rate_hz - 1) < _SAME_RATE):
            return self.clock
        rate_hz = self._declared_hz or measured_hz
        if rate_hz and measured_hz and abs(measured_hz / rate_hz - 1) > _SAME_RATE:
            rate_hz = measured_hz
        if rate_hz is None or not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
            return None
        return SampleClock(rate_hz, slack_s=_JITTER_S, whole_packets=not self._may_wait)
