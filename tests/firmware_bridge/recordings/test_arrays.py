"""Files of arrays, written by the libraries that their users write them with."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from scipy.io import savemat

from tests.firmware_bridge.recordings.signals import (
    DATES,
    TIME,
    VALUES,
    A,
    B,
    G,
    assert_damage_gets_one_line,
    read,
    refused,
)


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


WRITERS = {
    ".npz": lambda path: np.savez(path, time=TIME, a=A, b=B),
    ".mat": lambda path: savemat(path, {"time": TIME, "a": A, "b": B}),
    ".parquet": write_parquet,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_damaged_file_gets_one_line(tmp_path, suffix):
    WRITERS[suffix](tmp_path / f"r{suffix}")
    assert_damage_gets_one_line(tmp_path / f"r{suffix}")
