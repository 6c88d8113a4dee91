"""What a person must be told. A notice commits with its cause, so it is made once however many hubs there are."""

import html
from collections.abc import Collection, Sequence
from typing import Literal

import msgspec
import sqlalchemy as sql

from edge_agent.pipeline.messages import Alarm, message_id
from edge_agent.status import Status
from firmware_bridge.samples import rfc3339
from spanward.archive import schema
from spanward.archive.arrival import Arrival
from spanward.archive.filing import BATCH, editing
from spanward.archive.record import Record
from spanward.archive.times import DAY_MS, MINUTE_MS


class Notice(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    event: Literal["alarm", "silence", "broker_lost"]
    site: str | None
    time: str
    text: str
    alarm: Alarm | None = None  # without its waveform


def alarm_notices(database: sql.Connection, new: Sequence[Arrival], now_ms: int) -> list[Notice]:
    raised = [
        (each, each.message) for each in new if isinstance(each.message, Alarm) and each.message.event == "raised"
    ]
    with editing(database, (arrival.site for arrival, _ in raised), now_ms) as records:
        return [
            _alarm_notice(arrival.site, alarm)
            for arrival, alarm in raised
            if not _was_answered(alarm, records[arrival.site], now_ms - arrival.time_ms)
        ]


def silence_notices(database: sql.Connection, now_ms: int, before_ms: int, retired: Collection[str]) -> list[Notice]:
    sites = schema.sites
    silent = database.scalars(sql.select(sites.c.site).where(sites.c.due_ms < before_ms).limit(BATCH)).all()
    notices = []
    with editing(database, silent, now_ms) as records:
        for site, record in records.items():
            if record.seeing_ms and record.due_ms and record.due_ms < before_ms:
                if site not in retired:
                    notices.append(_silence_notice(site, record, record.seeing_ms, now_ms))
                record.seeing_ms = None
    return notices


def broker_notice(problem: str, since_ms: int) -> Notice:
    since = rfc3339(since_ms * 1_000_000)
    text = _text(f"A hub has heard no bridge since {since}: {problem}")
    return Notice(id=message_id("broker_lost", since_ms), event="broker_lost", site=None, time=since, text=text)


def queue(database: sql.Connection, notices: Sequence[Notice], now_ms: int) -> None:
    """Each takes the place of one with its id that has not been tried yet."""
    for notice in notices:
        row, insert = _row(notice, now_ms), schema.insert(database, schema.notices)
        untried = schema.notices.c.tries == 0
        database.execute(insert.values(row).on_conflict_do_update(index_elements=["id"], set_=row, where=untried))


def queue_listed_alarms(database: sql.Connection, arrivals: Sequence[Arrival], now_ms: int) -> None:
    """A gateway whose disk has failed can only name its alarms in its status. The details get a minute to come."""
    for site, status, *_ in arrivals:
        if isinstance(status, Status):
            for alarm_id in status.open_alarms:
                text = _text(f"Alarm at {site}: its gateway lists {alarm_id} as open, and has sent no details")
                notice = Notice(id=message_id(site, alarm_id), event="alarm", site=site, time=status.time, text=text)
                insert = schema.insert(database, schema.notices).values(_row(notice, now_ms + MINUTE_MS))
                database.execute(insert.on_conflict_do_nothing())


def _row(notice: Notice, due_ms: int) -> dict[str, object]:
    return {"id": notice.id, "body": msgspec.json.encode(notice).decode(), "due_ms": due_ms, "tries": 0}


def _was_answered(alarm: Alarm, record: Record, age_ms: int) -> bool:
    """A new hub fetches months of history, which must not wake anyone."""
    status = record.status
    known = status is not None and status.stream == alarm.stream and status.last_seq >= alarm.seq
    return known and status is not None and age_ms > DAY_MS and alarm.alarm_id not in status.open_alarms


def _alarm_notice(site: str, alarm: Alarm) -> Notice:
    text = _text(f"Alarm at {site} ({alarm.cause}), {alarm.time}: {alarm.explanation.summary}")
    brief = msgspec.structs.replace(alarm, site=site, waveform=None)
    return Notice(
        id=message_id(site, alarm.alarm_id), event="alarm", site=site, time=alarm.time, text=text, alarm=brief
    )


def _silence_notice(site: str, record: Record, since_ms: int, now_ms: int) -> Notice:
    since = rfc3339(since_ms * 1_000_000)
    what = "its gateway has not been heard"
    if record.is_fresh(now_ms) and not record.has_data:
        what = "its sensors have sent nothing"
    elif record.online and now_ms - record.status_arrived_ms <= record.stale_ms:
        what = "its gateway's clock or link has run late"
    text = _text(f"{site} is not being watched: {what} since {since}")
    return Notice(id=message_id(site, "silence", since_ms), event="silence", site=site, time=since, text=text)


def _text(words: str) -> str:
    # Chat services show `text`, and read <...> in it as a link or a call to everyone.
    return html.escape(words, quote=False)
