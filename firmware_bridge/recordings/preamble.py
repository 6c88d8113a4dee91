"""What the free lines above a table say about its rate, its start and its unit."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from firmware_bridge.recordings.sheet import Row
from firmware_bridge.recordings.stamps import is_stamp
from firmware_bridge.recordings.units import NS_PER_TIME_UNIT, is_raw, m_s2_per, spelling
from firmware_bridge.samples import NS_PER_S

# A unit may stand before the number, as in `Sample rate (kHz): 2`, or after it.
_VALUE = r"(?:[\W_]+([a-zµμ]+(?:/s)?))?[^\w.]+(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*([a-zµμ]*)"
# 1,000 and 1 000 may be a thousand or one, and a separator may have cut 12,5 into two cells.
_IN_DOUBT = re.compile(r"[1-9]\d{0,2},\d{3}(?!\d)|\d+(?:[.,']\d+){2}|\d+[ '\xa0\u202f]\d+ *(?:[a-zµμ]|$)", re.I)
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
    lines = ["\t".join(filter(None, row)) for row in rows]
    preamble = Preamble(_agreed_rate_hz(lines))
    for line in lines:
        if match := _UNIT.search(line):
            unit = (match[1] or match[2]).rstrip(".,;")
            preamble.unit = unit if m_s2_per(unit) or is_raw(unit) else preamble.unit
        if match := _START.fullmatch(line):
            preamble.start = next(filter(is_stamp, [match[1], match[1].partition("\t")[0]]), preamble.start)
    return preamble


def _agreed_rate_hz(lines: Iterable[str]) -> float | None:
    """None if the lines differ, as when a GPS has a rate of its own. A step is often rounded, so a rate outranks it."""
    rates = list(filter(None, map(stated_rate_hz, sorted(lines, key=lambda line: not _RATE.search(line)))))
    return rates[0] if rates and math.isclose(min(rates), max(rates), rel_tol=0.05) else None


def stated_rate_hz(line: str) -> float | None:
    """From a rate in a unit of frequency, or a step in a unit of time. A step of no unit counts only below 1."""
    line = line.replace("\t", " ")
    if (match := _RATE.search(line) or _STEP.search(line)) and not _is_in_doubt(line, match):
        number, unit = float(match[2].replace(",", ".")), spelling(match[1] or match[3])
        if match.re is _RATE and unit in _HZ_PER_UNIT:
            return number * _HZ_PER_UNIT[unit]
        if number and (unit in NS_PER_TIME_UNIT or (match.re is _STEP and not unit and number < 1)):
            return NS_PER_S / NS_PER_TIME_UNIT[unit or "s"] / number
    return None


def _is_in_doubt(line: str, match: re.Match[str]) -> bool:
    """A number that is given again for each channel is not."""
    return bool(_IN_DOUBT.match(line, match.start(2))) and line[match.end(2) :].split()[:1] != [match[2]]
