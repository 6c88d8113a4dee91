"""States, causes, times and numbers in plain words."""

from typing import NamedTuple

from edge_agent.pipeline.messages import Cause, FaultKind, State
from spanward.archive.times import DAY_MS, HOUR_MS, MINUTE_MS, Period, moment, parse_ms

NONE = "\N{EN DASH}"
MINUS = "\N{MINUS SIGN}"


class StateWords(NamedTuple):
    label: str
    meaning: str
    action: str


STATES: dict[State, StateWords] = {
    "alarm": StateWords(
        "Alarm",
        "The response has changed by more than weather and traffic explain, or a peak has passed its limit.",
        "Read the alarm, follow the owner's plan for this bridge, then acknowledge it.",
    ),
    "no_data": StateWords(
        "No data",
        "The bridge is not being watched.",
        "Send a technician if this lasts. Nothing is known of the bridge.",
    ),
    "watch": StateWords(
        "Watch",
        "There are signs of a change, but too few for an alarm.",
        "Look at the trend on the next working day, and ask about recent works.",
    ),
    "sensor_fault": StateWords(
        "Sensor fault",
        "A sensor is faulty or missing, so the bridge is only partly watched.",
        "Have it checked. A sensor that has tilted may mean that a bearing has moved.",
    ),
    "outside_baseline": StateWords(
        "Outside baseline",
        "The baseline never saw this weather or traffic, so only a large change would be found.",
        "If this lasts, train a baseline that includes these days.",
    ),
    "learning": StateWords(
        "Learning",
        "There is no baseline yet, so a change would not be found.",
        "Train and install a model once enough has been recorded.",
    ),
    "normal": StateWords("Normal", "The bridge responds as it did in its baseline.", ""),
}
CAUSES: dict[Cause, str] = {"change": "Response changed", "peak": "Peak over the limit", "attention": "Needs attention"}
FAULTS: dict[FaultKind, str] = {
    "flat": "flat signal",
    "clip": "clipping",
    "spikes": "spikes",
    "noise": "noise has changed",
    "gain": "gain has changed",
    "skew": "clock out of step",
    "orientation": "tilted or turned",
    "unit": "wrong unit",
    "rate": "wrong sample rate",
    "gap": "samples missing",
}


def when(time: int | str | None) -> str:
    if time is None or time == "":
        return NONE
    at = moment(parse_ms(time) if isinstance(time, str) else time)
    return f"{at.day} {at:%b %Y, %H:%M} UTC"


def day(time_ms: int) -> str:
    at = moment(time_ms)
    return f"{at.day} {at:%b %Y}"


def dates(period: Period) -> str:
    return day(period.start_ms) if period.days == 1 else f"{day(period.start_ms)} to {day(period.end_ms - 1)}"


def duration(length_ms: float) -> str:
    if length_ms < MINUTE_MS:
        return "under a minute"
    if length_ms < 2 * HOUR_MS:
        return f"{length_ms // MINUTE_MS:.0f} min"
    return f"{length_ms // HOUR_MS:.0f} h" if length_ms < 2 * DAY_MS else f"{length_ms // DAY_MS:,.0f} days"


def ago(time_ms: int | None, now_ms: int) -> str:
    if time_ms is None:
        return "never"
    if abs(now_ms - time_ms) < MINUTE_MS:
        return "just now"
    return f"{duration(now_ms - time_ms)} ago" if time_ms < now_ms else when(time_ms)


def number(value: float | None, decimals: int = 1, unit: str = "", signed: bool = False) -> str:
    if value is None:
        return NONE
    text = f"{value:{'+' if signed else ''}z,.{decimals}f}" if abs(value) < 1e9 else f"{value:.1e}"
    return f"{text}\N{NO-BREAK SPACE}{unit}".rstrip().replace("-", MINUS)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
