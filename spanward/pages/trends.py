"""One group's charts for a period."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from edge_agent.pipeline.messages import State, worst
from spanward.archive.summary import ModeSummary, Spread, Summary
from spanward.archive.times import DAY_MS
from spanward.archive.wording import number
from spanward.pages.charts import WIDTH, Axis, Chart, Reading, index_axis, scatter, value_axis

MOST_MODES = 12
_SAME_MODE = 0.05  # how far a new baseline may put a mode of the old one
_STRIP_CELLS = 120
_LEAST_SPAN_SHARE, _LEAST_SPAN_CELSIUS = 0.04, 4.0
_LATELY = 5  # points

Track = list[tuple[Summary, ModeSummary]]


class Cell(NamedTuple):
    x: float
    width: float
    state: State


class ModeCharts(NamedTuple):
    in_time: Chart
    in_temperature: Chart | None
    shift_percent: float | None  # lately


@dataclass
class Trends:
    group: str
    x: Axis
    strip: list[Cell]
    evidence: Chart | None
    indices: list[Chart]
    modes: list[ModeCharts]
    conditions: list[Chart]


def trends(group: str, points: Sequence[Summary], x: Axis, daily: bool) -> Trends:
    """`points` are days or single results, in order."""
    indices = [
        _index("Damage index", points, x, lambda point: point.di, {"di": "99 %"}),
        _index("Published index (RMSE)", points, x, lambda point: point.di_rmse, {"di_rmse": "99 %"}),
    ]
    conditions = [
        _plain(
            "Temperature", "°C", x, [Reading(each.last_ms, each.temperature) for each in points], _LEAST_SPAN_CELSIUS
        ),
        _plain("Peak acceleration", "m/s²", x, [Reading(point.last_ms, point.peak_m_s2) for point in points]),
    ]
    evidence = _index(
        "Evidence of change", points, x, lambda point: point.evidence, {"watch": "Watch", "alarm": "Alarm"}
    )
    return Trends(
        group,
        x,
        _strip(points, x, daily),
        evidence,
        indices=list(filter(None, indices)),
        modes=[charts for baseline_hz, track in _tracks(points) if (charts := _mode(baseline_hz, track, x))],
        conditions=list(filter(None, conditions)),
    )


def _is_marked(point: Summary) -> bool:
    return "alarm" in point.states or "watch" in point.states


def _index(
    title: str, points: Sequence[Summary], x: Axis, value: Callable[[Summary], Spread], labels: dict[str, str]
) -> Chart | None:
    readings = [Reading(point.last_ms, value(point), _is_marked(point)) for point in points if value(point).count]
    if not readings:
        return None
    steps = {
        kind: [(point.last_ms, limit) for point in points if (limit := getattr(point.thresholds, kind)) is not None]
        for kind in labels
    }
    limits = [limit for each in steps.values() for _, limit in each]
    chart = scatter(title, "", x, index_axis(Spread.of(each.spread for each in readings), limits), readings)
    chart.unit = "log scale" if chart.y.logarithmic else ""
    for kind, label in labels.items():
        chart.add_limit(kind, label, steps[kind])
    return chart


def _plain(title: str, unit: str, x: Axis, readings: Sequence[Reading], least_span: float = 0.0) -> Chart | None:
    """With no `least_span`, it starts from zero."""
    readings = [reading for reading in readings if reading.spread.count]
    if not readings:
        return None
    whole = Spread.of(reading.spread for reading in readings)
    y = value_axis(whole.least if least_span else 0, whole.most, least_span=least_span)
    return scatter(title, unit, x, y, readings)


def _mode(baseline_hz: float, track: Track, x: Axis) -> ModeCharts | None:
    title = f"Mode at {number(baseline_hz, 2, 'Hz')}"
    readings = [Reading(point.last_ms, mode.frequency_hz, _is_marked(point)) for point, mode in track]
    in_time = _plain(title, "", x, readings, _LEAST_SPAN_SHARE * baseline_hz)
    if in_time is None:
        return None
    readings = [
        Reading(celsius, mode.frequency_hz, _is_marked(point))
        for point, mode in track
        if mode.frequency_hz.count and (celsius := point.temperature.mean) is not None
    ]
    in_temperature = None
    if readings:
        degrees = [each.x for each in readings]
        celsius_axis = value_axis(min(degrees), max(degrees), least_span=_LEAST_SPAN_CELSIUS)
        in_temperature = scatter("Against temperature", "°C", celsius_axis, in_time.y, readings, ranges=False)
    shifts = [shift for _, mode in track[-_LATELY:] if (shift := mode.shift_percent.mean) is not None]
    return ModeCharts(in_time, in_temperature, median(shifts) if shifts else None)


def _tracks(points: Sequence[Summary]) -> list[tuple[float, Track]]:
    """Each mode through the period, carried on where a new baseline names it slightly differently."""
    by_name: dict[float, Track] = {}
    for point in points:
        for baseline_hz, mode in point.modes.items():
            by_name.setdefault(baseline_hz, []).append((point, mode))
    tracks: dict[float, Track] = {}
    for baseline_hz, track in by_name.items():
        start_ms = track[0][0].last_ms
        ended = [hz for hz, old in tracks.items() if old[-1][0].last_ms <= start_ms < track[-1][0].last_ms]
        nearest = min(ended, key=lambda hz: abs(hz - baseline_hz), default=None)
        if nearest is not None and abs(nearest - baseline_hz) <= _SAME_MODE * baseline_hz:
            track = tracks.pop(nearest) + track
        tracks[baseline_hz] = track
    return sorted(tracks.items(), key=lambda item: item[0])[:MOST_MODES]


def _strip(points: Sequence[Summary], x: Axis, daily: bool) -> list[Cell]:
    """The worst state in each slice of time. A slice with no result stays empty."""
    slice_ms = (x.high - x.low) / min(_STRIP_CELLS, max(len(points) // 2, 12))
    if daily:
        slice_ms = max(1, round(slice_ms / DAY_MS)) * DAY_MS
    states: dict[float, State] = {}
    for point in points:
        start_ms = point.last_ms // slice_ms * slice_ms
        states[start_ms] = worst(states.get(start_ms, "normal"), *point.states)
    return [
        Cell(
            round(WIDTH * x.share(start), 1),
            round(0.85 * WIDTH * (x.share(start + slice_ms) - x.share(start)), 1),
            state,
        )
        for start, state in states.items()
    ]
