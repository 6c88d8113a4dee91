"""A train, its track and a bridge, coupled. Every axle is a vertical chain of wheelset, half bogie and body."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import signal

from firmware_bridge.samples import Floats
from trainer.simulation.beam import BeamModes

DAMPING_RATIO = 0.015
# As in the train's published figures.
_GRAVITY_M_S2 = 9.81


@dataclass(frozen=True)
class Train:
    """The suspension is that of a Eurostar coach (Doménech, 2014). Pairs are primary, then secondary."""

    axles_m: Floats  # behind the first
    axle_load_n: float = 170e3
    wheelset_kg: float = 1900.0
    half_bogie_kg: float = 1450.0
    springs_n_m: tuple[float, float] = (2e6, 290e3)
    dampers_n_s_m: tuple[float, float] = (12e3, 20e3)


def hslm_a1(coaches: int = 18) -> Train:
    """The high-speed load model A1 of EN 1991-2, or a shorter train of the same cars."""
    head_m = np.array([0, 3, 14, 17, 20.525, 22.525])
    bogies_m = 36.7625 + 18 * np.arange(coaches + 1)
    tail_m = bogies_m[0] + bogies_m[-1] - head_m[::-1]
    return Train(np.concatenate([head_m, np.add.outer(bogies_m, [-1, 1]).ravel(), tail_m]))


@dataclass(frozen=True)
class TrackProfile:
    wavenumbers_rad_m: Floats
    irregularity_m: np.ndarray[tuple[int], np.dtype[np.complex128]]  # amplitude and phase by wavenumber
    spring_n_m: float = 1.5e8
    damper_n_s_m: float = 1.5e5
    spread_m: float = 0.6  # half of an axle's load reaches the deck this far before and behind it


def german_track(rng: np.random.Generator) -> TrackProfile:
    """The German high-speed irregularity spectrum, from 1 to 150 m in wavelength."""
    spacing = 0.01
    wavenumbers = np.arange(2 * np.pi / 150, 2 * np.pi, spacing)
    density = 4.032e-7 * 0.8246**2 / ((wavenumbers**2 + 0.0206**2) * (wavenumbers**2 + 0.8246**2))
    return TrackProfile(wavenumbers, np.sqrt(2 * density * spacing) * np.exp(2j * np.pi * rng.random(len(wavenumbers))))


@dataclass(frozen=True)
class CrossingConditions:
    """What differs between crossings. Weight and the bridge's stiffness are ratios to their nominal values."""

    speed_m_s: Floats
    weight: Floats
    stiffness: Floats

    def __getitem__(self, crossings: slice | list[int]) -> "CrossingConditions":
        return CrossingConditions(self.speed_m_s[crossings], self.weight[crossings], self.stiffness[crossings])


@dataclass(frozen=True)
class CrossingResponse:
    """What a train does to each mode, steps by modes, from when its load reaches the span until it has left."""

    time_s: Floats  # zero when the first axle is over the support
    forces: Floats
    omega_rad_s: Floats

    @property
    def step_s(self) -> float:
        return float(self.time_s[1] - self.time_s[0])

    def followed_by_rest(self, rest_s: float) -> "CrossingResponse":
        forces = np.pad(self.forces, ((0, round(rest_s / self.step_s)), (0, 0)))
        return CrossingResponse(self.time_s[0] + self.step_s * np.arange(len(forces)), forces, self.omega_rad_s)

    def displacements(self) -> Floats:
        """Of each mode, upward."""
        now, before, forced = _recurrence(self.omega_rad_s, self.step_s)
        by_mode = np.array(self.forces.T, float, order="C")
        for mode, force in enumerate(by_mode):
            by_mode[mode] = signal.lfilter([0, forced[mode]], [1, -now[mode], -before[mode]], force)
        return by_mode.T

    def accelerations(self, shapes: Floats) -> Floats:
        """Steps by sensors, given the mode shapes at the sensors."""
        displacements = self.displacements() @ shapes.T
        changes = np.pad(np.diff(displacements, 2, axis=0), ((1, 1), (0, 0)), "edge")
        accelerations: Floats = changes / self.step_s**2
        return accelerations


