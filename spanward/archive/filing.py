"""Writes to the archive. Any number of hubs may do so at once: each takes its locks in sorted order."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sql

from edge_agent.pipeline.messages import Alarm, Result
from edge_agent.remote.messages import Audit
from spanward.archive import schema
from spanward.archive.arrival import Arrival
from spanward.archive.record import Record
from spanward.archive.summary import Summary
from spanward.archive.times import DAY_MS

BATCH = 2000  # the most messages for one call of file_messages
_Key = tuple[str, str]  # site and id
_TABLES: dict[type[Result | Alarm | Audit], sql.Table] = {
    Result: schema.results,
    Alarm: schema.alarms,
    Audit: schema.audit,
}
decode_record = msgspec.json.Decoder(Record).decode
decode_day = msgspec.json.Decoder(dict[str, Summary]).decode


class Filed(NamedTuple):
    new: list[Arrival]  # the numbered messages that were not repeats
    records: dict[str, Record]  # of their sites


def file_messages(database: sql.Connection, arrivals: Sequence[Arrival]) -> Filed:
    """Stores them in the caller's transaction."""
    if not arrivals:
        return Filed([], {})
    with editing(database, (arrival.site for arrival in arrivals), arrivals[0].arrived_ms) as records:
        for arrival in arrivals:
            records[arrival.site].note(arrival)
        results, alarms, audit = (_insert_new(database, kind, arrivals, records) for kind in _TABLES)
        _add_to_days(database, list(results.values()))
        _number(database, results, records)
    return Filed([*results.values(), *alarms.values(), *audit.values()], records)


def _number(database: sql.Connection, results: dict[_Key, Arrival], records: dict[str, Record]) -> None:
    """Under the site's lock, so the numbers are in the order of the commits, and a reader can miss none."""
    rows = []
    for site, id_ in sorted(results, key=lambda key: results[key].time_ms):
        records[site].results += 1
        rows.append({"site": site, "number": records[site].results, "id": id_})
    _upsert(database, schema.filings, rows, changing=["id"], returning=["number"])


@contextmanager
def editing(database: sql.Connection, sites: Iterable[str], now_ms: int) -> Iterator[dict[str, Record]]:
    """The sites' records, made if need be, locked until the commit and saved on leaving."""
    blank = _json(Record(seeing_ms=now_ms))
    rows = [{"site": site, "record": blank} for site in sorted(set(sites))]
    locked = _upsert(database, schema.sites, rows, changing=["site"], returning=["site", "record"])
    records = {site: decode_record(text) for site, text in locked}
    yield records
    saved = [
        {"site": site, "record": _json(record), "ask_ms": record.ask_ms, "due_ms": record.due_ms}
        for site, record in records.items()
    ]
    _upsert(database, schema.sites, saved, changing=["record", "ask_ms", "due_ms"], returning=["site"])


def _insert_new(
    database: sql.Connection,
    kind: type[Result | Alarm | Audit],
    arrivals: Sequence[Arrival],
    records: dict[str, Record],
) -> dict[_Key, Arrival]:
    """Two gateways with one name give the same ids to different results. The later is kept under `id.stream`."""
    table = _TABLES[kind]
    keyed = [((each.site, each.message.id), each.message, each) for each in arrivals if isinstance(each.message, kind)]
    added = _insert(database, table, {key: each for key, _, each in reversed(keyed)})
    shared = {site for site, record in records.items() if record.has_had_several_streams}
    others = [
        (key, message, each) for key, message, each in keyed if each.site in shared and added.get(key) is not each
    ]
    held = _bodies(database, table, [key for key, _, _ in others])
    rivals = {
        (site, f"{id_}.{message.stream}"): each
        for (site, id_), message, each in others
        if held[site, id_] != each.body
        and _is_rival(message, held[site, id_], records[site].has_twins(each.arrived_ms))
    }
    return added | _insert(database, table, rivals)


def _is_rival(message: Result | Alarm | Audit, held_body: str, has_twins: bool) -> bool:
    """A restored gateway may send the same message again in a new stream, which is only a repeat."""
    held = msgspec.json.decode(held_body, type=type(message))
    if not message.stream or held.stream in ("", message.stream) or isinstance(message, Audit):
        return False
    if isinstance(message, Alarm) and message.event != "raised":
        return False
    return has_twins or msgspec.structs.replace(message, stream=held.stream, seq=held.seq) != held


def _insert(database: sql.Connection, table: sql.Table, keyed: dict[_Key, Arrival]) -> dict[_Key, Arrival]:
    """Returns those that were not there."""
    if not keyed:
        return {}
    statement = schema.insert(database, table).on_conflict_do_nothing().returning(table.c.site, table.c.id)
    added = database.execute(statement, [_row(id_, keyed[site, id_]) for site, id_ in sorted(keyed)])
    return {(site, id_): keyed[site, id_] for site, id_ in added}


def _bodies(database: sql.Connection, table: sql.Table, keys: list[_Key]) -> dict[_Key, str]:
    bodies: dict[_Key, str] = {}
    for site, of_site in groupby(sorted(keys), key=itemgetter(0)):
        query = sql.select(table.c.id, table.c.body).where(
            table.c.site == site, table.c.id.in_([i for _, i in of_site])
        )
        bodies |= {(site, id_): body for id_, body in database.execute(query)}
    return bodies


def _row(id_: str, arrival: Arrival) -> dict[str, object]:
    row = {"site": arrival.site, "id": id_, "time_ms": arrival.time_ms, "body": arrival.body}
    if isinstance(alarm := arrival.message, Alarm):
        row |= {"alarm_id": alarm.alarm_id, "event": alarm.event, "stream": alarm.stream, "seq": alarm.seq}
    elif isinstance(arrival.message, Audit):
        row["seq"] = arrival.message.seq
    return row


def _add_to_days(database: sql.Connection, results: list[Arrival]) -> None:
    """The caller holds the lock of each site."""
    by_day: dict[tuple[str, int], list[Arrival]] = {}
    for arrival in results:
        by_day.setdefault((arrival.site, arrival.time_ms // DAY_MS), []).append(arrival)
    if not by_day:
        return
    days, keys = schema.days, [f"{site}/{day}" for site, day in by_day]
    query = sql.select(days.c.key, days.c.groups).where(days.c.key.in_(keys))
    stored = {row.key: row.groups for row in database.execute(query)}
    rows = []
    for key, ((site, day), arrivals) in zip(keys, by_day.items(), strict=True):
        groups = decode_day(stored.get(key, "{}"))
        for _, result, _, time_ms, _ in arrivals:
            assert isinstance(result, Result)
            groups.setdefault(result.group, Summary(time_ms, result.state)).add(result, time_ms)
        rows.append({"key": key, "site": site, "day": day, "groups": _json(groups)})
    _upsert(database, days, rows, changing=["groups"], returning=["day"])


def _upsert(
    database: sql.Connection, table: sql.Table, rows: Sequence[Any], changing: list[str], returning: list[str]
) -> Sequence[Any]:
    """With RETURNING, SQLAlchemy sends a thousand rows in one statement."""
    if not rows:
        return []
    insert = schema.insert(database, table)
    changes = {name: insert.excluded[name] for name in changing}
    statement = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
    return database.execute(statement.returning(*(table.c[name] for name in returning)), rows).all()


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
