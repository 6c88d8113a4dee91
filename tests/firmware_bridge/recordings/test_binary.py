"""Binary formats, written by the libraries that their users write them with."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pymseed
import pytest
import pyuff
from nptdms import ChannelObject, TdmsWriter
from scipy.io import savemat

from firmware_bridge.nodes import Node
from tests.firmware_bridge.recordings.signals import SECONDS, START_S, VALUES, G, read, refused

A, B = np.ascontiguousarray(VALUES.T)
TIME = START_S + SECONDS
DATES = np.datetime64("2024-03-15T14:30", "ms") + 20 * np.arange(200)


@pytest.mark.parametrize(
    "arrays",
    [
        {"time": TIME, "a": A, "b": B},
        {"A": A.astype(">f4"), "B": B[:, None], "T": TIME, "modes": np.arange(3.0), "note": np.array("wet")},
        {"when": DATES, "a": A, "b": B},
        {"time": np.datetime_as_string(DATES), "a": A, "b": B},
        {"time": DATES.astype("M8[ns]").astype(np.int64), "a": A, "b": B},
        {"table": np.rec.fromarrays([TIME, A, B], names="time,a,b")},
    ],
    ids=["plain", "odd shapes", "datetime64", "text times", "nanoseconds", "records"],
)
@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(tmp_path, arrays, write):
    write(tmp_path / "r.npz", **arrays)
    read(tmp_path / "r.npz").assert_is_signal()


@pytest.mark.parametrize("matrix", [VALUES, VALUES.T, np.asfortranarray(VALUES)], ids=["rows", "columns", "Fortran"])
@pytest.mark.parametrize("suffix", [".npz", ".mat"])
def test_a_matrix_with_a_rate_and_a_unit(tmp_path, matrix, suffix):
    path, arrays = tmp_path / f"r{suffix}", {"acc": matrix, "Fs": 50, "unit": "g"}
    np.savez(path, **arrays) if suffix == ".npz" else savemat(path, arrays)
    read(path, ["acc.1", "acc.2"]).assert_is_signal(0, G)


def test_a_matrix_whose_first_column_is_the_time(tmp_path):
    savemat(tmp_path / "r.mat", {"data": np.column_stack([TIME, VALUES]), "fs": 51})
    read(tmp_path / "r.mat", ["data.1", "data.2"]).assert_is_signal()


def test_npz_never_unpickles(tmp_path):
    np.savez(tmp_path / "r.npz", time=TIME, a=A, b=np.array(B, object))
    assert "has no channel b" in refused(tmp_path / "r.npz")


def test_npz_mistakes_are_named(tmp_path):
    path = tmp_path / "r.npz"
    np.savez(path, time=TIME, a=A, b=B[1:])
    assert "b is left out: it has 199 values, not 200" in refused(path)
    np.savez(path, time=np.where(np.arange(200) == 7, np.nan, TIME), a=A, b=B)
    assert "time[7] is nan, which is not a time" in refused(path)
    np.savez(path, a=A, b=B)
    assert "--rate HZ" in refused(path)


def test_mat_structure_with_datenum(tmp_path):
    savemat(tmp_path / "r.mat", {"test": {"t": 719_529 + TIME / 86_400, "a": A, "b": B}}, do_compression=True)
    read(tmp_path / "r.mat").assert_is_signal()


def test_mat_7_3_says_how_to_save_it(tmp_path):
    (tmp_path / "r.mat").write_bytes(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert "save it again with save(..., '-v7')" in refused(tmp_path / "r.mat")


def write_parquet(path, times=TIME):
    fields = [pa.field("time", pa.array(times).type), pa.field("a", pa.float64(), metadata={"unit": "g"})]
    table = pa.table([times, A, B], schema=pa.schema([*fields, pa.field("b (g)", pa.float64())]))
    pyarrow.parquet.write_table(table, path, row_group_size=64)


@pytest.mark.parametrize(
    "times", [TIME, DATES, pa.array(DATES).cast(pa.timestamp("us", "Asia/Tokyo")), np.datetime_as_string(DATES)]
)
def test_parquet(tmp_path, times):
    write_parquet(tmp_path / "r.parquet", times)
    read(tmp_path / "r.parquet").assert_is_signal(gain=G)


def write_tdms(path):
    facts = {"wf_increment": 0.02, "wf_start_time": DATES[0].astype("M8[us]"), "unit_string": "g"}
    with TdmsWriter(path) as writer:
        for part in slice(120), slice(120, 200):
            writer.write_segment([ChannelObject("deck", n, v[part], facts) for n, v in (("a", A), ("b", B))])
        writer.write_segment([ChannelObject("air", "temp", np.array([3.5, 3.5]), {**facts, "unit_string": "degC"})])


def test_tdms_waveforms(tmp_path):
    write_tdms(tmp_path / "r.tdms")
    heard = read(tmp_path / "r.tdms", temperature="temp", timezone="Asia/Tokyo")
    heard.assert_is_signal(gain=G)
    assert [reading.celsius for reading in heard.temperatures] == [3.5]


def test_tdms_with_a_time_channel(tmp_path):
    with TdmsWriter(tmp_path / "r.tdms") as writer:
        channels = {"Time": DATES.astype("M8[us]"), "a": A, "b": B}
        writer.write_segment([ChannelObject("log", name, values) for name, values in channels.items()])
    read(tmp_path / "r.tdms").assert_is_signal()


def write_uff(path, binary=0, function=1):
    for direction, values in (1, A), (3, B):
        dataset = {"type": 58, "binary": binary, "func_type": function, "id1": "Time", "id3": "15-Mar-24 14:30:00"}
        dataset |= {"rsp_node": 7, "rsp_dir": direction, "ref_node": 0, "ref_dir": 0, "data": values, "x": SECONDS}
        dataset |= {"abscissa_spacing": 1, "abscissa_spec_data_type": 17, "ordinate_spec_data_type": 12}
        dataset |= {"orddenom_spec_data_type": 0, "ordinate_axis_units_lab": "g"}
        pyuff.UFF(str(path)).write_sets(dataset, "add")


@pytest.mark.parametrize("binary", [0, 1])
def test_uff58(tmp_path, binary):
    write_uff(tmp_path / "r.uff", binary)
    read(tmp_path / "r.uff", ["7.x", "7.z"]).assert_is_signal(gain=G)


def test_uff58_spectra_are_not_taken_for_samples(tmp_path):
    write_uff(tmp_path / "r.uff", function=4)
    assert "holds no time record" in refused(tmp_path / "r.uff")


def write_miniseed(path, version=3, kept=(slice(200),)):
    with pymseed.MS3TraceList() as traces:
        for part in kept:
            for axis, values in ("E", A), ("Z", B):
                counts, start_ns = np.rint(values[part] * 1e5).astype(np.int32), round(TIME[part][0] * 1e3) * 10**6
                traces.add_data(f"FDSN:XX_BR__H_N_{axis}", counts, "i", 50.0, starttime=start_ns)
        traces.to_file(path, format_version=version, max_record_length=256)


SEISMIC = {"deck": Node(("XX.BR.HNE", "XX.BR.HNZ"), scale=1e-5)}


@pytest.mark.parametrize("version", [2, 3])
def test_miniseed(tmp_path, version):
    write_miniseed(tmp_path / "r.mseed", version)
    read(tmp_path / "r.mseed", SEISMIC).assert_is_signal()
    assert "is in counts" in refused(tmp_path / "r.mseed", SEISMIC["deck"].names)


def test_miniseed_keeps_its_gaps(tmp_path):
    write_miniseed(tmp_path / "XX.BR..HNZ.D.2024.075", kept=(slice(80), slice(120, 200)))
    heard, kept = read(tmp_path, SEISMIC), np.r_[:80, 120:200]
    np.testing.assert_allclose(heard.samples, VALUES[kept], rtol=1e-6)
    np.testing.assert_allclose(heard.seconds, TIME[kept], rtol=0, atol=1e-5)


WRITERS = {
    ".npz": lambda path: np.savez(path, time=TIME, a=A, b=B),
    ".mat": lambda path: savemat(path, {"time": TIME, "a": A, "b": B}),
    ".parquet": write_parquet,
    ".tdms": write_tdms,
    ".uff": write_uff,
    ".mseed": write_miniseed,
}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("damage", ["empty", "cut", "other"])
def test_a_damaged_file_gets_one_line(tmp_path, suffix, damage):
    path = tmp_path / f"r{suffix}"
    WRITERS[suffix](path)
    path.write_bytes({"empty": b"", "cut": path.read_bytes()[:150], "other": b"time,a,b\n1,2,3\n" * 50}[damage])
    place, _, rest = refused(path).partition(": ")
    assert place == str(path)
    assert "; " in rest
