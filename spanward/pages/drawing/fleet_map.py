"""A map of the bridges on a grid of degrees. It needs no tiles, so it shows no land."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from spanward.pages.drawing.axes import Axis, measured_axis

ASPECT = 1.6  # width over height, as in the style sheet
_KM_PER_DEGREE = 111.2
_LEAST_DEGREES = 0.02


class FleetMap(NamedTuple):
    x: Axis
    y: Axis
    places: dict[str, tuple[float, float]]  # by site: percent from the left and from the top
    width_km: float


def fleet_map(positions: Mapping[str, tuple[float, float]]) -> FleetMap | None:
    """`positions` are latitude and longitude. Distances are true at the middle latitude."""
    if not positions:
        return None
    latitudes, longitudes = ([position[at] for position in positions.values()] for at in (0, 1))
    eastward = [longitude % 360 for longitude in longitudes]
    if max(eastward) - min(eastward) < max(longitudes) - min(longitudes) - 1:  # the fleet spans the 180th meridian
        longitudes = eastward
    north, east = ((min(each) + max(each)) / 2 for each in (latitudes, longitudes))
    narrowing = max(math.cos(math.radians(north)), 0.05)
    spans = max(latitudes) - min(latitudes), (max(longitudes) - min(longitudes)) * narrowing / ASPECT
    half_high = 0.6 * max(*spans, _LEAST_DEGREES)
    half_wide = half_high * ASPECT / narrowing
    x, y = _degrees(east, half_wide, "EW"), _degrees(north, half_high, "NS")
    places = {
        site: (x.percent(longitude), round(100 - y.percent(latitude), 2))
        for site, latitude, longitude in zip(positions, latitudes, longitudes, strict=True)
    }
    return FleetMap(x, y, places, 2 * half_high * ASPECT * _KM_PER_DEGREE)


def _degrees(middle: float, half: float, letters: str) -> Axis:
    axis = measured_axis(middle - half, middle + half, "")
    signed = ((tick.value, (tick.value + 180) % 360 - 180) for tick in axis.ticks)
    return axis.marked((at, f"{round(abs(degrees), 6):g}° {letters[degrees < 0]}") for at, degrees in signed)
