"""The direction of gravity at each tri-axial node: against where it has lately been, and that against the baseline.

An accelerometer's offset drifts with heat and age. So the reference follows over days, and learns each axis's answer
to temperature and its scatter as it goes. That finds steps. The reference's own drift finds creep, once it is beyond
what ageing gives. Neither needs a model.
"""

from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.layout import Layout
from firmware_bridge.samples import GRAVITY_M_S2, Bools, Floats

_FOLLOW_DAYS, _LEARN_DAYS = 4.0, 60.0  # memories of the reference, and of its slope and scatter
_JUDGING_DAYS, _MOST_HELD_DAYS = 2.0, 20.0
_ASKEW = 0.03  # of a change in gravity's length: the axes never change quite alike, which looks like tilt
_FAR = 16.0  # as a chi-square
_LEAST_MRAD = 0.08
_PER_C_MRAD = 0.5  # what temperature may do to an axis before that has been learnt
_PER_DAY_MRAD, _FIRST_DAY_MRAD = 24.0, 3.0  # how fast and how far the first sunrise may move it
_MOST_MOVE = 3.0  # standard deviations by which one segment may move the reference
_AGEING_MRAD, _AGEING_DAYS, _MOST_AGEING_MRAD = 0.7, 180.0, 2.0
_SLOPE_ERROR = 0.3  # of what was learnt over days, when it is taken across seasons
_BLIND_C, _SEASON_PER_SCATTER = 5.0, 5.0  # with no thermometer


@dataclass(frozen=True)
class Tilt:
    """By channel; NaN for a node that does not feel gravity, or is out."""

    mrad: Floats  # across gravity, from the reference
    shown_mrad: Floats  # and with the reference's own creep, at a node where that is beyond ageing
    up: Floats  # each axis's share of gravity; 0 in place of NaN
    far: Bools  # the node is well off its reference
    # Of the senses tilt, lean and gravity, one after another: values, the segment's variances, and lasting ones.
    residuals: Floats
    compared: Floats  # days since the last reading, warming, the miss, its error, and the slope

    @property
    def mrad_per_c(self) -> Floats:
        slope: Floats = self.compared[4]
        return slope


