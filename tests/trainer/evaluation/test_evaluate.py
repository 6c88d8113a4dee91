import json

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure

from tests.in_process import refusal, spanward
from trainer.evaluation.assessment import recommend
from trainer.evaluation.comparison import IndexComparison


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Sixty healthy trains, and ten on a cracked bridge."""
    folder = tmp_path_factory.mktemp("bridge")
    spanward("simulate", "--out", folder / "healthy", "--duration", "40m", "--every", "40s")
    spanward("simulate", "--out", folder / "$crack$", "--duration", "400s", "--every", "40s", "--loss", 60, "--seed", 1)
    site = yaml.safe_load((folder / "healthy/site.yaml").read_text()) | {"predictor": {"kind": "linear"}}
    (folder / "site.yaml").write_text(yaml.safe_dump(site))
    return folder


def evaluate(folder, out, *arguments):
    printed = spanward("evaluate", folder / "site.yaml", "--out", out, *arguments)
    return printed, json.loads((out / "summary.json").read_text())


def test_compares_the_bands_on_healthy_segments_that_it_did_not_train_on(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, dpi: path.touch())  # slow; the next test renders
    healthy, changed = folder / "healthy/recording.npz", folder / "$crack$"
    printed, summary = evaluate(folder, tmp_path, "--healthy", healthy, "--changed", changed)
    assert list(summary["indices"]) == ["di", "di_rmse, raw", "di_rmse, high", "di_rmse, low"]
    assert summary["healthy_from"].startswith("2024-05-01T00:26:4")
    assert {index["healthy_segments"] for index in summary["indices"].values()} == {20}
    crack = summary["indices"]["di"]["changed"]["$crack$"]
    assert crack["segments"] == 10
    assert 0.7 < crack["auc_95"][0] < crack["auc"]
    assert summary["recommendation"] in printed
    assert np.shape(summary["error_correlations"]["low"]) == (6, 6)
    figures = {path.name for path in tmp_path.glob("*.png")}
    assert figures == {"roc.png", "boxes.png", "errors-raw.png", "errors-high.png", "errors-low.png"}


def test_judges_a_model_on_injected_damage_and_agrees_with_replay(folder, tmp_path):
    site, later, model = folder / "site.yaml", tmp_path / "later/recording.npz", tmp_path / "model"
    spanward("simulate", "--out", later.parent, "--start", "2024-05-01T01:00:00", "--duration", "8m")
    spanward("train", site, folder / "healthy/recording.npz", "--out", model)
    assert "8 passages of south" in spanward(
        "inject", site, later, "--out", tmp_path / "DC1", "--case", "dc1", "--node", "south"
    )
    _, summary = evaluate(folder, tmp_path / "out", "--model", model, "--healthy", later, "--changed", tmp_path / "DC1")
    published = summary["indices"]["di_rmse, high"]
    assert (published["changed"]["DC1"]["auc"], published["changed"]["DC1"]["missed"]) == (1, 0)
    assert "recommended_band" not in summary
    assert (tmp_path / "out/roc.png").read_bytes().startswith(b"\x89PNG")
    replayed = [json.loads(line) for line in spanward("replay", site, later, "--model", model).splitlines()]
    assert published["healthy_median"] == pytest.approx(np.median([m["di_rmse"] for m in replayed]), abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["evaluate", "--healthy", "healthy", "--changed", "healthy/recording.npz"], "given twice"),
        (["evaluate", "--healthy", "$crack$", "--changed", "healthy"], "10 passages are too few"),
        (["evaluate", "--healthy", "healthy", "--changed", "$crack$", "--group", "x"], "--group: all"),
        (["inject", "healthy"], "either --case"),
        (["inject", "healthy", "--gain", "nan"], "give a number"),
        (["inject", "healthy", "--case", "DC1", "--node", "east"], "use north, south"),
        (["inject", "healthy", "--case", "delay"], "--node"),
    ],
)
def test_refuses_what_would_mislead(folder, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(folder)
    assert words in refusal(arguments[0], "site.yaml", *arguments[1:], "--out", tmp_path)


@pytest.mark.parametrize(
    ("shifts", "band"), [((0, 10, 90), "low"), ((0, 80, 85), "high"), ((100, 100, 100), "high"), ((3, 0, 5), None)]
)
def test_recommends_another_band_only_where_it_is_clearly_better(shifts, band):
    healthy = np.arange(100.0)
    raw, high, low = (IndexComparison(healthy, {"crack": healthy + shift}, 95) for shift in shifts)
    assert recommend({"raw": raw, "high": high, "low": low}, "high")[0] == band


def test_counts_false_and_missed_detections_at_the_threshold():
    summary = IndexComparison(np.array([1.0, 2, 5]), {"crack": np.array([2.0, 3, 4, 9])}, 3).summary()
    assert (summary["false_detections"], summary["changed"]["crack"]["missed"]) == (1, 2)
