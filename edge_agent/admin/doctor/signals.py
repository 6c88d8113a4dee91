"""What one node's own samples say of it."""

import math
from collections.abc import Iterator

import numpy as np

from edge_agent.admin.doctor.findings import Finding, Verdict
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.quality import diagnosis as quality
from edge_agent.site import Site
from firmware_bridge.links.health import NodeHealth
from firmware_bridge.nodes import M_S2_PER_UNIT
from firmware_bridge.samples import GRAVITY_M_S2, NS_PER_S, YEAR_2000_NS, Block, Floats, rfc3339

_FEWEST_SAMPLES = 32
_RECENT_NS = 1200 * NS_PER_S  # a broker may start with a retained message of any age
_MOST_LOSS, _MOST_OVERLAP = 0.05, 0.15
_UNHEARD_S = 10.0  # allowed for connecting, and for what is still in a node's buffer
_SLOWEST_SHARE = 0.9  # of the site's rate
_WEAKEST_DBM = -85
_MOST_GRAVITY_ERROR = 0.05
# A passage moves a stiff span by some 0.1 m/s2, and its ring-down by less.
_NOISE_M_S2: dict[Verdict, float] = {"fail": 0.05, "warn": 0.01}
_MOST_AHEAD_S, _MOST_BEHIND_S = 2.0, 10.0


