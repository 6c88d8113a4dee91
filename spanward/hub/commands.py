"""Signs commands and queues them in the database, from where any running hub sends them. Also reads them back."""

import hashlib
import io
import secrets
import tempfile
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, NamedTuple

import msgspec
import sqlalchemy as sql

from edge_agent.admin.copies import new_folder
from edge_agent.pipeline.messages import Alarm, Explanation
from edge_agent.remote.messages import (
    MAX_CHUNK_BYTES,
    MAX_COMMAND_BYTES,
    MAX_EXPORT_BYTES,
    MAX_MODEL_BYTES,
    Attachment,
    Command,
    Order,
)
from edge_agent.remote.signing import read_key, sign
from edge_agent.site import MB
from firmware_bridge.errors import InputError
from firmware_bridge.samples import parse_rfc3339
from spanward.archive import attachments
from spanward.archive.reading import Archive
from spanward.archive.record import Record
from spanward.archive.schema import commands, storable
from spanward.archive.times import DAY_MS, now_ms, parse_ms

LIFETIME_MS = 7 * DAY_MS
_MAX_SEGMENT_BYTES = 256 * MB


class Issued(NamedTuple):
    """A command, and what has become of it."""

    id: str
    site: str
    action: str  # acknowledge, sensor_swap, model_install, model_rollback, rebaseline, works or export
    subject: str  # the alarm, the node, the works, or the result whose segment is fetched
    by: str
    note: str
    issued_ms: int
    expires_ms: int
    state: Literal["queued", "done", "refused", "expired"]
    detail: str  # the gateway's answer, or what the command waits for


class Commander:
    """Each method returns once its command is queued, or raises InputError with the remedy."""

    def __init__(
        self, engine: sql.Engine, key_file: Path | None, expected: Collection[str] = (), lifetime_ms: int = LIFETIME_MS
    ) -> None:
        self._engine, self._archive = engine, Archive(engine)
        self._key_file, self._expected, self._lifetime_ms = key_file, expected, lifetime_ms

    def acknowledge(self, site: str, alarm_id: str, by: str, note: str) -> Issued:
        status, case = self.record(site).status, self._archive.case(site, alarm_id)
        lost: Alarm | None = None
        if case and status and alarm_id not in status.open_alarms:
            brief = Explanation(summary=case.first.explanation.summary)
            lost = msgspec.structs.replace(case.first, explanation=brief, waveform=None)
        return self.send(site, Order("acknowledge", by, note, alarm_id, lost_alarm=lost))

    def open_alarms(self, site: str | None = None) -> list[tuple[str, str]]:
        """Site and id of each alarm that can be acknowledged."""
        statuses = {name: record.status for name, record in self._archive.records(site).items()}
        listed = [(name, id_) for name, status in statuses.items() if status for id_ in status.open_alarms]
        return sorted({*listed, *((name, id_) for name, id_, *_ in self._archive.unanswered(site))})

    def install_model(
        self, site: str, files: Mapping[str, bytes], by: str, note: str, keep_recording: bool = False
    ) -> Issued:
        if (size := sum(map(len, files.values()))) > MAX_MODEL_BYTES:
            remedy = "install it on the gateway itself"
            raise InputError(f"the model has {size // MB} MB, over the limit of {MAX_MODEL_BYTES // MB} MB; {remedy}")
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as packed:
            for name, content in files.items():
                packed.writestr(name, content)
        content = buffer.getvalue()
        model = Attachment(len(content), hashlib.sha256(content).hexdigest())
        return self.send(site, Order("model_install", by, note, keep_recording=keep_recording, model=model), content)

    def fetch_segment(self, site: str, result_id: str, by: str, note: str = "") -> Issued:
        if (result := self._archive.result(site, result_id)) is None:
            raise InputError(f"{site} has no result {result_id!r}; give the `id` of a result that the hub holds")
        first_ns, last_ns = (max(parse_rfc3339(time), 0) for time in (result.start, result.end))
        order = Order("export", by, note, result.group, content="segment", first_ns=first_ns, last_ns=last_ns)
        return self.send(site, order, subject=result_id)

    def send(self, site: str, order: Order, attachment: bytes = b"", subject: str | None = None) -> Issued:
        if self._key_file is None:
            raise InputError("the hub file has no signing_key_file; make a key with `spanward key new`, and name it")
        record, now = self.record(site), now_ms()
        status = record.status
        command = Command(
            site=site,
            stream=status.stream if status else "",
            nonce=secrets.token_hex(8),
            issued_ms=now,
            expires_ms=now + self._lifetime_ms,
            clock_ahead_ms=max(parse_ms(status.time) - record.status_arrived_ms, 0) if status else 0,
            order=msgspec.Raw(msgspec.json.encode(order)),
        )
        signed = sign(command, read_key(self._key_file))
        if len(payload := msgspec.json.encode(signed)) > MAX_COMMAND_BYTES:
            raise InputError(f"the command has {len(payload)} bytes, over {MAX_COMMAND_BYTES}; shorten its note")
        subject = order.subject if subject is None else subject
        subject, by, note = map(storable, (subject, order.by, order.note))
        issued = Issued(signed.id, site, order.action, subject, by, note, now, command.expires_ms, "queued", "")
        with self._engine.begin() as database:
            database.execute(commands.insert(), issued._asdict() | {"payload": payload.decode(), "due_ms": now})
            for offset in range(0, len(attachment), MAX_CHUNK_BYTES):
                attachments.add_chunk(database, issued.id, offset, attachment[offset : offset + MAX_CHUNK_BYTES])
        return issued

    def record(self, site: str) -> Record:
        """Raises InputError for a name that the hub does not know."""
        if (record := self._archive.records(site).get(site)) is None and site not in self._expected:
            raise InputError(f"the hub has never heard of {site!r}; check the name, or list it under `expected`")
        return record or Record()


