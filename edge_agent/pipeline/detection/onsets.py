"""Looks for a sudden, lasting fall of the frequencies, which a healthy bridge's drift does not make.

A Kalman filter follows the drift. For each of a few onsets, its innovations give the step that would have begun then
(the generalised likelihood ratio of Willsky and Jones, 1976). So a step is not lost when the filter has followed it.
"""

import math
from dataclasses import dataclass

import numpy as np

from edge_agent.pipeline.detection.conditions import DAY_NS
from edge_agent.pipeline.detection.expectation import DRIFT_DAYS, Scatter
from firmware_bridge.samples import Bools, Floats, Ints

_ONSETS, _LEAST_AGE = 12, 2  # a step of fewer segments is left to the windows
_SEARCHED_DAYS = 18.0  # an older onset is kept only while its alarm stands
_FREEDOM = 6.0  # of the t law by which an odd frequency loses weight
_SECONDED = 8.0  # times less odd, if the segment before gave the same
_LEAST_SHOWN = 0.5  # of a step, that must also show against the baseline. Otherwise an upset may just have ended
_UNDONE, _SURELY = 0.7, 2.5  # a share of a step, and standard deviations
_FASTEST_WEATHER = np.array([0.06, 0.9])  # at once and in a day, as shares of what a year does to this bridge
_LEAST_VARIANCE = 1e-10
# Each mode's states: the parts of its drift, the conditions' errors that pass and that last, and the air behind the
# first of these. A deck follows the air with a lag, so that error makes no step between close segments.
_MEMORY_DAYS, _DECK, _AIR = np.array([*DRIFT_DAYS, 0.25, DRIFT_DAYS[-1], 1.25]), 3, 5
_LAG = _MEMORY_DAYS[_DECK] / _MEMORY_DAYS[_AIR]
_STEADY = np.diag([1, 1, 1, 1, 1, 1 + _LAG])  # their covariance
_STEADY[_DECK, _AIR] = _STEADY[_AIR, _DECK] = 1


@dataclass(frozen=True)
class Onset:
    """A step in the log frequencies. Arrays are by mode."""

    t_ns: int
    values: Floats
    covariance: Floats
    counts: Floats  # of the segments that have shown it
    pace: float  # how fast it came, as a multiple of the fastest weather
    shared: bool = False  # the shapes changed with it


@dataclass
class Onsets:
    """The filter, and then arrays that begin with the onsets, oldest first. An age of 0 is a free place."""

    t_ns: int
    states: Floats
    covariance: Floats
    latest: Floats  # value of each mode
    times_ns: Ints
    ages: Ints  # in segments
    followed: Floats  # states by modes: how far the filter would have followed a unit step
    information: Floats  # on the step, modes by modes, and its score as one more column
    sums: Floats  # 3 by modes: segments; and weights and weighted residuals, which fade
    jumps: Floats  # by mode, from the segment before; and last, how far weather can move one in that time

    def __post_init__(self) -> None:
        if more := len(_MEMORY_DAYS) * len(self.latest) - len(self.states):  # it was stored without the air's states
            self.states, self.covariance = np.pad(self.states, (0, more)), np.pad(self.covariance, (0, more))
            self.covariance[-more:, -more:] = np.eye(more)
            self.followed = np.pad(self.followed, [(0, 0), (0, more), (0, 0)])

    @classmethod
    def none(cls, modes: int, t_ns: int, unknown: float) -> "Onsets":
        """At this time only this share of the slower drifts is unknown, as at the end of a short baseline."""
        covariance = np.kron(_STEADY * [1, unknown, unknown, 1, 1, 1], np.eye(modes))
        shapes = (len(covariance), modes), (modes, modes + 1), (3, modes), (modes + 1,)
        ages = np.zeros(_ONSETS, np.int64)
        by_onset = (np.zeros((_ONSETS, *shape)) for shape in shapes)
        return cls(t_ns, np.zeros(len(covariance)), covariance, np.zeros(modes), ages.copy(), ages, *by_onset)

    def drop(self, which: Bools) -> None:
        (kept,) = (~which).nonzero()
        for array in self.times_ns, self.ages, self.followed, self.information, self.sums, self.jumps:
            array[: len(kept)], array[len(kept) :] = array.take(kept, axis=0), 0

    def resume(self, onset: Onset, same: Floats) -> None:
        """Takes what another model's search had found. `same` is 1 where a mode here is one of its modes."""
        precision = same @ np.linalg.inv(onset.covariance)
        self.information[0] = np.column_stack([precision @ same.T, precision @ same.T @ same @ onset.values])
        self.sums[0, 0] = same @ onset.counts


