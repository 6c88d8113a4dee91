"""Training and scoring on simulated trips."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from msgspec import structs

from firmware_bridge.errors import InputError
from spanward.cli.main import spanward
from tests.broker import LocalBroker, wait_until
from trainer.driveby.baseline import CrossingBaseline
from trainer.driveby.crossings import cut_crossings
from trainer.driveby.indices import Form
from trainer.driveby.logs import Log, LogSeries
from trainer.driveby.model import load_model
from trainer.driveby.route import LogColumns
from trainer.driveby.scene import Bridge, Road, Vehicle
from trainer.driveby.scoring import score
from trainer.driveby.signature import align, learn_signature
from trainer.driveby.training import train
from trainer.driveby.trips import ROUTE, ROUTE_FILE, TripConditions, simulate_trips, write_trip
from trainer.driveby.upstream import publish
from trainer.evaluation.roc import auc
from trainer.reproduce.driveby import Variation, damage_indices, simulate_campaign

ROAD = Road.of_paper(np.random.default_rng(1))
BY_DISTANCE = structs.replace(ROUTE, bridge=structs.replace(ROUTE.bridge, start=None, end=None, start_m=100))


@cache
def healthy():
    """The first 40 are for training."""
    return list(simulate_trips(Bridge(), ROAD, 60, TripConditions(speeding_up_m_s2=0.2), np.random.default_rng(2)))


def invoke(*arguments):
    return CliRunner().invoke(spanward, ["driveby", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driveby")
    (folder / "route.yaml").write_text(ROUTE_FILE)
    (folder / "healthy").mkdir()
    for trip in healthy()[:40]:
        write_trip(folder / "healthy" / f"{trip.name}.csv", trip)
    trained = invoke("train", folder / "route.yaml", folder / "healthy", "--out", folder / "model")
    assert trained.exit_code == 0, trained.output
    assert "Aligned on the road" in trained.stdout
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder / "model", ROUTE)


def scored(model, trips, route=ROUTE):
    return score(model, cut_crossings(route, trips))


def with_values(trip, values):
    return replace(trip, acceleration=LogSeries(trip.acceleration.t_s, values))


def test_healthy_crossings_are_normal_and_the_claimed_fall_is_detected(model):
    later = [result for result in scored(model, healthy()[40:]) if result.di is not None]
    assert len(later) >= 16
    assert sum(result.state != "normal" for result in later) <= 1

    fall_percent = later[0].detectable_percent
    assert fall_percent <= 3
    softer = Bridge(stiffness_n_m2=Bridge().stiffness_n_m2 * (1 - fall_percent / 100) ** 2)
    results = scored(model, simulate_trips(softer, ROAD, 20, TripConditions(), np.random.default_rng(3)))
    changed = [result for result in results if result.di is not None]
    assert np.mean([result.state == "watch" for result in changed]) >= 0.9
    assert auc([result.di_rmse for result in later], [result.di_rmse for result in changed]) > 0.7


def test_alignment_mends_metres_of_position_and_the_speed(model):
    trips = healthy()[40:50]
    truth = cut_crossings(BY_DISTANCE, trips)
    reported = cut_crossings(ROUTE, [replace(trip, speed=None) for trip in trips])
    aligned = [align(crossing, model.lanes["forward"].signature).crossing for crossing in reported]

    def errors(crossings):
        pairs = list(zip(crossings, truth, strict=True))
        late_m = [(one.times_ns[0] - true.times_ns[0]) / 1e9 * true.speed_m_s for one, true in pairs]
        return np.std(late_m), np.std([one.speed_m_s / true.speed_m_s for one, true in pairs])

    assert np.all(np.greater(errors(reported), [1, 0.003]))
    assert np.all(np.less(errors(aligned), [0.015, 0.001]))


def test_crossings_with_nothing_in_common_have_no_signature():
    rng = np.random.default_rng(0)
    trips = [with_values(trip, rng.normal(size=trip.acceleration.values.shape)) for trip in healthy()[:8]]
    assert learn_signature(cut_crossings(ROUTE, trips)) is None


def test_what_the_baseline_cannot_judge_is_unscored(model):
    trip = healthy()[41]
    values = trip.acceleration.values
    fast = {key: LogSeries(getattr(trip, key).t_s / 1.6, getattr(trip, key).values) for key in ("acceleration", "gps")}
    cases = [
        (replace(trip, **fast, speed=None), "outside_baseline", "m/s is outside the baseline's"),
        (with_values(trip, values[::-1]), "outside_baseline", "the road feels unlike"),
        (with_values(trip, values / 9.81), "sensor_fault", "0.1 times as strong"),
        (with_values(trip, values * 0), "sensor_fault", "does not change"),
        (replace(trip, gps=LogSeries(trip.gps.t_s, trip.gps.values[::-1])), "learning", "no baseline of reverse"),
    ]
    for changed, state, reason in cases:
        (result,) = scored(model, [changed])
        assert (result.state, result.di, result.di_rmse) == (state, None, None)
        assert reason in result.reason


def test_harder_braking_than_the_baseline_saw_is_not_taken_for_damage(model):
    trips = simulate_trips(Bridge(), ROAD, 12, TripConditions(speeding_up_m_s2=0.7), np.random.default_rng(7))
    results = scored(model, trips)
    assert sum("on the span; the baseline covers up to" in (result.reason or "") for result in results) >= 2
    assert "watch" not in [result.state for result in results]


def test_a_model_and_a_route_file_of_format_1_still_score():
    stored = Path(__file__).with_name("stored")
    logs = stored / "healthy.csv", stored / "cracked.csv"
    printed = invoke("score", stored / "route-1.yaml", *logs, "--model", stored / "model-1").stdout
    results = [json.loads(line) for line in printed.splitlines()]
    assert [result["state"] for result in results] == ["normal", "watch"]
    assert [result["di"] for result in results] == pytest.approx([8.84, 53.37], rel=0.02)


def test_a_speed_in_a_gap_of_the_baseline_is_refused():
    crossings = cut_crossings(BY_DISTANCE, healthy())
    baseline = CrossingBaseline.fit(
        BY_DISTANCE, [crossing for crossing in crossings if abs(crossing.speed_m_s - 12.5) > 0.7]
    )
    assert "in a gap of" in baseline.speed_refusal(12.5, 0).reason
    assert baseline.speed_refusal(11, 0) is None


def test_a_speed_at_which_two_axles_cancel_the_bridge_is_unscored():
    """2.5 m at 14 m/s is one period of the bridge, so both axles feel the same and their difference says little."""
    vehicle = structs.replace(ROUTE.vehicle, spacing_m=2.5)
    route = structs.replace(BY_DISTANCE, vehicle=vehicle, log=LogColumns(rear="rear"))
    trips = simulate_trips(Bridge(), ROAD, 60, TripConditions(), np.random.default_rng(6), axles_m=vehicle.axles_m)
    baseline = CrossingBaseline.fit(route, cut_crossings(route, trips))
    slow, blind = (baseline.tried_percent[np.abs(baseline.tried_m_s - speed) < 0.4] for speed in (11, 13.6))
    assert np.median(blind) > np.median(slow)
    claiming = replace(baseline, detectable_percent=np.median(slow))
    assert claiming.refusal(np.median(slow), 11, 0) is None
    assert "at 13.6 m/s; drive at another speed" in claiming.refusal(np.median(slow), 13.6, 0).reason


def test_a_measured_truck_is_never_called_normal(shared):
    """Overlapping stretches of one real drive stand in for crossings: they share no bridge to be judged."""
    recording = np.load(shared / "data/i76/truck-run14.npz")
    t_s, values = recording["time"][:5000] - recording["time"][0], 9.81 * recording["left"][:, None].astype(float)
    speeds_m_s = np.random.default_rng(0).uniform(12, 13, 40)
    trips = [
        Log(
            f"run-{n}", 0, LogSeries(t_s, values[2000 * n :][:5000]), distance=LogSeries(t_s, 90 + speed * t_s[:, None])
        )
        for n, speed in enumerate(speeds_m_s)
    ]
    crossings = cut_crossings(BY_DISTANCE, trips)
    assert [crossing.refusal for crossing in crossings] == [None] * 40
    assert CrossingBaseline.fit(BY_DISTANCE, crossings).detectable_percent is None


def test_nothing_is_claimed_for_a_bridge_that_shakes_less_than_the_route_file_says():
    """The two trials alone would promise a small fall."""
    route = structs.replace(BY_DISTANCE, bridge=structs.replace(BY_DISTANCE.bridge, mass_kg_m=28_125 / 4))
    baseline = CrossingBaseline.fit(route, cut_crossings(route, healthy()[:40]))
    assert 0.2 < baseline.felt_share < 0.35
    assert np.median(baseline.tried_percent) <= 3
    assert baseline.detectable_percent is None


def test_a_rough_road_is_never_called_normal(tmp_path):
    rng = np.random.default_rng(4)
    trips = list(simulate_trips(Bridge(), Road.class_a(rng), 36, TripConditions(body_mass=0.05), rng))
    training = train(ROUTE, cut_crossings(ROUTE, trips[:32]))
    assert "NOT USABLE" in str(training)
    training.save(tmp_path)
    for result in scored(load_model(tmp_path, ROUTE), trips[32:]):
        assert (result.state, result.di) == ("learning", None)
        assert "would not detect a fall of 5 %" in result.reason


def test_a_quiet_sensor_that_does_not_feel_the_bridge_detects_nothing():
    """The simulated trial alone would call it very sensitive."""
    rng = np.random.default_rng(0)
    trips = [with_values(trip, rng.normal(0, 1e-4, trip.acceleration.values.shape)) for trip in healthy()[:40]]
    assert CrossingBaseline.fit(BY_DISTANCE, cut_crossings(BY_DISTANCE, trips)).detectable_percent is None


def test_too_few_crossings_are_refused():
    with pytest.raises(InputError, match=r"12 of 12 forward crossings are usable; a baseline needs 30"):
        train(ROUTE, cut_crossings(ROUTE, healthy()[:12]))


def test_a_model_is_refused_for_another_vehicle_or_release_and_never_overwritten(folder, tmp_path):
    with pytest.raises(InputError, match=r"vehicle\.body_kg is 9300 in the model and 5000 in the route file"):
        load_model(folder / "model", structs.replace(ROUTE, vehicle=structs.replace(ROUTE.vehicle, body_kg=5000.0)))
    (tmp_path / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="format is 99"):
        load_model(tmp_path, ROUTE)
    again = invoke("train", folder / "route.yaml", folder / "healthy", "--out", folder / "model")
    assert again.exit_code == 2
    assert "already holds a model" in again.stderr


def test_published_results_are_the_printed_ones_and_repeat_exactly(folder, model, tmp_path):
    for trip in healthy()[40:43]:
        write_trip(tmp_path / f"{trip.name}.csv", trip)
    logs = sorted(tmp_path.glob("*.csv"))
    with LocalBroker(tmp_path) as broker:
        heard = broker.listen("spanward/example/result")
        (tmp_path / "route.yaml").write_text(f"{ROUTE_FILE}uplink: {json.dumps(broker.keys)}\n")
        arguments = "score", tmp_path / "route.yaml", *logs, "--model", folder / "model"
        printed = invoke(*arguments).stdout
        assert invoke(*arguments, "--publish").stdout == printed
        wait_until(lambda: len(heard) >= 3)
        assert heard == [json.loads(line) for line in printed.splitlines()]
    assert [(message["group"], message["seq"]) for message in heard] == [("driveby-forward", n) for n in (1, 2, 3)]
    assert heard[0]["start"].startswith("2024-01-06T08:00:0")
    with pytest.raises(InputError, match="nothing was published"):
        publish(broker.settings, scored(model, healthy()[40:41]), timeout_s=0.1)


def test_the_published_index_rises_with_the_crack_and_the_projection_finds_a_small_one(monkeypatch):
    crack_ratios = 0.01, 0.05, 0.3
    monkeypatch.setattr("trainer.reproduce.driveby.CRACK_RATIOS", crack_ratios)
    rng = np.random.default_rng(5)
    indices, _ = damage_indices(Form("spectrum"), simulate_campaign(Vehicle(), ROAD, Variation(), 40, rng), 0.03, rng)
    assert np.all(np.diff(np.median(indices["published"], axis=1)) > 0)
    for method, crack_ratio in ("published", 0.05), ("gaussian_process", 0.05), ("projection", 0.01):
        assert auc(indices[method][0], indices[method][1 + crack_ratios.index(crack_ratio)]) > 0.95
