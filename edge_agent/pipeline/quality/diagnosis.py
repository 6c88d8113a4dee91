"""Sensor faults that one segment's samples show by themselves, or beside the baseline's levels and gravity."""

import math
from dataclasses import dataclass

import numpy as np
from numpy import fft

from edge_agent.pipeline.acquisition.dead_channels import COARSE_M_S2
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault, FaultKind
from firmware_bridge.nodes import M_S2_PER_UNIT
from firmware_bridge.samples import GRAVITY_M_S2, Bools, Floats

# Such a channel's samples are of no use. With the other kinds they still give frequencies.
BROKEN: frozenset[FaultKind] = frozenset({"gap", "flat", "clip", "spikes", "noise", "rate"})

LEAST_NOISE_SHARE = 1e-4  # of the RMS: stands in for the noise of a coarse sensor, which has none at rest
_LEAST_COVERAGE = 0.8
_FRAME_S = 0.5
_QUIET_FRAMES = 8
_CLIPPED_SAMPLES = 6
_FEW_COUNTS, _SPIKE_COUNTS, _COARSEST_M_S2 = 40, 2.5, 0.1
_SPIKE_RATIO, _SPIKE_NEIGHBOURS = 6.0, np.r_[-8:0, 1:9]
_NOISE_RATIO, _DEAF_RATIO = 5.0, 8.0
_LONE_SPIKE_M_S2 = 2.0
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
        return float(np.median(levels.rms[trusted] / self.rms[trusted])) if trusted.any() else 1.0


def levels_of(segment: Segment) -> Levels:
    present = np.isfinite(segment.samples.T)
    counts = present.sum(axis=1)
    values = np.where(present, segment.samples.T, 0).astype(float)
    mean = values.sum(axis=1) / counts.clip(1)
    vibration = (values - mean[:, None]) * present
    rms = np.sqrt(np.einsum("ij,ij->i", vibration, vibration) / counts.clip(1))
    absent = np.where(counts, 0, np.nan)
    peak = np.abs(vibration).max(axis=1)
    return Levels(counts / present.shape[1], mean + absent, peak + absent, rms + absent, *_frame_levels(segment))


