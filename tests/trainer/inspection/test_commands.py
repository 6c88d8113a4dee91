"""`inspect` and `init`, and the way from an export to a report."""

import json
import shlex
import zipfile
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.signal import lfilter

from edge_agent.site import load_site
from spanward.cli import main as cli
from tests.firmware_bridge.recordings.signals import SECONDS, START_S, VALUES, G, read, rows, save
from tests.in_process import refusal, spanward


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ringing(seconds, rate_hz=100, seed=0):
    """Two channels of a deck with modes at 4 and 11 Hz."""
    random = np.random.default_rng(seed)
    modes = []
    for frequency_hz in 4, 11:
        pole = np.exp(2 * np.pi * frequency_hz * (1j - 0.02) / rate_hz)
        modes.append(lfilter([1e-3], np.poly([pole, pole.conjugate()]).real, random.normal(size=seconds * rate_hz)))
    return np.transpose(modes) @ [[1, 0.7], [1, -1]] + random.normal(0, 1e-4, (seconds * rate_hz, 2))


def export(path, values, heading="time,a (g),b (g)"):
    return save(Path(path), heading, *rows([f"{START_S + row / 100:.2f}" for row in range(len(values))], values=values))


def init(*arguments):
    spanward("init", *arguments)
    return load_site(Path("site.yaml"))


def test_inspect_says_what_it_understood():
    lines = [f"{line},3.5,87" for line in rows()]
    save(Path("r.csv"), "time,a (g),b (g),air (°C),battery (%)", *lines[:100], *lines[150:])
    facts, kept = json.loads(spanward("inspect", "r.csv", "--json")), VALUES[np.r_[:100, 150:200], 1]
    assert (facts["channels"], facts["rate_hz"], facts["samples"]) == (["a", "b", "air", "battery"], 50, 150)
    assert (facts["start"], facts["temperature"], facts["units"]["a"]) == ("2024-03-15T14:30:00.000Z", "air", "g")
    assert facts["gaps"] == [{"start": "2024-03-15T14:30:02.000Z", "seconds": 1}]
    levels = {"mean": kept.mean(), "rms": kept.std(), "peak": abs(kept - kept.mean()).max(), "missing": 0}
    assert facts["nodes"]["logger"]["channels"]["b"] == pytest.approx(levels, rel=1e-4)
    words = spanward("inspect", "r.csv")
    assert "150 samples at 50 Hz, 1 gap" in words
    assert "Other columns: battery" in words


def test_the_plot_shows_passages_and_modes_and_replaces_nothing():
    values = np.random.default_rng(0).normal(0, 1e-3, (6000, 2))
    values[3000:3500] += np.sin(2 * np.pi * 7.5 * np.arange(500) / 100)[:, None] * np.hanning(500)[:, None] * 0.1
    export("r.csv", values, "time,$a$ (g),<b> (g)")
    spanward("inspect", "r.csv", "--plot", "r.svg")
    drawn = Path("r.svg").read_text("utf-8")
    assert "r.csv: 1 passage, shaded" in drawn
    assert "<!-- 7.5 -->" in drawn
    assert "<b>" not in drawn
    assert "r.svg: already exists" in refusal("inspect", "r.csv", "--plot", "r.svg")


def test_the_commands_that_init_prints_lead_to_a_report():
    times = [f"03/04/2024 14:30:{row / 100:05.2f}" for row in range(6000)]
    lines = [line.replace(".", ",") for line in rows(times, ";", ringing(60) * 1000)]
    save(Path("Pont d'Arc.csv"), "Logger 7", "", "Zeit;Nord Z [mg];Süd Z [mg]", *lines)
    assert "--dates day-first" in refusal("init", "Pont d'Arc.csv")
    done = CliRunner().invoke(cli.spanward, ["init", "Pont d'Arc.csv", "--dates", "day-first"])
    assert "Note: the times name no zone" in done.stderr
    for line in done.stderr.partition("Next:\n")[2].splitlines():
        command, _, output = line.partition(" > ")
        printed = spanward(*shlex.split(command)[1:])
        if output:
            Path(output).write_text(printed)
    results = [m for m in map(json.loads, Path("results.jsonl").read_text().splitlines()) if m["type"] == "result"]
    assert sum(result["di_rmse"] is not None for result in results) >= 14
    assert results[0]["start"].startswith("2024-04-03T14:30:00")
    assert "pont-d-arc" in Path("report.html").read_text("utf-8")


