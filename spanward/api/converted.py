"""Knows the columns that `read` has put into m/s2 by their values, since pandas drops a frame's units in a merge."""

from collections import deque
from dataclasses import replace

import numpy as np

from firmware_bridge.recordings.table import Table
from firmware_bridge.samples import Floats, Ints

_MOST_PROBES, _LEAST_MATCHES = 4096, 3
_given: deque[tuple[Ints, Floats]] = deque(maxlen=256)


def remember(t_ns: Ints, m_s2: Floats) -> None:
    known = np.flatnonzero(np.isfinite(m_s2))[:: len(m_s2) // _MOST_PROBES + 1]
    _given.append((t_ns[known], m_s2[known]))


def with_lost_units(table: Table) -> Table:
    columns = (
        replace(column, unit="m/s2") if _given and not column.unit and _was_given(table, at) else column
        for at, column in enumerate(table.columns)
    )
    return replace(table, columns=tuple(columns))


def _was_given(table: Table, at: int) -> bool:
    whole = table.load([at])
    for t_ns, m_s2 in _given:
        rows = np.searchsorted(whole.t_ns, t_ns).clip(max=len(whole.t_ns) - 1)
        shared = whole.t_ns[rows] == t_ns
        same = whole.values[rows[shared], 0] == m_s2[shared]
        if same.sum() > len(same) / 2 and len(np.unique(m_s2[shared][same])) >= _LEAST_MATCHES:
            return True
    return False
