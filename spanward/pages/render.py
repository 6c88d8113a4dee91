"""The templates, with what the live pages and the report add to them."""

import hashlib
import secrets
import shlex
from functools import partial
from urllib.parse import quote, urlencode

import flask
from flask_wtf.csrf import generate_csrf

from spanward.archive.summary import governing_peak
from spanward.pages import asking, notes
from spanward.pages.bridge import alarm_waveforms
from spanward.pages.passage import expected_hz
from spanward.pages.templating import STATIC, templates

# Their address changes with their content, so a browser may keep them for ever.
_CONTENT = b"".join(path.read_bytes() for path in sorted(STATIC.rglob("*.*")))
ASSETS = f"/static/{hashlib.sha256(_CONTENT).hexdigest()[:8]}"


def _here(**changes: object) -> str:
    """This page's address, with these parts of its query changed. None takes one out."""
    asked = flask.request.args.to_dict() | {"have": None} | changes
    query = urlencode({name: value for name, value in asked.items() if value is not None}, safe=":,")
    return f"{quote(flask.request.path)}?{query}".rstrip("?")


templates.globals.update(
    ASSETS=ASSETS,
    NOTE_KINDS=notes.KINDS,
    alarm_waveforms=alarm_waveforms,
    csrf_token=generate_csrf,
    once_token=partial(secrets.token_hex, 8),
    here=_here,
)
templates.filters.update(peak=governing_peak, expected_hz=expected_hz, query=asking.query, shell=shlex.join)


def render(template: str, **values: object) -> str:
    return templates.get_template(template).render({"outcome": None} | values)
