"""Declared works: what they may do to the bridge, and the one step that is learned after them."""

from dataclasses import dataclass, field

import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.detection.likelihood import chi_square_limit
from edge_agent.pipeline.detection.residuals import Residual, Residuals
from edge_agent.pipeline.messages import WorksStep
from firmware_bridge.samples import Floats

_ROUGH_SEGMENTS, STEP_SEGMENTS = 8, 30  # after which the step is first used, and is final
# The row of the table, which holds from the start of the works until the step is roughly known.
_MASS_SHIFT, _MASS_DEVIATION = -0.015, 0.02  # of all log frequencies
_UNEVEN_MASS = 0.1  # of its shift, by which each frequency may differ
_DEVIATIONS = {"modes": 0.007, "shapes": 0.015, "rotation": 0.02, "tilt": 1.0, "lean": 1.0}
_OTHER_WEATHER = 0.08  # of the weather's effect on each feature: new surfacing or bearings answer to it otherwise
_USUAL_ERRORS = 3.0  # for any other sense
_BEGUN_WITHIN_NS = 7 * DAY_NS  # of their end: a change that began later is not theirs


@dataclass
class Works:
    done: list[str] = field(default_factory=list)
    name: str | None = None  # whose step is being learned
    seen: list[Floats] = field(default_factory=list)  # values and variances of the segments since their end
    earlier: Floats | None = None  # the sum of the finished steps, and its variances
    latest: WorksStep | None = None
    end_ns: int | None = None  # of `name`, as it was declared when `seen` began

    def current(self, periods: dict[str, tuple[int, int]], t_ns: int, alarmed_ns: int | None) -> str | None:
        """The works that may explain this segment. They never explain an alarm that began outside their time."""
        begun = {name: period for name, period in periods.items() if period[0] <= t_ns}
        name = max(begun, key=lambda name: begun[name][1], default=None)  # of works that overlap, one step is learned
        unlearned = (begun[own] for own in begun if own not in self.done and (own != self.name or self.rough))
        theirs = alarmed_ns is None or any(start <= alarmed_ns <= end + _BEGUN_WITHIN_NS for start, end in unlearned)
        return name if (theirs or name == self.name) and name not in self.done else None

    @property
    def rough(self) -> bool:
        return self.name is not None and len(self.seen) < _ROUGH_SEGMENTS

    def allow(self, residual: Residual, residuals: Residuals) -> None:
        """Takes the steps off a residual, in place, and adds what is not known of them to its context."""
        (lasting, terms, uncertainty, more_drift, _), stack = residuals.parts(residual.context), residuals.stack
        latest = self.step(residuals) if self.name and not self.rough else None
        for step in self.earlier, latest:
            if step is not None:
                residual.values[:] -= step[0]
                lasting += step[1] + (_OTHER_WEATHER * terms @ residuals.slopes) ** 2
                # A step holds the drift of the days in which it was learned.
                more_drift += 1
        if self.rough:
            residual.values[stack.at["modes"]] -= _MASS_SHIFT
            uncertainty[-1, -1] += _MASS_DEVIATION**2
            lasting += _deviations(residuals) ** 2

    def step(self, residuals: Residuals) -> Floats:
        """The Student-t mean of what was seen, and its variances. Tilt has its own reference, and no step."""
        values, variances = np.array(self.seen).swapaxes(0, 1)
        median = np.nanmedian(np.where(np.isnan(values).all(axis=0), 0, values), axis=0)
        weights = np.nan_to_num(1 / (variances + (values - median) ** 2 / 6))
        variance = 1 / (weights.sum(axis=0) + 1 / (_deviations(residuals) ** 2 + median**2 + 1e-30))
        unheard = residuals.slopes[-1] * ~weights.any(axis=0)
        mean = np.nansum(weights * values, axis=0) * variance + unheard * _MASS_SHIFT
        step: Floats = np.array([mean, variance + unheard * _MASS_DEVIATION**2]) * residuals.learned
        return step

    def learn(self, values: Floats, variances: Floats, residuals: Residuals) -> None:
        """Takes a residual from before `allow`."""
        assert self.name
        self.seen.append(np.array([values - (0 if self.earlier is None else self.earlier[0]), variances]))
        step = self.step(residuals)
        steady = residuals.steady_modes
        (shifts, errors), drift = step[:, steady], residuals.drift[0][np.ix_(steady, steady)]
        shift = float(np.average(shifts, weights=1 / (errors + drift.diagonal()))) if len(shifts) else np.nan
        # Mass that is spread evenly lowers every frequency alike, by half its share.
        covariance = drift + np.diag(errors + (_UNEVEN_MASS * shift) ** 2) + shift**2
        alike = (shifts - shift) @ np.linalg.solve(covariance, shifts - shift) < chi_square_limit(
            max(len(shifts) - 1, 1)
        )
        lower = len(shifts) and shift < 2 * np.sqrt(np.mean(drift) + errors.min())
        mass_percent = round(100 * max(float(np.expm1(-2 * shift)), 0), 1) if lower and alike else None
        shift_percent = round(100 * float(np.expm1(shift)), 2) if len(shifts) else None
        self.latest = WorksStep(self.name, STEP_SEGMENTS - len(self.seen), shift_percent, mass_percent)
        if len(self.seen) == STEP_SEGMENTS:
            self.finish(residuals)

    def finish(self, residuals: Residuals) -> None:
        if self.name and not self.rough:
            self.earlier = self.step(residuals) + (0 if self.earlier is None else self.earlier)
        self.done, self.name, self.seen = [*self.done, *filter(None, [self.name])], None, []


def _deviations(residuals: Residuals) -> Floats:
    deviations = _USUAL_ERRORS * residuals.usual_errors
    for sense, at in residuals.stack.at.items():
        deviations[at] = _DEVIATIONS.get(sense, deviations[at])
    return deviations
