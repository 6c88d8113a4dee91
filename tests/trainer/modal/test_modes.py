"""`spanward modes` and `spanward.modes`."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from pyoma2.functions import ssi
from scipy import signal

import spanward
from tests.in_process import spanward as command
from tests.vibration import sine_shapes, vibrate
from trainer.modal import vibration
from trainer.modal.identification import mac

TRUE_HZ, SHAPES = [3.8, 11.3, 41.0], sine_shapes(3, 4)
NAMES = ["a", "b", "<i>c", "d;=1+1"]


def recording(seconds=200, rate_hz=128):
    samples = vibrate(np.random.default_rng(0), TRUE_HZ, 0.01, SHAPES, rate_hz, seconds)
    return pd.DataFrame(samples, 1.7e9 + np.arange(len(samples)) / rate_hz, NAMES)


def frequencies(modes):
    return [mode["frequency_hz"] for mode in modes]


def test_the_command_gives_what_the_api_gives_and_writes_its_files(tmp_path):
    np.savez(path := tmp_path / "bridge.npz", time=recording().index, **recording())
    found = spanward.modes(path)
    assert frequencies(found) == pytest.approx(TRUE_HZ, rel=0.005)
    assert np.diag(mac(np.array([list(mode["shape"].values()) for mode in found]), SHAPES)).min() > 0.99
    assert list(found.to_frame()["shape.b"]) == [mode["shape"]["b"] for mode in found]
    np.testing.assert_allclose(found.mac, mac(SHAPES, SHAPES), atol=0.02)

    assert json.loads(command("modes", path, "--json", "--out", tmp_path / "out")) == found.to_dict()
    rows = list(csv.DictReader((tmp_path / "out/modes.csv").read_text("utf-8-sig").splitlines()))
    assert [float(row["frequency_hz"]) for row in rows] == frequencies(found) and "shape.d =1+1" in rows[0]
    page = (tmp_path / "out/modes.html").read_text()
    assert page.count("<img") == 2 and "&lt;i&gt;c" in page and "<i>" not in page
    with pytest.raises(spanward.InputError, match="already exists"):
        found.save(tmp_path / "out")


def test_nodes_at_other_rates_and_instants_give_the_same_shapes():
    fast = recording(rate_hz=512).set_axis(["north.x", "north.z", "south.x", "south.z"], axis=1)
    smooth = fast.apply(lambda column: signal.sosfiltfilt(signal.butter(8, 50, fs=512, output="sos"), column))
    found = spanward.modes([smooth.iloc[::4, :2], smooth.iloc[1::2, 2:]])
    assert frequencies(found) == pytest.approx(TRUE_HZ, rel=0.005)
    assert np.abs([list(mode["shape_imaginary"].values()) for mode in found]).max() < 0.05


def test_a_flat_channel_and_a_wild_one_are_left_out_unless_named():
    spoiled = recording().assign(flat=9.81, wild=recording()["a"] * 1000)
    assert set(spanward.modes(spoiled, up_to_hz=20).to_dict()["left_out"]) == {"flat", "wild"}
    assert [list(mode["shape"]) for mode in spanward.modes(spoiled, channels=["wild"], up_to_hz=20)] == [["wild"]] * 2


def test_a_long_recording_is_thinned_evenly(monkeypatch):
    monkeypatch.setattr(vibration, "MOST_VALUES", 100_000)
    found = spanward.modes(recording(800)).to_dict()
    assert found["seconds"] == pytest.approx(195, rel=0.1) and "evenly spread" in found["notes"][-1]
    assert frequencies(found["modes"]) == pytest.approx(TRUE_HZ, rel=0.005)


def test_noise_has_no_modes_and_still_has_a_diagram(tmp_path):
    found = spanward.modes(pd.DataFrame(np.random.default_rng(0).normal(size=(3000, 2))), rate_hz=100)
    found.save(tmp_path)
    assert len(found) == 0 and str(found).startswith("No mode") and (tmp_path / "stabilisation.png").exists()


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        (recording(1), {}, "too short"),
        (recording(9) * 0, {}, "flat"),
        (recording(9), {"channels": "e"}, "no channel e"),
    ],
)
def test_what_cannot_have_modes_is_refused(samples, options, message):
    with pytest.raises(spanward.InputError, match=message):
        spanward.modes(samples, **options)


def by_pyoma(samples, rate_hz, block_rows, order, near_hz):
    """The median, over the upper orders of its covariance-driven SSI, of the nearest pole."""
    hankel, _ = ssi.build_hank(samples.T, samples.T, block_rows, "cov")
    observability, states, outputs, *_ = ssi.SSI_fast(hankel, block_rows, order)
    poles_hz = ssi.SSI_poles(observability, states, outputs, order, 1 / rate_hz)[0][:, order // 2 :]
    return [np.median([poles[np.nanargmin(np.abs(poles - hz))] for poles in poles_hz.T]) for hz in near_hz]


def nearest(modes, near_hz):
    return [min(frequencies(modes), key=lambda found: abs(found - hz)) for hz in near_hz]


def test_the_truss_agrees_with_pyoma(shared):
    near_hz = [2.71, 4.45, 6.85, 8.73, 10.7, 11.5, 12.73, 15.03, 17.95, 20.6]
    records = [spanward.read(path).to_numpy(float) for path in sorted(shared.glob("data/truss/*.txt"))]
    samples = signal.resample_poly(np.vstack([record - record.mean(axis=0) for record in records]), 1, 3)
    found_hz = nearest(spanward.modes(shared / "data/truss"), near_hz)
    assert found_hz == pytest.approx(by_pyoma(samples, 200 / 3, 60, 80, near_hz), rel=0.005)


@pytest.mark.parametrize("name", ["20210624", "20211007"])
def test_hayward_has_its_low_modes(shared, name):
    near_hz = [0.9, 1.22, 1.74, 2.49, 2.86, 3.27]
    assert nearest(spanward.modes(shared / f"data/hayward/{name}.npz"), near_hz) == pytest.approx(near_hz, rel=0.045)
