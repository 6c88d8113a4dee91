"""Finds the strain gauges of a recording, and writes their part of a site file."""

from collections.abc import Sequence

import numpy as np

from firmware_bridge.recordings.table import Table
from firmware_bridge.recordings.units import is_raw, is_thermometer, microstrain_per
from firmware_bridge.samples import NS_PER_S

COMMON_CATEGORY = 71  # of many welded details


def find_gauges(tables: Sequence[Table], unit: str | None) -> dict[str, float]:
    """With each one's rate. `unit` is that of the columns which state none, or volts or counts."""
    rates_hz: dict[str, float] = {}
    for table in tables:
        found = (
            c
            for c in table.columns
            if microstrain_per(unit if is_raw(c.unit) else c.unit or unit) and (c.unit or not is_thermometer(c))
        )
        if names := [column.name for column in found if column.name not in rates_hz]:
            steps_ns = next((np.diff(chunk.t_ns) for chunk in table.read([])), np.empty(0))
            if len(steps_ns) and 0 < (step_ns := float(np.median(steps_ns))) <= NS_PER_S:
                rates_hz |= dict.fromkeys(names, float(f"{NS_PER_S / step_ns:.4g}"))
    return rates_hz
