"""Memory and disk while the agent watches a bridge for a month of simulated time.

The agent runs in this process under a simulated clock, with a real disk and a real uplink to mosquitto, which is away
for nine days. The nodes' socket and decoder are left out. To save time a packet holds two minutes of samples.

Run from the checkout: python -m benchmarks.soak [--days 30]
"""

import argparse
import logging
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
import psutil

from benchmarks.live_bridge import START_S, write_site
from edge_agent.service.agent import Agent
from edge_agent.site import MB, load_site
from edge_agent.storage.models import ModelStore, model_files
from edge_agent.storage.state_folder import StateFolder
from firmware_bridge.links.mqtt import Delivery
from firmware_bridge.protocols.packets import MessageDecoder, Sweeps
from firmware_bridge.samples import NS_PER_S
from tests.broker import LocalBroker, wait_until
from tests.edge_agent.gateway import SetClock
from trainer.simulation.stream import NODES, Scenario, simulate

DAY_S, LOOP_S = 86400, 7200
STORAGE = {"raw_mb": 200, "messages_mb": 4, "baseline_mb": 20, "alarms_mb": 1}
OVERHEAD_MB = 30  # the reserve, the write-ahead log, the model, and one chapter past the cap


class Nodes(MessageDecoder):
    """Stands in for the nodes' MQTT client and decoder, and plays two hours of trains round and round."""

    connected, connections, problem, warnings = True, 1, None, ()

    def __init__(self, train_s):
        super().__init__()
        takes = simulate(Scenario(LOOP_S, START_S, every_s=train_s))
        self._signals = dict(zip(NODES, np.hsplit(np.concatenate([take.samples for take in takes]), 2), strict=True))

    def as_client(self, *_, on_delivery, **__):
        self._deliver = on_delivery
        return self

    def start(self):
        pass

    stop = start

    def send(self, second, length_s):
        for node in NODES:
            self._deliver(Delivery(node, b"%d %d" % (second, length_s), False, lambda: None))

    def parse(self, payload, topic):
        second, length_s = map(int, payload.split())
        values = self._signals[topic][second % LOOP_S * 64 :][: length_s * 64]
        return [Sweeps(topic, values, (START_S + second) * NS_PER_S, 64.0, celsius=None if second % 60 else 10.0)]


class Soak:
    def __init__(self, folder, stack, train_s, **keys):
        source = {"type": "mqtt", "url": keys["uplink"]["url"], "topic": "nodes/#"}
        site = load_site(write_site(folder, model=None, sources=[source], baseline={"grow": False}, **keys))
        self._folder = StateFolder(site.state_dir)
        stack.enter_context(self._folder.locked())
        # It scores and goes on recording a baseline, so that every cap is reached.
        models = ModelStore(self._folder)
        models.choose(models.add(model_files(folder / "model"), site).id, recording=True)
        self.clock, self._nodes = SetClock(START_S), Nodes(train_s)
        with (
            patch("firmware_bridge.ingest.receiver.Client", self._nodes.as_client),
            patch("firmware_bridge.ingest.intake.decoder_for", lambda _: self._nodes),
        ):
            self.agent = Agent(site, stack, self.clock)
        self.agent.start()

    def run(self, duration_s, packet_s):
        for _ in range(duration_s // packet_s):
            second = round(self.clock.elapsed_s)
            self.clock.elapsed_s += packet_s
            self._nodes.send(second, packet_s)
            self.agent.step()

    @property
    def disk_mb(self):
        return sum(path.stat().st_blocks * 512 for path in self._folder.path.rglob("*")) / MB

    def drain(self):
        wait_until(lambda: self.agent.step() or not self.agent.status().health.backlog, 300)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=int, default=30)
    days = parser.parse_args().days
    logging.disable(logging.WARNING)
    process, outage, disk_mb = psutil.Process(), range(days // 3, days // 3 + days * 3 // 10), []
    print("| Day | Memory, with the simulator | State folder | Messages | Waiting |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        upstream, heard = stack.enter_context(LocalBroker(Path(folder))), set()

        def hear(delivery):
            heard.add(msgspec.json.decode(delivery.payload)["seq"])
            delivery.ack()

        upstream.client(topics=["spanward/bench/result", "spanward/bench/alarm"], on_delivery=hear, persistent=True)
        soak = Soak(Path(folder), stack, train_s=600, uplink=upstream.keys, storage=STORAGE)
        for day in range(days):
            if outage and day == outage.start:
                upstream.stop()
            elif outage and day == outage.stop:
                upstream.start()
                soak.drain()
            for _ in range(24):
                soak.run(3600, 120)
                disk_mb.append(soak.disk_mb)
            status, memory_mb = soak.agent.status(), process.memory_info().rss / MB
            if day < 2 or day % 5 == 4 or day == outage.stop - 1:
                row = day + 1, f"{memory_mb:.1f} MB", f"{disk_mb[-1]:.0f} MB", status.last_seq, status.health.backlog
                print("| {} | {} | {} | {} | {} |".format(*row), flush=True)
        soak.drain()
        status = soak.agent.status()
        with suppress(AssertionError):
            wait_until(lambda: len(heard) == status.last_seq)
    lost, cap_mb = len(set(range(1, status.last_seq + 1)) - heard), sum(STORAGE.values())
    print(f"\nLargest state folder: {max(disk_mb):.0f} MB, with caps of {cap_mb} MB and {OVERHEAD_MB} MB of overhead")
    print(f"Messages that never arrived upstream: {lost} of {status.last_seq}")
    print(f"Counters: {status.health.counters}")
    sys.exit(bool(lost) or max(disk_mb) > cap_mb + OVERHEAD_MB)


if __name__ == "__main__":
    main()
