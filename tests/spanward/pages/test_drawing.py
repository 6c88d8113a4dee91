import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.pipeline.description import Description, LeastLoss, ModeShape, NodePosition, SlowGauge
from edge_agent.pipeline.messages import ChannelLevels, Mode, Place, Thresholds, Waveform
from spanward.archive.reading import Case
from spanward.archive.summary import Summary
from spanward.archive.times import DAY_MS, parse_ms
from spanward.pages.bridge import alarm_waveforms
from spanward.pages.drawing.axes import time_axis, value_axis
from spanward.pages.drawing.charts import HEIGHT, WIDTH
from spanward.pages.drawing.fleet_map import View
from spanward.pages.drawing.signals import MOST_POINTS, Samples, spectra, waveforms
from spanward.pages.drawing.structure import structure
from spanward.pages.trends import time_points, trends
from tests.spanward.made import MARCH_MS, alarm, result

finite = st.floats(allow_nan=False, allow_infinity=False)
numbers = st.none() | finite


def trends_of(results, **description):
    summaries = [Summary.of(each, parse_ms(each.start)) for each in results]
    x = time_axis(summaries[0].last_ms, summaries[-1].last_ms)
    points = time_points("ash", summaries, [each.id for each in results], x)
    return trends("all", summaries, points, Description(**description))


def coordinates(chart, kind):
    return [(int(x), int(y)) for x, y in re.findall(r"[ML](-?\d+) (-?\d+)", dict(chart.paths).get(kind, ""))]


def test_a_dot_at_the_threshold_lies_on_its_line():
    for largest in 6.0, 6000.0:
        chart = trends_of([result(seq, evidence=value) for seq, value in enumerate([3.0, 5.0, largest], 1)]).evidence
        levels = [y for _, y in coordinates(chart, "dots")]
        assert [coordinates(chart, f"limit {kind}")[0][1] for kind in ("watch", "alarm")] == levels[:2]
        assert levels[0] > levels[1] > levels[2]
        assert chart.y.logarithmic == (largest > 100)


def test_a_mode_is_one_chart_across_baselines():
    names = [(4.0, 9.0), (4.0, 9.0), (4.05, 12.0), (4.05, 12.0)]
    results = [result(seq, modes=tuple(Mode(hz, hz, 0.01, 0.0) for hz in each)) for seq, each in enumerate(names, 1)]
    assert [len(coordinates(mode.in_time, "dots")) for mode in trends_of(results).modes] == [4, 2, 2]


def test_a_slow_channel_is_trended_with_its_unit_and_limit():
    results = [result(1, slow={"river": 1.5}), result(2), result(3, slow={"river": 2.0})]
    _, river = trends_of(results, slow={"river": SlowGauge("watch", "m", None, 2.5)}).surroundings
    drawn = json.loads(river.data)
    assert (drawn["unit"], drawn["dots"], drawn["limits"][0]["values"]) == ("m", [1.5, None, 2.0], [2.5] * 3)
    assert river.y.high > 2.5


def test_a_waveform_is_not_drawn_across_a_gap():
    (chart,) = waveforms(Samples(64, {"a.z": np.array([0.0, 1.0, np.nan, -1.0, 0.5])}), ["a.z"])
    assert re.findall("[ML]", dict(chart.paths)["line own"]) == list("MLML")


def test_a_long_waveform_keeps_its_peak_and_its_time():
    values = np.zeros(100_001)
    values[64_000] = 5.0
    (chart,) = waveforms(Samples(64, {"a.z": values}), ["a.z"])
    drawn = chart.lines[0].values
    assert len(drawn) <= MOST_POINTS + 2
    assert (drawn.max(), chart.points.xs[drawn.argmax()]) == pytest.approx((5, 1000), rel=1e-3)


