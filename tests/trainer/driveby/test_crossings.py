"""From a log file to crossings: positions of every kind, and what is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.table import ReadOptions
from trainer.driveby.crossings import cut_crossings
from trainer.driveby.logs import Log, LogSeries, read_logs
from trainer.driveby.route import Coordinates, LogColumns, load_route
from trainer.driveby.trips import ROUTE, ROUTE_FILE

T_S = np.arange(2000) / 200
NOISE = np.random.default_rng(0).normal(size=len(T_S))
DEGREES_PER_M = np.array([0.0000959, 0.0000953]) / 15


def by_distance(start_m=50, return_m=None, **layout):
    bridge = structs.replace(ROUTE.bridge, start=None, end=None, start_m=start_m, return_m=return_m)
    return structs.replace(ROUTE, bridge=bridge, log=LogColumns(**layout))


def series(values, every=1):
    return LogSeries(T_S[::every], np.reshape(values, (len(T_S), -1))[::every])


def places(along_m, aside_m=0):
    return np.outer(along_m, DEGREES_PER_M) + np.array([0, 10]) + aside_m * DEGREES_PER_M * [1, -1]


def cut(route, acceleration=NOISE, **positions):
    felt = acceleration if isinstance(acceleration, LogSeries) else series(acceleration)
    return cut_crossings(route, [Log("trip", 0, felt, **positions)])


def write_csv(path, columns):
    np.savetxt(path, np.column_stack(list(columns.values())), "%.9f", ",", header=",".join(columns), comments="")
    return path


def read(route, *paths, **options):
    return cut_crossings(route, read_logs(route, paths, ReadOptions(**options)))


def test_degrees_become_metres_as_on_the_ellipsoid():
    # At 45 degrees, a degree is 111.132 km of latitude and 78.847 km of longitude.
    assert Coordinates(45, 179.9995).north_east_m(45.001, -179.9995) == pytest.approx([111.132, 78.847], abs=1e-3)


@given(st.floats(9, 25), st.floats(-0.3, 0.3), st.sampled_from(["gps", "gps and speed", "distance", "speed"]))
def test_every_kind_of_position_finds_the_same_crossing(speed_m_s, speeding_up, kind):
    along_m = speed_m_s * (T_S - 4) + speeding_up / 2 * (T_S - 4) ** 2
    positions = {"gps": series(places(along_m), 200), "distance": series(along_m - along_m[0], 20)}
    positions["speed"] = series(speed_m_s + speeding_up * (T_S - 4), 200)
    route = ROUTE if "gps" in kind else by_distance(-along_m[0])
    (crossing,) = cut(route, **{name: positions[name] for name in kind.split(" and ")})
    assert (crossing.direction, crossing.refusal) == ("forward", None)
    assert crossing.times_ns[0] / 1e9 == pytest.approx(4, abs=0.02)
    assert crossing.speed_m_s == pytest.approx((speed_m_s + np.sqrt(speed_m_s**2 + 30 * speeding_up)) / 2, rel=0.005)


def test_a_round_trip_gives_a_crossing_each_way():
    along_m = np.minimum(20 * T_S, 200 - 20 * T_S) - 40
    by_gps = cut(ROUTE, gps=series(places(along_m), 20))
    by_chainage = cut(by_distance(), distance=series(along_m + 50))
    by_odometer = cut(by_distance(40, return_m=145), distance=series(20 * T_S))
    for crossings in by_gps, by_chainage, by_odometer:
        assert [crossing.direction for crossing in crossings] == ["forward", "reverse"]
        assert [crossing.times_ns[0] / 1e9 for crossing in crossings] == pytest.approx([2, 7.25], abs=0.002)


def test_a_signal_holds_what_was_felt_on_the_span():
    (crossing,) = cut(by_distance(), 9.81 + np.sin(2 * np.pi * 5 * T_S), distance=series(10 * T_S))
    assert crossing.signal() == pytest.approx(np.sin(2 * np.pi * 5 * (np.arange(1500) + 0.5) / 1000), abs=0.02)


def test_two_axles_cancel_the_road_even_while_speeding_up():
    route = by_distance()
    route = structs.replace(route, vehicle=structs.replace(route.vehicle, spacing_m=2.5), log=LogColumns(rear="rear"))
    along_m = 9 * T_S + 0.2 * T_S**2
    (crossing,) = cut(route, np.sin(3 * np.column_stack([along_m, along_m - 2.5])), distance=series(along_m))
    assert crossing.signal().std() < 1e-3


@pytest.mark.parametrize("track", [places(12 * T_S - 50, aside_m=40), places(7 + 3 * NOISE.clip(-9, 2))])
def test_a_parallel_road_and_a_parked_vehicle_do_not_cross(track):
    with pytest.raises(InputError, match=r"never crosses the span; check bridge\.start and end"):
        cut(ROUTE, gps=series(track, 20))


STEADY = series(10 * T_S)
HOLE = (T_S < 5.5) | (T_S > 5.6)


@pytest.mark.parametrize(
    ("acceleration", "distance", "kind"),
    [
        (np.where(T_S > 6, 0.0, NOISE), STEADY, "flat"),
        (NOISE.clip(-1.5, 9), STEADY, "clip"),
        (series(NOISE).where(HOLE), STEADY, "gap"),
        (series(NOISE).where(T_S < 6), STEADY, "gap"),
        (series(NOISE).where(T_S < 0), STEADY, "gap"),
        (series(NOISE), STEADY.where(np.abs(T_S - 6) > 2), "gap"),
        (series(NOISE, 10), STEADY, "rate"),
    ],
)
def test_a_faulty_log_is_named(acceleration, distance, kind):
    (crossing,) = cut(by_distance(), acceleration, distance=distance)
    assert (crossing.refusal.state, crossing.refusal.faults[0].kind) == ("sensor_fault", kind)


def test_a_coarse_sensor_is_not_taken_for_a_clipped_one():
    assert cut(by_distance(), np.round(NOISE * 2), distance=STEADY)[0].refusal is None


def test_speed_in_the_wrong_unit_is_named():
    (crossing,) = cut(ROUTE, gps=series(places(12 * T_S - 50), 200), speed=series(0 * T_S + 43.2, 200))
    assert "3.6 times that of the GPS" in crossing.refusal.reason


def test_braking_on_the_span_is_refused():
    (crossing,) = cut(by_distance(), distance=series(20 * T_S - T_S**2))
    assert crossing.refusal.reason.startswith("the speed changed by -")


def test_a_phone_trip_with_a_file_for_each_sensor(tmp_path):
    """Named as phyphox names them."""
    write_csv(tmp_path / "Accelerometer.csv", {"Time (s)": T_S + 0.01, "Acceleration z (m/s^2)": NOISE})
    write_csv(tmp_path / "Gyroscope.csv", {"Time (s)": T_S, "Gyroscope z (rad/s)": NOISE})
    fixes_s = np.arange(10) + 0.4
    latitude, longitude = (places(12 * fixes_s - 48) * (fixes_s[:, None] > 1)).T
    speeds = np.where(fixes_s > 1, 12, -1)
    location = {"Time (s)": fixes_s, "Latitude (°)": latitude, "Longitude (°)": longitude, "Velocity (m/s)": speeds}
    write_csv(tmp_path / "Location.csv", location)
    layout = LogColumns("Acceleration z", speed="Velocity", file="Accelerometer.csv", position_file="Location.csv")
    (crossing,) = read(structs.replace(ROUTE, log=layout), tmp_path, start="2024-01-01T00:00:00Z")
    assert crossing.refusal is None
    assert crossing.times_ns[0] / 1e9 - 1_704_067_200 == pytest.approx(3.99, abs=0.002)


def test_a_tdms_file_with_a_rate_for_each_quantity(tmp_path):
    nptdms = pytest.importorskip("nptdms")
    channels = [("acceleration", NOISE, 0.005, "g"), ("speed", np.full(100, 36.0), 0.1, "km/h")]
    with nptdms.TdmsWriter(tmp_path / "trip.tdms") as writer:
        writer.write_segment(
            [
                nptdms.ChannelObject("van", name, values, {"wf_increment": step_s, "unit_string": unit})
                for name, values, step_s, unit in channels
            ]
        )
    (crossing,) = read(by_distance(), tmp_path / "trip.tdms")
    assert (crossing.refusal, crossing.times_ns) == (None, [5_000_000_000, 6_500_000_000])


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("Distance (km)", T_S / 100),
        ("distance [ft]", T_S * 32.8084),
        ("distance (mi)", T_S * 0.00621371),
        ("Speed (kph)", 0 * T_S + 36),
        ("speed (mph)", 0 * T_S + 22.3694),
        ("speed (knots)", 0 * T_S + 19.4384),
    ],
)
def test_ten_metres_a_second_in_other_units(tmp_path, heading, values):
    path = write_csv(tmp_path / "trip.csv", {"time": T_S, "acceleration (g)": NOISE, heading: values})
    assert read(by_distance(), path)[0].times_ns == [5_000_000_000, 6_500_000_000]


def test_held_readings_stated_units_and_a_log_given_twice(tmp_path):
    latitude, longitude = places(12 * np.floor(T_S) - 48).T
    columns = {"time": T_S, "Acceleration [g]": NOISE, "Speed (km/h)": 0 * T_S + 43.2}
    paths = [
        write_csv(tmp_path / name, columns | {"LATITUDE": latitude, "LONGITUDE": longitude})
        for name in ("a.csv", "b.csv")
    ]
    (crossing,) = read(ROUTE, *paths)
    assert (crossing.speed_m_s, crossing.times_ns[0] / 1e9) == pytest.approx((12, 4), abs=0.002)
    assert crossing.acceleration.values.std() == pytest.approx(9.81, rel=0.05)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"az": NOISE, "speed": T_S}, r"no column 'acceleration'; set log\.acceleration .* az, speed"),
        ({"acceleration": NOISE, "speed": T_S}, r"states no unit; set log\.unit"),
        ({"acceleration (g)": NOISE}, "has no speed or distance"),
        ({"acceleration (g)": NOISE, "speed (mm/s)": T_S}, "speed is in mm/s"),
        ({"time": T_S % 6, "acceleration (g)": NOISE, "speed": T_S}, "time goes back"),
    ],
)
def test_a_log_that_cannot_be_used_says_what_to_do(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        read(by_distance(), write_csv(tmp_path / "trip.csv", {"time": T_S} | columns))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("span_m: 15", "span_m: 30", r"bridge\.end lies 15\.0 m from start"),
        ("span_m: 15", "span_m: 15\n  start_m: 100", "either start and end"),
        ("sensor: axle", "sensor: axle, spacing_m: 2", "give both or neither"),
        ("body_hz: 1.04", "body_hz: 3", "no stiffness"),
        ("site: example", "site: a/#", "site is 'a/#'"),
    ],
)
def test_a_route_file_that_contradicts_itself_is_refused(tmp_path, old, new, message):
    (tmp_path / "route.yaml").write_text(ROUTE_FILE.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_route(tmp_path / "route.yaml")


def test_a_measured_truck_is_read_but_needs_a_position(shared):
    path, route = shared / "data/i76/truck-run14.npz", by_distance(200, acceleration="left", unit="g")
    with pytest.raises(InputError, match="has no speed or distance among left, right"):
        read(route, path)
