"""The faults of a node's clock or sign that one segment's modes show."""

import statistics

import numpy as np
from numpy import fft

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.modes import ModeSet, Observation, observe
from edge_agent.pipeline.features.shapes import Spectrum, fast_length
from edge_agent.pipeline.features.vibration import vibration_of
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import Bools, Floats

# No clock is further off than this, and a pole that is may be another mode, with another mode's phases.
SAME_MODE_SHIFT = 0.05
_CERTAIN = 20.0  # as a chi-square
# Smaller faults are allowed for, and not named.
_LEAST_SKEW_SAMPLES, _LEAST_RATE_ERROR = 0.5, 0.0015
_LEAST_STRETCH_BINS = 2.5  # at the top of the spectrum; a short segment cannot show less
IN_STEP = 0.2  # a likeness of the nodes' spectra that no wrong rate would leave
_OCTAVES = 4  # of the spectrum, from the top down
_SMOOTHING_BINS = 5  # so few that the shoulders of tall peaks, which are alike at any stretch, are taken out
_CLEAR = 6.0  # standard deviations, of the likeness of two unrelated spectra


def timing_faults(seen: Observation) -> list[Fault]:
    """Between just two nodes there is no telling whose clock or sign is wrong, so both are named."""
    faults = []
    usual = statistics.median(skew.delay_samples for skew in seen.skews.values()) if seen.skews else 0.0
    sure = {node: skew for node, skew in seen.skews.items() if skew.certainty > 1.5 * _CERTAIN}
    if late := [skew.delay_samples for skew in sure.values() if abs(skew.delay_samples) > _LEAST_SKEW_SAMPLES]:
        detail = f"its clock is {1000 * max(map(abs, late)) / seen.rate_hz:.0f} ms from another node's"
        apart = [node for node, skew in seen.skews.items() if abs(skew.delay_samples - usual) > _LEAST_SKEW_SAMPLES / 2]
        faults += [Fault(node, None, "skew", detail) for node in apart]
    if turned := [node for node, skew in sure.items() if skew.reversed]:
        others = [node for node in seen.skews if node not in turned]
        named = turned * (len(turned) <= len(others)) + others * (len(others) <= len(turned))
        faults += [
            Fault(node, None, "orientation", "it reads with the opposite sign to another node") for node in named
        ]
    return faults


def rate_faults(segment: Segment, layout: Layout, modes: ModeSet, usable: Bools) -> tuple[list[Fault], float]:
    """A node whose spectrum is the others', stretched; and how far the other's log frequencies may then be off.

    All nodes feel the same loads, so their spectra share every small peak and trough. No change of the bridge can move
    those in one node alone.
    """
    nodes = {node: columns for node, columns in layout.nodes.items() if usable[columns].all()}
    if len(nodes) < 2:
        return [], 0.0
    vibration = vibration_of(segment)
    power = Spectrum(vibration).power
    stretches, gains = _stretches(np.array([power[columns].sum(axis=0) for columns in nodes.values()]))
    at = int(gains.argmax())
    if (
        not gains[at]
        or not max(_LEAST_RATE_ERROR, _LEAST_STRETCH_BINS / power.shape[1]) < abs(stretches[at]) < SAME_MODE_SHIFT
    ):
        return [], 0.0
    blamed = [at]
    if len(nodes) == 2:
        # Each is as far from the other. One is cleared if it hears the modes where the baseline did, though the
        # weather or damage may have put them there. The less likely comes last.
        alone = [layout.affected([Fault(node, None, "rate")]) for node in nodes]
        shifts = np.log([observe(vibration, layout, modes, own, own).frequency_hz / modes.tracked_hz for own in alone])
        shifts = np.where(np.isnan(shifts), shifts[::-1] + stretches[:, None], shifts)
        heard = shifts[:, np.isfinite(shifts[0])]
        off = np.abs(np.median(heard, axis=1)) if heard.size else np.full(2, np.inf)
        blamed = np.argsort(-off).tolist()[: 1 if off.min() < 0.6 * abs(stretches[at]) else 2]
    told = "it hears every mode {:+.1%} from the other nodes"
    faults = [Fault(list(nodes)[at], None, "rate", told.format(stretches[at])) for at in blamed]
    return faults, float(abs(stretches[at])) * (len(nodes) == 2)


def _stretches(power: Floats) -> tuple[Floats, Floats]:
    """From nodes by bins: the log stretch at which each is most like the others, and how much more than with none.

    That gain is 0 unless it is clear.
    """
    bins, window = power.shape[1], np.ones(_SMOOTHING_BINS) / _SMOOTHING_BINS
    log_bins = np.arange(np.log(bins / 2**_OCTAVES), np.log(bins - _SMOOTHING_BINS), 1 / bins)
    at = np.exp(log_bins)
    fine = [row - np.convolve(row, window, "same") for row in np.log(power + 1e-30)]
    # Each bin of the spectrum counts alike, though the lower ones are sampled more often.
    own = np.array([np.interp(at, np.arange(bins), row) for row in fine]) * np.sqrt(at)
    others, reach = own.sum(axis=0) - own, int(SAME_MODE_SHIFT * bins) + 2
    spectra = fft.rfft(own, fast_length(len(at) + reach))
    likeness = fft.irfft(spectra * (spectra.sum(axis=0) - spectra).conj())[:, np.arange(-reach, reach + 1)]
    likeness *= np.sqrt(bins / (np.vecdot(own, own) * np.vecdot(others, others)))[:, None]
    best, unstretched = likeness.max(axis=1), likeness[:, reach]
    clear = (best > _CLEAR) & (best > 2 * unstretched)
    return (likeness.argmax(axis=1) - reach) / bins, np.where(clear, best - unstretched, 0)
