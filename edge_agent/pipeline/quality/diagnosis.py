"""Sensor faults that one segment's samples show by themselves, or beside the baseline's levels and gravity."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import permutations

import numpy as np
from numpy import fft

from edge_agent.pipeline.acquisition.dead_channels import COARSE_M_S2
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.acquisition.trigger import variances
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault, FaultKind
from edge_agent.pipeline.quality.jumps import Jumps, steps_of
from edge_agent.pipeline.steps import Steps, at_once, together
from firmware_bridge.nodes import M_S2_PER_UNIT
from firmware_bridge.samples import GRAVITY_M_S2, Bools, Floats

# Such a channel's samples are of no use. With the other kinds they still give frequencies.
BROKEN: frozenset[FaultKind] = frozenset({"gap", "flat", "clip", "spikes", "noise", "rate"})

LEAST_NOISE_SHARE = 1e-4  # of the RMS: stands in for the noise of a coarse sensor, which has none at rest
_LEAST_COVERAGE = 0.8
_SAME_LEVEL = 1e-5  # of the RMS
_FRAME_S = 0.5
_QUIET_FRAMES, _LOUD_FRAME = 8, 4.0  # the second in power, beside the middle one of those
_CLIPPED_SAMPLES = 6
_FEW_COUNTS, _LEAD_SAMPLES = 40, 64
_DROWNED_SHARE = 0.15  # of a vibration's RMS, by which rounding makes poles of its own
_NOISE_RATIO, _LEAST_NOISE_RATIO, _DEAF_RATIO = 5.0, 2.2, 8.0
_WHITE, _NEARLY_WHITE = 1.6, 2.0  # the quiet level, as a multiple of its noise
_MOST_GAIN_ERROR, _MOST_TILT_DEG = 0.06, 3.0
_UNIT_RATIOS = {a / b for a in M_S2_PER_UNIT.values() for b in M_S2_PER_UNIT.values() if not 0.9 < a / b < 1.1}


@dataclass(frozen=True)
class Levels:
    """By channel, in m/s2 but for the coverage."""

    coverage: Floats
    mean: Floats
    peak: Floats
    rms: Floats
    quiet: Floats  # RMS of the quietest frames
    noise: Floats  # the part of that which is spread evenly over the spectrum
    rest: Floats  # the mean of the quietest frames, which is gravity with no load on the deck
    stuck: Bools  # constant for most of the segment, and while the others moved most


@dataclass(frozen=True)
class SensorBaseline:
    """The medians of `Levels` over the baseline."""

    mean: Floats
    rms: Floats
    noise: Floats
    most_noise: Floats
    least_load: float
    most_load: float

    def load(self, levels: Levels, trusted: Bools) -> float:
        """The segment's strength as a multiple of the usual one."""
        return _median(levels.rms[trusted] / self.rms[trusted]) if trusted.any() else 1.0


