"""The artificial damage of Neves et al. (2021), and two changes that are no damage at all."""

from collections.abc import Callable, Collection, Iterable, Iterator
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from scipy import ndimage, signal

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.events import Event
from edge_agent.pipeline.settings import Monitoring, Segments
from firmware_bridge.errors import InputError
from firmware_bridge.recordings.plain import write_plain
from firmware_bridge.samples import NS_PER_S, Floats
from trainer.baseline.passes import segments
from trainer.evaluation.scores import only_group

# From samples by channels, about their mean, to as many samples.
Change = Callable[[Floats], Floats]


def stretched(samples: Floats, stretch: float, gain: float) -> Floats:
    """gain * x(t / stretch), by band-limited interpolation, cut to the original length."""
    ratio = Fraction(stretch).limit_denominator(1000)
    slowed: Floats = signal.resample_poly(samples, ratio.numerator, ratio.denominator)
    return gain * slowed[: len(samples)]


def delayed(samples: Floats) -> Floats:
    """By one sample, as after a fault of the node's clock."""
    return np.concatenate([samples[:1], samples[:-1]])


def smoothed(samples: Floats) -> Floats:
    """As much as linear interpolation smooths on average, with nothing moved in time."""
    smooth: Floats = ndimage.convolve1d(samples, np.array([1, 10, 1]) / 12, axis=0)
    return smooth


DAMAGE: dict[str, Change] = {
    "DC1": partial(stretched, stretch=1.05, gain=1.2),
    "DC2": partial(stretched, stretch=1.10, gain=1.1),
    "DC3": partial(stretched, stretch=1.10, gain=1.3),
}
CONTROLS: dict[str, Change] = {"delay": delayed, "smoothing": smoothed}


def inject(samples: Floats, columns: list[int], change: Change) -> Floats:
    """A copy with the vibration in these columns changed. Gravity and missing values stay as they are."""
    chosen = np.ma.masked_invalid(samples[:, columns].astype(float))
    mean = chosen.mean(axis=0).filled(0)
    injected = samples.copy()
    injected[:, columns] = np.where(np.ma.getmaskarray(chosen), np.nan, mean + change((chosen - mean).filled(0)))
    return injected


def write_injected(
    out: Path,
    site: Monitoring,
    read_batches: Callable[[], Iterable[list[Event]]],
    nodes: Collection[str],
    change: Change,
) -> int:
    """Copies a recording, one file per group, with each segment of these nodes changed. Returns how many were."""
    changed = {name for node in nodes for name in site.nodes[node].names}
    unwritten, count = set(site.channels), 0
    for group in site.group_nodes:
        own, channels = only_group(site, group), site.group_channels(group)
        kept = [at for at, name in enumerate(channels) if name in unwritten]
        unwritten -= set(channels)
        if not kept:
            continue
        columns = [at for at in kept if channels[at] in changed]
        patches = _Patches((segment for _, segment in segments(own, read_batches()) if columns), columns, change)
        if columns and not patches.count:
            raise InputError(f"group {group}: there is no {site.segments.mode} to change; check segments.mode")
        with write_plain(out / f"{group}.npz", [channels[at] for at in kept], site.temperature) as file:
            for _, stretch in segments(replace(own, segments=Segments("capture", max_s=60)), read_batches()):
                file.write(stretch.t_ns, stretch.rate_hz, patches.applied_to(stretch)[:, kept], stretch.temperature)
        count += patches.count
    return count


class _Patches:
    """Lays changed segments over the stretches of the whole recording. Both come in time order."""

    def __init__(self, segments: Iterator[Segment], columns: list[int], change: Change) -> None:
        self._segments, self._columns, self._change = segments, columns, change
        self.count = 0
        self._next = self._fetch()

    def applied_to(self, stretch: Segment) -> Floats:
        samples = stretch.samples.copy()
        while self._next and self._next[0].t_ns < stretch.end_ns:
            segment, patch = self._next
            offset = round((segment.t_ns - stretch.t_ns) * stretch.rate_hz / NS_PER_S)
            rows = np.arange(max(offset, 0), min(offset + len(patch), len(samples)))
            samples[rows] = patch[rows - offset]
            if segment.end_ns > stretch.end_ns:
                break
            self._next = self._fetch()
        return samples

    def _fetch(self) -> tuple[Segment, Floats] | None:
        if (segment := next(self._segments, None)) is None:
            return None
        self.count += 1
        return segment, inject(segment.samples, self._columns, self._change)
