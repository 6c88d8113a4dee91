"""The bridge as two tri-axial nodes see it at 64 Hz: bending, sway and twist under trains, road traffic and wind.

Loads are arrays of samples by motion (bending, sway, twist) by mode. Only bending is coupled to a train or weakened
by a crack. The figures for sway, twist, road traffic and wind are plausible choices, not measurements.
"""

import numpy as np
from scipy import fft, signal

from firmware_bridge.samples import Floats
from trainer.simulation.railway import DAMPING_RATIO, CrossingResponse
from trainer.simulation.skidtrask import HEALTHY, LENGTH_M, SENSORS_M, Crack, bridge_modes

RATE_HZ = 64
MODES = 3  # the fourth lies far above what 64 Hz can hold
RING_DOWN = 24 * RATE_HZ  # samples, after which the first mode is at 0.02 % of its amplitude

NODES_M, NODE_SIDES_M = SENSORS_M[:2], np.array([2.2, -2.2])
_NODE_DEPTH_M = 1.0  # below the neutral axis
_GYRATION_RADIUS_M = 2.5
_SWAY_STIFFNESS_RATIO = 3.0
_TWIST_HZ = 4.6
_TRACK_SIDE_M, _LANE_SIDE_M = 0.5, 1.6
_SIDEWAYS_SHARE = 0.01  # random sideways force, per newton of weight
_BOUNCE_SHARE = 0.05  # the same, vertically, for road vehicles
_VEHICLES_PER_S, _LORRY_SHARE = 0.3, 0.15
_SLOWEST_M_S, _FASTEST_M_S = 14.0, 25.0
_WIND = 0.3  # modal force, which stirs the deck to about 1 mm/s2
_FINE = 8  # oversampling of a train's forces before they are decimated


def respond(loads: Floats, crack: Crack, stiffness: float) -> Floats:
    """Accelerations x, y, z of each node, from rest and for `RING_DOWN` samples longer than the loads."""
    bending, healthy = bridge_modes(crack, MODES), bridge_modes(HEALTHY, MODES)
    sway_hz, twist_hz = healthy.frequencies_hz * np.sqrt(_SWAY_STIFFNESS_RATIO), _TWIST_HZ * np.arange(1, MODES + 1)
    natural_hz = np.concatenate([bending.frequencies_hz, sway_hz, twist_hz]) * np.sqrt(stiffness)

    shapes = np.zeros((len(NODES_M), 3, 3, MODES), np.float32)  # node, axis, motion, mode
    shapes[:, 0, 0] = _NODE_DEPTH_M * bending.shapes(NODES_M, 1)
    shapes[:, 2, 0] = bending.shapes(NODES_M)
    shapes[:, 1, 1] = healthy.shapes(NODES_M)
    shapes[:, 1, 2] = shapes[:, 1, 1] * _NODE_DEPTH_M / _GYRATION_RADIUS_M
    shapes[:, 2, 2] = shapes[:, 1, 1] * NODE_SIDES_M[:, None] / _GYRATION_RADIUS_M

    length = fft.next_fast_len(len(loads) + RING_DOWN, real=True)
    frequency_hz = fft.rfftfreq(length, 1 / RATE_HZ)
    ratio = (frequency_hz / natural_hz[:, None]).astype(np.float32)
    anti_alias = np.sin(np.pi / 2 * np.minimum(5 * (1 - frequency_hz / (RATE_HZ / 2)), 1)).astype(np.float32) ** 2
    accelerance = -anti_alias * ratio**2 / (1 - ratio**2 + 2j * DAMPING_RATIO * ratio)
    spectra = accelerance * fft.rfft(loads.reshape(len(loads), -1).T, length)
    accelerations: Floats = fft.irfft(shapes.reshape(-1, 3 * MODES) @ spectra, length).T
    return accelerations[: len(loads) + RING_DOWN]


def wind_loads(samples: int, rng: np.random.Generator) -> Floats:
    return _WIND * rng.standard_normal((samples, 3, MODES), np.float32)


def train_loads(crossing: CrossingResponse, rng: np.random.Generator) -> Floats:
    """From half a second before the train until half a second after it."""
    time_s = np.arange(-0.5, crossing.time_s[-1] + 0.5, 1 / (_FINE * RATE_HZ))
    fine = np.column_stack([np.interp(time_s, crossing.time_s, force, 0, 0) for force in crossing.forces.T])
    vertical = signal.resample_poly(fine, 1, _FINE)
    sideways = vertical * _SIDEWAYS_SHARE * rng.standard_normal((len(vertical), 1))
    return np.stack([vertical, sideways, vertical * _TRACK_SIDE_M / _GYRATION_RADIUS_M], axis=1)


def road_loads(samples: int, crack: Crack, rng: np.random.Generator) -> Floats:
    """Cars and lorries that arrive within these samples, in two lanes, as bouncing forces. The last spill over."""
    longest = int(LENGTH_M / _SLOWEST_M_S * RATE_HZ) + 1
    count = rng.poisson(_VEHICLES_PER_S * samples / RATE_HZ)
    weight_n = np.where(rng.random(count) < _LORRY_SHARE, rng.uniform(80e3, 400e3, count), 15e3)
    lane = rng.choice([-1, 1], (count, 1))
    travelled_m = np.outer(rng.uniform(_SLOWEST_M_S, _FASTEST_M_S, count), np.arange(longest) / RATE_HZ)
    weights = -weight_n[:, None, None] * bridge_modes(crack, MODES).shapes(
        LENGTH_M / 2 + lane * (travelled_m - LENGTH_M / 2)
    )
    bounce, sideways = rng.standard_normal((2, count, longest, 1))
    vertical = weights * (1 + _BOUNCE_SHARE * bounce)
    twisting = vertical * lane[:, None] * _LANE_SIDE_M / _GYRATION_RADIUS_M
    vehicles = np.stack([vertical, weights * _SIDEWAYS_SHARE * sideways, twisting], axis=2)
    loads = np.zeros((samples + longest, 3, MODES), np.float32)
    for arrival, vehicle in zip(rng.integers(samples, size=count), vehicles, strict=True):
        loads[arrival : arrival + longest] += vehicle
    return loads
