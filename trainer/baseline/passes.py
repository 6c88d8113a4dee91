"""Reads the archive once through the agent's own acquisition, and keeps bounded samples of what goes by."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from edge_agent.pipeline.acquisition.band import Band
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.acquisition.stage import Acquisition
from edge_agent.pipeline.events import Event, to_the_end
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.samples import Floats

Item = TypeVar("Item")


def segments(
    site: Monitoring, batches: Iterable[list[Event]], with_peaks: bool = True
) -> Iterator[tuple[str, Segment]]:
    """Each segment with its group, exactly as the agent would cut them."""
    groups = {name: Acquisition(site, name, with_peaks) for name in site.group_nodes}
    for batch in to_the_end(batches):
        for name, acquisition in groups.items():
            yield from ((name, segment) for segment in acquisition.feed(batch))


class Refilter:
    """Few of an archive's segments are asked for their filtered signal, so they wait with only its start."""

    def __init__(self, site: Monitoring, channels: int = 1) -> None:
        self._band = Band(site.filter, site.rate_hz, channels)

    def shortened(self, segment: Segment) -> Segment:
        return replace(segment, filtered=segment.filtered[: self._band.memory].copy("F"))

    def filtered(self, segment: Segment) -> Floats:
        """The whole of it, from a segment that may have been shortened."""
        if len(segment.filtered) == len(segment.samples):
            return segment.filtered
        self._band.restart()
        filtered = self._band.apply(segment.samples, np.empty_like(segment.samples))
        filtered[: len(segment.filtered)] = segment.filtered
        return filtered


class EvenSample(Generic[Item]):
    """Between half of `most` and `most` items, spread evenly over a run of unknown length."""

    def __init__(self, most: int, expected: int = 0) -> None:
        """Told that at least so many are `expected`, it does not ask for those that it would only drop again."""
        self.items: list[Item] = []
        self._most, self._stride, self._offered = most + most % 2, 1, 0
        while self._stride * self._most < expected:
            self._stride *= 2

    def wants(self) -> bool:
        """Asks about the next item of the run. If so, `add` it."""
        if len(self.items) == self._most and self._offered % self._stride == 0:
            self.items, self._stride = self.items[::2], 2 * self._stride
        self._offered += 1
        return (self._offered - 1) % self._stride == 0

    def pass_on(self) -> None:
        """The item that was wanted is of no use: the next one takes its turn."""
        self._offered -= 1

    def add(self, item: Item) -> None:
        self.items.append(item)
