"""Posts each queued notice until the webhook has taken it, and tells a watchdog that the hub is alive."""

import http.client
import logging
import ssl
import threading
from collections.abc import Callable
from contextlib import closing
from urllib.parse import urlsplit, urlunsplit

import sqlalchemy as sql

from firmware_bridge.errors import InputError
from spanward.archive.schema import calls, cause, notices
from spanward.archive.times import MINUTE_MS, now_ms
from spanward.hub.lines import ROUTE_KEY_LENGTH
from spanward.hub.metrics import HubMetrics
from spanward.hub.settings import HubSettings, Webhook

log = logging.getLogger(__name__)

TIMEOUT_S = 10
# Another hub takes a notice over after this long, in case the one that claimed it has died.
CLAIM_MS = 2 * MINUTE_MS
FIRST_RETRY_MS, LAST_RETRY_MS = 1000, 5 * MINUTE_MS
STUCK_TRIES, STUCK_MS = 10, 9 * MINUTE_MS  # so many tries take about that long


def call_retry_ms(tries: int) -> int:
    return min(FIRST_RETRY_MS << min(tries, 20), LAST_RETRY_MS)


class Endpoint:
    """Uses http.client, which follows no redirect and no proxy: only the named host is contacted."""

    def __init__(self, settings: Webhook) -> None:
        self._headers = {}
        try:
            self._url = urlsplit(settings.read_url())
            self._tls = ssl.create_default_context(cafile=settings.ca_file)
            token = settings.token_file.read_text("utf-8-sig").strip() if settings.token_file else None
        except (OSError, UnicodeError) as error:
            raise InputError(f"{settings.section}: {error}; check token_file and ca_file") from None
        if token is not None:
            if not (token and token.isascii() and token.isprintable()):
                raise InputError(f"{settings.token_file} is not a token; put it there alone, on one line")
            self._headers["Authorization"] = f"Bearer {token}"
        self.name = f"the {settings.section} at {self._url.hostname}"

    def post(self, notice_id: str, body: str) -> str | None:
        return self._request("POST", body.encode(), {"Content-Type": "application/json", "Idempotency-Key": notice_id})

    def get(self) -> str | None:
        return self._request("GET", None, {})

    def _request(self, method: str, body: bytes | None, headers: dict[str, str]) -> str | None:
        """What went wrong, if anything. It never quotes the URL, which may be a secret."""
        url = self._url
        target = urlunsplit(("", "", url.path or "/", url.query, ""))
        connection = (
            http.client.HTTPSConnection(url.netloc, timeout=TIMEOUT_S, context=self._tls)
            if url.scheme == "https"
            else http.client.HTTPConnection(url.netloc, timeout=TIMEOUT_S)
        )
        try:
            with closing(connection):
                connection.request(method, target, body, self._headers | headers)
                status = connection.getresponse().status
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            return f"failed ({getattr(error, 'strerror', None) or type(error).__name__})"
        return None if 200 <= status < 300 else f"answered {status}"


class Caller:
    def __init__(self, webhook: Webhook, engine: sql.Engine, metrics: HubMetrics) -> None:
        self._endpoint, self._engine, self._metrics = Endpoint(webhook), engine, metrics

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            try:
                if not self.call_next(now_ms()):
                    stopping.wait(0.5)
            except sql.exc.SQLAlchemyError as error:
                log.warning("the webhook waits for the database: %s", cause(error))
                stopping.wait(5)

    def call_next(self, now_ms: int) -> bool:
        """Whether a notice was due."""
        with self._engine.begin() as database:
            due = notices.c.due_ms <= now_ms
            notice = database.execute(notices.select().where(due).order_by(notices.c.due_ms).limit(1)).first()
            if notice is None:
                return False
            update = notices.update().where(notices.c.id == notice.id)
            if not database.execute(update.where(due).values(due_ms=now_ms + CLAIM_MS)).rowcount:
                return True
        problem = self._endpoint.post(notice.id, notice.body)
        self._metrics.webhook_calls.labels("failed" if problem else "delivered").inc()
        if problem:
            log.warning("%s %s; trying again", self._endpoint.name, problem)
        retry_ms = now_ms + call_retry_ms(notice.tries)
        with self._engine.begin() as database:
            database.execute(update.values(due_ms=retry_ms if problem else None, tries=notice.tries + 1))
        return True


class Watchdog:
    """Gets the heartbeat's URL only while the hub could hear an alarm and pass it on."""

    def __init__(self, settings: HubSettings, engine: sql.Engine, is_at_work: Callable[[], bool]) -> None:
        assert settings.heartbeat
        self._endpoint, self._every_s = Endpoint(settings.heartbeat), settings.heartbeat.every_s
        self._queues = [table for table, is_used in ((calls, settings.notify), (notices, settings.webhook)) if is_used]
        self._engine, self._is_at_work = engine, is_at_work

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            is_well = self._is_at_work() and self._calls_get_through()
            if is_well and (problem := self._endpoint.get()):
                log.warning("%s %s", self._endpoint.name, problem)
            stopping.wait(self._every_s if is_well else min(self._every_s, 1))

    def _calls_get_through(self) -> bool:
        try:
            with self._engine.connect() as database:
                for table in self._queues:
                    stuck = (table.c.tries >= STUCK_TRIES) | (table.c.due_ms < now_ms() - STUCK_MS)
                    if table is calls:  # a route works if it has reached one of its recipients
                        other = calls.alias()
                        routes = (sql.func.substr(each.c.route, 1, ROUTE_KEY_LENGTH) for each in (calls, other))
                        reached = (other.c.sent > 0) & (other.c.tries == 0) & (other.c.route != calls.c.route)
                        stuck &= ~sql.exists().where(
                            other.c.notice == calls.c.notice, next(routes) == next(routes), reached
                        )
                    if database.scalar(sql.select(sql.exists().where(table.c.due_ms.is_not(None), stuck))):
                        return False
        except sql.exc.SQLAlchemyError:
            return False
        return True
