"""CPU time and peak memory of reading six channels and a temperature, at one length and at ten times it.

The reference is numpy loading the same file whole, with no check of its times, and without the times
and the temperature of a CSV. Each read has a process of its own.
"""

import json
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import numpy as np

from edge_agent.pipeline.settings import Monitoring
from edge_agent.recorded import read_batches
from firmware_bridge.nodes import Node

CHANNELS = [f"{node}.{axis}" for node in ("north", "south") for axis in "xyz"]
NODES = {"north": Node(tuple(CHANNELS[:3])), "south": Node(tuple(CHANNELS[3:]))}
SITE = Monitoring("reading", 64, "m/s2", NODES, "temperature")
START_S = 1_704_067_200
NOISE = np.random.default_rng(0).normal(0, 0.05, (1024, 6)).astype(np.float32)


def write_npz(path, rows, capture_rows=None):
    index = np.arange(rows)
    seconds = START_S + index / 64 + (index // capture_rows * 600 if capture_rows else 0)
    channels = {name: np.resize(NOISE[:, at], rows) for at, name in enumerate(CHANNELS)}
    np.savez(path, time=seconds, temperature=np.full(rows, 3.5, np.float32), **channels)


def write_csv(path, rows, dated=False, sparse=False):
    times = START_S + np.arange(rows) / 64
    if dated:
        times = np.datetime_as_string(np.rint(times * 1e6).astype("M8[us]"), timezone="UTC")
    cells = [
        ",".join([*(f"{value:.6f}" for value in row), "" if sparse and at else "3.5"]) for at, row in enumerate(NOISE)
    ]
    with path.open("w") as file:
        file.write(",".join(["time", *CHANNELS, "temperature"]) + "\n")
        file.writelines(f"{t},{row}\n" for t, row in zip(times.tolist(), cycle(cells)))


CASES = {
    "NPZ": (".npz", 500_000, write_npz),
    "NPZ of 20 s captures": (".npz", 500_000, lambda path, rows: write_npz(path, rows, 1280)),
    "CSV": (".csv", 150_000, write_csv),
    "CSV, RFC 3339 times": (".csv", 150_000, lambda path, rows: write_csv(path, rows, dated=True)),
    "CSV, temperature mostly empty": (".csv", 150_000, lambda path, rows: write_csv(path, rows, sparse=True)),
    "CSV, without pyarrow": (".txt", 150_000, write_csv),
}


def measure(path):
    if path.suffix == ".txt":
        sys.modules["pyarrow"] = None  # as in an install without the `formats` extra
    started = time.process_time()
    for _ in read_batches(SITE, [path]):
        pass
    read_s, peak_mb = time.process_time() - started, peak_kb() / 1000
    started = time.process_time()
    if path.suffix == ".npz":
        dict(np.load(path))
    else:
        np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 7))
    print(json.dumps([read_s, time.process_time() - started, peak_mb]))


def peak_kb():
    """`ru_maxrss` would start from the parent's peak."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def main():
    print(f"{'File':32}{'rows':>9}{'CPU s':>8}{'million rows/s':>16}{'times numpy':>13}{'peak MB':>9}")
    for name, (suffix, rows, write) in CASES.items():
        for count in rows, 10 * rows:
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder) / f"recording{suffix}", count)
                read_s, numpy_s, peak_mb = json.loads(subprocess.check_output([sys.executable, __file__, path]))
            print(f"{name:32}{count:9}{read_s:8.2f}{count / read_s / 1e6:16.2f}{read_s / numpy_s:13.1f}{peak_mb:9.0f}")


if __name__ == "__main__":
    measure(Path(sys.argv[1])) if sys.argv[1:] else main()
