"""A segment's samples about their mean, as every sense takes them."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.acquisition.segments import Segment
from firmware_bridge.samples import Bools, Floats

# The modes that tell of a bridge's stiffness lie below half of this; faster samples are decimated towards it.
_MODAL_RATE_HZ = 64
_FILTER_REACH, _KAISER_BETA = 10, 5.0  # in decimated samples each way; as in scipy's `resample_poly`
_MOST_LOST = 0.05  # of the filter's weight, for a decimated sample to count


@dataclass(frozen=True)
class Vibration:
    """Arrays are channels by samples."""

    values: Floats  # float32 m/s2, and 0 where lost
    lost: Bools
    rate_hz: float

    @classmethod
    def of(cls, samples: Floats, rate_hz: float) -> "Vibration":
        """Takes samples by channels, with NaN where lost."""
        values = np.array(samples.T, np.float32, order="C")
        lost = ~np.isfinite(values)
        gaps = np.flatnonzero(lost)
        values.flat[gaps] = 0
        counts = len(samples) - np.bincount(gaps // len(samples), minlength=len(values))
        values -= np.divide(values.sum(axis=1), np.maximum(counts, 1), dtype=np.float32)[:, None]
        values.flat[gaps] = 0
        return cls(values, lost, rate_hz)

    def only(self, channels: Bools) -> "Vibration":
        return self if channels.all() else Vibration(self.values[channels], self.lost[channels], self.rate_hz)

    def decimated(self, factor: int) -> "Vibration":
        """Clean up to 0.42 of the new rate."""
        if factor == 1:
            return self
        reach = _FILTER_REACH * factor
        taps = np.sinc(np.arange(-reach, reach + 1) / factor) * np.kaiser(2 * reach + 1, _KAISER_BETA)
        values = _filtered(self.values, taps / taps.sum(), factor)
        lost = np.zeros(values.shape, bool)
        if self.lost.any():
            lost = _filtered(self.lost, np.abs(taps) / np.abs(taps).sum(), factor) > _MOST_LOST
        return Vibration(np.where(lost, 0, values), lost, self.rate_hz / factor)


def reduced_rate_hz(rate_hz: float, towards_hz: float = _MODAL_RATE_HZ) -> float:
    return rate_hz / max(rate_hz // towards_hz, 1)


def vibration_of(segment: Segment, towards_hz: float = _MODAL_RATE_HZ) -> Vibration:
    """Of every channel, decimated if it is fast."""
    factor = round(segment.rate_hz / reduced_rate_hz(segment.rate_hz, towards_hz))
    return Vibration.of(segment.samples, segment.rate_hz).decimated(factor)


def _filtered(values: Floats | Bools, taps: Floats, factor: int) -> Floats:
    """Every `factor`th output of a centred filter, as one product for all its phases."""
    (width, length), spans = values.shape, 2 * _FILTER_REACH + 1
    count, reach = -(-length // factor), _FILTER_REACH * factor
    padded = np.zeros((width, (count + spans - 1) * factor), np.float32)
    padded[:, reach : reach + length] = values
    phases = np.append(taps, np.zeros(factor - 1)).astype(np.float32).reshape(spans, factor)
    parts = phases @ padded.reshape(width, -1, factor).mT
    filtered: Floats = np.einsum("csst->ct", sliding_window_view(parts, count, axis=2))
    return filtered
