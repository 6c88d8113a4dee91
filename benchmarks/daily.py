"""What a day costs a gateway: bytes written to its disk, and bytes on its uplink with TLS and the TCP/IP headers.

Two nodes send a packet a second, about 100 trains cross a day, and the settings are the defaults. The agent and its
MQTT keep-alive run on a simulated clock, in a network namespace whose loopback carries nothing but the uplink.

Run from the checkout: python -m benchmarks.daily [--hours 6]
"""

import argparse
import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import psutil

from benchmarks.soak import DAY_S, Soak
from edge_agent.site import MB
from tests.broker import LocalBroker, wait_until

TRAIN_S = 800  # nine in the simulator's two hours
DISK_TARGET_MB, UPLINK_TARGET_MB = 250, 1.5
DELAYED_ACK_S = 0.06  # so that TCP's acknowledgements travel alone, as they do at the true pace
SIOCSIFFLAGS, SIOCSIFMTU, IFF_UP, ETHERNET_BYTES = 0x8914, 0x8922, 1, 14


def raise_loopback():
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFMTU, struct.pack("16si20x", b"lo", 1400))
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", IFF_UP))


def uplink_bytes():
    """In both directions, as IP packets."""
    counters = psutil.net_io_counters(pernic=True)["lo"]
    return counters.bytes_sent - ETHERNET_BYTES * counters.packets_sent


def tls_broker(folder):
    """Both ends show the same certificate."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=bench", "-keyout", key]
    subprocess.run(
        [*new, "-out", certificate, "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    files = f"cafile {certificate}\ncertfile {certificate}\nkeyfile {key}"
    broker = LocalBroker(folder, f"{files}\nrequire_certificate true\nuse_identity_as_username true")
    files = {"ca_file": str(certificate), "cert_file": str(certificate), "key_file": str(key)}
    return broker, {"url": f"mqtts://127.0.0.1:{broker.port}", **files}


def measure(folder, stack, duration_s):
    broker, uplink = tls_broker(folder)
    stack.enter_context(broker)
    began_s, elapsed_s = time.monotonic(), [0.0]
    stack.enter_context(patch("paho.mqtt.client.time_func", lambda: began_s + elapsed_s[0]))
    soak = Soak(folder, stack, TRAIN_S, uplink=uplink)
    client = soak.agent._uplink._client
    wait_until(lambda: client.connected)
    connecting_bytes = uplink_bytes()
    soak.run(3600, 120)  # past the start, when the reserve is written
    disk_before, uplink_before = psutil.Process().io_counters().write_bytes, uplink_bytes()
    results_before, seen_bytes = soak.agent.status().last_seq, uplink_before
    for _ in range(duration_s // 10):
        soak.run(10, 1)
        elapsed_s[0] += 10
        connection = client._connection
        connection.wake()
        wait_until(lambda link=connection: not (link._woken or link._sent or link._paho._ping_t))
        if uplink_bytes() != seen_bytes:
            time.sleep(DELAYED_ACK_S)
            seen_bytes = uplink_bytes()
    status, scale = soak.agent.status(), DAY_S / duration_s
    assert (client.connections, status.health.backlog) == (1, 0)
    disk_mb = (psutil.Process().io_counters().write_bytes - disk_before) * scale / MB
    return (
        disk_mb,
        (seen_bytes - uplink_before) * scale / MB,
        connecting_bytes,
        (status.last_seq - results_before) * scale,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--hours", type=int, default=6)
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.in_namespace:
        own_network = ["unshare", "--map-current-user", "--keep-caps", "--net"]
        os.execvp("unshare", [*own_network, sys.executable, "-m", __spec__.name, "--in-namespace", *sys.argv[1:]])
    raise_loopback()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        disk_mb, uplink_mb, connecting_bytes, messages = measure(Path(folder), stack, options.hours * 3600)
    print(f"| A day of two nodes, with {messages:.0f} results | Measured | Target |\n|---|---|---|")
    print(
        f"| Written to disk, for {DAY_S * 64 * 6 * 4 / MB:.0f} MB of samples | {disk_mb:.0f} MB | {DISK_TARGET_MB} MB |"
    )
    print(f"| On the uplink | {uplink_mb:.2f} MB | {UPLINK_TARGET_MB} MB |")
    print(f"| Each new connection | {connecting_bytes / 1000:.0f} kB | |")
    sys.exit(not 0 < disk_mb <= DISK_TARGET_MB or uplink_mb > UPLINK_TARGET_MB)


if __name__ == "__main__":
    main()
