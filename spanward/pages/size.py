"""How large a standing change is now, and how it got there."""

from statistics import median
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
_LEAST_MRAD, _LEAST_PERCENT = 0.5, 0.5


class Size(NamedTuple):
    group: str
    now: str
    then: str  # when the alarm was raised
    chart: Chart | None


def sizes(archive: Archive, site: str, standing: list[Case], latest: list[Result]) -> list[Size]:
    """Of each group that is in alarm for a change, where a loss, a tilt or a shift measures it. The worst is first."""
    found = []
    for newest in sorted(latest, key=lambda result: (-(_loss_percent(result) or 0), -(result.evidence or 0))):
        changes = [case.first for case in standing if (case.first.cause, case.first.group) == ("change", newest.group)]
        if changes and newest.state == "alarm" and newest.senses.get("slow", 0) <= 0.5 and (now := _words(newest)):
            first = min(changes, key=lambda alarm: parse_ms(alarm.time))
            then = _words(first.explanation, brief=True) if parse_ms(first.time) < parse_ms(newest.start) else ""
            then = then and f"At the alarm of {day(parse_ms(first.time))}: {then[0].lower()}{then[1:]}."
            found.append(Size(newest.group, f"{now}.", then, _chart(archive, site, first, newest)))
    return found


def _chart(archive: Archive, site: str, first: Alarm, newest: Result) -> Chart | None:
    """From a while before the change: each result, or else each day."""
    last_ms = parse_ms(newest.start)
    since_ms = min(parse_ms(first.since), last_ms)
    window, ids = Window(since_ms - max((last_ms - since_ms) // 4, DAY_MS // 4), last_ms + 1), None
    if archive.count(site, window) <= _MOST_DOTS:
        summaries, ids = each_result(archive, site, window).get(newest.group, ([], []))
    else:
        summaries = [each for _, group, each in archive.days(window.period, site) if group == newest.group]
    name, title, unit, spreads = _measure(newest, summaries)
    points = time_points(site, summaries, ids, time_axis(*window))
    return trend(name, title, unit, points, spreads, least_span=1.0 if name == "shift" else 0) if summaries else None


def _loss_percent(found: Result | Explanation) -> float | None:
    return found.places[0].loss_percent if found.places and found.places[0].kind == "stiffness" else None


def _shift(found: Result | Explanation) -> tuple[float, float]:
    """In percent, with its mode. Damage lowers a frequency, and in frost it is the one that stays behind."""
    shifts = [(mode.shift_percent, mode.baseline_hz) for mode in found.modes if mode.shift_percent is not None]
    if not shifts:
        return 0, 0
    usual = median(shift for shift, _ in shifts)
    return min(shifts) if min(shifts)[0] < min(0, usual - _LEAST_PERCENT) or usual < 0 else max(shifts)


def _tilt(found: Result | Explanation) -> tuple[float, str]:
    return max(((mrad, node) for node, mrad in found.tilt.items()), default=(0, ""))


def _words(found: Result | Explanation, brief: bool = False) -> str:
    (shift, hz), (mrad, node), loss = _shift(found), _tilt(found), _loss_percent(found)
    if brief and loss is not None:
        return f"A loss of about {number(loss, 0, '%')}"
    told = [f"node {node} has tilted by {number(mrad, 1, 'mrad')}"] * (mrad >= _LEAST_MRAD)
    if abs(shift) >= _LEAST_PERCENT and loss is None:
        moved = f"{'fallen' if shift < 0 else 'risen'} by {number(abs(shift), 1, '%')}"
        told.append(f"the mode at {number(hz, 2, 'Hz')} has {moved}")
    words = "; ".join([*map(place_words, found.places[: not brief]), *told])
    return words[:1].upper() + words[1:]


def _measure(newest: Result, summaries: list[Summary]) -> tuple[str, str, str, list[Spread | None]]:
    """Name, title, unit and values of what tells this change's size."""
    (_, hz), (mrad, node) = _shift(newest), _tilt(newest)
    if _loss_percent(newest) is not None:
        return "loss", "Loss of stiffness", "%", [each.loss_percent for each in summaries]
    if mrad >= _LEAST_MRAD:
        return "tilt", f"Tilt of {node}", "mrad", [each.tilt.get(node) for each in summaries]
    shifts = [each.modes[hz].shift_percent if hz in each.modes else None for each in summaries]
    return "shift", f"Shift of the mode at {number(hz, 2, 'Hz')}", "%", shifts
