"""Axes with round ticks."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.samples import Floats
from spanward.archive.summary import LARGEST
from spanward.archive.times import DAY_MS, HOUR_MS, MINUTE_MS, moment
from spanward.archive.wording import number

_MOST_TICKS = 5
_CLOCK_STEPS_MS = [
    *(seconds * 1000 for seconds in (1, 5, 15, 30)),
    *(minutes * MINUTE_MS for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR_MS for hours in (1, 2, 3, 6, 12)),
    *(days * DAY_MS for days in (1, 2, 4, 7, 14)),
]


class Tick(NamedTuple):
    value: float
    percent: float  # from the left, or from the bottom
    label: str


@dataclass
class Axis:
    low: float
    high: float
    logarithmic: bool = False
    ticks: list[Tick] = field(default_factory=list)

    def shares(self, values: ArrayLike) -> Floats:
        """How far along the axis each lies, from 0 to 1."""
        inside, ends = np.clip(np.asarray(values, dtype=float), self.low, self.high), np.array([self.low, self.high])
        if self.logarithmic:
            inside, ends = np.log(inside), np.log(ends)
        shares: Floats = (inside - ends[0]) / (ends[1] - ends[0])
        return shares

    def percent(self, value: float) -> float:
        return round(100 * float(self.shares(value)), 2)

    def marked(self, labels: Iterable[tuple[float, str]]) -> "Axis":
        self.ticks = [Tick(at, self.percent(at), label) for at, label in labels if self.low <= at <= self.high]
        return self


def value_axis(least: float, most: float, most_ticks: int = _MOST_TICKS, least_span: float = 0.0) -> Axis:
    """`least_span` keeps mere scatter from filling the chart."""
    spare = max(0.0, least_span - (most - least)) / 2
    least, most = _bounded(least - spare), _bounded(most + spare)
    margin = max(0.06 * (most - least), 1e-4 * abs(most), 1e-6)
    low, high = 0.0 if least == 0 else least - margin, max(least, most) + margin
    return Axis(low, high).marked(_round_values(low, high, most_ticks))


def measured_axis(least: float, most: float, unit: str) -> Axis:
    """With no margin, and the unit on each tick."""
    least, most = _bounded(least), _bounded(most)
    most = max(most, least + 1e-4 * abs(least), least + 1e-6)
    return Axis(least, most).marked((at, f"{label} {unit}") for at, label in _round_values(least, most, _MOST_TICKS))


def index_axis(least: float, most: float, limits: Sequence[float]) -> Axis:
    """From zero, unless a large change would then press the thresholds against the floor."""
    most = _bounded(max(most, *limits, 0.0))
    if not limits or not 1e-6 < min(limits) < most / 12:
        return value_axis(0, most)
    return log_axis(max(min(least, min(limits) / 2), min(limits) / 30) / 1.2, most * 1.3)


def log_axis(low: float, high: float) -> Axis:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    steps = (1, 3) if len(decades) <= 4 else (1,)
    values = [step * 10.0**decade for decade in decades[:: len(decades) // 8 + 1] for step in steps]
    return Axis(low, high, logarithmic=True).marked((value, f"{value:g}") for value in values)


def time_axis(start_ms: int, end_ms: int) -> Axis:
    margin_ms = max((end_ms - start_ms) // 100, 1000)
    axis = Axis(start_ms - margin_ms, end_ms + margin_ms)
    return axis.marked(_round_times(start_ms - margin_ms, end_ms + margin_ms))


def _bounded(value: float) -> float:
    return min(max(value, -LARGEST), LARGEST)


def _round_values(low: float, high: float, most_ticks: int) -> list[tuple[float, str]]:
    """At least two, or the axis would give no scale."""
    decade = math.floor(math.log10((high - low) / most_ticks))
    steps = [10.0**decade * each for each in (0.5, 1, 2, 5, 10, 20)]
    at = next(at for at, step in enumerate(steps) if high - low <= step * most_ticks)
    step = steps[at] if math.floor(high / steps[at]) > math.ceil(low / steps[at]) else steps[at - 1]
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    return [(n * step, number(n * step, decimals)) for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _round_times(start_ms: int, end_ms: int) -> Iterator[tuple[float, str]]:
    step_ms = next((step for step in _CLOCK_STEPS_MS if end_ms - start_ms <= step * _MOST_TICKS), None)
    if step_ms is None:
        yield from _round_months(start_ms, end_ms)
        return
    for time_ms in range(start_ms - start_ms % step_ms, end_ms + 1, step_ms):
        at = moment(time_ms)
        clock = f"{at:%H:%M}" if step_ms >= MINUTE_MS else f"{at:%H:%M:%S}"
        yield time_ms, clock if time_ms % DAY_MS else f"{at.day} {at:%b}"


def _round_months(start_ms: int, end_ms: int) -> Iterator[tuple[float, str]]:
    start, months = moment(start_ms), (end_ms - start_ms) / (30.4 * DAY_MS)
    step = next((step for step in (1, 2, 3, 6, 12, 24, 60, 120) if months <= step * _MOST_TICKS), 1200)
    first = (12 * start.year + start.month - 1) // step * step
    firsts = (start.replace(n // 12, n % 12 + 1, 1, 0, 0, 0, 0) for n in count(first, step))
    for at in takewhile(lambda at: at <= moment(end_ms), firsts):
        yield at.timestamp() * 1000, f"{at:%Y}" if at.month == 1 else f"{at:%b}"
