"""What the nodes of a simulated bridge deliver over minutes or years, with weather, traffic and damage."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from edge_agent.pipeline.events import Event
from firmware_bridge.errors import InputError
from firmware_bridge.samples import GRAVITY_M_S2, NS_PER_S, Block, Floats, Temperature
from trainer.simulation import deck
from trainer.simulation.deck import MODES, RATE_HZ, RING_DOWN
from trainer.simulation.railway import CrossingConditions, cross, german_track, hslm_a1
from trainer.simulation.skidtrask import HEALTHY, LENGTH_M, Crack, bridge_modes
from trainer.simulation.weather import DAY_S, SimulatedWeather

NODES = {node: [f"{node}.{axis}" for axis in "xyz"] for node in ("north", "south")}
FIRST_OF_MAY_2024_S = 1_714_521_600

_SHORTEST_RECORD_S, _LONGEST_RECORD_S = 40, 3600
_MOST_RECORDED_DAYS = 31  # 6 GB
_QUIET_BEFORE_S, _LEFT_FOR_TRAIN_S = 8, 30
_COACHES = (4, 18)
_SPEEDS_KM_H, _WEIGHTS = (120, 200), (0.85, 1.15)
_STEP_M = 0.05
_CRACK_SHARE = 0.05  # of the span
_GROWTH_STEPS = 25
_TAKES_AT_ONCE = 400
_NOISE_M_S2 = 25e-6 * GRAVITY_M_S2 * np.sqrt(RATE_HZ / 2)  # a MEMS sensor of 25 micro-g per root hertz
# No node is mounted quite level.
_GRAVITY_M_S2 = GRAVITY_M_S2 * np.array([0.012, -0.02, 0.99973, -0.016, 0.008, 0.99984])
# Every seed has the same bridge and track, so a model of one stream fits another.
TRACK = german_track(np.random.default_rng(1))


@dataclass(frozen=True)
class Damage:
    """A loss of bending stiffness over 5 % of the span."""

    loss: float
    after_s: float = 0.0  # from the start of the stream
    growth_s: float = 0.0  # to reach the whole loss, in 25 even steps
    at: float = 0.4  # the centre, as a share of the span

    def crack(self, elapsed_s: float) -> Crack:
        if elapsed_s < self.after_s:
            return HEALTHY
        grown = min((elapsed_s - self.after_s) / self.growth_s, 1) if self.growth_s else 1
        loss = self.loss * int(grown * _GROWTH_STEPS) / _GROWTH_STEPS
        return Crack(loss, (self.at - _CRACK_SHARE / 2) * LENGTH_M, (self.at + _CRACK_SHARE / 2) * LENGTH_M)


@dataclass(frozen=True)
class Scenario:
    """Time is cut into slots of `every_s`. Of each, `record_s` is recorded, with one train or with road traffic."""

    duration_s: float
    start_s: int = FIRST_OF_MAY_2024_S  # Unix time
    traffic: Literal["trains", "road"] = "trains"
    every_s: int = 60
    record_s: int | None = None  # all of the slot, which makes a continuous stream
    damage: Damage | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not _SHORTEST_RECORD_S <= self.take_s <= min(self.every_s, _LONGEST_RECORD_S):
            limits = f"from {_SHORTEST_RECORD_S} to {_LONGEST_RECORD_S} s, and no more than the interval"
            raise InputError(f"cannot record {self.take_s} s of every {self.every_s} s; record {limits}")
        if self.duration_s < self.every_s:
            raise InputError(f"the duration of {self.duration_s:g} s is too short; make it {self.every_s} s or more")
        if self.takes * self.take_s > _MOST_RECORDED_DAYS * DAY_S:
            recorded = f"{self.takes * self.take_s / DAY_S:.0f} days of samples"
            remedy = "shorten it, or record less of it, as with --every 4h --record 40s"
            raise InputError(f"this would record {recorded} and the limit is {_MOST_RECORDED_DAYS}; {remedy}")
        if self.damage and self.damage.after_s > (self.takes - 1) * self.every_s:
            late = f"damage after {self.damage.after_s:g} s would miss the last record"
            raise InputError(f"{late}; start it earlier or make the duration longer")

    @property
    def take_s(self) -> int:
        return self.every_s if self.record_s is None else self.record_s

    @property
    def takes(self) -> int:
        return int(self.duration_s // self.every_s)

    def site(self) -> dict[str, Any]:
        """The content of a site file for this stream."""
        segments = {"mode": "window", "window_s": min(self.take_s, 120)} if self.traffic == "road" else {}
        places = zip(NODES, deck.NODES_M.tolist(), deck.NODE_SIDES_M.tolist(), strict=True)
        return {
            "site": "simulated",
            "rate_hz": RATE_HZ,
            "unit": "m/s2",
            "nodes": {node: {"channels": list(NODES[node]), "at_m": at, "across_m": side} for node, at, side in places},
            "structure": {"spans_m": [LENGTH_M]},
            "temperature": "temperature",
            "segments": {"mode": "passage"} | segments,
        }


@dataclass(frozen=True)
class SimulatedRecord:
    """The recorded part of one slot."""

    t_ns: int
    samples: Floats  # float32 m/s2, samples by the channels of `NODES`
    celsius: float
    loss: float

    def events(self) -> list[Event]:
        by_node = zip(NODES, np.hsplit(self.samples, len(NODES)), strict=True)
        blocks = [Block(node, self.t_ns, RATE_HZ, samples.copy()) for node, samples in by_node]
        return [Temperature(self.t_ns, self.celsius), *blocks]


@dataclass(frozen=True)
class _Slot:
    start_s: int
    crack: Crack
    stiffness: float
    coaches: int
    speed_m_s: float
    weight: float
    rng: np.random.Generator


def simulate(scenario: Scenario) -> Iterator[SimulatedRecord]:
    """The takes in order. Memory does not grow with the duration."""
    weather, samples = SimulatedWeather(scenario.seed), scenario.take_s * RATE_HZ
    ringing: Floats = np.empty(0)
    ringing_at_s = None
    for first in range(0, scenario.takes, _TAKES_AT_ONCE):
        slots = [_plan(scenario, weather, n) for n in range(first, min(first + _TAKES_AT_ONCE, scenario.takes))]
        trains = _train_loads(slots) if scenario.traffic == "trains" else {}
        for slot in slots:
            if slot.start_s != ringing_at_s:
                ringing = _response(scenario, slot, RING_DOWN, None)[RING_DOWN:]
            response = _response(scenario, slot, samples, trains.get(slot.start_s))
            response[: len(ringing)] += ringing
            ringing, ringing_at_s = response[samples:], slot.start_s + scenario.take_s
            noise = _NOISE_M_S2 * slot.rng.standard_normal(response[:samples].shape, np.float32)
            measured = (response[:samples] + noise + _GRAVITY_M_S2).astype(np.float32)
            celsius = round(float(weather.celsius(np.array(slot.start_s))), 1)
            yield SimulatedRecord(slot.start_s * NS_PER_S, measured, celsius, slot.crack.loss)


def _plan(scenario: Scenario, weather: SimulatedWeather, number: int) -> _Slot:
    """Seeded by its time, so a slot has the same traffic with and without damage."""
    start_s = scenario.start_s + number * scenario.every_s
    rng = np.random.default_rng([scenario.seed, start_s])
    start_s += int(rng.integers(scenario.every_s // scenario.take_s)) * scenario.take_s
    crack = scenario.damage.crack(start_s - scenario.start_s) if scenario.damage else HEALTHY
    stiffness = float(weather.stiffness(np.array(start_s)))
    speed_m_s, weight = rng.uniform(*_SPEEDS_KM_H) / 3.6, rng.uniform(*_WEIGHTS)
    return _Slot(start_s, crack, stiffness, int(rng.choice(_COACHES)), speed_m_s, weight, rng)


def _train_loads(slots: list[_Slot]) -> dict[int, Floats]:
    """By the start of the slot. Like trains on a like bridge are solved together."""
    alike = defaultdict(list)
    for slot in slots:
        alike[slot.crack, slot.coaches].append(slot)
    loads = {}
    for (crack, coaches), group in alike.items():
        conditions = CrossingConditions(*np.array([(slot.speed_m_s, slot.weight, slot.stiffness) for slot in group]).T)
        crossings = cross(bridge_modes(crack, MODES), TRACK, hslm_a1(coaches), conditions, _STEP_M)
        for slot, crossing in zip(group, crossings, strict=True):
            loads[slot.start_s] = deck.train_loads(crossing, slot.rng)
    return loads


def _response(scenario: Scenario, slot: _Slot, samples: int, train: Floats | None) -> Floats:
    """To the loads that begin within these samples, until it has died away."""
    loads = deck.wind_loads(samples, slot.rng)
    if scenario.traffic == "road":
        wind, loads = loads, deck.road_loads(samples, slot.crack, slot.rng)
        loads[:samples] += wind
    if train is not None:
        arrival = slot.rng.integers(_QUIET_BEFORE_S * RATE_HZ, samples - _LEFT_FOR_TRAIN_S * RATE_HZ)
        loads[arrival : arrival + len(train)] += train
    return deck.respond(loads, slot.crack, slot.stiffness)
