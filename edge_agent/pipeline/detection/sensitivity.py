"""How large a change must be to alarm, if it stands for the rule's longest window in ordinary conditions."""

from collections.abc import Callable

import numpy as np

from edge_agent.pipeline.detection.averaging import WINDOWS, Mean
from edge_agent.pipeline.detection.rule import Distances, History, Rule
from edge_agent.pipeline.features.reading import Sense
from firmware_bridge.samples import Floats

Changes = dict[Sense, Floats]  # by feature; one that is NaN stays as it was


def standing_means(rule: Rule, changes: Changes) -> dict[Sense, Mean]:
    """Of these changes, measured with the usual errors."""
    history, scatters = History(), rule.baseline.scatters
    for sense in (sense for sense in changes if sense in scatters):
        history.recent[sense] = np.zeros((WINDOWS[-1], 4, len(changes[sense])))
        history.recent[sense][:, :2] = np.nan_to_num(changes[sense]), scatters[sense].usual_errors
    return {sense: rule.mean(history, sense, WINDOWS[-1]) for sense in history.recent}


def evidence_of(rule: Rule, changes: Changes) -> float:
    distances: Distances = [{} for _ in WINDOWS]
    distances[-1] = {sense: rule.distance(sense, mean) for sense, mean in standing_means(rule, changes).items()}
    return rule.judge(History(), distances, 0.0, rule.baseline.calibration.scales).evidence


def least_size(
    rule: Rule, changes_of: Callable[[float], Changes], limit: float, most: float, halvings: int
) -> float | None:
    """The least size of a change whose evidence passes the limit. None if `most` does not."""
    low, high = 0.0, most
    if evidence_of(rule, changes_of(high)) <= limit:
        return None
    for _ in range(halvings):
        middle = (low + high) / 2
        low, high = (low, middle) if evidence_of(rule, changes_of(middle)) > limit else (middle, high)
    return high


def least_fall_percent(rule: Rule, mode: int, limit: float) -> float | None:
    """Of one frequency alone. None if a fall of a fifth would not pass the limit."""
    alone = np.eye(len(rule.baseline.longest_misses))[mode]
    fall = least_size(rule, lambda fall: {"modes": np.log1p(-fall) * alone}, limit, 0.2, 10)
    return fall and round(100 * fall, 2)
