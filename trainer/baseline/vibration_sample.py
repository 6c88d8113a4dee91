"""A bounded sample of a baseline's vibration, for the identification that `spanward modes` uses."""

import numpy as np

from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.features.vibration import Vibration
from firmware_bridge.samples import Floats
from trainer.baseline.passes import EvenSample
from trainer.modal.identification import Modes, identify

_MOST_RECORDS = 32
_MOST_VALUES = 300_000  # in all
_LEAST_RECORDS = 4  # in those


class VibrationSample:
    def __init__(self) -> None:
        self._sample = EvenSample[tuple[int, int, Floats]](_MOST_RECORDS)

    def take(self, segment: Segment, vibration: Vibration) -> None:
        """Of a long segment it keeps the end, where a passage has its ring-down."""
        if self._sample.wants():
            last = slice(-(_MOST_VALUES // _LEAST_RECORDS // len(vibration.values)), None)
            kept = np.where(vibration.lost[:, last], np.float32("nan"), vibration.values[:, last]).T
            t_ns = segment.t_ns if len(kept) == vibration.values.shape[1] else segment.end_ns
            self._sample.add((t_ns, segment.end_ns, np.ascontiguousarray(kept)))

    def identify(self, rate_hz: float) -> Modes:
        items = self._sample.items
        step = -(-sum(samples.size for _, _, samples in items) // _MOST_VALUES)
        records: list[Floats] = []
        last_end_ns = None
        for t_ns, end_ns, samples in items[::step]:
            # Windows that follow each other are one record, in which a low mode has more cycles.
            records.append(np.concatenate([records.pop(), samples]) if t_ns == last_end_ns else samples)
            last_end_ns = end_ns
        return identify(records, rate_hz)
