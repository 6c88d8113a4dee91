"""A broker for the demo and for machines without mosquitto: MQTT 3.1.1, anonymous, in memory, on loopback only."""

import asyncio
import logging
import socket
import subprocess
import sys
import time

from amqtt.broker import Broker as Amqtt

from firmware_bridge.links.broker import Broker

LOOPBACK = "127.0.0.1"


class EmbeddedBroker:
    """Runs as a child process, which ends when its parent does."""

    def __init__(self, port: int | None = None) -> None:
        self.port = port or free_port()
        self.settings = Broker(url=f"mqtt://{LOOPBACK}:{self.port}", version="3.1.1")
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "EmbeddedBroker":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        command = [sys.executable, "-m", __name__, str(self.port)]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
        wait_listening(self.port, self._process)

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
        self._process = None


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def wait_listening(port: int, server: subprocess.Popen[bytes], timeout_s: float = 60) -> None:
    deadline = time.monotonic() + timeout_s
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
        time.sleep(0.02)
    server.kill()
    raise OSError(f"the broker did not start on {LOOPBACK}:{port}")


async def _serve(port: int) -> None:
    listener = {"type": "tcp", "bind": f"{LOOPBACK}:{port}"}
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    await Amqtt({"listeners": {"default": listener}, "plugins": plugins}).start()
    await asyncio.to_thread(sys.stdin.buffer.read)


if __name__ == "__main__":
    # amqtt logs a traceback for every client that leaves.
    logging.disable()
    asyncio.run(_serve(int(sys.argv[1])))
