"""Everything that one segment's samples say. It has no memory, so segments can be measured in any order or place."""

import math
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.attempt import attempt, attempting
from edge_agent.pipeline.features.clock_faults import IN_STEP, rate_faults, timing_faults
from edge_agent.pipeline.features.heading import heading_faults
from edge_agent.pipeline.features.remounting import turned_back
from edge_agent.pipeline.features.score_test import LAGS
from edge_agent.pipeline.features.senses import Sensed, Senses
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault, Traffic
from edge_agent.pipeline.prediction.predictor import Predictor, PredictorModel
from edge_agent.pipeline.quality.diagnosis import BROKEN, Levels, SensorBaseline, measuring_levels
from edge_agent.pipeline.quality.odd_channels import diagnose_all, learned
from edge_agent.pipeline.settings import Monitoring
from edge_agent.pipeline.steps import Steps, in_turns
from firmware_bridge.samples import Bools, Floats

_SHORTEST_S = 2.0
_NONE_USABLE = "no channel is usable"


@dataclass(frozen=True)
class Prediction:
    """The published index."""

    di_rmse: float | None = None
    threshold: float | None = None
    rmse_m_s2: dict[int, float] = field(default_factory=dict)  # by column
    graph: str | None = None


@dataclass(frozen=True)
class Measurement:
    levels: Levels
    usable: Bools  # the channels that are good for frequencies and tilt
    trusted: Bools  # and for ratios too: their gain and direction are right
    reason: str | None = None  # why the senses did not measure it
    faults: tuple[Fault, ...] = ()
    suspected: tuple[Fault, ...] = ()  # by the modes' phases and shapes; a pole that is no mode can suggest one once
    sensed: Sensed = field(default_factory=lambda: Sensed({}, None))
    prediction: Prediction = Prediction()
    traffic: Traffic | None = None
    rate_doubt: float = 0.0  # of the log frequencies, where either of two nodes may have the wrong rate


@dataclass(frozen=True)
class Failure:
    """A fault in Spanward itself, which has cost one segment."""

    reason: str
    trace: str

    @classmethod
    def of(cls, step: str, error: Exception) -> "Failure":
        reason = f"{step} it failed ({type(error).__name__}: {str(error)[:200]}); please report this"
        return cls(reason, "".join(traceback.format_exception(error)))


