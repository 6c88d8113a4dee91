"""Which times a baseline takes in: from the site file, and from the arguments of one training."""

import math
from collections import Counter
from collections.abc import Mapping
from datetime import UTC, tzinfo

import msgspec

from edge_agent.baseline_settings import BaselineSettings
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.period import Interval, Period
from firmware_bridge.samples import rfc3339

_BEFORE, _AFTER = "before the baseline", "after the baseline"


class LeftOut(msgspec.Struct):
    """A period, with the number of a group's segments that touch it. An open end is None."""

    name: str
    start: str | None
    end: str | None
    segments: int


class Periods:
    """The periods that are left out. A segment that touches one is left out whole."""

    def __init__(
        self,
        settings: BaselineSettings,
        bounds: Period | None = None,
        leave_out: Mapping[str, Period] | None = None,
        zone: tzinfo = UTC,
    ) -> None:
        """Each end of `bounds` replaces that of the settings, and `leave_out` adds to theirs. Those are in `zone`."""
        stated, given = settings.interval(), (bounds or Period()).interval(zone=zone)
        start_ns, end_ns = (new if math.isfinite(new) else old for old, new in zip(stated, given, strict=True))
        self._periods = [(_BEFORE, Interval(-math.inf, start_ns))] * math.isfinite(start_ns)
        self._periods += [(_AFTER, Interval(end_ns, math.inf))] * math.isfinite(end_ns)
        self._periods += [(name, period.interval()) for name, period in settings.leave_out.items()]
        self._periods += [(name, period.interval(f"{name}: ", zone)) for name, period in (leave_out or {}).items()]

    def touched_by(self, segment: Segment) -> list[int]:
        """Their numbers."""
        intervals = enumerate(interval for _, interval in self._periods)
        return [at for at, (start_ns, end_ns) in intervals if segment.t_ns < end_ns and start_ns < segment.end_ns]

    def record(self, counts: Counter[int]) -> list[LeftOut]:
        """From how often `touched_by` gave each number."""
        return [
            LeftOut(name, _time(interval.start_ns), _time(interval.end_ns), counts[at])
            for at, (name, interval) in enumerate(self._periods)
        ]


def _time(t_ns: float) -> str | None:
    return rfc3339(int(t_ns)) if math.isfinite(t_ns) else None
