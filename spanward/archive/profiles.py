"""Each site's newest profile, and when a hub was last at work."""

from typing import NamedTuple

import msgspec
import sqlalchemy as sql

from edge_agent.profile import Profile
from spanward.archive import schema
from spanward.archive.arrival import MAX_MESSAGE_BYTES, NAME

HEARTBEAT_MS = 10_000
BREAK_MS = 6 * HEARTBEAT_MS  # with no heartbeat, before a hub counts as away
decode_profile = msgspec.json.Decoder(Profile).decode


class Heartbeat(NamedTuple):
    running_ms: int | None = None
    connected_ms: int | None = None  # to its broker
    resumed_ms: int | None = None  # when it was connected again after a break


def read_profile(payload: bytes, site: str | None = None) -> Profile:
    """Raises ValueError with the cause. `site` overrules what the message says of itself."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise ValueError(f"it has {len(payload)} bytes, over the limit of {MAX_MESSAGE_BYTES}")
    try:
        profile = decode_profile(payload)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)[:200]) from None
    profile = msgspec.structs.replace(profile, site=site or profile.site)
    if not (NAME.fullmatch(profile.site) and 1 <= profile.max_unscored_h <= 8760):
        raise ValueError("its site or its max_unscored_h is not one that a site file could have")
    return profile


def file_profile(database: sql.Connection, profile: Profile) -> None:
    position = profile.position
    row = {
        "max_unscored_h": profile.max_unscored_h,
        "latitude": position.latitude if position else None,
        "longitude": position.longitude if position else None,
        "body": msgspec.json.encode(profile).decode(),
    }
    insert = schema.insert(database, schema.profiles).values(site=profile.site, **row)
    database.execute(insert.on_conflict_do_update(index_elements=["site"], set_=row))


def read_heartbeat(database: sql.Connection) -> Heartbeat:
    times = {row.name: row.time_ms for row in database.execute(sql.select(schema.heartbeats))}
    return Heartbeat(*map(times.get, Heartbeat._fields))


def file_heartbeat(database: sql.Connection, now_ms: int, connected: bool) -> None:
    """Lets the pages tell a silent gateway from a hub that does not listen."""
    names = ["connected_ms", "running_ms"] if connected else ["running_ms"]
    if connected and now_ms - (read_heartbeat(database).connected_ms or 0) > BREAK_MS:
        names.insert(1, "resumed_ms")
    for name in names:
        insert = schema.insert(database, schema.heartbeats).values(name=name, time_ms=now_ms)
        database.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"time_ms": now_ms}))
