"""Notes on a bridge's timeline, such as a tamping or a flood."""

import secrets
from datetime import date

import msgspec
import sqlalchemy as sql

from firmware_bridge.errors import InputError
from spanward.archive.schema import notes, storable
from spanward.archive.times import EVER, Period, day_number, iso_time, now_ms
from spanward.pages.sources.source import Source

KINDS = "tamping", "inspection", "flood", "works", "other"
MOST_LETTERS = 2000


class Note(msgspec.Struct, frozen=True):
    """What happened at a bridge on some days, as a person noted it."""

    site: str
    id: str
    first_day: date
    last_day: date
    kind: str
    text: str
    by: str
    written: str
    withdrawn_by: str | None = None

    @property
    def period(self) -> Period:
        return Period(day_number(self.first_day), day_number(self.last_day))


def notes_in(source: Source, site: str, period: Period) -> list[Note]:
    """In order of time, the withdrawn ones included."""
    if (engine := source.own_database()) is None:
        return []
    overlaps = (notes.c.first_day <= period.last_day) & (notes.c.last_day >= period.first_day)
    query = sql.select(notes.c.body).where(notes.c.site == site, overlaps).order_by(notes.c.first_day, notes.c.id)
    with engine.connect() as database:
        return [msgspec.json.decode(body, type=Note) for body in database.scalars(query)]


def add_note(source: Source, site: str, days: tuple[date, date], kind: str, text: str, by: str) -> None:
    note = Note(site, secrets.token_hex(8), *days, kind, storable(text.strip()), by, iso_time(now_ms()))
    if not EVER.first_day <= note.period.first_day <= note.period.last_day <= EVER.last_day:
        raise InputError(f"the note is from {days[0]} to {days[1]}; give its first day and then its last")
    if kind not in KINDS or not 0 < len(note.text) <= MOST_LETTERS:
        raise InputError(f"a note needs a text of up to {MOST_LETTERS} characters, and one of {', '.join(KINDS)}")
    _write(source, notes.insert().values(id=note.id, site=site, **note.period._asdict()), note)


def withdraw_note(source: Source, site: str, note_id: str, by: str) -> None:
    """It leaves the pages and reports, and stays on record with that name."""
    if not (found := [note for note in notes_in(source, site, EVER) if note.id == note_id and not note.withdrawn_by]):
        raise InputError("there is no such note; someone may have withdrawn it already")
    _write(source, notes.update().where(notes.c.id == note_id), msgspec.structs.replace(found[0], withdrawn_by=by))


def _write(source: Source, statement: sql.Insert | sql.Update, note: Note) -> None:
    with source.writable_database().begin() as database:
        database.execute(statement.values(body=msgspec.json.encode(note).decode()))
