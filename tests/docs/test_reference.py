"""The reference names every command, setting and field in its own table, and none that is not there."""

import re
from pathlib import Path

import msgspec
import pytest
from msgspec import inspect

from edge_agent.pipeline.messages import Alarm, Result
from edge_agent.site import Site
from edge_agent.status import Status
from firmware_bridge.nodes import Node
from spanward.cli import main as cli

TEXT = (Path(__file__).parents[2] / "docs/reference.md").read_text()
ENVELOPE = {"schema", "site"}  # of every message, and told once above their tables


def table(*headings):
    """The rows of the tables under these headings, as lists of cells."""
    sections = [re.search(rf"^#+ {heading}\n(.*?)^#", TEXT, re.MULTILINE | re.DOTALL)[1] for heading in headings]
    return [line.strip("|").split("|") for text in sections for line in text.splitlines() if line.startswith("| ")]


def quoted(cell):
    return set(re.findall("`([^`]+)`", cell))


def fields(kind):
    """By name, the fields of a struct, or of the structs that an optional value, a list or a mapping holds."""
    if isinstance(kind, inspect.StructType):
        return {field.encode_name: field.type for field in kind.fields}
    inner = [*getattr(kind, "types", ()), getattr(kind, "item_type", None), getattr(kind, "value_type", None)]
    return {name: field for one in inner if one for name, field in fields(one).items()}


def keys(struct, opened):
    """Its fields, with the sections named in `opened` spelt out as `section.key`."""
    own = fields(inspect.type_info(struct))
    plain = {name: kind for name, kind in own.items() if name not in opened}
    return plain | {f"{name}.{key}": kind for name in opened & own.keys() for key, kind in fields(own[name]).items()}


def first_column(rows):
    named = {name for row in rows for name in quoted(row[0])}
    return named, {name.partition(".")[0] for name in named if "." in name}


def test_the_settings_are_those_of_the_site_file():
    named, opened = first_column(table("Site file", "Storage", "Timing"))
    assert named == keys(Site, opened).keys()
    # Only sections with a table or a page of their own may be left unopened.
    unopened = {name for name, kind in keys(Site, opened).items() if fields(kind)}
    assert unopened == {"nodes", "slow", "sources", "uplink", "baseline.leave_out", "works", "strain"}


def test_the_settings_of_a_node_are_there():
    assert first_column(table("Nodes"))[0] == {field.encode_name for field in msgspec.structs.fields(Node)}


@pytest.mark.parametrize(("heading", "message"), [("result", Result), ("alarm", Alarm), ("status", Status)])
def test_each_field_of_a_message_has_a_row_that_names_its_parts(heading, message):
    rows = table(heading)
    named, opened = first_column(rows)
    expected = keys(message, opened)
    assert named == expected.keys() - ENVELOPE
    told = {name: quoted(row[1]) for row in rows for name in quoted(row[0])}
    untold = {name: missing for name in named if (missing := fields(expected[name]).keys() - told[name])}
    assert untold == {}


def test_the_commands_are_those_of_the_command_line():
    assert {name for row in table("Commands") for name in quoted(row[1])} == set(cli.spanward.list_commands(None))
