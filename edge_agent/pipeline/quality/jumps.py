"""Samples that no structure could have given: spikes, bursts of wild values, and a level at rest that does not hold."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edge_agent.pipeline.acquisition.grid import zeroed
from edge_agent.pipeline.acquisition.segments import Segment
from edge_agent.pipeline.layout import Layout
from edge_agent.pipeline.quality.wild_values import FEWEST_SAMPLES, LOUD_SHARE, SEEN_S, is_wild
from firmware_bridge.samples import Bools, Floats, Ints

_SPIKE_COUNTS, _COARSEST_M_S2 = 2.5, 0.1
_SPIKE_RATIO, _SPIKE_NEIGHBOURS = 6.0, np.r_[-8:0, 1:9]
_LONE_SPIKE_M_S2 = 2.0
_FEWEST_JUMPS = 2  # there and back: after one, the sensor may have been knocked, or the deck have settled
# Kurtosis less squared skewness is 1 for two levels (Pearson's inequality), 1.5 for a tone and 3 for normal noise.
_TWO_LEVELS, _FAINTEST_M_S2 = 1.35, 1e-6
_FRAME_S, _HELD_FRAMES = 0.5, np.hanning(10)[1:-1] / 4.5
_MOST_WANDER_M_S2 = 0.2  # held for those 4 s, this would move a deck by 0.4 m, or tilt it by a degree
_SLOWEST_MODE_HZ = 0.05


def steps_of(samples: Floats) -> Floats:
    """Between the distinct values of one channel."""
    return np.diff(np.unique(samples[np.isfinite(samples)]))


class Jumps:
    """Each check gives the channels that fail it."""

    def __init__(self, segment: Segment, layout: Layout, mean: Floats, rms: Floats) -> None:
        self._nearest, self._rate_hz, self._layout = segment.nearest, segment.rate_hz, layout
        self._rms = rms.astype(np.float32)
        self._vibration = segment.nearest.T - mean[:, None].astype(np.float32)  # channels by samples
        self._sizes, self._filled = np.abs(self._vibration), zeroed(self._vibration)

    def spiky(self) -> Bools:
        channels, rows = self._lone(self._sizes, 2.5 * self._rms)
        counts = 1 + (self._sizes[channels, rows] > _LONE_SPIKE_M_S2)
        return np.bincount(channels, counts, len(self._rms)) >= 2

    def bursting(self) -> Bools:
        sizes, channels, reach = self._sizes, np.arange(len(self._rms)), round(SEEN_S * self._rate_hz)
        tops = (sizes if self._filled is self._vibration else np.abs(self._filled)).argmax(axis=1)
        peaks = sizes[channels, tops]
        # A burst is large, or has gone a second later, when a structure would still ring.
        later = np.minimum(tops[:, None] + np.arange(3 * reach // 4, reach), sizes.shape[1] - 1)
        large = peaks > _LONE_SPIKE_M_S2
        wild: Bools = large | (peaks > _SPIKE_RATIO * np.fmax.reduce(sizes[channels[:, None], later], 1, initial=0))
        for channel in wild.nonzero()[0].tolist():
            top, own = int(tops[channel]), self._layout.node_numbers == self._layout.node_numbers[channel]
            # A blow that another node feels too is the bridge's.
            felt = ~own & (np.abs(tops - top) < reach / 4) & (peaks > peaks[channel] / _SPIKE_RATIO)
            axis, fewest = channel - int(own.argmax()), 3 if large[channel] else FEWEST_SAMPLES
            # A channel that is this loud for most of the segment has no burst, but noise.
            lasting = 2 * np.count_nonzero(sizes[channel] > LOUD_SHARE * peaks[channel]) > sizes.shape[1]
            suspect = not (lasting or felt.any())
            wild[channel] = suspect and is_wild(self._nearest[:, own], axis, top, self._rate_hz, fewest)
        return wild

    def unsteady(self) -> Bools:
        """A deck swings about its level at rest. A channel that holds one level and then another is broken."""
        values = self._filled
        size = max(round(_FRAME_S * self._rate_hz), 1)
        count = values.shape[1] // size
        means = np.einsum("cft->cf", values[:, : count * size].reshape(len(values), count, size)) / size
        unsteady = self._between_two_levels()
        if (slow := np.vecdot(means, means) > 0.05 * count * self._rms**2).any():
            steps = np.abs(np.diff(self._vibration))
            jumping, _ = self._lone(steps, np.where(slow, self._rms, np.inf))
            for channel in np.flatnonzero(np.bincount(jumping) >= _FEWEST_JUMPS):
                # A node that is slower than the grid repeats each of its values, so all its steps stand alone.
                unsteady[channel] |= np.mean(steps[channel] == 0) < 0.5
            if count >= 2 * len(_HELD_FRAMES) and np.ptp(means) > _MOST_WANDER_M_S2:
                unsteady |= self._wandering(means)
        return unsteady

    def _between_two_levels(self) -> Bools:
        values = self._filled / np.fmax(self._rms, _FAINTEST_M_S2)[:, None]  # so that fourth powers fit a float32
        squares = values * values
        second, third, fourth = np.vecdot(values, values), np.vecdot(squares, values), np.vecdot(squares, squares)
        two: Bools = (fourth.astype(float) * second - third**2) * values.shape[1] < _TWO_LEVELS * second**3
        for channel in two.nonzero()[0].tolist():
            # A coarse sensor at rest flickers between two counts.
            coarse = np.ptp(self._filled[channel]) <= _SPIKE_COUNTS * self._count_m_s2(channel)
            two[channel] = not coarse and _crossings(self._vibration[channel]) >= _FEWEST_JUMPS
        return two

    def _wandering(self, means: Floats) -> Bools:
        held = sliding_window_view(means, len(_HELD_FRAMES), axis=1) @ _HELD_FRAMES
        wanders: Bools = np.ptp(held, axis=1) > np.maximum(_MOST_WANDER_M_S2, self._rms / 2)
        for channel in wanders.nonzero()[0].tolist():
            wide = held[channel][np.abs(held[channel]) > np.ptp(held[channel]) / 4]
            wanders[channel] = _crossings(wide) <= max(2 * _SLOWEST_MODE_HZ * _FRAME_S * means.shape[1], 1)
        # A node that is turned moves two axes, and a deck that settles moves several nodes.
        return wanders if wanders.sum() <= max(len(wanders) // 4, 1) else np.zeros_like(wanders)

    def _lone(self, sizes: Floats, least: Floats) -> tuple[Ints, Ints]:
        """The channels and rows of those `sizes` that stand far above their neighbours, in one node only."""
        bound = sizes[:, :-2] + sizes[:, 2:]
        bound *= 2
        bound += least[:, None]
        channels, rows = np.divmod(np.flatnonzero(sizes[:, 1:-1] > bound), max(bound.shape[1], 1))
        if len(rows := rows + 1):
            around = sizes[channels[:, None], (rows[:, None] + _SPIKE_NEIGHBOURS).clip(0, sizes.shape[1] - 1)]
            lone = sizes[channels, rows] > _SPIKE_RATIO * np.sort(around)[:, -2]
            channels, rows = channels[lone], rows[lone]
        if not len(rows):
            return channels, rows
        counts_m_s2 = {channel: self._count_m_s2(channel) for channel in set(channels)}
        large = sizes[channels, rows] > _SPIKE_COUNTS * np.array([counts_m_s2[channel] for channel in channels])
        channels, rows = channels[large], rows[large]
        # A blow that several nodes feel at once is the bridge's.
        felt = np.unique(np.column_stack([rows, self._layout.node_numbers[channels]]), axis=0)[:, 0]
        own = np.bincount(felt)[rows] == 1
        return channels[own], rows[own]

    def _count_m_s2(self, channel: int) -> float:
        return float(steps_of(self._nearest[:, channel]).min(initial=_COARSEST_M_S2))


def _crossings(values: Floats) -> int:
    return int(np.count_nonzero(np.diff(values[np.isfinite(values)] > 0)))
