"""A small site, its signal, and the agent's durable core in this process."""

import json
import math
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import yaml
from scipy.signal import lfilter

from edge_agent.pipeline.settings import Monitoring
from edge_agent.replay import replay
from edge_agent.site import load_site
from edge_agent.storage.durable_pipeline import DurablePipeline
from edge_agent.storage.history import History
from edge_agent.storage.models import ModelStore
from edge_agent.storage.state_folder import StateFolder
from edge_agent.storage.store import Store
from firmware_bridge.samples import NS_PER_S, Block
from firmware_bridge.timing.clock import Clock
from firmware_bridge.virtual.player import MqttNodes
from trainer.baseline.training import train

START_S = 1_714_521_600
WINDOW_S = 10
SITE = {
    "site": "test",
    "rate_hz": 64,
    "unit": "m/s2",
    "nodes": {"north": {"channels": ["north.z"], "address": 1, "unit": "m/s2"}, "south": {"channels": ["south.z"]}},
    "segments": {"mode": "window", "window_s": WINDOW_S},
    "predictor": {"kind": "linear"},
    "alarms": {"peak_m_s2": 5},
}
# A busy computer must not look like nodes that have fallen silent.
TIMING = {"silence_s": 300, "stale_s": 300, "settle_s": 0.2}
UNPLUGGED = {"type": "serial", "port": "unplugged", "protocol": "microstrain"}


class SetClock(Clock):
    def __init__(self, date_s, synchronised=True):
        self.date_s, self.elapsed_s, self._synchronised = date_s, 0.0, synchronised

    def now_ns(self):
        return round(self.date_s * NS_PER_S) + self.monotonic_ns()

    def monotonic_ns(self):
        return round(self.elapsed_s * NS_PER_S) + 1

    def synchronised(self):
        return self._synchronised


def packets(seconds, start_s=START_S, seed=0, strikes_s=()):
    """For each second, a block from each node of a bridge with one mode."""
    rng = np.random.default_rng(seed)
    mode = lfilter([1], [1, -2 * 0.98 * np.cos(2 * np.pi * 9 / 64), 0.98**2], rng.normal(0, 0.01, seconds * 64))
    samples = (9.81 + np.outer(mode, [1, 0.6]) + rng.normal(0, 0.002, (len(mode), 2))).astype(np.float32)
    for second in strikes_s:
        samples[second * 64 + 10] += 8
    return [
        [
            Block(node, (start_s + second) * NS_PER_S, 64.0, samples[second * 64 : (second + 1) * 64, [column]])
            for column, node in enumerate(SITE["nodes"])
        ]
        for second in range(seconds)
    ]


def joined(batches, seconds):
    """The same samples in longer blocks, which cost less."""
    return [
        [
            replace(blocks[0], samples=np.concatenate([block.samples for block in blocks]))
            for blocks in zip(*batches[at : at + seconds], strict=True)
        ]
        for at in range(0, len(batches), seconds)
    ]


def recent(seconds, **options):
    """Whole windows from the start, and an end that is still fresh."""
    return packets(seconds, (int(time.time()) - seconds) // WINDOW_S * WINDOW_S, **options)


@cache
def training(seed=1):
    return train(msgspec.convert(SITE, Monitoring), lambda: joined(packets(300, START_S - 86400, seed), 300))


def write_site(folder, **keys):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "site.yaml").write_text(yaml.safe_dump(SITE | keys, sort_keys=False))
    return folder / "site.yaml"


def mqtt_source(broker):
    return {"type": "mqtt", **broker.keys, "topic": "nodes/#", "accept_played": True}


def stored(site_file, kind=None):
    messages = map(json.loads, History(site_file.parent / "state").messages())
    return [message for message in messages if kind in (None, message["type"])]


def replayed(site_file, batches, model=None):
    return [json.loads(msgspec.json.encode(message)) for message in replay(load_site(site_file), batches, model)]


def assert_same(messages, expected):
    """In all but their numbering, and to rounding."""
    assert [message["id"] for message in messages] == [message["id"] for message in expected]
    for message, other in zip(messages, expected, strict=True):
        assert not differences(message, other), message["id"]


def differences(message, other):
    ours, theirs = _flat(message), _flat(other)
    pairs = {path: (ours.get(path), theirs.get(path)) for path in ours | theirs}
    return {path: pair for path, pair in pairs.items() if not _agree(*pair)}


def _agree(a, b):
    return math.isclose(a, b, rel_tol=1e-4, abs_tol=1e-7) if type(a) is type(b) is float else a == b


def _flat(tree, path=()):
    if not isinstance(tree, dict | list):
        return {} if path[-1] in ("stream", "seq") else {path: tree}
    branches = tree.items() if isinstance(tree, dict) else enumerate(tree)
    return {key: leaf for name, branch in branches for key, leaf in _flat(branch, (*path, name)).items()}


@contextmanager
def monitoring(site_file, model=None):
    """A recovered monitor and its store. Leaving the block is a crash: nothing more is committed."""
    site = load_site(site_file)
    folder = StateFolder(site.state_dir)
    with folder.locked(), ExitStack() as stack:
        store = Store(folder, site)
        stack.callback(store.close)
        monitor = DurablePipeline(site, store, ModelStore(folder), model)
        monitor.recover(lambda: None)
        yield monitor, store


def publish(broker, batches):
    """Returns when the broker has them all."""
    with MqttNodes(broker.settings) as nodes:
        for batch in batches:
            for event in batch:
                nodes.send(event)
