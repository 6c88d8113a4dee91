"""What any number of one group's results add up to, in whatever order they come."""

from bisect import insort
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

import msgspec

from edge_agent.pipeline.messages import Mode, Result, State, Thresholds, Traffic, worst
from spanward.archive.times import DAY_MS, HOUR_MS

# Keeps sums and chart axes finite whatever a gateway sends.
LARGEST = 1e12
LATELY = 5  # results
LEAST_MISSES = 10  # in a row, before a mode may count as lost: misses come in spells, as with light traffic
_MISSES_KEPT = 60  # of a day
_WEAK_SHARE = 0.3  # some healthy modes show in no more of the results than this
_BY_CHANCE = 1e-4
_MOST_MPA, _MOST_KM_H = 2000, 999  # these bound a day's size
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
    newest: list[tuple[int, float]] = []  # the second of the day and the shift, of the last few
    found_s: int = -1  # the second of the day at which it was last found
    misses_s: list[int] = []  # and those of the scored results since

    def add(self, mode: Mode, time_ms: int, scored: bool) -> None:
        second = time_ms % DAY_MS // 1000
        if mode.frequency_hz is not None:
            self.found_s = max(self.found_s, second)
            self.misses_s = [each for each in self.misses_s if each > second]
        elif scored and second > self.found_s:
            insort(self.misses_s, second)
            del self.misses_s[:-_MISSES_KEPT]
        self.frequency_hz.add(mode.frequency_hz)
        self.shift_percent.add(mode.shift_percent)
        if mode.shift_percent is not None:
            insort(self.newest, (second, min(max(mode.shift_percent, -LARGEST), LARGEST)))
            del self.newest[:-LATELY]


class DayModes(msgspec.Struct):
    """The part of a Summary that the fleet page reads for every bridge."""

    di: Spread = msgspec.field(default_factory=Spread)
    modes: dict[float, ModeSummary] = {}


class LargestPeak(NamedTuple):
    m_s2: float
    channel: str
    has_limit: bool


class Peak(NamedTuple):
    m_s2: float | None = None
    channel: str | None = None
    limit_m_s2: float | None = None

    @property
    def exceeds(self) -> bool:
        return self.m_s2 is not None and self.limit_m_s2 is not None and self.m_s2 > self.limit_m_s2


class Fatigue(msgspec.Struct, array_like=True):
    """Of one strain gauge."""

    recorded_s: float = 0.0
    damage: float = 0.0
    cycles: dict[int, float] = {}  # by range in whole MPa

    def add(self, recorded_s: float, damage: float, cycles: Iterable[tuple[float, float]]) -> None:
        self.recorded_s += _bounded(recorded_s)
        self.damage += _bounded(damage)
        for range_mpa, count in cycles:
            whole = int(min(_bounded(range_mpa), _MOST_MPA))
            self.cycles[whole] = self.cycles.get(whole, 0) + _bounded(count)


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
    peak_m_s2: Spread = msgspec.field(default_factory=Spread)  # of each result's governing peak
    modes: dict[float, ModeSummary] = {}  # by baseline_hz
    peak_limit_m_s2: float | None = None  # the lowest that one of those peaks was held to
    peak_band_hz: float | None = None  # the narrowest
    exceedances: int = 0
    tilt: dict[str, Spread] = {}  # by node, in mrad
    slow: dict[str, Spread] = {}  # by channel
    largest_peak: LargestPeak | None = None  # of any channel
    peaks_compared: int = 0  # results that had a say in it, which those filed by an earlier release had not
    loss_percent: Spread = msgspec.field(default_factory=Spread)  # of stiffness, at the likeliest place
    deflection_mm: Spread = msgspec.field(default_factory=Spread)
    speed_km_h: Spread = msgspec.field(default_factory=Spread)
    peak_by_speed: dict[int, float] = {}  # the largest of any channel, by km/h
    unmeasured: dict[str, int] = {}  # why passages have no speed or deflection
    fatigue: dict[str, Fatigue] = {}  # by gauge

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
            _count(self.reasons, (result.reason or "no reason given").partition(":")[0])  # without its figures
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
        if result.places and result.places[0].kind == "stiffness":
            self.loss_percent.add(result.places[0].loss_percent)
        peak = governing_peak(result)
        self.peak_m_s2.add(peak.m_s2)
        self.peak_limit_m_s2 = _lower(self.peak_limit_m_s2, peak.limit_m_s2)
        self.peak_band_hz = _lower(self.peak_band_hz, result.peak_band_hz)
        self.exceedances += peak.exceeds
        if largest := _largest_peak(result):
            self.largest_peak = max(largest, self.largest_peak or largest)
            self.peaks_compared += 1
        for spreads, values in (self.tilt, result.tilt), (self.slow, result.slow):
            for name, value in values.items():
                spreads.setdefault(name, Spread()).add(value)
        if traffic := result.traffic:
            self._add_traffic(traffic, largest)
        for name, strain in result.strain.items():
            self.fatigue.setdefault(name, Fatigue()).add(strain.recorded_s, strain.fatigue_damage or 0, strain.cycles)
        for mode in result.modes:
            if mode.baseline_hz not in self.modes:
                self.modes[mode.baseline_hz] = ModeSummary()
            self.modes[mode.baseline_hz].add(mode, time_ms, scored=result.di is not None)

    def _add_traffic(self, traffic: Traffic, peak: LargestPeak | None) -> None:
        self.deflection_mm.add(traffic.deflection_mm)
        if traffic.reason:
            _count(self.unmeasured, traffic.reason)
        if traffic.speed_m_s is not None:
            self.speed_km_h.add(km_h := min(_bounded(3.6 * traffic.speed_m_s), _MOST_KM_H))
            if peak:
                self.peak_by_speed[round(km_h)] = max(peak.m_s2, self.peak_by_speed.get(round(km_h), 0))


