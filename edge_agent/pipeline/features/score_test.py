"""The predictor's sense: how a segment would pull at the coefficients of each channel's healthy linear predictor.

This is Rao's score test. It needs no ring-down and matches no poles, so it has no estimate that could be lost. Each
channel is predicted from its own past alone, which leaves it blind to gain and to skew between clocks.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.reading import Reading
from edge_agent.pipeline.features.vibration import vibration_of
from edge_agent.pipeline.prediction.predictor import whole_windows
from firmware_bridge.samples import Bools, Floats

LAGS = 10
_RATE_HZ = 128  # faster samples are decimated towards this


def lagged_covariances(segment: Segment, channels: Bools) -> tuple[Floats, Floats]:
    """Of each sample with the `LAGS` before it, channels by lags + 1 by lags + 1; and the rows behind each."""
    vibration = vibration_of(segment, _RATE_HZ).only(channels)
    whole = whole_windows(vibration.lost, LAGS)
    lagged = sliding_window_view(vibration.values.astype(float), whole.shape[1], axis=1)
    covariances, counts = np.empty((len(whole), LAGS + 1, LAGS + 1)), np.maximum(whole.sum(axis=1), 1.0)
    for at, rows in enumerate(lagged):
        rows = np.ascontiguousarray(rows) if counts[at] == whole.shape[1] else rows * whole[at].astype(float)
        covariances[at] = rows @ rows.T
    return covariances / counts[:, None, None], counts


@dataclass(frozen=True)
class ScoreTest:
    channels: Bools
    # By chosen channel, takes the lagged samples to uncorrelated ones. The last of those is the prediction error.
    whitening: Floats

    def measure(self, segment: Segment, usable: Bools) -> Reading:
        """`LAGS` features a channel: the correlation of the error with each whitened input."""
        covariances, counts = lagged_covariances(segment, self.channels)
        white = np.einsum("cij,cj->ci", self.whitening @ covariances, self.whitening[:, -1])
        pulls = white[:, :-1] / np.where(usable[self.channels] & (white[:, -1] > 0), white[:, -1], np.nan)[:, None]
        return Reading(pulls.ravel(), np.repeat(counts**-0.5, LAGS), np.repeat(np.sqrt(covariances[:, 0, 0]), LAGS))
