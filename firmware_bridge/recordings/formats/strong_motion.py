"""The text files of strong-motion databases: a header that states the step, and then one channel's values."""

import re
from dataclasses import replace

import numpy as np

from firmware_bridge.errors import InputError
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.formats.seismic import seed_column
from firmware_bridge.recordings.formats.traces import Trace, trace_tables
from firmware_bridge.recordings.stamps import moment_ns
from firmware_bridge.recordings.table import Column, NotARecording, Table
from firmware_bridge.recordings.units import m_s2_per
from firmware_bridge.samples import Floats

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_V2_DATA = re.compile(rf"^ *(\d+) +points of accel data equally spaced at +({_NUMBER}) +sec(.*)\n", re.I | re.M)
_V2_START = re.compile(
    r"(?:start|trigger) time: *(\d+)/ ?(\d+)/ ?(\d+), *(\d+): ?(\d+)(?:: ?([\d.]+))? *(?:UTC|GMT)", re.I
)


def open_peer(file: RecordingFile) -> list[Table]:
    """PEER AT2: a title, the event with the component last, the quantity with its unit, and the count with the step."""
    _, event, quantity, sizes, body = file.text().split("\n", 4)
    _require_acceleration(file, quantity.split()[0])
    count, step_s = re.findall(_NUMBER, sizes)[:2]
    unit = re.search(r"UNITS OF +([^\s.,]+)", quantity, re.IGNORECASE)
    column = Column(event.rpartition(",")[2].strip() or "ch1", unit[1].lower() if unit else "g")
    # A minus sign may touch the value before it.
    values = _values(file, re.sub(r"(?<=\d)-", " -", body).split(), int(count))
    return trace_tables(file.path, "PEER", [Trace.of(column, 0, 1 / float(step_s), values)])


def open_cesmd(file: RecordingFile) -> list[Table]:
    """CSMIP volume 2: for each channel a header, and then acceleration, velocity and displacement in fixed columns."""
    traces: list[Trace] = []
    for section in re.split(r"^/&.*\n?", file.text(), flags=re.MULTILINE):
        if not (data := _V2_DATA.search(section)):
            continue
        header, count = section[: data.start()], int(data[1])
        layout = re.search(r"\((\d+)[fe](\d+)\.", data[3], re.IGNORECASE)
        across, width = map(int, layout.groups()) if layout else (8, 10)
        lines = section[data.end() :].split("\n")[: -(-count // across)]
        cells = [line[at : at + width] for line in lines for at in range(0, len(line.rstrip()), width)]
        number = re.search(r"chan +(\d+)", header, re.IGNORECASE)
        unit = re.search(r"(?:\bin|units:) +([\w/]+)", data[3], re.IGNORECASE)
        column = Column(f"ch{number[1] if number else len(traces) + 1}", unit[1].lower() if unit else "cm/s2")
        start_ns = 0
        if start := _V2_START.search(header):
            date = "{}/{}/{} {}:{}:{}Z".format(*start.groups("00"))
            start_ns = moment_ns(str(file.path), date, replace(file.options, dates="month-first"))
        traces.append(Trace.of(column, start_ns, 1 / float(data[2]), _values(file, cells, count)))
    return trace_tables(file.path, "CESMD", traces)


def open_esm(file: RecordingFile) -> list[Table]:
    """The Engineering Strong Motion database and ITACA: lines of `KEY: value`, and then a value to a line."""
    facts, body = _header(r"([A-Z]\S*): *(.*)", file.text())
    _require_acceleration(file, facts.get("DATA_TYPE") or "ACCELERATION")
    codes = tuple(facts.get(key, "") for key in ("NETWORK", "STATION_CODE", "LOCATION", "STREAM"))
    start = facts.get("DATE_TIME_FIRST_SAMPLE_YYYYMMDD_HHMMSS")
    start_ns = moment_ns(str(file.path), f"{start}Z", file.options) if start else 0
    values = _values(file, body.split(), int(facts["NDATA"]))
    trace = Trace.of(
        Column(seed_column(codes, None).name, facts["UNITS"]), start_ns, 1 / float(facts["SAMPLING_INTERVAL_S"]), values
    )
    return trace_tables(file.path, "ESM", [trace])


def open_geocsv(file: RecordingFile) -> list[Table]:
    """EarthScope's time series: a dataset for each unbroken run, with or without a time before each value."""
    traces = []
    for dataset in re.split(r"^(?=# *dataset:)", file.text(), flags=re.MULTILINE)[1:]:
        facts, body = _header(r"# *(\w+): *(.*)", dataset)
        delimiter = {"\\t": "\t"}.get(facts.get("delimiter", ""), facts.get("delimiter") or ",")
        cells = [line.rpartition(delimiter)[2] for line in body.split("\n")[1:] if line.strip()]
        values = _values(file, cells, int(facts.get("sample_count", len(cells))))
        unit = facts.get("field_unit", "").rpartition(delimiter)[2].strip() or None
        if unit and unit.lower() == "counts" and m_s2_per(facts.get("scale_units")) and facts.get("scale_factor"):
            unit, values = facts["scale_units"], values / float(facts["scale_factor"])
        # NET_STA_LOC_CHA with perhaps a quality code, or FDSN:NET_STA_LOC_C_H_A.
        codes = re.sub(r"^FDSN:(.*)_(.*)_(.*)$", r"\1\2\3", facts.get("SID", "")).split("_")[:4]
        column = seed_column(tuple(codes), unit)
        start = facts.get("start_time")
        start_ns = moment_ns(str(file.path), start, replace(file.options, timezone=None)) if start else 0
        traces.append(Trace.of(column, start_ns, float(facts["sample_rate_hz"]), values))
    return trace_tables(file.path, "GeoCSV", traces)


def _header(line: str, text: str) -> tuple[dict[str, str], str]:
    """The keys and values of the first lines that match, and the rest of the text."""
    facts, end, pattern = {}, 0, re.compile(line + r"\n")
    while match := pattern.match(text, end):
        facts[match[1]], end = match[2].strip(), match.end()
    return facts, text[end:]


def _require_acceleration(file: RecordingFile, quantity: str) -> None:
    if quantity.upper() != "ACCELERATION":
        raise NotARecording(f"{file.path}: holds {quantity.lower()[:40]}; give the file of the acceleration")


def _values(file: RecordingFile, cells: list[str], count: int) -> Floats:
    if len(cells) < count or not count:
        raise InputError(f"{file.path}: has {len(cells)} of the {count} values that it states; copy or export it again")
    return np.array(cells[:count], float)
