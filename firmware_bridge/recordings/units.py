"""Units as files spell them."""

import re
import unicodedata

from firmware_bridge.nodes import M_S2_PER_UNIT
from firmware_bridge.recordings.table import Column
from firmware_bridge.samples import GRAVITY_M_S2, Floats

_METRES = {"m": 1.0, "cm": 0.01, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "in": 0.0254, "ft": 0.3048}
_M_S2 = {
    **M_S2_PER_UNIT,
    **{f"{length}/s2": metres for length, metres in _METRES.items()},
    **dict.fromkeys(["gs", "g's", "gn", "g-force", "gforce"], GRAVITY_M_S2),
    **dict.fromkeys(["millig", "milli-g"], GRAVITY_M_S2 * 1e-3),
    **dict.fromkeys(["ug", "microg", "micro-g"], GRAVITY_M_S2 * 1e-6),
    **dict.fromkeys(["ms2", "mps2", "mss"], 1.0),
    "mgal": 1e-5,
}
NS_PER_TIME_UNIT = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 10**9),
    **dict.fromkeys(["ms", "msec", "millis", "millisecond", "milliseconds"], 10**6),
    **dict.fromkeys(["us", "usec", "micros", "microsecond", "microseconds"], 10**3),
    **dict.fromkeys(["ns", "nsec", "nanos", "nanosecond", "nanoseconds"], 1),
    **dict.fromkeys(["min", "minutes"], 60 * 10**9),
    **dict.fromkeys(["h", "hours"], 3600 * 10**9),
    **dict.fromkeys(["d", "days"], 86_400 * 10**9),
}
_MICROSTRAIN = dict.fromkeys(["microstrain", "ustrain", "ustr", "ue", "uε", "um/m", "uin/in"], 1.0)
_MICROSTRAIN |= dict.fromkeys(["strain", "ε", "m/m", "mm/mm", "in/in"], 1e6)
_TEMPERATURES = {"c", "celsius", "f", "fahrenheit", "k", "kelvin"}
_RAW = {"v", "mv", "volt", "volts", "counts", "count", "lsb", "bits", "raw"}
_OTHERS = {"m", "mm", "um", "m/s", "mm/s", "km/h", "mph", "kn", "deg", "°", "rad", "rad/s", "deg/s", "°/s", "hz", "%"}
_OTHERS |= {"pa", "hpa", "kpa", "mpa", "ut", "dbm", "db", "%rh"}
_OTHERS |= {"mrad", "urad", "mdeg", "arcsec", "mm/m", "cm", "cm/s"}
_OTHERS |= {"km", "ft", "mi", "kph", "knots"}
_BRACKETED = re.compile(r"(.*?\S)[\s_]*[(\[{]([^()\[\]{}]*)[)\]}]")
_SUFFIXED = re.compile(r"(.+?)(?:_|,? in |, ?| / | )(m_s2|m_s_2|[^\s_]+)")


def spelling(unit: str) -> str:
    """One spelling for m/s², m/s^2, m s-2, m/sec/sec and the like."""
    text = unicodedata.normalize("NFKC", unit).casefold().replace("\N{GREEK SMALL LETTER MU}", "u")
    text = re.sub(r"[\s^*·()\[\]]", "", text).replace("\N{MINUS SIGN}", "-")
    text = re.sub(r"met(er|re)s?", "m", text)
    text = re.sub(r"^(°|º|o|deg(rees?)?_?)(?=[cfk])", "", text)
    return re.sub(r"([/_]s(ec(ond)?)?(_?2|/s(ec(ond)?)?|squared)|\.?s-2)$", "/s2", text)


def m_s2_per(unit: str | None) -> float | None:
    """None for what is not a unit of acceleration."""
    return _M_S2.get(spelling(unit)) if unit else None


def microstrain_per(unit: str | None) -> float | None:
    """None for what is not a unit of strain."""
    return _MICROSTRAIN.get(spelling(unit)) if unit else None


def is_raw(unit: str | None) -> bool:
    """Whether values in this unit could be an accelerometer's, short of its sensitivity."""
    return unit is not None and spelling(unit) in _RAW


def is_thermometer(column: Column) -> bool:
    if column.unit:
        return spelling(column.unit) in _TEMPERATURES
    return re.search(r"temp(?![os])", column.name, re.IGNORECASE) is not None


def is_unit(text: str) -> bool:
    return any(
        spelling(text) in known for known in (_M_S2, NS_PER_TIME_UNIT, _MICROSTRAIN, _TEMPERATURES, _RAW, _OTHERS)
    )


def celsius(values: Floats, unit: str | None) -> Floats:
    scale = spelling(unit or "c")[:1]
    if scale == "f":
        return (values - 32) / 1.8
    return values - 273.15 if scale == "k" else values


def column_of(heading: str) -> Column:
    """Splits a heading such as `Acceleration X (g)` or `az_mg` into name and unit."""
    heading = heading.strip()
    if match := _BRACKETED.fullmatch(heading):
        name, unit = match[1], match[2].strip()
        if not unit or is_unit(unit) or re.search(r"[/°]|[^\x00-\x7f]", unit):
            return Column(name, unit or None, heading)
    # A capital G after a name is as often a girder or a grid line.
    if (match := _SUFFIXED.fullmatch(heading)) and m_s2_per(match[2]) and not re.search(r"[^, ] G$|_G$", heading):
        return Column(match[1], match[2], heading)
    return Column(heading)
