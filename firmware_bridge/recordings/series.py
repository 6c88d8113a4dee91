"""Text tables in long form, where a row's labels say whose value it holds: InfluxDB, Grafana, MQTT logs."""

import re
from collections.abc import Sequence
from itertools import pairwise

from firmware_bridge.recordings.sheet import Kind, Sheet, kind_of
from firmware_bridge.recordings.table import Column, plain_name

_DEVICE = re.compile(r"(device|node|sensor|station|channel) ?(name|id|address)?|address|mac")
_SOURCE = re.compile(r"measurement|name|host|tags?")
_QUANTITY = re.compile(r"field|series|metric|topic|variable|axis|key")
_VALUE = re.compile(r"value|payload|val|reading")
_LEAST_ROWS = 5


def device_column(sheet: Sheet, columns: Sequence[Column], time: tuple[int, ...]) -> int | None:
    """The column that says whose row it is: named so, or a label that changes while the time stands still."""
    for at, column in enumerate(columns[: len(sheet.kinds)]):
        cells = sheet.cells(at)
        labels = sheet.kinds[at] is Kind.TEXT or (all(map(str.isdigit, cells)) and len(set(cells)) * 4 <= len(cells))
        if cells and labels and _DEVICE.fullmatch(plain_name(column.name)) and not column.unit:
            return at
    for at, kind in enumerate(sheet.kinds if time else ()):
        rows = [(row[time[-1]], row[at]) for row in sheet.sample if len(row) > max(at, time[-1])]
        changes = sum(a[0] == b[0] and a[1] != b[1] for a, b in pairwise(rows))
        is_label = kind is Kind.TEXT or columns[at].name.lower() == "id"
        if is_label and 3 * changes > len(rows) > 0 and not _QUANTITY.fullmatch(plain_name(columns[at].name)):
            return at
    return None


def label_columns(sheet: Sheet, columns: Sequence[Column], device: int | None) -> tuple[int, ...]:
    """In the order in which they make a channel's name. Each column of text that InfluxDB 2 adds is a tag."""
    names = {at: plain_name(columns[at].name) for at, kind in enumerate(sheet.kinds) if kind is Kind.TEXT}
    names = {at: name for at, name in names.items() if at != device and name not in ("result", "unit", "units")}
    is_influx = any(column.name == "_time" for column in columns) or "tags" in names.values()
    is_long = any(map(is_value, columns))
    known = {at for at, name in names.items() if _QUANTITY.fullmatch(name) or _SOURCE.fullmatch(name)}
    # Elsewhere, a word that stays for many rows is a remark.
    turning = {at for at in names if 3 * sum(a != b for a, b in pairwise(sheet.cells(at))) > len(sheet.sample)}
    chosen = set(names) if is_influx else known | turning if is_long else known & turning
    sources = [at for at in sorted(chosen) if not _QUANTITY.fullmatch(names[at]) and (is_influx or at in known)]
    quantities = sorted(chosen - {*sources})
    return (*sources, *[device] * (device is not None), *quantities)  # type: ignore[arg-type]


def series_names(labels: Sequence[tuple[str, ...]], columns: Sequence[Column], device: int | None) -> list[str]:
    """`columns` are those of the labels. One that never changes is left out, unless it names a device or a quantity."""
    telling = [
        at
        for at, column in enumerate(columns)
        if at == device
        or len({each[at] for each in labels}) > 1
        or column.name.lstrip("_").lower() in ("field", "series")
    ]
    return [
        ".".join(filter(None, (each[at] if at == device else _tidied(each[at]) for at in telling))) for each in labels
    ]


def is_value(column: Column) -> bool:
    return _VALUE.fullmatch(plain_name(column.name)) is not None


def taking_turns(sheet: Sheet, signals: Sequence[int]) -> list[list[int]]:
    """The columns of each sensor, where no row holds two sensors. Otherwise all together."""
    by_rows: dict[frozenset[int], list[int]] = {}
    for column in signals:
        filled = (
            at for at, row in enumerate(sheet.sample) if kind_of("".join(row[column : column + 1])) is Kind.NUMBER
        )
        by_rows.setdefault(frozenset(filled), []).append(column)
    apart = sum(map(len, by_rows)) == len(frozenset().union(*by_rows))
    return list(by_rows.values()) if apart and min(map(len, by_rows)) >= _LEAST_ROWS else [list(signals)]


def _tidied(label: str) -> str:
    """`host=north` is north, and `deck/x` is deck.x."""
    return re.sub(r"[,/]", ".", re.sub(r"[^,=]*=", "", label)).strip(".")
