"""Pairs two sets of modes all at once, by shape, damping and order. There is no bound on how far one may move.

Costs are negative log odds. Modes mostly move together, so each likely common shift is tried, and a mode's own shift
about it has Cauchy's heavy tails. A break is tried too, which may take a third off some modes and leave the others.
"""

import lap
import numpy as np

from firmware_bridge.samples import Floats, Ints

MISSING = 9.0  # the cost of leaving a mode unpaired
_COMMON_SHIFT, _OWN_SHIFT = 0.03, 0.015  # usual sizes, of the log frequency
_UNEVENNESS = 0.2, 0.02  # of a common shift, by which the modes differ: after damage or frost, or a softening of all
_FAR = 4.0  # times a mode's usual shift
_RISING = 1.5  # the cost of a mode that rises by itself, which is rarer than a fall
_BREAK, _STRUCK = 2.5, 2.0  # the costs of a break, and then of each mode that falls
_DEEPEST_FALL = 0.5  # of the log frequency; beyond it they grow rare
_HINGES = 2  # that a break makes. By Rayleigh's interlacing theorem, a mode falls past no more modes than that
_WORTHWHILE = 0.5  # of cost, which another common shift must be able to save
_SHAPE = 10.0  # for each factor e that the modal assurance criterion falls short of 1
_DAMPING_SPREAD = 0.7  # of its logarithm
_LIKE_SHAPES = 2.0  # of cost; shapes that differ by less cannot vouch for a change of order
_PASSING, _NEIGHBOURS = 0.25, 0.1  # the cost of such a change; and the gap, of the log frequency, at which it doubles


def pair(
    before_hz: Floats,
    after_hz: Floats,
    mac: Floats,
    before_damping: Floats,
    after_damping: Floats,
    penalty: Floats | float = 0.0,
    missing: Floats | float = MISSING,
    far_penalty: Floats | float = 0.0,
    oddness: Floats | float = 0.0,
    break_penalty: float = 0.0,
) -> tuple[Ints, Ints]:
    """The indices of the pairs in each set, in the order of the first.

    `mac` is the modal assurance criterion, before by after. A damping ratio may be NaN. `penalty` is a further cost of
    each pair, such as that of a pole that may be no mode, and `missing` may be given for each mode before.
    `far_penalty` counts only where a mode would have moved far by itself. `oddness` adds to the cost of unlike shapes,
    and `break_penalty` to that of a break.
    """
    shifts = np.log(after_hz / before_hz[:, None])
    unlike = -_SHAPE * np.log(np.fmax(mac, 1e-9)) + oddness
    # Against leaving the mode unpaired, so only a negative cost makes a pair.
    costs = unlike + np.log1p(damping_misfit(before_damping, after_damping)) + penalty - np.reshape(missing, (-1, 1))
    tried = sorted({0.0, *np.rint(shifts[costs < 0] / _OWN_SHIFT).tolist()})
    hypotheses = [(step, each) for step in tried for each in _UNEVENNESS[: 1 + (abs(step) > _FAR)]]
    steps, unevenness = np.array(hypotheses).T[:, :, None, None]
    common = _OWN_SHIFT * steps
    spread, uneven = 1 + (unevenness * steps) ** 2, 1 + (_UNEVENNESS[0] * steps) ** 2
    own = ((shifts - common) / _OWN_SHIFT) ** 2 / spread
    # With few modes, a common shift is little more than one mode's own.
    alone = own + (common / _OWN_SHIFT / max(len(before_hz), 1) ** 2) ** 2
    far = far_penalty * alone / (alone + _FAR**2) + _RISING * (shifts > common) * own / (own + _FAR**2)
    by_common = np.fmin(costs + np.log(spread) / 2 + np.log1p(own) + far, 0)
    # An even shift is the rarer, by as much as it would favour a single mode.
    priors = np.log((1 + (common / _COMMON_SHIFT) ** 2) * np.sqrt(uneven / spread)).ravel()
    bounds = priors + by_common.min(axis=2, initial=0).sum(axis=1)
    least, best = np.inf, (np.empty(0, int), np.empty(0, int))
    for at in bounds.argsort() if costs.size else ():
        if bounds[at] > least - _WORTHWHILE:
            break
        cost, pairs = _in_order(by_common[at], unlike, before_hz, after_hz, least - priors[at])
        if priors[at] + cost < least:
            least, best = priors[at] + cost, pairs
    breaking = _BREAK + break_penalty
    if breaking + costs.min(axis=1, initial=0).sum() < least - _WORTHWHILE and costs.size:
        passed = np.sum((after_hz[:, None] < before_hz) & (before_hz < before_hz[:, None, None]), axis=2)
        broken = np.fmin(costs + _after_a_break(shifts, far_penalty) + _STRUCK * (passed - _HINGES).clip(0), 0)
        if breaking + broken.min(axis=1).sum() >= least:
            return best
        cost, pairs = _in_order(broken, unlike, before_hz, after_hz, least - breaking)
        # The surest of the fallen modes must show the break by itself. The others may then be faint.
        penalties = np.broadcast_to(far_penalty, shifts.shape)[pairs][shifts[pairs] < -_FAR * _OWN_SHIFT]
        if len(penalties) and breaking + cost + penalties.min() < least:
            best = pairs
    return best


