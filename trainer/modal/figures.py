"""The stabilisation diagram, the MAC matrix, and two recordings' spectra, as PNG files."""

import io
from collections.abc import Callable

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from firmware_bridge.samples import Floats
from trainer.modal.analysis import Analysis
from trainer.modal.comparison import Comparison
from trainer.modal.identification import MOST_DAMPING, bands, joined
from trainer.modal.vibration import Vibration

_INK, _ACCENT, _FAINT = "#1f4e79", "#b3261e", "#a9b1ba"
_CYCLES = 40  # of the lowest mode, in a window of the spectrum
_MOST_WINDOWS = 400


def stabilisation(analysis: Analysis) -> bytes:
    def draw(axes: Axes) -> None:
        vibration, modes = analysis.vibration, analysis.modes
        lowest_hz = _lowest_hz(analysis)
        hz, decibels = _spectrum(vibration, lowest_hz)
        axes.plot(hz, decibels[:, 0], color="black", linewidth=0.8)
        axes.plot(hz, decibels[:, 1:3], color=_FAINT, linewidth=0.6)
        _frequency_axis(axes, lowest_hz, vibration.rate_hz / 2)
        axes.set_ylabel("Singular values of the spectrum (dB)")
        axes.set_ylim(bottom=max(axes.get_ylim()[0], decibels.max() - 70))
        orders = axes.twinx()
        pole_hz, order, stable = _poles(vibration, lowest_hz)
        orders.plot(pole_hz[stable == 0], order[stable == 0], "x", color=_FAINT, markersize=2.5, label="Other pole")
        orders.plot(pole_hz[stable == 1], order[stable == 1], "o", color=_INK, markersize=2.5, label="Stable pole")
        orders.set_ylabel("Model order")
        orders.set_ylim(bottom=0)
        for at, mode_hz in enumerate(modes.frequency_hz.tolist()):
            orders.axvline(mode_hz, color=_ACCENT, linewidth=0.6, zorder=0, label=None if at else "Chosen mode")
            place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points", "ha": "center"}
            orders.annotate(str(at + 1), (mode_hz, 1), (0, 2 + 8 * (at % 3)), color=_ACCENT, fontsize=7, **place)  # type: ignore[arg-type]
        orders.legend(loc="upper left", fontsize=8)

    return _png(draw, 10, 4.6)


def mac_matrix(analysis: Analysis) -> bytes:
    def draw(axes: Axes) -> None:
        labels = [f"{hz:.4g}" for hz in analysis.modes.frequency_hz]
        axes.figure.colorbar(axes.imshow(analysis.mac, cmap="Blues", vmin=0, vmax=1), label="MAC")
        axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=7)
        axes.set_yticks(range(len(labels)), labels, fontsize=7)
        axes.set_xlabel("Mode (Hz)")

    return _png(draw, 10, 3)


def spectra(comparison: Comparison) -> bytes:
    def draw(axes: Axes) -> None:
        sides = ("Before", comparison.before, _INK, 0.03), ("After", comparison.after, _ACCENT, 0.08)
        lowest_hz = min(_lowest_hz(analysis) for _, analysis, _, _ in sides)
        for label, analysis, colour, height in sides:
            hz, decibels = _spectrum(analysis.vibration, lowest_hz)
            axes.plot(hz, decibels[:, 0], color=colour, linewidth=0.8, label=label)
            modes_hz = analysis.modes.frequency_hz
            axes.plot(modes_hz, [height] * len(modes_hz), "|", color=colour, transform=axes.get_xaxis_transform())
        _frequency_axis(axes, lowest_hz, comparison.before.vibration.rate_hz / 2)
        axes.set_ylabel("Spectrum (dB)")
        axes.legend(fontsize=8)

    return _png(draw, 10, 2.6)


def _png(draw: Callable[[Axes], None], width: float, height: float) -> bytes:
    with rc_context({"text.parse_math": False, "font.size": 9}), io.BytesIO() as file:
        figure = Figure(figsize=(width, height), layout="constrained")
        draw(figure.add_subplot())
        figure.savefig(file, format="png", dpi=150)
        return file.getvalue()


def _frequency_axis(axes: Axes, lowest_hz: float, highest_hz: float) -> None:
    axes.set(xscale="log", xlim=(lowest_hz, highest_hz), xlabel="Frequency (Hz)")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
    axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _lowest_hz(analysis: Analysis) -> float:
    return float(analysis.modes.frequency_hz[0]) / 2 if len(analysis.modes) else analysis.vibration.rate_hz / 200


def _spectrum(vibration: Vibration, lowest_hz: float) -> tuple[Floats, Floats]:
    """Frequencies, and the singular values of the cross-spectral matrix at each in dB (Brincker et al. 2001)."""
    samples = np.nan_to_num(joined(vibration.arrays)[0])
    length = int(
        min(_CYCLES * vibration.rate_hz / (2 * lowest_hz), len(samples) / 4, 2 * max(map(len, vibration.arrays)))
    )
    count = min(2 * len(samples) // length, _MOST_WINDOWS)
    window, starts = np.hanning(length), np.linspace(0, len(samples) - length, count).astype(int)
    spectra = np.stack([np.fft.rfft(samples[at : at + length].T * window).T for at in starts], axis=1)[1:]
    power = np.linalg.svd(spectra, compute_uv=False) ** 2 * 2 / (count * vibration.rate_hz * window @ window)
    hz = np.fft.rfftfreq(length, 1 / vibration.rate_hz)[1:]
    return hz[hz >= 0.9 * lowest_hz], 10 * np.log10(power[hz >= 0.9 * lowest_hz] + 1e-30)


def _poles(vibration: Vibration, lowest_hz: float) -> Floats:
    """Three rows: frequency, order, and 1 if the order before had the same pole. Each octave is from its own rate."""
    found, from_hz = [np.empty((3, 0))], 0.0
    for band in reversed(list(bands(joined(vibration.arrays)[0], vibration.rate_hz, lowest_hz))):
        lower = None
        for order in range(2, max(band.subspace.orders, default=0) + 1, 2):
            poles = band.subspace.poles(order)
            hz, damping = band.frequency_and_damping(poles.roots)
            stable = np.zeros(len(hz), bool)
            if lower:
                stable[:] = band.same(poles.roots, poles.shapes.T, lower.roots, lower.shapes.T).any(axis=1)
            shown = (hz >= from_hz) & (hz < band.top_hz) & (np.abs(damping) < 2 * MOST_DAMPING)
            found.append(np.array([hz, np.full(len(hz), order), stable])[:, shown])
            lower, top_hz = poles, band.top_hz
        from_hz = top_hz if lower else from_hz
    return np.hstack(found)
