import numpy as np
import pytest

from edge_agent.pipeline.detection.location.beam import UP, Beam, Probes, Properties
from edge_agent.pipeline.detection.location.decks import Deck
from edge_agent.pipeline.detection.location.signatures import Signatures
from edge_agent.pipeline.detection.location.updating import Fit, Measured, fit_beams
from edge_agent.pipeline.features.modes import ModeSet
from edge_agent.pipeline.features.senses import Senses
from trainer.simulation.skidtrask import HEALTHY, LENGTH_M, Crack, bridge_modes


def pinned(spans, first_hz=4.0):
    """On rigid pins, and so stiff in twist and sway that the lowest modes all bend."""
    return Properties(first_hz, 0.6, 1e4, 1e4, 0, 1e6, 1e6, 0, 0, np.full(spans + 1, 1e6), np.ones(spans))


@pytest.mark.parametrize(
    ("spans", "roots"), [(1, [np.pi, 2 * np.pi, 3 * np.pi]), (2, [np.pi, 3.9266, 2 * np.pi, 7.0686])]
)
def test_frequencies_are_those_of_the_closed_form(spans, roots):
    """A mode of two equal spans is that of one span, either pinned or clamped at the pier."""
    squares, _ = Beam(30.0 * np.arange(spans + 1), 3, 20).modes(pinned(spans))
    assert np.sqrt(squares[: len(roots)]) / (2 * np.pi) == pytest.approx(4 * (np.array(roots) / np.pi) ** 2, rel=1e-3)


@pytest.mark.parametrize(("element", "loss"), [(3, 0.1), (7, 0.5), (12, 0.9)])
def test_a_loss_moves_modes_as_in_the_simulator(element, loss):
    at_m, ones = np.array([8.0, 22.0, 29.0]), np.ones(3)
    before = bridge_modes(HEALTHY, 3)
    after = bridge_modes(Crack(loss, element * LENGTH_M / 20, (element + 1) * LENGTH_M / 20), 3)
    shapes = before.shapes(at_m).T
    senses = Senses(ModeSet(before.frequencies_hz, shapes, 0 * shapes, ones < 0, ones > 0))
    numbers = np.arange(3)
    fit = Fit(pinned(1), Probes(at_m, 0 * ones, np.full(3, UP), ones), numbers, numbers, np.inf * ones, 0)
    deck = Signatures(Deck(np.array([0, LENGTH_M]), 3, numbers, numbers, fit), senses, 3)
    changes = deck.changes(deck.section(element), np.full((1, 2), -loss))
    shifts = np.log(after.frequencies_hz / before.frequencies_hz)
    assert changes["modes"][0] == pytest.approx(shifts, abs=0.05 * np.abs(shifts).max())
    turned = after.shapes(at_m).T
    turned *= (np.sum(shapes**2, axis=1) / np.sum(turned * shapes, axis=1))[:, None]
    assert changes["shapes"][0] == pytest.approx((turned - shapes).ravel(), abs=0.15 * np.abs(turned - shapes).max())


def test_a_short_deck_is_expected_to_stand_on_the_same_ground_as_a_long_one():
    def springs(span_m):
        beam, none = Beam(np.array([0, span_m]), 3, 4), np.zeros(0)
        (fit,) = fit_beams(beam, [Probes(none, none, none, none)], Measured(none, none, none, none), 1)
        ei, _, supports = beam.rigidities(fit.properties)
        return supports[0, 0], fit.properties.restraint * ei / span_m

    assert springs(12.0) == pytest.approx(springs(36.0))