def measuring_levels(segment: Segment) -> Steps[Levels]:
    values = np.ascontiguousarray(segment.samples.T)
    size, filled, lost = values.shape[1], values.copy(), np.flatnonzero(~np.isfinite(values))
    filled.put(lost, 0)
    counts = size - np.bincount(lost // size, minlength=len(values))
    mean = filled.sum(axis=1, dtype=float) / np.where(counts, counts, np.nan)
    vibration = filled - (rounded := mean.astype(values.dtype))[:, None]
    vibration.put(lost, 0)
    rms = np.sqrt(np.maximum(np.vecdot(vibration, vibration) / np.maximum(counts, 1) - (mean - rounded) ** 2, 0))
    peak = np.maximum(np.fmax.reduce(values, axis=1) - mean, mean - np.fmin.reduce(values, axis=1))
    quietest, stuck = _quietest_frames(values, segment.rate_hz)
    quiet, noise, rest = yield from _quiet_levels(quietest)
    return Levels(counts / size, mean, peak, rms, quiet, noise, rest, stuck)


levels_of = at_once(measuring_levels)


def _quietest_frames(values: Floats, rate_hz: float) -> tuple[Floats, Bools]:
    """From channels by samples: channels by frames by samples, and the channels that are stuck."""
    size = min(max(round(_FRAME_S * rate_hz), 8), values.shape[1])
    count = values.shape[1] // size
    frames = values[:, : count * size].reshape(-1, count, size)
    powers = variances(frames - frames[:, :, :1])
    stuck = np.zeros(len(values), bool)
    if (still := powers == 0).any():
        stuck = (still.mean(axis=1) >= 0.5) & still[:, np.nansum(powers, axis=0).argmax()]
    ranks = np.fmin(powers, np.inf).argsort(axis=1)  # a NaN would make the sorting five times as slow
    return frames[np.arange(len(values))[:, None], ranks[:, :_QUIET_FRAMES]], stuck


@together
def _quiet_levels(frames: Floats) -> tuple[Floats, Floats, Floats]:
    """`quiet`, `noise` and `rest`, from the quietest frames."""
    (kept, size), frames = frames.shape[2:], frames.astype(float)
    means = np.einsum("...t->...", frames) / size
    frames -= means[..., None]
    lines = fft.rfft(frames * _window(size))
    # Where a lost packet has spoilt some of the few quiet frames, loud ones have taken their place.
    squares = np.vecdot(frames, frames)
    weights = ~(squares > _LOUD_FRAME * squares[..., kept // 2, None]) / 1.0
    weights /= weights.sum(axis=2, keepdims=True)
    spectra = np.sort(np.einsum("scf,scfl->scl", weights, lines.real**2 + lines.imag**2))
    return np.sqrt(np.vecdot(weights, squares) / size), np.sqrt(spectra[..., size // 6]), means.sum(axis=2) / kept


@cache
def _window(size: int) -> Floats:
    """Hann's, scaled so that white noise has its variance in every line."""
    window = np.hanning(size + 2)[1:-1]
    scaled: Floats = window / np.linalg.norm(window)
    return scaled


def diagnose(segment: Segment, levels: Levels, layout: Layout, baseline: SensorBaseline | None) -> list[Fault]:
    """A channel gets the first kind of fault that it shows."""
    jumps = Jumps(segment, layout, levels.mean, levels.rms)
    checks: list[tuple[FaultKind, Bools, str]] = [
        ("gap", levels.coverage < _LEAST_COVERAGE, f"over {1 - _LEAST_COVERAGE:.0%} of the samples are missing"),
        ("flat", levels.stuck & ~_too_coarse(segment.nearest, levels, layout), "the value does not change"),
        ("flat", _dead(levels, baseline), "it stays silent while the others move"),
        ("clip", _clipped(segment.nearest), "samples pile up at the end of its range"),
        ("spikes", jumps.spiky(), "single samples jump far from their neighbours"),
        ("spikes", jumps.bursting(), "it gives a burst of wild values"),
        ("noise", jumps.unsteady(), "its level at rest jumps or wanders"),
    ]
    faults: list[Fault] = []
    sound = np.ones(len(layout.channels), bool)
    for kind, shown, detail in checks:
        if shown.any():
            faults += layout.faults(shown & sound, kind, detail)
            sound &= ~shown
    if baseline and (copies := list(_copies(levels, layout, baseline, sound))):
        faults += copies
        sound &= ~layout.affected(copies)
    # A stuck, missing or jumping channel has no say on gravity.
    mute = layout.affected(fault for fault in faults if fault.kind != "clip")
    means, usual = np.where(mute, np.nan, levels.mean).tolist(), baseline.mean.tolist() if baseline else None
    for node, columns in layout.nodes.items():
        if fault := _gravity(node, [means[at] for at in columns], usual and [usual[at] for at in columns]):
            faults.append(fault)
            sound[columns] = False
    if baseline:
        rounding = _rounding_m_s2(segment.nearest, levels, baseline)
        coarse = rounding > baseline.most_noise
        drowned = coarse & (rounding > np.minimum(_NOISE_RATIO * baseline.most_noise, _DROWNED_SHARE * levels.rms))
        noisy = (_noisy(levels, baseline, layout, sound) | drowned) & sound
        faults += layout.faults(noisy, "noise", "its noise is far above the baseline's")
        deaf = _deaf(levels, baseline, sound & ~noisy & ~levels.stuck)
        faults += layout.faults(deaf, "flat", "it shows only its own noise while the others move")
        coarse &= sound & ~noisy & ~deaf
        faults += layout.faults(coarse, "gain", "its steps have become too coarse for a faint vibration")
    return faults


def _copies(levels: Levels, layout: Layout, baseline: SensorBaseline, sound: Bools) -> Iterator[Fault]:
    """The nodes that have begun to send another's samples. No two sensors agree so well."""
    close = _SAME_LEVEL * levels.rms
    if not (np.diff(np.sort(levels.rms)) < close.max(initial=0, where=sound)).any():
        return
    figures, moved = np.array([levels.mean, levels.rms, levels.peak]), np.abs(levels.mean - baseline.mean)
    for (copy, own), (original, other) in permutations(layout.nodes.items(), 2):
        # The one that still reads its own gravity is the original.
        suspect = len(own) == len(other) and sound[own + other].all() and moved[own].sum() > moved[other].sum()
        if suspect and (np.abs(figures[:, own] - figures[:, other]) < close[own]).all():
            yield Fault(copy, None, "gap", f"it sends the samples of {original}, and none of its own")


def _median(values: Floats) -> float:
    """np.median takes ten times as long over a few values."""
    ranked = np.sort(values)
    return float(ranked[(len(ranked) - 1) // 2] + ranked[len(ranked) // 2]) / 2 if ranked[-1] >= 0 else math.nan


def _too_coarse(nearest: Floats, levels: Levels, layout: Layout) -> Bools:
    """The nodes whose liveliest axis moved by only a few counts. A weaker axis may well have moved by none."""
    coarse = np.zeros(len(levels.stuck), bool)
    for columns in layout.nodes.values() if levels.stuck.any() else ():
        steps = steps_of(nearest[:, columns[int(np.nan_to_num(levels.rms[columns]).argmax())]])
        coarse[columns] = 1 < len(steps) < _FEW_COUNTS and steps.min() >= COARSE_M_S2
    return coarse


def _dead(levels: Levels, baseline: SensorBaseline | None) -> Bools:
    """A cut cable leaves the converter's own faint noise."""
    if baseline:
        faint = (levels.rms < 0.2 * baseline.noise) & (levels.rms < 0.03 * baseline.rms)
        return faint & (baseline.mean**2 < 1) & ~levels.stuck
    alive = np.flatnonzero(~levels.stuck & (levels.quiet > 0))
    dead = np.zeros(len(levels.rms), bool)
    if len(alive) > 1:
        faintest, *others = alive[levels.rms[alive].argsort()]
        rms = levels.rms[faintest]
        dead[faintest] = rms < 0.1 * levels.quiet[others].min() and rms < 0.03 * levels.rms[others].min()
    return dead


def _deaf(levels: Levels, baseline: SensorBaseline, sound: Bools) -> Bools:
    """A sensor that has come off the bridge still has its noise, and gravity."""
    moving = sound & (levels.rms > 3 * baseline.noise)
    expected = baseline.load(levels, moving) * baseline.rms if moving.any() else 0.0
    deaf: Bools = sound & (levels.rms < 2 * baseline.noise) & (expected > _DEAF_RATIO * levels.rms)
    return deaf


def _clipped(nearest: Floats) -> Bools:
    highest, lowest = np.fmax.reduce(nearest), np.fmin.reduce(nearest)
    at_an_end = np.flatnonzero(((nearest == highest) | (nearest == lowest)).T)
    piled = np.bincount(at_an_end // len(nearest))
    clipped = np.zeros(nearest.shape[1], bool)
    for channel in np.flatnonzero(piled >= _CLIPPED_SAMPLES):
        counts = np.unique(nearest[np.isfinite(nearest[:, channel]), channel], return_counts=True)[1]
        # A coarse sensor repeats every value, and a pure tone its peaks; only a limit collects more than those near.
        near = max(len(counts) // 4, 3)
        ends = [(side[0], side[1 : 1 + near].max()) for side in (counts, counts[::-1]) if len(counts) > 2]
        # A steady sine's last count holds up to 2.4 times as many as the one before.
        clipped[channel] = (
            sum(end for end, inner in ends if end > max(2 * inner, 3 * inner - _CLIPPED_SAMPLES)) >= _CLIPPED_SAMPLES
        )
    return clipped


def _noisy(levels: Levels, baseline: SensorBaseline, layout: Layout, sound: Bools) -> Bools:
    """Heavier traffic lifts the floor of every node's spectrum. A sensor's noise lifts its own, and is white."""
    rise, scatter = levels.noise / baseline.noise, baseline.most_noise / baseline.noise
    noisy = np.zeros(len(rise), bool)
    if not (rise > _LEAST_NOISE_RATIO).any():
        return noisy
    # Where traffic sets the floor it scatters, and the fourth power is five deviations of its logarithm.
    far = np.maximum(2 * scatter, _NOISE_RATIO)
    beyond = np.clip(scatter**4, _LEAST_NOISE_RATIO, 2 * far)
    white, nearly_white = (levels.quiet < most * levels.noise for most in (_WHITE, _NEARLY_WHITE))
    heard = sound & ~levels.stuck & (rise > 0)
    for columns in layout.nodes.values():
        witnesses = heard.copy()
        witnesses[columns] = False
        others = rise[witnesses if witnesses.any() else heard]
        own = rise / max(_median(others) if len(others) else 1, 1)
        found = ((own > far) | (nearly_white & (own > beyond)) | (white & (rise > np.maximum(beyond, far))))[columns]
        if len(columns) == 3:
            found |= not witnesses.any() and (white & (rise > beyond))[columns].all()
            # The axes share their electronics, so one lends weight to another, and traffic may hide the third's noise.
            found |= found.any() & (own > 1.5 * scatter)[columns]
            if found.sum() == 2:
                found |= levels.noise[columns] > levels.noise[columns][found].min() / 2
        noisy[columns] = found
    return noisy


def _rounding_m_s2(nearest: Floats, levels: Levels, baseline: SensorBaseline) -> Floats:
    """The RMS error of each channel's steps, once one of them has become too coarse to show its noise at rest."""
    noisy, rounding = baseline.noise > 2 * LEAST_NOISE_SHARE * baseline.rms, np.zeros(len(levels.rms))
    lead = nearest[:_LEAD_SAMPLES]
    repeats = (lead[1:] == lead[:-1]).sum(axis=0) > _LEAD_SAMPLES / 3
    for channel in np.flatnonzero(noisy) if (noisy & (repeats | (levels.noise < baseline.noise / 2))).any() else ():
        rounding[channel] = min(steps_of(nearest[:, channel]), default=0) / math.sqrt(12)
    return rounding


def _gravity(node: str, mean: list[float], usual: list[float] | None) -> Fault | None:
    if math.isnan(size := math.hypot(*mean)):
        return None
    if usual is None:
        # Without a baseline only three axes are known to hold all of gravity, and an offset may look like a small one.
        ratio = size / GRAVITY_M_S2
        wrong = len(mean) == 3 and ratio > 0.05 and _is_unit_ratio(ratio)
        return Fault(node, None, "unit", f"gravity reads {size:.3g} m/s2") if wrong else None
    usual_size = math.hypot(*usual)
    if usual_size < GRAVITY_M_S2 / 2:
        return None
    ratio = size / usual_size
    if abs(ratio - 1) > _MOST_GAIN_ERROR:
        kind: FaultKind = "unit" if _is_unit_ratio(ratio) else "gain"
        return Fault(node, None, kind, f"gravity reads {ratio:.3g} times the baseline's")
    cosine = sum(a * b for a, b in zip(mean, usual, strict=True)) / size / usual_size
    tilt_deg = math.degrees(math.acos(min(max(cosine, -1), 1)))
    if tilt_deg > _MOST_TILT_DEG:
        return Fault(node, None, "orientation", f"gravity has turned by {tilt_deg:.0f} degrees")
    return None


def _is_unit_ratio(ratio: float) -> bool:
    return any(abs(ratio / known - 1) < 0.08 for known in _UNIT_RATIOS)
