"""Whom the detector blames, on made-up readings."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.detector import Channels, Detector
from edge_agent.pipeline.detection.expectation import Expectation, Scatter
from edge_agent.pipeline.detection.nuisances import allowances
from edge_agent.pipeline.detection.rule import History, Verdict
from edge_agent.pipeline.features.modes import ModeSet, Observation
from edge_agent.pipeline.features.reading import Reading
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.features.timing import Skew
from edge_agent.pipeline.layout import Layout
from firmware_bridge.nodes import Node
from tests.edge_agent.pipeline.bridge import SITE, START_NS, site
from tests.edge_agent.pipeline.detection.test_allowances import LAYOUT, YEAR, at

HZ, SHAPES = np.arange(3.0, 21, 3), np.random.default_rng(0).uniform(0.3, 0.5, (6, 6))
MODES = ModeSet(HZ, SHAPES, 0 * SHAPES, np.zeros(6, bool), np.ones(6, bool))
SIZES = {"modes": 6, "shapes": 36}
SCATTERS = {
    sense: Scatter(np.eye(size), np.eye(size) * 1e-6, np.full(size, 0.002), np.full(size, 4.0))
    for sense, size in SIZES.items()
}
LAST_LOST = np.r_[np.zeros(5), np.nan]
LATE = {"north": Skew(), "south": Skew(1.0, False, 100.0)}
LEVEL = np.tile([0, 0, 9.8], 2)
GAIN = 0.1 * SHAPES * (np.arange(6) == 5)


@dataclass(frozen=True)
class MadeUp(Senses):
    def measure(self, segment, layout, usable, trusted):
        shifts = np.zeros(6) + segment.shifts
        shapes = 0 * shifts[:, None] + np.zeros((6, 6)) + segment.shapes
        readings = {
            sense: Reading(values, np.zeros(len(values)), np.ones(len(values)))
            for sense, values in (("modes", shifts), ("shapes", shapes.ravel()))
        }
        return readings, Observation(HZ * np.exp(shifts), *np.ones((3, 6)), shapes, shapes, segment.skews, 64)


def examine(segments, loaded=True):
    """The findings and levels of these segments, which follow 16 healthy ones."""
    expected = {
        sense: Expectation(np.zeros((10, size)), np.ones((3, size)), np.outer([0, 0.002**2], np.ones(size)))
        for sense, size in SIZES.items()
    }
    detector = Detector(Baseline(MadeUp(MODES), YEAR, expected, SCATTERS, np.r_[np.zeros(5), 40]), LAYOUT, 0.2)
    detector.rule.surprising = lambda residuals: False  # there are no samples in which to look for a wrong rate
    memory, every, found = (detector.first_gravity(), History(), Verdict()), np.ones(6, bool), []
    for given in [{}] * 16 + segments:
        segment = SimpleNamespace(
            **{"t_ns": START_NS, "temperature": 15.0, "shifts": 0, "shapes": 0, "skews": {}, "rest": LEVEL} | given
        )
        finding = detector.examine(segment, at(15.0), segment.rest, Channels(every, every, loaded), memory)
        found.append((finding, memory[2].level))
    return tuple(zip(*found[16:], strict=True))


def kinds(finding):
    return {fault.kind for fault in finding.faults}


def test_a_pole_that_is_taken_for_a_lost_mode_does_not_change_the_shapes():
    stray = {"shifts": 0, "shapes": np.outer(np.arange(6) == 5, [1, -1, 1, -1, 1, -1])}
    findings, levels = examine([{"shifts": LAST_LOST}] * 16 + [stray] * 2 + [{"shifts": LAST_LOST}] * 16)
    assert set(levels) == {"normal"}
    assert not any(finding.judgement.by_sense.get("shapes") for finding in findings[18:])


def test_a_skew_is_named_once_it_repeats():
    findings, _ = examine([{"skews": LATE}, {}, {"skews": LATE}, {"skews": LATE}])
    assert [kinds(finding) for finding in findings] == [set(), set(), set(), {"skew"}]


def test_the_phases_of_modes_that_have_all_moved_far_blame_no_clock():
    findings, levels = examine([{"skews": LATE, "shifts": -0.2}] * 3)
    assert (kinds(findings[-1]), levels[-1]) == (set(), "alarm")


def test_a_gain_is_named_neither_beside_a_skew_nor_beside_a_change_of_the_bridge():
    alone, skewed, cracked = (
        examine([{"shapes": GAIN} | more] * 4)[0][-1] for more in ({}, {"skews": LATE}, {"shifts": -0.03})
    )
    assert (kinds(alone), kinds(skewed), kinds(cracked)) == ({"gain"}, {"skew"}, set())


def test_a_gain_that_begins_with_a_lean_is_the_bridge():
    findings, levels = examine([{"shapes": GAIN, "rest": LEVEL + np.eye(6)[4] * 0.03}] * 6)
    assert ("gain" in set().union(*map(kinds, findings)), levels[-1]) == (False, "alarm")


def test_modes_that_have_all_gone_are_a_measurement_unless_the_load_was_too_faint_to_ring_them():
    findings, levels = examine([{"shifts": np.nan}] * 4)
    assert (findings[-1].measured, levels[-1]) == (True, "alarm")
    findings, levels = examine([{"shifts": np.nan}] * 4, loaded=False)
    assert (findings[-1].measured, levels[-1]) == (False, "normal")


def test_one_of_many_modes_that_has_gone_is_a_watch():
    findings, levels = examine([{"shifts": LAST_LOST[::-1]}] * 4)
    assert (levels[-1], findings[-1].judgement.evidence > 3.4) == ("watch", True)


def test_only_a_lone_node_is_allowed_a_clock_that_is_off():
    lone, alike = Layout.of(site(nodes={"north": Node(SITE.nodes["north"].channels)}), "all"), np.full(6, 0.01)
    senses, scatters = Senses(replace(MODES, shapes=SHAPES[:, :3])), {"modes": SCATTERS["modes"]}
    one, two = (alike @ np.linalg.solve(allowances(scatters, senses, at, 0)["modes"], alike) for at in (lone, LAYOUT))
    assert one < 1 < 100 < two
