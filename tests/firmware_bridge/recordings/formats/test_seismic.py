"""Seismic formats, written by libmseed and ObsPy, and the real recordings that ObsPy is tested on."""

from pathlib import Path

import numpy as np
import pymseed
import pytest

from firmware_bridge.nodes import Node
from firmware_bridge.recordings.folder import open_file
from firmware_bridge.recordings.table import ReadOptions
from tests.firmware_bridge.recordings.signals import (
    SECONDS,
    START_S,
    TIME,
    VALUES,
    assert_damage_gets_one_line,
    read,
    refused,
)
from tests.in_process import refusal, spanward

SEISMIC = {"deck": Node(("XX.BR.HNE", "XX.BR.HNZ"), scale=1e-5)}
COUNTS = np.rint(VALUES.T * 1e5).astype(np.int32, order="C")


def append(path, channel, counts, start_s=0.0, rate_hz=50.0, version=2):
    with pymseed.MS3TraceList() as traces:
        start_ns = START_S * 10**9 + round(start_s * 1e6) * 1000
        traces.add_data(f"FDSN:XX_BR__{'_'.join(channel)}", counts, "i", rate_hz, starttime=start_ns)
        data = b"".join(traces.generate(format_version=version, max_record_length=256))
    with path.open("ab") as file:
        file.write(data)
    return path


def miniseed(path, version=3, kept=(slice(0, 200),)):
    for part in kept:
        for channel, counts in zip(["HNE", "HNZ"], COUNTS, strict=True):
            append(path, channel, counts[part], SECONDS[part.start], version=version)
    return path


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", ["r.mseed", "r.dat"])
def test_miniseed(tmp_path, version, name):
    path = miniseed(tmp_path / name, version)
    read(path, SEISMIC).assert_is_signal()
    assert "is in counts" in refused(path, SEISMIC["deck"].names)


def test_gaps_are_kept(tmp_path):
    miniseed(tmp_path / "XX.BR..HNZ.D.2024.075", kept=(slice(0, 80), slice(120, 200)))
    heard, kept = read(tmp_path, SEISMIC), np.r_[:80, 120:200]
    np.testing.assert_allclose(heard.samples, VALUES[kept], rtol=1e-6)
    np.testing.assert_allclose(heard.seconds, TIME[kept], rtol=0, atol=1e-5)


@pytest.mark.parametrize("blank", [b"\0", b" "])
def test_records_out_of_turn_twice_and_around_a_blank_block(tmp_path, blank):
    path = miniseed(tmp_path / "r.mseed", 2, [slice(120, 200)])
    path.write_bytes(path.read_bytes() * 2 + blank * 512)
    read(miniseed(path, 2, [slice(0, 120)]), SEISMIC).assert_is_signal()


@pytest.mark.parametrize("ppm", [50, -50])
def test_a_recorder_that_drifts_is_followed(tmp_path, ppm):
    true_s = np.arange(100_000) / 50 * (1 + ppm * 1e-6)
    for start_s in true_s[::2000]:
        append(tmp_path / "r.mseed", "HNZ", np.zeros(2000, np.int32), start_s)
    heard = read(tmp_path / "r.mseed", {"deck": Node(("XX.BR.HNZ",), scale=1)})
    assert np.abs(heard.seconds - START_S - true_s).max() < 0.003  # at the stated rate, 0.1 s


def test_init_takes_the_accelerometer_alone(tmp_path):
    path = append(tmp_path / "r.mseed", "EHZ", COUNTS[0])
    arguments = "init", path, "--scale", 1e-5, "--unit", "m/s2", "--out", tmp_path / "site.yaml"
    assert "holds no acceleration (XX.BR.EHZ measures velocity)" in refusal(*arguments)
    for channel, rate_hz in ("LCQ", 1.0), ("VKI", 0.1), ("LNZ", 1.0):
        append(path, channel, COUNTS[0, :20], rate_hz=rate_hz)
    miniseed(path)
    text = spanward(*arguments)
    assert "rate_hz: 50" in text
    assert text.count("channels:") == text.count("channels: [XX.BR.HNE, XX.BR.HNZ]") == 1


def test_a_damaged_file_gets_one_line(tmp_path):
    assert_damage_gets_one_line(miniseed(tmp_path / "r.mseed"))


@pytest.fixture
def obspy():
    return pytest.importorskip("obspy", reason="ObsPy has no wheel for Linux on Arm")


@pytest.mark.parametrize("kind", ["SLIST", "TSPAIR", "SAC"])
def test_what_obspy_writes(tmp_path, obspy, kind):
    header = {"network": "XX", "station": "BR", "sampling_rate": 50, "starttime": obspy.UTCDateTime(START_S)}
    for channel, counts in zip(["HNE", "HNZ"], COUNTS, strict=True):
        path = tmp_path / f"{channel}[1].{'sac' if kind == 'SAC' else 'txt'}"
        obspy.Trace(counts.copy(), header | {"channel": channel}).write(str(path), kind)
    read(tmp_path, SEISMIC).assert_is_signal()
    path.write_bytes(path.read_bytes()[:-200])
    assert "if it is cut short" in refused(path, SEISMIC)


def real(obspy, name):
    [table] = open_file(Path(obspy.__file__).parent / "io" / name, ReadOptions())
    return table, table.load(range(len(table.columns))).values


def test_k_net_peaks_as_its_header_says(obspy):
    table, values = real(obspy, "nied/tests/data/test.knet")
    assert table.columns[0].unit == "m/s2"
    assert np.abs(values - values.mean()).max() == pytest.approx(0.04383, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "unit"),
    [("kinemetrics/tests/data/STNA.20020722.044649.evt.gz", "m/s2"), ("gcf/tests/data/20160603_1955n.gcf", "counts")],
)
def test_recorders_own_formats(obspy, name, unit):
    table, values = real(obspy, name)
    found = obspy.read(Path(obspy.__file__).parent / "io" / name, apply_calib=True)
    assert (table.start_ns, table.columns[0].unit) == (found[0].stats.starttime.ns, unit)
    np.testing.assert_allclose(values.T, [trace.data for trace in found])
