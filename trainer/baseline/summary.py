"""What training used, what it rejected, and what the model can be expected to see."""

import msgspec
import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.detection.detector import Detector
from edge_agent.pipeline.detection.sensitivity import least_fall_percent
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.model import GroupModel
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, parse_rfc3339, rfc3339
from trainer.baseline.climate import covered_days
from trainer.baseline.measurement import Measurement

_UNITS = (86400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")
_WHY_NOT: dict[Sense, str] = {
    "modes": "no mode came back reliably, so the predictor leads, and a new kind of traffic can look like damage",
    "shapes": "they need modes and two channels",
    "rotation": "no level axis shows the load above its noise",
    "tilt": "no tri-axial node feels gravity",
}


class ModeSummary(msgspec.Struct):
    frequency_hz: float
    detectable_percent: float | None


class GroupSummary(msgspec.Struct):
    found: int
    used: int
    rejected: dict[str, int]
    start: str
    end: str
    senses: list[Sense]
    thresholds: dict[str, float]
    modes: list[ModeSummary]
    notes: list[str]


def summarise(
    model: GroupModel, detector: Detector, found: int, measured: Measurement, false_per_year: float
) -> GroupSummary:
    baseline, (starts_ns, ends_ns) = model.baseline, np.array(measured.times_ns).T
    tilts = any(np.isfinite(example.tilt.mrad).any() for example in measured.examples[-10:])
    senses = [
        sense for sense in _WHY_NOT | baseline.scatters if sense in baseline.scatters or (sense == "tilt" and tilts)
    ]
    frequencies_hz = baseline.senses.modes.tracked_hz.tolist() if baseline.senses.modes else []
    modes = [
        ModeSummary(round(hz, 3), least_fall_percent(detector.rule, mode, detector.alarm))
        for mode, hz in enumerate(frequencies_hz)
    ]
    notes = [f"No sense of {sense}: {why}." for sense, why in _WHY_NOT.items() if sense not in senses]
    sampled_ns = int(np.sum(ends_ns - starts_ns))
    spread_ns = max(round(covered_days(starts_ns) * DAY_NS), sampled_ns)
    if spread_ns < 365 * DAY_NS / false_per_year:
        extent = f"{_span(sampled_ns)} of samples" + f" over {_span(spread_ns)}" * (spread_ns > 1.1 * sampled_ns)
        notes.append(f"The bound of {false_per_year:g} false alarms a year is extrapolated from {extent}.")
    assert baseline.conditions
    if baseline.conditions.coverage.shortness > 0:
        notes.append("The baseline covers less than a year, so its limits are widened. Train again on a year.")
    if climate := baseline.conditions.climate:
        frost = "no effect of frost" if climate.frost_c is None else f"frost sets in near {climate.frost_c:g} C"
        notes.append(f"Seen from {climate.coldest_c[0]:.0f} to {climate.warmest_c[0]:.0f} C; {frost}.")
    else:
        notes.append("No range of temperature was measured; weather is known by its moving all modes together.")
    return GroupSummary(
        found,
        len(starts_ns),
        dict(measured.rejected.most_common()),
        rfc3339(int(starts_ns.min())),
        rfc3339(int(ends_ns.max())),
        senses,
        msgspec.structs.asdict(detector.thresholds(model.predictors[0].threshold)),
        modes,
        notes,
    )


def _span(span_ns: int) -> str:
    seconds = span_ns / NS_PER_S
    size, unit = next((size, unit) for size, unit in _UNITS if seconds >= 5 * size or size == 1)
    return f"{seconds / size:.0f} {unit}"


def describe(group: str, summary: GroupSummary) -> str:
    period = f", {summary.start} to {summary.end}" if parse_rfc3339(summary.start) >= YEAR_2000_NS else ""
    lines = [f"Group {group}: used {summary.used} of {summary.found} segments{period}."]
    lines += [f"Rejected {count}: {reason}." for reason, count in summary.rejected.items()] or ["Rejected none."]
    lines.append(f"Senses: {', '.join(summary.senses)}.")
    lines.append("Thresholds: " + ", ".join(f"{name} {value:.1f}" for name, value in summary.thresholds.items()) + ".")
    for mode in summary.modes:
        percent = mode.detectable_percent
        seen = f"would detect a fall of about {percent:.1f} %" if percent else "too unsteady to alarm by itself"
        lines.append(f"Mode at {mode.frequency_hz:.2f} Hz: {seen}.")
    return "\n  ".join(lines + summary.notes)
