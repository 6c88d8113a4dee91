"""A strain gauge as the site file describes it. It travels as a node of one channel, whose samples are microstrain."""

import math
from collections.abc import Collection, Mapping
from typing import Literal

from firmware_bridge.errors import SettingError
from firmware_bridge.nodes import Node, Settings

MAX_GAUGES = 200
MICROSTRAIN_PER_UNIT = {"microstrain": 1.0, "strain": 1e6}


class StrainGauge(Settings, frozen=True):
    detail_category: float  # of EN 1993-1-9, in MPa
    unit: Literal["microstrain", "strain"] = "microstrain"  # of values that state none
    modulus_gpa: float = 210.0
    scale: float = 1.0
    address: int | str | None = None  # of the node that sends it; by default, its own name
    wire: int | None = None  # its number among that node's channels

    def as_node(self, name: str) -> Node:
        gain = self.scale * MICROSTRAIN_PER_UNIT[self.unit]
        return Node((name,), self.address or name, "m/s2", gain, wire=None if self.wire is None else (self.wire,))


def check_gauges(gauges: Mapping[str, StrainGauge], taken: Collection[str | None]) -> None:
    if len(gauges) > MAX_GAUGES:
        raise SettingError("strain", f"has {len(gauges)} gauges; list at most {MAX_GAUGES}")
    for name, gauge in gauges.items():
        if name in taken:
            raise SettingError(f"strain.{name}", "has the name of a node or a channel; give it its own")
        if not (gauge.scale and math.isfinite(gauge.scale)):
            raise SettingError(f"strain.{name}.scale", f"is {gauge.scale:g}; give a number other than 0")
        for key, least, most in ("detail_category", 10, 200), ("modulus_gpa", 1, 1000), ("wire", 1, 64):
            if (value := getattr(gauge, key)) is not None and not least <= value <= most:
                raise SettingError(f"strain.{name}.{key}", f"is {value:g}; it must be from {least} to {most}")
