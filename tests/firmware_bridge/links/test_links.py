"""Real pseudo-terminals and sockets that come, go and talk nonsense."""

import fcntl
import os
import socket
import threading
from pathlib import Path

import numpy as np
import pytest

from firmware_bridge.links import byte_stream, inbox
from firmware_bridge.links.byte_stream import open_port
from firmware_bridge.links.inbox import Received
from firmware_bridge.samples import NS_PER_S
from firmware_bridge.sources import SerialSource, TcpSource
from firmware_bridge.timing.clock import Clock
from firmware_bridge.virtual.base_station import BaseStation
from firmware_bridge.virtual.embedded_broker import free_port
from firmware_bridge.virtual.virtual_port import VirtualPort
from tests.broker import wait_until
from tests.firmware_bridge.bench import T0_NS, Collector, runs, vibration, witmotion_frame


class HurriedClock(Clock):
    """The real one, which a test can put forward."""

    ahead_s = 0

    def monotonic_ns(self):
        return super().monotonic_ns() + self.ahead_s * NS_PER_S

    def synchronised(self):
        return True


def second(number):
    return BaseStation().frames(1234, T0_NS + number * NS_PER_S, 64, vibration(64, number))


def base_on(port, **settings):
    return SerialSource(protocol="microstrain", port=port, **settings)


def test_a_port_that_is_missing_then_unplugged_is_found_each_time(tmp_path):
    by_id = tmp_path / "by-id"
    with Collector(base_on(by_id), connects=False) as heard:
        for number in range(2):
            wait_until(lambda: any("is not there" in problem for problem in heard.poll().problems))
            assert (heard.poll().state, heard.poll().connected) == ("unreachable", False)
            with VirtualPort(None, 921_600) as port:
                by_id.symlink_to(port.path)
                # Half a frame is left behind when the cable is pulled.
                port.write(second(number) + second(9)[:50])
                heard.wait_for(64 * (number + 1))
                assert (heard.poll().state, heard.poll().problems) == ("ok", ())
                by_id.unlink()
        assert heard.poll().counters["reconnections"] == 1
    assert [(run.t_ns, len(run.samples)) for run in runs(heard.blocks)] == [(T0_NS, 128)]


def test_no_bytes_a_wrong_baud_rate_and_silence_are_told_apart():
    clock = HurriedClock()
    with VirtualPort(None, 921_600) as port, Collector(base_on(port.path), clock=clock) as heard:
        assert heard.poll().state == "starting"
        clock.ahead_s += 11
        assert (heard.poll().state, "nothing arrives" in heard.poll().problems[0]) == ("no_bytes", True)
        port.write(np.random.default_rng(0).bytes(3000))
        wait_until(lambda: heard.poll().counters["bytes"] == 3000)
        clock.ahead_s += 4
        assert heard.poll().state == "no_frames"
        assert "921600 may be wrong: try 3000000 or 115200" in heard.poll().problems[0]
        port.write(second(0))
        heard.wait_for(64)
        assert heard.poll().state == "ok"
        clock.ahead_s += 61
        assert heard.poll().state == "silent"


def test_a_silent_port_is_reopened():
    with VirtualPort(None, 921_600) as port, Collector(base_on(port.path, silence_s=0.1)) as heard:
        wait_until(lambda: heard.poll().counters["reconnections"] >= 2)
        assert heard.poll().state == "no_bytes"


def test_a_second_reader_is_kept_out_and_steals_nothing():
    with (
        VirtualPort(None, 921_600) as port,
        Collector(base_on(port.path)) as first,
        Collector(base_on(port.path), connects=False) as other,
    ):
        wait_until(lambda: other.poll().problems)
        port.write(b"".join(map(second, range(20))))
        first.wait_for(20 * 64)
        assert "is in use" in other.poll().problems[0]


@pytest.mark.parametrize("beacon", [False, True])
def test_nothing_is_sent_to_a_base_station_unless_the_beacon_is_asked_for(beacon):
    station, sent = BaseStation(), bytearray()
    port = VirtualPort(None, 921_600, lambda data: sent.extend(data) or station.answer(data))
    try:
        with Collector(base_on(port.path, beacon=beacon), clock=HurriedClock()) as heard:
            port.write(second(0))
            heard.wait_for(64)
            wait_until(lambda: station.beacon_s or not beacon)
    finally:
        port.close(drain=False)  # the last reply may be left unread
    assert bool(sent) == beacon


def test_an_ethernet_base_station_that_starts_late_and_hangs_up():
    port = free_port()
    with Collector(TcpSource(protocol="microstrain", host="127.0.0.1", port=port), connects=False) as heard:
        wait_until(lambda: heard.poll().state == "unreachable")
        with socket.create_server(("127.0.0.1", port)) as server:
            for number in range(2):
                with server.accept()[0] as connection:
                    connection.sendall(second(number))
            heard.wait_for(128)
    assert [(run.t_ns, len(run.samples)) for run in runs(heard.blocks)] == [(T0_NS, 128)]


def test_samples_that_wait_for_their_time_are_given_up_on_stopping():
    with VirtualPort(None, 9600) as port:
        with Collector(SerialSource(protocol="witmotion", port=port.path, node="south", rate_hz=100)) as heard:
            port.write(witmotion_frame(0, 0, 2048) * 30)
            wait_until(lambda: heard.poll().counters["bytes"] == 330)
        heard.poll()
    assert [(len(block.samples), round(block.rate_hz)) for block in heard.blocks] == [(30, 100)]


def test_a_full_inbox_holds_the_link_back_and_loses_nothing():
    wake = threading.Event()
    box, chunk, sizes = inbox.Inbox(wake.set, 500), Received(bytes(1 << 20), 0), []
    link = threading.Thread(target=lambda: [box.put(chunk) for _ in range(10)])
    link.start()
    wait_until(lambda: box.overflows)
    assert wake.is_set()
    wait_until(lambda: sizes.append(len(box.take())) or sum(sizes) == 10)
    link.join()
    assert max(sizes) == inbox.MAX_BYTES >> 20


def test_the_kernel_keeps_other_readers_off_a_port_until_it_is_closed():
    near, far = os.openpty()

    def is_exclusive():
        # Root may open it anyway, so ask. The request is TIOCGEXCL.
        return fcntl.ioctl(far, 0x80045440, bytes(4)) != bytes(4)

    with open_port(Path(os.ttyname(far)), 115_200):
        assert is_exclusive()
    assert not is_exclusive()
    os.close(near)
    os.close(far)


def test_a_port_that_wakes_on_a_count_gives_up_all_its_bytes_and_also_the_last_few():
    near, far = os.openpty()
    with open_port(Path(os.ttyname(far)), 115_200) as port:
        byte_stream._wake_on_count(port.fileno())
        for size in 1000, 3:
            os.write(near, bytes(size))
            wait_until(lambda size=size: port.in_waiting == size)
            assert len(byte_stream._drain(port.fileno())) == size
        assert byte_stream._drain(port.fileno()) == b""
    os.close(near)
    os.close(far)