@dataclass
class Gravity:
    """By channel, in thousandths of g. Each channel counts its own days, as it may be out or start afresh."""

    reference: Floats
    reference_c: Floats  # the temperature that goes with it
    last_day: Floats
    days: Floats
    count: Floats
    sums: Floats  # running means of: warming squared, warming times shift, and the squared miss
    origin: Floats | None = None  # the reference, its temperature and its day, when the baseline ended
    # The days of a pause that the reference has yet to make up.
    unwatched: Floats = field(default_factory=lambda: np.zeros(1))
    resumed_day: float = 0.0  # when that pause ended
    # The slope across the baseline's seasons times its precision, and that precision. A day's slope may be another.
    seasons: Floats = field(default_factory=lambda: np.zeros((2, 1)))

    @classmethod
    def unknown(cls, channels: int) -> "Gravity":
        reference, reference_c = np.full((2, channels), np.nan)
        last_day, days, count = np.zeros((3, channels))
        return cls(reference, reference_c, last_day, days, count, np.zeros((3, channels)))

    def forget(self, columns: list[int]) -> None:
        self.reference[columns] = self.reference_c[columns] = np.nan
        self.days[columns] = self.count[columns] = self.sums[:, columns] = 0
        self.seasons = self.seasons * ~np.isin(np.arange(len(self.days)), columns)

    def accept(self, mrad: Floats) -> None:
        """This tilt is the new normal, and creep is counted from here."""
        self.reference, self.origin = self.reference + mrad, None

    def after_baseline(self, references: Floats) -> "Gravity":
        """Takes the reference and its temperature through the baseline, as segments by 2 by channels."""
        known = np.isfinite(references.sum(axis=1, keepdims=True))
        count, references = known.sum(axis=0).clip(1), np.where(known, references, 0)
        mrad, warm_c = ((references - references.sum(axis=0) / count) * known).swapaxes(0, 1)
        spread = np.sum(warm_c**2, axis=0) + 1e-9
        slope = np.sum(mrad * warm_c, axis=0) / spread
        # What the slope leaves is ageing, of which as much again may have passed for the seasons.
        precision = spread / np.sum(
            2 * (mrad - slope * warm_c) ** 2 + known[:, 0] * _AGEING_MRAD**2 / 10 + 1e-9, axis=0
        )
        return replace(self, origin=None, seasons=np.array([slope * precision, precision]))

    def tilt(self, layout: Layout, t_ns: int, rest_m_s2: Floats, air_c: float | None) -> Tilt:
        """`rest_m_s2` is NaN where a channel is out."""
        day, reference, same_node = t_ns / DAY_NS, self.reference, _same_node(layout.widths)
        if self.origin is None or self.days.min() < _FOLLOW_DAYS:
            now = np.array([reference, self.reference_c, self.last_day])
            self.origin = now if self.origin is None else np.where(self.days < _FOLLOW_DAYS, now, self.origin)
        gap, scatter = np.abs(day - self.last_day), self.sums[2] * (1 + 4 / np.maximum(self.count, 1))
        scatter += _LEAST_MRAD**2 + _FIRST_DAY_MRAD**2 / 2.0 ** np.minimum(self.count, 60)
        # In mrad per degree. Readings within a day of each other count as few.
        weight = np.minimum(self.count, 4 * np.minimum(self.days, _LEARN_DAYS)) / scatter
        slope_variance = 1 / (weight * self.sums[0] + _PER_C_MRAD**-2)
        slope = slope_variance * weight * self.sums[1]
        warmings = np.array(
            [(np.nan if air_c is None else air_c) - self.reference_c, self.reference_c - self.origin[1]]
        )
        blind = np.isnan(warmings)
        warmings[blind] = 0
        by_days = 1 / (slope_variance + (_SLOPE_ERROR * slope) ** 2)
        seasonal, precision = self.seasons + np.array([slope * by_days, by_days])
        misses = np.array([rest_m_s2 * (1000 / GRAVITY_M_S2) - reference, reference - self.origin[0]])
        misses -= np.array([slope, seasonal / precision]) * warmings
        variances = np.array([slope_variance, 1 / precision]) * warmings**2 + scatter
        variances[0] += blind[0] * (_BLIND_C * slope) ** 2
        young = np.minimum(_PER_DAY_MRAD * (gap + self.days / 3), _FIRST_DAY_MRAD) * np.exp(-(self.days**2))
        variances[0] += young**2 + (_AGEING_MRAD**2 / _AGEING_DAYS + scatter / _FOLLOW_DAYS) * (
            np.maximum(gap - 1, 0) + self.unwatched
        )
        ageing = np.minimum(_AGEING_MRAD**2 * (0.1 + np.abs(day - self.origin[2]) / _AGEING_DAYS), _MOST_AGEING_MRAD**2)
        variances[1] += ageing + (blind[1] | (air_c is None)) * _SEASON_PER_SCATTER**2 * scatter

        # Sums over each node's axes; a node with an axis out has none.
        whole = (np.isnan(misses[0]) @ same_node == 0) & np.isfinite(misses[0])
        before, moved = np.where(whole, reference, 0), np.where(whole & np.isfinite(misses), misses, 0)
        size = np.sqrt(before**2 @ same_node)
        felt = np.where(size > 500, 1.0, np.nan)
        up = before / np.maximum(size, 1)
        along = (moved * up) @ same_node
        across = moved - along * up
        lengths = np.sqrt(across**2 @ same_node)
        mrad = across * (felt * 1000 * np.arctan2(lengths, size + along) / np.maximum(lengths, 1e-9))
        longer = felt * (np.hypot(lengths[0], size + along[0]) - size)
        first = layout.first_columns
        # The vertical axis tells nothing of tilt.
        shown = np.where(up**2 < 0.9, mrad, np.nan).ravel()
        along_variance = ((variances[0] * up**2) @ same_node)[first]
        askew = np.fmax((_ASKEW * longer) ** 2, 0)
        lasting = np.concatenate([variances[0] / 2 + askew, variances[1], along_variance])
        own = np.concatenate([variances[0] / 2, scatter, along_variance])
        moved_squares = np.fmax(np.abs(mrad[0]), 0) ** 2 + np.fmax(np.abs(longer * up), 0) ** 2
        far = moved_squares / variances[0] @ same_node > _FAR
        crept = np.fmax(np.abs(mrad[1]), 0) ** 2 / variances[1] @ same_node > _FAR / 2
        compared = np.array([gap, warmings[0], misses[0], np.sqrt(variances[0]), slope])
        return Tilt(
            mrad[0],
            mrad[0] + crept * mrad[1],
            up * (size > 500),
            far,
            np.array([np.concatenate([shown, longer[first]]), own, lasting]),
            compared,
        )

    def follow(
        self, t_ns: int, rest_m_s2: Floats, air_c: float | None, tilt: Tilt, standing: bool, alarm: bool = False
    ) -> None:
        """While a change or a fault is `standing`, a node that is far off keeps its reference, so it does not fade."""
        gap, warming, miss, error, slope = tilt.compared
        # After a pause every reference would leap to the first reading, before the rule has had time to judge it.
        pause = np.where(np.isfinite(miss), np.maximum(gap - 1, 0), 0) + self.unwatched
        self.resumed_day = self.resumed_day if self.unwatched.any() else t_ns / DAY_NS
        held = tilt.far & standing
        if pause.max() > 1:
            unjudged = t_ns / DAY_NS - self.resumed_day < _JUDGING_DAYS and np.nansum((miss / error) ** 2 - 1) > 0
            held |= (pause > 1) & (unjudged or held.any())
        self.last_day = np.where(np.isfinite(rest_m_s2), t_ns / DAY_NS, self.last_day)
        taken = np.isfinite(miss) & ~held
        ages = held & (~tilt.far | ((pause < _MOST_HELD_DAYS) & (not alarm)))  # the offsets drift on meanwhile
        self.unwatched = np.where(taken, 0, pause + ages * np.minimum(gap, 1))
        gap = np.minimum(gap, 1) + pause
        self.count += taken
        self.days += taken * np.minimum(gap, 1)
        move = np.where(taken, np.minimum(np.maximum(miss, -_MOST_MOVE * error), _MOST_MOVE * error), 0)
        shift, memory_days = slope * warming + move, np.minimum(self.days / 3 + 1e-6, _FOLLOW_DAYS)
        # A young reference follows closely, since it cannot yet tell a sunrise from a trend.
        share = taken * np.maximum(-np.expm1(-gap / memory_days), 1 / (self.count + 1))
        self.reference += share * shift
        self.reference_c += share * warming
        # After a long pause the miss is drift, and says nothing of slope or scatter.
        share = (taken & (gap < _FOLLOW_DAYS)) * np.maximum(gap / _LEARN_DAYS, 1 / np.maximum(self.count, 1))
        self.sums += share * (np.array([warming**2, warming * shift, move**2]) - self.sums)
        np.copyto(self.reference, rest_m_s2 * (1000 / GRAVITY_M_S2), where=np.isnan(self.reference))
        np.copyto(
            self.reference_c, np.nan if air_c is None else air_c, where=np.isnan(self.reference_c) | (air_c is None)
        )


@cache
def _same_node(widths: tuple[int, ...]) -> Floats:
    """Channels by channels: 1 where both are axes of one tri-axial node."""
    nodes = np.repeat(np.arange(len(widths)), widths)
    return np.where((nodes[:, None] == nodes) & (np.array(widths)[nodes] == 3), 1.0, 0.0)
