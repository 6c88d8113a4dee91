"""Asks gateways for what is missing, no faster than they will answer or the hub can take it."""

import sqlalchemy as sql

from edge_agent.remote.messages import audit_stream
from edge_agent.service.uplink import MAX_RESEND_A_MINUTE, Resend
from spanward.archive import schema
from spanward.archive.filing import decode_record, editing
from spanward.archive.record import SETTLE_MS, Record
from spanward.archive.times import MINUTE_MS

# Half of what a gateway will answer, which leaves the rest for another receiver.
ROUND_MESSAGES = MAX_RESEND_A_MINUTE * SETTLE_MS // MINUTE_MS // 2
ROUND_RANGES = 32
FIRST_RETRY_MS, LAST_RETRY_MS = 15_000, 60 * MINUTE_MS
PATIENCE = 12  # rounds without an answer, which is five hours
# Asked for and not yet here. If a whole fleet answered at once, the broker would drop most of it again.
# With one more round on top, this fits the hub's window and mosquitto's default queue.
MAX_AWAITED = 2500
_AWAITED_HALF_LIFE_MS = 5000
_SITES_AT_ONCE = 200


def retry_delay_ms(tries: int) -> int:
    return min(FIRST_RETRY_MS << min(tries, 20), LAST_RETRY_MS)


class Asker:
    def __init__(self) -> None:
        self._awaited = 0.0
        self._last_ms = 0

    def received(self, messages: int) -> None:
        self._awaited = max(0.0, self._awaited - messages)

    def due(self, database: sql.Connection, now_ms: int) -> list[tuple[str, Resend]]:
        """The requests to publish now, by site. No other hub will make them."""
        self._awaited *= 0.5 ** (max(0, now_ms - self._last_ms) / _AWAITED_HALF_LIFE_MS)
        self._last_ms = now_ms
        requests = []
        with editing(database, self._next_sites(database, now_ms), now_ms) as records:
            for site, record in records.items():
                if record.ask_ms is not None and record.ask_ms <= now_ms:
                    requests += [(site, request) for request in _next_round(record, now_ms)]
        self._awaited += sum(request.last - request.first + 1 for _, request in requests)
        return requests

    def _next_sites(self, database: sql.Connection, now_ms: int) -> list[str]:
        """Those that have waited longest, as far as there is room. Locking more would hold up the other hubs."""
        sites, chosen, room = schema.sites, [], MAX_AWAITED - self._awaited
        query = sql.select(sites.c.site, sites.c.record).where(sites.c.ask_ms <= now_ms).order_by(sites.c.ask_ms)
        for site, text in database.execute(query.limit(_SITES_AT_ONCE)).all():
            if room <= 0:
                break
            chosen.append(site)
            room -= min(decode_record(text).missing, ROUND_MESSAGES)
        return chosen


def _next_round(record: Record, now_ms: int) -> list[Resend]:
    record.ask_ms = now_ms + retry_delay_ms(record.asks)
    record.asks += 1
    in_vain = record.asks > PATIENCE and record.status and record.is_fresh(now_ms) and not record.status.health.backlog
    current = (record.status.stream, audit_stream(record.status.stream)) if record.status else ()
    requests: list[Resend] = []
    room = ROUND_MESSAGES
    for stream in sorted(record.ledgers, key=lambda stream: stream not in current):
        for first, last in record.ledgers[stream].wanted(room, ROUND_RANGES - len(requests)):
            requests.append(Resend(stream, first, last))
            room -= last - first + 1
            # A status says what is left of the current stream. Of one from before a restore, only asking tells.
            if in_vain and stream not in current:
                record.ledgers[stream].give_up(first, last)
    if not record.missing:
        record.ask_ms, record.asks = None, 0
    return requests
