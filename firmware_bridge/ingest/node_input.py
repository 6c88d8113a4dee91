"""One node on one source: its values in SI, their times, and its health."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from firmware_bridge.links.health import NodeHealth
from firmware_bridge.nodes import M_S2_PER_UNIT, Node, Unit
from firmware_bridge.protocols.packets import Diagnostic, Malformed, Sweeps
from firmware_bridge.samples import MAX_M_S2, NS_PER_S, Block, Floats
from firmware_bridge.sources import states_scale, states_unit
from firmware_bridge.timing.timebase import ArrivalTimebase, StampedTimebase

_LOSS_MEMORY_S = 600.0
_LONGEST_LOSS_S = 60.0  # a longer gap is an outage, or the pause between two captures
_SHORT_S, _JOINED_S = 0.25, 1.0
_REMEDY_BY_STATE = {
    "beacon lost": "has lost the beacon, so its time drifts; turn the beacon on, or set beacon: true",
    "idle": "is idle; start it sampling in SensorConnect",
}


class NodeInput:
    def __init__(
        self,
        name: str,
        node: Node,
        site_unit: Unit,
        temperature_channel: int | None,
        may_wait: bool,
        slow: Mapping[str, int],
    ) -> None:
        """`slow` has the numbers of the slow channels that come among its samples."""
        self.name = name
        self.stamps = StampedTimebase()
        self.arrivals = ArrivalTimebase(may_wait)
        self.health = NodeHealth()
        self.impossible_values = 0  # which were taken as missing
        self._node, self._temperature_channel, self._slow = node, temperature_channel, slow
        self._gains, self._offsets = node.calibration(site_unit)
        self._has_scale, self._has_unit = states_scale(node), states_unit(node)
        self._layout: tuple[tuple[int, ...] | None, int, bool] | None = None
        self._columns: list[int] | slice = slice(None)
        self._heard_ns: int | None = None
        self._last_samples: Floats = np.empty(0)
        self._newest_ns = 0
        self._received_s = self._expected_s = 0.0
        self._run: list[Block] = []
        self._blocks: list[Block] = []

    def to_si(self, sweeps: Sweeps, needs_own_unit: bool) -> Floats:
        """The node's channels in m/s2. A unit that the wire states overrules the site file's unit and scale."""
        if sweeps.counts and not self._has_scale:
            raise Malformed("it sends counts; give it a `scale`, or set it to send calibrated floats")
        if needs_own_unit and not self._has_unit:
            raise Malformed("its packets state no unit; give it its own `unit`")
        if self._layout != (layout := (sweeps.channels, sweeps.values.shape[1], sweeps.played)):
            self._columns, self._layout = self._find_columns(sweeps.numbers, sweeps.played), layout
        values = sweeps.values[:, self._columns].astype(np.float64)
        if sweeps.unit:
            values *= M_S2_PER_UNIT[sweeps.unit]
        else:
            values *= self._gains
            values += self._offsets
        if (impossible := np.abs(values) > MAX_M_S2).any():
            self.impossible_values += int(impossible.sum())
            values[impossible] = np.nan
        return values.astype(np.float32)

    def own_celsius(self, sweeps: Sweeps) -> float | None:
        """What this node's thermometer says, however it is sent."""
        if self._temperature_channel and self._temperature_channel in sweeps.numbers:
            return float(sweeps.values[0, sweeps.numbers.index(self._temperature_channel)])
        return sweeps.chip_celsius if sweeps.celsius is None else sweeps.celsius

    def slow_values(self, sweeps: Sweeps) -> dict[str, float]:
        sent = {name: sweeps.numbers.index(wire) for name, wire in self._slow.items() if wire in sweeps.numbers}
        return {name: float(sweeps.values[0, column]) for name, column in sent.items()}

    def hear(self, sweeps: Sweeps) -> None:
        if sweeps.rssi_dbm is not None:
            self.health.rssi_dbm = sweeps.rssi_dbm
        if sweeps.battery:
            self.health.battery = sweeps.battery

    def diagnose(self, report: Diagnostic) -> None:
        self.health.rssi_dbm = report.rssi_dbm
        if "battery" in report.items:
            self.health.battery = str(report.items["battery"])
        if report.items.get("self_test"):
            self.health.problem = "failed its self-test; check it in SensorConnect"
        elif "state" in report.items:
            self.health.problem = _REMEDY_BY_STATE.get(str(report.items["state"]))

    def add(self, block: Block, arrived_ns: int, smoothed: bool) -> None:
        """Queues a timed block. `arrived_ns` is on the monotonic clock."""
        end_ns, length_s, health = block.end_ns, len(block.samples) / block.rate_hz, self.health
        advance_s = (end_ns - self._newest_ns) / NS_PER_S
        if advance_s > 0 or advance_s < -_LOSS_MEMORY_S:
            if not 0 < advance_s <= length_s + _LONGEST_LOSS_S:
                advance_s = length_s
            keep = math.exp(-advance_s / _LOSS_MEMORY_S)
            self._received_s, self._expected_s = self._received_s * keep, self._expected_s * keep + advance_s
            self._newest_ns = end_ns
        self._received_s = min(self._received_s + length_s, self._expected_s)
        # A node that only repeats its last packet is as good as silent.
        if end_ns != health.end_ns or block.samples.tobytes() != self._last_samples.tobytes():
            self._heard_ns = arrived_ns
        self._last_samples = block.samples
        health.end_ns, health.packet_s, health.rate_hz = end_ns, length_s, block.rate_hz
        if self._run and not self._continues(block, smoothed and length_s < _SHORT_S):
            self._close_run()
        self._run.append(block)

    def take(self) -> list[Block]:
        """The queued blocks, joined where they abut, since every later stage pays by the block."""
        self._close_run()
        blocks, self._blocks = self._blocks, []
        return blocks

    def report(self, monotonic_ns: int) -> NodeHealth:
        clock = self.stamps.clock or self.arrivals.clock
        return replace(
            self.health,
            heard_s_ago=None if self._heard_ns is None else (monotonic_ns - self._heard_ns) / NS_PER_S,
            rate_hz=clock.rate_hz if clock else self.health.rate_hz,
            loss=round(1 - self._received_s / self._expected_s, 4) if self._expected_s else None,
        )

    def _find_columns(self, numbers: tuple[int, ...], played: bool) -> list[int] | slice:
        if played and len(numbers) == len(self._node.channels):
            return slice(None)  # a recording holds the chosen channels only
        others = self._temperature_channel, *self._slow.values()
        wanted = self._node.wire or [number for number in numbers if number not in others]
        if len(wanted) != len(self._node.channels) or not set(wanted) <= set(numbers):
            sent = list(numbers) if len(numbers) <= 16 else f"1 to {len(numbers)}"
            listed = list(self._node.wire) if self._node.wire else len(self._node.channels)
            remedy = "list them all, or choose some, as in wire: [3]"
            raise Malformed(f"it sends channels {sent}, but the site file has {listed}; {remedy}")
        return slice(None) if tuple(wanted) == numbers else [numbers.index(number) for number in wanted]

    def _continues(self, block: Block, pliable: bool) -> bool:
        last = self._run[-1]
        if block.t_ns != last.end_ns or block.boot != last.boot:
            return False
        return block.rate_hz == last.rate_hz or (pliable and block.t_ns - self._run[0].t_ns < _JOINED_S * NS_PER_S)

    def _close_run(self) -> None:
        if len(self._run) > 1:
            first, samples = self._run[0], np.concatenate([block.samples for block in self._run])
            joined = replace(first, samples=samples)
            if any(block.rate_hz != first.rate_hz for block in self._run):
                joined = replace(joined, rate_hz=len(samples) * NS_PER_S / (self._run[-1].end_ns - first.t_ns))
            self._run = [joined]
        self._blocks += self._run
        self._run = []
