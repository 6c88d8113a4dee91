"""Tables with a unit in every cell, as Grafana formats them."""

import re

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.file import RecordingFile, ScratchText
from firmware_bridge.recordings.sheet import split
from firmware_bridge.recordings.units import is_unit, m_s2_per

_UNIT = re.compile(r"""(?:(?<=\d)|(?<=\d\.)) ?((?![eE][-+]?\d)[^\W\d_][^\s,;|"]{0,11}|°\w|%)(?="?(?:[,;|\t]|$))""")
_HEAD = 1 << 14


def has_units_in_cells(file: RecordingFile) -> bool:
    lines = file.head(_HEAD).splitlines()[-6:]
    # A setting such as a range of 2g never changes.
    values = [
        [re.split(r"[,;|\t]", line[: unit.start()])[-1] for unit in _UNIT.finditer(line) if m_s2_per(unit[1])]
        for line in lines
    ]
    return len(lines) == 6 and all(values) and any(each != values[0] for each in values)


def without_units(file: RecordingFile) -> tuple[RecordingFile, str]:
    """A copy with the numbers alone, and a row as it was."""
    scratch, first, units = ScratchText(), "", list[str]()
    with file.open_text() as lines, scratch.writing() as out:
        for number, line in enumerate(lines, 1):
            own = list(filter(is_unit, _UNIT.findall(line))) if line.lstrip('"')[:1].isdigit() or first else []
            if own and not first:
                first, units = line, own
            if own != units if len(own) >= len(units) else not set(own) <= set(units):
                problem = f"has the units {', '.join(own)} after {', '.join(units)}"
                raise InputError(f"{file.path}, line {number}: {problem}; export it with formatting turned off")
            out.write(_UNIT.sub(_unless_a_unit, line) if own else line)
    return scratch.as_file(file.path, file.options), first


def _unless_a_unit(word: re.Match[str]) -> str:
    return "" if is_unit(word[1]) else word[0]


def units_by_column(row: str, separator: str) -> dict[int, str]:
    found = ((at, _UNIT.search(cell.strip())) for at, cell in enumerate(next(split([row], separator))))
    return {at: unit[1] for at, unit in found if unit and is_unit(unit[1])}
