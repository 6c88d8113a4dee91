"""Values that are impossible, not finite, of doubtful sign or in the other byte order are never misread in silence."""

import json
import struct

import numpy as np
import pytest

from firmware_bridge.nodes import Node
from firmware_bridge.protocols.cpsens import CpSens
from firmware_bridge.protocols.json_payload import JsonMessages
from firmware_bridge.protocols.lines import Lines, TextLines
from firmware_bridge.protocols.openeew import OpenEew
from firmware_bridge.sources import TcpSource
from tests.firmware_bridge.bench import T0_NS, T0_S, Bench, payload


@pytest.mark.parametrize(
    ("word", "impossible"),
    [("NaN", 0), ("nan", 0), ("-nan", 0), ("1e30", 1), ("-1e999", 1), ("Infinity", 1), ("-inf", 1), ("ovf", 1)],
)
def test_one_odd_value_costs_only_itself_and_an_impossible_one_is_counted(word, impossible):
    heard = Bench()
    heard.arrive(payload(T0_S, 2).replace(b"0.1", word.encode(), 1))
    np.testing.assert_array_equal(heard.blocks[0].samples, np.float32([[np.nan, 0, 9.8], [0.1, 0, 9.8]]))
    assert (heard.intake.counters.get("impossible_values", 0), heard.intake.counters["malformed"]) == (impossible, 0)
    assert ["values of south" in complaint for complaint in heard.intake.complaints] == [True] * impossible


def test_nan_is_taken_in_every_json_protocol_but_left_alone_in_a_text():
    (sweeps,) = JsonMessages().feed(rb'{"node": "a\" NaN", "samples": [NaN, 1e-300], "temperature": NaN}')
    assert (sweeps.address, sweeps.celsius, sweeps.values[1, 0]) == ('a" NaN', None, 1e-300)
    (sweeps,) = OpenEew().feed(b'{"device_id": 1, "device_t": 5, "x": [NaN, 4], "y": [2, 5], "z": [3, 6]}')
    np.testing.assert_array_equal(sweeps.values, [[np.nan, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    "number",
    [
        "(0.05)",
        "( 0.05 g )",
        "(5e-2)",
        "0.05-",
        "0.05 -",
        "- 0.05",
        "--0.05",
        "+-0.05",
        "X-0.05",
        "\u20135",
        "0.05g-",
        "0.05 g -",
        "0.05 m/s2-",
        "0.05g-Y 1",
        "0.05 -|",
        "-g 0.05",
        "-$0.05",
        "-:0.05",
        "Y-34",
        "AccY-34",
        "rms-2",
    ],
)
@pytest.mark.parametrize("line", ["{},1,2", "1, 2, {}", "X: 1\tY: {}\tZ: 2"])
def test_a_doubtful_sign_is_refused_with_a_warning(line, number):
    heard = Bench(TcpSource(host="127.0.0.1", protocol="lines"), {"south": Node(("x", "y", "z"))})
    heard.arrive(f"cut\n{line.format(number)}\n".encode())
    assert (heard.intake.counters["packets"], heard.intake.counters["ambiguous_lines"]) == (0, 1)
    assert "sign is in doubt" in heard.intake.complaints[0]


@pytest.mark.parametrize(
    "line",
    [
        "(0.05, -1, 2)",
        "[0.05 \u22121 2]",
        "0.05 (m/s2), -1 (g), 2",
        "X: 0.05 - Y: -1 - Z: 2",
        "ADXL-345 -> 5e-2 -1 2",
        "0.05 (-1) 2 m s-2",
        "X-axis: 0.05 Y-axis -1 Z-axis (g): 2",
        "CH-1: 0.05, CH-2: -1, CH-3 = 2",
        "0.05g -1g 2g",
        "0.05 m/s2, -1 ms^-2, 2 m/s^2",
        "MPU6050,0.05,-1,2",
        "LIS3DH a1 0.05 a2 -1 IMU2 z1=2",
    ],
)
def test_dashes_and_brackets_that_are_no_signs_are_passed_over(line):
    assert TextLines(Lines(), midstream=False).feed(f"{line}\n".encode())[0].values.tolist() == [[0.05, -1, 2]]


@pytest.mark.parametrize(
    "line",
    ["X:12,Y-34,Z:56", "X:12,Y34,Z:56", "X12 Y:34 Z:56", "X:1 Y0.5 Z:2", "X:1,Y+34,Z:2", "1,2.0.5,3", "1,0x1F,3"],
)
def test_a_value_that_cannot_be_told_from_its_label_is_refused_with_a_warning(line):
    heard = Bench(TcpSource(host="127.0.0.1", protocol="lines"), {"south": Node(("x", "y"))})
    heard.arrive(f"cut\n{line}\n".encode())
    assert (heard.intake.counters["packets"], heard.intake.counters["ambiguous_lines"]) == (0, 1)
    assert "separator" in heard.intake.complaints[0]


def test_a_node_is_heard_while_its_samples_are_new_whatever_their_stamp():
    heard = Bench()
    for at_s, value, heard_s_ago in (0, 1, 0), (5, 1, 5), (10, 2, 0):
        heard.arrive(payload(T0_S, samples=[[value, 0, 9.8]] * 64), at_s)
        assert heard.intake.nodes["south"].heard_s_ago == heard_s_ago


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("kind", "code"), [("float", "f"), ("double", "d")])
def test_cpsens_comes_in_either_byte_order(order, kind, code):
    decoder = CpSens()
    metadata = {"Data": {"Type": kind, "Unit": "m/s^2"}, "Analysis chain": [{"Sampling": 256}]}
    decoder.feed(json.dumps(metadata).encode(), "a/metadata")
    (sweeps,) = decoder.feed(struct.pack(f"{order}HHQQQ2{code}", 28, 2, T0_S, 5, 77, 0.25, -1.5), "a/data")
    assert (sweeps.t_ns, sweeps.counter, sweeps.values.tolist()) == (T0_NS + 5, 77, [[0.25], [-1.5]])
