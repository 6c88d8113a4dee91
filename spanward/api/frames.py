"""Recordings and results as pandas DataFrames."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from edge_agent.recorded import find_column
from firmware_bridge.recordings.folder import open_recording, warn_once
from firmware_bridge.recordings.stamps import start_ns
from firmware_bridge.recordings.table import Table, join, listing
from firmware_bridge.recordings.timeline import batches
from firmware_bridge.recordings.units import celsius, is_thermometer, m_s2_per
from firmware_bridge.samples import NS_PER_S, YEAR_2000_NS, Block, Floats, Ints
from spanward.api.arguments import Recordings, opened
from spanward.api.converted import remember
from spanward.errors import InputError, plain_errors
from trainer.inspection.naming import name_channels

if TYPE_CHECKING:
    from pandas import DataFrame


@plain_errors()
def read(recordings: Recordings, **reading: Any) -> "DataFrame":
    """Reads a file, a folder, or a list of them: a row for each sample, and a column for each channel.

    Accelerations are in m/s2 and temperatures in degrees Celsius. A column whose unit is unknown stays as the file
    has it, and `attrs["units"]` gives each column's unit or None. The index is the time in UTC, or the time since the
    start where the file has no date. Nodes that sample at different instants have NaN in each other's rows. A column
    that is not an acceleration holds its latest value.

    `reading` settles a file that could be read in more than one way, as the command line's options do: `rate_hz`,
    `unit`, `dates`, `timezone`, `start`, `time_column`, `time_unit`, `decimal` and `encoding`.
    """
    import pandas

    sources, options = opened(recordings, reading)
    tables = open_recording(sources, options)
    naming = name_channels(tables, options.unit)
    blocks: dict[str, list[Block]] = {}
    for batch in batches(naming.feeds, start_ns=start_ns(options)):
        for block in batch:
            if isinstance(block, Block):
                blocks.setdefault(block.node, []).append(block)
    if not blocks:
        raise InputError(f"{sources[0]}: every value of {listing(list(naming.columns))} is empty; export it again")
    by_node = [
        pandas.DataFrame(np.concatenate([b.samples for b in own]), np.concatenate(list(map(_times_ns, own))), columns)
        for node, columns in naming.nodes.items()
        if (own := blocks.get(node))
    ]
    frame = pandas.concat([one[~one.index.duplicated()] for one in by_node], axis=1, sort=True)
    t_ns = frame.index.to_numpy(np.int64)
    units = {name: naming.columns[name].unit or options.unit for name in frame.columns}
    for name in filter(lambda name: m_s2_per(units[name]) not in (None, 1), units):
        remember(t_ns, frame[name].to_numpy())
    units = {name: "m/s2" if m_s2_per(unit) else unit for name, unit in units.items()}
    if unknown := [name for name, unit in units.items() if unit is None]:
        warn_once(f"{sources[0]} states no unit for {listing(unknown, 4)}: left as they are; give unit= to convert")
    all_known = set(units.values()) == {"m/s2"}
    for name, column in naming.columns.items():
        if name not in frame and (values := _latest(tables, name, t_ns)) is not None:
            thermometer = is_thermometer(column)
            frame[name] = celsius(values, column.unit) if thermometer else values
            units[name] = "C" if thermometer else column.unit
    dated = t_ns[0] >= YEAR_2000_NS
    frame.index = (pandas.to_datetime(t_ns, utc=True) if dated else pandas.to_timedelta(t_ns)).rename("time")
    # The one `unit` still holds for a column that is renamed, which would otherwise be taken to be in the site's.
    frame.attrs = {"units": units} | ({"unit": "m/s2"} if all_known else {})
    return frame


@plain_errors()
def to_frame(messages: Iterable[Mapping[str, Any]]) -> "DataFrame":
    """A row for each `result` among the messages, indexed by its `start` in UTC.

    Nested fields become columns such as `thresholds.di` and `channels.north.z.peak_m_s2`. A mode is named by its
    frequency in the baseline, as in `modes.3.79.frequency_hz`. `faults` and `places` stay lists.
    """
    import pandas

    rows = []
    for message in messages:
        if not isinstance(message, Mapping):
            raise InputError(f"a message is a {type(message).__name__}; give the dicts that spanward.replay gives")
        if message.get("type") == "result":
            rows.append({**message, "modes": {f"{mode['baseline_hz']:g}": mode for mode in message["modes"]}})
    frame = (
        pandas.json_normalize(rows) if rows else pandas.DataFrame(columns=["start", "end", "state", "di", "di_rmse"])
    )
    for name in "start", "end":
        frame[name] = pandas.to_datetime(frame[name], utc=True, format="ISO8601")
    # A number that is None in every result would otherwise be a column of objects.
    empty = [name for name in frame if name not in ("model", "reason", "outside") and frame[name].isna().all()]
    return frame.set_index("start").astype({name: float for name in empty if rows})


def _times_ns(block: Block) -> Ints:
    return np.asarray(np.rint(np.arange(len(block.samples)) * (NS_PER_S / block.rate_hz)), np.int64) + block.t_ns


def _latest(tables: list[Table], name: str, t_ns: Ints) -> Floats | None:
    """A column's latest value at each time. None where several files without a date leave its times in doubt."""
    chunks = [table.load([at]) for table in tables if (at := find_column(table, name)) is not None]
    if not chunks or (len(chunks) > 1 and min(chunk.t_ns[0] for chunk in chunks) < YEAR_2000_NS):
        return None
    whole = join(chunks)
    own_ns = whole.t_ns + (t_ns[0] - whole.t_ns[0] if whole.t_ns[0] < YEAR_2000_NS <= t_ns[0] else 0)
    known = np.flatnonzero(np.isfinite(whole.values[:, 0]))
    known = known[own_ns[known].argsort(kind="stable")]
    # A file's rounded times may lie just after the even ones that its samples are given.
    slack_ns = int(np.median(np.diff(t_ns[:1000]))) // 2 if len(t_ns) > 1 else 0
    latest: Floats = np.r_[np.nan, whole.values[known, 0]][np.searchsorted(own_ns[known], t_ns + slack_ns, "right")]
    return latest
