"""Speed, direction and deflection of one passage, by maximum likelihood over its slow motion.

Two things tell the speed. The channels differ in a way that depends on it, whatever the load. And a train is nearly an
even load with two ends, so the time that the deck takes to bend depends on it too.
"""

import math
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.detection.location.beam import ALONG, UP
from edge_agent.pipeline.detection.location.decks import Deck
from edge_agent.pipeline.messages import Traffic
from edge_agent.pipeline.traffic.influence import SPEEDS_M_S, Influence
from edge_agent.pipeline.traffic.slow_motion import REST_S, about_rest, fill_gaps, noise_density
from firmware_bridge.samples import Bools, Floats, Ints

_SHORTEST_S, _LONGEST_S, _MOST_LOST_S = 32, 128, 2.0  # the first is of the transform
# As shares of the signal near each frequency: what the beam gets wrong, and what forces that do not travel add at 1 Hz.
_BEAM_ERROR, _RINGING = 0.02, 0.5
_DRIFT_HZ, _JOIN_HZ = 0.05, 0.5  # a sensor drifts below the first; above the second, acceleration gives deflection
# How far a train's spectrum is from an even load's, as shares of its weight: over many cars, and within one.
_UNEVEN_CARS, _UNEVEN_AXLES, _CAR_M = 0.07, 0.3, 25.0
_LOADED_SHARE = 0.3  # of the transform's length
_LANES = np.linspace(-1, 1, 21)[:, None]
_SURE_SIGMAS, _MOST_MISFIT, _MOST_ERROR = 3.0, 25.0, 0.5
# These make the errors hold nine times in ten on simulated bridges.
_OVERCONFIDENCE, _LEAST_SPEED_ERROR = 3.5, 0.05
_LEAST_DEFLECTION_ERROR, _SUPPORT_ERROR, _ONE_MODE_ERROR = 0.05, 0.2, 0.4


