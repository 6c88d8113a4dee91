"""What surrounds the guest: a bridge with one serial node and one MQTT node, and the broker upstream."""

import json
import socket
import subprocess
import threading
import time
from contextlib import suppress

import numpy as np
import paho.mqtt.client as paho

from firmware_bridge.samples import NS_PER_S
from firmware_bridge.virtual.base_station import BaseStation
from firmware_bridge.virtual.embedded_broker import free_port
from tests.broker import LocalBroker
from tests.edge_agent import gateway
from tests.systemd.guest import UPSTREAM

PASSWORD = "correct horse"


class Nodes(threading.Thread):
    """A second of samples from each node every second, stamped with this computer's time. Nothing is sent twice."""

    def __init__(self, guest):
        super().__init__(daemon=True)
        self._guest, self._cable, self.stopping = guest, None, threading.Event()
        self._radio = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self._radio.reconnect_delay_set(1, 2)
        self._radio.connect_async("127.0.0.1", guest.nodes_port, keepalive=20)

    def plug_in(self):
        self._guest.plug("base")
        cable = socket.socket(socket.AF_UNIX)
        cable.connect(str(self._guest.adapter))
        cable.setblocking(False)
        self._cable = cable

    def unplug(self):
        self._cable.close()
        self._guest.unplug("base")

    def switch_on_mqtt(self):
        self._radio.loop_start()

    def run(self):
        station, start_s = BaseStation(), int(time.time())
        for second, (north, south) in enumerate(gateway.packets(4 * 3600, start_s), start_s + 1):
            if self.stopping.wait(second - time.time()):
                break
            with suppress(OSError, AttributeError):
                self._cable.send(station.frames(1, north.t_ns, 64, north.samples))
                self._cable.recv(1 << 20)  # qemu stands still if what the guest sends is not fetched
            samples = np.round(south.samples.astype(float), 5).tolist()
            payload = {"node": "south", "t": south.t_ns / NS_PER_S, "rate_hz": 64, "samples": samples}
            self._radio.publish("nodes/south", json.dumps(payload), qos=0)
        self._radio.loop_stop()


def upstream_broker(folder):
    """With a second port that asks for TLS. Only the user `gateway` may publish. Returns it and that port."""
    key, certificate, passwords, access = (folder / name for name in ("key.pem", "ca.pem", "passwords", "acl"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=upstream -days 365"
    names = ["-addext", f"subjectAltName=IP:{UPSTREAM}", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    subprocess.run(["mosquitto_passwd", "-c", "-b", passwords, "gateway", PASSWORD], check=True)
    access.write_text("topic read #\nuser gateway\ntopic readwrite #\n")
    port = free_port()
    config = (
        f"allow_anonymous true\npassword_file {passwords}\nacl_file {access}\n"
        f"listener {port} 127.0.0.1\ncertfile {certificate}\nkeyfile {key}"
    )
    return LocalBroker(folder, config), port