def test_init_names_nodes_after_their_files():
    for seed, name in enumerate(["north", "south"]):
        export(f"logs/{name}_2024.csv", ringing(5, seed=seed), "time,x (g),z (g)")
    site = init("logs")
    assert {name: node.names for name, node in site.nodes.items()} == {
        "north": ("north.x", "north.z"),
        "south": ("south.x", "south.z"),
    }
    np.testing.assert_allclose(read(Path("logs"), site.nodes).of("south").samples, ringing(5, seed=1) * G, atol=1e-4)
    assert "site.yaml: already exists" in refusal("init", "logs")


def test_init_takes_a_file_for_each_train_as_captures():
    Path("trains").mkdir()
    for number in range(16):
        np.savez(f"trains/{number}.npz", fs=100, unit="g", acc=ringing(4, seed=number))
    site = init("trains", "--site", "viaduct")
    assert (site.site, site.segments.mode, site.unit, site.channels) == ("viaduct", "capture", "g", ("acc.1", "acc.2"))


def test_init_keeps_only_accelerations_and_says_what_it_left():
    values = np.column_stack([ringing(5), np.zeros(500), np.arange(500), np.full(500, 3.5)])
    lines = [line + ",lorry" * (at == 77) for at, line in enumerate(rows(np.arange(500) / 100, values=values))]
    save(Path("r.csv"), "time,x,y,z,record,temp,note", *lines)
    site, text = init("r.csv", "--unit", "g"), Path("site.yaml").read_text("utf-8")
    assert (site.channels, site.temperature) == (("x", "y"), "temp")
    assert "# Left out: 'z'" in text
    assert "# Not taken for accelerations: record, note" in text


def test_init_splits_a_wide_logger_into_groups():
    np.savez("r.npz", fs=64, unit="g", acc=np.random.default_rng(0).normal(size=(100, 60)))
    site = init("r.npz")
    assert [len(site.group_channels(group)) for group in site.groups] == [48, 12]


@pytest.mark.parametrize(
    ("heading", "step_s", "message"),
    [
        ("time,temperature,temp 2", 0.02, "holds no acceleration, only temperature"),
        ("time,a (mm),b (mm)", 0.02, "holds no acceleration (a is in mm)"),
        ("time (s),a (g),b (g)", 20, "has 0.05 samples a second, too few for vibration"),
    ],
)
def test_init_refuses_what_is_no_vibration(heading, step_s, message):
    save(Path("r.csv"), heading, *rows(np.arange(20) * step_s, values=VALUES[:20]))
    assert message in refusal("init", "r.csv")
    assert not Path("site.yaml").exists()


def test_a_number_that_marks_a_missing_value_is_pointed_out():
    save(Path("r.csv"), "time,a (g),b (g)", *rows(values=np.where(VALUES[9, 1] == VALUES, -9999, VALUES)))
    assert "which no bridge does" in spanward("inspect", "r.csv")


def test_a_unit_over_one_axis_does_not_hide_the_others():
    export("r.csv", ringing(5), "time,acc x (g),acc z")
    assert "states no unit for acc z; give --unit" in refusal("init", "r.csv")


@pytest.mark.parametrize(("size", "unit"), [(1, "g"), (G, "m/s2"), (1000, None), (0, None)])
def test_only_gravity_can_stand_in_for_a_unit(size, unit):
    values = np.column_stack([ringing(5), ringing(5, seed=1)[:, 0] + size])
    export("r.csv", values, "time,x,y,z")
    if unit:
        assert init("r.csv").unit == unit
    else:
        assert "states no unit for x, y, z; give --unit" in refusal("init", "r.csv")


def test_init_asks_for_the_sensitivity_of_a_file_in_volts():
    export("r.csv", ringing(5), "time,a (V),b (V)")
    assert "give the sensitivity as --scale and --unit" in refusal("init", "r.csv")
    assert "--scale needs --unit" in refusal("init", "r.csv", "--scale", 10)
    site = init("r.csv", "--scale", 10, "--unit", "g")
    assert site.nodes["logger"].calibration(site.unit)[0] == pytest.approx([10 * G] * 2)


