"""Works out, from names and units alone, which columns are accelerations and which nodes they belong to."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from edge_agent.pipeline.settings import MAX_GROUP_CHANNELS
from firmware_bridge.recordings.table import LONG_FORM, Column, Table, plain_name
from firmware_bridge.recordings.timeline import Feed, Tap
from firmware_bridge.recordings.units import is_raw, is_thermometer, m_s2_per, microstrain_per
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS

_SLOW_STEP_NS = NS_PER_S // 5
_NO_ACCELERATION = re.compile(
    r"\b(index|unnamed|counter|count|seq|sequence|sample|row|id|tick|battery|rssi|status|flag|label|time|speed|distance"
    r"|lat|lon|latitude|longitude|altitude|humidity|pressure|strain|roll|pitch|yaw|g[xyz]|m[xyz]|record|date|epoch|elapsed"
    r"|timestamp|[mun]?secs?|seconds|millis|micros|notes?|comments?|remarks?|event|marker)\b|gyr|magn|quaternion"
    r"|^(no|nr|number|scan)$"
)
# These count as accelerations only where nothing else could.
_UNLIKELY = re.compile(
    r"^(\w+ )*?(g [xyz]|w ?[xyz]|result|table)$|counter|euler|quat|orientation|heading|angle|angular|omega"
)
# Worked out from the axes by the app, so it would add nothing but a distortion.
_DERIVED = re.compile(r"\b(absolute|magnitude|resultant|norm)\b|^(at|tgf)$")
_AXIS = re.compile(r"([xyzXYZ]|\d+)$")
_NODE_OF = re.compile(r"(.+)[.:][^.:]+|(.+?)[ _-][xyzXYZ]")


@dataclass(frozen=True)
class Naming:
    columns: dict[str, Column]  # all of them, by the name that a site file would use
    nodes: dict[str, tuple[str, ...]]
    temperature: str | None
    feeds: list[Feed]  # in m/s2 where a unit is known, and otherwise as in the file
    accelerations: bool  # whether any column could be one; if not, the nodes hold every column, to show something
    slow: dict[str, Path]  # the columns that are left out as too slow beside the others, with their files

    @property
    def others(self) -> list[str]:
        """The columns that are taken neither for accelerations nor for the temperature."""
        taken = {self.temperature, *(name for channels in self.nodes.values() for name in channels)}
        return [name for name in self.columns if name not in taken]


def name_channels(tables: Sequence[Table], unit: str | None) -> Naming:
    """`unit` is that of the columns which state none."""
    labels = _labels(tables)
    names = [
        [f"{label}.{name}" if label else name for name in t.names] for t, label in zip(tables, labels, strict=True)
    ]
    columns: dict[str, Column] = {}
    first_in: dict[str, int] = {}
    members: dict[tuple[str, int | Path], list[str]] = defaultdict(list)
    for number, (table, own) in enumerate(zip(tables, names, strict=True)):
        for name, column in zip(own, table.columns, strict=True):
            table.find(column.name)  # refuses a name that two columns share
            if name not in columns:
                columns[name], first_in[name] = column, number
                match = _NODE_OF.fullmatch(name)
                source = table.path if table.format == LONG_FORM else number
                members[match[1] or match[2] if match else "", source].append(name)
    slow_tables = {number for number in set(first_in.values()) if _is_slow(tables[number])}
    slow = {name: tables[number].path for name, number in first_in.items() if number in slow_tables}
    slow = slow if len(slow) < len(columns) else {}
    fast = {name: column for name, column in columns.items() if name not in slow}
    chosen = _accelerations(
        {
            name: column
            for name, column in fast.items()
            if not microstrain_per(unit if is_raw(column.unit) else column.unit or unit)
        }
    )
    nodes: dict[str, tuple[str, ...]] = {}
    for (prefix, _), channels in members.items():
        kept = tuple(name for name in channels if name in (chosen or columns))
        for at in range(0, len(kept), MAX_GROUP_CHANNELS):
            nodes[_fresh_name(prefix, nodes)] = kept[at : at + MAX_GROUP_CHANNELS]
    temperature = next((name for name, column in columns.items() if is_thermometer(column)), None)
    feeds = [Feed(t, taps) for t, own in zip(tables, names, strict=True) if (taps := _taps(t, own, nodes, unit))]
    return Naming(columns, nodes, temperature, feeds, bool(chosen), slow)


def slug(text: str) -> str:
    return re.sub(r"[\W_]+", "-", text.lower()).strip("-")[:60]


def _is_slow(table: Table) -> bool:
    steps_ns = next((np.diff(chunk.t_ns) for chunk in table.read([])), np.empty(0, np.int64))
    return not len(steps_ns) or bool(np.median(steps_ns) > _SLOW_STEP_NS)


def _accelerations(columns: dict[str, Column]) -> set[str]:
    """Those that state such a unit, or else those that might be one."""
    signals = {
        name: column
        for name, column in columns.items()
        if not column.quantity and not is_thermometer(column) and not _DERIVED.search(plain_name(name))
    }
    if any(name.startswith("TotalAcceleration.") for name in signals):
        # Sensor Logger saves the same sensor several times over.
        signals = {name: column for name, column in signals.items() if name.startswith("TotalAcceleration.")}
    stated = {name for name, column in signals.items() if m_s2_per(column.unit)}
    possible = {name for name in signals if not _NO_ACCELERATION.search(plain_name(name))}
    possible = {name for name in possible if not _UNLIKELY.search(plain_name(name))} or possible
    unstated = {name for name in possible if signals[name].unit is None}
    # The unit may be written over the first of a sensor's axes alone.
    sensors = {_AXIS.sub("", name) for name in stated}
    stated |= {name for name in unstated if _AXIS.sub("", name) in sensors}
    return stated or unstated or {name for name in possible if is_raw(signals[name].unit)}


def _fresh_name(prefix: str, taken: dict[str, tuple[str, ...]]) -> str:
    name = slug(prefix) or "logger"
    return name if name not in taken else f"{name}-{len(taken) + 1}"


def _taps(table: Table, names: list[str], nodes: dict[str, tuple[str, ...]], unit: str | None) -> tuple[Tap, ...]:
    taps = []
    for node, channels in nodes.items():
        found = tuple(names.index(name) if name in names else None for name in channels)
        if any(column is not None for column in found):
            gains = [1.0 if at is None else m_s2_per(table.columns[at].unit or unit) or 1.0 for at in found]
            taps.append(Tap(node, found, np.array(gains), np.zeros(len(found))))
    return tuple(taps)


def _labels(tables: Sequence[Table]) -> list[str]:
    """Files with the same columns at the same time are different nodes, named by what sets their paths apart."""
    alike: dict[frozenset[str], list[Table]] = defaultdict(list)
    for table in tables:
        if table.start_ns >= YEAR_2000_NS:
            alike[frozenset(table.names)].append(table)
    known: dict[frozenset[str], set[str]] = defaultdict(set)
    for names, group in alike.items():
        group.sort(key=lambda table: table.start_ns)
        for table, later in pairwise(group):
            if later.start_ns <= _middle_ns(table):
                known[names] |= {_distinction(table, later), _distinction(later, table)} - {""}
    return [
        max((label for label in known[frozenset(table.names)] if table.is_of(label)), key=len, default="")
        for table in tables
    ]


def _middle_ns(table: Table) -> int:
    return (table.start_ns + max(int(chunk.t_ns[-1]) for chunk in table.read([]))) // 2


def _distinction(table: Table, other: Table) -> str:
    """The first word of the name that differs, with the word before it if it is a bare number."""
    own, theirs = next(((a, b) for a, b in zip(table.titles, other.titles, strict=False) if a != b), ("", ""))
    words, other_words = re.findall(r"[^\W_]+", own), re.findall(r"[^\W_]+", theirs)
    for at, word in enumerate(words):
        if other_words[at : at + 1] != [word]:
            return "-".join(words[max(at - word.isdigit(), 0) : at + 1])
    return ""
