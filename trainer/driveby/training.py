"""Learns each direction of travel from healthy crossings, and says what the result can detect."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from firmware_bridge.errors import InputError
from trainer.driveby.baseline import DETECTED_SHARE, LEAST_CROSSINGS, LEAST_FELT_SHARE, CrossingBaseline, placed
from trainer.driveby.crossings import Crossing, Direction
from trainer.driveby.model import DirectionModel, published_form, save_model
from trainer.driveby.route import Route
from trainer.driveby.sensitivity import FALLS_PERCENT
from trainer.driveby.signature import learn_signature
from trainer.networks.onnx_export import export_network

log = logging.getLogger(__name__)

# A Gaussian process costs the cube of its crossings.
_MOST_CROSSINGS = 300


@dataclass(frozen=True)
class Findings:
    """Of one direction, for people."""

    found: int
    used: int
    speeds_m_s: tuple[float, float]
    aligned: bool
    position_error_m: float | None  # the RMS of what alignment mended
    detectable_percent: float | None
    unaligned_percent: float | None  # what it would be at the reported positions


@dataclass(frozen=True)
class RouteTraining:
    route: Route
    lanes: dict[Direction, DirectionModel]
    graphs: dict[Direction, bytes]
    findings: dict[Direction, Findings]

    def save(self, folder: Path) -> None:
        findings = {str(direction): asdict(found) for direction, found in self.findings.items()}
        save_model(folder, self.route, self.lanes, self.graphs, findings)

    def __str__(self) -> str:
        return "\n".join(self._told(direction, found) for direction, found in self.findings.items())

    def _told(self, direction: Direction, found: Findings) -> str:
        least, most = found.speeds_m_s
        lines = [f"{direction}: {found.used} of {found.found} crossings, at {least:.1f} to {most:.1f} m/s"]
        if found.aligned:
            lines.append(f"Aligned on the road, which moved them by {found.position_error_m:.2f} m RMS.")
            lines.append(f"Without that, it would detect {spelt_fall(found.unaligned_percent)}.")
        else:
            lines.append("Not aligned: the road has no signature that repeats and helps.")
        lines.append(
            f"Detects {spelt_fall(found.detectable_percent)}, in {100 * DETECTED_SHARE:g} % of crossings or more."
        )
        baseline = self.lanes[direction].baseline
        if baseline.felt_share < LEAST_FELT_SHARE:
            felt = f"at most {100 * baseline.felt_share:.0f} % of the vibration that the route file predicts"
            lines.append(f"The logs hold {felt}; check the span's position, frequency_hz and mass_kg_m.")
        if not baseline.detects(self.route.detect_percent):
            lines.append(f"NOT USABLE: detect_percent is {self.route.detect_percent:g}, so no crossing will be scored.")
        return "\n  ".join(lines)


def spelt_fall(percent: float | None) -> str:
    fall = f"no fall of up to {FALLS_PERCENT[-1]:g} %" if percent is None else f"a fall of {percent:g} %"
    return f"{fall} in frequency"


def train(route: Route, crossings: Sequence[Crossing], seed: int = 0) -> RouteTraining:
    training, shortfalls = RouteTraining(route, {}, {}, {}), []
    for direction in get_args(Direction):
        found = sorted((c for c in crossings if c.direction == direction), key=lambda crossing: crossing.log_start_ns)
        if found and not _learn(training, direction, found, seed):
            shortfalls.append(_shortfall(direction, found))
    if not training.lanes:
        raise InputError("; ".join(shortfalls))
    for shortfall in shortfalls:
        log.warning("No baseline: %s", shortfall)
    return training


def _learn(training: RouteTraining, direction: Direction, found: Sequence[Crossing], seed: int) -> bool:
    route = training.route
    sound = [crossing for crossing in found if not crossing.refusal]
    sound = [sound[at] for at in np.linspace(0, len(sound) - 1, min(len(sound), _MOST_CROSSINGS)).astype(int)]
    if (unaligned := CrossingBaseline.fit(route, sound)) is None:
        return False
    signature = learn_signature(sound)
    pairs = [(crossing, placed(crossing, signature)) for crossing in sound]
    used = [now for _, now in pairs if not now.refusal]
    baseline = None if signature is None else CrossingBaseline.fit(route, used)
    if baseline is None or _alignment_harms(baseline, unaligned):
        signature, baseline, used, pairs = None, unaligned, sound, []
    for crossing in [*found, *(now for _, now in pairs)]:
        if crossing.refusal:
            log.warning("Left out a crossing of %s: %s", crossing.log_name, crossing.refusal.reason)

    form, signals = published_form(route), np.array([crossing.signal() for crossing in used])
    network = form.fit(signals, baseline.speeds_m_s, seed)
    errors = form.errors(network.predict, signals, baseline.speeds_m_s)
    moves_m = [np.median(now.x_m - was.x_m) for was, now in pairs if not now.refusal]
    training.lanes[direction] = DirectionModel(signature, baseline, float(errors.mean()), float(errors.std(ddof=1)))
    training.graphs[direction] = export_network(network)
    training.findings[direction] = Findings(
        found=len(found),
        used=len(used),
        speeds_m_s=(round(float(baseline.speeds_m_s.min()), 2), round(float(baseline.speeds_m_s.max()), 2)),
        aligned=signature is not None,
        position_error_m=round(float(np.sqrt(np.mean(np.square(moves_m)))), 3) if moves_m else None,
        detectable_percent=baseline.detectable_percent,
        unaligned_percent=unaligned.detectable_percent,
    )
    return True


def _alignment_harms(aligned: CrossingBaseline, unaligned: CrossingBaseline) -> bool:
    if aligned.felt_share < LEAST_FELT_SHARE:
        return False  # errors of position would pass for the missing vibration
    return (aligned.detectable_percent or np.inf) > (unaligned.detectable_percent or np.inf)


def _shortfall(direction: Direction, found: Sequence[Crossing]) -> str:
    refusals = [crossing.refusal.reason for crossing in found if crossing.refusal]
    why = f" (of the others: {Counter(refusals).most_common(1)[0][0]})" if refusals else ""
    sound = f"{len(found) - len(refusals)} of {len(found)} {direction} crossings are usable{why}"
    return f"{sound}; a baseline needs {LEAST_CROSSINGS} or more, at speeds that lie close together"
