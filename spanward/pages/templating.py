"""The templates, which need no server. Every value is escaped, so names and notes stay text."""

import re
from pathlib import Path

import jinja2
from markupsafe import Markup

from spanward.archive import times, wording
from spanward.pages.drawing import charts
from spanward.pages.drawing.structure import place_words

STATIC = Path(__file__).parent / "static"
_WORDS = "ago", "when", "clock", "day", "dates", "duration", "number", "figure", "counted", "sentence"


def _breakable(name: str) -> Markup:
    """A name may wrap between its words, and within one only if it is very long."""
    return Markup("<wbr>").join(re.findall(r"[^_.-]{1,20}[_.-]{0,3}|[_.-]", name))


templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader([STATIC.with_name("templates"), STATIC]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.globals.update(
    STATES=wording.STATES, CAUSES=wording.CAUSES, NONE=wording.NONE, VIEW_BOX=f"0 0 {charts.WIDTH} {charts.HEIGHT}"
)
templates.filters.update(
    {name: getattr(wording, name) for name in _WORDS},
    answer=wording.answer_words,
    breakable=_breakable,
    fault=wording.fault_words,
    place=place_words,
    iso_day=times.iso_day,
)
