"""Clock skew between nodes, which turns each mode's phase in proportion to its frequency."""

from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.features.ring_down import Complexes
from firmware_bridge.samples import Floats

_SEARCHED_SAMPLES = np.arange(-160, 161) / 10
_DELAY_COSTS = 4 * np.sqrt(np.abs(_SEARCHED_SAMPLES))  # as chi-squares
_PHASE_FLOOR_RAD = 0.02


@dataclass(frozen=True)
class Skew:
    delay_samples: float = 0.0
    reversed: bool = False  # every mode has turned by half a cycle: the node reads with the wrong sign
    certainty: float = 0.0  # how much better this explains the phases than no skew, as a chi-square


def find_skews(turns: Complexes, variances: Floats, rad_per_sample: Floats) -> list[Skew]:
    """From each mode's phase at some nodes against another, nodes by modes, where the baseline had none."""
    weights = 2 / (variances + _PHASE_FLOOR_RAD**2)
    phasors = weights * np.exp(1j * np.angle(turns))
    unskewed, perfect = phasors.real.sum(axis=1), weights.sum(axis=1)
    # One mode fits a delay of any whole number of its periods: prefer the shortest.
    searched = np.max(perfect - unskewed) >= _DELAY_COSTS
    tried = _SEARCHED_SAMPLES[searched]
    phases = np.multiply(rad_per_sample[:, None], tried, dtype=np.float32)
    fits = phasors.real @ np.cos(phases) - phasors.imag @ np.sin(phases)
    delays = tried[np.argmax(fits - _DELAY_COSTS[searched], axis=1)]
    left = np.angle(turns * np.exp(1j * delays[:, None] * rad_per_sample))
    delays -= (weights * left) @ rad_per_sample / (weights @ rad_per_sample**2 + 10)
    skewed = phasors * np.exp(1j * delays[:, None] * rad_per_sample)
    sums = np.array([delays, skewed.real.sum(axis=1), unskewed, perfect])
    return [_judged(len(rad_per_sample), *own) for own in sums.T.tolist()]


def _judged(modes: int, delay: float, fit: float, unskewed: float, perfect: float) -> Skew:
    """Takes how well the phases agree with this delay, with none, and at best."""
    if -unskewed > max(fit - 10, 0.8 * perfect):
        return Skew(0.0, True, -2 * unskewed)
    # A delay that suits some modes and not the others is one odd mode's doing.
    if perfect - fit > 0.1 * (perfect - unskewed) + 3 * modes:
        return Skew()
    return Skew(delay, False, fit - unskewed)