def issued_commands(engine: sql.Engine, site: str | None = None, limit: int | None = None) -> list[Issued]:
    """Newest first."""
    return _select(engine, sql.true() if site is None else commands.c.site == site, limit)


def issued_command(engine: sql.Engine, command_id: str) -> Issued:
    if not (found := _select(engine, commands.c.id == command_id, 1)):
        raise InputError(f"there is no command {command_id!r}; `spanward commands HUB.yaml` lists them")
    return found[0]


def unpack_export(engine: sql.Engine, command_id: str, out: Path) -> None:
    """Into a new folder, as `spanward export` would have written it on the gateway."""
    with new_folder(out) as draft, tempfile.TemporaryFile(dir=draft.parent) as file:
        _write_export(engine, command_id, file)
        with _unzipping(file, 2 * MAX_EXPORT_BYTES) as packed:
            packed.extractall(draft)


def fetched_segment(engine: sql.Engine, command_id: str) -> tuple[str, bytes]:
    """A file name, and an NPZ recording. Where a gap has split the segment, a ZIP file of several."""
    buffer = io.BytesIO()
    _write_export(engine, command_id, buffer)
    with _unzipping(buffer, _MAX_SEGMENT_BYTES) as packed:
        if len(members := packed.infolist()) == 1:
            return f"segment-{command_id}.npz", packed.read(members[0])
    return f"segment-{command_id}.zip", buffer.getvalue()


def _select(engine: sql.Engine, condition: sql.ColumnElement[bool], limit: int | None) -> list[Issued]:
    query = sql.select(*(commands.c[name] for name in Issued._fields)).where(condition)
    with engine.connect() as database:
        return [Issued(*row) for row in database.execute(query.order_by(commands.c.issued_ms.desc()).limit(limit))]


def _write_export(engine: sql.Engine, command_id: str, out: IO[bytes]) -> None:
    """The ZIP file that an export has brought."""
    issued = issued_command(engine, command_id)
    if (issued.action, issued.state) != ("export", "done"):
        raise InputError(f"command {command_id} is {issued.state} and has brought no file. {issued.detail}".strip())
    with engine.connect() as database:
        out.writelines(attachments.read_from(database, command_id))
    if not out.tell():
        raise InputError(f"command {command_id} has no file. {issued.detail}")


@contextmanager
def _unzipping(file: IO[bytes], most_bytes: int) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as packed:
            if sum(member.file_size for member in packed.infolist()) > most_bytes:
                raise zipfile.BadZipFile(f"it would take over {most_bytes // MB} MB")
            yield packed
    except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise InputError(f"the export cannot be unpacked ({error}); ask for it again") from None
