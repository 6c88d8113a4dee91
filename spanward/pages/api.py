"""The data behind the pages as JSON and CSV, and its OpenAPI description. One table of addresses gives both."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial, wraps
from importlib.metadata import version
from itertools import chain, islice
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import flask
import msgspec
import numpy as np
from werkzeug.wrappers import Response

from edge_agent.pipeline.messages import Result, Waveform
from edge_agent.profile import Profile
from edge_agent.status import Status
from firmware_bridge.errors import InputError
from spanward.archive.schema import archive_name
from spanward.archive.times import DAY_MS, EVER, Window, iso_day, moment, now_ms, parse_ms
from spanward.archive.wording import STATES, sentence
from spanward.pages import asking, tables
from spanward.pages.bridge import past
from spanward.pages.drawing.signals import Samples
from spanward.pages.fleet import matching, positions, present_shifts
from spanward.pages.notes import Note, notes_in
from spanward.pages.totals import totals_of

api = flask.Blueprint("api", __name__, url_prefix="/api")

MOST_ROWS = 10_000
_PARAMETERS = {
    "site": "The bridge's name.",
    "result_id": "The id of a result.",
    "days": "So many days up to today, or all. By default 30, or all where no result is that recent.",
    "from": "The first day, as 2025-03-01, or a time, as 2025-03-01T06:00. In UTC, and in place of days.",
    "to": "The last day, which is included, or a time, which is not.",
    "find": "Words in the bridge's name, state or remarks.",
    "state": "Only the bridges in this state, such as no_data.",
    "limit": f"At most so many rows, up to {MOST_ROWS:,}, in the order of their arrival. The Link header leads on.",
    "after": "The cursor from a Link header.",
}
_PERIOD = "days", "from", "to"


class Address(NamedTuple):
    path: str  # without .json or .csv
    kind: type
    answer: Callable[..., Any]  # its docstring is the summary
    query: tuple[str, ...] = ()
    formats: tuple[str, ...] = ("json", "csv")
    is_table: bool = True


def _fleet() -> Iterable[tables.FleetRow]:
    """Every bridge as it stands now, the neediest first."""
    source, asked = asking.source(), flask.request.args
    fleet, shifts = asking.fleet(), present_shifts(source, now_ms())
    if (state := asked.get("state")) and state not in {*STATES, *(bridge.state for bridge in fleet)}:
        flask.abort(400, f"state is {state[:40]!r}. Use one of {', '.join(STATES)}.")
    bridges = matching(fleet, asked.get("find", ""), asked.get("state") or None, shifts)
    places = positions(source, bridges)
    return [tables.fleet_row(each, shifts.get(each.site), places.get(each.site)) for each in bridges]


def _window(site: str) -> Window:
    return asking.window(site)[1]


def _totals(site: str) -> Iterable[tables.TotalsRow]:
    """What a period adds up to, in one row."""
    source, period = asking.source(), _window(site).period
    totals = totals_of(source, site, period, now_ms())
    return [tables.totals_row(totals, len(source.alarm_ids(site, period)))]


def _trends(site: str) -> Iterable[tables.TrendRow]:
    """The dots of every chart. A period of several days with more than 4,000 results has one for each day."""
    return tables.trend_rows(past(asking.source(), site, _window(site), now_ms()))


def _results(site: str) -> Iterable[tables.ResultRow]:
    """A row for each segment, oldest first."""
    source, asked = asking.source(), flask.request.args
    if not {"limit", "after"} & asked.keys():
        return tables.result_rows(source, [site], _window(site))
    limit, cursor = asked.get("limit", "1000"), re.fullmatch(r"(\w+)\.(-?[0-9]{1,18})|", asked.get("after", ""))
    if not (re.fullmatch("[0-9]{1,9}", limit) and 0 < int(limit) <= MOST_ROWS):
        flask.abort(400, f"limit is {limit[:40]!r}. Give a whole number from 1 to {MOST_ROWS}.")
    if not cursor:
        flask.abort(400, f"after is {asked['after'][:40]!r}. Give it as the Link header had it.")
    # Another database's numbers mean nothing here, so its follower starts again.
    name = archive_name(source.engine)
    window = _window(site) if {*_PERIOD} & asked.keys() else Window(EVER.start_ms, EVER.end_ms)
    found = source.filed_after(site, int(cursor[2]) if cursor[1] == name else None, window, int(limit))
    query = urlencode(asked.to_dict() | ({"after": f"{name}.{found[-1][0]}"} if found else {}))
    flask.g.link = f'<{quote(flask.request.path)}?{query}>; rel="next"'
    return [tables.result_row(site, result) for _, result in found]


def _modes(site: str) -> Iterable[tables.ModeRow]:
    """A row for each mode of each segment."""
    return tables.mode_rows(asking.source(), [site], _window(site))


def _strain(site: str) -> Iterable[tables.StrainRow]:
    """A row for each strain gauge of each segment."""
    return tables.strain_rows(asking.source(), [site], _window(site))


def _alarms(site: str) -> Iterable[tables.AlarmRow]:
    """The alarms that stood in the period."""
    return tables.alarm_rows(asking.source(), [site], _window(site).period)


def _notes(site: str) -> Iterable[Note]:
    """The notes on the timeline, with those that were withdrawn."""
    return notes_in(asking.source(), site, _window(site).period)


def _audit(site: str) -> Iterable[tables.AuditRow]:
    """The whole audit trail, oldest first."""
    return tables.audit_rows(asking.source(), site)


def _commands(site: str) -> Iterable[tables.CommandRow]:
    """The hub's commands to this gateway, newest first."""
    return tables.command_rows(asking.source(), site)


