"""Finds the modes of a bridge: the poles that come back in segment after segment."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edge_agent.pipeline.features.modes import MOST_ERROR, ModeSet
from edge_agent.pipeline.features.poles import Poles
from edge_agent.pipeline.features.ring_down import Complexes
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import Floats

_MOST_MODES = 10
_LEAST_SHARE = 0.3  # of segments in which a mode must show
_CORE_SHIFT, _CORE_MAC = 0.025, 0.9
# Frost moves a mode this far; such poles are the same mode, not another.
_SAME_SHIFT, _SAME_MAC = 0.15, 0.7
_LEAST_DAMPING, _MOST_DAMPING = 0.0015, 0.12  # less is a machine, or the rhythm of the coaches
_MOST_POLES = 3000
_FOLDABLE_SHARE = 0.42  # of the rate: where a usual anti-alias filter begins to let the far side through


class _Mode(NamedTuple):
    frequency_hz: float
    shape: Complexes
    amplitude_m_s2: float


def find_modes(by_segment: Sequence[Poles], layout: Layout, rate_hz: float) -> ModeSet:
    """Takes the poles of healthy segments with every channel in use."""
    good = [(poles.error < MOST_ERROR) & (poles.damping_ratio < _MOST_DAMPING) for poles in by_segment]
    step = 1 + sum(mask.sum() for mask in good) // _MOST_POLES
    kept = list(zip(by_segment, good, strict=True))[::step]
    segment = np.concatenate([np.full(mask.sum(), index) for index, (_, mask) in enumerate(kept)])
    log_hz = np.log(np.concatenate([poles.frequency_hz[mask] for poles, mask in kept]))
    errors = np.concatenate([poles.error[mask] for poles, mask in kept])
    dampings = np.concatenate([poles.damping_ratio[mask] for poles, mask in kept])
    amplitudes = np.concatenate([poles.amplitude_m_s2[mask] for poles, mask in kept])
    shapes = np.concatenate([poles.shapes[mask] for poles, mask in kept])

    single = shapes.astype(np.complex64)
    mac, apart = np.abs(single.conj() @ single.T) ** 2, np.abs(log_hz - log_hz[:, None])
    near = ((mac > _CORE_MAC) & (apart < _CORE_SHIFT)).astype(np.float32)
    # Precise poles vote louder, so the clearest modes are taken first.
    votes = (1 / (1 + errors / 0.003)).astype(np.float32)
    found: list[_Mode] = []
    for _ in range(5 * _MOST_MODES):
        if len(found) == _MOST_MODES or not votes.any():
            break
        seed = np.argmax((near @ votes) * (votes > 0))
        same = np.flatnonzero((votes > 0) & (mac[seed] > _SAME_MAC) & (apart[seed] < _SAME_SHIFT))
        # One pole per segment, so that a close neighbour of like shape is left for the next round.
        same = same[np.argsort(apart[seed, same] + errors[same])]
        same = same[np.unique(segment[same], return_index=True)[1]]
        core = same[near[seed, same] > 0]
        votes[same] = 0
        # A bridge that is frozen half the year shows each mode in two places.
        shown = min(np.sum(mac[seed, same] > _CORE_MAC), 1.6 * len(core))
        if shown >= _LEAST_SHARE * len(kept) and np.median(dampings[core]) > _LEAST_DAMPING:
            shape, amplitude = _mean_shape(shapes[core], errors[core]), float(np.median(amplitudes[core]))
            found.append(_Mode(float(np.exp(np.median(log_hz[core]))), shape, amplitude))
    modes = sorted(mode for mode in found if not any(_echoes(mode, other) for other in found))
    parts = np.array([_real_and_phase(mode.shape, layout) for mode in modes]).reshape(-1, 2, len(layout.channels))
    frequency_hz = np.array([mode.frequency_hz for mode in modes])
    return ModeSet(frequency_hz, parts[:, 0], parts[:, 1], frequency_hz > _FOLDABLE_SHARE * rate_hz, frequency_hz > 0)


def _echoes(mode: _Mode, other: _Mode) -> bool:
    """A slightly non-linear mode brings faint overtones, and weaker poles of its own shape beside it."""
    ratio = mode.amplitude_m_s2 / other.amplitude_m_s2
    beside = abs(np.log(mode.frequency_hz / other.frequency_hz)) < _SAME_SHIFT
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