class OnsetSearch:
    def __init__(
        self,
        scatter: Scatter,
        drift_parts: Floats,
        harmless: Floats,
        directions: Floats,
        weather_range: float,
        shortness: float,
    ) -> None:
        """Takes the covariances of each part of the drift, and of steps that are no damage."""
        self._eye, self._directions, self._harmless = np.eye(len(harmless)), directions.T.copy(), harmless
        self._loadings, self._scatter = np.hstack([*self._roots(drift_parts)]), scatter
        self._fastest = weather_range * _FASTEST_WEATHER
        self._seen_drift = (1 - shortness) ** 2 * scatter.drift  # a short baseline's is mostly a guess
        self._squared = (self._directions[:, None] * self._directions).reshape(self._eye.size, -1)
        self._steady = np.kron(_STEADY, self._eye)

    def add(self, onsets: Onsets, t_ns: int, residuals: Floats, unsure: Floats, standing: bool) -> Onset:
        """Gives the onset that is most like damage.

        Takes one segment's residuals and their variances, the covariances of its conditions' errors that pass and that
        last, and whether an alarm is `standing`.
        """
        self._filter(onsets, t_ns, residuals[0], residuals[1], unsure)
        information, scores = onsets.information[..., :-1] + self._eye, onsets.information[..., -1]
        squares = np.maximum(scores @ self._directions, 0) ** 2 / (information.reshape(_ONSETS, -1) @ self._squared)
        squares = squares.max(axis=1)
        best = int(((1 + squares) * (onsets.ages >= _LEAST_AGE)).argmax())
        covariance, score, (counts, weights, sums) = np.linalg.inv(information[best]), scores[best], onsets.sums[best]
        step = covariance @ score
        size, jump = score @ step + 1e-30, onsets.jumps[best]
        # Along the step, or in most of the modes: one that stays behind says little of how fast the others fell.
        shares = score / (np.abs(score).sum() + 1e-30)
        along = min(max(shares @ jump[:-1], 0), shares @ step)
        # Two standard deviations of the difference between two segments are chance.
        fastest = math.sqrt(jump[-1] ** 2 + 8 * shares**2 @ self._scatter.usual_errors**2) + 1e-30
        pace = max(along, -sorted(np.maximum(jump[:-1], step).tolist())[len(step) // 2]) / fastest
        # Drift may hide it from the baseline. So may unknown weather, the more surely if it came faster than any thaw.
        hidden = math.sqrt(abs(score @ (self._seen_drift + max(pace, 1) ** 4 * unsure.sum(axis=0)) @ score))
        shown = score @ (sums / (weights + 1e-30)) + hidden
        step *= min(max(shown / size / _LEAST_SHOWN, 0), 1) * (counts > 0) * (counts.max() >= _LEAST_AGE)
        # Frost makes steps too, of a size that no thermometer quite tells. So a rise is left to the windows: a step
        # counts from where half of it is a fall, and in full from three quarters.
        by_mode = step**2 / covariance.diagonal()
        fall = step * min(max(4 * by_mode[step < 0].sum() / (by_mode.sum() + 1e-30) - 2, 0), 1)
        found = Onset(int(onsets.times_ns[best]), fall, covariance + self._harmless, counts.copy(), float(pace))

        # The next segment needs a place. Of the two nearest in age the less likely goes, so all ages stay covered.
        stale = np.abs(t_ns - onsets.times_ns) > _SEARCHED_DAYS * DAY_NS
        stale[best] &= not standing
        # A step that a later one has undone is over, and so is all before it.
        undone, strengths = -scores @ step, information @ step @ step + 1e-30
        over = (undone > _UNDONE * strengths) & (undone**2 > _SURELY**2 * strengths) & (onsets.ages >= _LEAST_AGE)
        stale[: over.argmax()] = True
        at = int((onsets.ages[:-1] / onsets.ages[1:]).argmin())
        stale[at + int(squares[at + 1] < squares[at])] |= not stale.any()
        onsets.drop(stale)
        return found

    def _roots(self, covariances: Floats) -> Floats:
        return np.linalg.cholesky(covariances + _LEAST_VARIANCE * self._eye)

    def _filter(self, onsets: Onsets, t_ns: int, values: Floats, variances: Floats, unsure: Floats) -> None:
        kept, measured = np.exp(-abs(t_ns - onsets.t_ns) / DAY_NS / _MEMORY_DAYS), np.isfinite(values)
        moves = np.diag(kept)
        moves[_DECK, _AIR] = (kept[_AIR] - kept[_DECK]) / (1 - _LAG)
        moves = (moves[:, None, :, None] * self._eye[:, None]).reshape(self._steady.shape)
        states, covariance = moves @ onsets.states, self._steady + moves @ (onsets.covariance - self._steady) @ moves.T
        loadings = np.concatenate([self._loadings, *self._roots(unsure), 0 * self._eye], axis=1)
        values = np.where(measured, values, onsets.latest)
        innovation, spread = (values - loadings @ states) * measured, loadings @ covariance
        oddness = np.minimum(innovation**2, (values - onsets.latest) ** 2 + innovation**2 / _SECONDED)
        variances, both = np.where(measured, variances + oddness / _FREEDOM, 1), measured & measured[:, None]
        expected = spread @ loadings.T + self._scatter.correlation * np.sqrt(variances * variances[:, None])
        precision = np.linalg.inv(np.where(both, expected, self._eye)) * both
        gain = spread.T @ precision
        covariance -= gain @ spread
        onsets.states, onsets.covariance = states + gain @ innovation, (covariance + covariance.T) / 2

        new = onsets.ages == 0
        onsets.times_ns[new], onsets.jumps[new, :-1] = t_ns, values - onsets.latest
        onsets.jumps[new, -1] = self._fastest @ [1, abs(t_ns - onsets.t_ns) / DAY_NS]
        onsets.t_ns, onsets.latest = t_ns, values
        onsets.ages += 1
        onsets.followed = moves @ onsets.followed
        left = self._eye - loadings @ onsets.followed
        weighted = left.mT @ precision
        onsets.information[..., :-1] += weighted @ left
        onsets.information[..., -1] += weighted @ innovation
        onsets.followed += gain @ left
        onsets.sums[:, 1:] *= np.sqrt(kept[1])  # in twice the time of the middle drift
        onsets.sums += measured * np.array([measured, 1 / variances, values / variances])
