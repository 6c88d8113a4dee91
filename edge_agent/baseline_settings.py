"""The `baseline` section of a site file: what training learns from, and which modes it tracks."""

import math
from datetime import UTC, date, datetime, timedelta, tzinfo
from typing import NamedTuple

from msgspec import field

from edge_agent.pipeline.settings import Monitoring, check_range
from firmware_bridge.errors import SettingError
from firmware_bridge.nodes import Settings
from firmware_bridge.samples import NS_PER_S

MOST_MODES = 16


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


class BaselineSettings(Period, frozen=True):
    grow: bool = True  # train on the gateway through its first year
    leave_out: dict[str, Period] = field(default_factory=dict)  # by name
    keep_channels: tuple[str, ...] = ()  # that are sound, though far livelier than all the others
    modes_hz: tuple[float, ...] | dict[str, tuple[float, ...]] = ()  # for every group, or by group

    def group_modes_hz(self, group: str) -> tuple[float, ...]:
        return self.modes_hz.get(group, ()) if isinstance(self.modes_hz, dict) else self.modes_hz

    def check(self, site: Monitoring) -> None:
        self.interval("baseline.")
        for name, period in self.leave_out.items():
            if period == Period():
                raise SettingError(f"baseline.leave_out.{name}", "has no dates; give `from`, `until` or both")
            period.interval(f"baseline.leave_out.{name}.")
        for channel in self.keep_channels:
            if channel not in site.channels:
                raise SettingError("baseline.keep_channels", f"names {channel!r}; use {', '.join(site.channels)}")
        for group in self.modes_hz if isinstance(self.modes_hz, dict) else site.group_nodes:
            if group not in site.group_nodes:
                raise SettingError("baseline.modes_hz", f"names the group {group!r}; use {', '.join(site.group_nodes)}")
            if len(named_hz := self.group_modes_hz(group)) > MOST_MODES:
                raise SettingError("baseline.modes_hz", f"lists {len(named_hz)} modes; list at most {MOST_MODES}")
            for hz in named_hz:
                check_range("baseline.modes_hz", hz, 0.05, site.rate_hz / 2)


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
