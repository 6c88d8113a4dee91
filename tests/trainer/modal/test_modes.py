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
    assert "Mode shapes" in page and "Stabilisation diagram" in page and "&lt;i&gt;c" in page and "<i>" not in page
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


@pytest.mark.parametrize("after", [np.nan, 0.3], ids=["missing", "stuck"])
def test_a_channel_that_dies_early_is_left_out(after):
    samples = recording(100)
    samples.iloc[700:, 1] = after
    found = spanward.modes(samples).to_dict()
    assert list(found["left_out"]) == ["b"] and "b" not in found["channels"]
    assert frequencies(found["modes"]) == pytest.approx(TRUE_HZ, rel=0.01)


def test_a_channel_that_settles_is_used():
    samples = recording(100)
    samples["b"] += 9.81 + 80 * np.exp(-np.arange(len(samples)) / 128 / 30)
    found = spanward.modes(samples)
    assert not found.to_dict()["left_out"]
    assert np.diag(mac(np.array([list(mode["shape"].values()) for mode in found]), SHAPES)).min() > 0.99


def roving(setups, shapes, pause_s=600):
    """Each set-up is shaken harder than the last."""
    frames = []
    for number, places in enumerate(setups):
        samples = vibrate(np.random.default_rng(number), [2.9, 6.1, 11.3], 0.015, shapes[:, places], 32, 240)
        time_s = 1.7e9 + number * (240 + pause_s) + np.arange(len(samples)) / 32
        frames.append(pd.DataFrame(samples * (1 + number), time_s, [f"p{place}" for place in places]))
    return frames


@pytest.mark.parametrize(
    ("setups", "pause_s"),
    [
        ([[0, 1, 2], [1, 3, 4], [1, 5, 6]], 600),
        ([[0, 1, 2], [4, 5, 6], [1, 2, 3, 4, 5]], 600),
        ([[0, 1, 2, 3], [1, 4, 5, 6]], 0),
    ],
    ids=["one reference", "a chain", "no pause"],
)
def test_roving_set_ups_give_whole_shapes(setups, pause_s):
    found = spanward.modes(roving(setups, shapes := sine_shapes(3, 7), pause_s))
    assert frequencies(found) == pytest.approx([2.9, 6.1, 11.3], rel=0.01)
    joined = np.array([[mode["shape"][f"p{place}"] for place in range(7)] for mode in found])
    assert np.diag(mac(joined, shapes)).min() > 0.995 and "joined through" in str(found)


def test_a_shape_that_the_reference_cannot_scale_is_not_made_up():
    shapes = np.sin(np.pi * np.outer([1, 2, 3], [0.2, 0.35, 0.5, 0.6, 0.85]))
    found = spanward.modes(roving([[0, 1, 2], [2, 3, 4]], shapes))
    assert [None in mode["shape"].values() for mode in found] == [False, True, False] and "not whole" in str(found)
    assert "share no channel" in str(spanward.modes(roving([[0, 1], [3, 4]], shapes)))


@pytest.mark.parametrize(
    "name", ["steady-tone", "near-tone", "wandering-tone", "switched-tone", "dead-early", "drift", "close", "roving"]
)
def test_reported_recordings(shared, name):
    folder, name = shared / "data/reports-2", name + ".npz" * (name != "roving")
    right = json.loads((folder / "expected.json").read_text())[name]["right"]
    found = json.loads(command("modes", folder / name, "--json"))
    assert frequencies(found["modes"]) == pytest.approx(right["frequencies_hz"], rel=0.005)
    assert [mode["damping_ratio"] for mode in found["modes"]] == pytest.approx([0.015] * 3, abs=0.007)
    assert frequencies(found["machines"]) == pytest.approx(
        [right["not_a_mode_hz"]] if "tone" in name else [], rel=0.002
    )
    assert list(found["left_out"]) == right.get("left_out", [])
    if shapes := right.get("shapes_p1_to_p5"):
        joined = np.array([[mode["shape"][f"p{place}"] for place in range(1, 6)] for mode in found["modes"]])
        assert np.diag(mac(joined, np.array(shapes))).min() > 0.99
