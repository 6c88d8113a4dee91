"""Finds the baseline's modes again in one segment."""

from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.poles import MOST_LAGS, Poles, find_poles
from edge_agent.pipeline.features.ring_down import Complexes
from edge_agent.pipeline.features.shapes import Spectrum
from edge_agent.pipeline.features.timing import Skew, find_skews
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats, Ints

# The modes that tell of a bridge's stiffness lie below half of this; faster samples are decimated towards it.
_MODAL_RATE_HZ = 64
MOST_ERROR = 0.02
# Of the log frequency: as far as weather moves a mode, and where it counts as missing.
WEATHER_SHIFT, _MOST_SHIFT = 0.15, 0.4
_LEAST_MAC, _LEAST_FAR_MAC = 0.7, 0.5
_LEAST_SEEN = 0.15  # of a shape's length, on the channels in use
_SHAPE_DOUBT = 0.03  # frost or damage may turn a smaller part of a shape right round


@dataclass(frozen=True)
class ModeSet:
    frequency_hz: Floats
    shapes: Floats  # modes by channels, of unit length
    phases_rad: Floats  # of each channel's node, for modes that are not quite real and nodes with a steady skew
    foldable: Bools  # so near half the rate that it may be the alias of a higher mode, which moves the opposite way
    tracked: Bools  # the others proved unreliable, and are only here to claim their own poles
    ringing_samples: int = MOST_LAGS  # in which the mode that rings longest falls to 1/e

    @property
    def tracked_hz(self) -> Floats:
        return self.frequency_hz[self.tracked]


@dataclass(frozen=True)
class Observation:
    """By tracked mode; NaN where it was not found, and in a shape also where a channel was not trusted."""

    frequency_hz: Floats
    error: Floats
    damping_ratio: Floats
    amplitude_m_s2: Floats
    shapes: Floats  # scaled to the baseline's
    shape_errors: Floats
    skews: dict[str, Skew]  # against one of the nodes
    rate_hz: float


def reduced_rate_hz(rate_hz: float, towards_hz: float = _MODAL_RATE_HZ) -> float:
    return rate_hz / max(rate_hz // towards_hz, 1)


def vibration_of(segment: Segment, channels: Bools, towards_hz: float = _MODAL_RATE_HZ) -> tuple[Floats, float]:
    """These channels about their mean, decimated if they are fast; and their rate."""
    vibration = segment.samples[:, channels].astype(float)
    present = np.isfinite(vibration)
    vibration -= np.where(present, vibration, 0).sum(axis=0) / np.maximum(present.sum(axis=0), 1)
    rate_hz = reduced_rate_hz(segment.rate_hz, towards_hz)
    if rate_hz == segment.rate_hz:
        return vibration, rate_hz
    from scipy import signal  # 26 MB that a site at 64 Hz never needs

    return signal.resample_poly(vibration, 1, round(segment.rate_hz / rate_hz), axis=0, padtype="line"), rate_hz


def observe(segment: Segment, layout: Layout, modes: ModeSet, usable: Bools, trusted: Bools) -> Observation:
    vibration, rate_hz = vibration_of(segment, usable)
    poles = find_poles(vibration, rate_hz, modes.ringing_samples)
    found, at = match(poles, layout, modes, usable, trusted)
    count, width = modes.shapes.shape
    values = np.full((4, count), np.nan)
    values[:, found] = poles.frequency_hz[at], poles.error[at], poles.damping_ratio[at], poles.amplitude_m_s2[at]
    frequency_hz, error, damping_ratio, amplitude = values
    amplitude /= np.linalg.norm(modes.shapes[:, usable], axis=1).clip(_LEAST_SEEN)

    shapes = np.full((count, width), np.nan, complex)
    covariances = np.zeros((count, width, width))
    heard = found[modes.tracked[found] & (np.linalg.norm(modes.shapes[found][:, trusted], axis=1) > _LEAST_SEEN)]
    if trusted.sum() > 1 and len(heard):
        spectrum, among = Spectrum(vibration[:, trusted[usable]], rate_hz), np.ix_(heard, trusted)
        shapes[among], covariances[np.ix_(heard, trusted, trusted)] = spectrum.shapes(
            frequency_hz[heard], damping_ratio[heard], modes.shapes[among]
        )
    shapes *= np.exp(-1j * modes.phases_rad)
    skews = _remove_skews(shapes, covariances, layout, modes, 2 * np.pi * frequency_hz / rate_hz)
    # A shape has no size or phase of its own.
    shown = np.where(np.isfinite(shapes), modes.shapes, 0)
    sizes = np.nansum(shapes * shown, axis=1, keepdims=True)
    scales = np.sum(shown**2, axis=1, keepdims=True) / np.where(sizes == 0, np.inf, sizes)
    shape_errors = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)) * np.abs(scales)
    by_mode = frequency_hz, error, damping_ratio, amplitude, (shapes * scales).real, shape_errors
    frequency_hz, error, damping_ratio, amplitude, real_shapes, shape_errors = (a[modes.tracked] for a in by_mode)
    return Observation(frequency_hz, error, damping_ratio, amplitude, real_shapes, shape_errors, skews, rate_hz)


