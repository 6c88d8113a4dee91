"""The experiments at a fraction of their size. `spanward reproduce` gives the figures that the docs quote."""

import json
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import signal

from tests.in_process import refusal
from trainer.reproduce import field, onbridge, published
from trainer.simulation import skidtrask


@pytest.fixture(autouse=True)
def unrendered(monkeypatch):
    """The figures are built but not rendered, which is slow and which the tests of `evaluate` do."""
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, dpi: path.touch())


def areas(summary, index):
    return {case: found["auc"] for case, found in summary["indices"][index]["changed"].items()}


@pytest.fixture(autouse=True)
def coarse(monkeypatch):
    monkeypatch.setattr(skidtrask, "record_crossings", partial(skidtrask.record_crossings, step_m=0.025))
    monkeypatch.setattr(skidtrask, "hslm_a1", partial(skidtrask.hslm_a1, coaches=10))
    monkeypatch.setattr(published, "fit_network", partial(published.fit_network, max_iterations=3))


def test_case_study_one(tmp_path):
    printed = onbridge.run(tmp_path, 0, training=20, test=6, cases=["DC6"])
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert len(summary["variants"]) == 18
    assert summary["best_variant"] in printed
    assert areas(summary, "score test, pooled")["DC6"] >= 0.95
    assert {"roc.png", "boxes.png", "errors-high.png", "crossing.png"} <= {path.name for path in tmp_path.iterdir()}


def test_case_study_two_and_that_a_mere_delay_scores_as_high(tmp_path):
    field.run(tmp_path, 0, training=20, test=6)
    summary = json.loads((tmp_path / "summary.json").read_text())
    for band in "raw", "high":
        found = areas(summary, f"published, {band}")
        assert min(found["DC1"], found["DC2"], found["DC3"], found["delay, no damage"]) >= 0.95


def test_the_score_test_follows_the_frequency_and_ignores_the_load():
    rng = np.random.default_rng(0)

    def crossings(count, angle, load=1):
        resonance = [1, -2 * 0.95 * np.cos(angle), 0.95**2]
        return list(signal.lfilter([load], resonance, rng.normal(size=(count, 1500, 1)), axis=1))

    records = {
        "training": crossings(150, 0.5),
        "healthy": crossings(200, 0.5),
        "heavier": crossings(200, 0.5, load=2),
        "softer": crossings(200, 0.45),
    }
    summary = published.mahalanobis_index(published.coefficient_scores(records, rng), 0.02).summary()
    assert summary["changed"]["softer"]["auc"] > 0.99
    assert summary["changed"]["heavier"]["auc"] == pytest.approx(0.5, abs=0.1)
    assert summary["false_detections"] == pytest.approx(10, abs=8)


def test_earlier_results_are_not_overwritten(tmp_path):
    (tmp_path / "summary.json").write_text("mine")
    assert "already exists" in refusal("reproduce", "field", "--out", tmp_path)
    assert (tmp_path / "summary.json").read_text() == "mine"
