"""Finds the modes of a bridge that can be tracked: the poles that come back in segment after segment."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np

from edge_agent.baseline_settings import MOST_MODES
from edge_agent.pipeline.features.modes import Habits, ModeSet
from edge_agent.pipeline.features.poles import FULL_ORDER, MOST_LAGS, OWN_SHARE, Poles, merged
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats, Ints
from trainer.baseline.mode_choice import Candidates, least_sightings
from trainer.baseline.sighting import Sighting
from trainer.modal.identification import Modes, mac
from trainer.modal.subspace import Complexes

_MOST_RECURRING = 10
_SELDOM = "too few single segments show them clearly"
_FLAT = "they hardly stand above the spectrum of a single segment"
_NEIGHBOUR = "one segment cannot tell them from a neighbour of like shape"
_WANDERING = "they are weak, and wander from one segment to the next"
_CORE_SHIFT, _CORE_MAC = 0.025, 0.9
_SAME_MAC = 0.7
_WEATHER_SHIFT = 0.15  # of the log frequency
_LOADED_UNLIKENESS = 0.02  # by which load or frost takes a shape's modal assurance criterion short of 1
_BESIDE_SHARE = 0.1  # of segments; in fewer, a second pole may be the mode split in two
_LEAST_PROMINENCE = 3
_FAINT, _VAGUE = 0.05, 0.009  # of the strongest pole's amplitude, and of the frequency
_PEAK_HALF_WIDTHS = 3
_MOST_STEP = 0.035  # of the frequency, usually, from one segment to the next
_WANDER, _LEAST_WANDER = 5, 0.01  # times the other modes' scatter, and of the frequency
_LEAST_ORDER, _SPARE_ORDER = 30, 14  # states beyond the modes' own, for the load and for modes that are not listed
_CLEARLY_BETTER = 1.5
_MOSTLY = 0.9  # of the segments must be long enough for a band
_LEAST_DAMPING, _MOST_DAMPING = 0.0015, 0.12  # less is a machine, or the rhythm of the coaches
_CLOSE_RATIO, _LOW_SHARE = 2.2, 0.1  # between two frequencies; and of the rate, below which a fit remembers few cycles
_CLOSE_MAC = 0.5  # more alike than not; as they near each other their shapes mix, and grow more so
_MOST_POLES, _POLES_AT_ONCE = 3000, 100
_ALIASING_SHARE = 0.42  # of the rate: where a usual anti-alias filter begins to let the far side through


class _Mode(NamedTuple):
    frequency_hz: float
    shape: Complexes
    amplitude_m_s2: float = 0.0
    damping_ratio: float = np.nan
    error: float = np.nan
    strength: float = np.nan
    prominence: float = np.nan
    ending_prominence: float = np.nan
    presence: float = np.nan
    scatter: float = np.nan  # of the log frequency
    unlikeness: float = np.nan
    step: float = np.nan  # the mean one, of the log frequency, from one segment to the next

    @property
    def stands_out(self) -> bool:
        return self.prominence > _LEAST_PROMINENCE or self.ending_prominence > _LEAST_PROMINENCE


class _Pool:
    """The poles of a bounded number of segments, from the copies of these `decimations`. Arrays are by pole."""

    def __init__(self, sightings: Sequence[Sighting], decimations: Sequence[int], width: int, rate_hz: float) -> None:
        none = Poles.none(width)
        found = [merged({d: one.bands.get(d, none) for d in decimations}, rate_hz) for one in sightings]
        found = [poles[poles.damping_ratio < _MOST_DAMPING] for poles in found]
        step = 1 + sum(len(poles.error) for poles in found) // _MOST_POLES
        kept = list(zip(sightings, found, strict=True))[::step]
        self.segments, self.least = len(kept), least_sightings(len(kept))  # that must show a mode
        self.segment = np.repeat(np.arange(len(kept)), [len(poles.error) for _, poles in kept])
        parts = map(np.concatenate, zip(*(vars(poles).values() for _, poles in kept), strict=True))
        hz, self.dampings, self.errors, self.amplitudes, self.shapes = parts
        self.log_hz = np.log(hz)
        self.strengths = np.concatenate([p.amplitude_m_s2 / p.amplitude_m_s2.max(initial=0) for _, p in kept])
        prominences = [one.prominence[hz] for one, poles in kept for hz in poles.frequency_hz.tolist()]
        self.prominences = np.reshape(prominences, (-1, 2)).T
        self.free = np.ones(len(self.segment), bool)  # no mode has taken it

    def one_per_segment(self, among: Bools, apart: Floats) -> Ints:
        """The nearest, so that a close neighbour of like shape is left for another mode."""
        chosen = np.flatnonzero(among)
        chosen = chosen[np.argsort(apart[chosen] + self.errors[chosen])]
        return chosen[np.unique(self.segment[chosen], return_index=True)[1]]

    def left_near(self, mode: _Mode, shift: float) -> Ints:
        """The poles of its shape that no mode has taken, within `shift` of its log frequency; one per segment."""
        apart = np.abs(self.log_hz - np.log(mode.frequency_hz))
        return self.one_per_segment(
            self.free & (apart < shift) & (mac(mode.shape[None], self.shapes)[0] > _SAME_MAC), apart
        )

    def decays(self, poles: Ints) -> bool:
        return bool(np.median(self.dampings[poles]) > _LEAST_DAMPING)

    def steady(self, poles: Ints) -> bool:
        """Weather moves a mode slowly, but each walker or train has a rhythm of its own."""
        return bool(np.median(np.abs(np.diff(self.log_hz[poles]))) < _MOST_STEP)

    def mode(self, poles: Ints, every: Ints) -> _Mode:
        """From its typical poles, and from its one pole in `every` segment that shows it."""
        shape = _mean_shape(self.shapes[poles], self.errors[poles])
        parts = self.log_hz, self.amplitudes, self.dampings, self.errors, self.strengths, *self.prominences
        log_hz, *others = np.median([part[poles] for part in parts], axis=1).tolist()
        scatter = 1.48 * np.median(np.abs(self.log_hz[every] - log_hz))
        unlikeness = 1 - float(np.median(mac(shape[None], self.shapes[every])))
        step = np.abs(np.diff(self.log_hz[every])).sum() / len(every)
        return _Mode(float(np.exp(log_hz)), shape, *others)._replace(
            presence=len(every) / self.segments, scatter=scatter, unlikeness=unlikeness, step=step
        )


def find_modes(
    sightings: Sequence[Sighting], identified: Modes, layout: Layout, sound: Bools, rate_hz: float
) -> Candidates:
    """Takes the poles of healthy segments, and the modes identified from many together, on the `sound` channels."""
    decimations, pool, recurring = _best_bands(sightings, int(sound.sum()), rate_hz)
    recurring = [mode for mode in recurring if not identified.is_machine(mode.frequency_hz, mode.damping_ratio)]
    modes: list[_Mode] = []
    for mode in sorted(recurring, key=lambda one: -one.amplitude_m_s2):
        modes += [] if any(_echoes(mode, other) for other in modes) else [mode]
    refused, seldom, neighbours = {}, [], []
    for at in np.argsort(-identified.prominence):
        one = _Mode(float(identified.frequency_hz[at]), identified.shapes[at], 0.0, identified.damping_ratio[at])
        if reason := _join(modes, one, pool, rate_hz):
            refused[one.frequency_hz] = reason
            one = one._replace(presence=(len(pool.left_near(one, _CORE_SHIFT)) + 1) / (pool.segments + 1))
            seldom += [one] * (reason in (_SELDOM, _FLAT))
            neighbours += [one] * (reason == _NEIGHBOUR and _stands_apart(one, modes, pool))
    refused |= {mode.frequency_hz: _WANDERING for mode in modes if _wanders(mode, modes)}
    ringing = max((rate_hz / (2 * np.pi * one.frequency_hz * one.damping_ratio) for one in modes), default=MOST_LAGS)
    # A rhythm that drowns a mode takes up states with its overtones.
    drowned = any(mode.prominence < _LEAST_PROMINENCE for mode in modes)
    order = FULL_ORDER if drowned else min(max(2 * len(modes + seldom) + _SPARE_ORDER, _LEAST_ORDER), FULL_ORDER)
    # Now and then these do show, and would be taken for a tracked mode that has moved.
    modes += seldom + neighbours
    modes.sort(key=lambda mode: mode.frequency_hz)
    shapes = np.zeros((len(modes), len(sound)), complex)
    shapes[:, sound] = np.reshape([mode.shape for mode in modes], (-1, sound.sum()))
    parts = np.array([_real_and_phase(shape, layout) for shape in shapes]).reshape(-1, 2, len(sound))
    found_hz = np.array([mode.frequency_hz for mode in modes])
    may_alias, tracked = found_hz > _ALIASING_SHARE * rate_hz, ~np.isin(found_hz, list(refused))
    habits = Habits(*(np.array([getattr(mode, field.name) for mode in modes]) for field in fields(Habits)))
    found = ModeSet(found_hz, parts[:, 0], parts[:, 1], may_alias, tracked, round(ringing), order, decimations, habits)
    found = replace(found, close_hz=_close_hz(found, rate_hz / decimations[-1]))
    return Candidates(found, tuple(identified.frequency_hz.tolist()), refused)


def _close_hz(modes: ModeSet, rate_hz: float) -> float:
    """Damage may bring a mode down onto a lower one of like shape. Failing such a pair, the likest is at risk."""
    hz, shapes = modes.tracked_hz, modes.shapes[modes.tracked]
    above = (hz[:, None] > hz) & (hz[:, None] < np.minimum(_CLOSE_RATIO * hz, _LOW_SHARE * rate_hz))
    alike = ((shapes @ shapes.T) ** 2).max(axis=1, initial=0, where=above)
    return float(hz.max(initial=0, where=alike >= np.clip(alike.max(initial=0), _CLOSE_MAC, _SAME_MAC)))


def _best_bands(
    sightings: Sequence[Sighting], width: int, rate_hz: float
) -> tuple[tuple[int, ...], _Pool, list[_Mode]]:
    """The decimations, with their poles and modes. Each costs a fit, so it must show some mode clearly better."""

    def searched(*decimations: int) -> tuple[tuple[int, ...], _Pool, list[_Mode]]:
        pool = _Pool(sightings, decimations, width, rate_hz)
        return decimations, pool, list(_recurring(pool))

    def betters(mode: _Mode, others: list[_Mode]) -> bool:
        same = [one for one in others if abs(np.log(one.frequency_hz / mode.frequency_hz)) < _CORE_SHIFT]
        # A pole that a load has pulled aside claims a small error all the same, so the real steps count too.
        return all(
            (
                _CLEARLY_BETTER * (one.presence / mode.presence) ** 2 * np.array([mode.error, mode.step])
                < [one.error, one.step]
            ).any()
            for one in same
        )

    best = searched(1)
    counts = Counter(decimation for one in sightings for decimation in one.bands)
    for decimation in sorted(d for d, count in counts.items() if d > 1 and count > _MOSTLY * len(sightings)):
        own_hz = OWN_SHARE * rate_hz / decimation
        if any(mode.frequency_hz < own_hz / 2 and betters(mode, best[2]) for mode in searched(decimation)[2]):
            faster = best[0] if any(mode.frequency_hz > own_hz for mode in best[2]) else ()
            best = searched(*faster, decimation)
    return best


def _recurring(pool: _Pool) -> Iterator[_Mode]:
    single = pool.shapes.astype(np.complex64)

    def alike_and_apart(poles: int | slice) -> tuple[Floats, Floats]:
        return np.abs(single[poles].conj() @ single.T) ** 2, np.abs(pool.log_hz - pool.log_hz[poles, None])

    near = np.empty((len(single), len(single)), np.float32)
    for rows in (slice(first, first + _POLES_AT_ONCE) for first in range(0, len(near), _POLES_AT_ONCE)):
        alike, apart = alike_and_apart(rows)
        near[rows] = (alike > _CORE_MAC) & (apart < _CORE_SHIFT)
    # Precise poles vote louder, so the clearest modes are taken first.
    votes, count = (1 / (1 + pool.errors / 0.003)).astype(np.float32), 0
    for _ in range(5 * _MOST_RECURRING):
        if count == _MOST_RECURRING or not votes.any():
            break
        seed = int(np.argmax((near @ votes) * (votes > 0)))
        alike, apart = alike_and_apart(seed)
        same = pool.one_per_segment((votes > 0) & (alike > _SAME_MAC) & (apart < _WEATHER_SHIFT), apart)
        core = same[near[seed, same] > 0]
        votes[same] = 0
        # A bridge that is frozen half the year shows each mode in two places.
        if min(int(np.sum(alike[same] > _CORE_MAC)), 1.6 * len(core)) >= pool.least and pool.decays(core):
            mode = pool.mode(core, same)
            if mode.stands_out and pool.steady(same):
                pool.free[same], count = False, count + 1
                yield mode


def _join(modes: list[_Mode], identified: _Mode, pool: _Pool, rate_hz: float) -> str | None:
    """Adds an identified mode, unless it is there already. Or says why it cannot be tracked."""
    hz, shape = identified.frequency_hz, identified.shape
    shifts = np.abs(np.log([mode.frequency_hz / hz for mode in modes]))
    alike = mac(shape[None], np.reshape([mode.shape for mode in modes], (-1, len(shape))))[0] > _SAME_MAC
    if (alike & (shifts < _CORE_SHIFT)).any():
        return None
    if (alike & (shifts < _WEATHER_SHIFT)).any():
        return _NEIGHBOUR
    if hz > _ALIASING_SHARE * rate_hz:
        return "they are so near half the sampling rate that they may be aliases"
    if len(own := pool.left_near(identified, _CORE_SHIFT)) < pool.least:
        return _SELDOM
    if not pool.steady(pool.left_near(identified, _WEATHER_SHIFT)):
        return "they differ from one segment to the next, like the rhythm of a load"
    if not pool.decays(own):
        return "they hardly decay, like a machine or the rhythm of coaches"
    if not (mode := pool.mode(own, own)).stands_out:
        return _FLAT
    if any(_echoes(mode, other) for other in modes):
        return "they are faint enough to be echoes of a stronger mode"
    if len(modes) == MOST_MODES:
        return f"a model holds {MOST_MODES} modes at most"
    modes.append(mode)
    pool.free[own] = False
    return None


def _stands_apart(neighbour: _Mode, modes: list[_Mode], pool: _Pool) -> bool:
    """Whether it is a mode of its own: it has another shape, or shows in the same segments as the mode beside it.

    Otherwise it is that mode under load or frost, and would claim its pole when damage takes it there.
    """
    near = [mode for mode in modes if abs(np.log(mode.frequency_hz / neighbour.frequency_hz)) < _WEATHER_SHIFT]
    unlike = 1 - mac(neighbour.shape[None], np.array([mode.shape for mode in near]))[0]
    other_shape = (unlike > np.maximum(_LOADED_UNLIKENESS, [2 * mode.unlikeness for mode in near])).all()
    return bool(other_shape or len(pool.left_near(neighbour, _CORE_SHIFT)) >= _BESIDE_SHARE * pool.segments)


def _echoes(mode: _Mode, other: _Mode) -> bool:
    """A slightly non-linear mode brings faint overtones, and weaker poles of its own shape within its peak."""
    ratio = mode.amplitude_m_s2 / other.amplitude_m_s2
    width = min(_PEAK_HALF_WIDTHS * (mode.damping_ratio + other.damping_ratio), _WEATHER_SHIFT)
    beside = abs(np.log(mode.frequency_hz / other.frequency_hz)) < width
    return bool(ratio < 0.005 or (ratio < 0.5 and beside and abs(np.vdot(mode.shape, other.shape)) ** 2 > 0.9))


def _wanders(mode: _Mode, modes: list[_Mode]) -> bool:
    """Weather moves the modes much alike. A weak pole that moves far more than the others follows something else.

    A faint and vague one cannot be told from the stray poles around it.
    """
    others = [other.scatter for other in modes if other is not mode] or [np.inf]
    astray = mode.strength < 0.5 and mode.scatter > max(_WANDER * np.median(others), _LEAST_WANDER)
    return bool(astray or (mode.strength < _FAINT and mode.error > _VAGUE))


def _mean_shape(shapes: Complexes, errors: Floats) -> Complexes:
    weighted = shapes / np.maximum(errors, np.median(errors))[:, None]
    mean: Complexes = np.linalg.eigh(weighted.T @ weighted.conj()).eigenvectors[:, -1]
    return mean


def _real_and_phase(shape: Complexes, layout: Layout) -> tuple[Floats, Floats]:
    shape = shape * np.exp(-1j * np.angle(shape[np.argmax(np.abs(shape))]))
    phases = np.zeros(len(shape))
    for columns in layout.nodes.values():
        # The small constant leaves a node that hardly moves in this mode at no phase.
        phases[columns] = np.angle(np.sum(shape[columns] ** 2) + 1e-3) / 2
    real = (shape * np.exp(-1j * phases)).real
    return real / np.linalg.norm(real), phases