@dataclass(frozen=True)
class Meter:
    """What measuring needs of one group's model. The default is that of a gateway with no model."""

    site: Monitoring
    layout: Layout
    sensors: SensorBaseline | None = None
    senses: Senses = field(default_factory=Senses)
    predictors: tuple[PredictorModel, ...] = ()
    graphs: dict[str, bytes] = field(default_factory=dict)
    traffic: Callable[[Segment, Bools], Steps[Traffic]] | None = None
    mountings: dict[str, Floats] = field(default_factory=dict)  # of the nodes that were replaced since the baseline
    _opened: dict[str, Predictor] = field(default_factory=dict, repr=False, compare=False)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_opened": {}}  # another process opens its own graphs

    def measure(self, segments: Sequence[Segment]) -> list[Measurement]:
        return in_turns([self._measuring(segment) for segment in segments])

    def attempt(self, segments: Sequence[Segment]) -> list[Measurement | Failure]:
        return in_turns([self._attempting(segment) for segment in segments])

    def predict_without(self, segment: Segment, measured: Measurement, faulty: Bools) -> Prediction:
        """For faults that only several segments together show."""
        chosen = self._fullest(measured.usable & ~faulty, measured.usable)
        if (chosen and chosen.graph) == measured.prediction.graph:
            return measured.prediction
        return self._predict(turned_back(segment, self.layout, self.mountings), chosen)

    def _attempting(self, segment: Segment) -> Steps[Measurement | Failure]:
        try:
            return (yield from self._measuring(segment))
        except Exception as error:
            return Failure.of("measuring", error)

    def _measuring(self, segment: Segment) -> Steps[Measurement]:
        segment = turned_back(segment, self.layout, self.mountings)
        levels = yield from measuring_levels(segment)
        if (measured := self._checked(segment, levels)).reason:
            return measured
        yield
        if (measured := (yield from self._sensing(segment, measured))).reason:
            return measured
        yield
        if self.traffic:
            traffic = yield from attempting(self.traffic(segment, measured.trusted))
            measured = replace(measured, traffic=traffic)
            yield
        return self._predicted(segment, measured)

    def _checked(self, segment: Segment, levels: Levels) -> Measurement:
        layout = self.layout
        if reason := too_short(self.site, segment):
            return Measurement(levels, layout.affected(()), layout.affected(()), reason)
        if (faults := attempt(lambda: diagnose_all(segment, levels, layout, self.sensors))) is None:
            return Measurement(levels, layout.affected(()), layout.affected(()), "its sensors could not be checked")
        usable = ~layout.affected(fault for fault in faults if fault.kind in BROKEN)
        usable &= learned(self.sensors) if self.sensors else True
        if not usable.any():
            return Measurement(levels, usable, usable, _NONE_USABLE, tuple(faults))
        # A mounting is measured well enough for frequencies and the predictors, but not for the fine ratios.
        trusted = usable & ~layout.affected([*faults, *(Fault(node, None, "orientation") for node in self.mountings)])
        return Measurement(levels, usable, trusted, None, tuple(faults))

    def _sensing(self, segment: Segment, checked: Measurement) -> Steps[Measurement]:
        layout, usable, trusted, faults = self.layout, checked.usable, checked.trusted, checked.faults
        sensed, suspected = (yield from self.senses.measuring(segment, layout, usable, trusted)), []
        yield
        shown, rate_doubt = attempt(lambda: self._shown_by_modes(segment, sensed, usable, trusted)) or ([], 0.0)
        if shown:
            new = [fault for fault in shown if fault.node not in {known.node for known in faults}]
            faults += tuple(fault for fault in new if fault.kind in BROKEN)
            suspected = [fault for fault in new if fault.kind not in BROKEN]
            # Of two that are both named for their rate, one still listens.
            usable = usable & ~layout.affected(fault for fault in shown[:1] if fault.kind in BROKEN)
            trusted = trusted & ~layout.affected(shown)
            sensed = self.senses.measure(segment, layout, usable, trusted)
        suspected += timing_faults(sensed.seen) if sensed.seen else []
        return Measurement(
            checked.levels, usable, trusted, None, faults, tuple(suspected), sensed, rate_doubt=rate_doubt
        )

    def _predicted(self, segment: Segment, measured: Measurement) -> Measurement:
        chosen = self._fullest(measured.usable & ~self.layout.affected(measured.faults), measured.usable)
        return replace(measured, prediction=self._predict(segment, chosen))

    def _shown_by_modes(
        self, segment: Segment, sensed: Sensed, usable: Bools, trusted: Bools
    ) -> tuple[list[Fault], float]:
        """A node whose clock runs off blurs every mode, and one that was turned spoils every shape."""
        if not (seen := sensed.seen) or not (modes := self.senses.modes):
            return [], 0.0
        if not seen.likeness > IN_STEP and (off_rate := rate_faults(segment, self.layout, modes, usable))[0]:
            return off_rate
        return heading_faults(seen, self.layout, modes, self.sensors.mean, trusted) if self.sensors else [], 0.0

    def _fullest(self, *choices: Bools) -> PredictorModel | None:
        """The predictor with the most channels, all of which are among the first choice, or else the next."""
        return next(
            (p for sound in choices for p in self.predictors if all(map(sound.item, p.inputs + p.outputs))), None
        )

    def _predict(self, segment: Segment, chosen: PredictorModel | None) -> Prediction:
        if not chosen:
            return Prediction()
        if chosen.graph not in self._opened:
            graph, lags = self.graphs[chosen.graph], self.site.predictor.lags
            self._opened[chosen.graph] = Predictor(graph, chosen.inputs, chosen.outputs, lags)
        if (rmse := attempt(lambda: self._opened[chosen.graph].rmse(segment.filtered))) is None:
            return Prediction()
        di_rmse = float(chosen.errors.distance(rmse))
        by_column = dict(zip(chosen.outputs, rmse.tolist(), strict=True))
        return Prediction(di_rmse if math.isfinite(di_rmse) else None, chosen.threshold, by_column, chosen.graph)


def shortest_s(site: Monitoring) -> float:
    return max(_SHORTEST_S, 4 * max(site.predictor.lags, LAGS) / site.rate_hz)


def too_short(site: Monitoring, segment: Segment) -> str | None:
    least_s = shortest_s(site)
    if site.segments.mode == "window":
        least_s = max(least_s, site.segments.window_s / 2)
    length_s = len(segment.samples) / segment.rate_hz
    return f"it is too short: {length_s:.3g} s, where {least_s:g} s are needed" if length_s < least_s else None
