"""CPU time from bytes to blocks for 100 tri-axial nodes at 64 Hz, taken ten times a second as the agent does.

The reference is the standard library's JSON parser, and numpy, on the same samples as one-second messages. The last two
rows include the link: another process plays the nodes in real time, through a local broker or a pseudo-terminal.
"""

import json
import logging
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np

from firmware_bridge.ingest.intake import Intake
from firmware_bridge.ingest.receiver import Receiver
from firmware_bridge.links.inbox import Received
from firmware_bridge.nodes import Node
from firmware_bridge.samples import NS_PER_S, Block
from firmware_bridge.sources import MqttSource, SerialSource
from firmware_bridge.timing.clock import Clock
from firmware_bridge.virtual.base_station import BaseStation
from firmware_bridge.virtual.player import play_site
from tests.broker import LocalBroker, wait_until

SECONDS, START_S, TAKES_A_SECOND = 30, 1_704_067_200, 10
LINKED_SECONDS = 10
NODES = {str(address): Node(("x", "y", "z"), address, "g") for address in range(1, 101)}
RANDOM = np.random.default_rng(0)


def samples():
    return RANDOM.normal(0, 0.002, (64, 3)).round(6)


def messages(jitter_s):
    return [
        json.dumps(
            {
                "node": node,
                "t": START_S + second + RANDOM.normal(0, jitter_s),
                "rate_hz": 64,
                "samples": samples().tolist(),
            }
        ).encode()
        for second in range(SECONDS)
        for node in NODES
    ]


def frames(version):
    station = BaseStation(version)
    stamps_ns = [(START_S + second) * NS_PER_S for second in range(SECONDS)]
    return [station.frames(int(node), t_ns, 64, samples()) for t_ns in stamps_ns for node in NODES]


def intake_s(source, pieces):
    intake, step, count = Intake(source, NODES, "g", Clock()), len(NODES) // TAKES_A_SECOND, 0
    began = time.process_time()
    for at in range(0, len(pieces), step):
        batch = intake.feed([Received(piece, time.monotonic_ns()) for piece in pieces[at : at + step]])
        count += sum(len(block.samples) for block in batch.events)
    assert count == len(NODES) * SECONDS * 64
    return time.process_time() - began


def player(**destination):
    """A process in which the nodes take turns through each second."""
    blocks = [
        Block(node, (START_S + second) * NS_PER_S + turn * 64 // len(NODES) * NS_PER_S // 64, 64.0, samples())
        for second in range(LINKED_SECONDS)
        for turn, node in enumerate(NODES)
    ]
    return multiprocessing.get_context("spawn").Process(
        target=play_site, args=([blocks], NODES, "g"), kwargs=destination, daemon=True
    )


def linked_s(source, on_connected=lambda: None):
    """Of all this process's threads."""
    with Receiver(source, NODES, "g", site="bench") as receiver:
        wait_until(lambda: receiver.health().connected)
        on_connected()
        began, deadline, count = time.process_time(), time.monotonic() + 10 * LINKED_SECONDS, 0
        while count < len(NODES) * LINKED_SECONDS * 64:
            assert time.monotonic() < deadline, "samples were lost"
            time.sleep(1 / TAKES_A_SECOND)
            batch = receiver.take()
            count += sum(len(block.samples) for block in batch.events)
            receiver.ack(batch)
        return time.process_time() - began


def through_broker_s():
    with tempfile.TemporaryDirectory() as folder, LocalBroker(Path(folder)) as broker:
        nodes = player(url=broker.url, version=broker.version)
        spent = linked_s(MqttSource(**broker.keys, topic="nodes/#", accept_played=True), nodes.start)
        nodes.join()
    return spent


def through_pty_s():
    ports = multiprocessing.get_context("spawn").Queue()
    nodes = player(port="new", announce=ports.put)
    nodes.start()
    spent = linked_s(SerialSource(protocol="microstrain", port=Path(ports.get(timeout=60))))
    nodes.join()
    return spent


def reference_s(pieces):
    began = time.process_time()
    for piece in pieces:
        np.array(json.loads(piece)["samples"], np.float32)
    return time.process_time() - began


def main():
    logging.disable(logging.WARNING)  # of the pseudo-terminal that closes with its player
    broker = MqttSource(url="mqtt://127.0.0.1", topic="nodes/#")
    base = SerialSource(protocol="microstrain", port=Path("unopened"))
    cases = {
        "json, exact stamps": (broker, messages(0)),
        "json, jittered stamps": (broker, messages(0.01)),
        "MicroStrain LXRS": (base, frames(1)),
        "MicroStrain LXRS+": (base, frames(3)),
    }
    reference = min(reference_s(cases["json, exact stamps"][1]) for _ in range(3))
    shares = {name: min(intake_s(*case) for _ in range(3)) / SECONDS for name, case in cases.items()}
    shares["json, with the broker"] = through_broker_s() / LINKED_SECONDS
    shares["MicroStrain, with the pty"] = through_pty_s() / LINKED_SECONDS
    for name, share in shares.items():
        print(f"{name:26}{share:6.1%} of a core, {share * SECONDS / reference:.1f} times the reference")


if __name__ == "__main__":
    main()
