"""Archives and workbooks, as apps export them and people save them."""

import gc
import gzip
import io
import sys
import tempfile
import zipfile
from datetime import timedelta

import numpy as np
import openpyxl
import pytest

from firmware_bridge.nodes import Node
from firmware_bridge.recordings import containers
from tests.firmware_bridge.recordings.signals import (
    MOMENTS,
    SECONDS,
    START_S,
    TIME,
    VALUES,
    A,
    B,
    assert_is_two_captures,
    read,
    refused,
    rows,
    save,
)

TWO_NODES = {name: Node((f"{name}.a", f"{name}.b")) for name in ("north", "south")}
CLEAN = "\n".join(["time,a,b", *rows()]).encode()


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def in_memory(write, *arguments, **named):
    write(data := io.BytesIO(), *arguments, **named)
    return data.getvalue()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, lines in sheets.items():
        sheet = book.create_sheet(name.replace("_", " "))
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for line in lines:
            sheet.append(line)
    book.save(path)
    return path


def table(times=TIME, values=VALUES):
    return [["time", "a", "b"], *([t, *row] for t, row in zip(times, values.tolist(), strict=True))]


@pytest.mark.parametrize(
    "members",
    [
        {"export/r.csv": CLEAN, "__MACOSX/export/._r.csv": b"\0", "photo.jpg": b"\xff", "notes.txt": "Wet"},
        {"r.csv": CLEAN.decode().encode("utf-16")},
        {"state/baseline/r.csv": CLEAN, "state/store.sqlite": b"", "state/alarms/r.csv": CLEAN.replace(b",0.", b",9.")},
        {"r.xlsx": in_memory(workbook, deck=table()), "r.txt": "Notes on the workbook", "r.jsonl.gz": b""},
        {"r.csv.gz": gzip.compress(CLEAN)},
        {"r.zip": in_memory(zipped, {"r.csv": CLEAN})},
        {"r.npz": in_memory(np.savez, time=TIME, a=A, b=B)},
        {"../../r.xlsx": in_memory(workbook, deck=table())},
    ],
    ids=lambda members: next(iter(members)),
)
def test_zip(tmp_path, members):
    read(zipped(tmp_path / "export.zip", members)).assert_is_signal()


def test_gzip_in_several_members_and_cut_short(tmp_path):
    (path := tmp_path / "r.csv.gz").write_bytes(gzip.compress(CLEAN[:999]) + gzip.compress(CLEAN[999:]))
    read(tmp_path).assert_is_signal()
    path.write_bytes(path.read_bytes()[:-99])
    assert "if it is cut short" in refused(path)


def test_a_mistake_is_named_by_archive_member_and_line(tmp_path):
    path = zipped(tmp_path / "export.zip", {"day/r.csv": CLEAN.replace(b"0.98679", b"0.9867x")})
    assert refused(path).startswith(f"{path}/day/r.csv, line 2: b is '0.9867x'")


@pytest.mark.parametrize("name", ["r.zip", "r.csv.gz", "understated.csv.gz", "r.xlsx"])
def test_an_archive_that_unpacks_too_far_is_refused(tmp_path, name, monkeypatch):
    monkeypatch.setattr(containers, "FREE_BYTES", 10**6)
    data, path = CLEAN + b"\n" * 10**7, tmp_path / name
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(data, 9) + gzip.compress(b"\n") * (name != "r.csv.gz"))
    else:
        zipped(path, {"r.csv": data})
    assert refused(path).startswith(f"{path}: unpacks to more than 1 MB plus 100 times its size")


def test_an_archive_beside_what_was_unpacked_from_it_is_not_read_twice(tmp_path):
    save(tmp_path / "export/r.csv", "time,a,b", *rows(SECONDS))
    zipped(tmp_path / "export.zip", {"r.csv": (tmp_path / "export/r.csv").read_bytes()})
    workbook(tmp_path / "export/r.xlsx", deck=table(SECONDS))
    read(tmp_path).assert_is_signal(0)