def match(poles: Poles, layout: Layout, modes: ModeSet, usable: Bools, trusted: Bools) -> tuple[Ints, Ints]:
    """The modes that were found, and the pole of each."""
    shifts = np.log(poles.frequency_hz / modes.frequency_hz[:, None])
    found = np.zeros((len(poles.shapes), len(usable)), complex)
    found[:, usable] = poles.shapes
    mac, loose = _mac(modes, found, layout, trusted)
    cost = (shifts / 0.08) ** 2 + 10 * (1 - loose) + 2 * (1 - mac) + np.log(poles.error / MOST_ERROR + 0.01)
    cost -= np.log(poles.amplitude_m_s2 / poles.amplitude_m_s2.max(initial=0) + 0.01)
    seen = np.linalg.norm(modes.shapes[:, usable], axis=1, keepdims=True) > _LEAST_SEEN
    # The less of a shape is heard, the less it vouches for a far pole.
    reach = np.maximum(_MOST_SHIFT * modes.shapes**2 @ trusted, WEATHER_SHIFT)[:, None]
    alike = seen & (np.abs(shifts) < reach) & (loose > _LEAST_MAC) & (poles.error < MOST_ERROR)
    # With a phase for each node, bending and torsion look alike. So a far pole gets no excuse of a skewed clock.
    alike &= (np.abs(shifts) < WEATHER_SHIFT) | (mac > _LEAST_FAR_MAC)
    # The best pair first, so that a mode whose pole is missing does not take its neighbour's.
    cost[~alike] = np.inf
    pairs = []
    while cost.min(initial=np.inf) < np.inf:
        mode, pole = divmod(int(cost.argmin()), cost.shape[1])
        pairs.append((mode, pole))
        cost[mode] = cost[:, pole] = np.inf
    found_modes, their_poles = np.array(pairs, int).reshape(-1, 2).T
    return found_modes, their_poles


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
    members = layout.node_numbers[:, None] == np.arange(len(layout.nodes))  # channels by nodes
    measured = np.isfinite(shapes)
    heard = np.flatnonzero(measured.any(axis=0) @ members).tolist()
    if len(heard) < 2:
        return {}
    # Modes by nodes.
    products, squared = np.where(measured, shapes * modes.shapes, 0) @ members, modes.shapes**2 @ members
    expected = modes.shapes[:, :, None] * members
    scatter = np.sum(expected * (covariances @ expected), axis=1)
    variances = (scatter + _SHAPE_DOUBT**2 * squared + 1e-9) / (np.minimum(np.abs(products), squared) ** 2 + 1e-12)
    reference = heard.pop(np.sum(1 / (variances[:, heard] + 0.01), axis=0).argmax())
    found, names = measured.any(axis=1), list(layout.nodes)
    turns, variances = (
        (products * products[:, [reference]].conj())[found],
        (variances + variances[:, [reference]])[found],
    )
    others = find_skews(turns.T[heard], variances.T[heard], rad_per_sample[found])
    skews = {names[reference]: Skew()} | {names[node]: skew for node, skew in zip(heard, others, strict=True)}
    delays = members[:, heard] @ np.array([skew.delay_samples for skew in others])
    shapes *= np.exp(1j * np.outer(rad_per_sample, delays))
    return skews
