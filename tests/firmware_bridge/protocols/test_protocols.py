import json
import struct
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.nodes import Node
from firmware_bridge.protocols import MESSAGES, PROTOCOLS, STREAMS
from firmware_bridge.protocols.aspp import to_host
from firmware_bridge.protocols.json_payload import Payload
from firmware_bridge.protocols.lines import TextLines
from firmware_bridge.protocols.packets import MAX_PAYLOAD_BYTES, Sweeps
from firmware_bridge.protocols.witmotion import WitMotion, WitMotionBle
from firmware_bridge.samples import NS_PER_S, Temperature
from firmware_bridge.sources import Lines, TcpSource, decoder_for
from firmware_bridge.virtual.base_station import BaseStation
from spanward.cli.commands import decode
from tests.firmware_bridge.bench import NODES, T0_NS, T0_S, Bench, SetClock, mqtt_source, payload, runs, witmotion_frame

AXIS = "cpsens/daq/module/1/acc/raw"
METADATA = json.dumps({"Data": {"Type": "float", "Unit": "m/s^2"}, "Analysis chain": [{"Sampling": 256}]}).encode()
# By protocol, the bytes of sweep number n.
SWEEP = {
    "microstrain": lambda n: BaseStation(1 + n % 2 * 2).frames(1234, T0_NS + n * 15_625_000, 64, np.full((1, 3), n)),
    "witmotion": lambda n: witmotion_frame(n, n, n),
    "witmotion-ble": lambda n: b"\x55\x61" + struct.pack("<9h", *[n] * 9),
    "lines": lambda n: b"%d,%d,%d\r\n" % (n, n, n),
    "json": lambda n: payload(T0_S + n / 64, samples=[[n] * 3]) + b"\n",
}


def stream_source(protocol):
    return TcpSource(protocol=protocol, host="127.0.0.1", node="north", full_scale_g=32768)


def rows(decoder, stream, step=1):
    packets = [packet for at in range(0, len(stream), step) for packet in decoder.feed(stream[at : at + step])]
    return [row for packet in packets + decoder.finish() for row in packet.values.tolist()]


def test_the_json_payload_of_the_manual():
    heard = Bench()
    heard.arrive(payload(1704067200.0, samples=[[0.1, 0.0, 9.8], [0.1, None, 9.8]], temperature=3.5))
    heard.arrive(payload(None, node=1234, t_ns=T0_NS + 1, samples=[[0, 0, 1000]], unit="mg", battery="low", rssi=-71))
    south, north = heard.blocks
    assert (south.node, south.t_ns, north.node, north.t_ns) == ("south", T0_NS, "north", T0_NS + 1)
    np.testing.assert_allclose(south.samples, [[0.1, 0, 9.8], [0.1, np.nan, 9.8]], rtol=1e-7)
    np.testing.assert_allclose(north.samples, [[0, 0, 9.80665]], rtol=1e-7)
    assert heard.temperatures == [Temperature(T0_NS, 3.5)]
    assert (heard.intake.nodes["north"].battery, heard.intake.nodes["north"].rssi_dbm) == ("low", -71)


