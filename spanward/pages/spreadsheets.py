"""The report's tables as CSV."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence

from spanward.archive.condition import fault_words
from spanward.archive.reading import Archive
from spanward.archive.summary import largest_peak
from spanward.archive.times import HOUR_MS, Period
from spanward.pages.totals import Totals

Rows = Iterator[Sequence[object]]
_FORMULA = re.compile(r"""(^|[;\t\r\n])([ "]*[=+@-])""")


def csv_lines(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    yield "\N{BYTE ORDER MARK}"  # tells Excel that this is UTF-8
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(map(_inert, row))
        yield line.getvalue()


def result_rows(archive: Archive, sites: Iterable[str], period: Period) -> Rows:
    fields = ["group", "start", "end", "state", "di", "di_rmse", "evidence", "detectable_percent", "temperature"]
    fields += ["coverage", "reason", "outside", "clock", "model", "id"]
    limits = ["di", "di_rmse", "watch", "alarm"]
    yield ["site", *fields, *(f"threshold_{name}" for name in limits), "peak_m_s2", "peak_channel", "faults"]
    for site in sites:
        for _, result in archive.results(site, period):
            yield [
                site,
                *(getattr(result, name) for name in fields),
                *(getattr(result.thresholds, name) for name in limits),
                *largest_peak(result),
                " / ".join(map(fault_words, result.faults)),
            ]


def mode_rows(archive: Archive, sites: Iterable[str], period: Period) -> Rows:
    fields = ["baseline_hz", "frequency_hz", "damping_ratio", "shift_percent"]
    yield ["site", "group", "start", "temperature", *fields]
    for site in sites:
        for _, result in archive.results(site, period):
            for mode in result.modes:
                yield [site, result.group, result.start, result.temperature, *(getattr(mode, name) for name in fields)]


def alarm_rows(archive: Archive, sites: Iterable[str], period: Period) -> Rows:
    events = ["raised", "cleared", "acknowledged"]
    yield ["site", "group", "alarm_id", "cause", "since", *events, "by", "note", "summary"]
    for site in sites:
        for case in filter(None, (archive.case(site, each) for each in reversed(archive.alarm_ids(site, period)))):
            alarm, answer = case.first, case.events.get("acknowledged")
            times = [case.events[event].time if event in case.events else None for event in events]
            who_and_why = [answer.by, answer.note] if answer else [None, None]
            yield [
                site,
                alarm.group,
                alarm.alarm_id,
                alarm.cause,
                alarm.since,
                *times,
                *who_and_why,
                alarm.explanation.summary,
            ]


def bridge_rows(totals: dict[str, Totals], alarms: dict[str, int]) -> Rows:
    fields = ["last_state", "worst_state", "days", "days_watched", "segments", "scored", "detectable_percent"]
    yield ["site", *fields, "longest_gap_h", "alarms"]
    for site, each in totals.items():
        yield [site, *(getattr(each, name) for name in fields), each.longest_gap_ms // HOUR_MS, alarms[site]]


def _inert(cell: object) -> object:
    """Keeps a spreadsheet from running text as a formula, even one that splits lines at semicolons or tabs."""
    return _FORMULA.sub(r"\1'\2", cell) if isinstance(cell, str) else cell
