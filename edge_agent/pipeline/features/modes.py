"""Finds the baseline's modes again in one segment."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edge_agent.pipeline.features.attempt import attempting
from edge_agent.pipeline.features.pairing import damping_misfit, pair
from edge_agent.pipeline.features.poles import FULL_ORDER, MOST_LAGS, Poles, poles_in_bands
from edge_agent.pipeline.features.ring_down import Complexes
from edge_agent.pipeline.features.shapes import Spectrum, regressed
from edge_agent.pipeline.features.timing import Skew, find_skews
from edge_agent.pipeline.features.vibration import Vibration
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.steps import Steps, at_once, together
from firmware_bridge.samples import Bools, Floats, Ints

MOST_ERROR = 0.02
_LEAST_MAC = 0.6
_FAR_MAC = 0.2  # not even a fracture leaves less of a shape
_MISSING = 10.0  # the cost of leaving a mode unpaired
_SELDOM = 0.5  # less, for each factor e by which the segments that show it are fewer than all
_UNKNOWN_HABITS = np.array([[0.003], [0.3], [0.9]])  # error, strength and presence of a clear mode
_CLAIM = 3.0  # the cost of leaving the strongest pole to no mode
_SHARP_CLAIM = 2 / 3  # of that, for a sharp pole with a mode's damping, wherever it is
_HOME_SHIFT, _SHARP_ERROR = 0.02, 0.005  # of the frequency, for a pole that stands just where its mode was
_RISE, _MOST_FROST = 20.0, 0.2  # the cost of each unit of log frequency by which a mode rises further than in frost
_ODD, _BENT = 2.0, 0.8  # of cost; and the angle by which damage turns a shape, for each unit of log frequency
_UNKNOWN_UNLIKENESS, _LEAST_UNLIKENESS = 0.05, 0.001
_SPLIT_GAP, _SPLIT_MAC = 0.05, 0.9
_BLEND = 0.4  # of a blend's excess damping ratio: the error of its log frequency
_BROKEN_FALL, _BROKEN_DOUBT = 0.08, 0.05  # beyond the lowest mode's; and the chance that such poles are all strays
_HIDDEN_RAD, _VEERING_SHIFT = 0.05, 0.2
_LEAST_SEEN = 0.15  # of a shape's length, on the channels in use
_SHAPE_DOUBT = 0.03  # frost or damage may turn a smaller part of a shape right round
_Skews = list[list[tuple[int, Skew]]]  # by segment: each node's number, and its skew against the first of them


@dataclass(frozen=True)
class Habits:
    """By mode, the medians of its poles in the baseline. NaN where they are not known."""

    damping_ratio: Floats
    error: Floats
    strength: Floats  # its amplitude as a share of the segment's strongest pole's
    presence: Floats  # the share of segments that show it
    unlikeness: Floats | None = None  # by which the modal assurance criterion falls short of 1


@dataclass(frozen=True)
class ModeSet:
    frequency_hz: Floats
    shapes: Floats  # modes by channels, of unit length
    phases_rad: Floats  # of each channel's node, for modes that are not quite real and nodes with a steady skew
    may_alias: Bools  # so near half the rate that it may be the alias of a higher mode, which moves the opposite way
    tracked: Bools  # the others proved unreliable, and are only here to claim their own poles
    ringing_samples: int = MOST_LAGS  # in which the mode that rings longest falls to 1/e
    order: int = FULL_ORDER  # the states that a segment's poles are given
    decimations: tuple[int, ...] = (1,)  # of the copies that the poles are found in, in rising order
    habits: Habits | None = None
    close_hz: float = 0.0  # the highest of the low modes that are so alike in shape that they may be taken for one

    @property
    def tracked_hz(self) -> Floats:
        return self.frequency_hz[self.tracked]

    def finding_poles(self, vibration: Vibration, usable: Bools) -> Steps[Poles]:
        """Their shapes have every channel, with 0 for one that is not usable."""
        poles = yield from poles_in_bands(
            vibration.only(usable), self.decimations, self.ringing_samples, self.order, self.close_hz
        )
        shapes = np.zeros((len(poles.shapes), len(usable)), complex)
        shapes[:, usable] = poles.shapes
        return Poles(poles.frequency_hz, poles.damping_ratio, poles.error, poles.amplitude_m_s2, shapes)

    poles_of = at_once(finding_poles)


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
    likeness: float  # of the nodes' spectra; low if one runs at a wrong rate, and NaN if it was not measured
    rate_hz: float
    poles: Poles  # all of the segment's
    shapes_failed: bool = False


def observing(
    vibration: Vibration, layout: Layout, modes: ModeSet, usable: Bools, trusted: Bools
) -> Steps[Observation]:
    poles = yield from modes.finding_poles(vibration, usable)
    found, at = yield from matching(poles, layout, modes, usable, trusted)
    values = np.full((4, len(modes.tracked)), np.nan)
    values[:, found] = np.array([poles.frequency_hz, poles.error, poles.damping_ratio, poles.amplitude_m_s2])[:, at]
    values[1, found] = _errors(poles, at, modes.frequency_hz[found], _habits(modes).damping_ratio[found])
    values[3] /= np.maximum(np.sqrt(modes.shapes**2 @ usable), _LEAST_SEEN)
    hz, error, damping_ratio, amplitude = values[:, modes.tracked]
    measured = yield from attempting(_shapes(vibration, layout, modes, trusted, hz, damping_ratio))
    blank = np.full((len(hz), len(usable)), np.nan)
    shapes, shape_errors, skews, likeness = measured or (blank, blank, {}, np.nan)
    by_mode = hz, error, damping_ratio, amplitude, shapes, shape_errors
    return Observation(*by_mode, skews, likeness, vibration.rate_hz, poles, not measured)


observe = at_once(observing)


def _errors(poles: Poles, at: Ints, usual_hz: Floats, usual_damping: Floats) -> Floats:
    """Of the paired poles' frequencies. A fit does not know when it has split a mode in two, or blended two.

    A split mode lies between its pole and a spare twin nearer to where it was; a far twin must be no rhythm. A blend
    is much wider than its mode, which lies anywhere within it.
    """
    hz, amplitudes, damping = poles.frequency_hz, poles.amplitude_m_s2, poles.damping_ratio
    gaps, twins = np.abs(hz / hz[at, None] - 1), np.abs(hz - usual_hz[:, None]) < np.abs(hz[at] - usual_hz)[:, None]
    twins[:, at] = False
    if twins.any():
        ratios, decays = amplitudes / amplitudes[at, None], damping > damping[at, None]
        twins &= np.abs(poles.shapes[at].conj() @ poles.shapes.T) ** 2 > _SPLIT_MAC
        twins &= (ratios > 0.5) & ((gaps < _SPLIT_GAP) | decays)
    split, blend = gaps.max(axis=1, initial=0, where=twins) / 2, _BLEND * (damping[at] - 2 * usual_damping)
    errors: Floats = np.fmax(np.maximum(poles.error[at], split), blend)
    return errors


def matching(poles: Poles, layout: Layout, modes: ModeSet, usable: Bools, trusted: Bools) -> Steps[tuple[Ints, Ints]]:
    """The modes that were found, and the pole of each."""
    mac, *costs = yield from _costs(*vars(poles).values(), usable, trusted, layout=layout, modes=modes)
    found, at = pair(
        modes.frequency_hz, poles.frequency_hz, mac, _habits(modes).damping_ratio, poles.damping_ratio, *costs
    )
    precise = poles.error[at] < MOST_ERROR
    return _with_hidden(poles, layout, modes, trusted, found[precise], at[precise])


match = at_once(matching)


def _with_hidden(
    poles: Poles, layout: Layout, modes: ModeSet, trusted: Bools, found: Ints, at: Ints
) -> tuple[Ints, Ints]:
    """A mode that has fallen on to a lower one of like shape shares its pole, and turns that pole's shape its own way.

    Dependable modes must show that the bridge has broken.
    """
    ratios = poles.frequency_hz[at] / modes.frequency_hz[found]
    # Frost lifts the lowest mode, and so lowers an alias.
    fallen = found[(ratios < (1 - _BROKEN_FALL) * np.minimum(ratios[:1], 1)) & ~modes.may_alias[found]]
    if not len(fallen) or not np.prod(1 - _habits(modes).presence[fallen]) < _BROKEN_DOUBT:
        return found, at
    # Each mode's agreement with the lowest pole, and with that pole's own mode.
    own = modes.shapes[found[0]] * np.exp(1j * modes.phases_rad[found[0]])
    (macs,), _ = _mac(modes, np.array([[poles.shapes[at[0]], own]]), layout, trusted[None, :, None])
    now_rad, usual_rad = np.arccos(np.sqrt(macs.clip(max=1))).T
    hidden = modes.tracked & (macs[:, 0] > _LEAST_MAC) & (usual_rad - now_rad > _HIDDEN_RAD)
    hidden[: found[0]] = hidden[found] = False
    if not hidden.any():
        return found, at
    kept = slice(int(ratios[0] > 1 + _BROKEN_FALL), None)  # a pole so far above the lower mode is not that mode's too
    return np.append(found[kept], hidden.argmax()), np.append(at[kept], at[0])


def _habits(modes: ModeSet) -> Habits:
    return modes.habits or Habits(*np.full((4, len(modes.tracked)), np.nan))


@together
def _costs(*stacked: Any, layout: Layout, modes: ModeSet) -> tuple[Floats, ...]:
    """From the poles' fields and the usable and trusted channels: what `pair` takes, as segments by modes by poles."""
    *fields, usable, trusted = (part[:, None] for part in stacked)
    poles, usable, trusted, habits = Poles(*fields), usable.mT, trusted.mT, _habits(modes)
    shifts = np.log(poles.frequency_hz / modes.frequency_hz[:, None])
    mac, loose = (_veered(own, shifts, modes) for own in _mac(modes, poles.shapes[:, 0], layout, trusted))
    usual = np.array([habits.error, habits.strength, habits.presence])
    error, strength, presence = np.where(usual > 0, usual, _UNKNOWN_HABITS)[:, :, None]
    heard, vague = modes.shapes**2 @ usable, poles.error / MOST_ERROR
    strength, precise = strength * np.sqrt(heard), vague < 1
    strongest = poles.amplitude_m_s2.max(axis=2, keepdims=True, initial=1e-30, where=precise)
    strengths = np.minimum(poles.amplitude_m_s2 / strongest, 1)
    # A strong pole that is too vague to give still shows that its mode has not gone elsewhere.
    telling = precise | (np.abs(shifts) < 3 * poles.error * ((vague < 2) & (strengths > 0.5)))
    possible = (heard > _LEAST_SEEN**2) & (loose > _LEAST_MAC) & telling
    # With few channels any stray pole has the right shape. Strength must then decide, and a faint mode says little.
    blind, faintness = 1 / np.maximum(trusted.sum(axis=1, keepdims=True), 1) ** 2, -np.log(strength + 1e-9)
    missing = _MISSING - blind * np.minimum(1.5 * faintness + 6 * (1 - presence), 7.5)
    missing += _SELDOM * (1 - blind) * np.log(presence)  # so a mode that is seldom seen gives way to a dependable one
    # By how many factors of e each pole is weaker and vaguer than this mode's often are.
    unreal = np.log(np.maximum(strength / 2 / strengths, 1) * np.maximum(poles.error / 2 / error, 1))
    # Strong poles are seldom strays. Nor is a sharp one that dies away as a mode did, least of all just where that
    # mode was, however weak it is beside a walker's rhythm.
    misfit = damping_misfit(habits.damping_ratio, poles.damping_ratio)
    blur = 1 + (poles.error / _SHARP_ERROR) ** 4 + misfit**2
    at_home = mac / (blur + np.square((shifts / _HOME_SHIFT) ** 2))
    claim = np.maximum(np.maximum(strengths * (1 - vague), _SHARP_CLAIM / blur) * mac, at_home)
    penalty = 2 * (1 - mac) + vague + (0.7 + 3 * blind) * unreal * (1 - at_home)
    penalty += _RISE * np.maximum(shifts - _MOST_FROST, 0) - _CLAIM * claim
    # One that is hardly ever seen may be a train's rhythm, and must not take a fallen mode that decays quite otherwise.
    penalty += (1 - presence) ** 8 * misfit
    # A mode that often hides leaves room for a stray pole. And with a phase for each node, bending and torsion look
    # alike, so a far pole gets no excuse of a skewed clock.
    far_penalty = 6 * (1 - mac) + 1.5 * unreal + 5 * vague + 6 * (1 - presence)
    far_penalty += 10 * np.log(_FAR_MAC / mac.clip(1e-3, _FAR_MAC))
    # The less of a faint mode's shape is heard, the less it vouches for a far pole.
    far_penalty += 2 * (1 - modes.shapes**2 @ trusted) * faintness
    # But a stray is seldom the strongest pole of all, and sharp, with a dependable mode's damping.
    far_penalty *= 1 - presence * (strengths * np.maximum(1 - vague, 0) / (1 + misfit)) ** 2
    return loose, np.where(possible, penalty, np.inf), missing, far_penalty, _oddness(poles, modes, loose, shifts)


