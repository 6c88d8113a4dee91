"""The first pass over one group: how its sensors usually read, what its senses need, and rows for the predictor."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.modes import reduced_rate_hz, vibration_of
from edge_agent.pipeline.features.poles import Poles, find_poles
from edge_agent.pipeline.features.rotation import slow_part
from edge_agent.pipeline.features.score_test import lagged_covariances
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.quality.diagnosis import Levels, SensorBaseline, diagnose, measure
from edge_agent.pipeline.scoring import too_short
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.errors import InputError
from firmware_bridge.samples import Floats
from trainer.baseline.mode_search import find_modes
from trainer.baseline.passes import EvenSample
from trainer.baseline.sense_choice import fit_rotation, fit_score_test, level_axes

LEAST_SEGMENTS = 10
_SAMPLED_SEGMENTS = 240
_WINDOW_VALUES = 1 << 23  # in all, of the rows that the predictor may learn from
_LEAST_ROWS = 100  # from each segment


@dataclass(frozen=True)
class Specimen:
    t_ns: int
    levels: Levels
    poles: Poles
    lagged: Floats  # each channel's covariance with its own past
    slow: Floats  # the covariance of the slow parts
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
        """Only the sampled segments are examined; one that is rejected gives its turn to the next."""
        self.found += 1
        if not self._sample.wants():
            return
        levels, everything = measure(segment), np.ones(len(segment.channels), bool)
        if reasons := objections(self._site, self._layout, segment, levels, None):
            self.rejected.update(reasons)
            return self._sample.pass_on()
        poles, slow = find_poles(*vibration_of(segment, everything)), slow_part(segment, everything)
        lagged, _ = lagged_covariances(segment, everything)
        self._sample.add(Specimen(segment.t_ns, levels, poles, lagged, slow.T @ slow, self._windows(segment)))

    def sensors(self) -> SensorBaseline:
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

    def senses(self) -> Senses:
        layout, sensors, specimens = self._layout, self.sensors(), self.specimens
        modes = find_modes([one.poles for one in specimens], layout, reduced_rate_hz(self._site.rate_hz))
        return Senses(
            modes if len(modes.shapes) else None,
            fit_score_test([one.lagged for one in specimens], sensors, layout),
            fit_rotation([one.slow for one in specimens], level_axes(sensors, layout)),
            tuple(name for name, slow in self._site.group_slow(layout.group).items() if slow.role == "watched"),
        )

    def _windows(self, segment: Segment) -> Floats:
        """The first segments give many rows, in case no more come."""
        length = self._site.predictor.lags + 1
        windows = sliding_window_view(segment.filtered, length, axis=0).swapaxes(1, 2)
        values = _WINDOW_VALUES // (4 * np.clip(self.found, LEAST_SEGMENTS, _SAMPLED_SEGMENTS))
        count = min(max(values // windows[0].size, _LEAST_ROWS), len(windows))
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
