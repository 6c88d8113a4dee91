"""Simulated gateways with a backlog: made-up results of the real size, under the real window and resend limits.

Each has its own connection. They speak just enough MQTT 3.1.1, as 1000 paho clients would cost more than the hubs.
"""

import asyncio
import math
import random
import struct
import time
from collections import deque

import msgspec

from edge_agent.pipeline.messages import ChannelLevels, Mode, Result, Thresholds
from edge_agent.service.uplink import MAX_RESEND_A_MINUTE, MAX_RESEND_A_REQUEST, WINDOW, Resend
from edge_agent.status import GroupStatus, Health, NodeStatus, Status
from firmware_bridge.samples import rfc3339
from spanward.archive.times import DAY_MS, now_ms

RESULTS_A_DAY = 100
THREE_YEARS = 1096 * RESULTS_A_DAY
CONNECT, CONNACK, PUBLISH, PUBACK, SUBSCRIBE = 0x10, 0x20, 0x30, 0x40, 0x82
QOS_1, RETAIN = 0x02, 0x01
NODES = "north", "south"


def _measurements(chance):
    levels = [[round(chance.uniform(0.01, 0.9), 6) for _ in range(3)] for _ in range(6)]
    channels = [f"{node}.{axis}" for node in NODES for axis in "xyz"]
    shifts = {hz: round(chance.gauss(0, 0.2), 4) for hz in (3.86, 4.6, 9.2, 15.4)}
    return {
        "di": round(chance.uniform(1, 4), 5),
        "di_rmse": round(chance.uniform(1, 4), 5),
        "evidence": round(chance.uniform(0.5, 2.5), 5),
        "channels": {name: ChannelLevels(*each) for name, each in zip(channels, levels, strict=True)},
        "modes": tuple(Mode(hz, round(hz * (1 + shift / 100), 5), 0.01234, shift) for hz, shift in shifts.items()),
        "thresholds": Thresholds(4.2, 4.4, 3.0, 4.5),
        "detectable_percent": 0.8,
    }


_chance = random.Random(0)
MEASUREMENTS = [_measurements(_chance) for _ in range(997)]


def result_id(site, seq):
    """Scattered, as real ids are."""
    return f"{(seq + int(site[-4:]) * 10**7) * 0x9E3779B97F4A7C15F39CC061 % 16**24:024x}"


class Gateway(asyncio.Protocol):
    def __init__(self, site, results):
        self.site, self.results, self.resent = site, results, 0
        self._began_ms = now_ms()
        self._backlog = iter(range(1, results + 1))
        self._again = {}  # an ordered set
        self._sent_to = self._in_flight = 0
        self._requests = deque()
        self._allowance, self._allowance_since_s = MAX_RESEND_A_MINUTE, time.monotonic()
        self._unread = b""

    def connection_made(self, transport):
        self.transport = transport
        clean_session, no_keepalive = 2, 0
        hello = _text("MQTT") + struct.pack("!BBH", 4, clean_session, no_keepalive) + _text(self.site)
        transport.write(_packet(CONNECT, hello))

    def data_received(self, data):
        packets, self._unread = _split(self._unread + data)
        for kind, body in packets:
            if kind == CONNACK:
                self.transport.write(_packet(SUBSCRIBE, b"\0\1" + _text(f"spanward/{self.site}/resend") + b"\0"))
                self.send_status()
            elif kind == PUBACK:
                self._in_flight -= 1
            elif kind == PUBLISH:
                self._requests.append(msgspec.json.decode(body[2 + int.from_bytes(body[:2]) :], type=Resend))
        self._answer_requests()
        self._pump()

    def send_status(self):
        self.transport.write(self._publish("status", self.status(self.results - self._sent_to), RETAIN))

    def status(self, backlog):
        now = rfc3339(time.time_ns())
        nodes = dict.fromkeys(NODES, NodeStatus(stale=False, last_sample=now, rate_hz=64.0, battery="good", loss=0.0))
        return Status(
            site=self.site,
            online=True,
            time=now,
            state="normal",
            groups={"all": GroupStatus(state="normal", last_scored=now)},
            last_scored=now,
            stream="s",
            first_seq=1,
            last_seq=self.results,
            health=Health(nodes=nodes, backlog=backlog, disk_free_bytes=10**10),
        )

    def _answer_requests(self):
        if time.monotonic() - self._allowance_since_s >= 60:
            self._allowance, self._allowance_since_s = MAX_RESEND_A_MINUTE, time.monotonic()
        while self._requests and self._allowance > 0:
            request = self._requests.popleft()
            seqs = range(request.first, request.last + 1)[: min(self._allowance, MAX_RESEND_A_REQUEST)]
            self._allowance -= len(seqs)
            self._again |= dict.fromkeys(seq for seq in seqs if seq <= self._sent_to)

    def _pump(self):
        packets = []
        while self._in_flight < WINDOW:
            if seq := next(self._backlog, None):
                self._sent_to = seq
            elif self._again:
                del self._again[seq := next(iter(self._again))]
                self.resent += 1
            else:
                break
            packets.append(self._publish("result", self.result(seq)))
        self.transport.write(b"".join(packets))

    def result(self, seq):
        start_ms = self._began_ms - (self.results - seq + 1) * DAY_MS // RESULTS_A_DAY
        return Result(
            site=self.site,
            group="all",
            id=result_id(self.site, seq),
            stream="s",
            seq=seq,
            start=rfc3339(start_ms * 10**6),
            end=rfc3339((start_ms + 20_000) * 10**6),
            model="5f0c2a9e41d7",
            state="normal",
            temperature=round(9 - 11 * math.cos(start_ms / DAY_MS / 58.13), 2),
            **MEASUREMENTS[seq % len(MEASUREMENTS)],
        )

    def _publish(self, kind, message, flags=0):
        self._in_flight += 1
        packet_id = random.randrange(1, 65536).to_bytes(2)
        return _packet(
            PUBLISH | QOS_1 | flags, _text(f"spanward/{self.site}/{kind}") + packet_id + msgspec.json.encode(message)
        )


def make_fleet(gateways, results):
    """One bridge has three years to deliver, or as much of that as a small run allows."""
    longest = min(THREE_YEARS, results // 9)
    each, extra = divmod(results - longest, gateways - 1)
    backlogs = [longest, *(each + (n < extra) for n in range(gateways - 1))]
    return [Gateway(f"bridge-{n:04}", backlog) for n, backlog in enumerate(backlogs)]


def _text(text):
    return len(text).to_bytes(2) + text.encode()


def _packet(kind, body):
    """For a body under 16 kB."""
    high, low = divmod(len(body), 128)
    return bytes([kind, low | 0x80, high] if high else [kind, low]) + body


def _split(data):
    """Whole packets and the rest. The broker sends a gateway nothing over 127 bytes."""
    packets, at = [], 0
    while at + 2 <= len(data) and (end := at + 2 + data[at + 1]) <= len(data):
        packets.append((data[at], data[at + 2 : end]))
        at = end
    return packets, data[at:]
