"""Files from real instruments, against what their headers and their publishers' notes say."""

import json
from functools import cache

import numpy as np
import pytest

from edge_agent.site import load_site
from firmware_bridge.nodes import Node
from firmware_bridge.samples import parse_rfc3339
from tests.firmware_bridge.recordings.signals import G, read
from tests.in_process import spanward

AIN = [f"DT9857E-16(00).Ain {number}" for number in range(1, 6)]
ESTIMATES = [f"inertial-6286.188861:estLinearAccel{axis}" for axis in "XYZ"]
PHYPHOX = [f"Linear Acceleration {axis}" for axis in "xyz"]
SEISMIC = [f"IU.COLA.00.LH{axis}" for axis in "12Z"]


@cache
def inspect(path):
    return json.loads(spanward("inspect", path, "--json"))


@pytest.mark.parametrize(
    ("name", "kind", "channels", "unit", "rate_hz", "samples", "start"),
    [
        ("3channel.mseed2", "miniSEED", SEISMIC, "counts", 1, 4200, "2010-02-27T06:50:00.069Z"),
        ("3channel.mseed3", "miniSEED", SEISMIC, "counts", 1, 4200, "2010-02-27T06:50:00.069Z"),
        ("catman_ascii_short.uff", "UFF58", ["1x"], "m/s²", 20_000, 13, "2020-04-30T19:12:52Z"),
        # The header's step of 0.000605 s would be 1652.9 Hz; the card divides 51.2 kHz by 31.
        ("labview-footbridge.lvm", "LabVIEW", ["Acceleration"], "g", 51_200 / 31, 72_000, "2022-02-10T09:59:53.189Z"),
        ("phyphox.csv", "phyphox", PHYPHOX, "m/s^2", 100.01, 3017, "1970-01-01T00:00:00.011Z"),
        ("raw1.tdms", "TDMS", ["First  Channel", "Second Chan"], "Volts", 50_000, 2000, "2016-12-15T22:35:21Z"),
        ("sensor-logger.csv", "Sensor Logger", ["z", "y", "x"], "m/s2", 100, 725, "2023-11-24T07:25:55.063Z"),
        ("sensorconnect.csv", "SensorConnect", ESTIMATES, "m/s2", 100, 374, "2026-02-19T22:56:28.034Z"),
    ],
    ids=lambda value: value if isinstance(value, str) and "." in value[-7:] and "Z" not in value else "",
)
def test_exports(shared, name, kind, channels, unit, rate_hz, samples, start):
    facts = inspect(shared / "data/exports" / name)
    assert (facts["format"], facts["samples"], facts["gap_count"]) == (kind, samples, 0)
    assert facts["channels"][: len(channels)] == channels
    assert {facts["units"][channel] for channel in channels} == {unit}
    assert facts["rate_hz"] == pytest.approx(rate_hz, rel=2e-5)
    # SensorConnect's stamps jump by 40 ms about the even grid.
    assert abs(parse_rfc3339(facts["start"]) - parse_rfc3339(start)) < (45e6 if kind == "SensorConnect" else 3e6)