def test_a_spectrum_peaks_at_the_tone_and_holds_its_power():
    tone = 9.81 + 0.2 * np.sin(2 * np.pi * 4.0 * np.arange(64 * 60) / 64)
    (chart,) = spectra(Samples(64, {"a.z": tone}), ["a.z"])
    density, hz = chart.lines[0].values, chart.points.xs
    assert hz[density.argmax()] == 4.0
    assert np.sum(density**2) * hz[0] == pytest.approx(0.2**2 / 2, rel=0.01)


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


def test_a_waveforms_axis_always_gives_a_scale():
    for peak in np.geomspace(1e-4, 100, 300):
        labels = [tick.label for tick in value_axis(-peak, peak, most_ticks=4).ticks]
        assert len(set(labels)) == len(labels) >= 3


def test_the_bridge_is_drawn_to_scale_with_its_tilt_places_and_shapes():
    nodes = {name: NodePosition("all", (f"{name}.y", f"{name}.z"), at_m, 0) for name, at_m in (("a", 10), ("b", 40))}
    shape = ModeShape("all", 4.0, {"a.y": 0.1, "a.z": 0.4, "b.y": 0.0, "b.z": -0.8})
    known = Description(spans_m=(20, 30), nodes=nodes, modes=(shape,), along=(LeastLoss(0, None), LeastLoss(25, 12)))
    drawn = structure(known, [result(1, tilt={"b": 1.5}, places=(Place(30, 35, "stiffness"),))])
    assert drawn.supports == [(0, "End A"), (40, "Pier 1"), (100, "End B")]
    assert [(node.percent, node.tilt_mrad) for node in drawn.nodes] == [(20, None), (80, 1.5)]
    assert drawn.places == [(60, 70, "Loss of stiffness between 30.0 and 35.0\xa0m", True)]
    assert drawn.shapes[0].stems == [("a.z", 20, -0.5), ("b.z", 80, 1)]
    assert [x for x, _ in coordinates(drawn.least_loss, "dots")] == [WIDTH / 2]


@pytest.mark.parametrize("west", [10.0, 179.5])
def test_a_map_keeps_its_distances_also_across_the_180th_meridian(west):
    """At 60 degrees north, a degree of longitude is 55.8 km and one of latitude 111.4 km."""
    view = View.around(places := [(59.5, west), (59.5, (west + 181) % 360 - 180), (60.5, west)])
    ((x, y), (east, _), (_, north)), km = map(view.shares, places), view.width_km
    assert ((east - x) * km, (y - north) * km / 1.25) == pytest.approx((55.8, 111.4), rel=0.01)


@given(st.lists(st.tuples(numbers, numbers, numbers, finite), min_size=1, max_size=4))
def test_any_numbers_are_drawn_inside_their_charts(rows):
    results = [
        result(
            seq,
            di=a,
            evidence=b,
            temperature=c,
            thresholds=Thresholds(b, c, a, d),
            channels={"a.z": ChannelLevels(a, b, peak_limit_m_s2=c)},
            modes=(Mode(d, a, b, c),),
            tilt={"a": d},
            slow={"river": d},
            places=(Place(d, -d, "support"),),
        )
        for seq, (a, b, c, d) in enumerate(rows, 1)
    ]
    a, b, c, d = rows[0]
    drawn = trends_of(results, slow={"river": SlowGauge("watch", "m", a, b)})
    waves = alarm_waveforms(Case(alarm(1, waveform=Waveform("", d, {"a.z": [row[0] for row in rows]}))))
    known = Description(spans_m=(d, d), nodes={"a": NodePosition("all", (), a, d)}, along=(LeastLoss(d, c),))
    others = [*waves, *(mode.in_temperature for mode in drawn.modes), structure(known, results).least_loss]
    for chart in filter(None, drawn.charts + others):
        points = [point for kind, _ in chart.paths for point in coordinates(chart, kind)]
        assert points or chart in others
        assert all(0 <= x <= WIDTH and 0 <= y <= HEIGHT for x, y in points)
        assert 2 <= len(chart.y.ticks) <= 10
        assert json.loads(chart.data)["y"]["low"] < chart.y.high