@dataclass(frozen=True)
class TrafficMeter:
    deck: Deck
    _influences: dict[tuple[float, bool], Influence] = field(default_factory=dict, repr=False, compare=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_influences": {}}

    def __call__(self, segment: Segment, trusted: Bools) -> Traffic:
        deck, rate_hz, count = self.deck, segment.rate_hz, len(segment.samples)
        probes, samples = deck.fit.probes, segment.samples.T[deck.columns]
        lost = np.isnan(samples)
        heard = trusted[deck.columns] & (lost.sum(axis=1) <= _MOST_LOST_S * rate_hz)
        if len(set(probes.at_m[heard & (probes.directions == ALONG)].tolist())) < 2:
            return Traffic(reason="it takes sound tri-axial nodes at two places along the bridge")
        if not self._bending_modes:
            return Traffic(reason="no bending mode is tracked, so the deck's stiffness is not known")
        if not 3 * REST_S <= count / rate_hz <= _LONGEST_S:
            return Traffic(reason=f"the passage does not last from {3 * REST_S:g} to {_LONGEST_S} s")
        values = about_rest(samples * probes.signs[:, None].astype(np.float32), lost | ~heard[:, None], rate_hz)
        fill_gaps(values, lost & heard[:, None], rate_hz)
        size = round(_SHORTEST_S * rate_hz / 2) * 2 * math.ceil(count / rate_hz / _SHORTEST_S)
        spectra = np.fft.rfft(values, size) / np.float32(rate_hz)
        noise = noise_density(values[heard], rate_hz) * count / rate_hz

        # The modes cannot tell a node under the deck's axis from one over it that faces the other way. A load can.
        for below in False, True:
            key = size / rate_hz, below
            influence = self._influences.get(key) or self._influences.setdefault(key, Influence.of(deck, *key))
            fit = _Fit(influence, spectra, noise, probes.directions, heard)
            lane, load, known = fit.load(len(SPEEDS_M_S) - 1, 0, bins=5)
            if load[0].real * math.sqrt(known[0]) < _SURE_SIGMAS:  # it does not pull upwards
                break
        direction, speed_m_s, error = _likeliest(fit.odds(lane, abs(load[0]), count / rate_hz) * count / size)
        if self._bending_modes == 1:  # which cannot tell soft supports from a soft span
            error = math.hypot(error, _ONE_MODE_ERROR)
        at = int(np.abs(np.log(SPEEDS_M_S / speed_m_s)).argmin())
        lane, load, known = fit.load(at, direction)
        if fit.misfit(load, known) > _MOST_MISFIT:
            return Traffic(reason="the slow motion does not fit one train at a steady speed")

        vertical = probes.directions == UP
        slow_share, per_m_s2 = _joining(size, rate_hz)
        deflection = spectra[vertical] * per_m_s2
        lines = influence.lines(influence.deflections, at, direction)
        per_load = (lines[0] + lane * lines[1]).T * slow_share[: len(load)]
        deflection[:, : len(load)] += per_load * load
        mm = float(np.abs(np.fft.irfft(deflection[heard[vertical]])).max(initial=0)) * rate_hz * 1000
        noise_mm = 1000 * rate_hz * math.sqrt(2 * (np.abs(per_load) ** 2 @ (1 / known)).max(initial=0) / count / size)
        if not 1.65 * noise_mm < _MOST_ERROR * mm:
            return Traffic(reason="the load is too light to show against the sensors' noise")
        errors = round(speed_m_s * error, 2), round(math.hypot(mm * self._deflection_error, 1.65 * noise_mm), 3)
        found = Traffic(round(speed_m_s, 2), errors[0], direction, round(mm, 3), errors[1])
        if not heard[vertical].all():
            found = replace(found, deflection_mm=None, deflection_mm_error=None, reason="a node's vertical is at fault")
        if error > _MOST_ERROR:
            found = replace(
                found, speed_m_s=None, speed_m_s_error=None, direction=None, reason="several speeds fit alike"
            )
        return found

    @cached_property
    def _bending_modes(self) -> int:
        return list(self.deck.mode_kinds.values()).count("bending")

    @cached_property
    def _deflection_error(self) -> float:
        """As a share. Near a support it rests on that support's stiffness, which the modes give only roughly."""
        deck = self.deck
        clear_m = np.abs(deck.fit.probes.at_m[:, None] - deck.supports_m).min(axis=1).max()
        by_support = max(1 - 4 * float(clear_m / np.diff(deck.supports_m).max()), 0)
        return math.hypot(_LEAST_DEFLECTION_ERROR, _SUPPORT_ERROR * by_support, _ONE_MODE_ERROR / len(deck.modes))


class _Fit:
    """One passage's spectra, weighted by the inverse of their covariance at each frequency."""

    def __init__(
        self, influence: Influence, spectra: NDArray[Any], noise: float, directions: Ints, heard: Bools
    ) -> None:
        self._influence, self._heard, hz = influence, heard, influence.hz
        self._spectra = spectra[:, : len(hz)].T
        alike = (directions[:, None] == directions) & heard[:, None]
        power = influence.smoothing @ np.abs(self._spectra) ** 2 @ (alike / alike.sum(axis=0).clip(1))
        own = noise * (1 + (_DRIFT_HZ / np.maximum(hz, 0.02)[:, None]) ** 2) + _BEAM_ERROR**2 * power
        covariance = influence.ringing * (power.sum(axis=1) * (_RINGING * np.minimum(hz, 1)) ** 2)[:, None, None]
        covariance[:, range(len(heard)), range(len(heard))] += np.where(heard, own, 1e9 * own.max())
        self._weights = np.linalg.inv(covariance).astype(np.float32)
        self._weighed = self._weights @ np.stack([self._spectra.real, self._spectra.imag], axis=2)

    def load(self, at: int, direction: int, bins: int | None = None) -> tuple[float, Floats, Floats]:
        """At one speed: the likeliest lane, the load's spectrum, and the inverse of that spectrum's variance."""
        lines = self._influence.lines(self._influence.readings, at, direction)[:, :bins].swapaxes(0, 1)
        told = np.vecdot(lines, self._weighed[:bins, None].view(np.complex64)[..., 0]).T
        products = (lines.conj() @ self._weights[:bins] @ lines.mT).real.T
        told = told[0] + _LANES * told[1]
        known = products[0, 0] + 2 * _LANES * products[0, 1] + _LANES**2 * products[1, 1] + 1e-30
        best = ((np.abs(told) ** 2 / known).sum(axis=1) - 2 * _LANES[:, 0] ** 2).argmax()
        return float(_LANES[best, 0]), told[best] / known[best], known[best]

    def misfit(self, load: Floats, known: Floats) -> float:
        """About 1 where the covariance holds."""
        whole = np.vdot(self._spectra, self._weighed.view(np.complex64)[..., 0]).real
        return float((whole - np.abs(load) ** 2 @ known) / len(load) / (self._heard.sum() - 1))

    def odds(self, lane: float, weight: float, longest_s: float) -> Floats:
        """Log odds, directions by speeds, of an even load of any length with a random part."""
        influence, count = self._influence, len(SPEEDS_M_S)
        lines, hz = influence.readings[0] + np.float32(lane) * influence.readings[1], influence.hz.astype(np.float32)
        known = np.einsum("fvk,fvk->fv", lines @ self._weights, lines)
        known, parts = known[:, :count] + known[:, count:], (lines @ self._weighed).view(np.complex64)[..., 0]
        told = parts[:, :count] + np.array([-1j, 1j], np.complex64)[:, None, None] * parts[:, count:]
        within_car = 1 - 1 / (1 + ((hz[:, None] * _CAR_M / SPEEDS_M_S.astype(np.float32)) ** 2) ** 2)
        uneven = float(weight) ** 2 * (_UNEVEN_CARS**2 + _UNEVEN_AXLES**2 * within_car)
        share = 1 / (1 + known * uneven)
        odds = ((told.real**2 + told.imag**2) * (uneven * share)).sum(axis=1) + _LOADED_SHARE * np.log(share).sum(
            axis=0
        )
        # An even load's middle passes at the time that the phase of the lowest frequencies gives.
        turns = np.angle(told[:, 1] * told[:, 0].conj())[:, None] * (hz / hz[1])[:, None]
        centred = (told.real * np.cos(turns) + told.imag * np.sin(turns)) * share
        boxes = influence.even_loads[: np.searchsorted(influence.durations_s, longest_s)]
        found: Floats = odds + ((boxes @ centred) ** 2 / (boxes**2 @ (known * share) + 1e-30)).max(axis=1)
        return found


def _likeliest(odds: Floats) -> tuple[int, float, float]:
    """Direction, the median speed, and the share of it that holds nine tenths of the likelihood."""
    cubic, speeds_m_s = _between_speeds()
    fine = (odds - odds.max()) @ cubic
    chances = np.exp((fine - fine.max()) / _OVERCONFIDENCE)
    by_speed = chances.sum(axis=0) / chances.sum()
    speed_m_s = float(speeds_m_s[np.searchsorted(by_speed.cumsum(), 0.5)])
    off = np.abs(speeds_m_s / speed_m_s - 1)
    order = off.argsort()
    error = math.hypot(off[order[np.searchsorted(by_speed[order].cumsum(), 0.9)]], _LEAST_SPEED_ERROR)
    return 1 - 2 * int(chances.sum(axis=1).argmax()), speed_m_s, error


@cache
def _between_speeds() -> tuple[Floats, Floats]:
    """The weights of Keys' cubic interpolation on to eight times as many speeds, and those speeds."""
    steps = np.arange(8, 8 * (len(SPEEDS_M_S) - 2) + 1) / 8
    away = np.abs(np.arange(len(SPEEDS_M_S))[:, None] - steps)
    cubic = np.where(away < 1, (1.5 * away - 2.5) * away**2 + 1, ((2.5 - 0.5 * away) * away - 4) * away + 2) * (
        away < 2
    )
    return cubic, SPEEDS_M_S[0] * (SPEEDS_M_S[1] / SPEEDS_M_S[0]) ** steps


@cache
def _joining(size: int, rate_hz: float) -> tuple[Floats, Floats]:
    """By frequency: the share of the deflection that the fit gives, and the metres of the rest for each m/s2."""
    hz = np.fft.rfftfreq(size, 1 / rate_hz)
    slow = 1 / (1 + (hz / _JOIN_HZ) ** 4)
    return slow, np.asarray((slow - 1) / np.maximum(2 * np.pi * hz, 1e-9) ** 2, np.float32)