def _veered(mac: Floats, shifts: Floats, modes: ModeSet) -> Floats:
    """A mode that has fallen to the lowest or past it takes on its shape if the two are alike, as coupled modes do."""
    coupled = (modes.shapes @ modes.shapes[:1].T) ** 2 > _LEAST_MAC
    near = 1 / (1 + np.square((shifts / _VEERING_SHIFT) ** 2))
    veered: Floats = np.maximum(mac, coupled * (1 - near) * (mac * np.where(shifts < 0, 1, near))[:, :1])
    return veered


def _oddness(poles: Poles, modes: ModeSet, mac: Floats, shifts: Floats) -> Floats:
    """Tells close modes apart: the cost of a shape that differs by more than habit, noise or its shift explain."""
    if not modes.close_hz or not modes.habits or modes.habits.unlikeness is None:
        return np.zeros(len(mac))
    # Noise is as often out of phase as in phase.
    noise = (1 - np.abs(np.sum(poles.shapes**2, axis=-1))) / 2
    usual = np.where(modes.frequency_hz <= modes.close_hz, np.fmin(modes.habits.unlikeness, _UNKNOWN_UNLIKENESS), 1)
    explained = usual[:, None] + _LEAST_UNLIKENESS + noise + (_BENT * shifts) ** 2
    odd: Floats = _ODD * np.log(np.maximum((1 - mac) / explained, 1))
    return odd


