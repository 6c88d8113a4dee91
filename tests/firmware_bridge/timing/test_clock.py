"""Whether the gateway's date is vouched for."""

import os
import time

import pytest

from firmware_bridge.timing import clock


@pytest.mark.parametrize(
    ("kernel_error_us", "flag_age_h", "synchronised"),
    [(5000, None, True), (16_000_000, 240, False), (None, 1, True), (None, 10, False), (None, None, False)],
)
def test_a_synchronisation_expires(tmp_path, monkeypatch, kernel_error_us, flag_age_h, synchronised):
    flag = tmp_path / "synchronized"
    if flag_age_h:
        flag.touch()
        os.utime(flag, (time.time() - flag_age_h * 3600,) * 2)
    monkeypatch.setattr(clock, "_TIMESYNCD_FLAG", flag)
    monkeypatch.setattr(clock, "_kernel_error_us", lambda: kernel_error_us)
    assert clock.Clock().synchronised() == synchronised
    assert clock.Clock().has_date() == (synchronised or bool(flag_age_h))


def test_the_kernels_bound_is_read_from_its_place():
    if (error_us := clock._kernel_error_us()) is None:
        pytest.skip("adjtimex is not allowed here")
    assert 0 <= error_us <= 16_000_000
