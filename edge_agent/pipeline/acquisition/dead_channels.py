"""Notices a dead channel between segments: dead sensors trigger no passage, so no result would tell of them."""

from dataclasses import dataclass

import numpy as np

from firmware_bridge.samples import Bools, Floats, Ints

STUCK_S = 60.0


@dataclass
class DeadChannels:
    last: Floats  # value by channel, gaps aside
    stuck: Ints  # rows since the value last changed
    missing: Ints  # rows since there last was one

    @classmethod
    def start(cls, channels: int) -> "DeadChannels":
        return cls(np.full(channels, np.nan, np.float32), np.zeros(channels, np.int64), np.zeros(channels, np.int64))

    def take(self, samples: Floats) -> None:
        if len(samples) > 1 and (np.abs(samples[-1] - samples[-2]) > 0).all():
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
