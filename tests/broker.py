"""A real broker for tests: mosquitto where it is installed, else the embedded one."""

import getpass
import json
import os
import shutil
import signal
import subprocess
import time
import uuid
from pathlib import Path

import pytest

from firmware_bridge.links.mqtt import Broker, Client
from firmware_bridge.virtual.embedded_broker import EmbeddedBroker, free_port, wait_listening

MOSQUITTO = shutil.which("mosquitto", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"]))
NODES_BROKER_CONFIG = (Path(__file__).parents[1] / "configs/mosquitto-nodes.conf").read_text() + "allow_anonymous true"
needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="needs mosquitto")


def wait_until(condition, timeout_s=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return value


class LocalBroker:
    """`with LocalBroker(tmp_path) as broker`. `config` is more of mosquitto.conf.

    Mosquitto keeps its sessions across `stop()` and `start()`; the embedded broker does not.
    """

    def __init__(self, folder, config="allow_anonymous true\nmax_queued_messages 100000"):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.version = 5 if MOSQUITTO else "3.1.1"
        self.keys = {"url": self.url, "version": self.version}  # for a source or uplink in a site file
        self.settings = Broker(**self.keys)
        self._folder, self._config = folder / f"broker-{self.port}", config
        self._embedded = EmbeddedBroker(self.port)
        self._process = None
        self._clients = []

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        for client in self._clients:
            client.stop()
        self.stop()

    def start(self):
        if not MOSQUITTO:
            return self._embedded.start()
        self._folder.mkdir(parents=True, exist_ok=True)
        config = self._folder / "mosquitto.conf"
        config.write_text(
            f"user {getpass.getuser()}\npersistence true\npersistence_location {self._folder}/\n"
            f"set_tcp_nodelay true\nlistener {self.port} 127.0.0.1\n{self._config}\n"
        )
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen([MOSQUITTO, "-c", config], stdout=log, stderr=log)
        wait_listening(self.port, self._process)

    def stop(self):
        self._embedded.stop()
        if self._process:
            self._process.terminate()
            self._process.wait()
        self._process = None

    def save(self):
        """Returns when mosquitto has written its queues."""
        saved = self._folder / "mosquitto.db"
        saved.unlink(missing_ok=True)
        self._process.send_signal(signal.SIGUSR1)
        wait_until(saved.exists)

    def kill(self):
        self._process.kill()
        self.stop()

    def restart(self):
        self.stop()
        self.start()

    def client(self, **options):
        """A connected client, which is stopped with the broker."""
        client = Client(self.settings, f"test-{uuid.uuid4().hex[:12]}", **options)
        self._clients.append(client)
        client.start()
        assert client.wait_connected(60), client.problem
        return client

    def listen(self, topic):
        """A list that grows by each JSON message on a topic, also across restarts. No wildcard hears a profile."""
        heard = []

        def hear(delivery):
            if topic.endswith("/profile") or not delivery.topic.endswith("/profile"):
                heard.append(json.loads(delivery.payload))
            delivery.ack()

        self.client(topics=[topic], on_delivery=hear, persistent=True)
        return heard
