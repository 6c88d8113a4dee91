"""What a period at one bridge adds up to."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from edge_agent.pipeline.messages import State, precedence
from spanward.archive.reading import Archive
from spanward.archive.summary import Key, Spread, Summary, worst_judged
from spanward.archive.times import DAY_MS, HOUR_MS, Period
from spanward.archive.wording import FAULTS

_MOST_LISTED = 8


@dataclass
class Totals:
    """Times outside `start_ms` and `end_ms`, such as those before the first result ever, are not held against it."""

    start_ms: int
    end_ms: int
    groups: dict[str, list[Summary]] = field(default_factory=dict)  # of days, in order
    listed: list[str] = field(default_factory=list)  # the gateway's groups, if it has said

    @property
    def _watching(self) -> list[list[Summary]]:
        """Nothing is expected of a group that the gateway does not list, such as a drive-by survey's."""
        return [days for group, days in self.groups.items() if group in self.listed or not self.listed]

    @property
    def _days(self) -> list[Summary]:
        return [day for days in self.groups.values() for day in days]

    @property
    def segments(self) -> int:
        return sum(day.segments for day in self._days)

    @property
    def scored(self) -> int:
        return sum(day.di.count for day in self._days)

    @property
    def period(self) -> Period:
        return Period(self.start_ms // DAY_MS, self.end_ms // DAY_MS)

    @property
    def days(self) -> int:
        return self.period.days if self.start_ms <= self.end_ms else 0

    @property
    def days_watched(self) -> int:
        """With a scored segment from every group."""
        watched = [{day.last_ms // DAY_MS for day in days if day.scored_hours} for days in self._watching]
        return len(set.intersection(*watched)) if watched else 0

    @property
    def longest_gap_ms(self) -> int:
        """Whole hours in which some group scored nothing."""
        return HOUR_MS * max(map(self._longest_gap_h, self._watching or [[]]))

    @property
    def states(self) -> dict[State, int]:
        counts = _added([day.states for day in self._days])
        return {state: counts[state] for state in sorted(counts, key=precedence)}

    @property
    def worst_state(self) -> State:
        return worst_judged(self.states)

    @property
    def exceedances(self) -> int:
        return sum(day.exceedances for day in self._days)

    @property
    def has_peak_limit(self) -> bool:
        return any(day.peak_limit_m_s2 is not None for day in self._days)

    @property
    def largest_peak_m_s2(self) -> float | None:
        return max((day.peak_m_s2.most for day in self._days if day.peak_m_s2.count), default=None)

    @property
    def bands_hz(self) -> tuple[float, float] | None:
        """The narrowest band of the peaks, and the one that EN 1990 A2.4.4.2.1 asks of that group's modes."""
        pairs = []
        for days in self.groups.values():
            modes_hz = sorted(next((day.modes for day in reversed(days) if day.modes), ()))
            needed_hz = max([30.0, *(1.5 * hz for hz in modes_hz[:1]), *modes_hz[2:3]])
            pairs += [(day.peak_band_hz, needed_hz) for day in days if day.peak_band_hz is not None]
        return min(pairs, key=lambda pair: pair[0] / pair[1], default=None)

    @property
    def reasons(self) -> list[tuple[str, int]]:
        return _added([day.reasons for day in self._days]).most_common(_MOST_LISTED)

    @property
    def faults(self) -> list[tuple[str, int]]:
        common = _added([day.faults for day in self._days]).most_common(_MOST_LISTED)
        counts = [(*key.rpartition(": "), count) for key, count in common]
        return [(f"{place}: {FAULTS[kind]}", count) for place, _, kind, count in counts]

    @property
    def detectable_percent(self) -> float | None:
        """Of the least sensitive group."""
        means = [Spread.of(day.detectable_percent for day in days).mean for days in self._watching]
        return max((mean for mean in means if mean is not None), default=None)

    @property
    def models(self) -> list[tuple[int, str]]:
        """Each change of model, a return to an old one included, with its time."""
        uses = sorted((time_ms, model) for day in self._days for model, time_ms in day.models.items())
        return uses[:1] + [later for earlier, later in pairwise(uses) if later[1] != earlier[1]]

    def _longest_gap_h(self, days: list[Summary]) -> int:
        hours = [
            day.last_ms // DAY_MS * 24 + hour for day in days for hour in range(24) if day.scored_hours >> hour & 1
        ]
        edges = [self.start_ms // HOUR_MS - 1, *hours, self.end_ms // HOUR_MS + 1]
        return max(0, *(later - earlier - 1 for earlier, later in pairwise(edges)))


def totals_of(archive: Archive, site: str, period: Period, now_ms: int) -> Totals:
    """From the first result ever to now or, where the period ends with a recording's last day, to its last result."""
    groups: dict[str, list[Summary]] = {}
    for _, group, day in archive.days(period, site):
        groups.setdefault(group, []).append(day)
    first_ms, last_ms = archive.extent_ms(site) or (period.end_ms, period.end_ms)
    known_to_ms = now_ms
    if archive.recorded:
        known_to_ms = last_ms if last_ms // DAY_MS == period.last_day else period.end_ms
    end_ms = min(period.end_ms - 1, max([known_to_ms, *(days[-1].last_ms for days in groups.values())]))
    start_ms = max(period.start_ms, first_ms)
    # A group that was silent throughout still counts.
    listed = archive.groups(site) if groups else []
    for group in listed:
        groups.setdefault(group, [Summary(start_ms, "no_data")])
    return Totals(start_ms, end_ms, groups, listed)


def _added(counts: list[dict[Key, int]]) -> Counter[Key]:
    total: Counter[Key] = Counter()
    for each in counts:
        total.update(each)
    return total