@pytest.mark.parametrize(
    ("message", "told"),
    [
        (b"", "truncated"),
        (b"\xff\xfe", "malformed"),
        (b"[1, 2]", "Expected `object`"),
        (payload(T0_S, samples=[[1, 2, 3], [1, 2]]), "differ in length"),
        (payload(T0_S, samples=[[1, 2]]), "it sends channels [1, 2], but the site file has 3"),
        (payload(T0_S, samples=[[]]), "it sends channels []"),
        (payload(T0_S * 1000), "send seconds since 1970"),
        (payload(None), "set clock: gateway"),
        (payload(T0_S, rate_hz=None), "states no rate"),
        (payload(T0_S, rate_hz=0), "its rate is 0 Hz"),
        (payload(T0_S, rate_hz=1e6), "it must be from 8 to 20000"),
        (payload(T0_S, 30_000, rate_hz=8), "send at most 3600 s"),
        (payload(T0_S, unit="V"), "its unit is 'V'"),
        (payload(T0_S, extra=json.loads("[" * 16 + "]" * 16)), "nests more than 16"),
        (b'{"a":' * 100_000, "nests more than 16"),
        (b" " * (MAX_PAYLOAD_BYTES + 1), "send at most 1048576"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_message_is_counted_explained_acknowledged_and_skipped(message, told):
    heard = Bench()
    heard.arrive(message)
    heard.arrive(payload(T0_S))
    assert [len(block.samples) for block in heard.blocks] == [64]
    assert (heard.intake.counters["malformed"], len(heard.acknowledged)) == (1, 2)
    assert told in heard.intake.complaints[0]


def test_strangers_are_named_but_not_remembered():
    heard = Bench()
    for number in range(50):
        heard.arrive(payload(T0_S, 1, node=f"n{number}"))
    assert (heard.events, heard.intake.nodes, heard.intake.counters["unknown_node"]) == ([], {}, 50)
    assert [text.split(";")[0] for text in heard.intake.complaints] == ["heard the unknown node 'n49'"]


def test_temperature_on_its_own_topic():
    heard = Bench(mqtt_source(protocol="temperature"))
    heard.arrive(b"30", retained=True)
    heard.arrive(b"-4\n", at_s=2)
    heard.arrive(b'{"temperature": 5.5, "t": 1704060000}', retained=True)
    assert heard.events == [Temperature(T0_NS + 2 * NS_PER_S, -4), Temperature(1_704_060_000 * NS_PER_S, 5.5)]


def test_one_node_can_be_made_the_thermometer():
    heard = Bench(mqtt_source(temperature_node="north"))
    heard.arrive(payload(T0_S, temperature=40))
    heard.arrive(payload(T0_S, node="north", temperature=4))
    assert heard.temperatures == [Temperature(T0_NS, 4)]


def test_a_real_witmotion_capture(shared):
    capture = (shared / "protocols/captures/witmotion-jy901b.bin").read_bytes()
    whole = rows(WitMotion(), capture, len(capture))
    assert (len(whole), whole[0]) == (6, [0.10888671875, 0.04052734375, 1.00732421875])
    assert rows(WitMotion(), capture) == whole
    assert WitMotion().feed(capture[:22])[0].chip_celsius == 38.71


def test_witmotion_frames_of_another_length_never_lock():
    assert rows(WitMotionBle(), (b"\x55\x61" + bytes(26)) * 20) == []


@pytest.mark.parametrize(
    ("line", "layout", "expected"),
    [
        (b"0.12,-0.05,9.81", Lines(), [0.12, -0.05, 9.81]),
        (b"AccelX:0.12,AccelY:-0.05,AccelZ:9.81, GyroX:0.00", Lines(), [0.12, -0.05, 9.81, 0]),
        (b"Acceleration X: 0.12, Y: -0.05, Z: 9.81 m/s^2\r\nRotation X: 1", Lines("Acc"), [0.12, -0.05, 9.81]),
        (b"Time: 8 ms, Accelerations: X: 0.01 g, Y: 0.00 g, Z: 1.00 g", Lines(time_column=1), [0.01, 0, 1]),
        ("a1=1e-3\ta2=.5 a3=+2 m/s²".encode(), Lines(), [0.001, 0.5, 2]),
        (b"nan ovf 3", Lines(), [np.nan, np.nan, 3]),
    ],
)
def test_the_lines_that_sketches_print(line, layout, expected):
    stream = b"\r\n".join([b".81", line, b"rst:0x1 (POWERON_RESET)", line])
    np.testing.assert_array_equal(rows(TextLines(layout), stream), [expected] * 2)


def test_decimal_commas_are_never_read_as_twice_the_numbers():
    decoder = TextLines(Lines(), midstream=False)
    assert decoder.feed(b"0,100;-0,052;9,811\n12\t0,1\t9,8\n") == []
    assert (decoder.counters["malformed"], "decimal commas" in decoder.complaint) == (2, True)
    assert decoder.feed(b"1,2,3;4,5,6;\n")[0].values.tolist() == [[1, 2, 3, 4, 5, 6]]


def test_a_real_cpsens_capture_waits_unacknowledged_for_its_metadata(shared):
    def messages(name):
        lines = (shared / f"protocols/captures/cpsens-{name}.jsonl").read_text().splitlines()
        return [bytes(json.loads(line)["payload"]) for line in lines]

    heard = Bench(mqtt_source(protocol="cpsens"), {"deck": Node(("z",), AXIS)}, SetClock(1_763_724_569))
    first, *others = messages("data-excerpt")
    heard.arrive(first, topic=f"{AXIS}/data")
    heard.wait(11)
    assert heard.acknowledged == heard.events == []
    heard.arrive(messages("metadata")[0], topic=f"{AXIS}/metadata")
    for message in others:
        heard.arrive(message, topic=f"{AXIS}/data")
    (run,) = runs(heard.blocks)
    assert (run.t_ns, run.rate_hz, run.samples.shape) == (1_763_724_597_875_000_000, 256, (64, 1))
    assert (run.samples[0, 0], len(heard.acknowledged)) == (-0.005332511384040117, 5)


def test_cpsens_data_that_is_never_described_is_given_up_aloud():
    heard = Bench(mqtt_source(protocol="cpsens"))
    heard.arrive(bytes(92), topic=f"{AXIS}/data")
    heard.wait(16)
    assert (len(heard.acknowledged), heard.intake.counters["undescribed"]) == (1, 1)
    assert "subscribe to its metadata topic" in heard.intake.complaints[0]


def test_a_real_openeew_capture_gets_its_true_rate(shared):
    lines = (shared / "protocols/captures/openeew-mx-006-2018-02-16.jsonl").read_bytes().splitlines()
    heard = Bench(mqtt_source(protocol="openeew"), {"006": Node(("x", "y", "z"))})
    for line in lines:
        heard.arrive(line)
    assert max(np.abs(block.samples).max() for block in heard.blocks) == pytest.approx(1.35943)
    assert all(before.end_ns == after.t_ns for before, after in pairwise(heard.blocks[1:]))
    assert [block.rate_hz for block in heard.blocks[30:]] == pytest.approx([30.06] * 252, abs=0.01)
    last = heard.blocks[-1]
    assert last.end_ns / NS_PER_S - 1 / last.rate_hz == pytest.approx(json.loads(lines[-1])["device_t"], abs=0.003)


def test_the_openeew_firmwares_agree():
    trace, heard = {"x": [1, 2], "y": [3, 4], "z": [5, 6]}, []
    for form in trace | {"sr": 31.25}, {"sr": 31.25, "traces": trace}, {"traces": [trace]}:
        bench = Bench(mqtt_source(protocol="openeew"))
        bench.arrive(json.dumps({"device_id": "south", "device_t": T0_S} | form).encode())
        heard += bench.blocks
    assert [(block.t_ns, block.rate_hz) for block in heard] == [(T0_NS - 32_000_000, 31.25)] * 3
    np.testing.assert_allclose([block.samples for block in heard], [[[0.01, 0.03, 0.05], [0.02, 0.04, 0.06]]] * 3)


HEADERS = [b"\xaa\x07\x1a\x04\xd2\xff", b"\xac\x08\x1a\0\0\0\1\x03\xff", b"\xab\x08", b"\x55\x51", b"\x55\x61", b"{["]
GARBAGE = st.lists(st.binary(max_size=40) | st.sampled_from(HEADERS), max_size=20).map(b"".join)


@pytest.mark.parametrize("protocol", STREAMS)
@given(garbage=GARBAGE, cut=st.integers(0, 10), step=st.integers(1, 200))
def test_a_stream_is_found_again_after_garbage(protocol, garbage, cut, step):
    before, after = (b"".join(map(SWEEP[protocol], numbers)) for numbers in (range(6), range(6, 18)))
    got = rows(decoder_for(stream_source(protocol)), before[: len(before) - cut] + garbage + after, step)
    assert got[-8:] == [[n] * 3 for n in range(10, 18)]


@pytest.mark.parametrize("protocol", STREAMS)
@pytest.mark.parametrize("filler", [b"1", b"".join(HEADERS) + bytes(400)], ids=["digits", "headers"])
def test_endless_garbage_takes_bounded_memory(protocol, filler):
    decoder, chunk = decoder_for(stream_source(protocol)), filler * (2**16 // len(filler))
    tracemalloc.start()
    for _ in range(40):
        decoder.feed(chunk)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < (1.3 * MAX_PAYLOAD_BYTES if protocol == "json" else 200_000)


@pytest.mark.parametrize("name", [name for name, protocol in PROTOCOLS.items() if protocol.encode])
def test_what_is_encoded_is_decoded(name):
    values, decoder = np.arange(12.0).reshape(4, 3) / 8, decoder_for(stream_source(name))
    [back] = decoder.feed(PROTOCOLS[name].encode(Sweeps(1234, values, T0_NS, 64))) + decoder.finish()
    assert (back.address, back.t_ns, back.rate_hz, back.values.tolist()) == (1234, T0_NS, 64, values.tolist())


def test_every_protocol_of_a_byte_stream_can_be_decoded_from_a_file():
    assert set(STREAMS) <= set(decode.PROTOCOLS) <= set(PROTOCOLS)


def test_a_fault_in_a_decoder_costs_one_message(monkeypatch):
    heard = Bench()
    with monkeypatch.context() as patch:
        patch.setattr("firmware_bridge.protocols.json_payload.stamp_ns", lambda *_: 1 / 0)
        heard.arrive(payload(T0_S))
    heard.arrive(payload(T0_S + 1))
    assert (len(heard.blocks), len(heard.acknowledged), heard.intake.counters["decoder_faults"]) == (1, 2, 1)


def assert_sound(heard):
    assert "decoder_faults" not in heard.intake.counters, heard.intake.complaints
    for block in heard.blocks:
        assert block.samples.dtype == np.float32 and not np.isinf(block.samples).any()
        assert block.samples.shape[1] == 3 and 0.05 < block.rate_hz < 40_000 and abs(block.t_ns) < 2**62


@given(st.randoms(use_true_random=False).map(lambda source: np.random.default_rng(source.getrandbits(32))))
def test_any_payload_in_a_sound_microstrain_frame_is_survived(random):
    heard = Bench(stream_source("microstrain"), {"north": Node(("x", "y", "z"), 1234, "g", scale=1)})
    for _ in range(40):
        body = bytearray(bytes.fromhex("00076b2200646553f1001dcd6500") + random.bytes(random.choice([0, 5, 12, 36])))
        body[random.integers(14)] = random.integers(256)
        kind = random.choice([0x1A, 0x1A, 0x1A, 0x0A, 0x09, 0x04, 0x14, 0x1D, 0x11, 0x1C, 0x10, 0x15])
        heard.arrive(to_host(int(random.integers(1, 4)), kind, 1234, bytes(body[: random.choice([1, 99, 99])])))
        heard.wait(random.random())
    assert_sound(heard)


NUMBERS = st.sampled_from([0, -1, 64, 0.1, 1e308, 2**64, T0_S, T0_S + 0.51, T0_NS]) | st.floats() | st.integers()
VALUES = st.recursive(
    NUMBERS | st.none() | st.text(max_size=3), lambda inner: st.lists(inner, max_size=3), max_leaves=6
)
KEYS = [*Payload.__struct_fields__, "device_t", "sr", "x", "traces"]


@pytest.mark.parametrize("protocol", MESSAGES)
@given(
    changes=st.lists(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=2) | st.binary(max_size=60), max_size=6)
)
def test_any_message_is_survived_and_in_the_end_acknowledged(protocol, changes):
    heard = Bench(mqtt_source(protocol=protocol), NODES, SetClock(synced=False))
    sound = {"device_id": "south", "device_t": T0_S, "x": [1], "y": [2], "z": [3], "temperature": 3}
    heard.arrive(METADATA, topic="south/metadata")
    for change in changes:
        if isinstance(change, dict):
            change = json.dumps(json.loads(payload(T0_S, 2, **sound)) | change).encode()
        heard.arrive(change, topic="south/data")
    heard.wait(60)
    assert len(heard.acknowledged) == len(changes) + 1
    assert_sound(heard)
