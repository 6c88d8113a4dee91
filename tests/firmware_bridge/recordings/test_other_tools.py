"""Exports of databases and loggers, and files that are far larger inside than outside."""

import json
import zipfile
from datetime import timedelta
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas
import pytest
from scipy.io import savemat

import spanward
from tests.in_process import refusal
from tests.in_process import spanward as command

REPORTS = Path(__file__).parents[4] / "shared/data/reports-2"
CASES = json.loads((REPORTS / "expected.json").read_text()) if REPORTS.exists() else {}
START_S, SECONDS = 1_715_679_000, np.arange(300) / 50
WAVE = np.sin(2 * np.pi * 4 * SECONDS).round(4)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "rms_g" in case["right"]])
def test_each_reported_file_gives_its_right_values(name, tmp_path):
    right, path = CASES[name]["right"], REPORTS / name
    unit = ["--unit", "g"] * (right["file_unit"] == "none")
    facts = json.loads(command("inspect", path, "--json", *unit))
    channels = {name: each for node in facts["nodes"].values() for name, each in node["channels"].items()}
    assert (len(channels), facts["samples"]) == (right["acceleration_channels"], right["samples_each"])
    assert facts["rate_hz"] == pytest.approx(right["rate_hz"], rel=2e-3)
    assert (facts["gap_count"], facts["start"]) == (right.get("gaps", 0), right.get("start", facts["start"]))
    assert not any(each["missing"] for each in channels.values())
    reading = {"unit": "g"} if unit else {}
    assert set(spanward.init_site(path, tmp_path / "site.yaml", **reading).channels) == set(channels)
    frame = spanward.read(path, **reading)[list(channels)]
    assert list(frame.std(ddof=0) / 9.80665) == pytest.approx(right["rms_g"], rel=0.01)
    assert (frame.index[-1] - frame.index[0]).total_seconds() == pytest.approx(right.get("span_s", 6), abs=0.1)


@pytest.mark.parametrize("alternating", [False, True])
def test_long_form_is_one_node_with_a_channel_for_each_series(tmp_path, alternating):
    rows = [
        (START_S + t, f"deck/{axis}", size * value)
        for axis, size in zip("xyz", (1, 2, 3), strict=True)
        for t, value in zip(SECONDS, WAVE, strict=True)
    ]
    pandas.DataFrame(sorted(rows) if alternating else rows, columns=["timestamp", "topic", "payload"]).to_csv(
        path := tmp_path / "log.csv", index=False
    )
    assert spanward.init_site(path, tmp_path / "site.yaml", unit="m/s2").nodes["deck"].names == (
        "deck.x",
        "deck.y",
        "deck.z",
    )
    np.testing.assert_allclose(spanward.read(path, unit="m/s2"), np.outer(WAVE, [1, 2, 3]), atol=1e-6)


def test_a_unit_in_every_cell_is_the_columns_unless_it_changes(tmp_path):
    lines = ["Time,z,air", *(f"{START_S + t},{value} mg,8.5 °C" for t, value in zip(SECONDS, WAVE, strict=True))]
    (path := tmp_path / "panel.csv").write_text("\n".join(lines))
    frame = spanward.read(path)
    np.testing.assert_allclose(frame, np.c_[WAVE * 9.80665e-3, 8.5 + 0 * WAVE], atol=1e-7)
    lines[99] = lines[99].replace("mg", "g")
    path.write_text("\n".join(lines))
    assert "line 100: has the units g, °C after mg, °C" in refusal("inspect", path)


def test_two_sensors_in_alternate_rows_are_two_nodes(tmp_path):
    rows = (f"{t},{value},\n{t + 0.002},,{2 * value}\n" for t, value in zip(SECONDS, WAVE, strict=True))
    (path := tmp_path / "two.csv").write_text("time,near (g),far (g)\n" + "".join(rows))
    nodes = json.loads(command("inspect", path, "--json"))["nodes"].values()
    assert [(node["samples"], round(node["rate_hz"])) for node in nodes] == [(300, 50)] * 2


@pytest.mark.parametrize("wrap_at", [0, 2**31])
def test_a_clock_that_wraps_goes_on(tmp_path, wrap_at):
    micros = (np.arange(300) * 20_000 - 3_000_000) % 2**32 - wrap_at
    np.savetxt(
        path := tmp_path / "log.csv", np.c_[micros, WAVE], ["%d", "%g"], ",", header="micros,z (m/s2)", comments=""
    )
    np.testing.assert_allclose(spanward.read(path)["z"], WAVE, atol=1e-6)


def test_a_sample_counter_shows_its_gaps_and_no_other_sensor_is_an_accelerometer(tmp_path):
    numbers = np.delete(np.arange(65_400, 65_740), range(200, 240)) % 2**16
    header = "PacketCounter,Acc_X,Euler_X,g_x,wx"
    np.savetxt(
        path := tmp_path / "imu.csv", np.c_[numbers, WAVE, WAVE, WAVE, WAVE], "%g", ",", header=header, comments=""
    )
    facts = json.loads(command("inspect", path, "--json", "--rate", 50))
    assert [gap["seconds"] for gap in facts["gaps"]] == [0.8]
    assert [list(node["channels"]) for node in facts["nodes"].values()] == [["Acc_X"]]


