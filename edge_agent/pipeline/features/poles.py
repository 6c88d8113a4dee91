"""Frequencies, damping and shapes of one segment: the poles of its autoregression, sharpened on its ring-down."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.features.autoregression import Autoregression, fit_autoregression
from edge_agent.pipeline.features.ring_down import Complexes, Roots, sharpening
from edge_agent.pipeline.features.vibration import Vibration
from edge_agent.pipeline.prediction.predictor import whole_windows
from edge_agent.pipeline.steps import Steps, at_once, together
from firmware_bridge.samples import Bools, Floats, Ints

_STATES = 72
MOST_LAGS = 32
_MOST_DIRECTIONS = 6
_ROWS_PER_STATE = 4
# Noise makes a weak mode look more damped than it is, until the ring-down is fitted.
_MOST_DAMPING, _MOST_FIRST_DAMPING = 0.15, 0.2
_SHORTEST_RING_DOWN, _LONGEST_RING_DOWN = 96, 640  # samples
_LOADED = 0.1  # a row of less weight has a load on the deck
FULL_ORDER = 48  # states, with room for more modes than a model holds
# Of a decimated copy's rate: below the first it alone gives the poles, and above the second it gives none.
OWN_SHARE, _CLEAN_SHARE = 0.3, 0.37
_AHEAD = 4 / 3  # times as far as the fit looks back
_MOST_SAMPLES = 1 << 16  # which bounds the memory; a mode that needs longer is low enough to be decimated
# Any directions in general position will do.
_START = np.sin(np.arange(2 * _STATES * FULL_ORDER) ** 2.0).reshape(-1, FULL_ORDER)


@dataclass(frozen=True)
class Poles:
    frequency_hz: Floats
    damping_ratio: Floats
    error: Floats  # standard error of the frequency, as a share of it
    amplitude_m_s2: Floats  # at which the frequency was measured
    shapes: Complexes  # poles by channels, of unit length

    @classmethod
    def none(cls, channels: int) -> "Poles":
        return cls(np.empty(0), np.empty(0), np.empty(0), np.empty(0), np.empty((0, channels), complex))

    def __add__(self, other: "Poles") -> "Poles":
        return Poles(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __getitem__(self, which: Bools | Ints) -> "Poles":
        return Poles(*(part[which] for part in vars(self).values()))


def finding_poles(
    vibration: Vibration, ringing_samples: int = MOST_LAGS, order: int = FULL_ORDER, close_hz: float = 0.0
) -> Steps[Poles]:
    """At most half of `order` poles, and the ring-down's other peaks. Samples that any channel lacks are left out.

    A fit that remembers for longer than the bridge rings still hears the load when the ring-down is over.
    Modes of like shape up to `close_hz` get a closer look.
    """
    values, lost = vibration.values[:, -_MOST_SAMPLES:], np.logical_or.reduce(vibration.lost[:, -_MOST_SAMPLES:])
    directions = _directions(values)
    width = max(len(directions), 1)
    lags = min(max(ringing_samples, math.ceil(_STATES / 2 / width)), math.ceil(_STATES / width), MOST_LAGS)
    lags = min(lags, len(lost) // (_ROWS_PER_STATE * width + 1))
    whole = whole_windows(lost, lags)
    if not len(directions) or lags < 2 or np.count_nonzero(whole) < 2 * lags * width:
        return Poles.none(len(values))
    yield
    fit = fit_autoregression(directions @ values, lags, whole, order)
    yield
    kept, *found = yield from _eigenmodes(fit.coefficients, fit.normal, order=order)
    exponents, left, slopes, shapes = (part[kept] for part in found)
    roots = Roots(exponents, *_errors_and_amplitudes(fit, left, slopes), shapes)
    yield
    if (rows := _ring_down(fit.weights, fit.energies)).stop:
        ticks = whole.nonzero()[0][rows]
        roots = yield from sharpening(
            fit.samples[:, rows], ticks - ticks[0], roots, 2 * np.pi * close_hz / vibration.rate_hz
        )
    yield
    exponents, error, amplitude_m_s2, shapes = roots
    rad_per_sample = np.abs(exponents)
    frequency_hz, damping = rad_per_sample * (vibration.rate_hz / (2 * np.pi)), -exponents.real / rad_per_sample
    return Poles(frequency_hz, damping, error, amplitude_m_s2, shapes @ directions)[damping < _MOST_DAMPING]


find_poles = at_once(finding_poles)


def poles_in_bands(
    vibration: Vibration,
    decimations: Sequence[int],
    ringing_samples: int = MOST_LAGS,
    order: int = FULL_ORDER,
    close_hz: float = 0.0,
) -> Steps[Poles]:
    """A low mode is measured on a decimated copy, where the fit's short memory holds enough of its cycles."""
    bands = {}
    for factor in decimations:
        bands[factor] = yield from finding_poles(
            vibration.decimated(factor), ringing_samples // factor, order, close_hz
        )
    return merged(bands, vibration.rate_hz)


def merged(bands: Mapping[int, Poles], rate_hz: float) -> Poles:
    """Takes the poles by decimation, in rising order. Each is taken from the slowest copy that is clean there."""
    poles = None
    for decimation, slow in bands.items():
        slow = slow[slow.frequency_hz < _CLEAN_SHARE * rate_hz / decimation] if decimation > 1 else slow
        if poles:
            # The bands overlap, so that no mode can fall between them.
            near = np.abs(np.log(poles.frequency_hz[:, None] / slow.frequency_hz)) < 0.02 + 3 * poles.error[:, None]
            twice = (near & (np.abs(poles.shapes.conj() @ slow.shapes.T) > 0.8)).any(axis=1)
            slow += poles[~twice & (poles.frequency_hz > OWN_SHARE * rate_hz / decimation)]
        poles = slow
    assert poles
    return poles


