"""The slow rotation under load. A level axis reads gravity times its slope, so it traces the deck's bending.

The features are each channel's share of that rotation, so the load's weight cancels.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edge_agent.pipeline.features.reading import Reading
from edge_agent.pipeline.features.vibration import Vibration
from firmware_bridge.samples import Bools, Floats

_SMOOTHING_S = 3.0  # a Blackman window this long passes the load and stops everything above 1 Hz
_STEPS = 4  # in each window


def slow_part(vibration: Vibration) -> Floats:
    """Steps of under a second by channels, in m/s2 about their mean."""
    values = vibration.values
    if vibration.lost.any():  # a sample that any channel lacks is blanked in all, which keeps their ratios
        values = values * ~vibration.lost.any(axis=0)
    window = _window(min(round(_SMOOTHING_S * vibration.rate_hz), values.shape[1]))
    step = max(len(window) // _STEPS, 1)
    shape = (values.shape[1] - len(window)) // step + 1, len(values), len(window)
    steps = np.ndarray(shape, np.float32, np.ascontiguousarray(values), strides=(4 * step, 4 * values.shape[1], 4))
    slow: Floats = np.vecdot(steps, window).astype(float)
    slow -= slow.sum(axis=0) / len(slow)
    return slow


@lru_cache(4)
def _window(samples: int) -> Floats:
    window = np.blackman(samples)
    return np.asarray(window / window.sum(), np.float32)


@dataclass(frozen=True)
class Rotation:
    channels: Bools
    shape: Floats  # the usual shares of the chosen channels, of unit length

    def measure(self, vibration: Vibration, trusted: Bools) -> Reading:
        heard = trusted[self.channels]
        if not heard.any():
            return Reading.missing(len(heard))
        slow, shape = slow_part(vibration.only(self.channels & trusted)), self.shape[heard]
        load = slow @ shape / (shape @ shape or np.nan)
        power = load @ load or np.nan
        shares, errors = np.full((2, len(heard)), np.nan)
        shares[heard] = load @ slow / power
        errors[heard] = np.sqrt(((slow - load[:, None] * shares[heard]) ** 2).sum(axis=0) / len(load) / power)
        return Reading(shares, errors, np.full(len(shares), np.sqrt(power / len(load))))
