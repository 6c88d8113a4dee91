"""A slow channel as the site file describes it: a thermometer, a tiltmeter, a joint gauge or a river level."""

import math
from collections.abc import Mapping
from typing import Literal

from firmware_bridge.errors import SettingError
from firmware_bridge.nodes import Node, Settings

MAX_SLOW_CHANNELS = 200
_LARGEST = 1e30


class SlowChannel(Settings, frozen=True):
    role: Literal["explains", "watched"]  # it joins the temperature in what the baseline expects, or is evidence
    unit: str = ""  # only shown
    low: float | None = None  # fixed limits
    high: float | None = None
    plausible: tuple[float, float] | None = None  # outside this the instrument is reporting its own failure
    stale_h: float = 2.0
    group: str | None = None  # the only one that it bears on
    scale: float = 1.0
    offset: float = 0.0
    topic: str | None = None  # of a bare number; by default any that ends in the channel's name
    node: str | None = None  # these two, where it comes among a node's samples
    wire: int | None = None

    def value(self, raw: float) -> float | None:
        """In the channel's unit, or None where the instrument has failed."""
        value, (least, most) = raw * self.scale + self.offset, self.plausible or (-_LARGEST, _LARGEST)
        return float(f"{value:.9g}") if least <= value <= most else None

    def limit_passed(self, value: float) -> float | None:
        if self.high is not None and value > self.high:
            return self.high
        return self.low if self.low is not None and value < self.low else None


def check_slow_channels(channels: Mapping[str, SlowChannel], nodes: Mapping[str, Node]) -> None:
    if len(channels) > MAX_SLOW_CHANNELS:
        raise SettingError("slow", f"has {len(channels)} channels; list at most {MAX_SLOW_CHANNELS}")
    for name, channel in channels.items():
        key = f"slow.{name}"
        numbers = channel.low, channel.high, channel.offset, channel.scale, *(channel.plausible or ())
        if not channel.scale or not all(math.isfinite(number) for number in numbers if number is not None):
            raise SettingError(key, "has a scale of 0, or a limit, scale or offset that is no number; mend it")
        if channel.low is not None and channel.high is not None and channel.low >= channel.high:
            raise SettingError(f"{key}.low", f"is {channel.low:g}; it must be below high, which is {channel.high:g}")
        if channel.plausible:
            least, most = channel.plausible
            if least >= most or any(limit is not None and not least < limit < most for limit in numbers[:2]):
                remedy = "give the least and the most that the instrument can read, with any limits between them"
                raise SettingError(f"{key}.plausible", f"is [{least:g}, {most:g}]; {remedy}")
        if name in nodes:
            raise SettingError(key, "has the name of a node; give it its own")
        if (channel.node is None) != (channel.wire is None) or (channel.wire is not None and channel.wire < 1):
            raise SettingError(key, "needs both `node` and `wire` (a number from 1), or neither")
        if channel.node is not None and channel.node not in nodes:
            raise SettingError(f"{key}.node", f"is {channel.node!r}; use {', '.join(nodes)}")
