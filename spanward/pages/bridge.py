"""A bridge's history for a period: totals, trends, alarms and changes."""

from collections.abc import Iterable
from dataclasses import dataclass

from edge_agent.storage.history import AuditEntry
from spanward.archive.reading import Archive, Case
from spanward.archive.summary import Summary
from spanward.archive.times import Period, parse_ms
from spanward.pages.charts import Chart, time_axis, waveform
from spanward.pages.totals import Totals
from spanward.pages.trends import Trends, trends

MOST_DOTS = 4000  # with more results than this, the charts show days
MOST_CASES = 20
MOST_WAVEFORMS = 3


@dataclass
class Past:
    site: str
    period: Period
    totals: Totals
    daily: bool
    trends: list[Trends]
    alarms: int
    cases: list[Case]  # the newest
    changes: list[AuditEntry]


def past(archive: Archive, site: str, period: Period, now_ms: int) -> Past:
    totals = totals_of(archive, site, period, now_ms)
    daily = totals.segments > MOST_DOTS
    points = totals.groups if daily else _each_result(archive, site, period)
    x = time_axis(totals.start_ms, totals.end_ms)
    alarm_ids = archive.alarm_ids(site, period)
    return Past(
        site,
        period,
        totals,
        daily,
        [trends(group, points[group], x, daily) for group in sorted(points)],
        len(alarm_ids),
        cases(archive, site, alarm_ids),
        [entry for entry in archive.audit() if period.start_ms <= parse_ms(entry.time) < period.end_ms],
    )


def totals_of(archive: Archive, site: str, period: Period, now_ms: int) -> Totals:
    """From the first result ever to now or, in a recording, to its last result."""
    groups: dict[str, list[Summary]] = {}
    for _, group, day in archive.days(period, site):
        groups.setdefault(group, []).append(day)
    first_ms, last_ms = archive.extent_ms(site) or (period.start_ms, period.end_ms)
    shown_ms = max((days[-1].last_ms for days in groups.values()), default=period.start_ms)
    end_ms = min(period.end_ms - 1, max(last_ms if archive.recorded else now_ms, shown_ms))
    start_ms = max(period.start_ms, first_ms) if first_ms <= end_ms else period.start_ms
    # A group that was silent throughout still counts.
    listed = archive.groups(site) if groups else []
    for group in listed:
        groups.setdefault(group, [Summary(start_ms, "no_data")])
    return Totals(start_ms, end_ms, groups, listed)


def cases(archive: Archive, site: str, alarm_ids: Iterable[str]) -> list[Case]:
    return [case for alarm_id in list(alarm_ids)[:MOST_CASES] if (case := archive.case(site, alarm_id))]


def waveforms(case: Case) -> list[Chart]:
    """Of the channels that changed most, or else moved most, on one scale."""
    wave = case.first.waveform
    if wave is None or not 1e-3 < wave.rate_hz < 1e6:
        return []
    peaks = {name: max(map(abs, filter(None, values)), default=0.0) for name, values in wave.channels.items() if values}
    named = [name for name in case.first.explanation.channels if name in peaks]
    shown = list(dict.fromkeys(named + sorted(peaks, key=lambda name: -peaks[name])))[:MOST_WAVEFORMS]
    return [waveform(name, wave.channels[name], wave.rate_hz, max(map(peaks.__getitem__, shown))) for name in shown]


def _each_result(archive: Archive, site: str, period: Period) -> dict[str, list[Summary]]:
    points: dict[str, list[Summary]] = {}
    for time_ms, result in archive.results(site, period):
        points.setdefault(result.group, []).append(Summary.of(result, time_ms))
    return points
