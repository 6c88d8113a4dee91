"""Never green when blind."""

import pytest

from edge_agent.status import GroupStatus, Health, NodeStatus
from spanward.archive.condition import conditions
from spanward.archive.times import DAY_MS, EVER, HOUR_MS, MINUTE_MS
from spanward.pages.bridge import totals_of
from spanward.pages.fleet import moving_together, recent_shifts
from tests.spanward.made import MARCH_MS, alarm, file, result, stamp, status

NOW = MARCH_MS + 10 * DAY_MS


def only(archive, now=NOW):
    (condition,) = conditions(archive, now)
    return condition


def scored(time_ms):
    return GroupStatus(state="normal", last_scored=stamp(time_ms))


def test_normal_lasts_for_three_missed_statuses(archive):
    file(archive, status(time_ms=NOW), at_ms=NOW)
    assert only(archive, NOW + 3 * MINUTE_MS).state == "normal"
    late = only(archive, NOW + 3 * MINUTE_MS + 1)
    assert (late.state, late.meaning) == ("no_data", "The gateway has been silent for 3 min.")


@pytest.mark.parametrize(
    ("message", "state", "words"),
    [
        (result(1, time_ms=NOW), "no_data", "sent no status"),
        (status(time_ms=NOW - HOUR_MS), "no_data", "60 min old"),
        (status(time_ms=NOW, last_scored=None), "no_data", "not scored anything"),
        (status(time_ms=NOW, last_scored=stamp(NOW - 4 * DAY_MS)), "no_data", "nothing for 4 days"),
        (status(time_ms=NOW, groups={"east": GroupStatus(state="no_data")}), "no_data", "no usable data"),
        (status(time_ms=NOW, groups={"east": scored(NOW), "west": scored(MARCH_MS)}), "no_data", "west for 10 days"),
        (status(time_ms=NOW, health=Health(nodes={"a": NodeStatus(stale=True)})), "sensor_fault", "faulty or missing"),
        (status(time_ms=NOW, open_alarms=("a1",)), "alarm", "waiting to be acknowledged"),
    ],
)
def test_what_is_not_normal_whatever_the_gateway_calls_it(archive, message, state, words):
    file(archive, message, at_ms=NOW)
    assert only(archive).state == state
    assert words in only(archive).meaning


def test_a_status_from_the_future_goes_stale_like_any_other(archive):
    file(archive, status(time_ms=NOW + 900 * DAY_MS), at_ms=NOW)
    assert only(archive, NOW + 4 * MINUTE_MS).state == "no_data"


def test_a_last_will_counts_though_it_is_dated_earlier_and_filed_first(archive):
    file(archive, status(time_ms=NOW - DAY_MS, online=False, state="no_data"), at_ms=NOW)
    file(archive, status(time_ms=NOW - 5), at_ms=NOW - 5)
    assert only(archive).state == "no_data"
    file(archive, status(time_ms=NOW + 5), at_ms=NOW + 5)
    assert only(archive, NOW + 5).state == "normal"


def test_an_alarm_outlasts_its_gateway_and_says_that_it_is_silent(archive):
    will = status(time_ms=NOW - DAY_MS, online=False, state="no_data")
    file(archive, status(time_ms=NOW, state="alarm"), will, at_ms=NOW)
    late = only(archive, NOW + 3 * HOUR_MS)
    assert (late.state, late.notes) == ("alarm", ["The gateway is offline; it was last heard 3 h ago"])


@pytest.mark.parametrize(("last", "state"), [("normal", "no_data"), ("alarm", "alarm")])
def test_a_stopped_gateway_is_known_by_its_farewell_alone(archive, last, state):
    file(archive, result(1, time_ms=NOW, state=last), status(time_ms=NOW, online=False, state="no_data"), at_ms=NOW)
    assert only(archive).state == state
    late = only(archive, NOW + 3 * HOUR_MS)
    assert (late.last_scored_ms, late.notes) == (NOW, ["The gateway is offline; it was last heard 3 h ago"])


def test_an_alarm_shows_before_the_next_status_and_closes_when_acknowledged(either):
    file(either, status(time_ms=NOW), alarm(1), at_ms=NOW)
    assert (only(either).state, only(either).open_alarms) == ("alarm", ["a1"])
    file(either, alarm(2, "acknowledged"), status(time_ms=NOW, last_seq=2), at_ms=NOW)
    assert (only(either).state, only(either).open_alarms) == ("normal", [])


def test_an_alarm_that_a_new_store_has_lost_is_remarked_on(archive):
    file(archive, alarm(1), status(time_ms=NOW, stream="restored"), at_ms=NOW)
    (note,) = only(archive).notes
    assert note.startswith("The alarm of 1 Mar 2024, 00:00 UTC was never acknowledged")


def test_a_drive_by_survey_is_remarked_on_and_is_no_gap_in_the_watch(archive):
    file(archive, *(result(seq) for seq in range(1, 242)), status(time_ms=NOW, last_seq=241), at_ms=NOW)
    survey = result(1, time_ms=NOW - 4 * DAY_MS, id="d1", stream="d", group="driveby-forward", state="watch")
    file(archive, survey, at_ms=NOW)
    assert (only(archive).state, only(archive).notes) == ("normal", ["driveby-forward: watch, 4 days ago"])
    totals = totals_of(archive, "ash", EVER, NOW)
    assert (totals.days_watched, totals.longest_gap_ms) == (11, 0)
    assert (totals.last_state, totals.worst_state) == ("normal", "watch")


def test_the_fleet_is_sorted_by_need_without_the_retired(archive):
    states = {"a": "normal", "b": "learning", "c": "watch", "d": "alarm", "f": "normal", "gone": "alarm"}
    file(archive, *(status(site, NOW, state) for site, state in states.items()), at_ms=NOW)
    file(archive, status("e", NOW - HOUR_MS), result(1, "f", evidence=2.5), at_ms=NOW)
    archive.retired = ["gone"]
    assert [condition.site for condition in conditions(archive, NOW)] == list("decbfa")


@pytest.mark.parametrize(
    ("shifts", "moved"),
    [
        ([1.5] * 4 + [0.1] * 5 + [-2], 4),
        ([-2, -2] + [0] * 3, 0),
        ([1] * 5 + [-1] * 4, 0),
        ([1] * 3 + [0] * 30, 0),
    ],
    ids=["frost", "two bridges", "scatter", "a few of many"],
)
def test_bridges_that_move_together_are_pointed_out(archive, shifts, moved):
    file(archive, *(result(1, f"b{n}", NOW, shift) for n, shift in enumerate(shifts)))
    file(archive, *(result(2, f"b{n}", NOW - 3 * DAY_MS, 9.0) for n in range(len(shifts))))
    together = moving_together(recent_shifts(archive, NOW // DAY_MS))
    assert (len(together.sites) if together else 0) == moved
