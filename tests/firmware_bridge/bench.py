"""What the tests of the sensor side share: two nodes, a clock to set, and readers."""

import json
import struct
from dataclasses import replace

import numpy as np

from firmware_bridge.ingest.intake import Intake
from firmware_bridge.ingest.receiver import Receiver
from firmware_bridge.links.inbox import Received
from firmware_bridge.nodes import Node
from firmware_bridge.samples import NS_PER_S, Block, Temperature
from firmware_bridge.sources import MqttSource
from firmware_bridge.timing.clock import Clock
from tests.broker import wait_until

T0_S = 1_704_067_200
T0_NS = T0_S * NS_PER_S
NODES = {
    "north": Node(("north.x", "north.y", "north.z"), address=1234, unit="g"),
    "south": Node(("south.x", "south.y", "south.z")),
}


def vibration(count, seed=0):
    return (np.random.default_rng(seed).normal(0, 0.02, (count, 3)) + np.array([0, 0, 9.81])).astype(np.float32)


def payload(t, count=64, **more):
    return json.dumps({"node": "south", "t": t, "rate_hz": 64, "samples": [[0.1, 0.0, 9.8]] * count} | more).encode()


def runs(blocks):
    """The blocks, joined wherever one starts exactly where the last ended."""
    joined, end_ns = [], None
    for block in sorted(blocks, key=lambda block: block.t_ns):
        if block.t_ns == end_ns:
            joined[-1] = replace(joined[-1], samples=np.concatenate([joined[-1].samples, block.samples]))
        else:
            joined.append(block)
        end_ns = block.end_ns
    return joined


def mqtt_source(**settings):
    """Settings for an intake alone: nothing connects to them."""
    return MqttSource(url="mqtt://127.0.0.1", topic="nodes/#", **settings)


class SetClock(Clock):
    def __init__(self, date_s=T0_S, synced=True):
        self.elapsed_s, self.date_ns, self.synced = 0.0, date_s * NS_PER_S, synced

    def monotonic_ns(self):
        return round((1000 + self.elapsed_s) * NS_PER_S)

    def now_ns(self):
        return self.date_ns + self.monotonic_ns() - 1000 * NS_PER_S

    def synchronised(self):
        return self.synced


class Heard:
    def __init__(self):
        self.events = []

    @property
    def blocks(self):
        return [event for event in self.events if isinstance(event, Block)]

    @property
    def temperatures(self):
        return [event for event in self.events if isinstance(event, Temperature)]


class Bench(Heard):
    """An intake on a clock that the test sets."""

    def __init__(self, source=None, nodes=NODES, clock=None):
        super().__init__()
        self.clock = clock or SetClock()
        self.intake = Intake(source or mqtt_source(), nodes, "m/s2", self.clock)
        self.acknowledged = []

    def arrive(self, data, at_s=None, topic="nodes/south", retained=False):
        self.clock.elapsed_s = self.clock.elapsed_s if at_s is None else at_s
        self._feed([Received(data, self.clock.monotonic_ns(), topic, retained, lambda: self.acknowledged.append(data))])

    def wait(self, seconds):
        self.clock.elapsed_s += seconds
        self._feed([])

    def _feed(self, arrivals):
        batch = self.intake.feed(arrivals)
        self.events += batch.events
        for ack in batch.acks:
            ack()


class Collector(Heard):
    """A real receiver, polled as the service would."""

    def __init__(self, source, nodes=NODES, acknowledges=True, connects=True, **options):
        super().__init__()
        self.receiver = Receiver(source, nodes, "m/s2", site="test", **options)
        self._acknowledges, self._connects = acknowledges, connects

    def __enter__(self):
        self.receiver.start()
        wait_until(lambda: self.poll().connected or not self._connects)
        return self

    def __exit__(self, *_):
        self.receiver.stop()

    def poll(self):
        batch = self.receiver.take()
        self.events += batch.events
        if self._acknowledges:
            self.receiver.ack(batch)
        return self.receiver.health()

    def wait_for(self, samples):
        wait_until(lambda: self.poll() and sum(len(block.samples) for block in self.blocks) >= samples)


def witmotion_frame(x, y, z, celsius=20.0):
    frame = struct.pack("<BB4h", 0x55, 0x51, x, y, z, round(celsius * 100))
    return frame + bytes([sum(frame) % 256])
