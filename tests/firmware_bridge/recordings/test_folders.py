"""Several files as one recording, and the plain form that Spanward writes."""

import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

from edge_agent.pipeline.settings import Monitoring
from edge_agent.recorded import read_batches
from firmware_bridge.errors import InputError
from firmware_bridge.nodes import Node
from firmware_bridge.recordings.plain import write_plain
from tests.firmware_bridge.recordings.signals import SECONDS, START_S, VALUES, read, refused, rows, save

TWO_NODES = {name: Node((f"{name}.a", f"{name}.b")) for name in ("north", "south")}


@pytest.mark.parametrize("name", ["{}.csv", "2024-03-15_{}_acc.txt", "{}/day1.csv"])
def test_one_file_per_node(tmp_path, name):
    save(tmp_path / name.format("North"), "time,a,b", *rows())
    save(tmp_path / name.format("south"), "time,a,b", *rows(values=-VALUES))
    heard = read(tmp_path, TWO_NODES)
    heard.of("north").assert_is_signal()
    heard.of("south").assert_is_signal(gain=-1)


def test_one_file_per_channel(tmp_path):
    for at, name in enumerate("ab"):
        save(tmp_path / f"{name}.csv", f"time,{name}", *rows(values=VALUES[:, at : at + 1]))
    read(tmp_path).assert_is_signal()


def test_files_join_by_their_times_and_may_overlap(tmp_path, caplog):
    save(tmp_path / "a.csv", "time,a,b", *rows()[90:])
    save(tmp_path / "b.csv", "time,a,b", *rows()[:110])
    save(tmp_path / "notes.txt", "Wet and windy")
    save(tmp_path / "._a.csv", "\0")
    read(tmp_path).assert_is_signal()
    assert "notes.txt: holds no rows of numbers" in caplog.text


def test_files_that_disagree_about_one_time_are_refused(tmp_path):
    save(tmp_path / "one.csv", "time,a,b", *rows())
    save(tmp_path / "two.csv", "time,a,b", *rows(values=-VALUES))
    assert "hold different samples of deck at 2024-03-15T14:30:00.000Z" in refused(tmp_path)


def test_files_with_no_date_follow_one_another_in_counting_order(tmp_path):
    for number in 10, 2, 1:
        save(tmp_path / f"train{number}.csv", "time,a,b", *rows(SECONDS, values=VALUES * number))
    heard = read(tmp_path)
    np.testing.assert_allclose(heard.samples, np.vstack([VALUES, VALUES * 2, VALUES * 10]), rtol=1e-6)
    assert (np.diff(heard.seconds) >= 60).sum() == 2


def test_a_file_whose_clock_is_set_part_way_is_not_moved(tmp_path):
    times = SECONDS + START_S * (SECONDS >= 1)
    path = save(tmp_path / "r.csv", "time,a,b", *rows(times))
    np.testing.assert_allclose(read(path).seconds, times, rtol=0, atol=1e-5)
    assert "has no date until 2024-03-15T14:30:01.000Z" in refused(path, start="2024-03-15T14:30:00Z")


def test_what_is_no_recording_is_named(tmp_path):
    assert "there is no such file or folder" in refused(tmp_path / "absent.csv")
    assert "holds no recordings" in refused(tmp_path)
    assert "unpack it first" in refused(save(tmp_path / "r.7z", ""))


@pytest.mark.parametrize("suffix", [".csv", ".npz"])
def test_the_plain_form_reads_back_and_replaces_nothing(tmp_path, suffix):
    path = tmp_path / f"r{suffix}"
    with write_plain(path, ["a", "=b"], "air") as writer:
        writer.write(START_S * 10**9, 50, VALUES[:100], 3.5)
        writer.write((START_S + 2) * 10**9, 50, VALUES[100:])
    heard = read(path, ["a", "=b"], "air", unit="g")
    heard.assert_is_signal()
    assert [reading.celsius for reading in heard.temperatures] == [3.5]
    with pytest.raises(InputError, match="already exists"), write_plain(path, ["a"]):
        pass
    assert list(tmp_path.iterdir()) == [path]


def test_format_1_of_the_plain_form_still_opens(tmp_path):
    stored = Path(__file__).with_name("format1.npz")
    heard = read(stored, temperature="air", unit="g")
    heard.assert_is_signal()
    assert [reading.celsius for reading in heard.temperatures] == [3.5]
    (tmp_path / "later.npz").write_bytes(stored.read_bytes())
    with zipfile.ZipFile(tmp_path / "later.npz", "a") as archive:
        archive.comment = b'{"spanward": 2}'
    assert "has format 2, and this release reads 1; upgrade" in refused(tmp_path / "later.npz")


SITE = Monitoring("test", 64, "m/s2", {"deck": Node(("a",))})


def test_memory_does_not_grow_with_the_length_of_an_npz(tmp_path):
    peaks = []
    for length in 300_000, 1_500_000:
        path = tmp_path / f"{length}.npz"
        np.savez(path, time=START_S + np.arange(length) / 64, a=np.ones(length))
        tracemalloc.start()
        delivered = sum(len(block.samples) for batch in read_batches(SITE, [path]) for block in batch)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert delivered == length
    assert peaks[1] < 1.3 * peaks[0]


def test_a_long_csv_is_delivered_as_it_is_read_and_its_lines_are_counted(tmp_path):
    lines = [f"{START_S + row / 64},{row},{'a long remark ' * 5}" for row in range(90_000)]
    path = save(tmp_path / "r.csv", "time,a,note", "", *lines, f"{START_S + 9999},bad,", lines[-1])
    delivered = []
    with pytest.raises(InputError, match="line 90003: a is 'bad'"):
        for batch in read_batches(SITE, [path]):
            delivered += [block.samples[:, 0] for block in batch]
    values = np.concatenate(delivered)
    assert len(values) > 30_000
    assert (values == np.arange(len(values))).all()