def test_a_plain_install_passes_over_a_workbook_beside_its_recordings(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    workbook(tmp_path / "notes.xlsx", deck=table())
    with pytest.raises(ModuleNotFoundError):
        read(tmp_path)
    read(save(tmp_path / "r.csv", CLEAN.decode()).parent).assert_is_signal()
    assert "notes.xlsx: is read only with the 'formats' extra" in caplog.text


def test_sensor_logger_export(tmp_path):
    times = [f"{START_S * 10**9 + 20_000_000 * row},{row / 50}" for row in range(200)]
    data = "\n".join(["time,seconds_elapsed,y,x", *rows(times)])
    members = {"Accelerometer.csv": data, "Gyroscope.csv": data, "Annotation.csv": ""}
    members["Metadata.csv"] = "version,device name,recording epoch time,recording time,platform,sampleRateMs\n"
    members["Metadata.csv"] += f"3,Pixel 7,{START_S}000,2024-03-15_14-30-00,android,20|20"
    path = zipped(tmp_path / "Old bridge.zip", members)
    read(path, ["Accelerometer.y", "Accelerometer.x"], unit="g").assert_is_signal()


@pytest.mark.parametrize("form", ["zip", "folder", "workbook"])
def test_phyphox_is_dated_by_its_events_and_a_pause_is_a_gap(tmp_path, form):
    data = [["Time (s)", "a (m/s^2)", "b (m/s^2)"], *table(SECONDS)[1:]]
    events = [["event", "experiment time", "system time", "system time text"], ["START", 0, START_S, "2024"]]
    events += [["PAUSE", 2.4, START_S + 2.4, "2024"], ["START", 2.4, START_S + 90.5, "2024"], ["PAUSE", 4, 0, "2024"]]
    sheets = {"Raw Data.csv": data, "meta/time.csv": events, "meta/device.csv": [["version", 1.1]] * 5}
    texts = {name: "\n".join(";".join(map(str, row)).replace(".", ",") for row in sheets[name]) for name in sheets}
    if form == "workbook":
        workbook(tmp_path / "r.xlsx", Raw_Data=data, Metadata_Time=events)
    elif form == "zip":
        zipped(tmp_path / "r.zip", texts)
    else:
        [save(tmp_path / name, text) for name, text in texts.items()]
    assert_is_two_captures(read(tmp_path), 90.5, gain=1)


NAIVE = [moment.replace(tzinfo=None) for moment in MOMENTS]
SHEETS = {
    "seconds": table(),
    "dates": table(NAIVE),
    "day numbers": table(25_569 + TIME / 86_400),
    "date and time": [
        ["date", "time", "a", "b"],
        *([m.date(), m.time(), *v] for m, v in zip(NAIVE, VALUES, strict=True)),
    ],
    "title, margin and total": [
        [None, "Old bridge"],
        [],
        *([None, *row] for row in table()),
        [],
        [None, "Mean", 0.1, 1],
    ],
    "numbers as text": [[str(cell).replace(".", ",") for cell in row] for row in table()],
    "heading on two lines": [["time\n(s)", "a\n(m/s²)", "b\n(m/s²)"], *table()[1:]],
}


@pytest.mark.parametrize("layout", SHEETS)
def test_every_workbook_reads_as_the_clean_one(tmp_path, layout):
    summary = [["mode", "Hz"], *([number, 4.5 * number] for number in range(1, 6))]
    path = workbook(
        tmp_path / "r.xlsx",
        notes=[["Wet"]],
        empty=[],
        summary=summary,
        deck=SHEETS[layout],
        hidden=table(values=-VALUES),
    )
    read(path).assert_is_signal()


def test_a_sheet_too_large_for_memory_is_refused_before_it_is_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(containers, "MAX_SHEET_BYTES", 15_000)
    assert "divide it among several sheets" in refused(workbook(tmp_path / "r.xlsx", data=table()))


def test_durations_in_a_workbook(tmp_path):
    read(workbook(tmp_path / "r.xlsx", deck=table([timedelta(seconds=s) for s in SECONDS]))).assert_is_signal(0)


def test_a_sheet_for_each_node(tmp_path):
    heard = read(workbook(tmp_path / "r.xlsx", North=table(), South=table(values=-VALUES)), TWO_NODES)
    heard.of("north").assert_is_signal()
    heard.of("south").assert_is_signal(gain=-1)


def test_a_workbook_still_names_its_node_by_its_folder(tmp_path):
    for name, sign in ("north", 1), ("south", -1):
        (tmp_path / name).mkdir()
        workbook(tmp_path / name / "day1.xlsx", Sheet1=table(values=sign * VALUES))
    read(tmp_path, TWO_NODES).of("south").assert_is_signal(gain=-1)


def test_a_mistake_is_named_by_sheet_and_row(tmp_path):
    lines = [[], [], *table()]
    lines[50][1] = "#DIV/0!"
    assert "r.xlsx/deck, line 51: a is '#DIV/0!'" in refused(workbook(tmp_path / "r.xlsx", deck=lines))
    assert "r.xlsx/deck: found no time" in refused(workbook(tmp_path / "r.xlsx", deck=[row[1:] for row in table()]))
    assert "if it is cut short" in refused(zipped(tmp_path / "r.xlsx", {"r.csv": CLEAN}))


def test_text_under_the_name_of_a_workbook(tmp_path):
    read(save(tmp_path / "r.xls", "time\ta\tb", *rows(separator="\t"))).assert_is_signal()


def test_nothing_is_left_in_the_temporary_folder(tmp_path, monkeypatch):
    path = zipped(tmp_path / "r.zip", {"r.xlsx": in_memory(workbook, deck=table())})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    read(path)
    containers._archive.cache_clear()
    gc.collect()
    assert list(tmp_path.iterdir()) == [path]
