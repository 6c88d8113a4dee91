"""The site's sampling grid, which counts ticks from the Unix epoch."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from firmware_bridge.samples import NS_PER_S, Floats

SNAP_NS = 1000


class Grid:
    def __init__(self, rate_hz: float) -> None:
        self.rate_hz = rate_hz
        # Exact arithmetic: a float would be out by hundreds of nanoseconds this far from 1970.
        self._ns, self._ticks = (NS_PER_S / Fraction(rate_hz).limit_denominator(10**6)).as_integer_ratio()

    def time_ns(self, tick: int) -> int:
        return tick * self._ns // self._ticks

    def first_tick(self, t_ns: int) -> int:
        """The first tick at or after a time."""
        return -((SNAP_NS - t_ns) * self._ticks // self._ns)

    def holds(self, t_ns: int) -> bool:
        return abs(self.time_ns(self.first_tick(t_ns)) - t_ns) <= SNAP_NS

    def ticks(self, seconds: float) -> int:
        return max(1, round(seconds * self.rate_hz))


@dataclass(frozen=True, slots=True)
class Rows:
    """Consecutive ticks of the grid. NaN marks a missing value."""

    tick: int
    values: Floats  # ticks by layers by channels
    boot: str | None = None

    @classmethod
    def missing(cls, tick: int, end: int, channels: int, boot: str | None = None) -> "Rows":
        """Channel by channel in memory: nearly every later step works along time."""
        return cls(tick, np.full((3, channels, end - tick), np.nan, np.float32).transpose(2, 0, 1), boot)

    @property
    def end(self) -> int:
        return self.tick + len(self.values)

    def between(self, start: int, end: int) -> "Rows":
        start = max(start, self.tick)
        return Rows(start, self.values[start - self.tick : max(end - self.tick, 0)], self.boot)


def zeroed(values: Floats) -> Floats:
    """With 0 for what is missing, and the array itself if nothing is. np.nan_to_num takes five times as long."""
    if not (present := np.isfinite(values)).all():
        values = values.copy("K")
        np.copyto(values, 0, where=~present)
    return values


# The layers of `Rows.values`. Interpolation would hide clipping and spikes, so the sensor's nearest own value is kept.
SAMPLES, NEAREST, FILTERED = range(3)
