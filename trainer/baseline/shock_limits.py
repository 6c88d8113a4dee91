"""Learns what traffic does to each channel, by the same rule as a gateway that has no model yet."""

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.acquisition.usual_peaks import UsualPeaks
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.samples import Bools


def learn_peaks(
    site: Monitoring, layout: Layout, usual: UsualPeaks | None, segment: Segment, sound: Bools
) -> UsualPeaks:
    """Call with each segment that the baseline accepts, in order, and with what the last call returned."""
    usual = usual or UsualPeaks.start(len(layout.channels), site.alarms.peak_band_hz)
    usual.learn(layout, segment, sound)
    return usual
