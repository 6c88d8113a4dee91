"""Checks a message once, on the way in, so that nothing stored can break a batch or a page."""

import re
from typing import Any, NamedTuple, get_args

import msgspec

from edge_agent.pipeline.messages import SCHEMA, Alarm, Result
from edge_agent.remote.messages import Audit
from edge_agent.status import Status
from spanward.archive.times import parse_ms

MAX_MESSAGE_BYTES = 1 << 20
MAX_SEQ = 1 << 53
NAME = re.compile(r"\w[\w.-]{0,63}")
_ID = re.compile(r"[!-~]{1,128}")
Message = Result | Alarm | Audit | Status  # each has a topic, named by its tag
KINDS: dict[str, type[msgspec.Struct]] = {kind.__struct_config__.tag: kind for kind in get_args(Message)}
_decode = msgspec.json.Decoder(Message).decode


class Arrival(NamedTuple):
    site: str
    message: Message
    body: str
    time_ms: int  # by the gateway's clock
    arrived_ms: int  # by ours


def read_message(payload: bytes, arrived_ms: int, site: str | None = None, any_schema: bool = False) -> Arrival:
    """Raises ValueError with the cause. `site` overrules what the message says of itself.

    `any_schema` is for a hub, to which an alarm that it reads in part is worth more than none.
    """
    if len(payload) > MAX_MESSAGE_BYTES:
        raise ValueError(f"it has {len(payload)} bytes, over the limit of {MAX_MESSAGE_BYTES}")
    try:
        message, payload = _decode_any_schema(payload) if any_schema else (_decode(payload), payload)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)[:200]) from None
    if message.schema > SCHEMA and not any_schema:
        raise ValueError(f"it has schema {message.schema}, and this release reads {SCHEMA}; upgrade Spanward")
    site = message.site if site is None else site
    _check(NAME, "site", site)
    time_ms = _check_status(message) if isinstance(message, Status) else _check_numbered(message)
    return Arrival(site, message, payload.decode(), time_ms, arrived_ms)


def _decode_any_schema(payload: bytes) -> tuple[Message, bytes]:
    try:
        return _decode(payload), payload
    except msgspec.ValidationError:
        fields = msgspec.json.decode(payload, type=dict[str, Any])
        kind, schema = KINDS.get(str(fields.get("type"))), fields.get("schema")
        if not (kind and isinstance(schema, int) and schema > SCHEMA):
            raise
    payload = msgspec.json.encode(_set_aside_unread(fields, kind))
    return _decode(payload), payload


def _set_aside_unread(fields: dict[str, Any], kind: type[msgspec.Struct]) -> dict[str, Any]:
    """Puts `unread_` before the name of each optional field whose form has changed."""
    for field in (field for field in msgspec.structs.fields(kind) if field.name in fields):
        try:
            msgspec.convert(fields[field.name], field.type)
        except msgspec.ValidationError:
            if hasattr(field.type, "__struct_fields__") and isinstance(fields[field.name], dict):
                _set_aside_unread(fields[field.name], field.type)
            elif not field.required:
                fields[f"unread_{field.name}"] = fields.pop(field.name)
    return fields


def _check_status(status: Status) -> int:
    _check_place(status.stream, status.last_seq)
    _check_place(status.stream, status.audit_seq)
    for alarm_id in status.open_alarms:
        _check(_ID, "alarm_id", alarm_id)
    times = [status.last_scored, *(group.last_scored for group in status.groups.values())]
    for text in filter(None, times + [node.last_sample for node in status.health.nodes.values()]):
        parse_ms(text)
    return parse_ms(status.time)


def _check_numbered(message: Result | Alarm | Audit) -> int:
    _check(_ID, "id", message.id)
    _check_place(message.stream, message.seq)
    if isinstance(message, Audit):
        return parse_ms(message.time)
    _check(NAME, "group", message.group)
    if isinstance(message, Result):
        return parse_ms(message.start)
    _check(_ID, "alarm_id", message.alarm_id)
    parse_ms(message.since)
    return parse_ms(message.time)


def _check_place(stream: str, seq: int) -> None:
    if stream:
        _check(_ID, "stream", stream)
    if not 0 <= seq <= MAX_SEQ:
        raise ValueError("its seq is out of range")


def _check(pattern: re.Pattern[str], field: str, value: str) -> None:
    if not pattern.fullmatch(value):
        raise ValueError(f"{value[:80]!r} cannot be its {field}")
