"""Kills the agent again and again while trains cross, and compares what arrives upstream with an undisturbed replay.

Besides the kills, the nodes' broker restarts, the upstream broker goes away, and the disk fills. The disk is a small
tmpfs in a mount namespace of this run's own, so it needs `unshare` and mosquitto.

Run from the checkout: python -m benchmarks.chaos [--kills 200] [--seed 0]
"""

import argparse
import json
import logging
import os
import random
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import islice
from pathlib import Path

from benchmarks.live_bridge import START_S, seconds, write_site
from edge_agent.admin.control import NotRunning, Request, ask
from edge_agent.site import load_site
from edge_agent.storage.model_folder import load_model
from firmware_bridge.samples import rfc3339
from firmware_bridge.virtual.player import MqttNodes
from tests.broker import LocalBroker, wait_until
from tests.edge_agent.gateway import differences, mqtt_source, replayed
from tests.edge_agent.process import Service
from trainer.simulation.stream import Damage, Scenario, simulate

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]
LIFE_S, SPEED = 47, 100  # samples sent in each life of the agent: against a train a minute, kills fall in every phase
# Of every ten lives. The outage and the full disk overlap, so some kills meet both.
RESTART, OUTAGE, FULL = 1, {3, 4, 5, 6}, {5, 6, 7}
STARTING, CATCHING_UP = {9}, {2, 7}  # in the other lives the agent is abreast of the nodes when the kill is timed
REFUSAL = "the store cannot be written"


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


class Filler:
    """Another program that takes every byte of the disk, also those that the agent frees."""

    def __init__(self, path):
        self._path, self._stopping = path, threading.Event()
        fill(path)
        self._thread = threading.Thread(target=self._refill, daemon=True)
        self._thread.start()

    def stop(self):
        self._stopping.set()
        self._thread.join()
        self._path.unlink()

    def _refill(self):
        while not self._stopping.wait(0.005):
            fill(self._path)


class Chaos:
    def __init__(self, folder, stack, seed):
        self.done, self._random = Counter(), random.Random(seed)
        self._disk, self._filler, self._outage = folder / "disk", None, False
        self._disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=96m", "none", self._disk], check=True)
        stack.callback(subprocess.run, ["umount", "--lazy", self._disk])
        self._local, self._upstream = (stack.enter_context(LocalBroker(folder)) for _ in range(2))
        self.heard = self._upstream.listen("spanward/bench/+")
        self.site_file = write_site(
            folder,
            sources=[mqtt_source(self._local)],
            uplink=self._upstream.keys,
            state_dir="disk/state",
            storage={"keep_free_mb": 5},
            # The nodes must not seem to fall silent just because this computer is busy.
            timing={"silence_s": 300, "settle_s": 0.1},
        )
        self.agent = stack.enter_context(Service(self.site_file))
        self.agent.wait_linked()

    def live(self, life, packets):
        """One life of the agent, which ends at a random moment while the nodes send."""
        turn, half = life % 10, len(packets) // 2
        self._calm_down(turn)
        if turn in OUTAGE and not self._outage:
            self._upstream.stop()
            self._outage = True
            self.done["Uplink outages"] += 1
        if life:
            self.agent.launch()
        if turn not in STARTING:
            self._await(lambda: f"{self._local.url} is connected" in self.agent.said)
        if turn not in STARTING | CATCHING_UP:
            self.send(packets[:1])
            reached = rfc3339(packets[0][-1].end_ns)
            self._await(lambda: self._last_sample() == reached)
            packets = packets[1:]
        if turn == min(FULL):
            self._fill_disk(packets[:half])
            packets = packets[half:]
        if turn == RESTART:
            self.send(packets[:half])
            self._local.restart()
            self.done["Restarts of the nodes' broker"] += 1
            packets = packets[half:]
        killer = threading.Timer(self._random.uniform(0, len(packets) / SPEED), self.agent.kill)
        killer.start()
        self.send(packets)
        killer.join()
        if self._filler and self.agent.process.poll() == 1:
            self.done["Starts that the full disk prevented"] += 1
        else:
            assert self.agent.process.poll() == -signal.SIGKILL, self.agent.log.read_text()[-2000:]
            self.done["Kills"] += 1

    def finish(self):
        """The last start follows a clean stop, and finds the disk full but for the agent's own reserve."""
        self._calm_down(None)
        self.agent.start()
        self.agent.stop()
        fill(self._disk / "filler")
        self.agent.start()

    def send(self, packets):
        with MqttNodes(self._local.settings) as nodes:
            for second in packets:
                for event in second:
                    nodes.send(event)
                time.sleep(1 / SPEED)

    def _await(self, condition):
        wait_until(lambda: self.agent.process.poll() is not None or condition(), 200)

    def _last_sample(self):
        with suppress(NotRunning):
            return json.loads(ask(self.agent.folder, Request("status")))["health"]["nodes"]["south"]["last_sample"]

    def _fill_disk(self, packets):
        # The write-ahead log has room of its own, which would outlast so short a spell.
        with closing(sqlite3.connect(self.agent.folder.store, timeout=60)) as store:
            store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self._filler = Filler(self._disk / "filler")
        self.done["Spells of a full disk"] += 1
        self.send(packets)
        wait_until(lambda: REFUSAL in self.agent.said)

    def _calm_down(self, turn):
        if self._outage and turn not in OUTAGE:
            self._upstream.start()
            self._outage = False
        if self._filler and turn not in FULL:
            self._filler.stop()
            self._filler = None


