"""Draws a recording's signals, their spectra and the passages found."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter
from scipy import signal

from firmware_bridge.recordings.units import m_s2_per
from firmware_bridge.samples import NS_PER_S, Block, Floats, Ints
from trainer.inspection.contents import Contents, NodeTally
from trainer.inspection.findings import Examination

MAX_CHANNELS = 24
_BINS = 2000
_SPECTRUM_S = 16
_INK, _PASSAGE, _FAULT = "#1f4e79", "#f2b134", "#b3261e"


@dataclass
class _Envelope:
    """As much of a node as a picture can show: its extremes in each bin of time, and its mean spectrum."""

    tally: NodeTally
    lows: Floats
    highs: Floats
    length: int  # of a spectrum's window
    power: Floats | None = None
    windows: int = 0

    @classmethod
    def of(cls, tally: NodeTally) -> "_Envelope":
        longest_s = np.diff(tally.runs_ns).max() / NS_PER_S
        usual_s = np.median(np.diff(tally.runs_ns)) / NS_PER_S
        length = max(int(min(_SPECTRUM_S, longest_s / 2, usual_s) * tally.rates_hz[0]), 4)
        return cls(tally, np.full((_BINS, tally.width), np.nan), np.full((_BINS, tally.width), np.nan), length)

    def add(self, block: Block, bins: Ints) -> None:
        starts = np.flatnonzero(np.diff(bins, prepend=-1))
        self.lows[bins[starts]] = np.fmin(self.lows[bins[starts]], np.fmin.reduceat(block.samples, starts))
        self.highs[bins[starts]] = np.fmax(self.highs[bins[starts]], np.fmax.reduceat(block.samples, starts))
        rate_hz, windows = self.tally.rates_hz[0], len(block.samples) // self.length
        if windows and abs(block.rate_hz / rate_hz - 1) < 0.02:
            vibration = np.nan_to_num(block.samples - self.tally.mean)
            power = windows * signal.welch(vibration, rate_hz, nperseg=self.length, axis=0)[1]
            self.power, self.windows = power if self.power is None else self.power + power, self.windows + windows


def draw(path: Path, contents: Contents, findings: Examination) -> None:
    runs_ns = np.array(contents.runs_ns())
    ends_s = np.cumsum(np.diff(runs_ns).ravel()) / NS_PER_S
    # The time axis leaves the gaps out, or a year of captures would be a row of specks.
    edges_ns, edges_s = runs_ns.ravel(), np.repeat(np.append(0, ends_s), 2)[1:-1]
    sketches = {node: _Envelope.of(tally) for node, tally in contents.heard.items()}
    for batch in contents.blocks():
        for block in batch:
            seconds = np.interp(block.t_ns, edges_ns, edges_s) + np.arange(len(block.samples)) / block.rate_hz
            sketches[block.node].add(block, (seconds * (_BINS / ends_s[-1])).astype(int).clip(0, _BINS - 1))
    passages_s = np.interp(findings.passages_ns, edges_ns, edges_s).reshape(-1, 2)
    channels = [(node, at, name) for node in sketches for at, name in enumerate(contents.naming.nodes[node])]
    faults = {fault.channel: fault.detail for fault, share in findings.faults.items() if share > 0.5}
    with rc_context({"text.parse_math": False, "font.size": 9, "axes.spines.top": False, "axes.spines.right": False}):
        rows = min(len(channels), MAX_CHANNELS)
        figure = Figure(figsize=(13, 1.2 + 1.4 * rows), layout="constrained")
        axes = figure.subplots(rows, 2, sharex="col", width_ratios=[2, 1], squeeze=False)
        for (left, right), (node, at, name) in zip(axes, channels, strict=False):
            unit = contents.naming.columns[name].unit or contents.options.unit
            unit = "m/s²" if m_s2_per(unit) else unit or "no unit"
            _draw_signal(left, sketches[node], at, ends_s[-1], passages_s)
            _draw_spectrum(right, sketches[node], at)
            title = f"{name} is faulty: {faults[name]}" if name in faults else name
            left.set_title(title, loc="left", fontsize=9, color=_FAULT if name in faults else "black")
            left.set_ylabel(unit)
            right.set_ylabel("PSD (dB)")
        axes[-1, 0].set_xlabel("Recorded time (s)" + ", with the gaps left out" * (len(runs_ns) > 1))
        axes[-1, 1].set_xlabel("Frequency (Hz)")
        cut = f"; the first {rows} of {len(channels)} channels" * (rows < len(channels))
        found = f"{len(passages_s)} passage{'s' * (len(passages_s) > 1)}, shaded" if len(passages_s) else "no passages"
        figure.suptitle(f"{contents.paths[0].resolve().name}: {found}{cut}")
        figure.savefig(path, dpi=110)


def _draw_signal(axes: Axes, sketch: _Envelope, channel: int, length_s: float, passages_s: Floats) -> None:
    seconds = np.repeat((np.arange(_BINS) + 0.5) * length_s / _BINS, 2)
    extremes = np.column_stack([sketch.lows[:, channel], sketch.highs[:, channel]]).ravel()
    # A short recording has fewer samples than bins.
    shown = np.isfinite(extremes) | (sketch.tally.samples > 2 * _BINS)
    axes.plot(seconds[shown], extremes[shown], color=_INK, linewidth=0.6)
    spans = [(start, end - start) for start, end in passages_s]
    edge = "#a06c00" if len(spans) < 100 else "none"
    transform = axes.get_xaxis_transform()
    axes.broken_barh(spans, (0, 1), transform=transform, facecolor=_PASSAGE, edgecolor=edge, alpha=0.3)
    axes.set_xlim(0, length_s)


def _draw_spectrum(axes: Axes, sketch: _Envelope, channel: int) -> None:
    if sketch.power is not None and len(sketch.power) > 3 and sketch.power[2:, channel].all():
        frequencies_hz = np.fft.rfftfreq(sketch.length, 1 / sketch.tally.rates_hz[0])
        decibels = 10 * np.log10(sketch.power[2:-1, channel] / sketch.windows)
        axes.semilogx(frequencies_hz[2:-1], decibels, color=_INK, linewidth=0.8)
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.grid(which="both", axis="x", color="0.9")
        axes.margins(y=0.15)
        for peak in _strongest_peaks(decibels):
            place = frequencies_hz[2 + peak], decibels[peak]
            axes.annotate(f"{place[0]:.3g}", place, (0, 2), textcoords="offset points", ha="center", fontsize=8)


def _strongest_peaks(decibels: Floats) -> list[int]:
    """Up to three that stand clear of the noise, and far enough apart for their labels."""
    peaks = signal.find_peaks(decibels, np.median(decibels) + 12, prominence=10)[0]
    chosen: list[int] = []
    for peak in peaks[np.argsort(-decibels[peaks])].tolist():
        if len(chosen) < 3 and all(abs(np.log((peak + 2) / (other + 2))) > 0.45 for other in chosen):
            chosen.append(peak)
    return chosen