def damping_misfit(before: Floats, after: Floats) -> Floats:
    """Before by after: the square of the change in damping, in units of its usual spread. 0 if either is NaN."""
    changes = np.log(np.maximum(after, 1e-3) / np.maximum(before, 1e-3)[:, None]) / _DAMPING_SPREAD
    misfit: Floats = np.fmax(changes**2, 0)
    return misfit


def _after_a_break(shifts: Floats, far_penalty: Floats | float) -> Floats:
    """The cost of each shift if each mode either stays or falls by any amount."""
    squares = shifts**2
    stays = np.log1p(squares / _COMMON_SHIFT**2) + far_penalty * squares / (squares + (_FAR * _OWN_SHIFT) ** 2)
    falls = _STRUCK + np.log1p(np.square((2 * shifts / _DEEPEST_FALL + 1) ** 2))
    least: Floats = np.minimum(stays, falls, out=stays, where=shifts < 0)
    return least


def _in_order(
    costs: Floats, unlike: Floats, before_hz: Floats, after_hz: Floats, limit: float
) -> tuple[float, tuple[Ints, Ints]]:
    """The cheapest pairs, and their cost, if modes of like shape must pay for passing each other.

    Close neighbours move together and so keep their order, but a mode from further off may fall past one that stays.
    No pairs, at an infinite cost, if they cannot cost less than `limit`.
    """
    cost, before, after = _assigned(costs)
    best = np.inf, (before[:0], after[:0])
    while cost < limit:
        from_hz, to_hz = before_hz[before], after_hz[after]
        if not (passed := (from_hz[:, None] < from_hz) & (to_hz[:, None] > to_hz)).any():
            return cost, (before, after)
        among = unlike[before][:, after]
        swapping = among - among.diagonal()
        if not len(crossed := np.argwhere(passed & (swapping + swapping.T < _LIKE_SHAPES))):
            return cost, (before, after)
        gaps = np.diff(np.log(from_hz[crossed])).ravel()
        if (total := cost + _PASSING * np.sum(1 + (_NEIGHBOURS / gaps) ** 2)) < limit:
            limit, best = total, (total, (before, after))
        choices = [costs.copy(), costs.copy()]
        for without, at in zip(choices, crossed[gaps.argmin()], strict=True):
            without[before[at], after[at]] = 0
        (cost, before, after), costs = min(((_assigned(each), each) for each in choices), key=lambda one: one[0][0])
    return best


def _assigned(costs: Floats) -> tuple[float, Ints, Ints]:
    """Takes costs of 0 or less, where 0 is no pair."""
    square = np.zeros((max(costs.shape),) * 2)
    square[: costs.shape[0], : costs.shape[1]] = costs
    cost, after, _ = lap.lapjv(square)
    (before,) = (square[np.arange(len(square)), after] < 0).nonzero()
    return cost, before, after[before].astype(int)