def _bounded(value: float) -> float:
    return min(max(value, 0), LARGEST)


def worst_judged(states: Iterable[State]) -> State:
    """A segment that is too short to judge says `no_data`, which counts only where there is nothing else."""
    return worst(*({*states} - {"no_data"} or {"no_data"}))


def lately_percent(track: Iterable[ModeSummary]) -> float | None:
    """The median of a mode's last few shifts, which one wrong estimate does not move. `track` is in order of time."""
    shifts: list[float] = []
    for mode in track:
        # A day that release 0.1 filed has only its mean.
        mean = mode.shift_percent.mean
        shifts += [shift for _, shift in mode.newest] or ([] if mean is None else [mean])
    return median(shifts[-LATELY:]) if shifts else None


def misses_in_a_row(days: Sequence[DayModes], baseline_hz: float) -> int:
    """Since the mode was last found. `days` are one group's, in order."""
    misses = 0
    for mode in (day.modes[baseline_hz] for day in reversed(days) if baseline_hz in day.modes):
        misses += len(mode.misses_s)
        if mode.frequency_hz.count:
            break
    return misses


def missed_last(days: Sequence[DayModes]) -> list[float]:
    """The modes that the last result sought in vain. Those of a baseline that has been replaced are not sought."""
    modes = next((day.modes for day in reversed(days) if day.modes and day.di.count), {})
    last_s = max((max([mode.found_s, *mode.misses_s[-1:]]) for mode in modes.values()), default=0)
    return sorted(hz for hz, mode in modes.items() if last_s in mode.misses_s[-1:])


def is_lost(days: Sequence[DayModes], baseline_hz: float) -> bool:
    """Whether it has been missing for too long to be chance, given how often it was found before."""
    track = [(day.modes[baseline_hz], day.di.count) for day in days if baseline_hz in day.modes]
    while track and not track[-1][0].frequency_hz.count:
        track.pop()
    found = sum(mode.frequency_hz.count for mode, _ in track)
    sought = sum(scored for _, scored in track) - (len(track[-1][0].misses_s) if track else 0)
    # With little to go by, it is taken for a weak mode.
    share = (found + LATELY * _WEAK_SHARE) / (max(sought, found) + LATELY)
    misses = misses_in_a_row(days, baseline_hz)
    return misses >= LEAST_MISSES and (1 - share) ** misses < _BY_CHANCE


def governing_peak(result: Result) -> Peak:
    """The one that comes nearest to its limit or, where no channel has a limit, the largest."""
    peaks = [
        (peak / limit if (limit := levels.peak_limit_m_s2) else 0, peak, name, limit)
        for name, levels in result.channels.items()
        if (peak := levels.peak_m_s2) is not None
    ]
    return Peak(*max(peaks)[1:]) if peaks else Peak()


def _largest_peak(result: Result) -> LargestPeak | None:
    peaks = (
        LargestPeak(min(levels.peak_m_s2, LARGEST), name, bool(levels.peak_limit_m_s2))
        for name, levels in result.channels.items()
        if levels.peak_m_s2 is not None
    )
    return max(peaks, default=None)


def _lower(one: float | None, other: float | None) -> float | None:
    return other if one is None or (other is not None and other < one) else one


def _count(counts: dict[Key, int], key: Key) -> None:
    counts[key] = counts.get(key, 0) + 1