def _mac(modes: ModeSet, found: Complexes, layout: Layout, trusted: Bools) -> tuple[Floats, Floats]:
    """The modal assurance criterion of each mode with each pole, and the same if each node may have its own phase."""
    expected = modes.shapes * np.exp(-1j * modes.phases_rad)
    products = (_members(layout).T[:, None] * expected) @ (found.mT * trusted)[:, None]
    lengths = (modes.shapes**2 @ trusted) * (np.abs(found) ** 2 @ trusted).mT + 1e-24
    squares = np.abs(products.sum(axis=1)) ** 2, np.abs(products).sum(axis=1) ** 2
    mac, loose = np.where(trusted.any(axis=1, keepdims=True), squares / lengths, 1)
    return mac, loose


def _members(layout: Layout) -> Bools:
    """Channels by nodes."""
    members: Bools = layout.node_numbers[:, None] == np.arange(len(layout.nodes))
    return members


def _shapes(
    vibration: Vibration, layout: Layout, modes: ModeSet, trusted: Bools, frequency_hz: Floats, damping_ratio: Floats
) -> Steps[tuple[Floats, Floats, dict[str, Skew], float]]:
    """The shapes of the tracked modes, their standard errors, the skews that were taken out, and the likeness."""
    yield
    usual = modes.shapes[modes.tracked]
    shapes, errors = np.full((2, *usual.shape), np.nan)
    heard = (frequency_hz > 0) & (usual**2 @ trusted > _LEAST_SEEN**2)
    if np.count_nonzero(trusted) < 2 or not heard.any():
        return shapes, errors, {}, np.nan
    among, frequency_hz = heard[:, None] & trusted, frequency_hz[heard]
    usual, phases_rad = (
        part[among].reshape(len(frequency_hz), -1) for part in (usual, modes.phases_rad[modes.tracked])
    )
    spectrum = Spectrum(vibration.only(trusted))
    yield
    members, names = _members(layout)[trusted], list(layout.nodes)
    nodes = np.flatnonzero(members.any(axis=0))
    members, rad_per_sample = members[:, nodes], frequency_hz * (2 * np.pi / vibration.rate_hz)
    bands = *spectrum.moments(frequency_hz, damping_ratio[heard]), spectrum.noise()
    shapes[among], errors[among], skews = yield from _scaling(*bands, usual, phases_rad, members, rad_per_sample)
    return (
        shapes,
        errors,
        {names[nodes[node]]: skew for node, skew in skews},
        spectrum.likeness(members) if skews else np.nan,
    )