def _status(site: str) -> Status:
    """The gateway's last status message. It may be old: fleet.json says how the bridge stands."""
    return asking.bridge(site).record.status or flask.abort(404, "This bridge has sent no status.")


def _profile(site: str) -> Profile:
    """The bridge's geometry and mode shapes, and the least loss that would be found along it."""
    return asking.source().profile(site)


def _result(site: str, result_id: str) -> Result:
    """One result message, with its channels, modes, senses, tilt and places."""
    return asking.result(site, result_id)


def _samples(site: str, result_id: str) -> Waveform:
    """A segment's samples in m/s2, with gravity. The CSV file is a recording that Spanward's commands read."""
    result = asking.result(site, result_id)
    try:
        samples: Samples = asking.source().samples(site, result)
    except InputError as error:
        flask.abort(404, sentence(str(error)))
    return Waveform(
        result.start, samples.rate_hz, {name: each.round(7).tolist() for name, each in samples.channels.items()}
    )


_BRIDGE, _RESULT = "/bridges/{site}", "/bridges/{site}/results/{result_id}"
ADDRESSES = [
    Address("/fleet", tables.FleetRow, _fleet, ("find", "state")),
    Address(f"{_BRIDGE}/totals", tables.TotalsRow, _totals, _PERIOD),
    Address(f"{_BRIDGE}/trends", tables.TrendRow, _trends, _PERIOD),
    Address(f"{_BRIDGE}/results", tables.ResultRow, _results, (*_PERIOD, "limit", "after")),
    Address(f"{_BRIDGE}/modes", tables.ModeRow, _modes, _PERIOD),
    Address(f"{_BRIDGE}/strain", tables.StrainRow, _strain, _PERIOD),
    Address(f"{_BRIDGE}/alarms", tables.AlarmRow, _alarms, _PERIOD),
    Address(f"{_BRIDGE}/notes", Note, _notes, _PERIOD),
    Address(f"{_BRIDGE}/audit", tables.AuditRow, _audit),
    Address(f"{_BRIDGE}/commands", tables.CommandRow, _commands),
    Address(f"{_BRIDGE}/status", Status, _status, formats=("json",), is_table=False),
    Address(f"{_BRIDGE}/profile", Profile, _profile, formats=("json",), is_table=False),
    Address(_RESULT, Result, _result, formats=("json",), is_table=False),
    Address(f"{_RESULT}/samples", Waveform, _samples, is_table=False),
]


