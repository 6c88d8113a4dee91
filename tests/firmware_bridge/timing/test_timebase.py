"""Simulated nodes whose true sample times are known."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.samples import NS_PER_S
from firmware_bridge.sources import Lines, TcpSource
from tests.firmware_bridge.bench import T0_NS, T0_S, Bench, SetClock, mqtt_source, payload, runs, witmotion_frame

YEAR_S = 365 * 86400


def numbered(number, count, t, **more):
    """A payload whose samples hold their own numbers."""
    return payload(t, samples=[[n, 0, 0] for n in range(number, number + count)], **more)


def errors_s(blocks, true_s, skip=0, per_count=1.0):
    """Of every sample's time after the first `skip` samples, given its true time by its number."""
    numbers = np.concatenate([np.rint(block.samples[:, 0].astype(float) / per_count) for block in blocks])
    times_s = [(b.t_ns - T0_NS) / NS_PER_S + np.arange(len(b.samples)) / b.rate_hz for b in blocks]
    return (np.concatenate(times_s) - true_s(numbers))[numbers >= skip]


def stream(protocol, clock=None, **settings):
    return Bench(TcpSource(protocol=protocol, host="127.0.0.1", node="south", **settings), clock=clock)


@given(st.data(), st.sampled_from([64, 62.5, 100, 256]), st.sampled_from([0, T0_NS, T0_NS + 123_456_789]))
def test_exact_stamps_pass_unchanged_whatever_is_lost_repeated_or_forgotten(data, rate_hz, start_ns):
    edges = np.cumsum([0, *data.draw(st.lists(st.integers(1, 40), min_size=1, max_size=30))]).tolist()
    packets = [(start_ns + round(a * NS_PER_S / rate_hz), b - a) for a, b in pairwise(edges)]
    heard = Bench()
    for index, crash in data.draw(st.lists(st.tuples(st.integers(0, len(packets) - 1), st.integers(0, 9)))):
        heard = heard if crash else Bench()
        t_ns, count = packets[index]
        heard.arrive(payload(None, count, t_ns=t_ns, rate_hz=rate_hz))
        assert (heard.blocks[-1].t_ns, heard.blocks[-1].rate_hz) == (t_ns, rate_hz)


def test_an_exact_clock_that_steps_or_drifts_a_little_is_believed():
    heard = Bench()
    stamps_ns = [T0_NS + n * 1_000_020_000 + (n > 5) * 3_000_000 - (n > 12) * 7 * NS_PER_S for n in range(20)]
    for t_ns in stamps_ns:
        heard.arrive(payload(None, t_ns=t_ns))
    assert [block.t_ns for block in heard.blocks] == stamps_ns


@pytest.mark.parametrize(
    ("true_hz", "count", "jitter_s"), [(64, 64, 0.02), (63.1, 32, 0.005), (62.5, 125, 0), (70, 8, 0.01), (64, 2, 0.01)]
)
def test_jitter_and_a_wrong_rate_are_smoothed_away(true_hz, count, jitter_s):
    heard, random = Bench(), np.random.default_rng(1)
    for number in range(0, 64 * 120, count):
        heard.arrive(numbered(number, count, T0_S + number / true_hz + random.normal(0, jitter_s)))
    assert len(runs(heard.blocks[4:])) == 1
    assert heard.intake.nodes["south"].rate_hz == pytest.approx(true_hz, rel=2e-4)
    assert np.abs(errors_s(heard.blocks, lambda n: n / true_hz, 64 * 60)).max() < jitter_s / 2 + 1e-4
    assert max(abs(block.rate_hz / true_hz - 1) for block in heard.blocks[-20:]) < 5e-4


