"""The second pass over one group: each healthy segment's modes and prediction errors."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.acquisition.usual_peaks import UsualPeaks
from edge_agent.pipeline.detection.suspects import timing_faults
from edge_agent.pipeline.detection.weather import Weather, follow, fresh
from edge_agent.pipeline.features.modes import ModeSet, observe
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.prediction.predictor import Predictor
from edge_agent.pipeline.quality.diagnosis import SensorBaseline, measure
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.samples import Floats
from trainer.baseline.passes import EvenSample
from trainer.baseline.predictors import Fitted
from trainer.baseline.regression import Example
from trainer.baseline.shock_limits import learn_peaks
from trainer.baseline.survey import Survey, objections

_MOST_EXAMPLES, _MOST_VALUES = 4000, 4_000_000
_MOST_ERRORS = 1000
# A long archive is thinned in runs, so that the examples still show how neighbouring segments go together.
_RUN = 32


class Measurement:
    def __init__(
        self,
        site: Monitoring,
        layout: Layout,
        survey: Survey,
        modes: ModeSet,
        fitted: Sequence[Fitted],
        learnt_from_ns: set[int],
    ) -> None:
        self._site, self._layout, self._modes, self._learnt_from_ns = site, layout, modes, learnt_from_ns
        self.sensors: SensorBaseline = survey.sensors()
        self._predictors = [Predictor(f.graph, f.inputs, f.outputs, site.predictor.lags) for f in fitted]
        most = min(_MOST_EXAMPLES, _MOST_VALUES // (modes.shapes.size * len(layout.channels) + 1))
        self._every = math.ceil(survey.found / most)
        self._weather: Weather | None = None
        self._errors = EvenSample[list[Floats]](_MOST_ERRORS)
        self.examples: list[Example] = []
        self.rejected: Counter[str] = Counter()
        self.used = 0
        self.peaks: UsualPeaks | None = None
        self.first_ns = self.last_ns = 0
        self.loads = [self.sensors.least_load, self.sensors.most_load]

    def take(self, segment: Segment) -> None:
        if segment.temperature is not None:
            self._weather = follow(self._weather, segment.t_ns, segment.temperature)
        levels, everything = measure(segment), np.ones(len(segment.channels), bool)
        if reasons := objections(self._site, self._layout, segment, levels, self.sensors):
            self.rejected.update(reasons)
            return
        if len(self._modes.shapes) and self.used // _RUN % self._every == 0:
            seen = observe(segment, self._layout, self._modes, everything, everything)
            if faults := timing_faults(seen):
                self.rejected.update(f"{fault.kind} on {fault.node}" for fault in faults)
                return
            if np.isfinite(seen.frequency_hz).any():
                self.examples.append(Example(segment.t_ns, seen, fresh(self._weather, segment.t_ns)))
        if segment.t_ns not in self._learnt_from_ns and self._errors.wants():
            self._errors.add([predictor.rmse(segment.filtered) for predictor in self._predictors])
        load = self.sensors.load(levels, everything)
        self.loads = [min(self.loads[0], load), max(self.loads[1], load)]
        self.first_ns, self.last_ns = self.first_ns if self.used else segment.t_ns, segment.end_ns
        self.peaks = learn_peaks(self._site, self._layout, self.peaks, segment)
        self.used += 1

    def errors(self, predictor: int) -> Floats:
        return np.array([errors[predictor] for errors in self._errors.items])
