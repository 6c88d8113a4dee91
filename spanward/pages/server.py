"""The live pages. They only read."""

import codecs
import gc
import gzip
import hmac
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import flask
import sqlalchemy as sql
import waitress
from werkzeug.exceptions import HTTPException
from werkzeug.wrappers import Response

from firmware_bridge.errors import InputError
from firmware_bridge.links.broker import is_loopback
from spanward.archive.arrival import NAME
from spanward.archive.condition import Condition, conditions
from spanward.archive.reading import Archive
from spanward.archive.schema import cause
from spanward.archive.times import DAY_MS, MINUTE_MS, Period, now_ms
from spanward.pages.bridge import cases, past
from spanward.pages.fleet import FIRST_ROWS, matching, moving_together, recent_shifts
from spanward.pages.render import STATIC, render
from spanward.pages.spreadsheets import csv_lines, result_rows

log = logging.getLogger(__name__)

LEAST_PASSWORD = 12
PERIODS = {"1": "Today", "7": "7 days", "30": "30 days", "365": "1 year", "1096": "3 years", "all": "All"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",  # a page from a cache could be green
}


def read_password(host: str, password_file: Path | None) -> bytes | None:
    """Refuses to go beyond this machine without one."""
    if password_file is None:
        if not is_loopback(host):
            raise InputError(f"--host {host} would show the pages to others; add --password-file, or use an SSH tunnel")
        return None
    password = password_file.read_bytes().removeprefix(codecs.BOM_UTF8).strip()
    if len(password) < LEAST_PASSWORD:
        raise InputError(f"{password_file} has {len(password)} characters; use at least {LEAST_PASSWORD}")
    return password


def serve(archive: Archive, host: str, port: int, password: bytes | None, announce: Callable[[str], object]) -> None:
    try:
        server = waitress.create_server(make_app(archive, password), host=host, port=port, max_request_body_size=1024)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot listen on {host}:{port} ({error}); give another --port or --host") from None
    # A name such as localhost may give several sockets.
    port = server.effective_listen[0][1] if hasattr(server, "effective_listen") else server.effective_port
    announce(f"http://{f'[{host}]' if ':' in host else host}:{port}/")
    gc.freeze()  # or each large page sets off searches through every imported module
    server.run()


def make_app(archive: Archive, password: bytes | None = None) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=STATIC)
    pages = _Pages(archive)
    app.add_url_rule("/", view_func=pages.fleet)
    app.add_url_rule("/bridge/<site>", view_func=pages.bridge)
    app.add_url_rule("/bridge/<site>/results.csv", view_func=pages.results)
    app.before_request(lambda: _admit(password))

    @app.after_request
    def finish(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        # A page is fetched anew every few seconds, perhaps over a gateway's mobile link.
        if response.is_sequence and flask.request.accept_encodings["gzip"]:
            response.data, response.content_encoding = gzip.compress(response.data, compresslevel=3), "gzip"
        return response

    @app.errorhandler(sql.exc.SQLAlchemyError)
    @app.errorhandler(InputError)
    def unavailable(error: Exception) -> tuple[str, int]:
        log.warning("%s", cause(error) if isinstance(error, sql.exc.SQLAlchemyError) else error)
        return _problem("The database cannot be read, so nothing is known of any bridge. See the server's log.", 503)

    @app.errorhandler(404)
    def not_found(_: HTTPException) -> tuple[str, int]:
        return _problem("There is no such bridge or page here.", 404)

    return app


def _problem(words: str, code: int) -> tuple[str, int]:
    return render("problem.html", words=words), code


def _admit(password: bytes | None) -> Response | None:
    request = flask.request
    if password is None:
        # A web site can point its own name at 127.0.0.1, and would then be let in.
        with suppress(ValueError):
            if is_loopback(urlsplit(f"//{request.host}").hostname or ""):
                return None
        return Response("Open this at localhost, or start spanward serve with --password-file.\n", 403)
    given = (request.authorization.password if request.authorization else None) or ""
    if hmac.compare_digest(given.encode(), password):
        return None
    challenge = {"WWW-Authenticate": 'Basic realm="Spanward", charset="UTF-8"'}
    return Response("Sign in with any name and the dashboard's password.\n", 401, challenge)


class _Pages:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive

    def fleet(self) -> Response | str:
        archive = self._archive
        archive.catch_up()
        now = now_ms()
        bridges = conditions(archive, now)
        if len(bridges) == 1:
            return flask.redirect(flask.url_for("bridge", site=bridges[0].site))
        shifts = recent_shifts(archive, archive.period(None, now).last_day if archive.recorded else now // DAY_MS)
        asked = flask.request.args
        find, state = asked.get("find", ""), asked.get("state")
        return self._render(
            "fleet.html",
            now,
            bridges=bridges,
            shown=matching(bridges, find, state) if find or state or "all" in asked else bridges[:FIRST_ROWS],
            find=find,
            shifts=shifts,
            together=moving_together(shifts),
        )

    def bridge(self, site: str) -> str:
        archive, condition = self._archive, self._condition(site)
        now, record = now_ms(), condition.record
        choice, period = self._period(site, now)
        # The page polls with this, and is sent the charts again only if they would differ.
        edition = f"{record.filed}.{now // (10 * MINUTE_MS)}"
        return self._render(
            "bridge.html",
            now,
            bridge=condition,
            latest={group: archive.result(site, latest.id) for group, latest in sorted(record.latest.items())},
            open_cases=cases(archive, site, reversed(condition.open_alarms)),
            past=None if flask.request.args.get("have") == edition else past(archive, site, period, now),
            edition=edition,
            periods=PERIODS,
            choice=choice,
        )

    def results(self, site: str) -> Response:
        self._condition(site)
        lines = csv_lines(result_rows(self._archive, [site], self._period(site, now_ms())[1]))
        return Response(lines, mimetype="text/csv", headers={"Content-Disposition": "attachment; filename=results.csv"})

    def _condition(self, site: str) -> Condition:
        self._archive.catch_up()
        found = conditions(self._archive, now_ms(), site) if NAME.fullmatch(site) else []
        return found[0] if found else flask.abort(404)

    def _period(self, site: str, now: int) -> tuple[str, Period]:
        held = self._archive.period(site, now)
        last_day = held.last_day if self._archive.recorded else now // DAY_MS
        extent = self._archive.extent_ms(site)
        is_recent = not self._archive.recorded and extent is not None and abs(now - extent[1]) < 30 * DAY_MS
        choice = flask.request.args.get("days", "30" if is_recent else "all")
        if choice not in PERIODS:
            flask.abort(404)
        return choice, held if choice == "all" else Period(last_day - int(choice) + 1, last_day)

    def _render(self, template: str, now: int, **values: object) -> str:
        archive = self._archive
        return render(template, now_ms=now, recorded=archive.recorded, **values)
