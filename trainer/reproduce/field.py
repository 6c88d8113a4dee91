"""Case study II of Neves et al. (2021): damage injected into healthy records at 64 Hz.

We do not have the paper's measured records, so simulated crossings of the bridge of case study I stand in.
"""

import logging
from pathlib import Path

import numpy as np

from edge_agent.pipeline.settings import Filter, Monitoring, Segments
from firmware_bridge.nodes import Node
from firmware_bridge.samples import Floats
from trainer.evaluation import figures
from trainer.evaluation.assessment import BANDS
from trainer.evaluation.comparison import table
from trainer.evaluation.injection import CONTROLS, DAMAGE, inject
from trainer.output_folder import write_summary
from trainer.reproduce import published
from trainer.reproduce.published import HEALTHY, TRAINING, Records
from trainer.simulation import skidtrask
from trainer.simulation.railway import CrossingConditions, german_track

log = logging.getLogger(__name__)

_RATE_HZ, _CUTOFF_HZ, _NEURONS = 64, 6.4, 20
_CHANNELS = skidtrask.CHANNELS[:2]
_SITE = Monitoring("field", _RATE_HZ, "m/s2", {name: Node((name,)) for name in _CHANNELS}, segments=Segments("capture"))
_RING_DOWN_S = 8
# It lowers every frequency as much as DC1's stretch does.
_SOFTENED, _SOFTENED_STIFFNESS = "real 9.3 % softening", 1 / 1.05**2


def run(out: Path, seed: int, training: int = 200, test: int = 65) -> str:
    """Writes the figures and summary.json, and returns the main results as a table."""
    rng = np.random.default_rng(seed)
    whole = _simulate(training, test, rng)
    # The paper's index sees the train alone; the agent, as in service, also sees the ring-down.
    records = _with_injections({state: [r[: -_RING_DOWN_S * _RATE_HZ] for r in rs] for state, rs in whole.items()})

    indices, errors = {}, {}
    for band in BANDS:
        log.info("Published method: %s band", band)
        in_band = published.filtered(records, Filter(band, _CUTOFF_HZ), _RATE_HZ)
        errors[band] = published.prediction_errors(in_band, [1], _NEURONS, rng)
        indices[f"published, {band}"] = published.mahalanobis_index(errors[band])
    log.info("The agent's di")
    monitored = published.monitor(_SITE, _with_injections(whole), seed)
    if monitored.di:
        indices["di"] = monitored.di

    title = "Case study II, on simulated crossings"
    figures.draw_roc(out / "roc.png", title, indices)
    figures.draw_boxes(out / "boxes.png", title, indices)
    for band, rmse in errors.items():
        changed = {state: rows for state, rows in rmse.items() if state not in (TRAINING, HEALTHY)}
        figures.draw_errors(
            out / f"errors-{band}.png", f"Prediction errors, {band} band", _CHANNELS[1:], rmse[HEALTHY], changed
        )
    _draw_injections(out / "injection.png", records)
    summary = {
        "experiment": "field",
        "seed": seed,
        "crossings": {state: len(crossings) for state, crossings in records.items()},
        "indices": {name: index.summary() for name, index in indices.items()},
        "agent_states": monitored.states,
    }
    write_summary(out, summary)
    return table(indices)


def _simulate(training: int, test: int, rng: np.random.Generator) -> Records:
    count = training + 2 * test
    log.info("Simulating %d crossings", count)
    stiffness = rng.normal(1, 0.02, count)
    stiffness[-test:] *= _SOFTENED_STIFFNESS
    conditions = CrossingConditions(rng.uniform(160, 220, count) / 3.6, rng.uniform(0.85, 1.15, count), stiffness)
    fine = skidtrask.record_crossings(skidtrask.HEALTHY, german_track(rng), conditions, _RING_DOWN_S)
    clean = [record[:, :2] for record in skidtrask.resampled(fine, _RATE_HZ)]
    noise_m_s2 = skidtrask.fixed_noise_m_s2([record[: -_RING_DOWN_S * _RATE_HZ] for record in clean[:training]])
    noisy = skidtrask.with_noise(clean, noise_m_s2, rng)
    return {TRAINING: noisy[:training], HEALTHY: noisy[training:-test], _SOFTENED: noisy[-test:]}


def _with_injections(records: Records) -> Records:
    changes = DAMAGE | {f"{name}, no damage": change for name, change in CONTROLS.items()}
    injected = {name: [inject(record, [1], change) for record in records[HEALTHY]] for name, change in changes.items()}
    return {TRAINING: records[TRAINING], HEALTHY: records[HEALTHY]} | injected | {_SOFTENED: records[_SOFTENED]}


def _draw_injections(path: Path, records: Records) -> None:
    def start(state: str) -> Floats:
        return records[state][0][: 3 * _RATE_HZ, 1]

    time_s = np.arange(3 * _RATE_HZ) / _RATE_HZ
    with figures.panels(path, "The first seconds of a crossing at sensor 2", len(DAMAGE)) as all_axes:
        for axes, case in zip(all_axes, DAMAGE, strict=True):
            axes.plot(time_s, start(HEALTHY), color="0.5", linewidth=0.8, label=HEALTHY)
            axes.plot(time_s, start(case), linewidth=0.8, label=case)
            axes.set(xlabel="time, s", ylabel="acceleration, m/s²")
            axes.legend(loc="upper left")
