"""Declared works: what they may do to the bridge, and the one step that is learned after them."""

from dataclasses import dataclass, field

import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.detection.healthy import Healthy
from edge_agent.pipeline.detection.likelihood import chi_square_limit
from edge_agent.pipeline.detection.windows import Residual
from edge_agent.pipeline.messages import WorksStep
from firmware_bridge.samples import Floats

_ROUGH_SEGMENTS, STEP_SEGMENTS = 8, 30  # after which the step is first used, and is final
# The row of the table, which holds from the start of the works until the step is roughly known.
_MASS_SHIFT, _MASS_DEVIATION = -0.015, 0.02  # of all log frequencies
_UNEVEN_MASS = 0.1  # of its shift, by which each frequency may differ
_DEVIATIONS = {"modes": 0.007, "shapes": 0.015, "rotation": 0.02, "tilt": 1.0, "lean": 1.0}
_USUAL_ERRORS = 3.0  # for any other sense
_DRAW_DAYS, _SETTLING_DAYS = 20.0, 100.0  # that give one draw of the slow wander, and over which a step is settled
_BEGUN_WITHIN_NS = 7 * DAY_NS  # of their end: a change that began later is not theirs


@dataclass
class Works:
    done: list[str] = field(default_factory=list)
    name: str | None = None  # whose step is being learned
    seen: list[Floats] = field(default_factory=list)  # values and variances of the segments since their end
    earlier: Floats | None = None  # the sum of the finished steps, and its variances
    latest: WorksStep | None = None
    end_ns: int | None = None  # of `name`, as it was declared when `seen` began
    settled_days: float = 0.0  # since the last step was finished
    settled_shift: float = 0.0  # of all log frequencies, by which it has since been corrected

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

    def allow(self, residual: Residual, healthy: Healthy) -> None:
        """Takes the steps off a residual, in place, and adds what is not known of them to its context."""
        (lasting, _, doubt, more_wander), stack = healthy.parts(residual.context), healthy.stack
        latest = self.step(healthy) if self.name and not self.rough else None
        for step, days in (self.earlier, self.settled_days), (latest, 0.0):
            if step is not None:
                residual.values[:] -= step[0]
                lasting += step[1]
                # A step holds the wander of the days in which it was learned.
                more_wander += 0.5 + 0.5 * _DRAW_DAYS / (_DRAW_DAYS + days)
        if self.rough:
            residual.values[stack.at["modes"]] -= _MASS_SHIFT
            doubt[-1, -1] += _MASS_DEVIATION**2
            lasting += _deviations(healthy) ** 2

    def step(self, healthy: Healthy) -> Floats:
        """The Student-t mean of what was seen, and its variances. Tilt has its own reference, and no step."""
        values, variances = np.array(self.seen).swapaxes(0, 1)
        median = np.nanmedian(np.where(np.isnan(values).all(axis=0), 0, values), axis=0)
        weights = np.nan_to_num(1 / (variances + (values - median) ** 2 / 6))
        variance = 1 / (weights.sum(axis=0) + 1 / (_deviations(healthy) ** 2 + median**2 + 1e-30))
        unheard = healthy.slopes[-1] * ~weights.any(axis=0)
        mean = np.nansum(weights * values, axis=0) * variance + unheard * _MASS_SHIFT
        step: Floats = np.array([mean, variance + unheard * _MASS_DEVIATION**2]) * healthy.learned
        return step

    def learn(self, values: Floats, variances: Floats, healthy: Healthy) -> None:
        """Takes a residual from before `allow`."""
        assert self.name
        self.seen.append(np.array([values - (0 if self.earlier is None else self.earlier[0]), variances]))
        step = self.step(healthy)
        shifts, errors = step[:, healthy.steady_modes]
        shift = (
            float(np.average(shifts, weights=1 / (errors + healthy.steady_wander.diagonal())))
            if len(shifts)
            else np.nan
        )
        # Mass that is spread evenly lowers every frequency alike, by half its share.
        covariance = healthy.steady_wander + np.diag(errors + (_UNEVEN_MASS * shift) ** 2) + shift**2
        alike = (shifts - shift) @ np.linalg.solve(covariance, shifts - shift) < chi_square_limit(
            max(len(shifts) - 1, 1)
        )
        lower = len(shifts) and shift < 2 * np.sqrt(np.mean(healthy.steady_wander) + errors.min())
        mass_percent = round(100 * max(float(np.expm1(-2 * shift)), 0), 1) if lower and alike else None
        shift_percent = round(100 * float(np.expm1(shift)), 2) if len(shifts) else None
        self.latest = WorksStep(self.name, STEP_SEGMENTS - len(self.seen), shift_percent, mass_percent)
        if len(self.seen) == STEP_SEGMENTS:
            self.finish(healthy)

    def settle(self, shifts: Floats, days: float, healthy: Healthy) -> None:
        """Averages that wander out of a finished step, but only in all frequencies alike and within its own size.

        `shifts` are the recent mean residuals, and `days` have passed since the segment before.
        """
        if self.earlier is None or self.name or self.settled_days >= _SETTLING_DAYS or not len(healthy.steady_modes):
            return
        self.settled_days += (days := min(days, 1))
        most = 2 * np.sqrt(np.mean(healthy.steady_wander))
        shift = np.median(shifts[healthy.steady_modes]) * days / (_DRAW_DAYS + self.settled_days)
        shift = np.clip(self.settled_shift + shift, -most, most) - self.settled_shift
        self.earlier[0, healthy.steady_modes] += shift
        self.settled_shift += float(shift)

    def finish(self, healthy: Healthy) -> None:
        if self.name and not self.rough:
            self.earlier = self.step(healthy) + (0 if self.earlier is None else self.earlier)
            self.settled_days = self.settled_shift = 0.0
        self.done, self.name, self.seen = [*self.done, *filter(None, [self.name])], None, []


def _deviations(healthy: Healthy) -> Floats:
    deviations = _USUAL_ERRORS * healthy.usual_errors
    for sense, at in healthy.stack.at.items():
        deviations[at] = _DEVIATIONS.get(sense, deviations[at])
    return deviations
