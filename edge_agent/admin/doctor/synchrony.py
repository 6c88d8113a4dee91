"""Whether two nodes agree on time, judged from the vibration that they share.

In each mode two points of a bridge move in phase or in opposition, so twice the phase between them is zero. A delay
turns it in proportion to frequency.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import signal

from edge_agent.admin.doctor.findings import Finding
from edge_agent.pipeline.acquisition.align import Aligner
from edge_agent.pipeline.acquisition.grid import SAMPLES, Grid
from edge_agent.site import Site
from firmware_bridge.samples import Block, Floats

_FRAME = 256
_FEWEST_FRAMES = 16
_COHERENT = 0.75  # which unrelated noise does not reach over so many frames
_DELAYS = np.linspace(-48, 48, 1921)  # in samples
_MOST_DELAY = 0.25
_CONVINCING = 0.8


def synchrony(site: Site, group: str, blocks: dict[str, list[Block]]) -> Iterator[Finding]:
    """Each node against the one before it in the group, which is likely its neighbour on the span."""
    heard = [name for name in site.group_nodes[group] if blocks.get(name)]
    for reference, name in pairwise(heard):
        delay = _delay_samples(*_side_by_side(site, blocks[reference], blocks[name]))
        if delay is None:
            remedy = "listen for longer while traffic passes; if that does not help, their clocks may be seconds apart"
            yield Finding(
                "warn", "synchrony", name, f"too little vibration in common with {reference} to tell; {remedy}"
            )
            continue
        delay_ms = 1000 * delay / site.rate_hz
        if abs(delay) <= _MOST_DELAY:
            yield Finding("pass", "synchrony", name, f"within {max(abs(delay_ms), 1):.0f} ms of {reference}")
        else:
            text = f"stamps about {abs(delay_ms):.0f} ms {'later' if delay > 0 else 'earlier'} than {reference}"
            yield Finding(
                "fail", "synchrony", name, f"{text}; give them one clock (the beacon, or NTP from the gateway)"
            )


def _side_by_side(site: Site, first: list[Block], second: list[Block]) -> tuple[Floats, Floats]:
    """Both nodes' samples on the site's grid, at the times that both have."""
    widths = {blocks[0].node: blocks[0].samples.shape[1] for blocks in (first, second)}
    aligner = Aligner(Grid(site.rate_hz), widths, site.max_lateness_s)
    for block in first + second:
        aligner.accept(block)
    values = np.concatenate([rows.values[:, SAMPLES] for rows in aligner.flush()] or [np.empty((0, 1))])
    values = values[np.isfinite(values).all(axis=1)].astype(float)
    return values[:, : widths[first[0].node]], values[:, widths[first[0].node] :]


def _delay_samples(first: Floats, second: Floats) -> float | None:
    if len(first) < _FRAME * (_FEWEST_FRAMES + 1) // 2:
        return None
    cycles, cross = signal.csd(first.T[:, None], second.T[None], nperseg=_FRAME)
    powers = signal.welch(first.T, nperseg=_FRAME)[1][:, None] * signal.welch(second.T, nperseg=_FRAME)[1]
    coherence = np.abs(cross) ** 2 / (powers + 1e-60)
    # The lowest lines hold drift and tilt, and the highest what resampling has left.
    weights = np.where((coherence > _COHERENT) & (cycles > 0.015) & (cycles < 0.45), coherence - _COHERENT, 0)
    if np.count_nonzero(weights.any(axis=(0, 1))) < 3:
        return None
    turns = (weights * np.exp(2j * np.angle(cross))).sum(axis=(0, 1)) / weights.sum()
    fits = (np.exp(4j * np.pi * np.outer(_DELAYS, cycles)) @ turns).real
    if fits.max() < _CONVINCING:
        return None
    # One mode fits any whole number of its half periods as well: take the shortest delay that fits.
    peaks = signal.find_peaks(fits, height=0.9 * fits.max())[0]
    return float(min(_DELAYS[peaks], key=abs)) if len(peaks) else None
