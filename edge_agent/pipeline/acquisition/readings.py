"""The temperature and the slow channels' values that go with a segment."""

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import NS_PER_S, SlowReading, Temperature
from firmware_bridge.slow_channels import SlowChannel

_MINUTE_NS, _HOUR_NS = 60 * NS_PER_S, 3600 * NS_PER_S
_TEMPERATURE_VALID_NS = 2 * _HOUR_NS
_KEPT_READINGS = 1500
# Outside this a thermometer is reporting its own failure, such as -127 or 85.
_PLAUSIBLE_C = (-60.0, 80.0)
# A slow channel's leap is doubted beyond this many times its range, its way to a limit, and a share of its level.
_LEAP, _LEVEL_SHARE = 5.0, 0.2

Reading = TypeVar("Reading", Temperature, SlowReading)


@dataclass
class Series(Generic[Reading]):
    """Keeps the first reading of each minute, so neither their order nor their rate matters."""

    readings: list[Reading] = field(default_factory=list)

    def add(self, reading: Reading) -> None:
        minute = reading.t_ns // _MINUTE_NS
        index = bisect.bisect_left(self.readings, minute, key=lambda kept: kept.t_ns // _MINUTE_NS)
        if index == len(self.readings) or self.readings[index].t_ns // _MINUTE_NS > minute:
            self.readings.insert(index, reading)
        elif reading.t_ns < self.readings[index].t_ns:
            self.readings[index] = reading

    def before(self, t_ns: int, valid_ns: float) -> Reading | None:
        index = bisect.bisect_left(self.readings, t_ns, key=lambda kept: kept.t_ns)
        return self.readings[index - 1] if index and t_ns - self.readings[index - 1].t_ns <= valid_ns else None

    def prune(self, now_ns: int) -> None:
        """Keeps the newest, and those nearest to the present, which a step of the clock may have moved either way."""
        if len(self.readings) > 2 * _KEPT_READINGS:
            index = bisect.bisect_left(self.readings, now_ns, key=lambda kept: kept.t_ns)
            near, later = (
                slice(max(index - _KEPT_READINGS, 0), index + _KEPT_READINGS // 4),
                index + _KEPT_READINGS // 4,
            )
            self.readings = self.readings[near] + self.readings[later:][-_KEPT_READINGS // 4 :]


@dataclass
class Thermometer(Series[Temperature]):
    def take(self, reading: Temperature) -> None:
        if _PLAUSIBLE_C[0] <= reading.celsius <= _PLAUSIBLE_C[1]:
            self.add(reading)

    def celsius(self, t_ns: int) -> float | None:
        reading = self.before(t_ns, _TEMPERATURE_VALID_NS)
        return round(reading.celsius, 2) if reading else None


@dataclass
class SlowState:
    series: dict[str, Series[SlowReading]] = field(default_factory=dict)
    since_ns: int | None = None  # the first sample: a channel has until it is stale to be heard
    doubted: dict[str, SlowReading] = field(default_factory=dict)  # by channel, a leap that no reading has borne out


class SlowValues:
    def __init__(self, channels: Mapping[str, SlowChannel]) -> None:
        self.channels = channels
        self.state = SlowState()

    def take(self, raw: SlowReading) -> SlowReading | None:
        """The reading in its unit, if it is believed. A failing logger sends 9999, so a leap needs a second reading."""
        if not (channel := self.channels.get(raw.name)) or (value := channel.value(raw.value)) is None:
            return None
        reading, series = replace(raw, value=value), self.state.series.setdefault(raw.name, Series())
        earlier = self.state.doubted.pop(raw.name, None)
        if (leap := _leap(series, reading, channel)) and not (
            earlier and earlier.t_ns != raw.t_ns and leap * _leap(series, earlier, channel) > 0
        ):
            self.state.doubted[raw.name] = reading
            return None
        series.add(reading)
        return reading

    def fresh(self, t_ns: int) -> dict[str, float]:
        known = ((name, channel) for name, channel in self.channels.items() if name in self.state.series)
        latest = (self.state.series[name].before(t_ns, channel.stale_h * _HOUR_NS) for name, channel in known)
        return {reading.name: reading.value for reading in latest if reading}

    def faults(self, t_ns: int, fresh: Mapping[str, float]) -> tuple[Fault, ...]:
        waited_ns = t_ns - (self.state.since_ns or t_ns)
        return tuple(
            Fault(name, None, "gap", f"no reading for {channel.stale_h:g} h")
            for name, channel in self.channels.items()
            if name not in fresh and waited_ns > channel.stale_h * _HOUR_NS
        )


def _leap(series: Series[SlowReading], reading: SlowReading, channel: SlowChannel) -> float:
    """Its step from the reading before, or 0 if that is no leap."""
    before, limit = series.before(reading.t_ns, math.inf), channel.limit_passed(reading.value)
    if (last := before.value if before else limit) is None:
        return 0.0
    step, scale = reading.value - last, max(_LEVEL_SHARE * abs(last), 0 if limit is None else abs(limit - last))
    if abs(step) <= _LEAP * scale or not (scale or limit is not None):
        return 0.0
    seen = [kept.value for kept in series.readings] or [last]
    return step if abs(step) > _LEAP * (max(seen) - min(seen)) else 0.0
