"""The files that travel with commands, kept in the database so that any hub can carry a transfer on."""

from collections.abc import Iterator

import sqlalchemy as sql

from spanward.archive import schema
from spanward.archive.schema import chunks

_ROWS_AT_ONCE = 64


def add_chunk(database: sql.Connection, command_id: str, offset: int, data: bytes) -> None:
    """Chunks may come in any order, twice, or overlap: a gateway cuts them to suit its connection."""
    row = {"command": command_id, "start": offset, "stop": offset + len(data), "data": data}
    database.execute(schema.insert(database, chunks).on_conflict_do_nothing(), row)


def unbroken_to(database: sql.Connection, command_id: str, offset: int) -> int:
    """How far the file runs without a hole, given that it is whole up to `offset`."""
    query = sql.select(chunks.c.start, chunks.c.stop).where(chunks.c.command == command_id, chunks.c.stop > offset)
    for start, stop in database.execute(query.order_by(chunks.c.stop)):
        offset = stop if start <= offset else offset
    return offset


def read_from(database: sql.Connection, command_id: str, offset: int = 0) -> Iterator[bytes]:
    """The file from `offset` to its first hole, in pieces."""
    while True:
        query = sql.select(chunks).where(chunks.c.command == command_id, chunks.c.stop > offset)
        before = offset
        for row in database.execute(query.order_by(chunks.c.stop).limit(_ROWS_AT_ONCE)).all():
            if row.start <= offset:
                yield row.data[offset - row.start :]
                offset = row.stop
        if offset == before:
            return


def remove(database: sql.Connection, command_id: str) -> None:
    database.execute(chunks.delete().where(chunks.c.command == command_id))
