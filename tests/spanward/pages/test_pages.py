import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.pipeline.messages import ChannelLevels, Explanation, Fault, Mode, Thresholds, Waveform
from edge_agent.status import GroupStatus, Health, NodeStatus
from spanward.archive.arrival import read_message
from spanward.archive.reading import Case
from spanward.archive.summary import Summary
from spanward.archive.times import DAY_MS, EVER, HOUR_MS, now_ms
from spanward.pages import bridge, fleet
from spanward.pages.charts import HEIGHT, WIDTH, time_axis, waveform
from spanward.pages.trends import trends
from tests.spanward.made import MARCH_MS, alarm, encode, file, result, stamp, status
from tests.spanward.serving import get

MARKUP = '"><marquee id="x">{{7*7}}'


def trends_of(results):
    points = [Summary.of(each, read_message(encode(each), 0).time_ms) for each in results]
    return trends("all", points, time_axis(points[0].last_ms, points[-1].last_ms), daily=False)


def coordinates(path):
    return [(int(x), int(y)) for x, y in re.findall(r"[ML](-?\d+) (-?\d+)", path)]


def test_a_bridge_page_has_what_the_engineer_asks_for(either):
    now = now_ms()
    node = NodeStatus(stale=False, rate_hz=63.97, battery="low", loss=0.012, rssi_dbm=-71)
    file(either, *(result(seq, time_ms=now - (9 - seq) * HOUR_MS, shift=-2.0, state="alarm") for seq in range(1, 9)))
    file(
        either,
        alarm(9, time_ms=now),
        status(state="alarm", last_seq=9, open_alarms=("a1",), health=Health(nodes={"a": node})),
    )
    page = get(either, "/")
    for words in (
        "Alarm: ash",
        "The first mode fell by 2 %.",
        "spanward ack SITE.yaml a1",
        "Segments scored 8 of 8",
        "lately \N{MINUS SIGN}2.0 % from expected",
        "a: battery low",
        "63.97 Hz 1.2 % low \N{MINUS SIGN}71 dBm",
    ):
        assert words in page.text
    charts = {label.partition(":")[0] for label in page.values("aria-label", "svg")}
    assert {
        "Waveform of a.z",
        "Damage index",
        "Published index (RMSE)",
        "Mode at 4.00\xa0Hz",
        "Against temperature",
    } < charts
    assert {"limit di", "limit di_rmse", "limit watch", "limit alarm"} < set(page.values("class", "path"))


def test_names_and_notes_stay_text(archive):
    now, fault = now_ms(), Fault(MARKUP, MARKUP, "flat", MARKUP)
    why = Explanation(summary=MARKUP, channels=(MARKUP,), faults=(fault,))
    wave = Waveform(stamp(now), 64, {MARKUP: [0.0, 1.0]})
    health = Health(nodes={MARKUP: NodeStatus(battery=MARKUP)}, warnings=(MARKUP,), links={MARKUP: MARKUP})
    file(
        archive,
        result(1, time_ms=now, di=None, reason=MARKUP, outside=MARKUP, model=MARKUP, faults=(fault,)),
        alarm(2, time_ms=now, alarm_id='"><marquee>', explanation=why, waveform=wave),
        alarm(3, "acknowledged", time_ms=now, by=MARKUP, note=MARKUP),
        status(health=health, groups={MARKUP: GroupStatus(state="watch", faults=(fault,))}, version=MARKUP),
        status("elm"),
    )
    for path in "/", "/bridge/ash", f"/?find={MARKUP}":
        page = get(archive, path)
        assert MARKUP in page.text
        assert "marquee" not in dict(page.elements)


def test_a_long_period_is_drawn_by_day_with_the_same_totals(archive, monkeypatch):
    file(archive, *(result(seq, di=float(seq % 24)) for seq in range(1, 73)))
    archive.recorded = True
    each = bridge.past(archive, "ash", EVER, 0)
    monkeypatch.setattr(bridge, "MOST_DOTS", 71)
    daily = bridge.past(archive, "ash", EVER, 0)
    assert [len(coordinates(past.trends[0].indices[0].dots)) for past in (each, daily)] == [72, 3]
    assert daily.trends[0].indices[0].description == each.trends[0].indices[0].description
    assert daily.totals == each.totals