@api.get("/openapi.json")
def openapi() -> Response:
    kinds = [list[each.kind] if each.is_table else each.kind for each in ADDRESSES]  # type: ignore[name-defined]
    schemas, components = msgspec.json.schema_components(kinds, ref_template="#/components/schemas/{name}")
    paths = {
        f"/api{address.path}.{suffix}": {"get": _operation(address, suffix, schema)}
        for address, schema in zip(ADDRESSES, schemas, strict=True)
        for suffix in address.formats
    }
    described = {
        "openapi": "3.1.0",
        "info": {"title": "Spanward", "version": version("spanward"), "description": "It only reads. Times are UTC."},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"account": {"type": "http", "scheme": "basic"}}},
        "security": [{"account": []}, {}],
    }
    return Response(msgspec.json.encode(described), mimetype="application/json")


def _operation(address: Address, suffix: str, schema: dict[str, Any]) -> dict[str, Any]:
    places = dict.fromkeys(re.findall(r"{(\w+)}", address.path), "path") | dict.fromkeys(address.query, "query")
    text = {"type": "string"}
    content = {"application/json": {"schema": schema}} if suffix == "json" else {"text/csv": {"schema": text}}
    problem = {"application/json": {"schema": {"type": "object", "properties": {"problem": text}}}}
    return {
        "operationId": f"{address.answer.__name__.lstrip('_')}_{suffix}",
        "summary": address.answer.__doc__,
        "parameters": [
            {"name": name, "in": place, "required": place == "path", "description": _PARAMETERS[name], "schema": text}
            for name, place in places.items()
        ],
        "responses": {
            "200": {"description": "The data.", "content": content},
            "401": {"description": "An account's name and password are needed."},
            "default": {"description": "What went wrong, in words.", "content": problem},
        },
    }


def _answer(address: Address, suffix: str, **named: str) -> Response:
    if unknown := sorted(flask.request.args.keys() - {*address.query}):
        flask.abort(
            400, f"{unknown[0][:40]!r} is no parameter of this address. It takes {', '.join(address.query) or 'none'}."
        )
    if "site" in named:
        asking.bridge(named["site"])
    found = address.answer(**named)
    headers = {"Link": flask.g.link} if "link" in flask.g else {}
    if suffix == "json":
        body = _json_array(found) if address.is_table else msgspec.json.encode(found)
        return Response(body, headers=headers, mimetype="application/json")
    lines = tables.table_lines(address.kind, found) if address.is_table else tables.csv_lines(_sample_rows(found))
    response = Response(_in_pieces(lines), headers=headers, mimetype="text/csv")
    response.headers.set("Content-Disposition", "attachment", filename=_file_name(address, **named))
    return response


def _file_name(address: Address, site: str = "", result_id: str = "") -> str:
    if result_id:
        when = f"{moment(parse_ms(asking.result(site, result_id).start)):%Y-%m-%dT%H%M%S}"
    else:
        days = _window(site).period if "days" in address.query else [now_ms() // DAY_MS]
        when = "-to-".join(dict.fromkeys(map(iso_day, days)))
    return f"{site}-{address.path.rpartition('/')[2]}-{when}.csv".lstrip("-")


def _sample_rows(wave: Waveform) -> Iterator[list[object]]:
    yield ["time", *(f"{name} (m/s2)" for name in wave.channels)]
    start_s = parse_ms(wave.start) / 1000
    for at, row in enumerate(zip(*wave.channels.values(), strict=True)):
        yield [round(start_s + at / wave.rate_hz, 6), *(None if np.isnan(value) else value for value in row)]


def _json_array(rows: Iterable[object]) -> Iterator[str]:
    items = ("," * bool(at) + msgspec.json.encode(row).decode() for at, row in enumerate(rows))
    return _in_pieces(chain("[", items, "]"))


def _in_pieces(texts: Iterator[str]) -> Iterator[str]:
    """A write for each row would cost more than the row."""
    while piece := "".join(islice(texts, 500)):
        yield piece


for _address in ADDRESSES:
    for _suffix in _address.formats:
        _rule = re.sub(r"{(\w+)}", r"<\1>", f"{_address.path}.{_suffix}")
        _name = f"{_address.answer.__name__}_{_suffix}"
        api.add_url_rule(_rule, _name, wraps(_answer)(partial(_answer, _address, _suffix)))
