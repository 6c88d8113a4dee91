"""Tells a machine from a mode, by how its vibration goes on.

A mode forgets. Within a few decay times its amplitude has died away or been drawn anew, and its phase too. A machine
holds its amplitude while it runs, even if its speed wanders, and one of steady speed also holds its phase. Each is
tested against the most lightly damped mode that a structure is likely to have, so no real mode is too sharp to pass.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import fft

from firmware_bridge.samples import Bools, Floats
from trainer.modal.subspace import Complexes

_MOST_DAMPING = 0.012  # that a machine can seem to have, by wandering, stopping, or merging with a mode
_MODE_DAMPING = 0.002
_HOP_CYCLES = 8
_LEAST_LOG_ODDS = 8.0
_LEAST_LINE = 0.4  # of the power that lies near it
# Of the log amplitude. A randomly driven mode's (Rayleigh's law) is nowhere denser than 2/e, and a ring-down's is less.
_LEVEL_WIDTHS, _MODE_DENSITY = np.array([0.04, 0.1, 0.2, 0.4]), 2 / np.e
_LEAST_BLOCKS = 8
_MOST_FADE = 0.1  # of the log amplitude, in such a mode's decay time
_STEADY, _BESIDE = 0.003, 0.06  # shares of a machine's frequency


class Machine(NamedTuple):
    frequency_hz: float
    wander_hz: float  # how far it strays to either side


class Machines:
    """Those found so far in some records, which are samples by channels with NaN in gaps."""

    def __init__(self, records: Sequence[Floats], rate_hz: float) -> None:
        self._records, self._rate_hz = records, rate_hz
        self.found: list[Machine] = []

    def look_at(self, hz: float, damping_ratio: float, shape: Complexes) -> None:
        """Adds the machine that gave this pole, if one did."""
        if damping_ratio < _MOST_DAMPING and not self.cover(hz, damping_ratio):
            machine = _machine_near(self._records, self._rate_hz, hz, shape)
            if machine and not self.cover(machine.frequency_hz, 0.0):
                self.found.append(machine)

    def subtract_beside(self, modes_hz: Floats) -> bool:
        """Takes the line of each steady machine near one of these modes out of the records, in place. Says if any."""
        beside = [
            hz
            for hz, wander_hz in self.found
            if wander_hz < _STEADY * hz and (np.abs(modes_hz / hz - 1) < _BESIDE).any()
        ]
        for hz in beside:
            for record in self._records:
                _subtract_line(record, hz / self._rate_hz)
        return bool(beside)

    def cover(self, hz: Floats | float, damping_ratio: Floats | float, damping_error: Floats | float = 0.0) -> Bools:
        return covered(self.found, hz, damping_ratio, damping_error)


def covered(
    machines: Sequence[Machine], hz: Floats | float, damping_ratio: Floats | float, damping_error: Floats | float = 0.0
) -> Bools:
    """Whether each pole is a machine's: within its line, or the skirt of its wander, which has no damping to measure.

    Any other broad pole is a mode that the machine sits on.
    """
    within = np.zeros(np.shape(hz), bool)
    for centre_hz, wander_hz in machines:
        apart_hz, width_hz = np.abs(hz - centre_hz), hz * damping_ratio
        reach_hz = 2 * (wander_hz + _MODE_DAMPING * centre_hz)
        vague = (damping_error > damping_ratio / 2) & (wander_hz > _MODE_DAMPING * centre_hz)
        within |= (np.hypot(apart_hz, width_hz) < reach_hz) | (vague & (apart_hz < reach_hz + width_hz))
    return within


def _machine_near(records: Sequence[Floats], rate_hz: float, hz: float, shape: Complexes) -> Machine | None:
    hop = round(_HOP_CYCLES * rate_hz / hz)
    decay = rate_hz / (2 * np.pi * hz * _MODE_DAMPING * hop)  # in hops
    # A record that ends before such a mode has died away cannot tell.
    envelopes = [
        _envelope(one, 2 * np.pi * hz / rate_hz, hop, shape) for one in records if len(one) > 1.5 * decay * hop
    ]
    if not envelopes or not (turns := _held_amplitude(envelopes, decay) or _held_phase(envelopes, decay)):
        return None
    low_hz, high_hz = hz + np.array(turns) * rate_hz / (2 * np.pi * hop)
    return Machine(float(low_hz + high_hz) / 2, float(high_hz - low_hz) / 2)


def _subtract_line(samples: Floats, cycles_per_sample: float) -> None:
    """Of the sinusoid near this frequency that fits best."""
    from scipy import optimize  # slow to load, and seldom needed

    known, ticks = np.nan_to_num(samples), np.arange(len(samples))
    if (count := np.isfinite(samples[:, :1]).sum()) * cycles_per_sample * _BESIDE < 2:
        return  # too short to tell the line from the mode

    def along(frequency: float) -> tuple[Complexes, Complexes]:
        wave = np.exp(2j * np.pi * frequency * ticks)
        return wave, 2 * (wave.real @ known - 1j * (wave.imag @ known)) / count

    size = 2 << len(ticks).bit_length()
    near = np.abs(fft.rfftfreq(size) - cycles_per_sample) < _STEADY * cycles_per_sample + 1 / size
    peak = np.argmax(sum(np.abs(fft.rfft(channel, size)) ** 2 for channel in known.T) * near)
    best = optimize.minimize_scalar(lambda off: -np.linalg.norm(along((peak + off) / size)[1]), bounds=(-1, 1))
    samples -= np.outer(*along((peak + best.x) / size)).real


def _envelope(samples: Floats, rad_per_sample: float, hop: int, shape: Complexes) -> Complexes:
    """The complex amplitude along the shape, in Hann windows of two hops. 0 where a window is mostly missing."""
    count, ticks = len(samples) // hop, np.arange(2 * hop)
    along = samples[: count * hop] @ np.column_stack([shape.real, -shape.imag])
    along = along.view(complex).reshape(count, hop)
    present, window = np.isfinite(along), np.sin(np.pi * (ticks + 0.5) / (2 * hop)) ** 2
    sums = np.where(present, along, 0) @ (window * np.exp(-1j * rad_per_sample * ticks)).reshape(2, hop).T
    weights = present @ window.reshape(2, hop).T
    total, weight = sums[:-1, 0] + sums[1:, 1], weights[:-1, 0] + weights[1:, 1]
    turned = total * np.exp(-1j * rad_per_sample * hop * np.arange(count - 1))
    return np.asarray(turned / np.where(weight > hop / 2, weight, np.inf))


def _held_amplitude(envelopes: list[Complexes], decay: float) -> tuple[float, float] | None:
    """The range of its turn per hop, if the amplitude stays at one level for longer than a mode's could.

    Stops and passing loads only lessen that share of the time. The band narrows by halves, for a faint machine.
    """
    hops, by_mode = 1, (_MODE_DENSITY * _LEVEL_WIDTHS)[:, None]
    while hops < decay and sum(np.count_nonzero(one) for one in envelopes) >= _LEAST_BLOCKS:
        values = np.concatenate(envelopes)
        levels = np.sort(np.log(np.abs(values[values != 0])))
        shares = (np.searchsorted(levels, levels + _LEVEL_WIDTHS[:, None]) - np.arange(len(levels))) / len(levels)
        # Chernoff's bound on so large a share of independent draws, one to each decay time.
        shares = shares.clip(1e-9, 1 - 1e-9)
        surprise = shares * np.log(shares / by_mode) + (1 - shares) * np.log((1 - shares) / (1 - by_mode))
        log_odds = np.where(shares > 2 * by_mode, surprise, 0) * (len(levels) * hops / decay - 1)
        for width, at, odds in zip(_LEVEL_WIDTHS, log_odds.argmax(axis=1), log_odds.max(axis=1), strict=True):
            if odds > _LEAST_LOG_ODDS and len(turns := _turns_at_level(envelopes, levels[at], width, decay / hops)):
                return float(np.quantile(turns, 0.1)) / hops, float(np.quantile(turns, 0.9)) / hops
        envelopes = [np.convolve(one, np.array([1, 3, 3, 1]) / 8, "valid")[::2] for one in envelopes if len(one) > 3]
        hops *= 2
    return None


def _turns_at_level(envelopes: list[Complexes], level: float, width: float, decay: float) -> Floats:
    """The turns per block while the log amplitude is within `width` above `level`, if it stays there without fading.

    Like blows ring down through one level again and again, so they too are often found at it.
    """
    lag, changes, turns = math.ceil(max(1.5 * width, 0.15) * decay), [], []
    for one in envelopes:
        above = np.log(np.abs(one) + 1e-300) - level
        held = (above >= 0) & (above < width)
        changes.append((above[lag:] - above[:-lag])[held[lag:] | held[:-lag]])
        turns.append(np.angle(one[1:] * one[:-1].conj())[held[1:]])
    change, turn = np.concatenate(changes), np.concatenate(turns)
    stays = np.sum(np.abs(change) < width) > len(turn) / 4
    return turn if stays and np.median(change) > -_MOST_FADE * lag / decay else turn[:0]


def _held_phase(envelopes: list[Complexes], decay: float) -> tuple[float, float] | None:
    """The same, if one line has more of the power near it than a mode's peak could (after Fisher 1929)."""
    log_odds, turns = 0.0, []
    for one in envelopes:
        if (draws := np.count_nonzero(one) / decay / 2) > 1:
            powers, turn = np.abs(fft.fft(one, 4 * len(one))) ** 2 + 1e-300, 2 * np.pi * fft.fftfreq(4 * len(one))
            peak = np.argmax(powers * (np.abs(turn) < np.pi / 2))
            share = min(4 * powers[peak] / powers[np.abs(turn - turn[peak]) < np.pi / decay].sum(), 0.99)
            line = one * np.exp(-1j * turn[peak] * np.arange(len(one)))
            weaker, stronger = sorted(abs(half.mean()) for half in np.array_split(line, 2))
            # The ring-down of a cable is a line too, but one that fades.
            steady = share > _LEAST_LINE and weaker > 0.7 * stronger
            log_odds -= steady * (draws - 1) * np.log1p(-share) + np.log(2 * draws)
            turns.append(turn[peak])
    return (float(np.median(turns)),) * 2 if log_odds > _LEAST_LOG_ODDS else None
