"""Which pole of a segment is which mode of the baseline."""

from dataclasses import replace

import numpy as np
import pytest

from edge_agent.pipeline.features.modes import Habits, ModeSet, match, observe
from edge_agent.pipeline.features.poles import Poles, find_poles
from edge_agent.pipeline.features.vibration import vibration_of
from edge_agent.pipeline.layout import Layout
from tests.edge_agent.pipeline.bridge import SITE, model, passages
from trainer.baseline.passes import segments

BENDING, TORSION = np.array([[0, 0, 0.6, 0, 0, 0.8], [0, 0, -0.7, 0, 0, 0.7]])


def matched(*found, heard=6, error=0.003):
    """The frequency that bending at 17 Hz is given, of these frequencies and shapes."""
    hz, shapes = (np.array(part) for part in zip(*found, strict=True))
    modes = ModeSet(np.array([17.0]), BENDING[None], np.zeros((1, 6)), np.zeros(1, bool), np.ones(1, bool))
    poles, every = (
        Poles(hz, 0 * hz + 0.05, 0 * hz + error, 0 * hz + 0.1, shapes * (np.arange(6) < heard) + 0j),
        np.arange(6) < heard,
    )
    return hz[match(poles, Layout.of(SITE, "all"), modes, every, every)[1]].tolist()


@pytest.mark.parametrize("hz", [16.0, 13.5, 11.6])
def test_a_fallen_mode_is_followed_and_not_swapped_for_torsion(hz):
    assert matched((hz, BENDING), (20.5, TORSION)) == [hz]


def test_a_node_out_of_phase_excuses_a_near_pole_and_not_a_far_one():
    assert matched((17.3, TORSION)) == [17.3]
    assert matched((21.0, TORSION)) == []


def test_a_segment_is_fitted_with_the_memory_that_the_baseline_was():
    ((_, segment),) = segments(SITE, [passages(10)[0].events()])
    modes, every = model().groups["all"].baseline.senses.modes, np.ones(6, bool)
    seen = observe(
        vibration_of(segment), Layout.of(SITE, "all"), replace(modes, ringing_samples=7), every, every
    ).frequency_hz
    found = find_poles(vibration_of(segment), 7).frequency_hz
    assert np.isfinite(seen).any() and np.isin(seen[np.isfinite(seen)], found).all()


def test_with_one_node_a_clear_pole_is_followed_far_and_a_near_one_is_preferred():
    assert matched((12.0, BENDING), (16.0, BENDING), heard=3) == [16.0]
    assert matched((12.0, BENDING), heard=3) == [12.0]


def test_a_vague_pole_is_taken_near_by_and_not_far_away():
    assert matched((17.3, BENDING), error=0.015) == [17.3]
    assert matched((14.0, BENDING), error=0.015) == []


def on_one_channel(*found):
    """The same for a mode that is usually the strongest, of these frequencies, errors and amplitudes."""
    hz, error, amplitude = np.transpose(found)
    habits, heard = Habits(*np.array([[0.04], [0.004], [1], [0.95]])), np.arange(6) == 2
    modes = ModeSet(np.array([15.0]), 1.0 * heard[None], np.zeros((1, 6)), ~heard[2:3], heard[2:3], habits=habits)
    poles = Poles(hz, 0 * hz + 0.04, error, amplitude, np.outer(hz > 0, heard) + 0j)
    return hz[match(poles, Layout.of(SITE, "all"), modes, heard, heard)[1]].tolist()


def test_one_channel_follows_the_strong_pole_past_a_faint_one_at_its_old_place():
    assert on_one_channel((8.3, 0.002, 1), (13.2, 0.012, 0.03), (15.1, 0.009, 0.03)) == [8.3]


def test_a_mode_that_shows_too_vaguely_is_not_sought_elsewhere():
    assert on_one_channel((11.8, 0.012, 0.5), (15.2, 0.022, 1), (20.0, 0.007, 0.7)) == []


def test_a_sharp_pole_at_its_place_is_preferred_to_a_stronger_rhythm():
    assert on_one_channel((12.5, 0.003, 1), (15.02, 0.002, 0.05)) == [15.02]


@pytest.mark.parametrize(
    ("lowest_rad", "hz", "alias", "expected_hz"),
    [
        (0.15, [2.44, 11.0], False, [2.44, 2.44]),
        (0.15, [2.75, 11.0], False, [None, 2.75]),
        (0.0, [2.44, 11.0], False, [2.44, None]),
        (0.15, [2.44, 13.3], False, [2.44, None]),
        (0.15, [2.75, 13.3], False, [2.75, None]),
        (0.15, [2.6, 12.0], True, [2.6, None]),
    ],
    ids=["hidden", "alone", "merely not seen", "on a sound bridge", "in frost", "in frost, with an alias"],
)
def test_a_mode_that_falls_on_to_its_neighbour_shares_that_pole(lowest_rad, hz, alias, expected_hz):
    def between(rad):
        return np.cos(rad) * np.eye(6)[0] + np.sin(rad) * np.eye(6)[2]

    habits, every = Habits(*np.array([[0.015], [0.003], [0.5], [0.98]]).repeat(3, axis=1)), np.ones(6, bool)
    shapes = np.array([between(0), between(0.55), np.eye(6)[5]])
    hz, may_alias = np.array(hz), np.array([False, False, alias])
    modes = ModeSet(np.array([2.5, 3.6, 13.4]), shapes, np.zeros((3, 6)), may_alias, every[:3], habits=habits)
    poles = Poles(hz, 0 * hz + 0.015, 0 * hz + 0.002, 0 * hz + 1, np.array([between(lowest_rad), shapes[2]]) + 0j)
    found, at = match(poles, Layout.of(SITE, "all"), modes, every, every)
    assert list(map(dict(zip(found, hz[at], strict=True)).get, range(3))) == [*expected_hz, hz[1]]


@pytest.mark.parametrize("fallen_hz", [2.17, 2.0])
@pytest.mark.parametrize(("upper_rad", "found"), [(0.6, 2), (1.3, 1)], ids=["like", "unlike"])
def test_a_mode_that_falls_past_the_lowest_may_take_on_its_shape(upper_rad, found, fallen_hz):
    def between(rad):
        return np.cos(rad) * np.eye(6)[0] + np.sin(rad) * np.eye(6)[2]

    habits, every = Habits(*np.array([[0.015], [0.003], [0.5], [0.6]]).repeat(2, axis=1)), np.ones(6, bool)
    shapes, hz = np.array([between(0), between(upper_rad)]), np.array([fallen_hz, 2.43])
    modes = ModeSet(np.array([2.41, 3.2]), shapes, np.zeros((2, 6)), ~every[:2], every[:2], habits=habits)
    poles = Poles(hz, 0 * hz + 0.015, 0 * hz + 0.003, np.array([0.4, 1]), np.array([between(-0.15), between(0)]) + 0j)
    assert hz[match(poles, Layout.of(SITE, "all"), modes, every, every)[1]].tolist() == [2.43, fallen_hz][:found]
