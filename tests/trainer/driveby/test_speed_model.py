from dataclasses import replace

import numpy as np
import pytest

from trainer.driveby.speed_model import SpeedModel


def crossings(seed, count):
    rng = np.random.default_rng(seed)
    speeds = rng.uniform(10, 15, count)
    trend = np.column_stack([np.sin(3 * speeds), 50 + speeds, np.zeros(count)])
    return speeds, trend + rng.normal(size=(count, 3)) * [0.05, 0.2, 1e-6], trend


def test_finds_each_columns_trend_and_noise():
    model = SpeedModel.fit(*crossings(0, 150)[:2])
    speeds, values, trend = crossings(1, 500)
    assert np.all((model.predict(speeds)[0] - trend).std(axis=0) < [0.025, 0.1, 0.5e-6])
    assert model.residuals(speeds, values).std(axis=0) == pytest.approx(1, abs=0.2)


def test_leave_one_out_equals_predicting_without_that_crossing():
    speeds, values, _ = crossings(2, 80)
    model = SpeedModel.fit(speeds, values)
    for row in 0, 17, 79:
        others = replace(model, speeds=np.delete(speeds, row), values=np.delete(values, row, axis=0))
        # They differ only in the constant mean, which leave-one-out keeps.
        assert model.leave_one_out()[row] == pytest.approx(others.residuals(speeds[[row]], values[[row]])[0], abs=0.05)


def test_is_unsure_far_from_the_speeds_it_saw():
    _, deviation = SpeedModel.fit(*crossings(3, 100)[:2]).predict(np.array([12.0, 25.0]))
    assert deviation[1, 0] > 10 * deviation[0, 0]


def test_one_speed_and_a_constant_column_give_finite_residuals():
    values = np.column_stack([np.random.default_rng(4).normal(size=30), np.ones(30)])
    model = SpeedModel.fit(np.full(30, 12.0), values)
    assert model.leave_one_out().std(axis=0) == pytest.approx([1, 0], abs=0.1)
