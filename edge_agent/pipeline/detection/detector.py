"""Compares the modes of each segment with the baseline's, and keeps the evidence from one to the next."""

from dataclasses import dataclass, field

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.detection.allowance import OUTSIDE_C
from edge_agent.pipeline.detection.evidence import Evidence
from edge_agent.pipeline.detection.expectation import Residual
from edge_agent.pipeline.detection.index import Index, ModalBaseline, Reading
from edge_agent.pipeline.detection.suspects import mounting_suspects, rate_faults, timing_faults
from edge_agent.pipeline.detection.weather import Weather
from edge_agent.pipeline.features.modes import Observation, observe
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault, Mode
from firmware_bridge.samples import Bools


@dataclass(frozen=True)
class Finding:
    """What one segment says. `di` is None if no mode showed in it."""

    di: float | None = None
    evidence: float = 0.0
    agrees: bool = False
    modes: tuple[Mode, ...] = ()
    changed_channels: tuple[str, ...] = ()
    faults: list[Fault] = field(default_factory=list)
    undecided: bool = False  # between a sensor and the bridge
    on_one_node: bool = False  # the evidence goes with one node's shapes, as an unnamed sensor fault's would
    outside: str | None = None
    missed: tuple[int, ...] = ()  # modes that should have shown


class Detector:
    def __init__(self, baseline: ModalBaseline, layout: Layout, false_per_year: float) -> None:
        self._expectation, self._layout = baseline.expectation, layout
        self._index = Index(baseline.expectation, layout, baseline.coverage)
        self.calibration = baseline.calibration
        self.alarm = baseline.calibration.alarm(false_per_year)
        self.detectable_percent = float(100 * self.alarm * baseline.sensitivity[0])

    def examine(
        self,
        segment: Segment,
        weather: Weather | None,
        before: Evidence | None,
        usable: Bools,
        trusted: Bools,
        doubted: Bools,
    ) -> tuple[Finding, Evidence | None]:
        """`doubted` channels were at fault a moment ago: they are checked again, and their shapes are no evidence."""
        layout, expectation = self._layout, self._expectation
        seen = observe(segment, layout, expectation.modes, usable, trusted)
        residual = expectation.residual(seen, weather, trusted)
        faults: list[Fault] = []
        if residual.measured.any() and self._index.di(residual) > self.calibration.di:
            faults = rate_faults(segment, layout, expectation, usable, np.exp(residual.expected[:, 0]))
        if faults:
            usable, trusted = usable & ~layout.affected(faults), trusted & ~layout.affected(faults)
            seen = observe(segment, layout, expectation.modes, usable, trusted)
            residual = expectation.residual(seen, weather, trusted)
        if not residual.measured.any():
            return Finding(faults=faults), before

        faults += timing_faults(seen)
        trusted = trusted & ~layout.affected(fault for fault in faults if fault.kind != "skew")
        suspects = (
            [] if faults else mounting_suspects(seen, residual, expectation, self._index, layout, weather, trusted)
        )
        if suspects and self._frequencies_moved(residual, before):
            suspects = []
        faults += [suspect.fault for suspect in suspects]
        trusted = trusted & ~doubted & ~layout.affected(suspect.fault for suspect in suspects)
        if (residual.measured[:, 1:] & ~trusted).any():
            residual = expectation.residual(seen, weather, trusted)
        reading = self._index.read(residual, before, trusted, weather, segment.t_ns)
        finding = Finding(
            di=reading.di,
            evidence=reading.evidence,
            agrees=reading.agrees,
            modes=self._modes(seen, residual),
            changed_channels=self._changed_channels(reading),
            faults=faults,
            undecided=any(suspect.undecided for suspect in suspects),
            on_one_node=reading.evidence > self.alarm
            and self._index.without_any_node(reading) < self.calibration.watch,
            outside=self._outside(weather, reading),
            missed=self._missed(seen) if usable.all() else (),
        )
        return finding, reading.average

    def _frequencies_moved(self, residual: Residual, before: Evidence | None) -> bool:
        """No gain or direction moves a frequency. Where one has moved, the bridge explains the shapes too."""
        alone = self._index.frequencies_alone
        if before and alone(*before.mean(), before.doubt) > self.alarm:
            return True
        return alone(residual.values, residual.covariances, residual.doubt) > self.calibration.watch

    def _missed(self, seen: Observation) -> tuple[int, ...]:
        modes = self._expectation.modes
        return tuple(np.flatnonzero(modes.dependable & ~modes.foldable & np.isnan(seen.frequency_hz)).tolist())

    def _modes(self, seen: Observation, residual: Residual) -> tuple[Mode, ...]:
        shifts_percent = 100 * np.expm1(residual.values[:, 0])
        columns = self._expectation.modes.frequency_hz, seen.frequency_hz, seen.damping_ratio, shifts_percent
        return tuple(
            Mode(round(baseline_hz, 3), round(hz, 4), round(damping, 4), round(shift, 3))
            if hz > 0
            else Mode(round(baseline_hz, 3), None, None, None)
            for baseline_hz, hz, damping, shift in np.column_stack(columns).tolist()
        )

    def _changed_channels(self, reading: Reading) -> tuple[str, ...]:
        """A channel's share is that of its own shapes, and of each frequency as far as it moves in that mode."""
        shares = reading.shares[:, 1:].sum(axis=0) + reading.shares[:, 0] @ self._expectation.modes.shapes**2
        return tuple(self._layout.channels[c] for c in np.argsort(-shares) if shares[c] >= shares.max() / 3)

    def _outside(self, weather: Weather | None, reading: Reading) -> str | None:
        climate = self._expectation.climate
        if climate and weather is None:
            return "no temperature is known, where the baseline had one"
        excess_c = climate.excess_c(weather) if climate else 0.0
        if abs(excess_c) > OUTSIDE_C:
            return f"it is {abs(excess_c):.0f} C {'warmer' if excess_c > 0 else 'colder'} than in any of the baseline"
        if reading.strict_evidence > max(self.calibration.watch, reading.evidence):
            return "all modes have moved together, as in weather that the baseline never saw"
        return None
