"""The questions that pages and reports ask of the archive."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import sqlalchemy as sql

from edge_agent.pipeline.messages import Alarm, Result
from edge_agent.storage.history import AuditEntry
from spanward.archive.filing import decode_day, decode_record
from spanward.archive.record import Record
from spanward.archive.schema import alarms, days, results, sites
from spanward.archive.summary import Summary
from spanward.archive.times import DAY_MS, Period

_PAGE = 5000
_decode_result = msgspec.json.Decoder(Result).decode
_decode_alarm = msgspec.json.Decoder(Alarm).decode


@dataclass
class Case:
    """The events of one alarm, of which any may not have arrived."""

    first: Alarm
    events: dict[str, Alarm] = field(default_factory=dict)


@dataclass
class Archive:
    engine: sql.Engine
    recorded: bool = False  # a file of messages, which says nothing of the present
    retired: Collection[str] = ()
    audit: Callable[[], list[AuditEntry]] = list  # only a gateway has the trail
    catch_up: Callable[[], object] = tuple

    def records(self, site: str | None = None) -> dict[str, Record]:
        query = sql.select(sites.c.site, sites.c.record).where(_of(sites, site))
        return {name: decode_record(text) for name, text in self._rows(query) if site or name not in self.retired}

    def unanswered(self, site: str | None = None) -> Sequence[Any]:
        """Site, alarm_id, stream, seq and time of each alarm raised with no acknowledgement here."""
        answer = alarms.alias()
        same_alarm = (answer.c.site == alarms.c.site) & (answer.c.alarm_id == alarms.c.alarm_id)
        answered = sql.exists().where(same_alarm, answer.c.event == "acknowledged")
        columns = sql.select(alarms.c.site, alarms.c.alarm_id, alarms.c.stream, alarms.c.seq, alarms.c.time_ms)
        return self._rows(columns.where(_of(alarms, site), alarms.c.event == "raised", ~answered))

    def alarm_ids(self, site: str, period: Period) -> list[str]:
        """Of the alarms with an event in the period, or raised before it and still standing. Newest first."""
        query = sql.select(alarms.c.alarm_id).where(alarms.c.site == site, alarms.c.time_ms < period.end_ms)
        standing = sql.func.count().filter(alarms.c.event != "raised") == 0
        query = query.group_by(alarms.c.alarm_id).having((sql.func.max(alarms.c.time_ms) >= period.start_ms) | standing)
        ordered = query.order_by(sql.func.min(alarms.c.time_ms).desc(), alarms.c.alarm_id)
        return [alarm_id for (alarm_id,) in self._rows(ordered)]

    def case(self, site: str, alarm_id: str) -> Case | None:
        query = sql.select(alarms.c.body).where(alarms.c.site == site, alarms.c.alarm_id == alarm_id)
        events: dict[str, Alarm] = {each.event: each for each in (_decode_alarm(body) for (body,) in self._rows(query))}
        return Case(events.get("raised") or next(iter(events.values())), events) if events else None

    def extent_ms(self, site: str) -> tuple[int, int] | None:
        """The times of the first and the last result."""
        times = sql.select(results.c.time_ms).where(results.c.site == site).limit(1)
        ends = (times.order_by(order).scalar_subquery() for order in (results.c.time_ms, results.c.time_ms.desc()))
        first, last = self._rows(sql.select(*ends))[0]
        return None if first is None else (first, last)

    def period(self, site: str | None, now_ms: int) -> Period:
        """From the first day with a result to today or, in a recording, to the last."""
        query = sql.select(sql.func.min(days.c.day), sql.func.max(days.c.day)).where(_of(days, site))
        (first, last), today = self._rows(query)[0], now_ms // DAY_MS
        return Period(today, today) if first is None else Period(first, last if self.recorded else max(last, today))

    def groups(self, site: str) -> list[str]:
        """As the gateway last listed them."""
        status = self.records(site)[site].status
        return list(status.groups) if status else []

    def days(self, period: Period, site: str | None = None) -> Iterator[tuple[str, str, Summary]]:
        """Site, group and summary, in order of time."""
        query = sql.select(days.c.site, days.c.groups).where(_of(days, site), days.c.day.between(*period))
        for name, text in self._rows(query.order_by(days.c.day)):
            for group, summary in decode_day(text).items():
                yield name, group, summary

    def result(self, site: str, result_id: str) -> Result:
        query = sql.select(results.c.body).where(results.c.site == site, results.c.id == result_id)
        return _decode_result(self._rows(query)[0][0])

    def results(self, site: str, period: Period) -> Iterator[tuple[int, Result]]:
        """With their times, in order."""
        query = sql.select(results.c.time_ms, results.c.body).where(results.c.site == site, _within(results, period))
        with self.engine.connect() as database:
            rows = database.execution_options(yield_per=_PAGE).execute(query.order_by(results.c.time_ms))
            for time_ms, body in rows:
                yield time_ms, _decode_result(body)

    def _rows(self, query: sql.Executable) -> Sequence[Any]:
        with self.engine.connect() as database:
            return database.execute(query).all()


def _of(table: sql.Table, site: str | None) -> sql.ColumnElement[bool]:
    return sql.true() if site is None else table.c.site == site


def _within(table: sql.Table, period: Period) -> sql.ColumnElement[bool]:
    return table.c.time_ms.between(period.start_ms, period.end_ms - 1)
