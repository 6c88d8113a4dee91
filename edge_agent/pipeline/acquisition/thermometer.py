"""The temperature that goes with a segment."""

import bisect
from dataclasses import dataclass, field

from firmware_bridge.samples import NS_PER_S, Temperature

_MINUTE_NS = 60 * NS_PER_S
_VALID_NS = 2 * 3600 * NS_PER_S
_KEPT_READINGS = 1500
# Outside this a thermometer is reporting its own failure, such as -127 or 85.
_PLAUSIBLE_C = (-60.0, 80.0)


@dataclass
class Thermometer:
    """Keeps the first reading of each minute, so neither their order nor their rate matters."""

    readings: list[Temperature] = field(default_factory=list)

    def add(self, reading: Temperature) -> None:
        if not _PLAUSIBLE_C[0] <= reading.celsius <= _PLAUSIBLE_C[1]:
            return
        minute = reading.t_ns // _MINUTE_NS
        index = bisect.bisect_left(self.readings, minute, key=lambda kept: kept.t_ns // _MINUTE_NS)
        if index == len(self.readings) or self.readings[index].t_ns // _MINUTE_NS > minute:
            self.readings.insert(index, reading)
        elif reading.t_ns < self.readings[index].t_ns:
            self.readings[index] = reading

    def before(self, t_ns: int) -> float | None:
        index = bisect.bisect_left(self.readings, t_ns, key=lambda kept: kept.t_ns)
        if index and t_ns - self.readings[index - 1].t_ns <= _VALID_NS:
            return round(self.readings[index - 1].celsius, 2)
        return None

    def prune(self, now_ns: int) -> None:
        """Keeps the readings nearest to the present, which a step of the clock may have moved either way."""
        if len(self.readings) > 2 * _KEPT_READINGS:
            index = bisect.bisect_left(self.readings, now_ns, key=lambda kept: kept.t_ns)
            self.readings = self.readings[max(index - _KEPT_READINGS, 0) : index + _KEPT_READINGS // 2]
