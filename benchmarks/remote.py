"""Times commands and transfers over a slow link, and alarms while an export is under way. All on loopback.

Run from the checkout: python -m benchmarks.remote [--kbit-s 256] [--delay-ms 100] [--mb 1]
"""

import argparse
import json
import os
import queue
import socket
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from edge_agent.remote.messages import Order
from spanward.archive.reading import Archive
from spanward.archive.schema import open_archive
from spanward.hub.commands import Commander, issued_command
from tests.broker import LocalBroker, wait_until
from tests.edge_agent import gateway
from tests.edge_agent.process import Service
from tests.in_process import spanward
from tests.spanward.hubs import running


class SlowLink:
    """Passes TCP at a rate, after a delay each way. Its buffer has no limit, which is the worst case for an alarm."""

    def __init__(self, port, kbit_s, delay_ms):
        self._port, self._bytes_s, self._delay_s = port, kbit_s * 125, delay_ms / 1000
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url, self.bytes = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}", 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near, far = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
            for source, sink in (near, far), (far, near):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                line = queue.SimpleQueue()
                threading.Thread(target=self._take, args=(source, line), daemon=True).start()
                threading.Thread(target=self._give, args=(line, sink), daemon=True).start()

    def _take(self, source, line):
        free_s = 0.0
        with suppress(OSError):
            while data := source.recv(1460):
                self.bytes += len(data)
                free_s = max(free_s, time.monotonic()) + len(data) / self._bytes_s
                line.put((free_s + self._delay_s, data))

    def _give(self, line, sink):
        with suppress(OSError):
            while True:
                due_s, data = line.get()
                time.sleep(max(due_s - time.monotonic(), 0))
                sink.sendall(data)


def run(stack, kbit_s, delay_ms, mb):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    broker = stack.enter_context(LocalBroker(folder))
    link, alarms = SlowLink(broker.port, kbit_s, delay_ms), broker.listen("spanward/test/alarm")
    remote = {"keys": [spanward("key", "new", "--out", folder / "key").strip()]}
    links = {"sources": [gateway.mqtt_source(broker)], "uplink": broker.keys | {"url": link.url}}
    site_file = gateway.write_site(folder / "site", timing=gateway.TIMING | {"stale_s": 3600}, remote=remote, **links)
    archive = Archive(open_archive(folder / "hub.db", create=True))
    commander = Commander(archive.engine, folder / "key")
    stack.enter_context(running(archive, broker.settings))
    agent = stack.enter_context(Service(site_file))
    agent.wait_linked()
    wait_until(archive.records)
    batches = gateway.recent(720, strikes_s=range(25, 720, 70))
    gateway.publish(broker, batches[:20])
    strikes = iter(range(20, 720, 70))

    def seconds(issue):
        began_s, issued = time.monotonic(), issue()
        wait_until(lambda: time.sleep(0.04) or issued_command(archive.engine, issued.id).state != "queued", 3600)
        return time.monotonic() - began_s

    def alarm_s():
        """From the samples with a strike being published until the broker has passed on the alarm."""
        at, raised = next(strikes), lambda: sum(each["event"] == "raised" for each in alarms)
        before, began_s = raised(), time.monotonic()
        gateway.publish(broker, gateway.joined(batches[at : at + 10], 10))
        wait_until(lambda: raised() > before)
        took_s = time.monotonic() - began_s
        gateway.publish(broker, gateway.joined(batches[at + 10 : at + 70], 10))
        time.sleep(1.5)
        return took_s

    swap = Order("sensor_swap", "benchmark", subject="north")
    figures = {"command_s": statistics.median(seconds(lambda: commander.send("test", swap)) for _ in range(5))}
    figures["alarm_s"] = [round(alarm_s(), 2) for _ in range(5)]
    size = round(mb * 1e6)
    # Random bytes stand in for a segment and for a model, which the gateway refuses once it has it all.
    (agent.folder.baseline / "20000101T000000.000Z-all.npz").write_bytes(os.urandom(size))
    export = Order("export", "benchmark", content="baseline", last_ns=10**18)
    for name, issue in [
        ("export", lambda: commander.send("test", export)),
        ("model", lambda: commander.install_model("test", {"a": os.urandom(size)}, "benchmark", "")),
    ]:
        before = link.bytes
        figures[f"{name}_kbit_s"] = size / 125 / seconds(issue)
        figures[f"{name}_overhead"] = (link.bytes - before) / size - 1
    issued = commander.send("test", export)
    wait_until(lambda: "The hub has" in issued_command(archive.engine, issued.id).detail)
    figures["alarm_during_export_s"] = [round(alarm_s(), 2) for _ in range(5)]
    figures["export_was_still_under_way"] = issued_command(archive.engine, issued.id).state == "queued"
    return figures


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kbit-s", type=float, default=256)
    parser.add_argument("--delay-ms", type=float, default=100, help="each way")
    parser.add_argument("--mb", type=float, default=1)
    with ExitStack() as stack:
        print(json.dumps(run(stack, **vars(parser.parse_args())), indent=2))