def test_charts_are_sent_again_only_when_they_would_differ(archive, monkeypatch):
    monkeypatch.setattr("spanward.pages.server.now_ms", lambda: MARCH_MS + DAY_MS)
    file(archive, result(1))
    (edition,) = get(archive, "/bridge/ash").values("data-edition")
    assert "Evidence of change" not in get(archive, f"/bridge/ash?have={edition}").text
    file(archive, result(2))
    assert "Segments scored 2 of 2" in get(archive, f"/bridge/ash?have={edition}").text


def test_a_large_fleet_starts_with_the_neediest_and_the_rest_can_be_found(archive):
    count, low = fleet.FIRST_ROWS + 5, Health(nodes={"a": NodeStatus(stale=False, battery="low")})
    file(archive, *(status(f"b{n:03}", interval_s=3600) for n in range(count - 2)))
    file(archive, status("yew", health=low, interval_s=3600), status("zed", state="watch", interval_s=3600))

    def listed(query):
        links = get(archive, f"/?{query}").values("href", "a")
        return [link.removeprefix("/bridge/") for link in links if link.startswith("/bridge/")]

    assert listed("")[:3] == ["zed", "yew", "b000"]
    assert [len(listed(query)) for query in ("", "all", "state=normal")] == [fleet.FIRST_ROWS, count, count - 1]
    assert [listed(query) for query in ("find=+B102", "find=battery", "find=oak")] == [["b102"], ["yew"], []]
    assert f"Showing {fleet.FIRST_ROWS} of {count} bridges" in get(archive, "/").text


def test_a_dot_at_the_threshold_lies_on_its_line():
    for largest in 6.0, 6000.0:
        chart = trends_of([result(seq, evidence=value) for seq, value in enumerate([3.0, 5.0, largest], 1)]).evidence
        levels = [y for _, y in coordinates(chart.dots)]
        assert [coordinates(limit.path)[0][1] for limit in chart.limits] == levels[:2]
        assert levels[0] > levels[1] > levels[2]
        assert chart.y.logarithmic == (largest > 100)


def test_a_mode_is_one_chart_across_baselines():
    names = [(4.0, 9.0), (4.0, 9.0), (4.05, 12.0), (4.05, 12.0)]
    results = [result(seq, modes=tuple(Mode(hz, hz, 0.01, 0.0) for hz in each)) for seq, each in enumerate(names, 1)]
    assert [len(coordinates(mode.in_time.dots)) for mode in trends_of(results).modes] == [4, 2, 2]


def test_a_waveform_is_not_drawn_across_a_gap():
    assert re.findall("[ML]", waveform("a.z", [0.0, 1.0, None, -1.0, 0.5], 64, 1.0).line) == list("MLML")


@pytest.mark.parametrize(
    ("days", "labels"),
    [
        (0.1, ["1 Mar", "00:30", "01:00", "01:30", "02:00"]),
        (100, ["Mar", "Apr", "May", "Jun"]),
        (1096, ["2025", "2026", "2027"]),
    ],
)
def test_time_is_marked_in_round_steps(days, labels):
    assert [tick.label for tick in time_axis(MARCH_MS, MARCH_MS + round(days * DAY_MS)).ticks] == labels


finite = st.floats(allow_nan=False, allow_infinity=False)
numbers = st.none() | finite


@given(st.lists(st.tuples(numbers, numbers, numbers, finite), min_size=1, max_size=4))
def test_any_numbers_are_drawn_inside_their_charts(rows):
    results = [
        result(
            seq,
            di=a,
            evidence=b,
            temperature=c,
            thresholds=Thresholds(b, c, a, d),
            channels={"a.z": ChannelLevels(a, b)},
            modes=(Mode(d, a, b, c),),
        )
        for seq, (a, b, c, d) in enumerate(rows, 1)
    ]
    drawn = trends_of(results)
    waves = bridge.waveforms(Case(alarm(1, waveform=Waveform("", rows[0][3], {"a.z": [row[0] for row in rows]}))))
    modes = [chart for mode in drawn.modes for chart in mode[:2]]
    for chart in filter(None, [drawn.evidence, *drawn.indices, *drawn.conditions, *modes, *waves]):
        points = coordinates(chart.dots + chart.line)
        assert points
        assert all(0 <= x <= WIDTH and 0 <= y <= HEIGHT for x, y in points)
        assert len(chart.y.ticks) <= 10
