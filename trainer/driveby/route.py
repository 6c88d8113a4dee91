"""The route file: one span, the vehicle that crosses it, and how its logs are laid out."""

import math
from pathlib import Path
from typing import Literal

import numpy as np

from edge_agent.config_file import load_config
from edge_agent.pipeline.settings import check_name, check_range
from firmware_bridge.errors import SettingError
from firmware_bridge.links.broker import Broker
from firmware_bridge.nodes import Settings, Unit
from firmware_bridge.samples import Floats
from trainer.driveby.scene import Bridge, Vehicle

M_S_PER_UNIT = {"m/s": 1.0, "km/h": 1 / 3.6, "kph": 1 / 3.6, "mph": 0.44704, "knots": 1852 / 3600}
# WGS 84
_EQUATOR_RADIUS_M = 6_378_137.0
_ECCENTRICITY_SQUARED = 6.69438e-3


class Coordinates(Settings, frozen=True):
    latitude: float
    longitude: float

    def north_east_m(self, latitude: float | Floats, longitude: float | Floats) -> Floats:
        """Of other places, on the plane that touches the earth here."""
        flattening = 1 - _ECCENTRICITY_SQUARED * math.sin(math.radians(self.latitude)) ** 2
        meridian_m = _EQUATOR_RADIUS_M * (1 - _ECCENTRICITY_SQUARED) / flattening**1.5
        parallel_m = _EQUATOR_RADIUS_M * math.cos(math.radians(self.latitude)) / math.sqrt(flattening)
        north, east = latitude - self.latitude, (longitude - self.longitude + 180) % 360 - 180
        return np.stack([meridian_m * np.radians(north), parallel_m * np.radians(east)], axis=-1)


class Span(Settings, frozen=True):
    span_m: float
    frequency_hz: float  # of the first bending mode
    mass_kg_m: float
    damping_ratio: float = 0.03
    start: Coordinates | None = None  # the two ends, for logs with GPS
    end: Coordinates | None = None
    start_m: float | None = None  # for logs with distance or speed: the reading at the start of the span
    return_m: float | None = None  # the reading as a return trip enters it, if the distance only ever rises

    @property
    def simulated(self) -> Bridge:
        stiffness_n_m2 = self.mass_kg_m * (2 * self.span_m**2 * self.frequency_hz / math.pi) ** 2
        return Bridge(self.span_m, self.mass_kg_m, stiffness_n_m2, self.damping_ratio)


class VehicleSettings(Settings, frozen=True):
    """The axle that carries the sensor, with its share of the body."""

    sensor: Literal["axle", "body"]
    axle_kg: float
    body_kg: float
    axle_hz: float = 10.0  # the axle alone, between its tyres and its suspension
    body_hz: float = 1.5  # the body alone on its suspension
    spacing_m: float | None = None  # to a second, identical axle behind it

    @property
    def axles_m(self) -> tuple[float, ...]:
        return (0.0,) if self.spacing_m is None else (0.0, self.spacing_m)

    @property
    def simulated(self) -> Vehicle:
        suspension_n_m = self.body_kg * (2 * math.pi * self.body_hz) ** 2
        tyre_n_m = self.axle_kg * (2 * math.pi * self.axle_hz) ** 2 - suspension_n_m
        damper_n_s_m = 2 * 0.2 * math.sqrt(suspension_n_m * self.body_kg)  # a fifth of critical is usual
        return Vehicle((self.axle_kg, self.body_kg), (tyre_n_m, suspension_n_m), (0.0, damper_n_s_m), self.axles_m)


class LogColumns(Settings, frozen=True):
    """Names of columns. The units are for columns that state none."""

    acceleration: str = "acceleration"  # vertical
    rear: str | None = None  # the same on the second axle
    unit: Unit | None = None
    speed: str | None = None  # `speed` by default, where there is one; and likewise `distance`
    speed_unit: Literal["m/s", "km/h", "mph"] = "m/s"
    distance: str | None = None
    latitude: str = "latitude"
    longitude: str = "longitude"
    file: str | None = None  # for apps that save a folder a trip, with a file for each sensor
    position_file: str | None = None


class Route(Settings, frozen=True):
    site: str
    bridge: Span
    vehicle: VehicleSettings
    log: LogColumns = LogColumns()
    detect_percent: float = 5.0  # the fall of the first frequency that `normal` must rule out
    uplink: Broker | None = None

    def __post_init__(self) -> None:
        check_name("site", self.site)
        check_range("detect_percent", self.detect_percent, 0.5, 20)
        check_range("bridge.span_m", self.bridge.span_m, 3, 200)
        check_range("bridge.frequency_hz", self.bridge.frequency_hz, 0.5, 30)
        check_range("bridge.mass_kg_m", self.bridge.mass_kg_m, 100, 500_000)
        check_range("bridge.damping_ratio", self.bridge.damping_ratio, 0, 0.1)
        self._check_position()
        self._check_vehicle()

    @property
    def least_rate_hz(self) -> float:
        return max(5 * self.bridge.frequency_hz, 4 * self.vehicle.axle_hz)

    def _check_position(self) -> None:
        bridge = self.bridge
        if (bridge.start is None) != (bridge.end is None) or (bridge.start is None) == (bridge.start_m is None):
            raise SettingError("bridge", "needs either start and end, for logs with GPS, or start_m; give one of them")
        if bridge.start is None or bridge.end is None:
            return
        if bridge.return_m is not None:
            raise SettingError("bridge.return_m", "has no use with GPS, which tells the direction; remove it")
        for key, place in ("start", bridge.start), ("end", bridge.end):
            check_range(f"bridge.{key}.latitude", place.latitude, -89, 89)
            check_range(f"bridge.{key}.longitude", place.longitude, -180, 180)
        apart_m = np.linalg.norm(bridge.start.north_east_m(bridge.end.latitude, bridge.end.longitude))
        if abs(apart_m - bridge.span_m) > 0.2 * bridge.span_m:
            problem = f"lies {apart_m:.1f} m from start, but span_m is {bridge.span_m:g}; give the two supports"
            raise SettingError("bridge.end", problem)

    def _check_vehicle(self) -> None:
        vehicle = self.vehicle
        check_range("vehicle.axle_kg", vehicle.axle_kg, 10, 5000)
        check_range("vehicle.body_kg", vehicle.body_kg, 50, 30_000)
        check_range("vehicle.axle_hz", vehicle.axle_hz, 4, 30)
        check_range("vehicle.body_hz", vehicle.body_hz, 0.5, 4)
        if vehicle.simulated.springs_n_m[0] <= 0:
            problem = f"is {vehicle.body_hz:g}, which leaves the tyres no stiffness; lower it or raise axle_hz"
            raise SettingError("vehicle.body_hz", problem)
        if (vehicle.spacing_m is None) != (self.log.rear is None):
            raise SettingError("vehicle.spacing_m", "and log.rear describe the second axle; give both or neither")
        if vehicle.spacing_m is not None:
            check_range("vehicle.spacing_m", vehicle.spacing_m, 0.5, 10)


def load_route(path: Path) -> Route:
    return load_config(path, Route)
