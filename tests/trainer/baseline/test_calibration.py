"""What training makes of made-up readings, where the right answer is known."""

from dataclasses import replace

import numpy as np
import pytest

from edge_agent.pipeline.detection.conditions import DAY_NS, Circumstances
from edge_agent.pipeline.detection.tilt import Tilt
from edge_agent.pipeline.features.modes import ModeSet
from edge_agent.pipeline.features.poles import Poles
from edge_agent.pipeline.features.reading import Reading
from edge_agent.pipeline.features.senses import Senses
from edge_agent.pipeline.layout import Layout
from tests.edge_agent.pipeline.bridge import SITE, START_NS
from trainer.baseline.calibration import Example, fit_baseline
from trainer.baseline.mode_search import find_modes
from trainer.baseline.sighting import Sighting
from trainer.modal.identification import Modes

LAYOUT, HZ = Layout.of(SITE, "all"), np.array([4.0, 9.0])
SENSES = Senses(ModeSet(HZ, np.eye(2, 6), np.zeros((2, 6)), np.zeros(2, bool), np.ones(2, bool)))
NO_TILT = Tilt(np.full(6, np.nan), np.ones(6), np.zeros(6, bool), np.zeros(6))


def fitted(days=365, scatter=(0.001, 0.001), error=0.001, quiet_share=0.0, count=120):
    rng, examples = np.random.default_rng(0), []
    for number in range(count):
        readings = {
            "modes": Reading(rng.normal(np.log(HZ), scatter), error * rng.uniform(0.5, 1.5, 2), np.ones(2)),
            "shapes": Reading(np.full(12, np.nan), np.ones(12), np.ones(12)),
            "predictor": Reading(rng.normal(0, 0.03, 10), np.full(10, 0.03), np.ones(10)),
        }
        now = Circumstances(START_NS + number * days * DAY_NS // count, None, {})
        examples.append(Example(now, readings, NO_TILT, quiet_share))
    return fit_baseline(examples, SENSES, LAYOUT, (), 1460)


def test_a_frequency_that_follows_the_traffic_is_not_tracked():
    assert fitted(scatter=(0.001, 0.05)).senses.modes.tracked_hz.tolist() == [4.0]


@pytest.mark.parametrize(("quiet_share", "lead"), [(0.1, True), (0.8, False)])
def test_rough_modes_lead_only_where_the_load_leaves_the_deck(quiet_share, lead):
    assert bool(fitted(scatter=(0.004, 0.004), error=0.004, quiet_share=quiet_share).senses.modes) == lead


def test_a_calm_baseline_does_not_narrow_the_law_below_a_chi_squares():
    calibration = fitted().calibration
    assert calibration.scales["modes"].max() <= 1
    assert calibration.alarm(0.2) ** 2 > 3 * np.log(calibration.stretches_per_year / 0.2)


def test_a_short_baseline_expects_what_it_did_not_show():
    short, year = fitted(days=3), fitted()
    assert short.calibration.watch(0.2) > 1.1 * year.calibration.watch(0.2)
    assert (short.longest_misses.tolist(), year.longest_misses.tolist()) == ([1, 1], [0, 0])


def search(*more, identified_hz=()):
    """Every segment shows a mode at 17 Hz, and these: frequency, damping, amplitude and channel."""
    hz, damping, amplitude, channel = np.array([(17.0, 0.075, 1.0, 2), *more]).T
    poles = Poles(hz, damping, 0 * hz + 0.001, amplitude, np.eye(6)[channel.astype(int)] + 0j)
    blank = Modes(*np.ones((7, len(identified_hz))))
    shapes = np.eye(6)[[5] * len(identified_hz)] + 0j
    identified = replace(blank, frequency_hz=np.array(identified_hz), shapes=shapes)
    return find_modes(
        [Sighting({1: poles}, dict.fromkeys(hz, 20.0))] * 20, identified, LAYOUT, np.ones(6, bool), 64
    ).modes


def test_neither_a_machine_nor_an_overtone_is_a_mode():
    assert search((9.0, 0.02, 1.0, 0), (12.5, 0.0, 1.0, 1), (27.0, 0.02, 1e-4, 3)).frequency_hz == pytest.approx(
        [9, 17]
    )


def test_a_mode_that_seldom_shows_is_kept_to_claim_its_own_pole():
    modes = search(identified_hz=[24.0])
    assert (modes.frequency_hz, modes.tracked.tolist()) == (pytest.approx([17, 24]), [True, False])


def test_the_memory_of_the_fit_is_that_of_the_mode_which_rings_longest():
    assert (search().ringing_samples, search((4.0, 0.01, 1.0, 0)).ringing_samples) == (8, 255)
