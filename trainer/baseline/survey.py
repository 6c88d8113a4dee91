"""The first pass over one group: how its sensors usually read, its poles, and rows for the predictor to learn from."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.modes import vibration_of
from edge_agent.pipeline.features.poles import Poles, find_poles
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.quality.diagnosis import Levels, SensorBaseline, diagnose, measure
from edge_agent.pipeline.scoring import too_short
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.errors import InputError
from firmware_bridge.samples import Floats
from trainer.baseline.passes import EvenSample

LEAST_SEGMENTS = 10
_SAMPLED_SEGMENTS = 240
_VALUES_PER_SEGMENT = 1 << 16


@dataclass(frozen=True)
class Specimen:
    t_ns: int
    levels: Levels
    poles: Poles
    windows: Floats  # rows by (lags + 1) by channels, of the filtered signal


class Survey:
    def __init__(self, site: Monitoring, layout: Layout, rng: np.random.Generator) -> None:
        self._site, self._layout, self._rng = site, layout, rng
        self._sample = EvenSample[Specimen](_SAMPLED_SEGMENTS)
        self.found = 0
        self.rejected: Counter[str] = Counter()

    @property
    def specimens(self) -> list[Specimen]:
        return self._sample.items

    def take(self, segment: Segment) -> None:
        self.found += 1
        levels = measure(segment)
        if reasons := objections(self._site, self._layout, segment, levels, None):
            self.rejected.update(reasons)
        elif self._sample.wants():
            poles = find_poles(*vibration_of(segment, np.ones(len(segment.channels), bool)))
            self._sample.add(Specimen(segment.t_ns, levels, poles, self._windows(segment)))

    def sensors(self) -> SensorBaseline:
        check_enough(self._site, self._layout.group, len(self.specimens), self.found, self.rejected)
        mean, rms, noise = (
            np.array([getattr(specimen.levels, name) for specimen in self.specimens])
            for name in ("mean", "rms", "noise")
        )
        usual_rms = np.median(rms, axis=0)
        loads = np.median(rms / usual_rms, axis=1)
        # A coarse sensor at rest has no noise to measure.
        noise = np.fmax(noise, 1e-4 * usual_rms)
        most_noise = np.quantile(noise, 0.9, axis=0)
        usual = np.median(mean, axis=0), usual_rms, np.median(noise, axis=0)
        return SensorBaseline(*usual, most_noise, float(loads.min()), float(loads.max()))

    def _windows(self, segment: Segment) -> Floats:
        length = self._site.predictor.lags + 1
        windows = sliding_window_view(segment.filtered, length, axis=0).swapaxes(1, 2)
        count = min(max(_VALUES_PER_SEGMENT // windows[0].size, 100), len(windows))
        chosen = windows[self._rng.choice(len(windows), count, replace=False)]
        whole: Floats = chosen[np.isfinite(chosen).all(axis=(1, 2))]
        return whole


def objections(
    site: Monitoring, layout: Layout, segment: Segment, levels: Levels, sensors: SensorBaseline | None
) -> list[str]:
    """Why a segment cannot be part of a baseline."""
    if too_short(site, segment):
        return ["too short"]
    faults = diagnose(segment, levels, layout, sensors)
    return [f"{fault.kind} on {fault.channel or fault.node}" for fault in faults]


def check_enough(site: Monitoring, group: str, usable: int, found: int, rejected: Counter[str]) -> None:
    if usable >= LEAST_SEGMENTS:
        return
    problem = f"group {group}: too little data, {usable} usable {site.segments.mode}s where {LEAST_SEGMENTS} are needed"
    worst, count = rejected.most_common(1)[0] if rejected else ("", 0)
    if count > found / 2 and worst != "too short":
        remedy = "mend the sensor, or its unit in the site file, or leave the channel out of the site file"
        dead = " (a dead channel)" if worst.startswith("flat") else ""
        raise InputError(f"{problem}: {count} of {found} have the fault {worst}{dead}; {remedy}")
    remedies = {
        "passage": "record more, or set segments.mode to window for constant traffic or to capture for triggered files",
        "window": f"record more, or lower segments.window_s from {site.segments.window_s:g}",
        "capture": "record more, or set segments.mode to passage or window for a continuous recording",
    }
    told = f" ({count} rejected: {worst})" if count else ""
    raise InputError(f"{problem}{told}; {remedies[site.segments.mode]}")
