"""What alignment gains on whole simulated logs, and whether a baseline detects what training says it will."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from firmware_bridge.samples import NS_PER_S, Floats
from trainer.driveby.baseline import CrossingBaseline, placed
from trainer.driveby.crossings import Crossing, cut_crossings
from trainer.driveby.logs import Log
from trainer.driveby.route import LogColumns, Route
from trainer.driveby.scene import Bridge, Road
from trainer.driveby.signature import learn_signature
from trainer.driveby.trips import ROUTE, TripConditions, simulate_trips
from trainer.evaluation.roc import auc

_FALLS_PERCENT = (1, 2, 5, 10)
_TWO_AXLES = structs.replace(ROUTE, vehicle=structs.replace(ROUTE.vehicle, spacing_m=2.5), log=LogColumns(rear="rear"))


@dataclass(frozen=True)
class LogCampaign:
    road: Road
    conditions: TripConditions
    route: Route = ROUTE

    def trips(self, fall_percent: float, count: int, rng: np.random.Generator) -> list[Log]:
        bridge = Bridge(stiffness_n_m2=Bridge().stiffness_n_m2 * (1 - fall_percent / 100) ** 2)
        return list(simulate_trips(bridge, self.road, count, self.conditions, rng, axles_m=self.route.vehicle.axles_m))

    def crossings(self, trips: Sequence[Log], signature: Floats | None) -> list[Crossing]:
        found = (placed(crossing, signature) for crossing in cut_crossings(self.route, trips))
        return [crossing for crossing in found if not crossing.refusal]


def measure(road: Road, class_a: Road, crossings: int, rng: np.random.Generator) -> dict[str, dict[str, Any]]:
    steady, varying = TripConditions(), TripConditions(body_mass=0.05, stiffness=0.02)
    surveys = {
        "paper's road": LogCampaign(road, steady),
        "paper's road, logged at 64 Hz": LogCampaign(road, TripConditions(rate_hz=64)),
        "paper's road, two axles": LogCampaign(road, steady, _TWO_AXLES),
        "paper's road, mass and stiffness vary": LogCampaign(road, varying),
        "class A road, a tenth as high": LogCampaign(replace(class_a, amplitudes_m=class_a.amplitudes_m / 10), steady),
        "class A road, mass and stiffness vary": LogCampaign(class_a, varying),
    }
    return {name: measure_survey(survey, crossings, rng) for name, survey in surveys.items()}


def measure_survey(survey: LogCampaign, count: int, rng: np.random.Generator) -> dict[str, Any]:
    states = [survey.trips(fall, count, rng) for fall in (0, 0, *_FALLS_PERCENT)]
    signature = learn_signature(survey.crossings(states[0], None))
    return {
        "falls_percent": _FALLS_PERCENT,
        "as reported": _detection(survey, states, None, rng),
        "aligned": None if signature is None else _detection(survey, states, signature, rng),
    }


def _detection(
    survey: LogCampaign, states: list[list[Log]], signature: Floats | None, rng: np.random.Generator
) -> dict[str, Any] | None:
    training, *tests = (survey.crossings(trips, signature) for trips in states)
    if (baseline := CrossingBaseline.fit(survey.route, training)) is None:
        return None
    healthy, *softer = (
        _indices(baseline, [c for c in test if not baseline.speed_refusal(c.speed_m_s, c.speed_change)])
        for test in tests
    )
    claim = None
    if fall_percent := baseline.detectable_percent:
        fallen = survey.crossings(survey.trips(fall_percent, len(states[0]), rng), signature)
        scored = [c for c in fallen if not baseline.refusal(fall_percent, c.speed_m_s, c.speed_change)]
        indices = _indices(baseline, scored)
        claim = {"percent": fall_percent, "scored": len(indices), "detected": int((indices > baseline.threshold).sum())}
    return {
        "position_error_m": round(_position_error_m(states[1], tests[0]), 4),
        "healthy_scored": len(healthy),
        "healthy_flagged": int((healthy > baseline.threshold).sum()),
        "claim": claim,
        "auc": [round(auc(healthy, state), 4) for state in softer],
    }


def _indices(baseline: CrossingBaseline, crossings: Sequence[Crossing]) -> Floats:
    return np.array([baseline.index(crossing.signal(), crossing.speed_m_s) for crossing in crossings])


def _position_error_m(trips: Sequence[Log], crossings: Sequence[Crossing]) -> float:
    """The standard deviation of the true position at entry. An error that all crossings share does no harm."""
    exact = {trip.name: trip.distance for trip in trips if trip.distance}
    entries = [((c.times_ns[0] - c.log_start_ns) / NS_PER_S, exact[c.log_name]) for c in crossings]
    return float(np.std([np.interp(entry_s, truth.t_s, truth.values[:, 0]) for entry_s, truth in entries]))
