"""How large a change must be to alarm, if it stands for the rule's longest window in ordinary conditions."""

from collections.abc import Callable

import numpy as np

from edge_agent.pipeline.detection.averaging import WINDOWS
from edge_agent.pipeline.detection.expectation import Residual
from edge_agent.pipeline.detection.rule import History, Rule
from firmware_bridge.samples import Floats

_HALVINGS = 10


def evidence_of(rule: Rule, shifts: Floats) -> float:
    """Of these changes of the log frequencies, measured with the usual errors."""
    none, history = np.zeros(len(shifts)), History()
    residual = Residual(shifts, rule.baseline.scatters["modes"].usual_errors, none, none)
    history.recent["modes"] = np.tile(list(vars(residual).values()), (WINDOWS[-1], 1, 1))
    scale = rule.baseline.calibration.scales.get("modes", [1.0])[-1]
    return float(np.sqrt(scale * rule.distance("modes", rule.mean(history, "modes", WINDOWS[-1])).whole))


def least_size(rule: Rule, shifts_of: Callable[[float], Floats], limit: float, most: float) -> float | None:
    """The least size of a change whose evidence passes the limit. None if `most` does not."""
    low, high = 0.0, most
    if evidence_of(rule, shifts_of(high)) <= limit:
        return None
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if evidence_of(rule, shifts_of(middle)) > limit else (middle, high)
    return high


def least_fall_percent(rule: Rule, mode: int, limit: float) -> float | None:
    """Of one frequency alone. None if a fall of a fifth would not pass the limit."""
    alone = np.eye(len(rule.baseline.longest_misses))[mode]
    fall = least_size(rule, lambda fall: np.log1p(-fall) * alone, limit, 0.2)
    return fall and round(100 * fall, 2)
