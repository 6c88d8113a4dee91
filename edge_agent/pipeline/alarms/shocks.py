"""The peak limit. It looks at each block as it arrives, so it needs no model and waits for no other node."""

from dataclasses import dataclass, field

import numpy as np

from firmware_bridge.samples import NS_PER_S, Block, Floats

_REST_S = 30.0
# Peaks closer than this are one strike, unless the later is twice as high.
_APART_NS = 60 * NS_PER_S
_REMEMBERED = 256


@dataclass(frozen=True)
class Strike:
    t_ns: int
    column: int  # of the node
    peak_m_s2: float
    around: Block  # about the level at rest


@dataclass
class Strikes:
    rest: dict[str, Floats] = field(default_factory=dict)  # by node: gravity and offset
    spans_ns: list[tuple[int, int]] = field(default_factory=list)
    told_m_s2: float = 0.0  # the peak of the latest strike

    def check(self, block: Block, limit_m_s2: float) -> list[Strike]:
        rest = self._follow_rest(block)
        vibration = block.samples - rest
        rows = np.flatnonzero((np.abs(vibration) > limit_m_s2).any(axis=1))
        step_ns = NS_PER_S / block.rate_hz
        found = []
        for burst in np.split(rows, np.flatnonzero(np.diff(rows) * step_ns > _APART_NS) + 1) if len(rows) else []:
            start_ns, end_ns = (block.t_ns + round(int(row) * step_ns) for row in (burst[0], burst[-1]))
            peaks = np.fmax.reduce(np.abs(vibration[burst]), initial=0)
            if self._is_new(start_ns, end_ns) or peaks.max() > 2 * self.told_m_s2:
                self.told_m_s2 = float(peaks.max())
                first = max(int(burst[0]) - round(2 * block.rate_hz), 0)
                samples = vibration[first : first + round(12 * block.rate_hz)]
                around = Block(block.node, block.t_ns + round(first * step_ns), block.rate_hz, samples, block.boot)
                found.append(Strike(start_ns, int(peaks.argmax()), self.told_m_s2, around))
        return found

    def within(self, start_ns: int, end_ns: int) -> bool:
        return any(first < end_ns and start_ns <= last for first, last in self.spans_ns)

    def _follow_rest(self, block: Block) -> Floats:
        """The level before this block, or the block's own where there is none yet or the block is long."""
        present = np.isfinite(block.samples)
        level = np.sort(block.samples, axis=0)[present.sum(axis=0) // 2, np.arange(present.shape[1])]
        rest = self.rest.get(block.node, level)
        rest = np.where(np.isnan(rest), level, rest)
        share = min(len(block.samples) / block.rate_hz / _REST_S, 1)
        self.rest[block.node] = rest + share * np.nan_to_num(level - rest)
        return self.rest[block.node] if share == 1 else rest

    def _is_new(self, start_ns: int, end_ns: int) -> bool:
        for index, (first, last) in enumerate(self.spans_ns):
            if start_ns - _APART_NS <= last and first <= end_ns + _APART_NS:
                self.spans_ns[index] = min(first, start_ns), max(last, end_ns)
                return False
        self.spans_ns = [*self.spans_ns[-_REMEMBERED:], (start_ns, end_ns)]
        return True