def test_a_steady_sine_of_few_counts_is_not_clipped(tmp_path):
    seconds = np.arange(30_000) / 50
    np.savez(path := tmp_path / "sine.npz", time=seconds, z=np.rint(15.45 * np.sin(2 * np.pi * 3.137 * seconds)))
    assert spanward.init_site(path, tmp_path / "site.yaml", unit="mg").channels == ("z",)


def test_hdf5_follows_the_cf_conventions(tmp_path):
    with h5py.File(path := tmp_path / "cf.h5", "w") as file:
        file["time"], file["z"] = (
            START_S - 631_152_000 + SECONDS,
            np.where(np.arange(300) == 7, 32767, WAVE * 70).astype("i2"),
        )
        file["time"].attrs["units"] = "seconds since 1990-01-01"
        file["z"].attrs.update({"scale_factor": 0.001, "_FillValue": np.int16(32767), "units": "m/s2"})
    frame = spanward.read(path)
    assert (frame.index[0].timestamp(), frame["z"].abs().max()) == pytest.approx((START_S, 0.069), abs=1e-3)


def test_a_struct_array_a_timedelta_index_and_a_workbooks_durations_are_read(tmp_path):
    channels = np.array([("north", WAVE, 50.0), ("south", 2 * WAVE, 50.0)], [("name", "O"), ("data", "O"), ("fs", "O")])
    savemat(tmp_path / "rig.mat", {"channel": channels})
    assert list(spanward.read(tmp_path / "rig.mat", unit="g")) == ["north.data", "south.data"]
    pandas.DataFrame({"z": WAVE}, pandas.to_timedelta(SECONDS, "s")).to_parquet(tmp_path / "frame.parquet")
    for first_s in -3, 86_397:
        book = openpyxl.Workbook()
        for row in (
            ["time", "z"],
            *([timedelta(seconds=first_s + t), value] for t, value in zip(SECONDS, WAVE, strict=True)),
        ):
            book.active.append(row)
        book.save(tmp_path / f"{first_s}.xlsx")
    for name in "frame.parquet", "-3.xlsx", "86397.xlsx":
        np.testing.assert_allclose(spanward.read(tmp_path / name, unit="m/s2")["z"], WAVE, atol=1e-6)


def test_small_files_that_are_vast_inside_are_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["CQ1048576"] = 1
    book.save(tmp_path / "stray.xlsx")
    np.savez_compressed(tmp_path / "zeros.npz", fs=50, z=np.zeros(16_000_000))
    with h5py.File(tmp_path / "hollow.h5", "w") as file:
        file.create_dataset("z", (10**11,), "f4", chunks=(1024,)).attrs["fs"] = 50
    with zipfile.ZipFile(tmp_path / "many.zip", "w") as archive:
        for number in range(20_001):
            archive.writestr(f"{number}.csv", "")
    whys = {
        "stray.xlsx": "CQ1048576",
        "zeros.npz": "unpacks to more",
        "hollow.h5": "unpacks to more",
        "many.zip": "20,001 files",
    }
    for name, why in whys.items():
        assert why in refusal("inspect", tmp_path / name)


def test_a_frame_that_has_lost_its_unit_is_not_scaled_again(tmp_path):
    np.savez(path := tmp_path / "a.npz", time=SECONDS, merged=WAVE, unit="g")
    site, frame = spanward.init_site(path, tmp_path / "site.yaml"), spanward.read(path)
    rebuilt = pandas.DataFrame(frame.to_numpy(), frame.index, frame.columns)
    assert list(spanward.replay(site, rebuilt)) == list(spanward.replay(site, path))
    assert spanward.read(rebuilt[50:].rename(columns=str.upper)).attrs["units"] == {"MERGED": "m/s2"}
    assert spanward.read(rebuilt / 9.8).attrs["units"] == {"merged": None}


def test_a_remark_or_a_setting_beside_the_samples_is_no_series_and_any_label_that_takes_turns_is(tmp_path):
    wide = pandas.DataFrame({"time": SECONDS, "z": WAVE, "tag": ["quiet"] * 30 + ["train"] * 270, "range": "2g"})
    wide.to_csv(tmp_path / "wide.csv", index=False)
    np.testing.assert_allclose(spanward.read(tmp_path / "wide.csv", unit="m/s2"), WAVE[:, None], atol=1e-6)
    rows = [
        (t + late, name, value, unit)
        for t, value in zip(SECONDS, WAVE, strict=True)
        for late, name, unit in ((0, "up", "g"), (0.002, "side", "mg"))
    ]
    pandas.DataFrame(rows, columns=["time", "signal", "value", "unit"]).to_csv(tmp_path / "long.csv", index=False)
    assert spanward.read(tmp_path / "long.csv").max().to_dict() == pytest.approx(
        {"up": 9.79, "side": 0.00979}, rel=0.01
    )
