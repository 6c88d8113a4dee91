"""The templates. Every value is escaped, so names and notes stay text."""

import shlex
from pathlib import Path

import jinja2

from spanward.archive import wording
from spanward.archive.condition import fault_words
from spanward.pages import charts
from spanward.pages.bridge import waveforms

STATIC = Path(__file__).parent / "static"

_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader([STATIC.with_name("templates"), STATIC]),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(
    STATES=wording.STATES,
    CAUSES=wording.CAUSES,
    NONE=wording.NONE,
    VIEW_BOX=f"0 0 {charts.WIDTH} {charts.HEIGHT}",
    waveforms=waveforms,
)
_templates.filters.update(
    ago=wording.ago,
    when=wording.when,
    dates=wording.dates,
    duration=wording.duration,
    number=wording.number,
    counted=wording.counted,
    fault=fault_words,
    shell=shlex.quote,
)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)
