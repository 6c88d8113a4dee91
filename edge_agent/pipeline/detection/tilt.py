"""The direction of gravity at each tri-axial node, against where it has lately been.

An accelerometer's offset drifts with heat and age. So the reference follows over days, and learns each axis's answer
to temperature and its scatter as it goes. That finds steps and fast creep, and needs no model.
"""

import math
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import GRAVITY_M_S2, Bools, Floats

_FOLLOW_DAYS, _LEARN_DAYS = 4.0, 60.0  # memories of the reference, and of its slope and scatter
FAR_TILT = 16.0  # as a chi-square
_LEAST_MRAD = 0.08
_OFF_LEVEL_RAD = 0.02  # a usual mounting with its offsets. Gravity shows this share of a turn about the vertical
_PER_C_MRAD = 0.5  # what temperature may do to an axis before that has been learnt
_PER_DAY_MRAD, _FIRST_DAY_MRAD = 24.0, 3.0  # how fast and how far the first sunrise may move it
_DRIFT_MRAD2_PER_DAY = 0.02
_MOST_PULL = 3.0  # standard deviations by which one segment may move the reference
_LONGER_MRAD = 10.0  # a change of 1 % in the length of gravity is no movement of the bridge


@dataclass(frozen=True)
class Tilt:
    """By channel; NaN for a node that does not feel gravity, or is out."""

    mrad: Floats  # across gravity
    error_mrad: Floats
    replaced: Bools  # the length of gravity has changed too
    moved: Floats  # the share by which that turn, or that length, would move any reading of the node; never NaN


def tilted_nodes(layout: Layout, mrad: Floats, error_mrad: Floats) -> Bools:
    return np.bincount(layout.node_numbers, np.nan_to_num(mrad / error_mrad) ** 2) > FAR_TILT


@dataclass
class Gravity:
    """By channel, in thousandths of g. Each channel counts its own days, as it may be out or start afresh."""

    reference: Floats
    reference_c: Floats  # the temperature that goes with it
    last_day: Floats
    days: Floats
    count: Floats
    sums: Floats  # running means of: warming squared, warming times shift, and the squared miss

    @classmethod
    def unknown(cls, channels: int) -> "Gravity":
        reference, reference_c = np.full((2, channels), np.nan)
        last_day, days, count = np.zeros((3, channels))
        return cls(reference, reference_c, last_day, days, count, np.zeros((3, channels)))

    def forget(self, columns: list[int]) -> None:
        self.reference[columns] = self.reference_c[columns] = np.nan
        self.days[columns] = self.count[columns] = self.sums[:, columns] = 0

    def tilt(self, layout: Layout, t_ns: int, rest_m_s2: Floats, air_c: float | None) -> Tilt:
        """`rest_m_s2` is NaN where a channel is out."""
        _, _, miss, error = self._compare(t_ns, rest_m_s2, air_c)
        mrad, replaced = np.full(len(miss), np.nan), np.zeros(len(miss), bool)
        for axes in layout.triaxial.values():
            if (size := np.linalg.norm(self.reference[axes])) > 500:
                up, now = self.reference[axes] / size, self.reference[axes] + miss[axes]
                replaced[axes] = abs(np.linalg.norm(now) - size) > _LONGER_MRAD + _MOST_PULL * error[axes].max()
                across = now - (now @ up) * up
                mrad[axes] = (
                    across * 1000 * math.atan2(np.linalg.norm(across), now @ up) / (np.linalg.norm(across) or 1)
                )
        moved = np.sqrt(np.bincount(layout.node_numbers, np.nan_to_num(miss) ** 2))[layout.node_numbers] / 1000
        if (tilted := tilted_nodes(layout, mrad, error)).sum() == 1:
            # It may have been mounted anew, with its level axes turned far further than gravity shows.
            moved[tilted[layout.node_numbers] & (np.abs(self.reference) < 900)] /= _OFF_LEVEL_RAD
        return Tilt(mrad, error, replaced, moved * np.isfinite(mrad))

    def follow(self, t_ns: int, rest_m_s2: Floats, air_c: float | None, held: Bools) -> None:
        """The reference of a `held` channel stays where it is, so that a change that stands does not fade."""
        gap, warming, miss, error = self._compare(t_ns, rest_m_s2, air_c)
        self.last_day = np.where(np.isfinite(rest_m_s2), t_ns / DAY_NS, self.last_day)
        taken = np.isfinite(miss) & ~held
        self.count += taken
        self.days += taken * np.minimum(gap, 1)
        pull = np.where(taken, np.clip(miss, -_MOST_PULL * error, _MOST_PULL * error), 0)
        shift, at_least = self._slope()[0] * warming + pull, 1 / (self.count + 1)
        # A young reference follows closely, since it cannot yet tell a sunrise from a trend.
        share = taken * np.maximum(-np.expm1(-gap / np.clip(self.days / 3, 1e-6, _FOLLOW_DAYS)), at_least)
        self.reference += share * shift
        self.reference_c += share * warming
        # After a long pause the miss is drift, and says nothing of slope or scatter.
        share = (taken & (gap < _FOLLOW_DAYS)) * np.maximum(gap / _LEARN_DAYS, 1 / self.count.clip(1))
        self.sums += share * (np.array([warming**2, warming * shift, pull**2]) - self.sums)
        self.reference = np.where(np.isnan(self.reference), rest_m_s2 * 1000 / GRAVITY_M_S2, self.reference)
        self.reference_c = np.where(np.isnan(self.reference_c), np.nan if air_c is None else air_c, self.reference_c)

    def _compare(self, t_ns: int, rest_m_s2: Floats, air_c: float | None) -> tuple[Floats, Floats, Floats, Floats]:
        """Days since the last reading, degrees above the reference, the miss, and its standard deviation."""
        gap = np.abs(t_ns / DAY_NS - self.last_day)
        warming = np.nan_to_num((np.nan if air_c is None else air_c) - self.reference_c)
        slope, slope_variance = self._slope()
        young = np.minimum(_PER_DAY_MRAD * (gap + self.days / 3), _FIRST_DAY_MRAD) * np.exp(-(self.days**2))
        variance = self._scatter() + slope_variance * warming**2 + young**2
        variance += _DRIFT_MRAD2_PER_DAY * np.maximum(gap - 1, 0)
        miss = rest_m_s2 * 1000 / GRAVITY_M_S2 - self.reference - slope * warming
        return gap, warming, miss, np.sqrt(variance)

    def _scatter(self) -> Floats:
        scatter: Floats = (
            self.sums[2] * (1 + 4 / self.count.clip(1))
            + _LEAST_MRAD**2
            + _FIRST_DAY_MRAD**2 / 2.0 ** self.count.clip(0, 60)
        )
        return scatter

    def _slope(self) -> tuple[Floats, Floats]:
        """In mrad per degree, and its variance. Readings within a day of each other count as few."""
        weight = np.minimum(self.count, 4 * self.days.clip(0, _LEARN_DAYS)) / self._scatter()
        variance = 1 / (weight * self.sums[0] + _PER_C_MRAD**-2)
        return variance * weight * self.sums[1], variance
