"""The rule on made-up residuals, where the right answer is known."""

from dataclasses import replace

import numpy as np
import pytest
from edge_agent.pipeline.detection.averaging import Mean
from edge_agent.pipeline.detection.evidence import chi_square_limit, plain
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from edge_agent.pipeline.detection.baseline import Baseline
from edge_agent.pipeline.detection.conditions import Circumstances, Conditions, Coverage
from edge_agent.pipeline.detection.expectation import Residual, Scatter
from edge_agent.pipeline.detection.rule import History, Rule
from edge_agent.pipeline.features.modes import ModeSet
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from tests.edge_agent.pipeline.bridge import SITE, START_NS

ERROR, WATCH, ALARM = 0.001, 2.4, 4.4
SIZES = {"modes": 4, "predictor": 40, "tilt": 6}


def rule(reach=4.0):
    modes = ModeSet(np.arange(1.0, 5), np.eye(4, 6), np.zeros((4, 6)), np.zeros(4, bool), np.ones(4, bool))
    scatters = {
        sense: Scatter(np.eye(size), np.eye(size) * (ERROR / 4) ** 2, np.full(size, ERROR), np.full(size, reach))
        for sense, size in SIZES.items()
        if sense != "tilt"
    }
    return Rule(Baseline(Senses(modes), scatters=scatters, longest_misses=np.zeros(4)), Layout.of(SITE, "all"))


def evidence(segments, made=None, history=None):
    """Each segment gives some senses' residuals, in standard errors. They follow 16 healthy segments."""
    made, history, found = made or rule(), history or History(), []
    for given_ in [{}] * 16 + segments:
        residuals = {}
        for sense, size in SIZES.items():
            error, none = 1 if sense == "tilt" else ERROR, np.zeros(size)
            residuals[sense] = Residual(none + error * np.array(given_.get(sense, 0)), none + error * 0.7, none, none)
        found.append(made.step(history, residuals).evidence)
    return found[16:]


@given(st.lists(st.floats(0, 1), min_size=4, max_size=4), st.floats(0.1, 300), st.floats(1.01, 3), st.floats(3, 30))
def test_more_of_the_same_change_never_gives_less_evidence(direction, size, more, reach):
    less, greater = (evidence([{"modes": -s * np.array(direction)}] * 9, rule(reach)) for s in (size, size * more))
    assert all(np.minimum(less, 2 * ALARM) <= 1.05 * np.maximum(greater, WATCH))


def test_one_wild_segment_is_nothing_and_two_in_a_row_are_an_alarm():
    wild = {"modes": [-200, 0, 0, 0]}
    assert max(evidence([wild, {}, {}, {}])) < WATCH
    assert evidence([wild, wild])[-1] > ALARM
    clear = {"modes": -2.6}
    assert evidence([clear, clear])[-1] < ALARM < evidence([clear, wild])[-1]


def test_outliers_such_as_the_baseline_had_count_for_little_until_they_last():
    found = evidence([{"modes": [-20, 0, 0, 0]}] * 12, rule(reach=30))
    assert max(found[:3]) < ALARM < found[-1]


def test_a_change_on_a_third_of_the_segments_is_traffic():
    assert max(evidence([{"modes": -4}, {}, {}] * 6)) < ALARM < evidence([{"modes": -4 / 3}] * 16)[-1]


def test_a_fall_is_found_sooner_than_a_pattern_that_no_damage_makes_but_both_are_found():
    fall, odd = (evidence([{"modes": pattern}] * 16)[-1] for pattern in ([-1.5] * 4, [1.5, -1.5, 1.5, -1.5]))
    assert fall > 1.2 * odd
    whole = evidence([{"modes": [50, -50, 50, -50]}] * 2)[-1]
    assert whole > 3 * ALARM


def test_the_predictor_alone_takes_a_gross_change_while_the_modes_show():
    assert max(evidence([{"predictor": 2.5}] * 16)) < WATCH
    assert evidence([{"predictor": 12}] * 2)[-1] > ALARM


def test_one_lost_mode_is_a_watch_unless_the_predictor_has_changed_too_and_all_are_an_alarm():
    one = {"modes": [np.nan, 0, 0, 0]}
    assert WATCH < evidence([one] * 8)[-1] < ALARM < evidence([one | {"predictor": 2.5}] * 8)[-1]
    assert evidence([{"modes": np.nan}] * 2)[-1] > ALARM


def test_a_lean_of_one_node_only_lowers_the_bar_and_not_once_it_is_named():
    lean, slight = {"tilt": [30, 0, 0, 0, 0, 0]}, {"modes": -0.6}
    assert max(evidence([lean] * 16)) < WATCH
    alone, together = (evidence([segment] * 16)[-1] for segment in (slight, slight | lean))
    assert together**2 == pytest.approx(alone**2 + 7)
    assert evidence([slight | lean] * 16, history=History(excused=True))[-1] == pytest.approx(alone)


def test_the_first_segments_after_a_start_are_judged_only_as_a_pair():
    made, history = rule(), History()
    residuals = {sense: Residual(*np.ones((4, size)) * np.array([[0], [1], [0], [0]])) for sense, size in SIZES.items()}
    residuals["modes"] = Residual(*np.ones((4, 4)) * np.array([[-3 * ERROR], [ERROR], [0], [0]]))
    found = [made.step(history, residuals).evidence for _ in range(3)]
    assert (found[0], found[1] < ALARM < found[2]) == (0, True)


def test_a_judgement_holds_plain_numbers_also_when_modes_are_lost():
    made, history = rule(), History()
    residuals = {
        sense: Residual(*np.ones((4, size)) * np.array([[np.nan], [1], [0], [0]])) for sense, size in SIZES.items()
    }
    judgements = [made.step(history, residuals) for _ in range(4)]
    assert {type(share) for share in judgements[-1].by_sense.values()} == {float}


def test_leaving_a_node_out_is_the_distance_of_the_other_features():
    rng = np.random.default_rng(0)
    root, values, node_of = rng.normal(size=(6, 9)), rng.normal(size=6), np.array([0, 1, 0, 1, 1, 0])
    covariance, others = root @ root.T, node_of != 0
    expected = values[others] @ np.linalg.solve(covariance[others][:, others], values[others])
    assert plain(Mean(np.ones(6, bool), values, covariance), node_of, 2).without[0] == pytest.approx(expected)


@pytest.mark.parametrize("freedom", [1, 4, 40, 400])
def test_the_limit_is_scipys(freedom):
    assert chi_square_limit(freedom) == pytest.approx(stats.chi2.ppf(0.99, freedom), rel=0.01)


def test_unseen_weather_excuses_a_common_shift_up_to_its_bound_and_less_beyond():
    unseen = Conditions(Coverage(30, (300,)), None, (), np.zeros((4, 5)))
    now, errors = Circumstances(START_NS, None, {}), np.zeros(3)
    excused = [unseen.unseen_weather(now, np.full(3, shift), errors) for shift in (-0.05, -0.1, -0.15, -0.3)]
    assert excused == pytest.approx([-0.05, -0.1, -0.05, 0])
    assert unseen.unseen_weather(now, np.array([-0.05, -0.05, 0]), errors) == 0
    assert replace(unseen, coverage=Coverage(30, (120,))).unseen_weather(now, np.full(3, -0.05), errors) == 0
