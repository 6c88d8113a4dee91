"""One known signal, and the way back from a file to what the pipeline would be given."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from edge_agent.pipeline.settings import Monitoring
from edge_agent.recorded import read_batches
from firmware_bridge.errors import InputError
from firmware_bridge.nodes import Node
from firmware_bridge.recordings.table import ReadOptions
from firmware_bridge.samples import Block

G = 9.80665
START = datetime(2024, 3, 15, 14, 30, tzinfo=UTC)
START_S = 1_710_513_000
RATE_HZ = 50
VALUES = np.random.default_rng(0).normal([0, 1], 0.1, (200, 2)).round(5)
SECONDS = np.arange(len(VALUES)) / RATE_HZ
MOMENTS = [START + timedelta(milliseconds=20 * row) for row in range(len(VALUES))]


def rows(times=None, separator=",", values=VALUES):
    times = [f"{START_S + seconds:.2f}" for seconds in SECONDS] if times is None else times
    return [separator.join([str(t), *(f"{v:.5f}" for v in row)]) for t, row in zip(times, values, strict=True)]


def save(path, *lines, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode(encoding))
    return path


@dataclass
class Heard:
    blocks: list
    temperatures: list

    def of(self, node):
        return Heard([block for block in self.blocks if block.node == node], [])

    @property
    def samples(self):
        return np.concatenate([block.samples for block in self.blocks])

    @property
    def seconds(self):
        return np.concatenate([b.t_ns / 1e9 + np.arange(len(b.samples)) / b.rate_hz for b in self.blocks])

    def assert_is_signal(self, start_s=START_S, gain=1.0, values=VALUES):
        np.testing.assert_allclose(self.samples, values * gain, rtol=1e-6, atol=1e-9)
        np.testing.assert_allclose(self.seconds - start_s, SECONDS, rtol=0, atol=1e-5)


def read(path, nodes=("a", "b"), temperature=None, **options):
    """Reads for a 64 Hz site in m/s2, so any other rate or unit has to come from the file."""
    nodes = nodes if isinstance(nodes, dict) else {"deck": Node(tuple(nodes))}
    site = Monitoring("test", 64, "m/s2", nodes, temperature)
    paths = path if isinstance(path, list) else [path]
    events = [event for batch in read_batches(site, paths, ReadOptions(**options)) for event in batch]
    return Heard([e for e in events if isinstance(e, Block)], [e for e in events if not isinstance(e, Block)])


def refused(path, *arguments, **options):
    with pytest.raises(InputError) as error:
        read(path, *arguments, **options)
    assert "\n" not in str(error.value)
    return str(error.value)


A, B = np.ascontiguousarray(VALUES.T)
TIME = START_S + SECONDS
DATES = np.datetime64("2024-03-15T14:30", "ms") + 20 * np.arange(200)
HALVES = slice(120), slice(120, 200)


def assert_is_two_captures(heard, apart_s, start_s=START_S, gain=G):
    """The signal's HALVES, the second starting this long after the first."""
    np.testing.assert_allclose(heard.samples, VALUES * gain, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(heard.seconds - start_s, np.r_[SECONDS[:120], apart_s + SECONDS[:80]], rtol=0, atol=1e-5)


def assert_damage_gets_one_line(path):
    whole = path.read_bytes()
    for damaged in b"", whole[:150], b"time,a,b\n1,2,3\n" * 50:
        path.write_bytes(damaged)
        place, _, rest = refused(path).partition(": ")
        assert place == str(path)
        assert "; " in rest
