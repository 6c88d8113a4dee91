import json
import subprocess
import sys

import numpy as np
import pytest

from firmware_bridge.nodes import Node
from firmware_bridge.protocols.aspp import Framer, to_base, to_host
from firmware_bridge.protocols.beacon import Beacon
from firmware_bridge.protocols.microstrain import MicroStrain
from firmware_bridge.protocols.packets import Diagnostic, Sweeps
from firmware_bridge.samples import GRAVITY_M_S2, NS_PER_S
from firmware_bridge.sources import TcpSource
from firmware_bridge.virtual.base_station import BaseStation
from firmware_bridge.virtual.virtual_port import VirtualPort
from tests.command import spanward
from tests.firmware_bridge.bench import T0_NS, T0_S, Bench, SetClock, vibration

EXAMPLE = bytes.fromhex("aa071a04d21a 00076b2200646553f1001dcd6500 3f000000be8000003f800000 d8cc 073d")
OUR_NAMES = {
    "resetCounter": "resets",
    "totalDroppedPackets": "packets_dropped",
    "totalReTx": "packets_resent",
    "badSweepCount": "bad_sweeps",
    "runtime_activeRun": "sampling_s",
    "secsSinceLastSync": "since_sync_s",
    "internalTemp": "celsius",
    "memoryFull": "memory_used_percent",
}


@pytest.fixture(scope="module")
def vendor(shared):
    return json.loads((shared / "protocols/vectors-public.json").read_text())


def decode(stream, step):
    decoder = MicroStrain()
    return [packet for at in range(0, len(stream), step) for packet in decoder.feed(stream[at : at + step])]


def bench(**settings):
    nodes = {"north": Node(("x", "y", "z"), 1234, **settings.pop("node", {"unit": "g"}))}
    return Bench(TcpSource(protocol="microstrain", host="127.0.0.1", **settings), nodes, SetClock(1_700_000_000))


