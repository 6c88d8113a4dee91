"""The second pass over one group: what every sense reads on each healthy segment, and the predictors' errors."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edge_agent.pipeline import measuring
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.acquisition.usual_peaks import UsualPeaks
from edge_agent.pipeline.detection.conditions import Covariates
from edge_agent.pipeline.detection.tilt import Gravity
from edge_agent.pipeline.detection.weather import Weather, follow, fresh
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.measuring import Meter, too_short
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.samples import Bools, Floats, Ints
from trainer.baseline.archive import Timetable
from trainer.baseline.calibration import Example
from trainer.baseline.passes import EvenSample, Refilter
from trainer.baseline.predictors import Fitted, PredictorSet
from trainer.baseline.shock_limits import learn_peaks
from trainer.baseline.survey import TOO_SHORT, Survey, objections
from trainer.baseline.thinning import in_runs

_MOST_EXAMPLES, _MOST_VALUES = 4000, 640_000
_MOST_ERRORS = 500


class MeasuringPass:
    def __init__(
        self,
        site: Monitoring,
        layout: Layout,
        survey: Survey,
        senses: Senses,
        fitted: Sequence[Fitted],
        learnt_from_ns: set[int],
        timetable: Timetable,
    ) -> None:
        self._site, self._layout, self._learnt_from_ns = site, layout, learnt_from_ns
        self.timetable = timetable
        self.sensors, self.senses, self._sound = survey.sensors(), senses, survey.sound
        self._predictors = PredictorSet(fitted, site.predictor.lags)
        self._refilter = Refilter(site, len(layout.channels))
        shape_values = self.senses.modes.shapes.size if self.senses.modes else 1
        starts_ns = np.array(timetable.starts_ns)
        self._examples_ns = set(
            starts_ns[in_runs(starts_ns, min(_MOST_EXAMPLES, _MOST_VALUES // shape_values))].tolist()
        )
        self._sensors_only = Meter(site, layout, self.sensors)
        # The predictor only stands in for the modes, so it waits until calibration has dropped them all.
        self._all_senses = Meter(
            site, layout, self.sensors, replace(senses, predictor=None) if senses.modes else senses
        )
        self._taken: dict[tuple[int, int], tuple[Example, Bools]] = {}  # by time and lap, with the usable channels
        self._weather: Weather | None = None
        self._errors = EvenSample[list[Floats]](
            _MOST_ERRORS, 0 if survey.rejected else survey.found - len(learnt_from_ns)
        )
        self.examples: list[Example] = []
        self.gravity, self.references = Gravity.unknown(len(layout.channels)), list[Floats]()
        self.peaks: UsualPeaks | None = None
        self.rejected: Counter[str] = Counter()
        self._times_ns = array("q")
        self.loads = [self.sensors.least_load, self.sensors.most_load]

    def follow_weather(self, segment: Segment) -> None:
        """The bridge warms and cools through a period that is left out, too."""
        if segment.temperature is not None:
            self._weather = follow(self._weather, segment.t_ns, segment.temperature)

    def meter_for(self, segment: Segment) -> Meter:
        return self._all_senses if segment.t_ns in self._examples_ns else self._sensors_only

    def take(self, segment: Segment, measured: measuring.Measurement) -> None:
        layout, levels, sound = self._layout, measured.levels, self._sound
        if too_short(self._site, segment):
            self.rejected[TOO_SHORT] += 1
            return
        reasons = objections(measured.faults, layout, sound) or objections(measured.suspected, layout, sound)
        if reasons or measured.reason:
            self.rejected.update(reasons or [str(measured.reason)])
            return
        rest_m_s2 = np.where(sound, levels.rest, np.nan)
        weather = fresh(self._weather, segment.t_ns)
        air_c = weather.air_c if weather else None
        tilt = self.gravity.tilt(layout, segment.t_ns, rest_m_s2, air_c)
        if segment.t_ns in self._examples_ns:
            now = Covariates(segment.t_ns, weather, segment.slow)
            quiet_share = float(np.min(levels.quiet / levels.rms.clip(1e-12)))
            self.examples.append(Example(now, measured.sensed.readings, tilt, quiet_share))
            self._taken[segment.t_ns, segment.lap] = self.examples[-1], measured.usable
            self.references.append(np.array([self.gravity.reference, self.gravity.reference_c]))
        self.gravity.follow(segment.t_ns, rest_m_s2, air_c, tilt, standing=False)
        if segment.t_ns not in self._learnt_from_ns and self._errors.wants():
            self._errors.add(self._predictors.rmse(self._refilter.filtered(segment)))
        load = self.sensors.load(levels, sound)
        self.loads = [min(self.loads[0], load), max(self.loads[1], load)]
        self.peaks = learn_peaks(self._site, layout, self.peaks, segment, sound)
        self._times_ns.extend((segment.t_ns, segment.end_ns))

    def add_predictor(self, segment: Segment) -> None:
        """To the segment's example, if it gave one."""
        if taken := self._taken.get((segment.t_ns, segment.lap)):
            example, usable = taken
            sensed = Senses(predictor=self.senses.predictor).measure(segment, self._layout, usable, usable)
            example.readings.update(sensed.readings)

    @property
    def times_ns(self) -> Ints:
        """The start and end of each segment used."""
        return np.reshape(self._times_ns, (-1, 2))

    def errors(self, predictor: int) -> Floats:
        return np.array([errors[predictor] for errors in self._errors.items])
