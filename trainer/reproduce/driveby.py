"""Malekjafarian et al. (2019): a cracked beam found from a vehicle, and where that stops working."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from firmware_bridge.samples import Floats
from trainer.driveby.indices import SAMPLES, Form, Projection, project, signal_of
from trainer.driveby.interaction import simulate
from trainer.driveby.scene import Bridge, Road, Vehicle
from trainer.driveby.speed_model import SpeedModel
from trainer.driveby.trips import TripConditions, draw_runs
from trainer.evaluation.roc import auc
from trainer.output_folder import write_summary
from trainer.reproduce import driveby_figures, driveby_logs

log = logging.getLogger(__name__)

CRACK_RATIOS = (0.01, 0.02, 0.05, 0.10, 0.15, 0.20, 0.25, 0.30)
_NOISES = (0.01, 0.03, 0.05)
_ONE_AXLE, _TWO_AXLES = Vehicle(), Vehicle(axles_m=(0.0, 2.5))
_FOUND_AUC = 0.95
_MARGIN_M = 0.3


@dataclass(frozen=True)
class Variation:
    """Standard deviations from crossing to crossing, in training and test alike, and unknown to the detector."""

    body_mass: float = 0.0
    stiffness: float = 0.0
    reported_speed: float = 0.0
    position_m: float = 0.0


_NONE, _ALL_FOUR = Variation(), Variation(0.05, 0.02, 0.01, 0.05)
_VARIATIONS = {
    "body mass 5 %": Variation(body_mass=0.05),
    "stiffness 2 %": Variation(stiffness=0.02),
    "reported speed 1 %": Variation(reported_speed=0.01),
    "position 5 cm": Variation(position_m=0.05),
    "all four": _ALL_FOUR,
}


@dataclass(frozen=True)
class Campaign:
    """The first axis is the state: training, healthy, then each crack."""

    speeds_m_s: Floats  # states by crossings, as reported
    by_axle: Floats  # states by crossings by axles by positions

    def signals(self, noise: float, rng: np.random.Generator) -> Floats:
        deviation = noise * self.by_axle.std(axis=-1, keepdims=True)
        return signal_of(self.by_axle + deviation * rng.normal(size=self.by_axle.shape))


def run(out: Path, seed: int, crossings: int = 100) -> str:
    """Writes the figures and summary.json, and returns the main results as a table."""
    rng = np.random.default_rng(seed)
    road, class_a = Road.of_paper(rng), Road.class_a(rng)
    smooth = simulate_campaign(_ONE_AXLE, Road.smooth(), _NONE, crossings, rng)
    cases: dict[str, dict[str, Floats]] = {}
    fits: dict[str, driveby_figures.Fit] = {}
    for form, vehicle in (Form("acceleration"), _TWO_AXLES), (Form("spectrum"), _ONE_AXLE):
        log.info("The %s form", form.kind)
        name = f"{form.kind}, smooth road"
        cases[name], fits[form.kind] = damage_indices(form, smooth, 0.0, rng)
        campaign = simulate_campaign(vehicle, road, _NONE, crossings, rng)
        for noise in _NOISES:
            cases[f"{form.kind}, {100 * noise:g} % noise"], _ = damage_indices(form, campaign, noise, rng)

    log.info("Less ideal conditions")
    harder = {name: (road, variation) for name, variation in _VARIATIONS.items()}
    harder |= {"class A road": (class_a, _NONE), "class A road and all four": (class_a, _ALL_FOUR)}
    limits = {}
    for name, (surface, variation) in harder.items():
        campaign = simulate_campaign(_ONE_AXLE, surface, variation, crossings, rng)
        limits[name], _ = damage_indices(Form("spectrum"), campaign, 0.03, rng)
    for name in "all four", "class A road":
        campaign = simulate_campaign(_TWO_AXLES, *harder[name], crossings, rng)
        limits[f"two axles, {name}"], _ = damage_indices(Form("acceleration"), campaign, 0.03, rng)

    log.info("Whole logs with GPS")
    logs = driveby_logs.measure(road, class_a, crossings, rng)

    driveby_figures.draw_fits(out / "prediction.png", fits)
    driveby_figures.draw_indices(out / "index.png", CRACK_RATIOS, cases)
    driveby_figures.draw_errors(out / "error-by-speed.png", CRACK_RATIOS, cases)
    summary: dict[str, Any] = {"experiment": "driveby", "seed": seed, "crossings": crossings}
    summary |= {"crack_ratios": CRACK_RATIOS, "cases": _summed_up(cases), "limits": _summed_up(limits), "logs": logs}
    driveby_figures.draw_aucs(out / "auc.png", "The paper's conditions", CRACK_RATIOS, summary["cases"])
    driveby_figures.draw_aucs(out / "limits.png", "Less ideal conditions, 3 % noise", CRACK_RATIOS, summary["limits"])
    driveby_figures.draw_logs(out / "alignment.png", logs)
    write_summary(out, summary)
    return _table(summary["cases"] | summary["limits"])


def simulate_campaign(
    vehicle: Vehicle, road: Road, variation: Variation, crossings: int, rng: np.random.Generator
) -> Campaign:
    conditions = TripConditions(speeding_up_m_s2=0, body_mass=variation.body_mass, stiffness=variation.stiffness)
    speeds, by_axle = [], []
    for crack_ratio in 0, 0, *CRACK_RATIOS:
        bridge, runs = Bridge(crack_ratio=crack_ratio), draw_runs(crossings, conditions, rng)
        x_m = np.arange(SAMPLES) * bridge.span_m / SAMPLES + rng.normal(0, variation.position_m, (crossings, 1))
        by_axle.append(simulate(bridge, vehicle, road, runs, _MARGIN_M).at(x_m))
        speeds.append(runs.speed_m_s * rng.normal(1, variation.reported_speed, crossings))
    return Campaign(np.array(speeds), np.array(by_axle))


def damage_indices(
    form: Form, campaign: Campaign, noise: float, rng: np.random.Generator
) -> tuple[dict[str, Floats], driveby_figures.Fit]:
    """Each index, with the speeds and errors behind them, as states by crossings and without the training state."""
    signals, speeds = campaign.signals(noise, rng), campaign.speeds_m_s
    network = form.fit(signals[0], speeds[0], int(rng.integers(2**31)))
    errors = np.array([form.errors(network.predict, *state) for state in zip(signals, speeds, strict=True)])
    by_speed = SpeedModel.fit(speeds[0], errors[0][:, None])
    coefficients = project(signals)
    projection = Projection.fit(speeds[0], coefficients[0])
    indices = {
        "speed_m_s": speeds,
        "error_m_s2": errors,
        "published": (errors - errors[0].mean()) / errors[0].std(ddof=1),
        "gaussian_process": by_speed.residuals(speeds.ravel(), errors.reshape(-1, 1)).reshape(errors.shape),
        "projection": np.array([projection.index(*state) for state in zip(speeds, coefficients, strict=True)]),
    }
    examples = {"healthy": 1, f"crack ratio {CRACK_RATIOS[-1]}": -1}
    rows = {name: form.rows(signals[state, 0], speeds[state, 0]) for name, state in examples.items()}
    fit = {name: (inputs, target, network.predict(inputs)) for name, (inputs, target) in rows.items()}
    return {name: values[1:] for name, values in indices.items()}, fit


def _summed_up(cases: Mapping[str, Mapping[str, Floats]]) -> dict[str, dict[str, Any]]:
    methods = "published", "gaussian_process", "projection"
    return {name: {method: _measures(case[method]) for method in methods} for name, case in cases.items()}


def _measures(index: Floats) -> dict[str, Any]:
    healthy, *cracked = index
    aucs = np.array([auc(healthy, state) for state in cracked])
    found = np.array(CRACK_RATIOS)[np.minimum.accumulate(aucs[::-1])[::-1] >= _FOUND_AUC]
    return {
        "auc": aucs.round(4).tolist(),
        "median_di": np.median(cracked, axis=1).round(2).tolist(),
        "largest_di": round(float(np.max(cracked)), 2),
        "smallest_crack": float(found[0]) if len(found) else None,
    }


def _table(cases: Mapping[str, Mapping[str, Any]]) -> str:
    def line(name: str, cells: list[Any]) -> str:
        return f"{name:28}" + "".join(f"{cell or 'none':>18}" for cell in cells)

    methods = list(next(iter(cases.values())))
    rows = [line(name, [case[method]["smallest_crack"] for method in methods]) for name, case in cases.items()]
    return "\n".join([f"Smallest crack ratio from which AUC stays at {_FOUND_AUC} or more", line("", methods), *rows])
