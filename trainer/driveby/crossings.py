"""Cuts each crossing of the span out of a log, and says where on the span each sample was taken."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.polynomial import Polynomial
from scipy import integrate, interpolate

from edge_agent.pipeline.messages import Fault, FaultKind, State, message_id
from firmware_bridge.errors import InputError
from firmware_bridge.samples import NS_PER_S, Floats
from trainer.driveby.indices import SAMPLES, signal_of
from trainer.driveby.logs import Log, LogSeries
from trainer.driveby.route import Route, Span

log = logging.getLogger(__name__)

Direction = Literal["forward", "reverse"]
POSITION_ERROR_M = 12.0  # the most that alignment mends
APPROACH_M = 10.0  # of road on each side of the span, which alignment matches too
_LEAST_SPEED_M_S = 3.0
_MOST_SPEED_M_S = 100.0
_MOST_SPEED_CHANGE = 0.15
_CORRIDOR_M = 20.0
_LONGEST_FIX_GAP_S = 3.5
_FLAT_S = 0.25


@dataclass(frozen=True)
class Refusal:
    """Why a crossing is not scored."""

    state: State
    reason: str
    faults: tuple[Fault, ...] = ()


@dataclass(frozen=True)
class Crossing:
    """A stretch of log that holds the span and the road on both sides."""

    log_name: str
    log_start_ns: int
    direction: Direction
    route: Route
    acceleration: LogSeries
    t_s: Floats
    x_m: Floats  # of the first axle at those times, from where it enters the span
    refusal: Refusal | None = None

    @property
    def identity(self) -> str:
        """The same however often the log is read, and different for logs that all count time from 0."""
        return message_id(self.log_start_ns, np.round(self.acceleration.values, 4).tolist(), self.times_ns)

    @property
    def times_ns(self) -> list[int]:
        """Of entering and of leaving the span."""
        return [self.log_start_ns + round(t_s * 1000) * (NS_PER_S // 1000) for t_s in self._times_at([0, 1])]

    @property
    def speed_m_s(self) -> float:
        entry_s, exit_s = self._times_at([0, 1])
        return float(self.route.bridge.span_m / max(exit_s - entry_s, 1e-9))

    @property
    def speed_change(self) -> float:
        """From entering the span to leaving it, as a share of the mean speed."""
        first_s, second_s = np.diff(self._times_at([0, 0.5, 1]))
        return float(4 * (first_s - second_s) / max(first_s + second_s, 1e-9))

    def signal(self) -> Floats:
        """Evenly spaced in time from entry to exit: the bridge keeps its own beat when the speed is not constant."""
        entry_s, exit_s = self._times_at([0, 1])
        edges_m = np.interp(np.linspace(entry_s, exit_s, SAMPLES + 1), self.t_s, self.x_m)
        axles = enumerate(self.route.vehicle.axles_m)
        return signal_of(np.array([self.along(edges_m + behind_m)[:, axle] for axle, behind_m in axles]))

    def along(self, edges_m: Floats) -> Floats:
        """Cells by axles: the mean acceleration between each position and the next, and 0 beyond the log."""
        t_s = np.clip(np.interp(edges_m, self.x_m, self.t_s), *self.acceleration.t_s[[0, -1]])
        means: Floats = np.diff(self._velocity(t_s), axis=0) / np.maximum(np.diff(t_s), 1e-12)[:, None]
        return means

    def checked(self) -> "Crossing":
        return self.refused(self.refusal or self._driving_refusal() or self._sensor_refusal())

    def refused(self, refusal: Refusal | None) -> "Crossing":
        return replace(self, refusal=refusal)

    @cached_property
    def _velocity(self) -> interpolate.PPoly:
        values = self.acceleration.values
        return interpolate.CubicSpline(self.acceleration.t_s, values - values.mean(axis=0)).antiderivative()

    def _times_at(self, shares_of_span: list[float]) -> Floats:
        times_s: Floats = np.interp(np.multiply(shares_of_span, self.route.bridge.span_m), self.x_m, self.t_s)
        return times_s

    def _driving_refusal(self) -> Refusal | None:
        if not _LEAST_SPEED_M_S <= self.speed_m_s <= _MOST_SPEED_M_S:
            limits = f"{_LEAST_SPEED_M_S:g} to {_MOST_SPEED_M_S:g} m/s"
            return Refusal("outside_baseline", f"the speed of {self.speed_m_s:.1f} m/s is outside {limits}")
        if abs(self.speed_change) > _MOST_SPEED_CHANGE:
            change = f"{100 * self.speed_change:+.0f} % on the span; keep it within {100 * _MOST_SPEED_CHANGE:g} %"
            return Refusal("outside_baseline", f"the speed changed by {change}")
        return None

    def _sensor_refusal(self) -> Refusal | None:
        t_s, reach_m = self.acceleration.t_s, self.route.bridge.span_m + max(self.route.vehicle.axles_m)
        entry_s, exit_s = np.interp([0, reach_m], self.x_m, self.t_s)
        if len(t_s) < 4 or t_s[0] > entry_s or t_s[-1] < exit_s or self.x_m[0] > 0 or self.x_m[-1] < reach_m:
            return sensor_fault("gap", "the log does not cover the whole span")
        span = self.acceleration.around(entry_s, exit_s)
        rate_hz, needed_hz = 1 / np.median(np.diff(t_s)), self.route.least_rate_hz
        if rate_hz < needed_hz * 0.99:
            return sensor_fault("rate", f"the rate is {rate_hz:.3g} Hz; log at {needed_hz:.3g} Hz or more")
        if (gap_s := np.diff(span.t_s).max()) > max(1 / needed_hz, 1.5 / rate_hz):
            return sensor_fault("gap", f"{gap_s:.3g} s of acceleration are missing on the span")
        for name, values in zip((self.route.log.acceleration, self.route.log.rear), span.values.T, strict=False):
            changes = np.flatnonzero(np.diff(values, prepend=np.nan, append=np.nan))
            if np.diff(changes).max() > min(_FLAT_S * rate_hz, len(values) / 2):
                return sensor_fault("flat", f"{name} does not change", name)
            _, counts = np.unique(values, return_counts=True)
            if len(counts) > 3 and (counts[[0, -1]] > 3 * counts[[1, -2]] + 1).any():
                return sensor_fault("clip", f"{name} reaches the end of the sensor's range", name)
        return None


def sensor_fault(kind: FaultKind, detail: str, channel: str | None = None) -> Refusal:
    return Refusal("sensor_fault", detail, (Fault("vehicle", channel, kind, detail),))


def cut_crossings(route: Route, logs: Iterable[Log]) -> list[Crossing]:
    """In the order of the logs. A crossing that was given twice counts once."""
    crossings: dict[str, Crossing] = {}
    missed = []
    for trip in logs:
        found = list(_crossings_of(route, trip))
        crossings |= {crossing.identity: crossing for crossing in found}
        if not found:
            missed.append(trip.name)
    if not crossings:
        keys = "start and end" if route.bridge.start else "start_m"
        logs_named = f"{missed[0]}{' and the other logs' * (len(missed) > 1)}"
        raise InputError(f"{logs_named}: the vehicle never crosses the span; check bridge.{keys} in the route file")
    for name in missed:
        log.warning("%s: the vehicle does not cross the span", name)
    return list(crossings.values())


def _crossings_of(route: Route, trip: Log) -> Iterator[Crossing]:
    span_m = route.bridge.span_m
    for track in _tracks(route.bridge, trip):
        along_m = track.values[:, 0]
        # Only a move from one side of the span to the other counts, so GPS that wanders on a parked vehicle does not.
        off_span = np.flatnonzero((along_m < 0) | (along_m > span_m))
        for at in np.flatnonzero(np.diff(along_m[off_span] < 0)):
            over = track.where(slice(off_span[at], off_span[at + 1] + 1))
            direction: Direction = "forward" if over.values[0, 0] < 0 else "reverse"
            ahead_m = _ahead_m(over, direction, span_m)
            if np.abs(np.interp([0, span_m], ahead_m, over.values[:, 1])).max() < _CORRIDOR_M:
                entry_s, exit_s = np.interp([0, span_m], ahead_m, over.t_s)
                yield _cut(route, trip, track, direction, entry_s, exit_s)


def _tracks(bridge: Span, trip: Log) -> Iterator[LogSeries]:
    """Metres along the span's axis from its start, and metres to the side of that axis."""
    if bridge.start and bridge.end and trip.gps:
        axis = bridge.start.north_east_m(bridge.end.latitude, bridge.end.longitude)
        from_middle_m = bridge.start.north_east_m(*trip.gps.values.T) - axis / 2
        north, east = axis / np.linalg.norm(axis)
        yield LogSeries(trip.gps.t_s, from_middle_m @ [[north, -east], [east, north]] + [bridge.span_m / 2, 0])
        return
    distance = trip.distance or (trip.speed and _travelled(trip.speed))
    if distance and bridge.start_m is not None:
        yield LogSeries(distance.t_s, (distance.values - bridge.start_m) * [1, 0])
    if distance and bridge.return_m is not None:
        yield LogSeries(distance.t_s, (bridge.return_m + bridge.span_m - distance.values) * [1, 0])


