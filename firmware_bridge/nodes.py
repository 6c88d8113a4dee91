"""A sensor node as the site file describes it, and the conversion of its values to SI."""

from typing import Literal

import msgspec
import numpy as np

from firmware_bridge.samples import GRAVITY_M_S2, Floats

Unit = Literal["m/s2", "g", "mg", "gal"]
M_S2_PER_UNIT: dict[str, float] = {"m/s2": 1.0, "g": GRAVITY_M_S2, "mg": GRAVITY_M_S2 / 1000, "gal": 0.01}


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A section of a configuration file."""


class Channel(Settings, frozen=True):
    name: str
    unit: Unit | None = None
    scale: float | None = None
    offset: float | None = None


class Node(Settings, frozen=True):
    channels: tuple[str | Channel, ...]
    address: int | str | None = None
    unit: Unit | None = None
    scale: float | None = None
    offset: float | None = None
    wire: tuple[int, ...] | None = None  # the channels' numbers on the wire, where it carries more than these
    at_m: float | None = None  # along the bridge, from the first support
    across_m: float = 0.0  # from the centre line

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(channel if isinstance(channel, str) else channel.name for channel in self.channels)

    def calibration(self, site_unit: Unit) -> tuple[Floats, Floats]:
        """Gain and offset by channel that turn values of no stated unit into m/s2: (value * scale + offset) * unit."""
        gains, offsets = [], []
        for entry in self.channels:
            channel = Channel(entry) if isinstance(entry, str) else entry
            unit = M_S2_PER_UNIT[channel.unit or self.unit or site_unit]
            gains.append(unit * next(x for x in (channel.scale, self.scale, 1.0) if x is not None))
            offsets.append(unit * next(x for x in (channel.offset, self.offset, 0.0) if x is not None))
        return np.array(gains), np.array(offsets)
