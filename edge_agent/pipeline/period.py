"""A stretch of time as a site file writes it."""

import math
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple

from msgspec import field

from firmware_bridge.errors import SettingError
from firmware_bridge.nodes import Settings
from firmware_bridge.samples import NS_PER_S


class Interval(NamedTuple):
    start_ns: float
    end_ns: float


class Period(Settings, frozen=True):
    """Each end is a date, which is included, or a time, as ISO 8601 writes them. An end that is not given is open."""

    since: str | None = field(default=None, name="from")
    until: str | None = None

    def interval(self, place: str = "", zone: tzinfo = UTC) -> Interval:
        """`place` goes before the name of a wrong end. `zone` is that of a date, and of a time that names none."""
        start_ns = -math.inf if self.since is None else _moment_ns(f"{place}from", self.since, zone, days_on=0)
        end_ns = math.inf if self.until is None else _moment_ns(f"{place}until", self.until, zone, days_on=1)
        if end_ns <= start_ns:
            raise SettingError(f"{place}until", f"is {self.until}; it must come after the start, {self.since}")
        return Interval(start_ns, end_ns)


def _moment_ns(key: str, text: str, zone: tzinfo, days_on: int) -> int:
    """A date alone is moved on by `days_on`."""
    try:
        moment = datetime.fromisoformat(text)
        if len(text) <= len(date.min.isoformat()):
            moment += timedelta(days=days_on)
        if 1970 <= moment.year < 2200:
            return round(moment.replace(tzinfo=moment.tzinfo or zone).timestamp() * 1000) * (NS_PER_S // 1000)
    except (ValueError, OverflowError):
        pass
    raise SettingError(key, f"is {text[:40]!r}; give a date such as 2024-05-01, or a time such as 2024-05-01T22:00")
