"""Finds the modes of a bridge that can be tracked: the poles that come back in segment after segment."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from edge_agent.baseline_settings import MOST_MODES
from edge_agent.pipeline.features.modes import MOST_ERROR, WEATHER_SHIFT, ModeSet
from edge_agent.pipeline.features.poles import MOST_LAGS, Poles
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Bools, Floats, Ints
from trainer.baseline.mode_choice import Candidates
from trainer.modal.identification import Modes, mac
from trainer.modal.subspace import Complexes

_MOST_RECURRING = 10
_LEAST_SHARE = 0.3  # of segments in which a mode must show
_SELDOM = f"under {_LEAST_SHARE * 100:.0f} % of single segments show them clearly"
_CORE_SHIFT, _CORE_MAC = 0.025, 0.9
_SAME_MAC = 0.7
_LEAST_DAMPING, _MOST_DAMPING = 0.0015, 0.12  # less is a machine, or the rhythm of the coaches
_MOST_POLES = 3000
_FOLDABLE_SHARE = 0.42  # of the rate: where a usual anti-alias filter begins to let the far side through


class _Mode(NamedTuple):
    frequency_hz: float
    shape: Complexes
    amplitude_m_s2: float
    damping_ratio: float


class _Pool:
    """The precise poles of a bounded number of segments. Arrays are by pole."""

    def __init__(self, by_segment: Sequence[Poles]) -> None:
        good = [(poles.error < MOST_ERROR) & (poles.damping_ratio < _MOST_DAMPING) for poles in by_segment]
        step = 1 + sum(mask.sum() for mask in good) // _MOST_POLES
        kept = list(zip(by_segment, good, strict=True))[::step]
        self.least = _LEAST_SHARE * len(kept)  # segments that must show a mode
        self.segment = np.concatenate([np.full(mask.sum(), index) for index, (_, mask) in enumerate(kept)])
        self.log_hz = np.log(np.concatenate([poles.frequency_hz[mask] for poles, mask in kept]))
        self.errors = np.concatenate([poles.error[mask] for poles, mask in kept])
        self.dampings = np.concatenate([poles.damping_ratio[mask] for poles, mask in kept])
        self.amplitudes = np.concatenate([poles.amplitude_m_s2[mask] for poles, mask in kept])
        self.shapes = np.concatenate([poles.shapes[mask] for poles, mask in kept]).astype(np.complex128)
        self.free = np.ones(len(self.segment), bool)  # no mode has taken it

    def one_per_segment(self, among: Bools, apart: Floats) -> Ints:
        """The nearest, so that a close neighbour of like shape is left for another mode."""
        chosen = np.flatnonzero(among)
        chosen = chosen[np.argsort(apart[chosen] + self.errors[chosen])]
        return chosen[np.unique(self.segment[chosen], return_index=True)[1]]

    def decays(self, poles: Ints) -> bool:
        return bool(np.median(self.dampings[poles]) > _LEAST_DAMPING)

    def mode(self, poles: Ints) -> _Mode:
        shape = _mean_shape(self.shapes[poles], self.errors[poles])
        log_hz, *others = np.median([self.log_hz[poles], self.amplitudes[poles], self.dampings[poles]], axis=1).tolist()
        return _Mode(float(np.exp(log_hz)), shape, *others)


def find_modes(
    by_segment: Sequence[Poles], identified: Modes, layout: Layout, sound: Bools, rate_hz: float
) -> Candidates:
    """Takes the poles of healthy segments, and the modes identified from many together, on the `sound` channels."""
    pool = _Pool(by_segment)
    recurring = [mode for mode in _recurring(pool) if not identified.is_machine(mode.frequency_hz, mode.damping_ratio)]
    modes = [mode for mode in recurring if not any(_echoes(mode, other) for other in recurring)]
    refused, faint = {}, []
    for at in np.argsort(-identified.prominence):
        hz = float(identified.frequency_hz[at])
        if reason := _join(modes, hz, identified.shapes[at], pool, rate_hz):
            refused[hz] = reason
            # Now and then such a mode does show, and would be taken for a tracked one that has moved far.
            faint += [_Mode(hz, identified.shapes[at], 0.0, 0.0)] * (reason == _SELDOM)
    ringing = max((rate_hz / (2 * np.pi * one.frequency_hz * one.damping_ratio) for one in modes), default=MOST_LAGS)
    modes += faint
    modes.sort(key=lambda mode: mode.frequency_hz)
    shapes = np.zeros((len(modes), len(sound)), complex)
    shapes[:, sound] = np.reshape([mode.shape for mode in modes], (-1, sound.sum()))
    parts = np.array([_real_and_phase(shape, layout) for shape in shapes]).reshape(-1, 2, len(sound))
    found_hz = np.array([mode.frequency_hz for mode in modes])
    foldable, tracked = found_hz > _FOLDABLE_SHARE * rate_hz, ~np.isin(found_hz, list(refused))
    found = ModeSet(found_hz, parts[:, 0], parts[:, 1], foldable, tracked, round(ringing))
    return Candidates(found, tuple(identified.frequency_hz.tolist()), refused)


def _recurring(pool: _Pool) -> Iterator[_Mode]:
    single = pool.shapes.astype(np.complex64)
    alike, apart = np.abs(single.conj() @ single.T) ** 2, np.abs(pool.log_hz - pool.log_hz[:, None])
    near = ((alike > _CORE_MAC) & (apart < _CORE_SHIFT)).astype(np.float32)
    # Precise poles vote louder, so the clearest modes are taken first.
    votes, count = (1 / (1 + pool.errors / 0.003)).astype(np.float32), 0
    for _ in range(5 * _MOST_RECURRING):
        if count == _MOST_RECURRING or not votes.any():
            break
        seed = np.argmax((near @ votes) * (votes > 0))
        same = pool.one_per_segment(
            (votes > 0) & (alike[seed] > _SAME_MAC) & (apart[seed] < WEATHER_SHIFT), apart[seed]
        )
        core = same[near[seed, same] > 0]
        votes[same] = 0
        # A bridge that is frozen half the year shows each mode in two places.
        if min(np.sum(alike[seed, same] > _CORE_MAC), 1.6 * len(core)) >= pool.least and pool.decays(core):
            pool.free[same], count = False, count + 1
            yield pool.mode(core)


def _join(modes: list[_Mode], hz: float, shape: Complexes, pool: _Pool, rate_hz: float) -> str | None:
    """Adds an identified mode, unless it is there already. Or says why it cannot be tracked."""
    shifts = np.abs(np.log([mode.frequency_hz / hz for mode in modes]))
    alike = mac(shape[None], np.reshape([mode.shape for mode in modes], (-1, len(shape))))[0] > _SAME_MAC
    if (alike & (shifts < _CORE_SHIFT)).any():
        return None
    if (alike & (shifts < WEATHER_SHIFT)).any():
        return "one segment cannot tell them from a neighbour of like shape"
    if hz > _FOLDABLE_SHARE * rate_hz:
        return "they are so near half the sampling rate that they may be aliases"
    apart = np.abs(pool.log_hz - np.log(hz))
    own = pool.one_per_segment(
        pool.free & (apart < _CORE_SHIFT) & (mac(shape[None], pool.shapes)[0] > _SAME_MAC), apart
    )
    if len(own) < pool.least:
        return _SELDOM
    if not pool.decays(own):
        return "they hardly decay, like a machine or the rhythm of coaches"
    if any(_echoes(pool.mode(own), other) for other in modes):
        return "they are faint enough to be echoes of a stronger mode"
    if len(modes) == MOST_MODES:
        return f"a model holds {MOST_MODES} modes at most"
    modes.append(pool.mode(own))
    pool.free[own] = False
    return None


def _echoes(mode: _Mode, other: _Mode) -> bool:
    """A slightly non-linear mode brings faint overtones, and weaker poles of its own shape beside it."""
    ratio = mode.amplitude_m_s2 / other.amplitude_m_s2
    beside = abs(np.log(mode.frequency_hz / other.frequency_hz)) < WEATHER_SHIFT
    return bool(ratio < 0.005 or (ratio < 0.5 and beside and abs(np.vdot(mode.shape, other.shape)) ** 2 > 0.9))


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
