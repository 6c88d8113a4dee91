"""The slow rotation under load. A level axis reads gravity times its slope, so it traces the deck's bending.

The features are each channel's share of that rotation, so the load's weight cancels.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.modes import vibration_of
from edge_agent.pipeline.features.reading import Reading
from firmware_bridge.samples import Bools, Floats

_SMOOTHING_S = 3.0  # a Blackman window this long passes the load and stops everything above 1 Hz
_STEPS = 4  # in each window


def slow_part(segment: Segment, channels: Bools) -> Floats:
    """Steps of under a second by channels, in m/s2 about their mean."""
    vibration, rate_hz = vibration_of(segment, channels)
    window = np.blackman(min(round(_SMOOTHING_S * rate_hz), len(vibration)))
    vibration[np.isnan(vibration)] = 0
    steps = sliding_window_view(vibration, len(window), axis=0)[:: max(len(window) // _STEPS, 1)]
    slow: Floats = steps @ (window / window.sum())
    slow -= slow.mean(axis=0)
    return slow


@dataclass(frozen=True)
class Rotation:
    channels: Bools
    shape: Floats  # the usual shares of the chosen channels, of unit length

    def measure(self, segment: Segment, trusted: Bools) -> Reading:
        slow, heard = slow_part(segment, self.channels), trusted[self.channels]
        shape = self.shape * heard
        load = slow @ shape / (shape @ shape or np.nan)
        power = load @ load or np.nan
        shares = np.where(heard, load @ slow / power, np.nan)
        misfit = np.mean((slow - np.outer(load, shares)) ** 2, axis=0)
        return Reading(shares, np.sqrt(misfit / power), np.full(len(shares), np.sqrt(power / len(load))))