def cross(
    modes: BeamModes, track: TrackProfile, train: Train, conditions: CrossingConditions, step_m: float = 0.0125
) -> list[CrossingResponse]:
    """Central differences in steps of distance, so that crossings at all speeds share the mode shapes of each step.

    Axles arrive in their steady state on the irregularity, which is known in closed form. Only what the moving deck
    adds to it is integrated, and only for the axles on the span.
    """
    x_m = np.arange(-track.spread_m, modes.length_m + track.spread_m + step_m / 2, step_m)
    shapes = (modes.shapes(x_m - track.spread_m) + 2 * modes.shapes(x_m) + modes.shapes(x_m + track.spread_m)) / 4
    step_s = step_m / conditions.speed_m_s
    axles = _Axles(track, train, conditions, step_s)
    steady_n = axles.steady_load(x_m)

    omega_rad_s = np.outer(modes.omega_rad_s, np.sqrt(conditions.stiffness))
    now, before, forced = _recurrence(omega_rad_s, step_s)
    deflection, previous = np.zeros((2, *omega_rad_s.shape))
    arrivals = np.round(train.axles_m / step_m).astype(int)
    departures = arrivals + len(x_m)
    forces = np.empty((departures[-1], *omega_rad_s.shape), np.float32)
    for start, end in pairwise(np.union1d(arrivals, departures)):
        on_span = slice(np.count_nonzero(departures <= start), np.count_nonzero(arrivals <= start))
        for step in range(start, end):
            places = step - arrivals[on_span]
            under_axles = shapes[places]
            load_n = steady_n[places] + axles.advance(on_span, under_axles @ deflection)
            forces[step] = force = -under_axles.T @ load_n
            deflection, previous = now * deflection + before * previous + forced * force, deflection

    distance_m = x_m[0] + step_m * np.arange(len(forces))
    return [
        CrossingResponse(distance_m / speed_m_s, forces[:, :, index], omega_rad_s[:, index])
        for index, speed_m_s in enumerate(conditions.speed_m_s)
    ]


def _recurrence(omega_rad_s: Floats, step_s: Floats | float) -> tuple[Floats, Floats, Floats]:
    """The weights of a mode's present and previous displacement, and of its force, in its next displacement."""
    # The sine undoes the error that central differences make in frequency.
    restoring = (2 * np.sin(omega_rad_s * step_s / 2)) ** 2
    damping = DAMPING_RATIO * omega_rad_s * step_s
    return (2 - restoring) / (1 + damping), (damping - 1) / (1 + damping), step_s**2 / (1 + damping)


class _Axles:
    """Arrays are links of the chain (track, primary, secondary) by axles by crossings."""

    def __init__(self, track: TrackProfile, train: Train, conditions: CrossingConditions, step_s: Floats) -> None:
        self._track, self._speed_m_s = track, conditions.speed_m_s
        self._static_n = train.axle_load_n * conditions.weight
        body_kg = self._static_n / _GRAVITY_M_S2 - train.wheelset_kg - train.half_bogie_kg
        self._masses = np.array(np.broadcast_arrays(train.wheelset_kg, train.half_bogie_kg, body_kg))[:, None]
        self._springs = np.array([track.spring_n_m, *train.springs_n_m])[:, None, None]
        self._dampers = np.array([track.damper_n_s_m, *train.dampers_n_s_m])[:, None, None]
        self._dampers_per_step = self._dampers / step_s
        self._rise_per_newton = step_s**2 / self._masses
        self._heights = np.zeros((4, len(train.axles_m), len(step_s)))  # the deck, then the three masses
        self._rises, self._squeezes = np.zeros((2, *self._heights[1:].shape))

    def steady_load(self, x_m: Floats) -> Floats:
        """What an axle puts on a rigid deck, places by crossings."""
        omega = np.outer(self._track.wavenumbers_rad_m, self._speed_m_s)
        dynamic_stiffness = np.zeros(omega.shape, complex)
        for mass, spring, damper in zip(self._masses[::-1], self._springs[::-1], self._dampers[::-1], strict=True):
            link, above = spring + 1j * omega * damper, dynamic_stiffness - mass * omega**2
            dynamic_stiffness = link * above / (link + above)
        waves = self._track.irregularity_m * np.exp(1j * np.outer(x_m, self._track.wavenumbers_rad_m))
        load_n: Floats = self._static_n + (waves @ dynamic_stiffness).real
        return load_n

    def advance(self, axles: slice, deck_m: Floats) -> Floats:
        """Moves these axles on by a step, and returns the load that the deck's motion adds under each."""
        heights, rises, squeezed = self._heights[:, axles], self._rises[:, axles], self._squeezes[:, axles]
        heights[0] = deck_m
        squeeze = heights[:-1] - heights[1:]
        pushes = self._springs * squeeze + self._dampers_per_step * (squeeze - squeezed)
        squeezed[:] = squeeze
        rises += self._rise_per_newton * pushes
        rises[:-1] -= self._rise_per_newton[:-1] * pushes[1:]
        heights[1:] += rises
        load_n: Floats = pushes[0]
        return load_n
