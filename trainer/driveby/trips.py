"""Simulated trips over the paper's bridge, logged as a real vehicle would log them."""

import csv
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
from scipy import interpolate, signal

from firmware_bridge.samples import GRAVITY_M_S2, NS_PER_S, Floats
from trainer.driveby.crossings import Direction
from trainer.driveby.interaction import Runs, simulate
from trainer.driveby.logs import Log, LogSeries
from trainer.driveby.route import Route
from trainer.driveby.scene import Bridge, Road, Vehicle

ROUTE_FILE = """\
site: example
bridge:
  span_m: 15
  frequency_hz: 5.65
  mass_kg_m: 28125
  start: {latitude: 0.0, longitude: 10.0}
  end: {latitude: 0.0000959, longitude: 10.0000953}
vehicle: {sensor: axle, axle_kg: 700, body_kg: 9300, axle_hz: 8.8, body_hz: 1.04}
detect_percent: 5
"""
ROUTE = msgspec.yaml.decode(ROUTE_FILE, type=Route)
_ENDS = np.array([[place.latitude, place.longitude] for place in (ROUTE.bridge.start, ROUTE.bridge.end) if place])
_FINE_HZ = 2000
_MARGIN_M = 26.0
_FIRST_NS = 1_704_096_000 * NS_PER_S
_APART_NS = 3 * 3600 * NS_PER_S


@dataclass(frozen=True)
class TripConditions:
    """The logger's rate, and standard deviations from trip to trip."""

    rate_hz: int = 250
    noise: float = 0.03  # as a share of the acceleration's own
    speeding_up_m_s2: float = 0.1
    gps_offset_m: float = 2.0  # lasts a whole crossing
    gps_jitter_m: float = 0.2  # differs from fix to fix
    speed_error_m_s: float = 0.1  # likewise
    body_mass: float = 0.0  # these two as shares
    stiffness: float = 0.0


def draw_runs(count: int, conditions: TripConditions, rng: np.random.Generator) -> Runs:
    spreads = [[conditions.speeding_up_m_s2], [conditions.body_mass], [conditions.stiffness]]
    speeding_up, mass, stiffness = rng.normal(size=(3, count)) * spreads
    return Runs(rng.uniform(10, 15, count), speeding_up, 1 + mass, 1 + stiffness)


def simulate_trips(
    bridge: Bridge,
    road: Road,
    count: int,
    conditions: TripConditions,
    rng: np.random.Generator,
    direction: Direction = "forward",
    first: int = 0,
    axles_m: tuple[float, ...] = (0.0,),
) -> Iterator[Log]:
    """With GPS and its speed once a second, and an exact chainage, 100 m at the start."""
    if direction == "reverse":
        bridge = replace(bridge, crack_m=bridge.span_m - bridge.crack_m)
    runs = draw_runs(count, conditions, rng)
    response = simulate(bridge, Vehicle(axles_m=axles_m), road, runs, _MARGIN_M, step_m=0.01, modes=4)
    along_m = response.x_m if direction == "forward" else bridge.span_m - response.x_m
    speeds_m_s = runs.speeds_at(response.x_m[:, None]).T
    for trip, times_s in enumerate(runs.times_at(response.x_m)):
        times_s = times_s - times_s[0]
        acceleration = _sampled(times_s, response.acceleration_m_s2[trip, :, 0], conditions, rng)
        fixes_s = acceleration.t_s[rng.integers(conditions.rate_hz) :: conditions.rate_hz]
        speeds = np.interp(fixes_s, times_s, speeds_m_s[trip]) + rng.normal(0, conditions.speed_error_m_s, len(fixes_s))
        fixed_m = np.interp(fixes_s, times_s, along_m) + rng.normal(0, conditions.gps_jitter_m, len(fixes_s))
        shares = (fixed_m + rng.normal(0, conditions.gps_offset_m)) / bridge.span_m
        yield Log(
            f"trip-{first + trip + 1}",
            _FIRST_NS + (first + trip) * _APART_NS,
            acceleration,
            LogSeries(fixes_s, speeds[:, None]),
            LogSeries(acceleration.t_s, 100 + np.interp(acceleration.t_s, times_s, along_m)[:, None]),
            LogSeries(fixes_s, np.column_stack([1 - shares, shares]) @ _ENDS),
        )


def _sampled(times_s: Floats, by_axle: Floats, conditions: TripConditions, rng: np.random.Generator) -> LogSeries:
    """Through a logger's anti-aliasing filter, with gravity and noise."""
    finer = math.ceil(_FINE_HZ / conditions.rate_hz)
    fine = interpolate.CubicSpline(times_s, by_axle.T)(np.arange(0, times_s[-1], 1 / (finer * conditions.rate_hz)))
    values = signal.resample_poly(fine, 1, finer)
    values += GRAVITY_M_S2 + conditions.noise * values.std(axis=0) * rng.normal(size=values.shape)
    return LogSeries(np.arange(len(values)) / conditions.rate_hz, values)


def write_example(out: Path, seed: int, healthy: int = 60, later: int = 5) -> None:
    """A route file, healthy trips in both directions, and later ones before and after a crack."""
    rng = np.random.default_rng(seed)
    roads: dict[Direction, Road] = {"forward": Road.of_paper(rng), "reverse": Road.of_paper(rng)}
    (out / "route.yaml").write_text(ROUTE_FILE, encoding="utf-8")
    first = 0
    for name, crack_ratio, count in ("healthy", 0.0, healthy), ("later", 0.0, later), ("cracked", 0.2, later):
        (out / name).mkdir()
        for direction, road in roads.items():
            for trip in simulate_trips(
                Bridge(crack_ratio=crack_ratio), road, count, TripConditions(), rng, direction, first
            ):
                write_trip(out / name / f"{trip.name}.csv", trip)
            first += count


def write_trip(path: Path, trip: Log) -> None:
    """As a logger would: GPS and speed only in the rows where a fix came."""
    t_s = trip.acceleration.t_s
    columns = {"time": trip.start_ns / NS_PER_S + t_s}
    axles = ["acceleration (m/s2)", "rear (m/s2)"]
    named = [(axles, trip.acceleration), (["speed (m/s)"], trip.speed), (["latitude", "longitude"], trip.gps)]
    for names, series in [*named, (["distance (m)"], trip.distance)]:
        if series is None:
            continue
        for name, values in zip(names, series.values.T, strict=False):
            columns[name] = np.full(len(t_s), np.nan)
            columns[name][np.searchsorted(t_s, series.t_s)] = values
    with path.open("x", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(columns)
        rows = np.column_stack([np.round(values, 3 if name == "time" else 8) for name, values in columns.items()])
        table.writerows(["" if math.isnan(value) else value for value in row] for row in rows.tolist())