@pytest.mark.parametrize(
    ("name", "channels", "gain", "layout"),
    [
        ("exports/labview-footbridge.lvm", ["Acceleration"], G, {"skiprows": 23, "usecols": [1]}),
        ("exports/phyphox.csv", PHYPHOX, 1, {"skiprows": 1, "usecols": [1, 2, 3]}),
        ("exports/sensor-logger.csv", "xyz", 1, {"skiprows": 1, "usecols": [4, 3, 2]}),
        ("exports/sensorconnect.csv", ESTIMATES, 1, {"skiprows": 25, "usecols": [1, 3, 5]}),
        *(
            (f"truss/test{number}.txt", AIN, G, {"skiprows": 9, "usecols": range(1, 6), "delimiter": None})
            for number in (2, 3, 4, 5, 6, 8)
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_value_of_a_text_export(shared, name, channels, gain, layout):
    path = shared / "data" / name
    expected = np.loadtxt(path, **{"delimiter": ",", "ndmin": 2, **layout}) * gain
    np.testing.assert_allclose(read(path, channels, unit="gal").samples, expected, rtol=1e-6)


def test_the_two_versions_of_miniseed_hold_the_same_samples(shared):
    two, three = (read(shared / f"data/exports/3channel.mseed{v}", {"n": Node(tuple(SEISMIC), scale=1)}) for v in "23")
    assert two.samples.std() > 1e5
    assert (two.samples == three.samples).all()


def test_uff_values(shared):
    samples = read(shared / "data/exports/catman_ascii_short.uff", ["1x"], unit="g").samples
    assert samples[[0, -1], 0] == pytest.approx([-3.81956, -5.84096])


def test_witmotion_is_two_nodes(shared):
    path = shared / "data/exports/witmotion-two-devices.csv"
    rows = [line.split(",") for line in path.read_text("utf-8").splitlines()[1:]]
    nodes = inspect(path)["nodes"].values()
    assert [node["rate_hz"] for node in nodes] == pytest.approx([10, 10], rel=0.01)
    for device, node in zip(["02:00:00:00:00:01", "02:00:00:00:00:02"], nodes, strict=True):
        expected = np.array([row[3:6] for row in rows if row[1] == device], float) * G
        np.testing.assert_allclose(read(path, list(node["channels"])).samples, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "rate_hz", "samples"), [("standard", 10, 100), ("relative", 100, 49)], ids=["standard", "relative"]
)
def test_sensorconnect_time_formats(shared, name, rate_hz, samples):
    facts = inspect(shared / f"protocols/captures/sensorconnect-{name}.csv")
    assert (facts["start"][:4], facts["samples"]) == ("2026", samples)
    assert facts["rate_hz"] == pytest.approx(rate_hz, rel=0.01)


@pytest.mark.parametrize(
    ("name", "width", "rate_hz", "runs"),
    [
        ("frame/baseline", 4, 64, 240),
        ("frame/intact-same", 4, 64, 43),
        ("frame/intact-later", 4, 64, 100),
        ("frame/changed", 4, 64, 150),
        ("hayward/20210624", 20, 100, 1),
        ("hayward/20211007", 20, 200, 1),
        ("i76/bridge-run14", 4, 1652, 1),
        ("i76/truck-run14", 2, 1652, 1),
        ("munich/load-test", 1, 100, 1),
    ],
)
def test_every_value_and_time_of_an_npz(shared, name, width, rate_hz, runs):
    path = shared / f"data/{name}.npz"
    with np.load(path) as arrays:
        time, channels = arrays["time"], {key: arrays[key] for key in arrays if key != "time"}
    heard = read(path, list(channels))
    assert heard.samples.shape[1] == width
    assert (heard.samples == np.column_stack([*channels.values()]).astype(np.float32)).all()
    np.testing.assert_allclose(heard.seconds, time, rtol=0, atol=2e-6)
    assert [block.rate_hz for block in heard.blocks] == pytest.approx([rate_hz] * len(heard.blocks))
    assert (np.diff(heard.seconds) > 1.5 / rate_hz).sum() == runs - 1


def test_the_truss_passages_are_found(shared):
    facts = inspect(shared / "data/truss/test3.txt")
    assert (facts["format"], facts["rate_hz"], facts["clock"]) == ("QuickDAQ", 200, "relative")
    spans = [(parse_rfc3339(passage["start"]) / 1e9, passage["seconds"]) for passage in facts["passages"]]
    assert all(any(start <= onset <= start + length for start, length in spans) for onset in (9, 26.3, 45))
    assert inspect(shared / "data/truss/test4.txt")["passages"] == []


def test_the_doubtful_sensors_are_pointed_out(shared):
    faults = inspect(shared / "data/i76/bridge-run14.npz")["faults"]
    assert [(fault["channel"], fault["kind"]) for fault in faults] == [("ch3", "flat")]
    june, october = (inspect(shared / f"data/hayward/{day}.npz") for day in ("20210624", "20211007"))
    peaks = [facts["nodes"]["logger"]["channels"]["ch22"]["peak"] for facts in (june, october)]
    assert peaks == pytest.approx([9, 0.06], rel=0.1)
    assert any(note.startswith("ch22 peaks at") for note in june["notes"])
    assert not any("peaks" in note for note in october["notes"])


def test_a_vendor_export_gives_a_report_in_four_commands(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export = shared / "data/exports/labview-footbridge.lvm"
    spanward("init", export)
    spanward("train", "site.yaml", export, "--out", "model")
    (tmp_path / "results.jsonl").write_text(spanward("replay", "site.yaml", export, "--model", "model"))
    spanward("report", "results.jsonl")
    assert "labview-footbridge" in (tmp_path / "report.html").read_text("utf-8")


def test_the_traits_of_public_bug_reports(shared, tmp_path):
    """Made-up sines, each in a layout that was once misread somewhere."""
    for name, right in json.loads((shared / "data/reports/expected.json").read_text("utf-8")).items():
        path, site_path = shared / "data/reports" / name, tmp_path / f"{name}.yaml"
        scale = right.get("scale_m_s2_per_count") or G * (
            right.get("scale_g_per_count") or right.get("scale_g_per_mV", 0)
        )
        spanward("init", path, "--out", site_path, *(["--scale", scale, "--unit", "m/s2"] if scale else []))
        site, facts = load_site(site_path), inspect(path)
        samples = np.hstack([read(path, site.nodes).of(node).samples for node in site.nodes])
        assert samples.shape == (right["samples"], right["channels"]), name
        assert np.abs(samples - samples.mean(0)).max() == pytest.approx(right["peak_m_s2"], rel=0.02), name
        assert (facts["rate_hz"], facts["gap_count"]) == (right["rate_hz"], right.get("gaps", 0)), name
        assert facts["start"] == (right["start"] or "1970-01-01T00:00:00.000Z"), name
        assert facts["end"] == right.get("end", facts["end"]), name
