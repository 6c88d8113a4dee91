"""Case study I of Neves et al. (2021): a simulated railway bridge at 1000 Hz, with six damage cases."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np
from scipy import signal

from edge_agent.pipeline.settings import Filter, Monitoring
from firmware_bridge.samples import Floats
from trainer.evaluation import figures
from trainer.evaluation.assessment import BANDS, BandName
from trainer.evaluation.comparison import IndexComparison, table
from trainer.output_folder import write_summary
from trainer.reproduce import published
from trainer.reproduce.published import HEALTHY, TRAINING, Features, Records
from trainer.simulation import skidtrask
from trainer.simulation.railway import german_track
from trainer.simulation.skidtrask import CHANNELS, RATE_HZ, with_noise

log = logging.getLogger(__name__)

DAMAGE_CASES = tuple(name for name in skidtrask.CASES if name != HEALTHY)
# The paper says only "5 %". The first reading is the default, because it is how a sensor's noise behaves.
NOISES = ("fixed noise", "relative noise", "noise after filter")
_DEFAULT = "fixed noise, raw, pooled"
_SITE = msgspec.convert(skidtrask.SITE, Monitoring)
_SCORE_TEST_HZ, _SCORE_TEST_SHRINKAGE = 250, 0.02
_AGENT_HZ, _RING_DOWN_S = 64, 8


def run(out: Path, seed: int, training: int = 170, test: int = 100, cases: Sequence[str] = DAMAGE_CASES) -> str:
    """Writes the figures and summary.json, and returns the main results as a table."""
    rng = np.random.default_rng(seed)
    speeds, whole = _simulate({TRAINING: training} | dict.fromkeys([HEALTHY, *cases], test), rng)
    clean = _without_ring_down(whole)
    noise_m_s2 = skidtrask.fixed_noise_m_s2(clean[TRAINING])
    noisy_whole = {state: with_noise(crossings, noise_m_s2, rng) for state, crossings in whole.items()}
    noisy = _without_ring_down(noisy_whole)

    errors, variants = {}, {}
    for noise in NOISES:
        for band in BANDS:
            log.info("Published method: %s, %s band", noise, band)
            records = _in_band(clean, noisy, noise, band, noise_m_s2, rng)
            errors[noise, band] = rmse = published.prediction_errors(records, range(3), skidtrask.NEURONS, rng)
            variants[f"{noise}, {band}, pooled"] = published.mahalanobis_index(rmse)
            variants[f"{noise}, {band}, by speed"] = published.mahalanobis_index(published.by_speed(rmse, speeds))
    best = max(variants, key=lambda name: variants[name].mean_auc)
    indices = {"published, default": variants[_DEFAULT], "published, best variant": variants[best]}

    log.info("Score test")
    pulls = published.coefficient_scores(_resampled(noisy, _SCORE_TEST_HZ), rng)
    for name, features in ("pooled", pulls), ("by speed", published.by_speed(pulls, speeds)):
        indices[f"score test, {name}"] = published.mahalanobis_index(features, _SCORE_TEST_SHRINKAGE)

    log.info("The agent's di")
    monitored = {
        "di, the paper's records": published.monitor(_SITE, noisy, seed),
        "di, 64 Hz with ring-down": published.monitor(
            msgspec.structs.replace(_SITE, rate_hz=_AGENT_HZ), _resampled(noisy_whole, _AGENT_HZ), seed
        ),
    }
    indices |= {name: result.di for name, result in monitored.items() if result.di}

    _draw(out, indices, variants, errors, noisy[HEALTHY][0])
    summary = {
        "experiment": "onbridge",
        "seed": seed,
        "crossings": {state: len(crossings) for state, crossings in clean.items()},
        "indices": {name: index.summary() for name, index in indices.items()},
        "default_variant": _DEFAULT,
        "best_variant": best,
        "variants": {name: index.summary() for name, index in variants.items()},
        "error_correlations": {
            ", ".join(key): figures.error_correlations(rmse[HEALTHY]) for key, rmse in errors.items()
        },
        "agent_states": {name: result.states for name, result in monitored.items()},
    }
    write_summary(out, summary)
    return f"{table(indices)}\n\nDefault: {_DEFAULT}. Best on these very crossings: {best}."


def _simulate(counts: dict[str, int], rng: np.random.Generator) -> tuple[Features, Records]:
    track, speeds, records = german_track(rng), {}, {}
    for state, count in counts.items():
        log.info("Simulating %d crossings: %s", count, state)
        conditions, crack = skidtrask.paper_conditions(count, rng), skidtrask.CASES.get(state, skidtrask.HEALTHY)
        speeds[state] = conditions.speed_m_s
        records[state] = skidtrask.record_crossings(crack, track, conditions, _RING_DOWN_S)
    return speeds, records


def _without_ring_down(records: Records) -> Records:
    return {state: [record[: -_RING_DOWN_S * RATE_HZ] for record in crossings] for state, crossings in records.items()}


def _resampled(records: Records, rate_hz: int) -> Records:
    return {state: skidtrask.resampled(crossings, rate_hz) for state, crossings in records.items()}


def _in_band(
    clean: Records, noisy: Records, noise: str, band: BandName, noise_m_s2: Floats, rng: np.random.Generator
) -> Records:
    settings = Filter(band, _SITE.filter.cutoff_hz)
    if noise == "noise after filter":
        in_band = published.filtered(clean, settings, RATE_HZ)
        return {state: with_noise(crossings, noise_m_s2, rng) for state, crossings in in_band.items()}
    if noise == "relative noise":
        noisy = {state: skidtrask.with_relative_noise(crossings, rng) for state, crossings in clean.items()}
    return published.filtered(noisy, settings, RATE_HZ)


def _draw(
    out: Path,
    indices: dict[str, IndexComparison],
    variants: dict[str, IndexComparison],
    errors: dict[tuple[str, BandName], Features],
    example: Floats,
) -> None:
    figures.draw_roc(out / "roc.png", "Case study I, simulated", indices)
    figures.draw_boxes(out / "boxes.png", "Case study I, simulated", indices)
    for reference in "pooled", "by speed":
        chosen = {name: index for name, index in variants.items() if name.endswith(reference)}
        figures.draw_roc(out / f"roc-bands-{reference.replace(' ', '-')}.png", "The published index by band", chosen)
    for band in BANDS:
        rmse = errors[NOISES[0], band]
        changed = {state: rows for state, rows in rmse.items() if state not in (TRAINING, HEALTHY)}
        figures.draw_errors(
            out / f"errors-{band}.png", f"Prediction errors, {band} band", CHANNELS, rmse[HEALTHY], changed
        )
    with figures.panels(out / "crossing.png", "A healthy crossing at mid-span", 2) as (history, spectrum):
        history.plot(np.arange(len(example)) / RATE_HZ, example[:, 2], linewidth=0.4)
        history.set(xlabel="time, s", ylabel="acceleration, m/s²")
        frequency_hz, power = signal.welch(example[:, 2], RATE_HZ, nperseg=4096)
        spectrum.plot(frequency_hz, 10 * np.log10(power), linewidth=0.6)
        spectrum.axvline(_SITE.filter.cutoff_hz, linestyle="--", color="C3", linewidth=1)
        spectrum.set(xlabel="frequency, Hz (dashed: cut-off)", ylabel="power, dB re 1 (m/s²)²/Hz", xlim=(0, 150))
