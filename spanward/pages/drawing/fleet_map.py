"""A map of the bridges, over the coastline of Natural Earth at 1:50 million. It needs no tile server."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from firmware_bridge.samples import Floats

WIDTH, HEIGHT = 1000, 800  # of the drawing, whose aspect the style sheet keeps
MOST_LETTERS = 24
_KM_PER_DEGREE = 111.2
_LEAST_DEGREES, _MOST_DEGREES = 0.002, 180.0
_LEAST_COAST_KM = 40  # in a narrower map, so coarse a coast would put bridges at sea
_MARKER_PX, _LETTER_PX, _LINE_PX = 30, 7.2, 14
_LAND = Path(__file__).parents[1] / "static" / "vendor" / "land-50m.json"
Position = tuple[float, float]  # latitude and longitude
Box = tuple[float, float, float, float]  # left, top, right and bottom, in pixels


class View(NamedTuple):
    """Distances are true at its middle latitude."""

    north: float
    east: float
    high: float  # degrees of latitude

    @staticmethod
    def around(positions: list[Position]) -> "View":
        latitudes, longitudes = np.array(positions).T
        if np.ptp(longitudes % 360) < np.ptp(longitudes) - 1:  # they span the 180th meridian
            longitudes = longitudes % 360
        middle = View((latitudes.min() + latitudes.max()) / 2, (longitudes.min() + longitudes.max()) / 2, 1)
        high = 1.4 * max(np.ptp(latitudes), np.ptp(longitudes) / middle.wide) or 1.0
        return middle.moved(0, 0, high)

    @property
    def wide(self) -> float:
        return self.high * WIDTH / HEIGHT / max(math.cos(math.radians(self.north)), 0.05)

    @property
    def width_km(self) -> float:
        return self.high * WIDTH / HEIGHT * _KM_PER_DEGREE

    @property
    def query(self) -> str:
        return ",".join(f"{each:.5f}" for each in self)

    def moved(self, right: float, up: float, times: float = 1) -> "View":
        """By shares of its size."""
        north, east = min(max(self.north + up * self.high, -90), 90), (self.east + right * self.wide + 180) % 360 - 180
        return View(north, east, min(max(self.high * times, _LEAST_DEGREES), _MOST_DEGREES))

    def shares(self, position: Position) -> tuple[float, float]:
        """From the left and from the top."""
        return 0.5 + ((position[1] - self.east + 180) % 360 - 180) / self.wide, 0.5 - (
            position[0] - self.north
        ) / self.high


@dataclass
class Marker:
    sites: list[str]  # that would cover each other, the neediest first
    x: float  # shares of the map
    y: float
    label: tuple[str, float, float, str] | None = None  # words, their offset in pixels, and their anchor
    closer: View | None = None  # which would part them


def markers(view: View, positions: Mapping[str, Position], width_px: int) -> list[Marker]:
    """For a map of at least this width. `positions` come the neediest first, and are labelled in that order."""
    found: list[Marker] = []
    height_px = width_px * HEIGHT / WIDTH
    for site, position in positions.items():
        x, y = view.shares(position)
        if 0 <= x <= 1 and 0 <= y <= 1:
            near = (m for m in found if max(abs(m.x - x) * width_px, abs(m.y - y) * height_px) < _MARKER_PX)
            if marker := next(near, None):
                marker.sites.append(site)
            else:
                found.append(Marker([site], x, y))
    half = _MARKER_PX / 2 - 3
    taken = [
        (m.x * width_px - half, m.y * height_px - half, m.x * width_px + half, m.y * height_px + half) for m in found
    ]
    for marker in found:
        if marker.sites[1:]:
            closer = View.around([positions[site] for site in marker.sites])
            marker.closer = closer if closer.high < view.high / 2 else None
        name = marker.sites[0] if len(marker.sites[0]) <= MOST_LETTERS else f"{marker.sites[0][: MOST_LETTERS - 1]}…"
        words = f"{name} +{len(marker.sites) - 1}" if marker.sites[1:] else name
        for dx, dy, anchor, box in _sides(marker.x * width_px, marker.y * height_px, len(words) * _LETTER_PX):
            inside = min(box) >= 0 and box[2] <= width_px and box[3] <= height_px
            if inside and not any(box[0] < b[2] and b[0] < box[2] and box[1] < b[3] and b[1] < box[3] for b in taken):
                marker.label = words, dx, dy, anchor
                taken.append(box)
                break
    return found


def _sides(x: float, y: float, length: float) -> Iterator[tuple[float, float, str, Box]]:
    shares = {"start": 0, "middle": 0.5, "end": 1}
    beside = [(14, 4, "start"), (-14, 4, "end")]
    over_and_under = [
        (dx, dy, anchor) for dy in (24, -16) for dx, anchor in ((0, "middle"), (-10, "start"), (10, "end"))
    ]
    for dx, dy, anchor in beside + over_and_under:
        left = x + dx - shares[anchor] * length
        yield dx, dy, anchor, (left, y + dy + 3 - _LINE_PX, left + length, y + dy + 3)


def land_path(view: View) -> str | None:
    """None if the map is too narrow for it. What lies outside is pressed against the edges, which keeps the fill."""
    if view.width_km < _LEAST_COAST_KM:
        return None
    rings, boxes = _land()
    strokes, half = [], np.array([view.wide, view.high]) / 2
    for turn in -360, 0, 360:
        middle = np.array([view.east + turn, view.north])
        for at in np.flatnonzero(((boxes[:, 0] < middle + half) & (boxes[:, 1] > middle - half)).all(axis=1)):
            points = ((rings[at] - middle) / half * [1, -1] + 1).clip(-0.02, 2.02) * [WIDTH / 2, HEIGHT / 2]
            points = 2 * np.rint(points / 2).astype(int)
            points = points[np.r_[True, np.diff(points, axis=0).any(axis=1)]]
            if len(points) > 3:
                in_line = ((points[1:-1] == points[2:]) & (points[1:-1] == points[:-2])).any(axis=1)
                points = points[np.r_[True, ~in_line, True]]
                strokes.append(f"M{' '.join(map(str, points.ravel().tolist()))}z")
    return "".join(strokes)


@cache
def _land() -> tuple[list[Floats], Floats]:
    """Rings of longitude and latitude, and the least and the most of each. The file is TopoJSON."""
    topology = json.loads(_LAND.read_bytes())
    scale, shift = topology["transform"]["scale"], topology["transform"]["translate"]
    arcs = [np.cumsum(arc, axis=0) * scale + shift for arc in topology["arcs"]]
    rings = []
    for polygon in topology["objects"]["land"]["geometries"][0]["arcs"]:
        for numbers in polygon:
            ring = np.vstack([arcs[number] if number >= 0 else arcs[~number][::-1] for number in numbers])
            ring[:, 0] = np.unwrap(ring[:, 0], period=360)
            rings.append(ring)
    return rings, np.array([[ring.min(axis=0), ring.max(axis=0)] for ring in rings])
