"""What training used, what it rejected, and what the model can be expected to see."""

import msgspec

from edge_agent.pipeline.detection.allowance import DAY_NS
from edge_agent.pipeline.model import GroupModel
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, parse_rfc3339, rfc3339
from trainer.baseline.measurement import Measurement

_UNITS = (86400, "days"), (3600, "hours"), (60, "minutes"), (1, "seconds")


class ModeSummary(msgspec.Struct):
    frequency_hz: float
    detectable_percent: float


class GroupSummary(msgspec.Struct):
    found: int
    used: int
    rejected: dict[str, int]
    start: str
    end: str
    thresholds: dict[str, float]
    modes: list[ModeSummary]
    notes: list[str]


def summarise(model: GroupModel, found: int, measured: Measurement, false_per_year: float) -> GroupSummary:
    start, end = rfc3339(measured.first_ns), rfc3339(measured.last_ns)
    thresholds = {"di_rmse": model.predictors[0].threshold}
    summary = GroupSummary(found, measured.used, dict(measured.rejected.most_common()), start, end, thresholds, [], [])
    if model.modal is None:
        summary.notes.append(
            "No mode came back from segment to segment, so di is di_rmse: it reacts to unusual traffic, and the bound "
            "on false alarms does not hold. Longer segments or quieter sensors may show the modes."
        )
        return summary
    calibration, expectation = model.modal.calibration, model.modal.expectation
    alarm = calibration.alarm(false_per_year)
    thresholds |= {"di": calibration.di, "watch": calibration.watch, "alarm": alarm}
    for frequency_hz, sensitivity in zip(expectation.modes.frequency_hz, model.modal.sensitivity, strict=True):
        summary.modes.append(ModeSummary(round(float(frequency_hz), 3), round(float(100 * alarm * sensitivity), 2)))

    seen_ns = measured.last_ns - measured.first_ns
    if seen_ns < 365 * DAY_NS / false_per_year:
        summary.notes.append(
            f"The bound of {false_per_year:g} false alarms a year is extrapolated from a baseline of {_span(seen_ns)}."
        )
    if model.modal.coverage.shortness > 0:
        summary.notes.append("The baseline covers less than a year, so its limits are widened. Train again on a year.")
    if climate := expectation.climate:
        frost = "no effect of frost" if climate.frost_c is None else f"frost sets in near {climate.frost_c:g} C"
        summary.notes.append(f"Seen from {climate.coldest_c[0]:.0f} to {climate.warmest_c[0]:.0f} C; {frost}.")
    else:
        summary.notes.append("No range of temperature was measured; weather is known by its moving all modes together.")
    return summary


def _span(span_ns: int) -> str:
    seconds = span_ns / NS_PER_S
    size, unit = next((size, unit) for size, unit in _UNITS if seconds >= 2 * size or size == 1)
    return f"{seconds / size:.0f} {unit}"


def describe(group: str, summary: GroupSummary) -> str:
    period = f", {summary.start} to {summary.end}" if parse_rfc3339(summary.start) >= YEAR_2000_NS else ""
    lines = [f"Group {group}: used {summary.used} of {summary.found} segments{period}."]
    lines += [f"Rejected {count}: {reason}." for reason, count in summary.rejected.items()] or ["Rejected none."]
    lines.append("Thresholds: " + ", ".join(f"{name} {value:.1f}" for name, value in summary.thresholds.items()) + ".")
    for mode in summary.modes:
        lines.append(
            f"Mode at {mode.frequency_hz:.2f} Hz: would detect a fall of about {mode.detectable_percent:.1f} %."
        )
    return "\n  ".join(lines + summary.notes)
