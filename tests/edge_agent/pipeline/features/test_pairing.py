"""Which mode of one set is which of another."""

import numpy as np
import pytest

from edge_agent.pipeline.features.pairing import pair

HZ = np.array([3.8, 4.9, 11.3, 14.3, 15.0, 29.0])


def paired(before_hz, after_hz, mac=None):
    mac = np.ones((len(before_hz), len(after_hz))) if mac is None else mac
    dampings = np.full(len(before_hz), 0.02), np.full(len(after_hz), 0.02)
    return dict(np.transpose(pair(np.array(before_hz), np.array(after_hz), mac, *dampings)).tolist())


@pytest.mark.parametrize("factor", [0.5, 0.55, 0.8, 0.9, 0.95, 0.97, 1, 1.05, 1.25])
def test_one_channel_follows_modes_that_move_together(factor):
    assert paired(HZ, factor * HZ) == {at: at for at in range(6)}


def test_one_mode_may_fall_far_while_the_next_takes_its_place():
    assert paired(HZ, HZ * [0.62, 0.78, 1, 0.99, 1, 1], 0.05 + 0.93 * np.eye(6)) == {at: at for at in range(6)}


@pytest.mark.parametrize(("top", "found"), [(0.85, [0, 1, 2, 3]), (1, [0, 2, 3])])
def test_a_faint_pole_is_a_fallen_mode_only_if_a_sure_one_has_fallen_too(top, found):
    hz, damping = np.array([2, 3.8, 14, 29]), np.full(4, 0.02)
    doubts = {"penalty": np.diag([0, 5, 0, 0]), "far_penalty": np.diag([0, 9, 0, 0])}
    before, after = pair(hz, hz * [0.99, 0.75, 1, top], 0.05 + 0.93 * np.eye(4), damping, damping, **doubts)
    assert before.tolist() == after.tolist() == found


def test_a_close_pair_of_like_shape_keeps_its_order():
    assert paired([5, 14.7, 15.2, 30], [5, 14.3, 14.7, 30]) == {0: 0, 1: 1, 2: 2, 3: 3}


@pytest.mark.parametrize("gap", [1.03, 1.04, 1.05])
def test_like_neighbours_that_fall_by_their_gap_keep_their_order(gap):
    assert paired([5, 15, 15 * gap, 30], [5, 15 / gap, 15, 30]) == {0: 0, 1: 1, 2: 2, 3: 3}


@pytest.mark.parametrize("hz", [2.3, 2.45, 2.6])
def test_a_mode_may_fall_past_a_far_one_of_like_shape_that_stays(hz):
    assert paired([2.85, 3.9, 11, 15], [hz, 2.85, 11, 15]) == {0: 1, 1: 0, 2: 2, 3: 3}


def test_a_mode_sooner_falls_by_itself_than_rises():
    assert paired([5, 10, 20], [5, 9.2, 10.7, 20]) == {0: 0, 1: 1, 2: 3}


def test_unlike_shapes_may_pass_each_other():
    assert paired([10, 10.4], [9.5, 10], 1.01 - np.eye(2)) == {0: 1, 1: 0}


def test_a_mode_that_is_not_there_leaves_its_neighbour_alone():
    assert paired(HZ, np.delete(HZ, 3)) == {0: 0, 1: 1, 2: 2, 4: 3, 5: 4}


@pytest.mark.parametrize(("before", "after"), [([], []), (HZ, []), ([], HZ)])
def test_an_empty_set_gives_no_pairs(before, after):
    assert paired(before, after) == {}


@pytest.mark.parametrize(("between", "found"), [([], True), ([10, 12, 14, 16, 18], False)])
def test_a_break_takes_no_mode_down_past_many_that_stay(between, found):
    hz = np.array([4, 5, *between, 24])
    mac = 0.05 + 0.93 * np.eye(len(hz))
    mac[-1, -1] = 0.85
    pairs = pair(hz, np.r_[3.3, 4, between, 8.2], mac, 0 * hz + 0.02, 0 * hz + 0.02, far_penalty=3 * (mac == 0.85))
    assert (len(hz) - 1 in pairs[0]) == found
