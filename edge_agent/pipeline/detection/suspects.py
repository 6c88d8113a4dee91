"""Asks whether one sensor explains a change of the modes, before the bridge is blamed for it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.detection.expectation import Expectation, Residual
from edge_agent.pipeline.detection.index import Index
from edge_agent.pipeline.detection.weather import Weather
from edge_agent.pipeline.features.modes import Observation, observe
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.messages import Fault
from firmware_bridge.samples import Bools, Floats

_LEAST_SKEW_SAMPLES, _LEAST_CERTAINTY = 0.5, 30.0
_LEAST_GAIN_ERROR = 0.08
_LEAST_TURN_DEG = 5.0
_LEAST_RATE_ERROR = 0.004


def timing_faults(seen: Observation) -> list[Fault]:
    """Between just two nodes there is no telling whose clock or sign is wrong, so both are named."""
    faults = []
    usual = np.median([skew.delay_samples for skew in seen.skews.values()]) if seen.skews else 0.0
    sure = {node: skew for node, skew in seen.skews.items() if skew.certainty > _LEAST_CERTAINTY}
    if late := [skew.delay_samples for skew in sure.values() if abs(skew.delay_samples) > _LEAST_SKEW_SAMPLES]:
        detail = f"its clock is {1000 * max(map(abs, late)) / seen.rate_hz:.0f} ms from another node's"
        apart = [node for node, skew in seen.skews.items() if abs(skew.delay_samples - usual) > _LEAST_SKEW_SAMPLES / 2]
        faults += [Fault(node, None, "skew", detail) for node in apart]
    if turned := [node for node, skew in sure.items() if skew.reversed]:
        others = [node for node in seen.skews if node not in turned]
        named = turned * (len(turned) <= len(others)) + others * (len(others) <= len(turned))
        faults += [
            Fault(node, None, "orientation", "it reads with the opposite sign to another node") for node in named
        ]
    return faults


@dataclass(frozen=True)
class Suspect:
    fault: Fault
    misfit: float  # of the shapes once the fault is undone, as a chi-square
    undecided: bool  # only one mode shows it, as local damage also would


def mounting_suspects(
    seen: Observation,
    residual: Residual,
    expectation: Expectation,
    index: Index,
    layout: Layout,
    weather: Weather | None,
    trusted: Bools,
) -> list[Suspect]:
    """The channel or node whose gain or direction, wrong alike in every mode, best explains the shapes."""
    if not np.any(np.abs(residual.values[:, 1:]) > _LEAST_GAIN_ERROR / 4):
        return []

    def misfit(shapes: Floats) -> float:
        return index.shape_misfit(expectation.residual(replace(seen, shapes=shapes), weather, trusted))

    before = index.shape_misfit(residual)
    if before < _LEAST_CERTAINTY + residual.measured.sum():
        return []
    suspects = []
    for node, columns in _parts(layout, trusted):
        for transform, modes in _transforms(seen, expectation.mean[:, 1:], columns, trusted):
            channel = layout.channels[columns[0]] if len(columns) == 1 else None
            if fault := _name(node, channel, transform):
                shapes = seen.shapes.copy()
                shapes[:, columns] = np.linalg.solve(transform, np.nan_to_num(shapes[:, columns]).T).T
                shapes[np.isnan(seen.shapes)] = np.nan
                suspects.append(Suspect(fault, misfit(shapes), undecided=modes < 2))
    best = min((suspect.misfit for suspect in suspects), default=np.inf)
    if before - best < _LEAST_CERTAINTY or best > 2 * residual.measured.sum() + 0.02 * before:
        return []
    tied = [suspect for suspect in suspects if suspect.misfit < 1.1 * best + 2]
    # One of two nodes reading high is the same as the other reading low.
    if sum(trusted[columns].any() for columns in layout.nodes.values()) == 2 and any(map(_is_node_gain, tied)):
        tied += filter(_is_node_gain, suspects)
    return list({suspect.fault: suspect for suspect in tied}.values())


def _is_node_gain(suspect: Suspect) -> bool:
    return suspect.fault.kind == "gain" and suspect.fault.channel is None


def _parts(layout: Layout, trusted: Bools) -> Iterator[tuple[str, list[int]]]:
    for node, columns in layout.nodes.items():
        heard = [column for column in columns if trusted[column]]
        yield from ((node, [column]) for column in heard)
        if len(heard) > 1:
            yield node, heard


def _transforms(
    seen: Observation, expected: Floats, columns: list[int], trusted: Bools
) -> Iterator[tuple[Floats, int]]:
    """Matrices that take the expected values of some channels to the found ones, and how many modes show each."""
    others = trusted.copy()
    others[columns] = False
    found = np.nan_to_num(seen.shapes)
    if others.any():
        sizes = np.sum(found[:, others] * expected[:, others], axis=1) / (np.sum(expected[:, others] ** 2, 1) + 1e-9)
        anchored = np.linalg.norm(expected[:, others], axis=1) * np.abs(sizes)
    else:
        sizes = anchored = np.linalg.norm(found, axis=1)
    errors = np.sqrt(np.trace(seen.covariances, axis1=1, axis2=2)) + 0.005
    weights = np.where(anchored > 0.05, anchored / errors, 0)[:, None]
    actual, usual = weights * found[:, columns] / np.where(sizes, sizes, 1)[:, None], weights * expected[:, columns]
    modes = int(np.sum(np.linalg.norm(usual, axis=1) > 5))
    if not modes:
        return
    if abs(gain := np.sum(actual * usual) / np.sum(usual**2)) > 1e-3:
        yield gain * np.eye(len(columns)), modes
    if len(columns) > 1 and modes > 1:
        left, _, right = np.linalg.svd(actual.T @ usual + np.eye(len(columns)))
        yield left @ right, modes


def _name(node: str, channel: str | None, transform: Floats) -> Fault | None:
    gain = float(np.linalg.norm(transform[0]))
    turn_deg = float(np.degrees(np.arccos(np.clip(np.diag(transform).min() / gain, -1, 1))))
    if turn_deg > _LEAST_TURN_DEG:
        return Fault(node, channel, "orientation", "the modes show it turned, or its axes swapped")
    if abs(gain - 1) > _LEAST_GAIN_ERROR:
        return Fault(
            node, channel, "gain", f"the modes read {gain:.2f} times as large as they should beside the other sensors"
        )
    return None


def rate_faults(
    segment: Segment, layout: Layout, expectation: Expectation, usable: Bools, usual_hz: Floats
) -> list[Fault]:
    """The bridge has one frequency per mode. A node that hears them all shifted alike has a clock that runs off."""
    nodes = [node for node, columns in layout.nodes.items() if usable[columns].all()]
    if len(nodes) < 2:
        return []
    shifts, variances = np.zeros((2, len(nodes), len(usual_hz)))
    for row, node in enumerate(nodes):
        alone = usable & layout.affected([Fault(node, None, "rate")])
        seen = observe(segment, layout, expectation.modes, alone, alone)
        shifts[row] = np.nan_to_num(np.log(seen.frequency_hz / usual_hz))
        variances[row] = np.nan_to_num(seen.error**2 + 0.001**2, nan=1.0)
    faults = []
    for row, node in enumerate(nodes):
        weights = 1 / np.delete(variances, row, axis=0)
        others = np.sum(weights * np.delete(shifts, row, axis=0), axis=0) / weights.sum(axis=0)
        precision = 1 / (variances[row] + 1 / weights.sum(axis=0))
        apart = np.average(shifts[row] - others, weights=precision)
        scatter = precision @ (shifts[row] - others - apart) ** 2
        certain = apart**2 * precision.sum() > max(_LEAST_CERTAINTY, 3 * scatter) and abs(apart) > _LEAST_RATE_ERROR
        repeated = np.sum(apart**2 * precision > 4) >= min(2, len(usual_hz))
        if certain and repeated and abs(precision @ shifts[row]) > abs(precision @ others):
            faults.append(Fault(node, None, "rate", f"it hears every mode {apart:+.1%} from the other nodes"))
    return faults
