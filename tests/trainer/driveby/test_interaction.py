"""The simulator against closed forms, VBI-2D's verification cases and a second solver."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg

from trainer.driveby.interaction import GRAVITY_M_S2, Runs, simulate
from trainer.driveby.scene import Bridge, Road, Vehicle


def rms(values):
    return np.sqrt(np.mean(values**2))


def test_frequencies_match_the_closed_forms():
    assert Bridge().beam().modes(3).frequencies_hz == pytest.approx([5.6553, 22.621, 50.90], rel=1e-4)
    assert Vehicle().frequencies_hz == pytest.approx([0.9405, 8.8321], rel=1e-4)


def test_static_deflection_matches_the_closed_form():
    beam = Bridge().beam()
    midspan = beam.interpolation(np.array([7.5]))[0]
    assert midspan @ np.linalg.solve(beam.stiffness, midspan * 10_000 * GRAVITY_M_S2) == pytest.approx(0.3737e-3, 2e-4)


def test_a_crack_lowers_the_first_frequency():
    first_hz = [Bridge(crack_ratio=0.05 * step).beam().modes(1).frequencies_hz[0] for step in range(1, 7)]
    assert first_hz == pytest.approx([5.6075, 5.5560, 5.5005, 5.4410, 5.3774, 5.3099], abs=3e-4)


@pytest.mark.parametrize(("make", "period_m", "rms_mm"), [(Road.of_paper, 25, 0.01005), (Road.class_a, 100, 1.88)])
def test_a_road_is_the_sum_of_its_harmonics(make, period_m, rms_mm):
    road, x_m = make(np.random.default_rng(0)), np.arange(10_000) * period_m / 10_000 - 3
    heights_m = road.heights_m(x_m)
    summed = np.cos(2 * np.pi * np.outer(x_m[::500], road.cycles_m) + road.phases) @ road.amplitudes_m
    assert heights_m[::500] == pytest.approx(summed, abs=1e-6 * rms(summed))
    assert 1000 * rms(heights_m) == pytest.approx(rms_mm, rel=2e-3)


def test_a_smooth_crossing_matches_the_check_values():
    response = simulate(Bridge(), Vehicle(), Road.smooth(), Runs(np.array([10, 12.5, 15])), step_m=0.01)
    assert -1000 * response.midspan_m.min(axis=1) == pytest.approx([0.379, 0.384, 0.395], abs=6e-4)
    assert 1000 * response.acceleration_m_s2[:, 0, 0].std(axis=1) == pytest.approx([9.5, 13.8, 18.5], abs=0.06)


def ramp(x_m):
    return np.interp(x_m, [25 / 3, 25 / 2], [0, 0.01])


@pytest.mark.parametrize(
    ("shape", "damper", "peak_s", "reference_mm"),
    [
        (np.zeros_like, 0, 0.436, [-0.41855, -0.25643, -0.36733, -0.24006]),
        (ramp, 0, 0.454, [-0.46721, -0.25643, -0.42781, -0.37342]),
        (ramp, 400e3, 0.424, [-0.46260, -0.25758, -0.34017, -0.23166]),
    ],
    ids=["smooth", "ramp", "ramp and damper"],
)
def test_midspan_deflection_matches_vbi_2d(shape, damper, peak_s, reference_mm):
    """The peak and three instants of the 100-mode solutions of D. Cantero's VBI-2D, within 0.5 % of the peak."""
    bridge = Bridge(span_m=25, mass_kg_m=18_358, stiffness_n_m2=35e9 * 1.3901, damping_ratio=0)
    vehicle = Vehicle((5750,), (1595e3,), (damper,))
    road = replace(Road.smooth(), shape_m=shape)
    response = simulate(bridge, vehicle, road, Runs(np.array([25.0])), step_m=0.025, modes=8)
    times_s, midspan_mm = response.x_m / 25, 1000 * response.midspan_m[0]
    assert times_s[midspan_mm.argmin()] == pytest.approx(peak_s, abs=0.002)
    found_mm = [midspan_mm.min(), *np.interp([0.25, 0.5, 0.75], times_s, midspan_mm)]
    assert found_mm == pytest.approx(reference_mm, abs=0.005 * -reference_mm[0])


def wilson_theta(bridge, road_m, x_m, speed_m_s, theta=1.420815):
    """The paper's solver: every freedom of the beam and a quarter-car that starts at rest."""
    beam, step_s = bridge.beam(), (x_m[1] - x_m[0]) / speed_m_s
    of_mass, of_stiffness = bridge.rayleigh(beam.modes(2).omega_rad_s)
    spring = np.array([[1, -1], [-1, 1]])
    mass = linalg.block_diag(beam.mass, 700, 9300)
    damping = linalg.block_diag(of_mass * beam.mass + of_stiffness * beam.stiffness, 1e4 * spring)
    uncoupled = linalg.block_diag(beam.stiffness, 4e5 * spring)
    ahead_m, reach_s = x_m + theta * (x_m[1] - x_m[0]), theta * step_s
    displacement, velocity, acceleration = np.zeros((3, len(mass)))
    history = []
    for under_tyre, height_m in zip(beam.interpolation(ahead_m), road_m(ahead_m), strict=True):
        history.append([acceleration[-2], displacement[19]])
        tyre = np.append(-under_tyre, [1, 0])
        stiffness = uncoupled + 1.75e6 * np.outer(tyre, tyre)
        load = 1.75e6 * height_m * tyre - 10_000 * GRAVITY_M_S2 * np.append(under_tyre, [0, 0])
        load -= damping @ (velocity + reach_s / 2 * acceleration)
        load -= stiffness @ (displacement + reach_s * velocity + reach_s**2 / 3 * acceleration)
        ahead = np.linalg.solve(mass + reach_s / 2 * damping + reach_s**2 / 6 * stiffness, load)
        after = acceleration + (ahead - acceleration) / theta
        displacement = displacement + step_s * velocity + step_s**2 / 6 * (2 * acceleration + after)
        velocity, acceleration = velocity + step_s / 2 * (acceleration + after), after
    return np.transpose(history)


@pytest.mark.parametrize("crack_ratio", [0, 0.3])
def test_the_modal_solver_agrees_with_wilson_theta_on_the_full_model(crack_ratio):
    def ripples(x_m):
        return 1e-5 * np.sin(2 * np.pi * 1.3 * x_m)

    bridge = Bridge(crack_ratio=crack_ratio)
    response = simulate(bridge, Vehicle(), replace(Road.smooth(), shape_m=ripples), Runs(np.array([12.5])))
    axle_m_s2, midspan_m = wilson_theta(bridge, ripples, response.x_m, 12.5)
    assert rms(response.acceleration_m_s2[0, 0, 0] - axle_m_s2) < 0.02 * rms(axle_m_s2)
    assert rms(response.midspan_m[0] - midspan_m) < 0.001 * rms(midspan_m)


def test_the_road_cancels_between_two_axles_at_equal_position():
    def residual(road):
        response = simulate(Bridge(), Vehicle(axles_m=(0, 2.5)), road, Runs(np.array([14.0])), step_m=0.0125)
        front, rear = response.acceleration_m_s2[0, :, 0]
        return front[:1200] - rear[200:]

    smooth = residual(Road.smooth())
    assert rms(residual(Road.of_paper(np.random.default_rng(0))) - smooth) < 0.03 * rms(smooth)


def test_a_step_that_would_diverge_is_refused():
    with pytest.raises(ValueError, match="too long for 6 modes at 1 m/s"):
        simulate(Bridge(), Vehicle(), Road.smooth(), Runs(np.array([1.0])))
