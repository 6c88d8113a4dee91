"""Timed samples, as every link and recording delivers them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

NS_PER_S = 1_000_000_000
GRAVITY_M_S2 = 9.80665
MAX_M_S2 = 1e9  # anything larger is a damaged number, and its square would overflow
# Earlier times count from a logger's start, not from 1970.
YEAR_2000_NS = 946_684_800 * NS_PER_S
TICKS_WRAP = 2**32  # of millis() and micros()
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Block:
    """Evenly spaced samples of one node, with no gap."""

    node: str
    t_ns: int  # of the first sample
    rate_hz: float  # the true rate, which need not be the site's
    samples: Floats  # float32 m/s2, samples by the node's channels; NaN where a value is missing
    boot: str | None = None  # set where the time came from a gateway clock that was not synchronised

    @property
    def end_ns(self) -> int:
        """When the next sample is due."""
        return self.t_ns + round(len(self.samples) * NS_PER_S / self.rate_hz)


@dataclass(frozen=True, slots=True)
class Temperature:
    """A reading of the site's thermometer, valid until the next."""

    t_ns: int
    celsius: float


@dataclass(frozen=True, slots=True)
class SlowReading:
    """A value of one of the site's slow channels, as its instrument gives it: before the channel's scale and offset."""

    name: str
    t_ns: int
    value: float


def has_wrapped(step_ticks: Any) -> Any:
    """Of one step of such a clock, or of an array of them."""
    return step_ticks < -TICKS_WRAP // 2


def rfc3339(t_ns: int) -> str:
    """A time as messages spell it, to the millisecond."""
    return (_EPOCH + timedelta(microseconds=t_ns // 1000)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_rfc3339(text: str) -> int:
    """Nanoseconds since 1970 of a time with a zone."""
    return (datetime.fromisoformat(text) - _EPOCH) // timedelta(microseconds=1) * 1000