@together
def _scaling(
    moments: Complexes,
    bins: Ints,
    noise: Floats,
    usual: Floats,
    phases_rad: Floats,
    members: Bools,
    rad_per_sample: Floats,
) -> tuple[Floats, Floats, _Skews]:
    """The real shapes at the baseline's scale and their errors, both flattened, and the skews."""
    found, covariances = regressed(moments, bins, usual, noise)
    found *= np.exp(-1j * phases_rad)
    skews = _remove_skews(found, covariances, usual, members, rad_per_sample)
    # A shape has no size or phase of its own.
    scales = (np.vecdot(usual, usual) / np.vecdot(usual, found))[..., None]
    errors = np.sqrt(covariances.diagonal(axis1=2, axis2=3)) * np.abs(scales)
    return (found * scales).real.reshape(len(found), -1), errors.reshape(len(found), -1), skews


def _remove_skews(
    shapes: Complexes, covariances: Floats, usual: Floats, members: Bools, rad_per_sample: Floats
) -> _Skews:
    """Turns each node's part of the shapes back, in place."""
    if members.shape[2] < 2:
        return [[] for _ in shapes]
    # Segments by nodes by modes.
    products, squared = ((shapes * usual) @ members).mT, (usual**2 @ members).mT
    expected = usual[:, :, None] * members.mT[:, None]
    scatter = np.vecdot(expected @ covariances, expected).mT
    variances = (scatter + _SHAPE_DOUBT**2 * squared + 1e-9) / (np.minimum(np.abs(products), squared) ** 2 + 1e-12)
    (count, nodes, modes), clearest = products.shape, (1 / (variances + 0.01)).sum(axis=2).argmax(axis=1)
    order = (np.arange(nodes) != clearest[:, None]).argsort(kind="stable")
    products, variances, members = (
        part[np.arange(count)[:, None], order] for part in (products, variances, members.mT)
    )
    turns, variances = products[:, 1:] * products[:, :1].conj(), variances[:, 1:] + variances[:, :1]
    others = iter(
        find_skews(turns.reshape(-1, modes), variances.reshape(-1, modes), rad_per_sample.repeat(nodes - 1, 0))
    )
    skews = [[(node, next(others) if at else Skew()) for at, node in enumerate(own)] for own in order.tolist()]
    delays = np.array([[[skew.delay_samples for _, skew in own]] for own in skews]) @ members
    shapes *= np.exp(1j * rad_per_sample[:, :, None] * delays)
    return skews