@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_every_vector_decodes_as_the_vendor_library_does(vendor, step):
    assert len(vendor["vectors"]) == 100
    for vector in vendor["vectors"]:
        packets = [packet for packet in decode(bytes.fromhex(vector["hex"]), step) if isinstance(packet, Sweeps)]
        if "silently drops" in vector.get("note", ""):
            assert [packet.t_ns // NS_PER_S // 31_557_600 + 1970 for packet in packets] in ([2099], [2100])
            continue
        expected = [sweep for sweep in vector["sweeps"] if sweep["kind"] != "diagnostic"]
        if "emit A once" in vector.get("note", ""):
            expected = expected[:4]
        rows = [(packet, index) for packet in packets for index in range(len(packet.values))]
        assert len(rows) == len(expected), vector["id"]
        for (packet, index), sweep in zip(rows, expected, strict=True):
            t_ns = packet.t_ns and packet.t_ns + int(index * NS_PER_S / packet.rate_hz)
            got = packet.address, t_ns, (packet.counter + index) % 65536, packet.rate_hz, packet.rssi_dbm
            assert got == tuple(sweep[key] for key in ("node", "t_ns", "tick", "rate_hz", "base_rssi")), vector["id"]
            assert packet.counts != sweep["calibrated"], vector["id"]
            values = dict(zip([f"ch{n}" for n in packet.numbers], packet.values[index].tolist(), strict=True))
            assert values == pytest.approx(sweep["values"], rel=0 if packet.counts else 1e-6, nan_ok=True), vector["id"]


def test_diagnostics_and_discoveries_match_the_vendor_library(vendor):
    checked = 0
    for vector in vendor["vectors"]:
        reports = [packet for packet in decode(bytes.fromhex(vector["hex"]), 1) if isinstance(packet, Diagnostic)]
        expected = [sweep for sweep in vector["sweeps"] if sweep["kind"] == "diagnostic"]
        for report, theirs in zip(reports, expected + vector.get("discoveries", []), strict=True):
            checked += 1
            assert (report.address, report.rssi_dbm) == (theirs["node"], theirs["base_rssi"])
            if "serial" in theirs:
                assert all(report.items[key] == theirs[key] for key in ("model", "serial", "radio_channel"))
                continue
            values = {name.removeprefix("diagnostic_"): value for name, value in theirs["values"].items()}
            assert report.items["battery"] == ["good", "low", "critical"][values["lowBatteryFlag"]]
            assert report.items["state"] == {2: "sampling", 3: "beacon lost"}[values["state"]]
            for name in values.keys() & OUR_NAMES:
                assert report.items[OUR_NAMES[name]] == pytest.approx(values[name])
    assert checked >= 6


def test_commands_are_the_bytes_that_the_vendor_library_sends(vendor):
    commands = {"ping base": "0001", "enable beacon at 1700000000": "beac6553f100", "beacon status": "bead"}
    exchanges = [exchange for exchange in vendor["commands"] if exchange["command"] in commands]
    assert len(exchanges) == 6
    for exchange in exchanges:
        version = 1 if exchange["protocol"] == "LXRS" else 3
        assert to_base(version, bytes.fromhex(commands[exchange["command"]])).hex() == exchange["host_sends"]


def test_a_packet_becomes_a_block_in_si():
    heard = bench()
    heard.arrive(EXAMPLE)
    (block,) = heard.blocks
    assert (block.node, block.t_ns, block.rate_hz, block.boot) == ("north", 1_700_000_000_500_000_000, 64, None)
    np.testing.assert_allclose(block.samples, np.array([[0.5, -0.25, 1]]) * GRAVITY_M_S2, rtol=1e-7)
    assert heard.intake.nodes["north"].rssi_dbm == -52


def test_counts_need_a_scale():
    counts = to_host(1, 0x1A, 1234, bytes.fromhex("00076b2300646553f10000000000 080008000c00"))
    refusing, scaling = bench(), bench(node={"unit": "g", "scale": 1 / 1024, "offset": -2})
    refusing.arrive(counts)
    scaling.arrive(counts)
    assert not refusing.blocks
    assert "it sends counts; give it a `scale`" in refusing.intake.complaints[0]
    np.testing.assert_allclose(scaling.blocks[0].samples, [[0, 0, GRAVITY_M_S2]], rtol=1e-7)


def test_more_channels_than_listed_are_never_guessed_at():
    frame = BaseStation().frames(1234, 1_700_000_000 * NS_PER_S, 64, np.array([[1.0, 2, 3, 21.5]]))
    refusing, choosing = bench(), bench(node={"unit": "m/s2", "wire": (3, 1, 2)})
    thermometer = bench(temperature_node="north", temperature_channel=4)
    for heard in refusing, choosing, thermometer:
        heard.arrive(frame)
    assert not refusing.events
    assert "it sends channels [1, 2, 3, 4], but the site file has 3" in refusing.intake.complaints[0]
    assert choosing.blocks[0].samples.tolist() == [[3, 1, 2]]
    assert (thermometer.temperatures[0].celsius, thermometer.blocks[0].samples.shape) == (21.5, (1, 3))


def test_a_diagnostic_packet_reaches_the_health_of_its_node():
    heard = bench()
    heard.arrive(to_host(3, 0x11, 1234, bytes.fromhex("003c0000 020003 020302")))
    health = heard.intake.nodes["north"]
    assert (health.battery, health.heard_s_ago) == ("critical", None)
    assert "lost the beacon" in health.problem


@pytest.mark.parametrize("version", [1, 3])
@pytest.mark.parametrize("synced", [True, False])
def test_the_beacon_is_started_once_on_the_second_and_only_with_a_right_clock(version, synced):
    clock, station, sent, reply = SetClock(synced=synced), BaseStation(version), [], b""
    clock.elapsed_s = 0.3
    beacon = Beacon(clock, sleep=lambda seconds: setattr(clock, "elapsed_s", clock.elapsed_s + seconds))
    while clock.elapsed_s < 100:
        command = beacon.step(reply)
        sent += [(frame, clock.now_ns()) for frame in Framer(from_host=True).feed(command)]
        reply = station.answer(command)
        clock.elapsed_s += 0.125
    starts = [(frame.version, t_ns) for frame, t_ns in sent if frame.payload[:2] == b"\xbe\xac"]
    assert starts == [(version, T0_NS + NS_PER_S)] * synced
    assert station.beacon_s == (T0_S + 1 if synced else None)
    assert (beacon.problem is None) == synced


def test_a_deaf_base_station_is_asked_a_few_times_and_reported():
    clock, commands = SetClock(), []
    beacon = Beacon(clock)
    for step in range(100):
        clock.elapsed_s = step / 4
        commands += filter(None, [beacon.step(b"")])
    assert len(commands) == 6
    assert "does not answer" in beacon.problem


VENDOR_READER = """
import json, sys, time, mscl
base = mscl.BaseStation(mscl.Connection.Serial(sys.argv[1], 921600))
print(json.dumps([base.ping(), base.enableBeacon(1700000000).seconds(), base.beaconStatus().enabled()]), flush=True)
sweeps, deadline = [], time.monotonic() + 60
while len(sweeps) < 64 and time.monotonic() < deadline:
    for sweep in base.getData(100):
        sweeps.append([sweep.nodeAddress(), sweep.timestamp().nanoseconds(), [p.as_float() for p in sweep.data()]])
print(json.dumps(sweeps))
"""


@pytest.mark.parametrize("version", [1, 3])
def test_the_vendor_library_takes_the_virtual_base_station_for_a_real_one(version):
    pytest.importorskip("mscl")
    station, values, t_ns = BaseStation(version), vibration(64), 1_700_000_000 * NS_PER_S
    with (
        VirtualPort(None, 921_600, station.answer) as port,
        subprocess.Popen([sys.executable, "-c", VENDOR_READER, port.path], stdout=subprocess.PIPE) as reader,
    ):
        assert json.loads(reader.stdout.readline()) == [True, 1_700_000_000, True]
        port.write(station.frames(1234, t_ns, 64, values))
        sweeps = json.loads(reader.stdout.readline())
    assert sweeps == [[1234, t_ns + index * 15_625_000, row] for index, row in enumerate(values.tolist())]


def test_decode_prints_a_sweep_a_line_and_flags_a_wrong_clock(tmp_path):
    unset = BaseStation().frames(7, 5 * NS_PER_S, 4096, np.array([[1.0], [2.0], [np.nan]]))
    (tmp_path / "capture.bin").write_bytes(b"junk" + EXAMPLE + EXAMPLE + unset)
    first, *others = map(json.loads, spanward("decode", "--protocol", "microstrain", tmp_path / "capture.bin").split())
    assert (first["node"], first["t_ns"], "clock" in first) == (1234, 1_700_000_000_500_000_000, False)
    assert first["values"] == {"ch1": 0.5, "ch2": -0.25, "ch3": 1.0}
    assert [(line["t_ns"], line["values"]["ch1"], line["clock"]) for line in others] == [
        (5_000_000_000, 1, "implausible"),
        (5_000_244_140, 2, "implausible"),
        (5_000_488_281, None, "implausible"),
    ]
