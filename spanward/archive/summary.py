"""What any number of one group's results add up to, in whatever order they come."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from edge_agent.pipeline.messages import Result, State, Thresholds
from spanward.archive.times import DAY_MS, HOUR_MS

# Keeps sums and chart axes finite whatever a gateway sends.
LARGEST = 1e12
Key = TypeVar("Key")


class Spread(msgspec.Struct, array_like=True):
    count: int = 0
    total: float = 0.0
    least: float = LARGEST
    most: float = -LARGEST

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    def add(self, value: float | None) -> None:
        if value is None:
            return
        if not -LARGEST < value < LARGEST:
            value = LARGEST if value > 0 else -LARGEST
        self.count += 1
        self.total += value
        if value < self.least:
            self.least = value
        if value > self.most:
            self.most = value

    @staticmethod
    def of(parts: Iterable["Spread"]) -> "Spread":
        whole = Spread()
        for part in parts:
            whole.count += part.count
            whole.total += part.total
            whole.least, whole.most = min(whole.least, part.least), max(whole.most, part.most)
        return whole


class ModeSummary(msgspec.Struct, array_like=True):
    frequency_hz: Spread = msgspec.field(default_factory=Spread)
    shift_percent: Spread = msgspec.field(default_factory=Spread)


class Summary(msgspec.Struct):
    """Of one day, or of one result."""

    last_ms: int
    state: State  # these two are of the last result
    thresholds: Thresholds = Thresholds()
    states: dict[State, int] = {}
    scored_hours: int = 0  # a bit for each hour of the day
    reasons: dict[str, int] = {}  # why segments were not scored
    faults: dict[str, int] = {}  # by "place: kind"
    models: dict[str, int] = {}  # when each was first used
    di: Spread = msgspec.field(default_factory=Spread)
    di_rmse: Spread = msgspec.field(default_factory=Spread)
    evidence: Spread = msgspec.field(default_factory=Spread)
    detectable_percent: Spread = msgspec.field(default_factory=Spread)
    temperature: Spread = msgspec.field(default_factory=Spread)
    peak_m_s2: Spread = msgspec.field(default_factory=Spread)
    modes: dict[float, ModeSummary] = {}  # by baseline_hz

    @property
    def segments(self) -> int:
        return sum(self.states.values())

    @staticmethod
    def of(result: Result, time_ms: int) -> "Summary":
        summary = Summary(time_ms, result.state)
        summary.add(result, time_ms)
        return summary

    def add(self, result: Result, time_ms: int) -> None:
        if time_ms >= self.last_ms:
            self.last_ms, self.state, self.thresholds = time_ms, result.state, result.thresholds
        _count(self.states, result.state)
        if result.di is None:
            _count(self.reasons, result.reason or "no reason given")
        else:
            self.scored_hours |= 1 << time_ms % DAY_MS // HOUR_MS
        for fault in result.faults:
            _count(self.faults, f"{fault.channel or fault.node}: {fault.kind}")
        if result.model:
            self.models[result.model] = min(time_ms, self.models.get(result.model, time_ms))
        self.di.add(result.di)
        self.di_rmse.add(result.di_rmse)
        self.evidence.add(result.evidence)
        self.detectable_percent.add(result.detectable_percent)
        self.temperature.add(result.temperature)
        self.peak_m_s2.add(largest_peak(result)[0])
        for mode in result.modes:
            if mode.baseline_hz not in self.modes:
                self.modes[mode.baseline_hz] = ModeSummary()
            self.modes[mode.baseline_hz].frequency_hz.add(mode.frequency_hz)
            self.modes[mode.baseline_hz].shift_percent.add(mode.shift_percent)


def largest_peak(result: Result) -> tuple[float, str] | tuple[None, None]:
    """In m/s2, with its channel."""
    peaks = [(levels.peak_m_s2, name) for name, levels in result.channels.items() if levels.peak_m_s2 is not None]
    return max(peaks) if peaks else (None, None)


def _count(counts: dict[Key, int], key: Key) -> None:
    counts[key] = counts.get(key, 0) + 1
