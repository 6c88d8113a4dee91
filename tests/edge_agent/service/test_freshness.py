"""Never green when blind."""

import msgspec
import pytest

from edge_agent.pipeline.messages import Fault
from edge_agent.pipeline.pipeline import GroupView
from edge_agent.service.freshness import Freshness
from edge_agent.site import Site
from firmware_bridge.links.health import NodeHealth, SourceHealth
from firmware_bridge.samples import NS_PER_S
from tests.edge_agent.gateway import SITE, START_S


def node(heard_s_ago=1, age_s=1, packet_s=1):
    return NodeHealth(heard_s_ago=heard_s_ago, end_ns=(START_S - age_s) * NS_PER_S, packet_s=packet_s)


@pytest.mark.parametrize(
    ("verdict", "north", "south", "state", "stale"),
    [
        ("normal", node(), node(), "normal", []),
        ("normal", node(), node(age_s=300), "normal", []),
        ("normal", node(100, 100, packet_s=120), node(100, 100, packet_s=120), "normal", []),
        ("normal", node(age_s=START_S - 5), node(age_s=START_S - 5), "normal", []),  # time since the node started
        ("normal", node(), node(70, 70), "sensor_fault", ["south"]),
        ("normal", node(), node(age_s=3600), "sensor_fault", ["south"]),
        ("learning", node(), None, "sensor_fault", ["south"]),
        ("normal", node(70, 70), node(70, 70), "no_data", ["north", "south"]),
        ("normal", node(age_s=86400), node(age_s=86400), "no_data", ["north", "south"]),  # a backlog
        ("normal", node(age_s=200), node(age_s=200), "no_data", []),
        ("watch", None, None, "no_data", ["north", "south"]),
        ("alarm", None, None, "alarm", ["north", "south"]),
    ],
)
def test_the_state_follows_the_age_of_the_samples(verdict, north, south, state, stale):
    nodes = {name: health for name, health in {"north": north, "south": south}.items() if health}
    sources = [SourceHealth("other", True, "ok"), SourceHealth("broker", True, "ok", nodes=nodes)]
    freshness = Freshness(msgspec.convert(SITE, Site), sources, {}, START_S * NS_PER_S, {})
    group = freshness.group("all", GroupView(verdict, (), None, (), None, (), (), True, {}))
    assert group.state == state
    assert [fault.node for fault in group.faults] == stale
    assert [name for name in SITE["nodes"] if freshness.node(name).stale] == stale


@pytest.mark.parametrize(
    ("verdict", "gaps", "south", "state", "silent"),
    [
        ("sensor_fault", [("north", None), ("south", "south.z")], node(), "no_data", True),
        ("sensor_fault", [("north", "x"), ("north", "y")], node(70, 70), "no_data", True),
        ("alarm", [("north", None), ("south", "south.z")], node(), "alarm", True),
        ("sensor_fault", [("north", "x"), ("south", "south.z")], node(), "sensor_fault", False),
        ("sensor_fault", [("north", None)], node(), "sensor_fault", False),
    ],
)
def test_a_group_whose_channels_all_lack_values_has_no_data(verdict, gaps, south, state, silent):
    site = msgspec.convert(SITE | {"nodes": SITE["nodes"] | {"north": {"channels": ["x", "y"]}}}, Site)
    sources = [SourceHealth("broker", True, "ok", nodes={"north": node(), "south": south})]
    faults = tuple(Fault(*gap, "gap", "no samples arrive") for gap in gaps)
    view = GroupView(verdict, faults, None, (), None, (), (), True, {})
    group = Freshness(site, sources, {}, START_S * NS_PER_S, {}).group("all", view)
    assert (group.state, group.silent) == (state, silent)
    assert {f.detail for f in group.faults if f.node == "north"} == {"its packets arrive, but hold no usable values"}