def test_odd_names_stay_text_in_the_site_file_and_on_the_terminal():
    save(Path("r.csv"), 'time;no (g);"*b: [1], #2 (g)";\x1b[2Jwind (m/s)', *(f"{row};1" for row in rows(SECONDS, ";")))
    assert init("r.csv").channels == ("no", "*b: [1], #2")
    assert "\x1b" not in Path("site.yaml").read_text("utf-8")


@pytest.mark.parametrize("command", [["train", "--out", "model"], ["replay"]], ids=["train", "replay"])
def test_a_wrong_setting_or_recording_gets_one_line(command):
    site = "site: b\nrate_hz: 64\nunit: g\nnodes: {deck: {channels: [a, b]}}\n"
    save(Path("good.yaml"), site)
    save(Path("bad.yaml"), site + "filter: {cutoff_hz: 40}")
    save(Path("r.csv"), "time,a,b", *rows()[:9], f"{START_S + 0.18},O.5,1", *rows()[10:])
    assert refusal(*command, "bad.yaml", "r.csv") == (
        "Error: bad.yaml, line 5: filter.cutoff_hz is 40; at 64 Hz it must be above 0 and below 32"
    )
    assert refusal(*command, "good.yaml", "r.csv") == (
        "Error: r.csv, line 11: a is 'O.5', which is not a number; mend it or leave the cell empty"
    )


@pytest.mark.parametrize("heading", ["time,tilt x,tilt y", "time,tilt x (mg),tilt y (mg)", "time,x (mrad),y (mrad)"])
def test_a_slow_file_beside_a_fast_one_is_left_out_by_name(heading):
    export("fast.csv", ringing(5), "time,a,b")
    save(Path("slow.csv"), heading, *rows(START_S + 600 * np.arange(200)))
    assert init("fast.csv", "slow.csv", "--unit", "g").channels == ("a", "b")
    assert "in slow.csv: sampled too slowly for vibration" in spanward("inspect", "fast.csv", "slow.csv")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("step_s", [1, 600])
def test_a_thermometer_has_no_passages(step_s):
    celsius = 10 + np.random.default_rng(0).standard_t(1, (2000, 1)).clip(-9, 9)
    save(Path("r.csv"), "time,air (°C)", *rows(START_S + step_s * np.arange(2000), values=celsius))
    facts = json.loads(spanward("inspect", "r.csv", "--json", "--plot"))
    assert (facts["temperature"], facts["samples"], facts["passages"], facts["faults"]) == ("air", 2000, [], [])


def test_the_file_that_lacks_a_unit_is_the_one_named():
    save(Path("air.csv"), "time,air (°C)", *rows(values=VALUES[:, :1]))
    export("deck.csv", ringing(5), "time,a,b")
    assert "deck.csv: states no unit for a, b" in refusal("init", "air.csv", "deck.csv")


def test_init_finds_the_accelerometer_in_a_phone_s_whole_export():
    def sensor(heading, cells, every=1):
        lines = (f"{START_S * 10**9 + 10**7 * row},{row / 100},{cells(row)}" for row in range(0, 500, every))
        return "\n".join([f"time,seconds_elapsed,{heading}", *lines])

    values = np.column_stack([ringing(5), ringing(5, seed=1)[:, 0]])
    with zipfile.ZipFile("Old bridge.zip", "w") as archive:
        for name in "Accelerometer", "AccelerometerUncalibrated", "Gravity", "Gyroscope", "Magnetometer":
            archive.writestr(f"{name}.csv", sensor("z,y,x", lambda row: ",".join(map(str, values[row]))))
        archive.writestr("Location.csv", sensor("speed,longitude,latitude", lambda _: "-1,18.07,59.33", 100))
        archive.writestr("Annotation.csv", sensor("text,millisecond_press_duration", lambda _: "lorry,80", 499))
        archive.writestr("Battery.csv", sensor("batteryLevel,batteryState", lambda _: "0.8,unplugged", 500))
        archive.writestr("Network.csv", sensor("type,isConnected", lambda _: "cellular,true", 250))
    site = init("Old bridge.zip")
    assert site.channels == ("Accelerometer.z", "Accelerometer.y", "Accelerometer.x")
    np.testing.assert_allclose(read(Path("Old bridge.zip"), site.nodes).samples, values, rtol=1e-6)
