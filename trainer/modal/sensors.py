"""The channels of a recording that the agent's own checks find faulty."""

import math
from collections.abc import Iterator
from itertools import islice

from firmware_bridge.samples import Block
from trainer.inspection.contents import Contents
from trainer.inspection.findings import examine

_ENOUGH_VALUES = 2_000_000


class _Thinned(Contents):
    def blocks(self) -> Iterator[list[Block]]:
        values = sum(tally.samples * tally.width for tally in self.tallies.values())
        return islice(super().blocks(), 0, None, math.ceil(values / _ENOUGH_VALUES))


def faulty_channels(contents: Contents) -> dict[str, str]:
    """Those that are faulty in most segments, with the reason. Of a long recording, an even sample is checked."""
    faults = examine(_Thinned(**vars(contents))).faults
    return {fault.channel: fault.detail for fault, share in faults.items() if fault.channel and share > 0.5}
