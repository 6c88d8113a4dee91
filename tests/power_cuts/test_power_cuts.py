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


def test_an_image_is_mounted_afresh_while_its_last_mount_is_still_held(tmp_path):
    blank, image, card = tmp_path / "blank", tmp_path / "image", tmp_path / "card"
    disk.make_image(blank)
    disk.copy_image(blank, image)
    with disk.mounted(image, card):
        held = (card / "from the last mount").open("w")
    with held:
        disk.copy_image(blank, image)
        with disk.mounted(image, card):
            assert [path.name for path in card.iterdir()] == ["lost+found"]