def _directions(values: Floats) -> Floats:
    """By channels. Many channels say little more than their strongest few combinations."""
    if len(values) <= _MOST_DIRECTIONS:
        return np.eye(len(values), dtype=np.float32).compress(values.max(axis=1) > values.min(axis=1), axis=0)
    strongest: Floats = np.linalg.eigh(values @ values.T).eigenvectors.T[-_MOST_DIRECTIONS:]
    return strongest


@together
def _eigenmodes(coefficients: Floats, normal: Floats, order: int) -> tuple[Bools | Complexes, ...]:
    """By pole: whether it may be a mode, its exponent per sample, its left eigenvector and how its frequency follows
    the fit (both by states), and its shape.

    Most states only average the noise away. Those that carry the modes are the strongest combinations of the predicted
    samples (Akaike 1974; Jansson's SSARX, 2003), and their eigenproblem takes a tenth of the time.
    """
    count, width, states = coefficients.shape
    ahead = width * round(_AHEAD * states / width)
    # Row by row, what takes the states to each past sample, and then to each predicted one.
    samples = np.empty((count, states + ahead, states))
    predicted, known = samples[:, states:], width
    samples[:, :states], predicted[:, :width] = np.eye(states), coefficients
    while more := min(known, ahead - known):
        # The same predictions, from the states that those so far have led to, reach twice as far.
        np.matmul(predicted[:, :more], samples[:, known : known + states], out=predicted[:, known : known + more])
        known += more
    if order < states:
        now = predicted
        # Two steps of subspace iteration, from a fixed start.
        strongest = _START[:ahead, :order]
        for _ in range(2):
            strongest = now @ (normal @ (now.mT @ strongest))
        now = np.linalg.qr(strongest).Q.mT @ now
    else:
        now = samples[:, :states]
    # A sample later, the states have moved on, and the latest is the prediction.
    then = now[..., -width:] @ coefficients
    then[..., width:] += now[..., :-width]
    weighed = now @ normal
    inverse = np.linalg.inv(weighed @ now.mT)
    roots, right = np.linalg.eig(then @ weighed.mT @ inverse)
    # In real numbers, which is faster: a pole's conjugate comes next, and that column holds the imaginary part.
    parts = np.where(roots.imag[:, None] < 0, -right.imag, right.real)
    own = np.arange(count)[:, None]
    at = (roots.imag <= 0).argsort(kind="stable")[:, : roots.shape[1] // 2]
    pairs, roots = np.hstack([at, (at + 1) % roots.shape[1]]), roots[own, at].astype(complex)
    exponents = np.log(roots)
    damping = -exponents.real / np.abs(exponents)
    kept = (roots.imag > 0) & (damping < _MOST_FIRST_DAMPING) & (damping > -0.01)
    left, dual = np.linalg.inv(parts)[own, pairs], parts.mT[own, pairs] @ inverse
    left, dual, shapes = (
        part[:, : at.shape[1]] + 1j * part[:, at.shape[1] :]
        for part in (left @ now, dual @ now, dual @ weighed[..., -width:])
    )
    lengths = np.sqrt(np.vecdot(shapes, shapes).real)[..., None]
    slopes = dual * (1 / (lengths * (roots * np.abs(exponents))[..., None]))
    return kept, exponents, left.conj() * (lengths / 2), slopes, shapes / lengths


def _errors_and_amplitudes(fit: Autoregression, left: Complexes, slopes: Complexes) -> tuple[Floats, Floats]:
    """How far each row moves each frequency; the squares add up to its variance (White's sandwich)."""
    (width, states), count = fit.coefficients.shape, len(left)
    rows, weights = fit.rows, fit.row_weights
    readers = np.concatenate([slopes.real, slopes.imag, left.real, left.imag, fit.coefficients], dtype=np.float32)
    parts = readers @ rows[:states]
    errors = rows[states:] - parts[-width:]
    kicks = np.concatenate([left.imag[:, -width:], left.real[:, -width:]], dtype=np.float32) @ errors
    kicks *= parts[: 2 * count]
    pulls = kicks[:count] + kicks[count:]
    powers = np.square(parts[2 * count : -width], out=kicks)
    powers = powers[:count] + powers[count:]
    amplitude_m_s2 = 2 * np.sqrt(powers**2 @ weights / (powers @ weights + 1e-30), dtype=float)
    # The rows under a load all pull towards its rhythm, so what is left of them also counts as one.
    variances = pulls**2 @ weights**2 + (pulls @ (weights * (weights < _LOADED))) ** 2
    return np.sqrt(fit.step * variances, dtype=float), amplitude_m_s2


def _ring_down(weights: Floats, energies: Floats) -> slice:
    """The longest stretch of rows that follows a load, if most of the free vibration is in it."""
    loaded = np.concatenate([(weights < _LOADED).nonzero()[0], [len(weights)]])
    lengths = loaded[1:] - loaded[:-1] - 1
    if (longest := lengths.max(initial=0)) < _SHORTEST_RING_DOWN:
        return slice(0)
    first = loaded[lengths.argmax()] + 1
    rows = slice(first, first + min(longest, _LONGEST_RING_DOWN))
    return rows if weights[rows] @ energies[rows] > weights @ energies / 2 else slice(0)
