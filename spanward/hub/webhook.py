"""Posts each queued notice until the webhook has taken it."""

import http.client
import logging
import ssl
import threading
from contextlib import closing
from urllib.parse import urlsplit, urlunsplit

import sqlalchemy as sql

from firmware_bridge.errors import InputError
from spanward.archive.schema import cause, notices
from spanward.archive.times import MINUTE_MS, now_ms
from spanward.hub.metrics import Metrics
from spanward.hub.settings import Webhook

log = logging.getLogger(__name__)

TIMEOUT_S = 10
# Another hub takes a notice over after this long, in case the one that claimed it has died.
CLAIM_MS = 2 * MINUTE_MS
FIRST_RETRY_MS, LAST_RETRY_MS = 1000, 5 * MINUTE_MS


class Caller:
    """Uses http.client, which follows no redirect and no proxy: only the named host is contacted."""

    def __init__(self, webhook: Webhook, engine: sql.Engine, metrics: Metrics) -> None:
        self._engine, self._metrics = engine, metrics
        self._headers = {"Content-Type": "application/json"}
        try:
            self._url = urlsplit(webhook.read_url())
            self._tls = ssl.create_default_context(cafile=webhook.ca_file)
            token = webhook.token_file.read_text("utf-8-sig").strip() if webhook.token_file else None
        except (OSError, UnicodeError) as error:
            raise InputError(f"webhook: {error}; check url_file, token_file and ca_file") from None
        if token is not None:
            if not (token and token.isascii() and token.isprintable()):
                raise InputError(f"{webhook.token_file} is not a token; put it there alone, on one line")
            self._headers["Authorization"] = f"Bearer {token}"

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
        problem = self._post(notice.id, notice.body)
        self._metrics.webhook_calls.labels("failed" if problem else "delivered").inc()
        if problem:
            log.warning("the webhook at %s %s; trying again", self._url.hostname, problem)
        retry_ms = now_ms + min(FIRST_RETRY_MS * 2 ** min(notice.tries, 20), LAST_RETRY_MS)
        with self._engine.begin() as database:
            database.execute(update.values(due_ms=retry_ms if problem else None, tries=notice.tries + 1))
        return True

    def _post(self, notice_id: str, body: str) -> str | None:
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
                connection.request("POST", target, body.encode(), self._headers | {"Idempotency-Key": notice_id})
                status = connection.getresponse().status
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            return f"failed ({getattr(error, 'strerror', None) or type(error).__name__})"
        return None if 200 <= status < 300 else f"answered {status}"
