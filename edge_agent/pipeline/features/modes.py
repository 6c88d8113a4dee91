"""Finds the baseline's modes again in one segment."""

from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from scipy import optimize

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.poles import Poles, find_poles
from edge_agent.pipeline.features.ring_down import Complexes
from edge_agent.pipeline.features.shapes import Spectrum
from edge_agent.pipeline.features.timing import Skew, find_skew
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats, Ints

# The modes that tell of a bridge's stiffness lie below half of this; faster samples are decimated towards it.
_MODAL_RATE_HZ = 64
MOST_ERROR = 0.02
_MOST_SHIFT = 0.3
_LEAST_MAC = 0.7
_LEAST_SEEN = 0.15  # of a shape's length, on the channels in use
_SHAPE_DOUBT = 0.03  # frost or damage may turn a smaller part of a shape right round


@dataclass(frozen=True)
class ModeSet:
    frequency_hz: Floats
    shapes: Floats  # modes by channels, of unit length
    phases_rad: Floats  # of each channel's node, for modes that are not quite real and nodes with a steady skew
    dependable: Bools  # shows in nearly every segment
    foldable: Bools  # so near half the rate that it may be the alias of a higher mode, which moves the opposite way
    # These and the modes that training dropped. Poles are shared out among them all, as they were in training.
    among: "ModeSet | None" = None


@dataclass(frozen=True)
class Observation:
    """By mode; NaN where it was not found, and in a shape also where a channel was not trusted."""

    frequency_hz: Floats
    error: Floats
    damping_ratio: Floats
    amplitude_m_s2: Floats
    shapes: Floats
    covariances: Floats
    skews: dict[str, Skew]  # against one of the nodes
    rate_hz: float


ByMode = TypeVar("ByMode", ModeSet, Observation)


def only(by_mode: ByMode, kept: Bools) -> ByMode:
    arrays: dict[str, Any] = {name: value[kept] for name, value in vars(by_mode).items() if np.ndim(value)}
    return replace(by_mode, **arrays)


