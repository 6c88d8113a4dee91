"""What the free lines above a table say about its rate, its start and its unit."""

import re
from dataclasses import dataclass

from firmware_bridge.recordings.sheet import Row
from firmware_bridge.recordings.stamps import is_stamp
from firmware_bridge.recordings.units import NS_PER_TIME_UNIT, is_raw, m_s2_per, spelling
from firmware_bridge.samples import NS_PER_S

# A unit may stand before the number, as in `Sample rate (kHz): 2`, or after it.
_VALUE = r"(?:[\W_]+([a-zµμ]+(?:/s)?))?[^\w.]+(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*([a-zµμ]*)"
_RATE_NAME = r"(?:sampl(?:e|ing)|scan|data)[ _]?(?:rate|freq(?:uency)?)|fs|abtastrate|(?<![a-z] )rate|rate(?=.*hz)"
_RATE = re.compile(rf"\b(?:{_RATE_NAME}){_VALUE}", re.I)
_STEP = re.compile(rf"\b(?:(?:sampl(?:e|ing)|time|scan)[ _]?(?:interval|period|step)|delta[ _]?t|dt){_VALUE}", re.I)
_HZ_PER_UNIT = {"": 1, "hz": 1, "sps": 1, "s/s": 1, "s": 1, "samples": 1, "samples/s": 1, "khz": 1000, "ks/s": 1000}
_HZ_PER_UNIT |= {"k": 1000, "ks": 1000, "ksps": 1000}
_UNIT = re.compile(r"\bunits?\b\s*(?:[:=\t]|are|in)\s*(\S+)|\b(?:values|data|accelerations?) in (\S+)", re.I)
_START = re.compile(r"\W*(?:start(?:ed)?(?:[ _]?(?:time|date))?|t0)\s*[:=\t]\s*(.+)", re.I)


@dataclass
class Preamble:
    rate_hz: float | None = None
    start: str | None = None  # what the times count from
    date_order: str | None = None
    unit: str | None = None  # of every channel


def read_preamble(rows: list[Row]) -> Preamble:
    preamble = Preamble()
    for line in ("\t".join(filter(None, row)) for row in rows):
        preamble.rate_hz = stated_rate_hz(line) or preamble.rate_hz
        if match := _UNIT.search(line):
            unit = (match[1] or match[2]).rstrip(".,;")
            preamble.unit = unit if m_s2_per(unit) or is_raw(unit) else preamble.unit
        if match := _START.fullmatch(line):
            preamble.start = next(filter(is_stamp, [match[1], match[1].partition("\t")[0]]), preamble.start)
    return preamble


def stated_rate_hz(line: str) -> float | None:
    """From a rate in a unit of frequency, or a step in a unit of time. A step of no unit counts only below 1."""
    line = line.replace("\t", " ")
    if match := _RATE.search(line) or _STEP.search(line):
        number, unit = float(match[2].replace(",", ".")), spelling(match[1] or match[3])
        if match.re is _RATE and unit in _HZ_PER_UNIT:
            return number * _HZ_PER_UNIT[unit]
        if number and (unit in NS_PER_TIME_UNIT or (match.re is _STEP and not unit and number < 1)):
            return NS_PER_S / NS_PER_TIME_UNIT[unit or "s"] / number
    return None