def _frame_levels(segment: Segment) -> tuple[Floats, Floats, Floats, Bools]:
    size = min(max(round(_FRAME_S * segment.rate_hz), 8), len(segment.samples))
    count = len(segment.samples) // size
    frames = segment.samples.T[:, : count * size].reshape(-1, count, size)
    firsts, frames = frames[:, :, 0], frames - frames[:, :, :1]
    powers = frames.var(axis=2)
    still = powers == 0
    stuck = (still.mean(axis=1) >= 0.5) & still[:, np.nansum(powers, axis=0).argmax()]
    order = powers.argsort(axis=1)[:, :_QUIET_FRAMES]
    quietest = np.take_along_axis(frames, order[:, :, None], axis=1)
    rest = np.take_along_axis(firsts, order, axis=1).mean(axis=1, dtype=float) + quietest.mean(axis=(1, 2))
    quietest -= quietest.mean(axis=2, keepdims=True)
    window = np.hanning(size + 2)[1:-1]
    spectra = np.mean(np.abs(fft.rfft(quietest * window)) ** 2, axis=1) / (window @ window)
    return np.sqrt(np.mean(quietest**2, axis=(1, 2))), np.sqrt(np.sort(spectra)[:, size // 6]), rest, stuck


def diagnose(segment: Segment, levels: Levels, layout: Layout, baseline: SensorBaseline | None) -> list[Fault]:
    """A channel gets the first kind of fault that it shows."""
    checks: list[tuple[FaultKind, Bools, str]] = [
        ("gap", levels.coverage < _LEAST_COVERAGE, f"over {1 - _LEAST_COVERAGE:.0%} of the samples are missing"),
        ("flat", levels.stuck & ~_too_coarse(segment.nearest, levels, layout), "the value does not change"),
        ("flat", _dead(levels, baseline), "it stays silent while the others move"),
        ("clip", _clipped(segment.nearest), "samples pile up at the end of its range"),
        ("spikes", _spiky(segment.nearest, levels, layout), "single samples jump far from their neighbours"),
    ]
    faults: list[Fault] = []
    sound = np.ones(len(layout.channels), bool)
    for kind, shown, detail in checks:
        faults += layout.faults(shown & sound, kind, detail)
        sound &= ~shown
    # A stuck, missing or spiky channel has no say on gravity.
    weighs = ~layout.affected(fault for fault in faults if fault.kind in ("gap", "flat", "spikes"))
    for node, columns in layout.nodes.items():
        if weighs[columns].all() and (
            fault := _gravity(node, levels.mean[columns], baseline.mean[columns] if baseline else None)
        ):
            faults.append(fault)
            sound[columns] = False
    if baseline:
        noisy = (_noisy(levels, baseline) | _coarser(segment.nearest, levels, baseline)) & sound
        faults += layout.faults(noisy, "noise", "its noise is far above the baseline's")
        deaf = _deaf(levels, baseline, sound & ~noisy & ~levels.stuck)
        faults += layout.faults(deaf, "flat", "it shows only its own noise while the others move")
    return faults


def _steps(samples: Floats) -> Floats:
    """Between the distinct values of one channel."""
    return np.diff(np.unique(samples[np.isfinite(samples)]))


def _too_coarse(nearest: Floats, levels: Levels, layout: Layout) -> Bools:
    """The nodes whose liveliest axis moved by only a few counts. A weaker axis may well have moved by none."""
    coarse = np.zeros(len(levels.stuck), bool)
    for columns in layout.nodes.values() if levels.stuck.any() else ():
        steps = _steps(nearest[:, columns[int(np.nan_to_num(levels.rms[columns]).argmax())]])
        coarse[columns] = 1 < len(steps) < _FEW_COUNTS and steps.min() >= COARSE_M_S2
    return coarse


def _dead(levels: Levels, baseline: SensorBaseline | None) -> Bools:
    """A cut cable leaves the converter's own faint noise."""
    alive = np.flatnonzero(~levels.stuck & (levels.quiet > 0))
    dead = np.zeros(len(levels.rms), bool)
    if baseline:
        faint = (levels.rms < 0.2 * baseline.noise) & (levels.rms < 0.03 * baseline.rms)
        return faint & (baseline.mean**2 < 1) & ~levels.stuck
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
    piled = (nearest == highest).sum(axis=0) + (nearest == lowest).sum(axis=0)
    clipped = np.zeros(nearest.shape[1], bool)
    for channel in np.flatnonzero(piled >= _CLIPPED_SAMPLES):
        counts = np.unique(nearest[np.isfinite(nearest[:, channel]), channel], return_counts=True)[1]
        # A coarse sensor repeats every value, and a pure tone its peaks; only a limit collects more than those near.
        near = max(len(counts) // 4, 3)
        ends = [(side[0], side[1 : 1 + near].max()) for side in (counts, counts[::-1]) if len(counts) > 2]
        clipped[channel] = sum(end for end, inner in ends if end > 2 * inner) >= _CLIPPED_SAMPLES
    return clipped


def _spiky(nearest: Floats, levels: Levels, layout: Layout) -> Bools:
    present = np.isfinite(nearest)
    size = np.abs(
        (nearest - nearest.mean(axis=0, where=present | ~present.any(axis=0), dtype=float).astype(np.float32)).T
    )
    sharp = size[:, 1:-1] > 2 * (size[:, :-2] + size[:, 2:]) + 2.5 * levels.rms[:, None].astype(np.float32)
    channels, rows = np.nonzero(sharp)
    around = size[channels[:, None], (rows[:, None] + 1 + _SPIKE_NEIGHBOURS).clip(0, len(nearest) - 1)]
    local = np.sort(around)[:, -2]
    lone = size[channels, rows + 1] > _SPIKE_RATIO * local
    for channel in np.unique(channels[lone]).tolist():
        count_m_s2 = _steps(nearest[:, channel]).min(initial=_COARSEST_M_S2)
        lone &= (channels != channel) | (size[channels, rows + 1] > _SPIKE_COUNTS * count_m_s2)
    channels, rows = channels[lone], rows[lone]
    # A blow that several nodes feel at once is the bridge's.
    felt = [np.unique(rows[np.isin(channels, columns)]) for columns in layout.nodes.values()] if len(rows) else [rows]
    moments, nodes = np.unique(np.concatenate(felt), return_counts=True)
    own = np.isin(rows, moments[nodes == 1])
    counts = 1 + (size[channels[own], rows[own] + 1] > _LONE_SPIKE_M_S2)
    return np.bincount(channels[own], counts, nearest.shape[1]) >= 2


def _noisy(levels: Levels, baseline: SensorBaseline) -> Bools:
    rise = levels.noise / baseline.noise
    risen = (rise > _NOISE_RATIO) & (levels.noise > 2 * baseline.most_noise)
    # Heavier traffic lifts every channel, and has peaks in its spectrum.
    alone = rise > _NOISE_RATIO * np.fmin.reduce(np.where(levels.stuck, np.nan, rise))
    noisy: Bools = risen & (alone | (levels.quiet < 1.6 * levels.noise))
    return noisy


def _coarser(nearest: Floats, levels: Levels, baseline: SensorBaseline) -> Bools:
    """A coarse sensor at rest shows no noise, and yet rounds the vibration by far more than the baseline's did."""
    coarser = (levels.noise < baseline.noise / 2) & (baseline.noise > 2 * LEAST_NOISE_SHARE * baseline.rms)
    for channel in np.flatnonzero(coarser):
        steps = _steps(nearest[:, channel])
        coarser[channel] = len(steps) and steps.min() / math.sqrt(12) > _NOISE_RATIO * baseline.most_noise[channel]
    return coarser


def _gravity(node: str, mean: Floats, usual: Floats | None) -> Fault | None:
    size = float(np.linalg.norm(mean))
    if usual is None:
        # Without a baseline only three axes are known to hold all of gravity, and an offset may look like a small one.
        ratio = size / GRAVITY_M_S2
        wrong = len(mean) == 3 and ratio > 0.05 and _is_unit_ratio(ratio)
        return Fault(node, None, "unit", f"gravity reads {size:.3g} m/s2") if wrong else None
    usual_size = float(np.linalg.norm(usual))
    if usual_size < GRAVITY_M_S2 / 2:
        return None
    ratio = size / usual_size
    if abs(ratio - 1) > _MOST_GAIN_ERROR:
        kind: FaultKind = "unit" if _is_unit_ratio(ratio) else "gain"
        return Fault(node, None, kind, f"gravity reads {ratio:.3g} times the baseline's")
    tilt_deg = math.degrees(math.acos(np.clip(mean @ usual / size / usual_size, -1, 1)))
    if tilt_deg > _MOST_TILT_DEG:
        return Fault(node, None, "orientation", f"gravity has turned by {tilt_deg:.0f} degrees")
    return None


def _is_unit_ratio(ratio: float) -> bool:
    return any(abs(ratio / known - 1) < 0.08 for known in _UNIT_RATIOS)
