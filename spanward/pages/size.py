"""How large a standing change is now, and how it got there."""

from typing import NamedTuple

from edge_agent.pipeline.messages import Alarm, Explanation, Result
from spanward.archive.reading import Archive, Case
from spanward.archive.summary import Spread, Summary
from spanward.archive.times import DAY_MS, Window, parse_ms
from spanward.archive.wording import day, number
from spanward.pages.bridge import each_result
from spanward.pages.drawing.axes import time_axis
from spanward.pages.drawing.charts import Chart
from spanward.pages.drawing.structure import place_words
from spanward.pages.trends import time_points, trend

_MOST_DOTS = 300  # it is drawn anew at each poll
_LEAST_MRAD, _LEAST_PERCENT = 0.5, 0.05


class Size(NamedTuple):
    now: str
    then: str  # when the alarm was raised
    chart: Chart | None


def size_of(archive: Archive, site: str, standing: list[Case], latest: list[Result]) -> Size | None:
    """Of the newest alarm on a change whose group is still in alarm."""
    alarmed = {result.group: result for result in latest if result.state == "alarm"}
    changes = [case.first for case in standing if case.first.cause == "change" and case.first.group in alarmed]
    if not changes:
        return None
    group = max(changes, key=lambda alarm: parse_ms(alarm.time)).group
    first = min((alarm for alarm in changes if alarm.group == group), key=lambda alarm: parse_ms(alarm.time))
    newest = alarmed[group]
    if not (now := _words(newest)):
        return None
    summaries, ids, window = _history(archive, site, first, newest)
    name, title, unit, spreads = _measure(newest, summaries)
    points = time_points(site, summaries, ids, time_axis(*window))
    chart = trend(name, title, unit, points, spreads, least_span=1.0 if name == "shift" else 0) if summaries else None
    then = _words(first.explanation, brief=True) if parse_ms(first.time) < parse_ms(newest.start) else ""
    return Size(f"{now}.", then and f"At the alarm of {day(parse_ms(first.time))}: {then[0].lower()}{then[1:]}.", chart)


def _history(
    archive: Archive, site: str, first: Alarm, newest: Result
) -> tuple[list[Summary], list[str] | None, Window]:
    """From a while before the change: each result with its id, or else each day."""
    last_ms = parse_ms(newest.start)
    since_ms = min(parse_ms(first.since), last_ms)
    window = Window(since_ms - max((last_ms - since_ms) // 4, DAY_MS // 4), last_ms + 1)
    if archive.count(site, window) <= _MOST_DOTS:
        return *each_result(archive, site, window).get(newest.group, ([], [])), window
    return [each for _, group, each in archive.days(window.period, site) if group == newest.group], None, window


def _largest(found: Result | Explanation) -> tuple[tuple[float, float], tuple[float, str]]:
    """The shift in percent with its mode, and the tilt in mrad with its node."""
    shifts = [(mode.shift_percent or 0, mode.baseline_hz) for mode in found.modes]
    tilts = [(mrad, node) for node, mrad in found.tilt.items()]
    return max(shifts, key=lambda pair: abs(pair[0]), default=(0, 0)), max(tilts, default=(0, ""))


def _words(found: Result | Explanation, brief: bool = False) -> str:
    (shift, hz), (mrad, node) = _largest(found)
    told = [f"node {node} has tilted by {number(mrad, 1, 'mrad')}"] * (mrad >= _LEAST_MRAD)
    if found.places and found.places[0].kind == "stiffness" and (loss := found.places[0].loss_percent) is not None:
        return f"A loss of about {number(loss, 0, '%')}" if brief else place_words(found.places[0])
    if abs(shift) >= _LEAST_PERCENT and not told:
        moved = f"{'fallen' if shift < 0 else 'risen'} by {number(abs(shift), 1, '%')}"
        told = [f"the mode at {number(hz, 2, 'Hz')} has {moved}"]
    words = "; ".join([*map(place_words, found.places[: not brief]), *told])
    return words[:1].upper() + words[1:]


def _measure(newest: Result, summaries: list[Summary]) -> tuple[str, str, str, list[Spread | None]]:
    """Name, title, unit and values of what tells this change's size."""
    (_, hz), (mrad, node) = _largest(newest)
    if Summary.of(newest, 0).loss_percent.count:
        return "loss", "Loss of stiffness", "%", [each.loss_percent for each in summaries]
    if mrad >= _LEAST_MRAD:
        return "tilt", f"Tilt of {node}", "mrad", [each.tilt.get(node) for each in summaries]
    shifts = [each.modes[hz].shift_percent if hz in each.modes else None for each in summaries]
    return "shift", f"Shift of the mode at {number(hz, 2, 'Hz')}", "%", shifts
