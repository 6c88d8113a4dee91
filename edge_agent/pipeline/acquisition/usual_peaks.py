"""What traffic does to each channel, and from that the peak that only a strike or a collapse would pass."""

from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import FaultKind
from firmware_bridge.samples import NS_PER_S, Bools, Floats, Ints

# With these a channel's peak is not the bridge's.
FALSE_PEAKS: frozenset[FaultKind] = frozenset({"spikes", "noise", "gain", "unit"})

# A kind of train that the baseline never saw gave up to 2.4 times its third-highest peak, in simulation.
MARGIN, _STRUCK_MARGIN = 4.0, 2.0
_RANKS, _SEGMENTS_PER_RANK = 3, 10  # so that two strikes in a baseline do not set the limit
_LEAST_SHARE = 0.25  # of the node's liveliest channel
# Before any traffic is known: what EN 1990 A2.4.4.2.1 allows a deck. It halves after this many segments and hours.
_FIRST_LIMIT_M_S2, _HALVING_SEGMENTS, _HALVING_H = 5.0, 5, 6
_TURNED_M_S2 = 1.0  # in the level at rest: 6 degrees, or a tenth in gain
_OTHER_RATE = 0.1


@dataclass
class UsualPeaks:
    """Arrays end in channels."""

    band_hz: float | None  # the site's setting
    highest_m_s2: Floats  # ranks by channels, highest first
    segments: Ints
    since_ns: Ints
    hours: Floats  # that those segments span
    rest_m_s2: Floats
    rate_hz: Floats
    strikes: int = 0  # of the segments, those that raised an alarm

    @classmethod
    def start(cls, channels: int, band_hz: float | None) -> "UsualPeaks":
        segments, since_ns = np.zeros((2, channels), np.int64)
        rest_m_s2, rate_hz = np.full((2, channels), np.nan)
        return cls(band_hz, np.zeros((_RANKS, channels)), segments, since_ns, np.zeros(channels), rest_m_s2, rate_hz)

    def learn(self, layout: Layout, segment: Segment, trusted: Bools, struck: bool = False) -> None:
        """A node that was turned, or set to another rate, starts again."""
        if (peaks := segment.peaks) is None:
            return
        if (changed := self.changed(layout, peaks.rest_m_s2, peaks.rate_hz)).any():
            self.highest_m_s2[:, changed] = self.segments[changed] = self.hours[changed] = 0
            self.rest_m_s2[changed] = self.rate_hz[changed] = np.nan
        self.strikes += struck
        taken = trusted & np.isfinite(peaks.m_s2)
        ranked = np.sort(np.concatenate([self.highest_m_s2, np.where(taken, peaks.m_s2, 0)[None]]), axis=0)
        self.highest_m_s2 = ranked[:0:-1]
        self.since_ns = np.where(self.segments > 0, self.since_ns, segment.t_ns)
        self.hours = np.where(
            taken, np.fmax(self.hours, (segment.end_ns - self.since_ns) / NS_PER_S / 3600), self.hours
        )
        self.segments = self.segments + taken
        self.rest_m_s2 = np.where(taken, peaks.rest_m_s2, self.rest_m_s2)
        self.rate_hz = np.where(taken, peaks.rate_hz, self.rate_hz)

    def turned(self, columns: list[int], rest_m_s2: Floats) -> bool:
        return bool((np.abs(rest_m_s2 - self.rest_m_s2[columns]) > _TURNED_M_S2).any())

    def changed(self, layout: Layout, rest_m_s2: Floats, rate_hz: Floats) -> Bools:
        """The channels of the nodes that have been turned, or set to another rate."""
        other_rate = np.abs(rate_hz / self.rate_hz - 1) > _OTHER_RATE
        return layout.most_of_node(other_rate | (np.abs(rest_m_s2 - self.rest_m_s2) > _TURNED_M_S2))

    def limits_m_s2(self, layout: Layout) -> Floats:
        # A strike teaches nothing, unless it keeps coming, or is all that has been seen and so may be the traffic.
        rank = np.maximum(self.segments // _SEGMENTS_PER_RANK, np.minimum(self.strikes, self.segments - 1))
        rank = np.minimum(rank, _RANKS - 1)
        usual = self.highest_m_s2[rank, np.arange(len(rank))]
        usual = np.maximum(usual, _LEAST_SHARE * layout.most_of_node(usual))
        seen = np.minimum(self.segments / _HALVING_SEGMENTS, self.hours / _HALVING_H)
        limits: Floats = np.maximum(
            np.where(self.segments > self.strikes, MARGIN, _STRUCK_MARGIN) * usual, _FIRST_LIMIT_M_S2 / (1 + seen)
        )
        return limits
