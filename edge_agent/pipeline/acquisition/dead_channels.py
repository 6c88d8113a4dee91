"""Notices a dead channel between segments: dead sensors trigger no passage, so no result would tell of them."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.samples import Bools, Floats, Ints

STUCK_S = 60.0
COARSE_M_S2 = 0.004  # a converter with steps this large can hide its sensor's noise


@dataclass
class DeadChannels:
    last: Floats  # value by channel, gaps aside
    stuck: Ints  # rows since the value last changed
    missing: Ints  # rows since there last was one
    habits: Floats | None = None  # rows seen, rows that changed, and the least change; by channel

    @classmethod
    def start(cls, channels: int) -> "DeadChannels":
        return cls(np.full(channels, np.nan, np.float32), np.zeros(channels, np.int64), np.zeros(channels, np.int64))

    @property
    def often_still(self) -> Bools:
        """The coarse channels that have moved, but that rested on one value for most of the time before now."""
        if self.habits is None:
            return np.zeros(len(self.last), bool)
        rows, changes, least_change = self.habits
        still: Bools = (changes > 0) & (2 * changes < rows - self.stuck) & (least_change >= COARSE_M_S2)
        return still

    def take(self, samples: Floats) -> None:
        if self.habits is None:
            self.habits = np.repeat([[0.0], [0.0], [np.inf]], len(self.last), axis=1)
        if self.habits[2].max() >= COARSE_M_S2:  # a channel that has once made a fine step is never coarse
            steps = np.abs(np.diff(samples, axis=0, prepend=self.last[None]))
            moved = steps > 0
            self.habits[0] += len(samples)
            self.habits[1] += moved.sum(axis=0)
            self.habits[2] = np.minimum(self.habits[2], np.where(moved, steps, np.inf).min(axis=0))
        if (np.abs(samples[-1] - (samples[-2] if len(samples) > 1 else self.last)) > 0).all():
            self.stuck[:] = self.missing[:] = 0
            self.last = samples[-1].copy()
            return
        rows = np.vstack([self.last, samples])
        missing = np.isnan(rows)
        self.last = rows[len(rows) - 1 - missing[::-1].argmin(axis=0), np.arange(rows.shape[1])]
        # A lost packet does not bring a frozen sensor back to life.
        self.stuck = _trailing(missing | (rows == self.last), self.stuck - 1)
        self.missing = _trailing(missing[1:], self.missing)


def _trailing(flags: Bools, carried: Ints) -> Ints:
    return np.where(flags.all(axis=0), carried + len(flags), flags[::-1].argmin(axis=0))
