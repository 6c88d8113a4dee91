"""What a period at one bridge adds up to."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import cast

from edge_agent.pipeline.messages import STATES_BY_PRECEDENCE, FaultKind, State, worst
from spanward.archive.condition import UNSCORED_MS
from spanward.archive.summary import Spread, Summary
from spanward.archive.times import DAY_MS, HOUR_MS, Period
from spanward.archive.wording import FAULTS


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
        return max(0, self.period.days)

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
        counts = {state: sum(day.states.get(state, 0) for day in self._days) for state in STATES_BY_PRECEDENCE}
        return {state: count for state, count in counts.items() if count}

    @property
    def worst_state(self) -> State:
        return worst(*self.states) if self.groups else "no_data"

    @property
    def last_state(self) -> State:
        """A bridge that had gone quiet by the end is not left with its last good state."""
        return worst(*map(self._last_state, self._watching)) if self.groups else "no_data"

    @property
    def reasons(self) -> list[tuple[str, int]]:
        return _most_common([day.reasons for day in self._days])

    @property
    def faults(self) -> list[tuple[str, int]]:
        counts = [(*key.rpartition(": "), count) for key, count in _most_common([day.faults for day in self._days])]
        return [(f"{place}: {FAULTS[cast(FaultKind, kind)]}", count) for place, _, kind, count in counts]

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

    def _last_state(self, days: list[Summary]) -> State:
        quiet = self.end_ms - days[-1].last_ms > UNSCORED_MS
        return worst(days[-1].state, "no_data") if quiet else days[-1].state

    def _longest_gap_h(self, days: list[Summary]) -> int:
        hours = [
            day.last_ms // DAY_MS * 24 + hour for day in days for hour in range(24) if day.scored_hours >> hour & 1
        ]
        edges = [self.start_ms // HOUR_MS - 1, *hours, self.end_ms // HOUR_MS + 1]
        return max(0, *(later - earlier - 1 for earlier, later in pairwise(edges)))


def _most_common(counts: list[dict[str, int]]) -> list[tuple[str, int]]:
    total: Counter[str] = Counter()
    for each in counts:
        total.update(each)
    return total.most_common(8)