class NodeChecks:
    def __init__(self, site: Site, name: str, blocks: list[Block], health: NodeHealth, now_ns: int) -> None:
        self._site, self._name, self._health, self._now_ns = site, name, health, now_ns
        self._channels = site.nodes[name].names
        # A repeated packet has the same time as its original.
        recent = {block.t_ns: block for block in blocks if abs(block.t_ns - blocks[-1].t_ns) < _RECENT_NS}
        self._blocks = [recent[t_ns] for t_ns in sorted(recent)]

    def run(self, listened_s: float) -> Iterator[Finding]:
        count = sum(len(block.samples) for block in self._blocks)
        if count < _FEWEST_SAMPLES:
            remedy = "check its power, `address` and link; tap a node that waits for a trigger"
            yield self._finding("fail", "heard", f"sent {count or 'no'} samples; {remedy}")
            return
        if any(block.samples.shape[1] != len(self._channels) for block in self._blocks):
            yield self._finding("fail", "heard", "has other channels in the running agent; restart the agent")
            return
        first, last = self._blocks[0], self._blocks[-1]
        samples, rate_hz = np.concatenate([b.samples for b in self._blocks]), self._health.rate_hz or last.rate_hz
        segment = Segment(first.t_ns, last.end_ns, rate_hz, self._channels, samples, samples, samples, None, None)
        layout = Layout("", self._channels, {self._name: list(range(len(self._channels)))})
        levels = quality.levels_of(segment)
        faults = quality.diagnose(segment, levels, layout, None)
        told = {kind: [f for f in faults if f.kind == kind] for kind in ("gap", "flat", "spikes", "clip")}
        yield self._heard(count, rate_hz, listened_s)
        yield self._rate(rate_hz)
        yield self._gravity(levels.mean)
        if broken := told["gap"] + told["flat"] + told["spikes"]:
            details = "; ".join(f"{fault.channel or 'every channel'}: {fault.detail}" for fault in broken)
            yield self._finding("fail", "noise", f"{details}; check the sensor, its cable and the digits that it sends")
        else:
            yield self._noise(levels.noise, samples)
        if clipped := ", ".join(fault.channel or "every channel" for fault in told["clip"]):
            yield self._finding("fail", "clipping", f"{clipped} reaches the end of its range; set a wider range")
        else:
            yield self._finding("pass", "clipping", f"none, with peaks of {np.nanmax(levels.peak):.2g} m/s2")
        yield self._clock(last)

    def _finding(self, verdict: Verdict, check: str, text: str) -> Finding:
        return Finding(verdict, check, self._name, text)

    def _heard(self, count: int, rate_hz: float, listened_s: float) -> Finding:
        health, loss = self._health, max(1 - self._coverage(), 0.0)
        continuous = self._site.segments.mode != "capture"
        facts = [
            f"{count} samples",
            continuous and f"{loss:.1%} missing",
            health.rssi_dbm is not None and f"{health.rssi_dbm} dBm",
            health.battery and f"battery {health.battery}",
        ]
        text = ", ".join(fact for fact in facts if fact)
        if continuous and loss > _MOST_LOSS:
            remedy = f"improve its link, and check that it really samples at {rate_hz:.4g} Hz"
            return self._finding("fail", "heard", f"{text}; {remedy}")
        packet_s = float(np.median([len(block.samples) for block in self._blocks])) / rate_hz
        if continuous and count / rate_hz < (1 - _MOST_LOSS) * listened_s - _UNHEARD_S - packet_s:
            problem = f"sent only {count / rate_hz:.0f} s of samples in {listened_s:g} s"
            return self._finding("fail", "heard", f"{problem}; check its power and link, and that it keeps sampling")
        if health.battery in ("low", "critical"):
            return self._finding("fail", "heard", f"{text}; replace the battery")
        if health.rssi_dbm is not None and health.rssi_dbm < _WEAKEST_DBM:
            return self._finding("warn", "heard", f"{text}; the signal is weak, so move an antenna")
        return self._finding("pass", "heard", text)

    def _coverage(self) -> float:
        sampled_ns = sum(block.end_ns - block.t_ns for block in self._blocks)
        return sampled_ns / (max(block.end_ns for block in self._blocks) - self._blocks[0].t_ns)

    def _rate(self, rate_hz: float) -> Finding:
        site_hz = self._site.rate_hz
        if (coverage := self._coverage()) > 1 + _MOST_OVERLAP:
            text = f"declares {rate_hz:.4g} Hz but sends about {rate_hz * coverage:.3g}; mend the rate that it declares"
            return self._finding("fail", "rate", text)
        if rate_hz < _SLOWEST_SHARE * site_hz:
            remedy = f"set it to {site_hz:g} Hz or more, or lower the site's rate_hz"
            return self._finding("fail", "rate", f"{rate_hz:.2f} Hz; {remedy}")
        resampled = f", resampled to {site_hz:g}" if abs(rate_hz - site_hz) >= 0.005 else ""
        return self._finding("pass", "rate", f"{rate_hz:.2f} Hz{resampled}")

    def _gravity(self, mean: Floats) -> Finding:
        size = float(np.linalg.norm(np.nan_to_num(mean)))
        if axis := gravity_axis(mean):
            tilt_deg = math.degrees(math.acos(min(abs(mean[axis[0]]) / size, 1)))
            tilt = f", tilted {tilt_deg:.0f} degrees" if len(mean) == 3 else ""
            return self._finding("pass", "gravity", f"{size:.2f} m/s2 along {axis[1]}{self._channels[axis[0]]}{tilt}")
        node = self._site.nodes[self._name]
        taken_as = node.unit or self._site.unit
        for unit, m_s2 in M_S2_PER_UNIT.items():
            if gravity_axis(mean / M_S2_PER_UNIT[taken_as] * m_s2):
                remedy = f"it seems to send {unit}, not {taken_as}, so set unit: {unit} for this node"
                return self._finding("fail", "gravity", f"{size:.3g} m/s2; {remedy}")
        if size < GRAVITY_M_S2 * (_MOST_GRAVITY_ERROR if len(mean) >= 3 else 1):
            text = f"{size:.2g} m/s2: filtered out, or on another axis; check `unit` against the sensor's settings"
            return self._finding("warn", "gravity", text)
        return self._finding("fail", "gravity", f"{size:.3g} m/s2, not 9.81; check its `unit`, `scale` and `offset`")

    def _noise(self, noise: Floats, samples: Floats) -> Finding:
        steps = [np.diff(np.unique(column[np.isfinite(column)])).min(initial=np.inf) for column in samples.T]
        step, floor = float(max(steps)), float(np.nanmax(noise))
        for verdict, limit in _NOISE_M_S2.items():
            if step > limit:
                remedy = "send more digits, or set a narrower range"
                return self._finding(verdict, "noise", f"values come in steps of {step:.2g} m/s2; {remedy}")
            if floor > limit:
                remedy = "try again without traffic; if it stays, check the mounting or use a quieter sensor"
                return self._finding(verdict, "noise", f"a floor of {floor:.2g} m/s2 RMS; {remedy}")
        return self._finding("pass", "noise", f"a floor of {floor:.2g} m/s2 RMS")

    def _clock(self, last: Block) -> Finding:
        ahead_s = (last.end_ns - self._now_ns) / NS_PER_S
        remedy = "synchronise it (the beacon, or NTP), or set clock: gateway for its source"
        if last.t_ns < YEAR_2000_NS or abs(ahead_s) > max(self._site.max_lateness_s, _MOST_BEHIND_S):
            return self._finding("fail", "clock", f"its last sample is stamped {rfc3339(last.end_ns)}; {remedy}")
        if ahead_s > _MOST_AHEAD_S:
            return self._finding("warn", "clock", f"{ahead_s:.0f} s ahead of the gateway; {remedy}")
        if -ahead_s > _MOST_BEHIND_S and self._site.segments.mode != "capture":
            return self._finding("warn", "clock", f"{-ahead_s:.0f} s behind; unless it is catching up, {remedy}")
        return self._finding("pass", "clock", f"its last sample is {max(-ahead_s, 0):.1f} s old")


def gravity_axis(mean: Floats) -> tuple[int, str] | None:
    """The channel that holds most of gravity and its sign, if these means add up to gravity."""
    if not abs(np.linalg.norm(mean) / GRAVITY_M_S2 - 1) <= _MOST_GRAVITY_ERROR:
        return None
    axis = int(np.abs(mean).argmax())
    return axis, "+" if mean[axis] > 0 else "-"


def mounting(site: Site, group: str, blocks: dict[str, list[Block]]) -> Iterator[Finding]:
    """Speaks only where nodes of one kind see gravity along different axes."""
    seen = {}
    for name in site.group_nodes[group]:
        if blocks.get(name) and len(site.nodes[name].channels) == blocks[name][-1].samples.shape[1] == 3:
            seen[name] = gravity_axis(blocks[name][-1].samples.mean(axis=0))
    axes = {name: axis for name, axis in seen.items() if axis}
    if len(set(axes.values())) > 1:
        told = ", ".join(f"{sign}{site.nodes[name].names[column]}" for name, (column, sign) in axes.items())
        remedy = "unless that is meant, turn the odd node before the baseline is recorded"
        yield Finding("warn", "mounting", group, f"gravity lies along {told}; {remedy}")
