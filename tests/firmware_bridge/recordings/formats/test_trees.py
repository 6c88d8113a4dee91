"""HDF5 and MAT files, with their arrays in nested structures."""

import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from firmware_bridge.nodes import Node
from firmware_bridge.recordings.folder import open_file
from firmware_bridge.recordings.table import ReadOptions
from tests.firmware_bridge.recordings.signals import (
    DATES,
    START_S,
    TIME,
    VALUES,
    A,
    B,
    G,
    assert_damage_gets_one_line,
    read,
    refused,
)


def hdf5(path, datasets, attributes=()):
    with h5py.File(path / "r.h5", "w") as file:
        file.update(datasets)
        for name, facts in dict(attributes).items():
            file[name].attrs.update(facts)
    return path / "r.h5"


TIMING = {"fs": 50, "start_time": "2024-03-15T14:30:00Z"}
LAYOUTS = {
    "flat": ({"time": TIME, "a": A, "b": B, "unit": "g"}, {}),
    "in a group": ({"run/t": TIME, "run/a": A, "run/b": B}, {"run": {"units": np.bytes_("g")}}),
    "times in ms": ({"t": TIME * 1000, "a": A, "b": B}, {"t": {"units": "ms"}, "/": {"units": "g"}}),
    "times as text": ({"time": np.datetime_as_string(DATES).astype("S"), "a (g)": A, "b (g)": B}, {}),
    "attributes of the file": ({"a": A, "b": B, "modes": np.arange(3.0)}, {"/": TIMING | {"unit": "g"}}),
    "attributes of each dataset": ({"a": A, "b": B}, dict.fromkeys("ab", TIMING | {"unit": "g"})),
    "a group of facts": ({"a": A, "b": B, "info/dt": 0.02, "info/t0": START_S, "info/unit": "g"}, {}),
    "records": ({"table": np.rec.fromarrays([TIME, A, B], names="time,a,b")}, {"table": {"unit": "g"}}),
    "pandas": (
        {
            "df/axis1": DATES.astype("M8[us]").view("i8"),
            "df/block0_items": [b"a (g)", b"b (g)"],
            "df/block0_values": VALUES,
        },
        {"df": {"pandas_type": b"frame", "nblocks": 1}, "df/axis1": {"kind": b"datetime64[us]"}},
    ),
    "packed": (
        {"time": TIME, "a": np.rint(A * 1e5).astype("i4"), "b": B},
        {"a": {"scale_factor": 1e-5, "units": "g"}, "b": {"units": "g"}},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_hdf5(tmp_path, layout):
    read(hdf5(tmp_path, *LAYOUTS[layout])).assert_is_signal(gain=G)


@pytest.mark.parametrize("suffix", [".h5", ".mat"])
def test_each_structure_has_its_own_times_rate_and_unit(tmp_path, suffix):
    tree = {
        "north": {"time": TIME, "a": A, "unit": "g"},
        "south": {"time": TIME + 9, "a": B},
        "east": {"fs": 50, "a": A},
    }
    if suffix == ".mat":
        savemat(tmp_path / "r.mat", tree)
    else:
        hdf5(tmp_path, {f"{node}/{name}": value for node in tree for name, value in tree[node].items()})
    heard = read(tmp_path / f"r{suffix}", {node: Node((f"{node}.a",)) for node in tree})
    heard.of("north").assert_is_signal(START_S, G, VALUES[:, :1])
    heard.of("south").assert_is_signal(START_S + 9, 1, VALUES[:, 1:])
    heard.of("east").assert_is_signal(0, 1, VALUES[:, :1])


def test_mat_7_3_holds_its_arrays_transposed_and_its_text_as_numbers(tmp_path):
    with h5py.File(tmp_path / "r.mat", "w", userblock_size=512) as file:
        file.update({"test/acc": VALUES.T, "test/t": TIME[None], "test/unit": np.uint16([[ord("m")], [ord("g")]])})
        file["test/unit"].attrs["MATLAB_class"], file["#refs#/a"] = np.bytes_("char"), np.zeros((1, 200))
    with (tmp_path / "r.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert open_file(tmp_path / "r.mat", ReadOptions())[0].names == ("acc.1", "acc.2")
    read(tmp_path / "r.mat", ["acc.1", "acc.2"]).assert_is_signal(gain=G / 1000)


def test_the_mat_7_3_that_matlab_wrote():
    from scipy.io.matlab import tests

    [table] = open_file(Path(tests.__file__).parent / "data/testhdf5_7.4_GLNX86.mat", ReadOptions(rate_hz=1))
    np.testing.assert_allclose(table.load([0]).values[:, 0], np.arange(9) * np.pi / 4)


def test_a_large_dataset_is_read_in_pieces(tmp_path):
    [table] = open_file(hdf5(tmp_path, {"acc": np.ones((2, 1_000_000)), "fs": 64}), ReadOptions())
    tracemalloc.start()
    assert sum(chunk.values.sum() for chunk in table.read([0, 1])) == 2_000_000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000


def test_hdf5_with_no_times_or_damaged_gets_one_line(tmp_path):
    assert "--rate HZ" in refused(hdf5(tmp_path, {"a": A, "b": B}))
    assert "holds no arrays of samples" in refused(hdf5(tmp_path, {"fs": 50}))
    assert_damage_gets_one_line(tmp_path / "r.h5")
