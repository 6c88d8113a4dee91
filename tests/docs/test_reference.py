"""The reference names every command, setting and field."""

import re
from pathlib import Path

import msgspec
import pytest

from edge_agent.pipeline import messages, settings
from edge_agent.site import Metrics, Site, Storage, Timing
from edge_agent.status import GroupStatus, Health, NodeStatus, Status
from firmware_bridge.nodes import Node
from spanward.cli import main as cli

TEXT = (Path(__file__).parents[2] / "docs/reference.md").read_text()
NAMED = {name for quoted in re.findall("`([^`\n]+)`", TEXT) for name in quoted.split(".")}
SECTIONS = [settings.Segments, settings.Filter, settings.Predictor, settings.Alarms, Storage, Timing, Metrics]
PARTS = [messages.Fault, messages.ChannelLevels, messages.Mode, messages.Thresholds, GroupStatus, NodeStatus, Health]


@pytest.mark.parametrize("struct", [Site, Node, *SECTIONS, messages.Result, messages.Alarm, Status, *PARTS])
def test_every_field_is_there(struct):
    assert {field.encode_name for field in msgspec.structs.fields(struct)} - NAMED == set()


def test_every_command_is_there():
    assert set(cli.spanward.list_commands(None)) - NAMED == set()
