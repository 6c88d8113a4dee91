"""Tells a file's format by how it starts, or else by how its name ends, and opens it."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from firmware_bridge.recordings.arrays import open_npz, open_parquet
from firmware_bridge.recordings.file import RecordingFile
from firmware_bridge.recordings.formats import loggers, strong_motion
from firmware_bridge.recordings.formats.labview import open_labview
from firmware_bridge.recordings.formats.seismic import open_miniseed, open_with_obspy
from firmware_bridge.recordings.formats.tdms import open_tdms
from firmware_bridge.recordings.formats.trees import open_hdf5, open_mat
from firmware_bridge.recordings.formats.uff import open_uff
from firmware_bridge.recordings.table import Table
from firmware_bridge.recordings.text import open_csv

Opener = Callable[[RecordingFile], list[Table]]

_BINARY: dict[bytes, Opener] = {
    rb"\x89HDF|MATLAB.{118}(\0\x02IM|\x02\0MI)": open_hdf5,
    rb"MATLAB 5\.0": open_mat,
    rb"TDSm": open_tdms,
    rb"PAR1": open_parquet,
    rb"MS\x03|[\d ]{6}[DRQM][ \0][A-Z\d ]{12}[\x07\x08].[\0\x01]": open_miniseed,
    rb" {4}-1 *\r?\n +(?:15|58|151|164)[bB]?\s+(?:\S+[ \t]+\S|[A-Za-z])": open_uff,
}
_TEXT: dict[str, Opener] = {
    r"LabVIEW Measurement": open_labview,
    r"HBM_CATMAN_DATAFILE": loggers.open_catman,
    r"(?:.*\n){0,3}\W*QuickDAQ Data": loggers.open_quickdaq,
    r"(?s:.*)^\W*(?:FILE_INFO|SESSION_INFO|DATA_START)\W*$": loggers.open_sensorconnect,
    r";Title,.*gcdataconcepts": loggers.open_gcdc,
    r".*\bseconds_elapsed\b": loggers.open_sensor_logger,
    r'"?Time \(s\).*Absolute acceleration': partial(loggers.open_plain_export, "phyphox"),
    r"(?:.*\n)?.*Chip ?Time": partial(loggers.open_plain_export, "WitMotion"),
    r"-+\nBean(?:Sensor|Device)": partial(loggers.open_dated_export, "BeanAir", "Date"),
    r"# PLab PicoQuake": partial(loggers.open_dated_export, "PicoQuake", "Time"),
    r"TIMESERIES .*, SLIST,": partial(open_with_obspy, "SLIST"),
    r"TIMESERIES .*, TSPAIR,": partial(open_with_obspy, "TSPAIR"),
    r"Origin Time .*\nLat\.": partial(open_with_obspy, "K-NET"),
    r"(?:.*\n){2}.* TIME (?:SERIES|HISTORY) IN UNITS OF.*\n.*NPTS.*DT": strong_motion.open_peer,
    r" *(?i:Corrected accelerogram)": strong_motion.open_cesmd,
    r"EVENT_NAME:": strong_motion.open_esm,
    r"# *dataset: *GeoCSV.*\n(?:#.*\n)*# *sample_rate_hz:": strong_motion.open_geocsv,
}
_BY_SUFFIX: dict[str, Opener] = {
    **dict.fromkeys([".mseed", ".mseed2", ".mseed3", ".miniseed", ".ms", ".msd"], open_miniseed),
    **dict.fromkeys([".uff", ".unv", ".uff58"], open_uff),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], open_hdf5),
    ".tdms": open_tdms,
    ".npz": open_npz,
    ".mat": open_mat,
    ".parquet": open_parquet,
    ".sac": partial(open_with_obspy, "SAC"),
    ".gcf": partial(open_with_obspy, "GCF"),
    ".evt": partial(open_with_obspy, "Kinemetrics EVT"),
}
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
ARCHIVES = (".zip", ".gz")
_TEXTS = (".csv", ".tsv", ".txt", ".dat", ".asc", ".ascii", ".lvm", ".at2", ".v2", ".slist", ".tspair", ".geocsv")
_K_NET = re.compile(r"\.(ns|ew|ud)[12]?")
# Seismic archives name a day's file NET.STA.LOC.CHA.D.YEAR.DAY, with no extension.
_SEISMIC_DAY = re.compile(r"\w*\.\w+\.\w*\.\w+\.D\.\d{4}\.\d{3}")


def is_named_as_recording(path: Path) -> bool:
    """Whether a file that is found in a folder or an archive is worth opening."""
    suffix = path.suffix.lower()
    if suffix == ".gz":
        return is_named_as_recording(Path(path.stem))
    known = suffix in (*_TEXTS, *_BY_SUFFIX, *WORKBOOKS, *ARCHIVES)
    return known or bool(_K_NET.fullmatch(suffix) or _SEISMIC_DAY.fullmatch(path.name))


def open_tables(file: RecordingFile) -> list[Table]:
    start = file.start(128)
    opener = next((opener for mark, opener in _BINARY.items() if re.match(mark, start, re.DOTALL)), None)
    opener = opener or (open_miniseed if _SEISMIC_DAY.fullmatch(file.path.name) else None)
    opener = opener or _BY_SUFFIX.get(file.path.suffix.lower())
    if opener is None:
        head = file.head(2048)[:4096]
        opener = next((opener for mark, opener in _TEXT.items() if re.match(mark, head, re.MULTILINE)), open_csv)
    return opener(file)