def _travelled(speed: LogSeries) -> LogSeries:
    return LogSeries(speed.t_s, integrate.cumulative_trapezoid(speed.values, speed.t_s, axis=0, initial=0))


def _ahead_m(track: LogSeries, direction: Direction, span_m: float) -> Floats:
    return track.values[:, 0] if direction == "forward" else span_m - track.values[:, 0]


def _cut(route: Route, trip: Log, track: LogSeries, direction: Direction, entry_s: float, exit_s: float) -> Crossing:
    span_m = route.bridge.span_m
    speed_m_s = max(span_m / (exit_s - entry_s), _LEAST_SPEED_M_S)
    beside_s = (APPROACH_M + POSITION_ERROR_M + max(route.vehicle.axles_m)) / speed_m_s
    start_s, end_s = entry_s - beside_s, exit_s + beside_s
    fixes = track.around(start_s, end_s)
    ahead_m = _ahead_m(fixes, direction, span_m)
    t_s = np.linspace(max(start_s, fixes.t_s[0]), min(end_s, fixes.t_s[-1]), 500)

    # Fixes are noisy or coarse, so the curve through them has few turns unless they are many.
    degree = np.clip(len(fixes.t_s) // 3, 1, 8)
    x_m, refusal = Polynomial.fit(fixes.t_s, ahead_m, degree)(t_s), None
    if (gap_s := np.diff(track.around(entry_s, exit_s).t_s).max()) > _LONGEST_FIX_GAP_S:
        refusal = sensor_fault("gap", f"the position is missing for {gap_s:.3g} s at the span")
    elif route.bridge.start and (speed := _covering(trip.speed, start_s, end_s)):
        # A receiver measures speed by Doppler, far better than the differences of its positions.
        rolled_m = _travelled(LogSeries(t_s, np.interp(t_s, speed.t_s, speed.values[:, 0])[:, None])).values[:, 0]
        if 0.75 < (ratio := rolled_m[-1] / np.ptp(x_m)) < 1.33:
            x_m = rolled_m + np.mean(x_m - rolled_m)
        else:
            refusal = sensor_fault("unit", f"the logged speed is {ratio:.2g} times that of the GPS; check speed_unit")
    near = trip.acceleration.around(start_s, end_s)
    samples = LogSeries(near.t_s.copy(), near.values.copy())  # a view would keep the whole log in memory
    x_m = np.maximum.accumulate(x_m)
    return Crossing(trip.name, trip.start_ns, direction, route, samples, t_s, x_m, refusal).checked()


def _covering(series: LogSeries | None, start_s: float, end_s: float) -> LogSeries | None:
    if series is None:
        return None
    near = series.around(start_s, end_s)
    return near if np.diff([start_s, *near.t_s, end_s]).max() <= _LONGEST_FIX_GAP_S else None
