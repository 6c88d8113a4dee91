"""The templates. Every value is escaped, so names and notes stay text."""

import hashlib
import shlex
from pathlib import Path
from urllib.parse import quote, urlencode

import flask
import jinja2
from flask_wtf.csrf import generate_csrf

from spanward.archive import times, wording
from spanward.archive.summary import governing_peak
from spanward.pages import asking, notes
from spanward.pages.bridge import alarm_waveforms
from spanward.pages.drawing import charts
from spanward.pages.drawing.structure import place_words
from spanward.pages.passage import expected_hz

STATIC = Path(__file__).parent / "static"
# Their address changes with their content, so a browser may keep them for ever.
_CONTENT = b"".join(path.read_bytes() for path in sorted(STATIC.rglob("*.*")))
ASSETS = f"/static/{hashlib.sha256(_CONTENT).hexdigest()[:8]}"


def _here(**changes: object) -> str:
    """This page's address, with these parts of its query changed. None takes one out."""
    asked = flask.request.args.to_dict() | {"have": None} | changes
    query = urlencode({name: value for name, value in asked.items() if value is not None}, safe=":")
    return f"{quote(flask.request.path)}?{query}".rstrip("?")


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader([STATIC.with_name("templates"), STATIC]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    ASSETS=ASSETS,
    STATES=wording.STATES,
    CAUSES=wording.CAUSES,
    NONE=wording.NONE,
    NOTE_KINDS=notes.KINDS,
    VIEW_BOX=f"0 0 {charts.WIDTH} {charts.HEIGHT}",
    alarm_waveforms=alarm_waveforms,
    csrf_token=generate_csrf,
    flashed=flask.get_flashed_messages,
    here=_here,
)
_templates.filters.update(
    {
        name: getattr(wording, name)
        for name in ["ago", "when", "clock", "day", "dates", "duration", "number", "figure", "counted", "sentence"]
    },
    answer=wording.answer_words,
    fault=wording.fault_words,
    place=place_words,
    peak=governing_peak,
    expected_hz=expected_hz,
    iso_day=times.iso_day,
    query=asking.query,
    shell=shlex.join,
)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)
