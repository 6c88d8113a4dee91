"""Segments kept beyond the ring of raw data, each as a plain recording."""

import bisect
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from edge_agent.pipeline.acquisition.segments import Segment
from firmware_bridge.atomic import remove_drafts
from firmware_bridge.recordings.plain import write_plain
from firmware_bridge.samples import parse_rfc3339, rfc3339


class KeptSegment(NamedTuple):
    t_ns: int
    group: str
    size: int

    @property
    def name(self) -> str:
        return f"{rfc3339(self.t_ns).replace('-', '').replace(':', '')}-{self.group}.npz"


def kept_in(folder: Path) -> list[KeptSegment]:
    found = []
    for path in folder.glob("[0-9]*Z-*.npz"):
        stamp, _, group = path.stem.partition("-")
        try:
            found.append(KeptSegment(parse_rfc3339(stamp), group, path.stat().st_size))
        except (ValueError, FileNotFoundError):
            continue
    return sorted(found)


class KeptSegments:
    """At the cap they are thinned where they lie closest, so a baseline keeps every season and a lone alarm stays."""

    def __init__(self, folder: Path, cap_bytes: float, thermometer: str | None) -> None:
        self._folder, self._cap_bytes, self._thermometer = folder, cap_bytes, thermometer
        self._groups: defaultdict[str, list[KeptSegment]] = defaultdict(list)
        for entry in kept_in(folder):
            self._groups[entry.group].append(entry)
        self._bytes = sum(entry.size for kept in self._groups.values() for entry in kept)
        remove_drafts(folder)

    def __len__(self) -> int:
        return sum(map(len, self._groups.values()))

    def add(self, group: str, segment: Segment) -> int:
        """Returns how many others had to go. A segment that is already there, from before a crash, stays as it is."""
        entry = KeptSegment(segment.t_ns, group, 0)
        path = self._folder / entry.name
        if path.exists():
            return 0
        with write_plain(path, segment.channels, self._thermometer) as writer:
            writer.write(segment.t_ns, segment.rate_hz, segment.samples, segment.temperature)
        entry = entry._replace(size=path.stat().st_size)
        bisect.insort(self._groups[group], entry)
        self._bytes += entry.size
        return self._thin()

    def _thin(self) -> int:
        thinned = 0
        while self._bytes > self._cap_bytes and len(kept := max(self._groups.values(), key=len)) > 2:
            crowded = min(range(1, len(kept) - 1), key=lambda at: kept[at + 1].t_ns - kept[at - 1].t_ns)
            entry = kept.pop(crowded)
            (self._folder / entry.name).unlink(missing_ok=True)
            self._bytes -= entry.size
            thinned += 1
        return thinned
