"""A small form of benchmarks/power_cuts.py."""

import pytest

from tests.broker import LocalBroker, needs_mosquitto
from tests.power_cuts import disk
from tests.power_cuts.trial import PHASES, Trial

pytestmark = [needs_mosquitto, pytest.mark.skipif(not disk.AVAILABLE, reason="needs root and qemu-storage-daemon")]


def test_a_power_cut_in_any_phase_loses_nothing_but_the_last_samples(tmp_path):
    with LocalBroker(tmp_path) as broker:
        outcomes = Trial(tmp_path, broker, seed=0).life(8, dict.fromkeys(PHASES, 1))
    assert {outcome.phase: outcome.faults for outcome in outcomes} == {phase: [] for phase in PHASES}
