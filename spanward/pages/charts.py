"""The geometry of charts. A template draws them as SVG that fits any width and needs no script."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from firmware_bridge.samples import Floats
from spanward.archive.summary import LARGEST, Spread
from spanward.archive.times import DAY_MS, HOUR_MS, MINUTE_MS, moment
from spanward.archive.wording import number

WIDTH, HEIGHT = 1000, 200  # of the drawing, which is stretched to its place
_MOST_TICKS = 5
_CLOCK_STEPS_MS = [
    *(seconds * 1000 for seconds in (1, 5, 15, 30)),
    *(minutes * MINUTE_MS for minutes in (1, 2, 5, 10, 15, 30)),
    *(hours * HOUR_MS for hours in (1, 2, 3, 6, 12)),
    *(days * DAY_MS for days in (1, 2, 4, 7, 14)),
]
_LABEL_PERCENT = 9  # the height of a line of text


class Tick(NamedTuple):
    percent: float  # from the left, or from the bottom
    label: str


class Limit(NamedTuple):
    kind: str
    path: str
    tick: Tick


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

    def share(self, value: float) -> float:
        return float(self.shares(value))

    def marked(self, labels: Iterable[tuple[float, str]]) -> "Axis":
        inside = ((value, label) for value, label in labels if self.low <= value <= self.high)
        self.ticks = [Tick(round(100 * self.share(value), 1), label) for value, label in inside]
        return self


@dataclass
class Chart:
    title: str
    unit: str
    x: Axis
    y: Axis
    description: str = ""  # for a screen reader
    dots: str = ""
    marked_dots: str = ""  # of segments in watch or alarm
    ranges: str = ""
    line: str = ""
    limits: list[Limit] = field(default_factory=list)

    def points(self, xs: ArrayLike, *ys: ArrayLike) -> Iterator[tuple[int, ...]]:
        """In the drawing's units."""
        columns = [WIDTH * self.x.shares(xs), *(HEIGHT * (1 - self.y.shares(each)) for each in ys)]
        return zip(*np.rint(columns).astype(int).tolist(), strict=True)

    def dots_at(self, xs: ArrayLike, ys: ArrayLike) -> str:
        return "".join(f"M{x} {y}h0" for x, y in dict.fromkeys(self.points(xs, ys)))

    def add_limit(self, kind: str, label: str, steps: Sequence[tuple[float, float]]) -> None:
        """A threshold through time, labelled at its end."""
        if not steps:
            return
        path, level = "", None
        for x, y in self.points(*np.transpose(steps)):
            if y != level:
                path += f"H{x}V{y}" if path else f"M{x} {y}"
            level = y
        below = self.limits[-1].tick.percent + _LABEL_PERCENT if self.limits else 0
        percent = max(round(100 * self.y.share(steps[-1][1]), 1), below)
        self.limits.append(Limit(kind, f"{path}H{WIDTH}", Tick(percent, label)))


class Reading(NamedTuple):
    x: float
    spread: Spread
    marked: bool = False


def scatter(title: str, unit: str, x: Axis, y: Axis, readings: Sequence[Reading], ranges: bool = True) -> Chart:
    """A dot at each mean and, where it stands for several values, a line from the least to the most."""
    xs, means, least, most = np.transpose([(at, s.total / s.count, s.least, s.most) for at, s, _ in readings])
    marked = np.array([reading.marked for reading in readings])
    chart = Chart(title, unit, x, y, f"{title}: from {least.min():.4g} to {most.max():.4g} {unit}")
    chart.dots, chart.marked_dots = chart.dots_at(xs[~marked], means[~marked]), chart.dots_at(xs[marked], means[marked])
    if ranges:
        chart.ranges = "".join(f"M{at} {low}V{high}" for at, low, high in chart.points(xs, least, most) if low != high)
    return chart


def waveform(title: str, samples: Sequence[float | None], rate_hz: float, peak_m_s2: float) -> Chart:
    y = value_axis(-peak_m_s2, peak_m_s2, most_ticks=4)
    length_s = min(len(samples) / rate_hz, LARGEST)
    x = Axis(0, length_s).marked((at, f"{label} s") for at, label in _round_values(0, length_s, _MOST_TICKS))
    chart = Chart(title, "m/s²", x, y, f"Waveform of {title}")
    strokes, pen = [], "M"
    points = chart.points(np.arange(len(samples)) / rate_hz, [value or 0.0 for value in samples])
    for value, (at, level) in zip(samples, points, strict=True):
        if value is not None:
            strokes.append(f"{pen}{at} {level}")
        pen = "M" if value is None else "L"
    chart.line = "".join(dict.fromkeys(strokes))
    return chart


def value_axis(least: float, most: float, most_ticks: int = _MOST_TICKS, least_span: float = 0.0) -> Axis:
    """`least_span` keeps mere scatter from filling the chart."""
    spare = max(0.0, least_span - (most - least)) / 2
    least, most = _bounded(least - spare), _bounded(most + spare)
    margin = max(0.06 * (most - least), 1e-4 * abs(most), 1e-6)
    low, high = 0.0 if least == 0 else least - margin, max(least, most) + margin
    return Axis(low, high).marked(_round_values(low, high, most_ticks))


def index_axis(whole: Spread, limits: Sequence[float]) -> Axis:
    """From zero, unless a large change would then press the thresholds against the floor."""
    most = _bounded(max(whole.most, *limits, 0.0))
    if not limits or not 1e-6 < min(limits) < most / 12:
        return value_axis(0, most)
    low, high = max(min(whole.least, min(limits) / 2), min(limits) / 30) / 1.2, most * 1.3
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
    decade = math.floor(math.log10((high - low) / most_ticks))
    step = next(step for step in (10.0**decade * each for each in (1, 2, 5, 10, 20)) if high - low <= step * most_ticks)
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
