"""The Python API, beside the command line."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import spanward
from spanward.cli import main as cli
from tests.in_process import spanward as command
from tests.vibration import sine_shapes, vibrate

G = 9.80665
START = pd.Timestamp("2024-05-01 12:00", tz="UTC")
SITE = """site: test
rate_hz: 64
unit: g
nodes: {north: {channels: [north.x, north.z]}, south: {channels: [south.z]}}
temperature: temp
segments: {mode: window, window_s: 8}
predictor: {lags: 3, neurons: 2}
"""


def recording(seconds, seed):
    """In g, as the site file has it."""
    samples = vibrate(np.random.default_rng(seed), [3.8, 11.3], 0.02, sine_shapes(2, 3), 64, seconds) / 100
    times = pd.date_range(START, periods=len(samples), freq="15625us", name="time")
    return pd.DataFrame(samples.astype("f4"), times, ["north.x", "north.z", "south.z"]).assign(temp=11.5)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    (folder / "site.yaml").write_text(SITE)
    recording(40, 1).to_csv(folder / "later.csv")
    spanward.train(spanward.load_site(folder / "site.yaml"), recording(400, 0)).save(folder / "model")
    return folder


@pytest.fixture(scope="module")
def site(folder):
    return spanward.load_site(str(folder / "site.yaml"))


@pytest.fixture(scope="module")
def model(folder):
    return spanward.load_model(str(folder / "model"))


@pytest.fixture(scope="module")
def messages(folder, site, model):
    return list(spanward.replay(site, str(folder / "later.csv"), model))


def assert_same(found, expected):
    assert [(m["id"], m["state"], m["temperature"]) for m in found] == [(m["id"], m["state"], 11.5) for m in expected]
    assert [m["di_rmse"] for m in found] == pytest.approx([m["di_rmse"] for m in expected], rel=1e-3)


def test_replay_gives_the_lines_that_the_command_prints(folder, messages, model):
    printed = command("replay", folder / "site.yaml", folder / "later.csv", "--model", folder / "model")
    assert messages == list(map(json.loads, printed.splitlines()))
    assert [(m["model"], m["di_rmse"] > 0) for m in messages] == [(model.id, True)] * 5


FORMS = {
    "index": lambda frame: frame,
    "column": lambda frame: frame.reset_index(),
    "naive": lambda frame: frame.tz_localize(None).rename_axis(None),
    "zoned": lambda frame: frame.tz_convert("Asia/Kolkata"),
    "text": lambda frame: frame.reset_index().astype({"time": str}).assign(remark="none"),
    "seconds": lambda frame: frame.set_axis(START.timestamp() + np.arange(len(frame)) / 64),
    "nullable": lambda frame: frame.convert_dtypes(),
    "newest first": lambda frame: frame[::-1],
    "two levels": lambda frame: [frame.iloc[:, :3].set_axis(NODES_AND_AXES, axis=1), frame["temp"]],
    "pieces": lambda frame: [frame[:1000], frame[1000:]],
    "headings": lambda frame: frame.assign(**{"south.z (mg)": frame.pop("south.z") * 1000}),
}
NODES_AND_AXES = pd.MultiIndex.from_tuples([("north", "x"), ("north", "z"), ("south", "z")])


@pytest.mark.parametrize("form", FORMS)
def test_a_data_frame_is_a_recording(site, model, messages, form):
    assert_same(list(spanward.replay(site, FORMS[form](recording(40, 1)), model)), messages)


def test_a_data_frame_without_times_takes_a_rate_and_a_start(site, model, messages):
    bare = recording(40, 1).reset_index(drop=True)
    assert_same(list(spanward.replay(site, bare, model, rate_hz=np.float32(64), start=START)), messages)


def test_read_gives_si_and_is_not_scaled_again(folder, site, model, messages):
    frame, written = spanward.read(folder / "later.csv", unit="g"), recording(40, 1)
    assert frame.index.equals(written.index.as_unit("ns")) and list(frame) == list(written)
    np.testing.assert_allclose(frame, written * [G, G, G, 1], rtol=1e-6)
    assert_same(list(spanward.replay(site, frame, model)), messages)
    renamed = spanward.read(written.rename(columns={"south.z": "ch3"}), unit="g").rename(columns={"ch3": "south.z"})
    assert_same(list(spanward.replay(site, renamed, model)), messages)


def test_read_says_when_it_knows_no_unit(folder, site, model, messages, caplog):
    frame = spanward.read(folder / "later.csv")
    assert frame.attrs["units"]["north.x"] is None and "states no unit" in caplog.text
    assert_same(list(spanward.replay(site, frame, model)), messages)


def test_a_model_is_saved_again_unchanged_and_replaces_only_on_request(folder, model, tmp_path):
    model.save(tmp_path / "copy")
    assert all((tmp_path / "copy" / f.name).read_bytes() == f.read_bytes() for f in (folder / "model").iterdir())
    with pytest.raises(spanward.InputError, match="already holds a model"):
        model.save(tmp_path / "copy")
    model.save(tmp_path / "copy", replace=True)
    assert spanward.load_model(tmp_path / "copy.previous").id == model.id


def test_to_frame_has_a_row_for_each_result(messages):
    table = spanward.to_frame(iter([*messages, {"type": "alarm"}]))
    assert list(table.index) == list(pd.date_range(START, periods=5, freq="8s"))
    assert list(table["channels.south.z.rms_m_s2"]) == [m["channels"]["south.z"]["rms_m_s2"] for m in messages]
    assert table["di"].dtype == table["di_rmse"].dtype == float and spanward.to_frame([]).empty


@pytest.mark.parametrize("step", [7, 64, 1000])
def test_a_pipeline_fed_in_blocks_gives_what_replay_gives_as_it_goes(site, model, messages, step):
    frame, pipeline, found = recording(40, 1) * G, spanward.Pipeline(site, model), []
    pipeline.feed_temperature(datetime(2024, 5, 1, 12, tzinfo=UTC), 11.5)
    for at in range(0, len(frame), step):
        block = frame[at : at + step]
        found += pipeline.feed("north", block.index[0], block[["north.x", "north.z"]])
        found += pipeline.feed("south", block.index[0].value, block["south.z"])
    assert len(found) >= 4
    assert_same(found + pipeline.flush(), messages)
    assert pipeline.states == {"all": messages[-1]["state"]}


MISTAKES = {
    "give what spanward.load_site returns": lambda site: spanward.replay("site.yaml", "later.csv"),
    "a recording is a ndarray": lambda site: spanward.train(site, np.zeros((99, 3))),
    "is empty": lambda site: spanward.read(pd.DataFrame()),
    "rate is not an option": lambda site: spanward.read("later.csv", rate=64),
    "unit is 'G-ish'": lambda site: spanward.read("later.csv", unit="G-ish"),
    "the DataFrame: has no channel south.z": lambda site: list(spanward.replay(site, recording(9, 0).iloc[:, :2])),
    "several columns are named 'temp'": lambda site: spanward.read(recording(9, 0)[["temp", "temp"]]),
    "use north, south": lambda site: spanward.Pipeline(site).feed("west", START, [[0, 0]]),
    r"give \(samples, 2\)": lambda site: spanward.Pipeline(site).feed("north", START, np.zeros((2, 64))),
    "nanoseconds, not seconds": lambda site: list(
        map(spanward.Pipeline(site).feed, ["south"] * 2, [1_700_000_000, 1_700_000_001], np.zeros((2, 64)))
    ),
    "with a zone": lambda site: spanward.Pipeline(site).feed("south", START.timestamp(), [0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(site, message):
    with pytest.raises(spanward.InputError, match=message):
        MISTAKES[message](site)


def test_errors_are_those_of_the_command_line(folder, model, tmp_path):
    (tmp_path / "other.yaml").write_text(SITE.replace("window_s: 8", "window_s: 9"))
    for site_file, name in (tmp_path / "other.yaml", "later.csv"), (folder / "site.yaml", "absent.csv"):
        with pytest.raises(spanward.SpanwardError) as raised:
            list(spanward.replay(spanward.load_site(site_file), folder / name, model))
        arguments = ["replay", str(site_file), str(folder / name), "--model", str(folder / "model")]
        assert CliRunner().invoke(cli.spanward, arguments).output == f"Error: {raised.value}\n"


def test_a_missing_extra_and_a_failing_disk_are_of_the_family(folder, model, monkeypatch):
    with pytest.raises(spanward.SystemFailure, match=r"site\.yaml"):
        model.save(folder / "site.yaml" / "model")
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(spanward.MissingExtra, match="the 'pandas' extra"):
        spanward.to_frame([])


def test_importing_loads_nothing_heavy_and_every_name_is_there():
    subprocess.run([sys.executable, "-c", "import spanward, sys; sys.exit('numpy' in sys.modules)"], check=True)
    assert all(callable(getattr(spanward, name)) for name in spanward.__all__)
