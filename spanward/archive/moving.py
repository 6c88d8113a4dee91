"""Copies a hub's SQLite database into PostgreSQL."""

from pathlib import Path

import sqlalchemy as sql

from firmware_bridge.errors import InputError
from spanward.archive import schema


def move_to_postgresql(path: Path, url: str) -> dict[str, int]:
    """Returns the count of rows by table. It is one transaction, and nothing is removed from the SQLite file."""
    source, target = schema.open_archive(path), schema.open_archive(url, create=True)
    try:
        with source.connect() as old, target.begin() as new:
            old.exec_driver_sql("BEGIN")  # one view of all the tables
            new.execute(sql.text(f"LOCK TABLE {schema.sites.name}"))
            if new.scalar(sql.select(sql.func.count()).select_from(schema.sites)):
                raise InputError(f"{url} already holds a fleet; name an empty database, and start no hub on it yet")
            return {table.name: _copy(table, old, new) for table in schema.tables.sorted_tables}
    except sql.exc.SQLAlchemyError as error:
        raise OSError(f"nothing was moved: {schema.cause(error)}") from None
    finally:
        source.dispose()
        target.dispose()


def _copy(table: sql.Table, old: sql.Connection, new: sql.Connection) -> int:
    new.execute(table.delete())
    count = 0
    for rows in old.execution_options(yield_per=1000).execute(table.select()).mappings().partitions():
        # With RETURNING, SQLAlchemy sends them in one statement.
        count += len(new.execute(table.insert().returning(sql.literal_column("1")), [dict(row) for row in rows]).all())
    return count
