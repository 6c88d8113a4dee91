"""Aligns crossings on the road's own unevenness, which every crossing meets at the same places.

Well above the axle's resonance, acceleration follows the surface whatever the speed, and holds next to nothing of the
bridge. So alignment neither depends on the bridge's condition nor hides a change in it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import Polynomial
from scipy import fft, ndimage, signal

from firmware_bridge.samples import Floats, Ints
from trainer.driveby.crossings import APPROACH_M, POSITION_ERROR_M, Crossing

# The best placing on another road reaches a correlation of about 0.3.
LEAST_MATCH = 0.5
_LEAST_MATCHING_SHARE = 0.7
_STEP_M = 0.01
_PIECE_M = 5.0
_MOST_STRETCH = 0.06
_REFINEMENT_M = 0.3
_SHORTEST_WAVE_M = 0.15
_SEEDS = 3


@dataclass(frozen=True)
class Alignment:
    crossing: Crossing  # with mended positions, and so a mended speed
    match: float  # correlation with the signature
    gain: float  # amplitude over the signature's


def align(crossing: Crossing, signature: Floats) -> Alignment:
    for reach_m in POSITION_ERROR_M, _REFINEMENT_M:
        crossing = _moved(crossing, signature, reach_m)
    felt = _felt(crossing)
    size, expected = np.linalg.norm(felt), np.linalg.norm(signature)
    return Alignment(crossing, float(felt @ signature / (size * expected + 1e-30)), float(size / expected))


def learn_signature(crossings: Sequence[Crossing]) -> Floats | None:
    """What the vehicle feels along this road on average, or None if the crossings have too little in common."""
    # Start from a crossing that the others agree with, at the position that they report on average.
    sample = crossings[:: max(1, len(crossings) // 8)]
    trials = [[align(crossing, _felt(seed)) for crossing in sample] for seed in sample[:_SEEDS]]
    aligned = max(trials, key=lambda trial: sum(alignment.match for alignment in trial))
    signature = _average(sample, aligned)
    for _ in range(2):
        if signature is not None:
            signature = _average(crossings, [align(crossing, signature) for crossing in crossings])
    return signature


def _average(reported: Sequence[Crossing], aligned: Sequence[Alignment]) -> Floats | None:
    pairs = [(was, now.crossing) for was, now in zip(reported, aligned, strict=True) if now.match >= LEAST_MATCH]
    if len(pairs) < _LEAST_MATCHING_SHARE * len(reported):
        return None
    edges_m = _edges_m(reported[0])
    reported_m = np.mean([np.interp(edges_m, now.x_m, was.x_m - now.x_m) for was, now in pairs], axis=0)
    centred = [replace(now, x_m=now.x_m + np.interp(now.x_m, edges_m, reported_m)) for _, now in pairs]
    signature: Floats = np.mean([_felt(crossing) for crossing in centred], axis=0)
    return signature


def _edges_m(crossing: Crossing, extra_m: float = 0.0) -> Floats:
    cells = round((crossing.route.bridge.span_m + 2 * APPROACH_M) / _STEP_M)
    extra = round(extra_m / _STEP_M)
    return np.arange(-extra, cells + extra + 1) * _STEP_M - APPROACH_M


def _felt(crossing: Crossing, extra_m: float = 0.0) -> Floats:
    """The first axle's acceleration over short waves of the road."""
    route = crossing.route
    lowest = 1.5 * max(route.vehicle.axle_hz, route.bridge.frequency_hz) / crossing.speed_m_s
    cells = crossing.along(_edges_m(crossing, extra_m))[:, 0]
    length = fft.next_fast_len(len(cells), real=True)
    cycles_m = np.arange(length) / (2 * length * _STEP_M)
    band = cycles_m**8 / (cycles_m**8 + lowest**8) / (1 + (cycles_m / max(1 / _SHORTEST_WAVE_M, 2 * lowest)) ** 4)
    felt: Floats = fft.idct(fft.dct(cells, n=length) * band)[: len(cells)]
    return felt


def _moved(crossing: Crossing, signature: Floats, reach_m: float) -> Crossing:
    """Finds each piece of the signature in the crossing, and bends its positions smoothly to suit."""
    count = round(len(signature) * _STEP_M / _PIECE_M)
    length, reach = len(signature) // count, round(reach_m / _STEP_M)
    pieces = signature[: count * length].reshape(count, length)
    stretches = np.lib.stride_tricks.sliding_window_view(_felt(crossing, reach_m), length + 2 * reach)[::length][:count]
    products = signal.fftconvolve(stretches, pieces[:, ::-1], "valid", axes=1)
    energies = signal.fftconvolve(stretches**2, np.ones((1, length)), "valid", axes=1)
    correlation = products / np.sqrt(np.maximum(energies, 0) + 0.01 * energies.max() + 1e-30)

    lags = _best_path(correlation, round(_MOST_STRETCH * length))
    found_m = (np.arange(count) + 0.5) * length * _STEP_M - APPROACH_M + (lags - reach) * _STEP_M
    weights = np.maximum(correlation[np.arange(count), lags], 1e-3 * np.abs(correlation).max() + 1e-30)
    error_m = Polynomial.fit(found_m, (lags - reach) * _STEP_M, max(2, count // 2), w=weights)
    ends_m = found_m[0] - _PIECE_M / 2, found_m[-1] + _PIECE_M / 2
    return replace(crossing, x_m=np.maximum.accumulate(crossing.x_m - error_m(np.clip(crossing.x_m, *ends_m))))


def _best_path(correlation: Floats, most_step: int) -> Ints:
    """A lag for each piece, with the greatest sum among paths that move at most `most_step` from piece to piece."""
    totals = correlation.copy()
    for piece in range(len(totals) - 2, -1, -1):
        totals[piece] += ndimage.maximum_filter1d(totals[piece + 1], 2 * most_step + 1, mode="nearest")
    path = [totals[0].argmax()]
    for row in totals[1:]:
        first = max(path[-1] - most_step, 0)
        path.append(first + row[first : path[-1] + most_step + 1].argmax())
    return np.array(path)