def run(folder, kills, seed):
    # Room for the lives that a full disk prevents.
    duration_s = 2 * kills * LIFE_S
    stream = seconds(simulate(Scenario(duration_s, START_S, damage=Damage(0.6, duration_s * 0.2), seed=seed)))
    packets = []
    with ExitStack() as stack:
        chaos = Chaos(folder, stack, seed)
        while chaos.done["Kills"] < kills:
            packets += islice(stream, LIFE_S)
            chaos.live(len(packets) // LIFE_S - 1, packets[-LIFE_S:])
        # To the end of a minute, when the bridge is at rest.
        rest = list(islice(stream, 60 - len(packets) % 60))
        chaos.send(rest)
        chaos.finish()
        site = load_site(chaos.site_file)
        expected = {m["id"]: m for m in replayed(chaos.site_file, packets + rest, load_model(site.model, site))}
        with suppress(AssertionError):
            wait_until(lambda: expected.keys() <= {message.get("id") for message in chaos.heard}, 120)
        last_seq = chaos.agent.wait_for(lambda status: not status["health"]["backlog"])["last_seq"]
        refusals = chaos.agent.log.read_text().count(REFUSAL)
    heard = [message for message in chaos.heard if message["type"] in ("result", "alarm")]
    # An alarm that left while the disk was full has no number, and comes again with one.
    early, heard = [m for m in heard if not m["seq"]], [m for m in heard if m["seq"]]
    first = {message["id"]: message for message in reversed(heard)}
    kinds = Counter(message["type"] for message in expected.values())
    wrong = {
        "Lost": len(expected.keys() - first.keys()),
        "Not in the replay": len(first.keys() - expected.keys()),
        "Differing from the replay": sum(bool(differences(first[n], expected[n])) for n in first.keys() & expected),
        "Repeats that differ from the first copy": sum(message != first[message["id"]] for message in heard)
        + sum(bool(differences(message, first.get(message["id"], {}))) for message in early),
        "Holes or doubles in `seq`": len({m["seq"] for m in heard} ^ set(range(1, last_seq + 1)))
        + abs(last_seq - len(first)),
    }
    return wrong, {
        **chaos.done,
        "Times that the disk began to refuse commits": refusals,
        "Results in the replay": kinds["result"],
        "Alarm messages in the replay": kinds["alarm"],
        "Repeats under the same id": len(heard) - len(first),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.in_namespace:
        os.execvp("unshare", [*OWN_MOUNTS, sys.executable, "-m", __spec__.name, "--in-namespace", *sys.argv[1:]])
    # The nodes and the listener would report every outage.
    logging.getLogger("firmware_bridge").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        wrong, facts = run(Path(folder), options.kills, options.seed)
    print("| Chaos | Count |\n|---|---|")
    for name, count in (facts | wrong).items():
        print(f"| {name} | {count} |")
    sys.exit(any(wrong.values()))


if __name__ == "__main__":
    main()
