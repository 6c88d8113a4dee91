"""Tells a burst of wild values, as from a misread FIFO or a loose contact, from a blow.

A structure that is struck rings down. Wild values keep their size to the last, no sample follows from those before
it, and then they stop dead. They also leave the node's other axes unmoved, which no blow does.
"""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from firmware_bridge.samples import Floats

SEEN_S = 1.0  # on either side of the highest sample
FEWEST_SAMPLES = 6  # fewer may be a sharp knock
_REST_S, _BESIDE_S = 8.0, 0.25
LOUD_SHARE = 1 / 8  # of the highest sample
_PAUSE = 8  # samples that are not loud end a burst
_STRAGGLERS = 2  # the first and last wild values may happen to be small
_EDGE_RATIO = 7.0
_CROSS_AXIS_SHARE = 0.01  # what a MEMS sensor passes on to its other axes, at the least
_MOST_LAGS = 8


def is_wild(samples: Floats, channel: int, top: int, rate_hz: float, fewest: int = FEWEST_SAMPLES) -> bool:
    """Of the burst whose highest sample is in row `top`, among one node's samples by channels."""
    reach = round(SEEN_S * rate_hz)
    first = max(top - reach, 0)
    around = samples[first : top + reach + 1] - _rest(samples[max(top - round(_REST_S * rate_hz), 0) : top + reach + 1])
    values = around[:, channel].astype(float)
    loud = np.flatnonzero(np.abs(values) > LOUD_SHARE * abs(values[top - first]))
    if len(loud) < fewest:
        return False
    bursts = np.split(loud, np.flatnonzero(np.diff(loud) > _PAUSE) + 1)
    loud = next(rows for rows in bursts if rows[-1] >= top - first)
    start, end = loud[0], loud[-1] + 1
    burst = np.nan_to_num(values[start:end])
    half = len(burst) // 2
    if len(loud) < max(fewest, half) or _rms(burst[half:]) < 0.4 * _rms(burst[:half]):
        return False
    edge, beside = min(half, FEWEST_SAMPLES), max(round(_BESIDE_S * rate_hz), _PAUSE)
    starts = _is_abrupt(burst[:edge], values[:start][::-1][_STRAGGLERS:][:beside])
    stops = _is_abrupt(burst[-edge:], values[end:][_STRAGGLERS:][:beside])
    if stops and (starts or (starts is None and not first)):
        return len(burst) < FEWEST_SAMPLES or _unforeseen_share(burst) > 0.02
    if False in (starts, stops) or len(burst) < FEWEST_SAMPLES:
        return False
    third = len(burst) // 3
    if _rms(burst[-third:]) < math.exp(-1.6 / math.sqrt(third)) * _rms(burst[:third]):  # 2.5 deviations of the ratio
        return False
    others = np.delete(around[start:end], channel, axis=1)
    return others.size > 0 and _rms(others) < _CROSS_AXIS_SHARE * _rms(burst) and _unforeseen_share(burst) > 0.5


def _is_abrupt(inside: Floats, outside: Floats) -> bool | None:
    """Of one end of a burst. None if that end is not in sight."""
    outside = np.abs(outside[np.isfinite(outside)])
    return bool(_rms(inside) > _EDGE_RATIO * outside.max()) if len(outside) >= _PAUSE - _STRAGGLERS else None


def _rest(samples: Floats) -> Floats:
    """By channel, the median of the values that are there."""
    middles = np.isfinite(samples).sum(axis=0) // 2
    rest: Floats = np.sort(samples, axis=0)[middles, np.arange(samples.shape[1])]
    return rest


def _rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _unforeseen_share(burst: Floats) -> float:
    """Of its power, by linear prediction: near 0 for a few ringing modes, and near 1 for random values."""
    rows = sliding_window_view(burst, min(max(len(burst) // 6, 2), _MOST_LAGS) + 1)
    past, present = rows[:, :-1], rows[:, -1]
    errors = present - past @ np.linalg.lstsq(past, present)[0]
    return float(errors @ errors / (present @ present))