@pytest.mark.parametrize(
    "counter", [lambda n: None, lambda n: n % 4096, lambda n: n // 32], ids=["none", "wraps", "packets"]
)
def test_a_jittering_node_may_lose_repeat_and_reorder_packets(counter):
    heard, random = Bench(), np.random.default_rng(2)
    stamps = T0_S + np.arange(300) * 32 / 63.5 + random.normal(0, 0.01, 300)
    stamps[250] += 0.3
    order = [*range(100), *range(103, 150), 101, *range(150, 200), 120, 100, 102, *range(202, 300)]
    for index in order:
        heard.arrive(numbered(index * 32, 32, stamps[index], counter=counter(index * 32)))
    assert np.abs(errors_s(heard.blocks, lambda n: n / 63.5, 32 * 60)).max() < 0.006
    once = {block.t_ns: block for block in heard.blocks[4:]}.values()
    assert [len(run.samples) // 32 for run in runs(once)] == [196, 98]
    assert heard.intake.nodes["south"].loss < 0.01


@pytest.mark.parametrize("step_s", [0.2, -0.2, 7.3, -90.1, 3600.4])
def test_a_jittering_node_that_reboots_or_steps_is_followed(step_s):
    def true_s(number):
        return number / 63.5 + step_s * (number >= 6400)

    heard, random = Bench(), np.random.default_rng(3)
    for number in range(0, 12800, 64):
        stamp = T0_S + true_s(number) + random.normal(0, 0.005)
        heard.arrive(numbered(number, 64, stamp, counter=number % 6400), at_s=number / 63.5)
    assert np.abs(errors_s(heard.blocks, true_s, 6400 + 3 * 64)).max() < 0.015
    assert sum(len(block.samples) for block in heard.blocks) == 12800


def test_a_node_whose_rate_changes_for_good_is_learnt_anew():
    heard, random = Bench(), np.random.default_rng(7)
    for number in range(0, 64 * 200, 64):
        true_s = min(number, 6400) / 64 + max(number - 6400, 0) / 62
        heard.arrive(numbered(number, 64, T0_S + true_s + random.normal(0, 0.002)))
    assert len(runs(heard.blocks[110:])) == 1
    assert heard.intake.nodes["south"].rate_hz == pytest.approx(62, rel=1e-4)


def test_an_oscillator_that_wanders_with_the_day_is_followed():
    def true_s(number):
        return number / 64 + 1e-4 * 13751 * (1 - np.cos(number / 64 / 13751))  # ±100 ppm

    heard, random = Bench(), np.random.default_rng(4)
    for number in range(0, 64 * 4000, 128):
        heard.arrive(numbered(number, 128, T0_S + true_s(number) + random.normal(0, 0.003)))
    assert np.abs(errors_s(heard.blocks, true_s, 64 * 120)).max() < 0.002


def test_stamps_in_whole_seconds_still_give_the_rate():
    heard = Bench(mqtt_source(protocol="openeew"))
    trace = str({"x": [0] * 32, "y": [0] * 32, "z": [0] * 32}).replace("'", '"')
    for packet in range(300):
        heard.arrive(
            f'{{"device_id": "south", "device_t": {int(T0_S + packet * 1.065)}, "traces": [{trace}]}}'.encode()
        )
    assert len(runs(heard.blocks[4:])) == 1
    assert heard.intake.nodes["south"].rate_hz == pytest.approx(32 / 1.065, rel=1e-3)


def test_a_node_five_minutes_late_passes_and_loss_counts_only_what_never_came():
    heard = Bench()
    for second in [n for n in range(200) if n % 10]:
        heard.arrive(payload(T0_S + second, 64), at_s=second + 301)
    assert len(heard.blocks) == 180
    assert heard.intake.nodes["south"].loss == pytest.approx(0.095, abs=0.005)


def feed_witmotion(heard, true_hz, numbers, stall=range(0)):
    """Frames read every 40 ms or so, as a link does. None are read during the `stall`, in tenths of a second."""
    random, waiting, read_s = np.random.default_rng(5), [], numbers[0] / true_hz
    for number in numbers:
        if number / true_hz > read_s and waiting and int(read_s * 10) not in stall:
            heard.arrive(b"".join(waiting), at_s=read_s + random.exponential(0.003))
            waiting = []
        if number / true_hz > read_s:
            read_s = number / true_hz + random.uniform(0.03, 0.05)
        waiting.append(witmotion_frame(number, 0, 2048))


G_PER_COUNT = 9.80665 / 2048


@pytest.mark.parametrize(("true_hz", "declared_hz"), [(62.5, None), (99.2, 100), (201.7, None), (10, 100)])
def test_a_node_without_stamps_gets_its_true_rate(true_hz, declared_hz):
    heard = stream("witmotion", rate_hz=declared_hz, temperature_node="south")
    feed_witmotion(heard, true_hz, range(int(true_hz * 60)), stall=range(300, 320))
    (run,) = runs(heard.blocks)
    assert np.rint(run.samples[:, 0] / G_PER_COUNT).tolist() == list(range(len(run.samples)))
    assert heard.intake.nodes["south"].rate_hz == pytest.approx(true_hz, rel=3e-4)
    late_s = errors_s(heard.blocks, lambda n: n / true_hz, true_hz * 20, G_PER_COUNT)
    assert np.abs(late_s).max() < 0.015 + (true_hz < 20) * 0.04
    assert {reading.celsius for reading in heard.temperatures} == {20}


@pytest.mark.parametrize("missing", [40, 150, 2000])
def test_frames_that_a_node_without_stamps_lost_become_a_gap(missing):
    heard = stream("witmotion")
    feed_witmotion(heard, 100, [*range(2000), *range(2000 + missing, 5000 + missing)])
    assert len(runs(heard.blocks)) == 2
    assert np.abs(errors_s(heard.blocks, lambda n: n / 100, 2200 + missing, G_PER_COUNT)).max() < 0.015


def test_a_step_of_the_gateway_clock_moves_the_times_but_not_the_rate():
    heard = stream("witmotion", SetClock(5000, synced=False))
    feed_witmotion(heard, 100, range(2000))
    before = list(heard.blocks)
    heard.clock.date_ns, heard.clock.synced = T0_NS, True
    feed_witmotion(heard, 100, range(1996, 4000))
    after = heard.blocks[len(before) :]
    assert all(block.boot and block.t_ns < 5020 * NS_PER_S for block in before)
    assert not any(block.boot for block in after)
    assert np.abs(errors_s(after, lambda n: n / 100, 2100, G_PER_COUNT)).max() < 0.05
    assert heard.intake.nodes["south"].rate_hz == pytest.approx(100, rel=2e-3)


def test_a_timer_in_text_lines_shows_lost_lines_through_a_wrap_and_a_reboot():
    def true_s(number):
        return number / 100.5 + 4 * (number >= 3000)

    heard = stream("lines", lines=Lines(time_column=1, time_unit="us"))
    for number in [*range(2000), *range(2003, 4500)]:
        micros = (number * 10_000 - 10_000_000) % 2**32 if number < 3000 else (number - 3000) * 10_000 + 77
        heard.arrive(b"%d,%d,0,0\n" % (micros, number), at_s=true_s(number) + 0.002)
    heard.wait(1)
    assert [len(run.samples) for run in runs(heard.blocks)] == [1999, 997, 1500]
    assert np.abs(errors_s(heard.blocks, true_s, 1000)).max() < 0.004


def test_unix_times_in_text_lines_are_the_samples_times():
    heard = stream("lines", lines=Lines(time_column=1, time_unit="s"))
    for first in range(0, 3200, 8):
        heard.arrive(b"".join(b"%.3f,%d,0,0\n" % (T0_S + n / 64, n) for n in range(first, first + 8)))
    assert np.abs(errors_s(heard.blocks, lambda n: n / 64, 640)).max() < 0.0005
    assert len(heard.blocks) < 450


def test_a_node_without_a_clock_is_timed_on_arrival_and_nothing_waits_unwritten():
    heard, random = Bench(mqtt_source(clock="gateway")), np.random.default_rng(6)
    for packet in range(120):
        heard.arrive(numbered(packet * 64, 64, None), at_s=(packet * 64 + 63) / 63 + random.exponential(0.005))
        assert len(heard.blocks) == len(heard.acknowledged) == packet + 1
    assert len(runs(heard.blocks)) == 1
    assert np.abs(errors_s(heard.blocks, lambda n: n / 63, 64 * 60)).max() < 0.01
