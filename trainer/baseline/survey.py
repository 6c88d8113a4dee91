"""The first pass over one group: how its sensors usually read, what its senses need, and rows for the predictor."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.attempt import attempt
from edge_agent.pipeline.features.modes import ModeSet
from edge_agent.pipeline.features.rotation import slow_part
from edge_agent.pipeline.features.score_test import lagged_covariances
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.features.vibration import reduced_rate_hz, vibration_of
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.measuring import shortest_s, too_short
from edge_agent.pipeline.messages import Fault, FaultKind
from edge_agent.pipeline.quality.diagnosis import BROKEN, LEAST_NOISE_SHARE, Levels, SensorBaseline, levels_of
from edge_agent.pipeline.quality.odd_channels import diagnose_unaided
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.errors import InputError
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, Bools, Floats
from trainer.baseline.mode_choice import Candidates
from trainer.baseline.mode_search import find_modes
from trainer.baseline.passes import EvenSample, Refilter
from trainer.baseline.sense_choice import fit_rotation, fit_score_test, level_axes
from trainer.baseline.sighting import Sighting
from trainer.baseline.vibration_sample import VibrationSample

LEAST_SEGMENTS = 10
TOO_SHORT = "too short"
_SAMPLED_SEGMENTS, _MOTIONS = 240, 120  # the senses are set up from fewer
_WINDOW_VALUES = 1 << 23  # in all, of the rows that the predictor may learn from
_LEAST_ROWS = 100  # from each segment
# A channel is left out if it is broken in this share of the segments, or in the lesser share and for weeks of weather.
_THROUGHOUT, _MOSTLY, _LONG_NS = 0.8, 0.5, 7 * 86400 * NS_PER_S


@dataclass(frozen=True)
class Specimen:
    t_ns: int
    levels: Levels
    windows: Floats  # rows by (lags + 1) by channels, of the filtered signal


@dataclass(frozen=True)
class _Motion:
    sighting: Sighting
    lagged: Floats  # each channel's covariance with its own past
    slow: Floats  # the covariance of the slow parts


class Survey:
    def __init__(
        self,
        site: Monitoring,
        layout: Layout,
        rng: np.random.Generator,
        vouched: Collection[str],
        faulty: list[Fault],
        expected: int = 0,
    ) -> None:
        """The channels of the `faulty` are left out. Those `vouched` for may be far livelier than the others."""
        self._site, self._layout, self._rng, self._vouched = site, layout, rng, vouched
        self.faulty, self.sound = faulty, ~layout.affected(faulty)
        self._sample, self._vibration = EvenSample[Specimen](_SAMPLED_SEGMENTS, expected), VibrationSample()
        self._motions = EvenSample[_Motion](_MOTIONS, min(expected // 2, _SAMPLED_SEGMENTS))
        self._examined, self._refilter = 0, Refilter(site, len(layout.channels))
        self._broken: list[Counter[tuple[FaultKind, str]]] = [Counter() for _ in layout.channels]
        self._broken_ns: list[list[int]] = [[] for _ in layout.channels]
        self.left_out: Counter[int] = Counter()  # segments, by the number of the period
        self.found, self.dated = 0, True
        self.rejected: Counter[str] = Counter()

    @property
    def specimens(self) -> list[Specimen]:
        return self._sample.items

    def leave_out(self, segment: Segment, periods: list[int]) -> None:
        self.left_out.update(periods)
        self.dated &= segment.t_ns >= YEAR_2000_NS

    def take(self, segment: Segment) -> None:
        """Only the sampled segments are examined; one that is rejected gives its turn to the next."""
        self.found += 1
        if not self._sample.wants():
            return
        layout, levels = self._layout, levels_of(segment)
        if too_short(self._site, segment):
            return self._reject([TOO_SHORT])
        if (faults := attempt(lambda: diagnose_unaided(segment, levels, layout, self._vouched))) is None:
            return self._reject(["sensors that could not be checked"])
        self._examined += 1
        for fault in (fault for fault in faults if fault.kind in BROKEN):
            for column in np.flatnonzero(layout.affected([fault])):
                self._broken[column][fault.kind, fault.detail] += 1
                self._broken_ns[column].append(segment.t_ns)
        if reasons := objections(faults, layout, self.sound):
            return self._reject(reasons)
        vibration = vibration_of(segment)
        self._vibration.take(segment, vibration.only(self.sound))
        self._sample.add(Specimen(segment.t_ns, levels, self._windows(segment)))
        if self._motions.wants():
            lagged, _ = lagged_covariances(segment, np.ones(len(layout.channels), bool))
            slow = slow_part(vibration)
            self._motions.add(_Motion(Sighting.of(vibration.only(self.sound)), lagged, slow.T @ slow))

    def faulty_throughout(self) -> list[Fault]:
        """Each channel with its commonest fault. None if they are most channels, as then the set-up is at fault."""
        layout = self._layout
        found = [
            Fault(node, layout.channels[column], *self._broken[column].most_common(1)[0][0])
            for node, columns in layout.nodes.items()
            for column in columns
            if (times_ns := self._broken_ns[column])
            and len(times_ns) > (_MOSTLY if max(times_ns) - min(times_ns) > _LONG_NS else _THROUGHOUT) * self._examined
        ]
        return found if 2 * len(found) <= len(layout.channels) else []

    def sensors(self) -> SensorBaseline:
        mean, rms, noise = (
            np.where(self.sound, [getattr(specimen.levels, name) for specimen in self.specimens], np.nan)
            for name in ("mean", "rms", "noise")
        )
        usual_rms = np.median(rms, axis=0)
        loads = np.median((rms / usual_rms)[:, self.sound], axis=1)
        noise = np.fmax(noise, LEAST_NOISE_SHARE * usual_rms)
        most_noise = np.quantile(noise, 0.9, axis=0)
        usual = np.median(mean, axis=0), usual_rms, np.median(noise, axis=0)
        return SensorBaseline(*usual, most_noise, float(loads.min()), float(loads.max()))

    def candidates(self) -> Candidates:
        rate_hz, sightings = reduced_rate_hz(self._site.rate_hz), [one.sighting for one in self._motions.items]
        return find_modes(sightings, self._vibration.identify(rate_hz), self._layout, self.sound, rate_hz)

    def senses(self, modes: ModeSet) -> Senses:
        layout, sensors, motions = self._layout, self.sensors(), self._motions.items
        return Senses(
            modes if modes.tracked.any() else None,
            fit_score_test([one.lagged for one in motions], sensors, layout),
            fit_rotation([one.slow for one in motions], level_axes(sensors, layout)),
            tuple(name for name, slow in self._site.group_slow(layout.group).items() if slow.role == "watched"),
        )

    def _reject(self, reasons: list[str]) -> None:
        self.rejected.update(reasons)
        self._sample.pass_on()

    def _windows(self, segment: Segment) -> Floats:
        """The first segments give many rows, in case no more come."""
        length = self._site.predictor.lags + 1
        windows = sliding_window_view(self._refilter.filtered(segment), length, axis=0).swapaxes(1, 2)
        values = _WINDOW_VALUES // (4 * np.clip(self.found, LEAST_SEGMENTS, _SAMPLED_SEGMENTS))
        count = min(max(values // windows[0].size, _LEAST_ROWS), len(windows))
        chosen = np.where(self.sound, windows[self._rng.choice(len(windows), count, replace=False)], 0)
        whole: Floats = chosen[np.isfinite(chosen).all(axis=(1, 2))]
        return whole


def objections(faults: Iterable[Fault], layout: Layout, sound: Bools) -> list[str]:
    """Why a segment cannot be part of a baseline. The fault of a channel that is left out is no reason."""
    return [f"{one.kind} on {one.channel or one.node}" for one in faults if sound[layout.affected([one])].any()]


def _window_remedy(site: Monitoring, found: int) -> str:
    window_s, least_s = site.segments.window_s, math.ceil(shortest_s(site))
    if window_s < shortest_s(site):
        return f"raise segments.window_s from {window_s:g} to {least_s} or more"
    enough_s = math.floor(window_s * max(found - 1, 0) / LEAST_SEGMENTS)
    lower = f", or lower segments.window_s from {window_s:g}" + f" to {enough_s}" * bool(found > 1)
    return "record more" + lower * (enough_s >= least_s if found > 1 else window_s > LEAST_SEGMENTS * least_s)


def check_enough(site: Monitoring, group: str, survey: Survey, usable: int, rejected: Counter[str]) -> None:
    if usable >= LEAST_SEGMENTS:
        return
    problem = f"group {group}: too little data, {usable} usable {site.segments.mode}s where {LEAST_SEGMENTS} are needed"
    found = survey.found
    worst, count = rejected.most_common(1)[0] if rejected else ("", 0)
    if count > found / 2 and worst != TOO_SHORT:
        remedy = "mend the sensor, or its unit in the site file, or leave the channel out of the site file"
        dead = " (a dead channel)" if worst.startswith("flat") else ""
        raise InputError(f"{problem}: {count} of {found} have the fault {worst}{dead}; {remedy}")
    if survey.left_out:
        dated = "" if survey.dated else ", or give --start, since the recordings have no dates"
        raise InputError(f"{problem}, as the others are in periods that are left out; take in more time{dated}")
    remedies = {
        "passage": "record more, or set segments.mode to window for constant traffic or to capture for triggered files",
        "window": _window_remedy(site, found),
        "capture": "record more, or set segments.mode to passage or window for a continuous recording",
    }
    told = f" ({count} rejected: {worst})" if count else ""
    raise InputError(f"{problem}{told}; {remedies[site.segments.mode]}")