def modal_rate_hz(rate_hz: float) -> float:
    return rate_hz / max(rate_hz // _MODAL_RATE_HZ, 1)


def vibration_of(segment: Segment, usable: Bools) -> tuple[Floats, float]:
    """The usable channels about their mean, and their rate."""
    samples = segment.samples[:, usable].astype(float)
    missing = np.isnan(samples)
    vibration = samples - (np.nanmean(samples, axis=0) if missing.any() else samples.mean(axis=0))
    rate_hz = modal_rate_hz(segment.rate_hz)
    if rate_hz == segment.rate_hz:
        return vibration, rate_hz
    from scipy import signal  # 26 MB that a site at 64 Hz never needs

    return signal.resample_poly(vibration, 1, round(segment.rate_hz / rate_hz), axis=0, padtype="line"), rate_hz


def observe(segment: Segment, layout: Layout, modes: ModeSet, usable: Bools, trusted: Bools) -> Observation:
    """A channel with the wrong gain or direction is `usable` for frequencies, but not `trusted` for shapes."""
    if whole := modes.among:
        return only(observe(segment, layout, whole, usable, trusted), np.isin(whole.frequency_hz, modes.frequency_hz))
    vibration, rate_hz = vibration_of(segment, usable)
    poles = find_poles(vibration, rate_hz)
    found, at = match(poles, layout, modes, usable, trusted)
    count, width = modes.shapes.shape
    values = np.full((4, count), np.nan)
    values[:, found] = poles.frequency_hz[at], poles.error[at], poles.damping_ratio[at], poles.amplitude_m_s2[at]
    frequency_hz, error, damping_ratio, amplitude = values
    amplitude /= np.linalg.norm(modes.shapes[:, usable], axis=1).clip(_LEAST_SEEN)

    shapes = np.full((count, width), np.nan, complex)
    covariances = np.zeros((count, width, width))
    if trusted.sum() > 1 and len(found):
        spectrum, among = Spectrum(vibration[:, trusted[usable]], rate_hz), np.ix_(trusted, trusted)
        for k in found[np.linalg.norm(modes.shapes[found][:, trusted], axis=1) > _LEAST_SEEN]:
            shapes[k, trusted], covariances[k][among] = spectrum.shape(
                frequency_hz[k], damping_ratio[k], modes.shapes[k, trusted]
            )
    shapes *= np.exp(-1j * modes.phases_rad)
    skews = _remove_skews(shapes, covariances, layout, modes, 2 * np.pi * frequency_hz / rate_hz)
    # What is left of the phase is common to all channels.
    shapes *= np.exp(-1j * np.angle(np.nansum(shapes * modes.shapes, axis=1, keepdims=True)))
    return Observation(frequency_hz, error, damping_ratio, amplitude, shapes.real, covariances, skews, rate_hz)


def match(poles: Poles, layout: Layout, modes: ModeSet, usable: Bools, trusted: Bools) -> tuple[Ints, Ints]:
    """The modes that were found, and the pole of each."""
    shifts = np.log(poles.frequency_hz / modes.frequency_hz[:, None])
    found = np.zeros((len(poles.shapes), len(usable)), complex)
    found[:, usable] = poles.shapes
    mac, loose = _mac(modes, found, layout, trusted)
    cost = (shifts / 0.08) ** 2 + 10 * (1 - loose) + 2 * (1 - mac) + np.log(poles.error / MOST_ERROR + 0.01)
    cost -= np.log(poles.amplitude_m_s2 / poles.amplitude_m_s2.max(initial=0) + 0.01)
    seen = np.linalg.norm(modes.shapes[:, usable], axis=1, keepdims=True) > _LEAST_SEEN
    # Where shapes cannot tell the modes apart, only a small shift is believed.
    most_shift = _MOST_SHIFT if trusted.sum() > 1 else _MOST_SHIFT / 2
    alike = seen & (np.abs(shifts) < most_shift) & (loose > _LEAST_MAC) & (poles.error < MOST_ERROR)
    # Bounded gains, so that a mode whose pole is missing does not take its neighbour's.
    rows, columns = _assign(np.where(alike, np.exp(-cost / 4), 0))

    # A change so large that the modes are not recognised must not hide itself: clear strangers take their places.
    lost = modes.dependable & ~alike.any(axis=1)
    if trusted.all() and 2 * lost.sum() >= modes.dependable.sum():
        strong = poles.amplitude_m_s2 > 0.2 * poles.amplitude_m_s2.max(initial=0)
        stranger = strong & (poles.error < 0.005) & (poles.damping_ratio > 0.002) & ~alike.any(axis=0)
        more_rows, more_columns = _assign(np.outer(lost, stranger) * np.exp(-np.abs(shifts)))
        return np.r_[rows, more_rows], np.r_[columns, more_columns]
    return rows, columns


def _assign(gains: Floats) -> tuple[Ints, Ints]:
    rows, columns = optimize.linear_sum_assignment(gains, maximize=True)
    paired = gains[rows, columns] > 0
    return rows[paired], columns[paired]


def _mac(modes: ModeSet, found: Complexes, layout: Layout, trusted: Bools) -> tuple[Floats, Floats]:
    """The modal assurance criterion of each mode with each pole, and the same if each node may have its own phase."""
    if not trusted.any():
        return np.ones((len(modes.shapes), len(found))), np.ones((len(modes.shapes), len(found)))
    expected = modes.shapes * np.exp(-1j * modes.phases_rad) * trusted
    products = np.array([expected[:, at] @ found[:, at].T for at in layout.nodes.values()])
    lengths = np.outer(np.linalg.norm(expected, axis=1), np.linalg.norm(found[:, trusted], axis=1)) + 1e-12
    return (np.abs(products.sum(axis=0)) / lengths) ** 2, (np.abs(products).sum(axis=0) / lengths) ** 2


def _remove_skews(
    shapes: Complexes, covariances: Floats, layout: Layout, modes: ModeSet, rad_per_sample: Floats
) -> dict[str, Skew]:
    """Turns each node's part of the shapes back, in place."""
    heard = {node: at for node, at in layout.nodes.items() if np.isfinite(shapes[:, at]).any()}
    if len(heard) < 2:
        return {}
    products, variances = {}, {}
    for node, at in heard.items():
        expected = modes.shapes[:, at]
        products[node] = np.nansum(shapes[:, at] * expected, axis=1)
        scatter = np.einsum("ki,kij,kj->k", expected, covariances[:, at][:, :, at], expected)
        squared = np.sum(expected**2, axis=1)
        variances[node] = (scatter + _SHAPE_DOUBT**2 * squared + 1e-9) / (
            np.minimum(np.abs(products[node]), squared) ** 2 + 1e-12
        )
    reference = max(heard, key=lambda node: np.sum(1 / (variances[node] + 0.01)))
    found = np.isfinite(shapes).any(axis=1)
    skews = {reference: Skew()}
    for node in (node for node in heard if node != reference):
        turns, variance = products[node] * products[reference].conj(), variances[node] + variances[reference]
        skew = skews[node] = find_skew(turns[found], variance[found], rad_per_sample[found])
        shapes[:, heard[node]] *= np.exp(1j * skew.delay_samples * rad_per_sample)[:, None]
    return skews
