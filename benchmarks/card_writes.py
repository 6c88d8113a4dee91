"""What a gateway with two MQTT nodes writes to its card in a day, at the block layer of an ext4 with default options.

That includes the file system's own journal, which a process's figures in /proc leave out. The nodes send in real time,
and one train crosses, so the default length stands for 100 trains a day. It needs root and mosquitto.

Run from the checkout: python -m benchmarks.card_writes [--seconds 864]
"""

import argparse
import os
import signal
import tempfile
import time
from pathlib import Path

from benchmarks.live_bridge import seconds, write_site
from edge_agent.site import MB
from firmware_bridge.virtual.player import MqttNodes
from spanward.host.queue_saver import USUAL_PAUSE_S
from tests.broker import NODES_BROKER_CONFIG, LocalBroker
from tests.edge_agent.gateway import mqtt_source
from tests.edge_agent.process import Service
from tests.power_cuts import disk
from trainer.simulation.stream import Scenario, simulate

DAY_S, WARM_UP_S, SAVES = 86400, 40, 5


def written_bytes(card):
    """Flushes first, or what waits in memory would count in the wrong interval."""
    disk.run("sync", "--file-system", card)
    device = card.stat().st_dev
    return disk.SECTOR * int(Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat").read_text().split()[6])


def measure(folder, card, duration_s):
    """Bytes a day: the agent's, and the broker's."""
    with LocalBroker(card, NODES_BROKER_CONFIG) as local, LocalBroker(folder) as upstream:
        site_file = write_site(
            folder, sources=[mqtt_source(local)], uplink=upstream.keys, state_dir=str(card / "state")
        )
        with Service(site_file) as agent, MqttNodes(local.settings) as nodes:
            agent.wait_linked()
            start_s = int(time.time())
            scenario = Scenario(2 * (WARM_UP_S + duration_s), start_s, every_s=duration_s)
            for second, packets in enumerate(seconds(simulate(scenario))):
                time.sleep(max(start_s + second + 1 - time.time(), 0))
                if second == WARM_UP_S:
                    before = written_bytes(card)
                if second == WARM_UP_S + duration_s:
                    break
                for packet in packets:
                    nodes.send(packet)
            after = written_bytes(card)
            agent.process.send_signal(signal.SIGSTOP)
            for _ in range(SAVES):
                local.save()
                saved = written_bytes(card)
    return (after - before) * DAY_S / duration_s, (saved - after) / SAVES * DAY_S / USUAL_PAUSE_S


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=864)
    duration_s = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        disk.make_image(folder / "image", megabytes=1024)
        with disk.mounted(folder / "image", folder / "card") as card:
            agent, broker = measure(folder, card, duration_s)
    print(f"| Writer | MB a day |\n|---|---|\n| Agent | {agent / MB:.0f} |\n| Nodes' broker | {broker / MB:.1f} |")


if __name__ == "__main__":
    main()
