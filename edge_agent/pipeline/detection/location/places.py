"""The stretches of the bridge where a change would give what the senses have lately measured.

Each trial gets its likelihood under the healthy covariance and the beam's own error. The places are the fewest that
together hold most of the probability, so mirror places that fit alike are both given.
"""

import math
from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import numpy as np
from msgspec.structs import replace

from edge_agent.pipeline.detection.likelihood import chi_square_limit
from edge_agent.pipeline.detection.location.signatures import Signatures
from edge_agent.pipeline.detection.location.trials import trials_of
from edge_agent.pipeline.detection.rule import Judgement
from edge_agent.pipeline.detection.stack import Stack
from edge_agent.pipeline.features.reading import Sense
from edge_agent.pipeline.messages import Place, PlaceKind
from firmware_bridge.samples import Bools, Floats, Ints

_KIND_CHANCES: dict[PlaceKind, float] = {"stiffness": 0.5, "support": 0.25, "bearing": 0.25}
# The beam's error, as a share of the measured change: of a feature, and of those that it goes with.
_MODEL_ERROR = 0.07
_SIZE_ERROR = 0.25  # between the sizes that are tried
_LOSS_ERROR, _SIZED_TRIALS = 0.2, 200  # of the log flexibility that a beam gives
_QUANTILES = np.array([NormalDist().inv_cdf((step + 0.5) / 31) for step in range(31)])
_FADED_TILT = 2.0  # times its error: the reference takes up a tilt of a few standard deviations
_TAILS, _REWEIGHTINGS = 4.0, 3  # Student's degrees of freedom, and the steps that fit a size under them
_LEAST_GAIN = 8.0  # in -2 log likelihood, by which a change must fit better than none
_MOST_MISFIT = 1.5  # times what chance gives: beyond it, the tilt or a part of the vibration does not fit
# Costs are tempered. The healthy covariance is wide, to prevent false alarms, so a faint change is placed
# better than it says. The beam errs alike in many features, so a plain one, of this gain or more, is placed worse.
_LEAST_TEMPERING, _PLAIN_GAIN = 0.5, 40.0
_HELD = 0.9  # of the probability
_ALIKE = 0.8  # a place this nearly as likely as the last one taken, such as its mirror image, is taken too
_WIDEST = 0.75  # of the modelled length: places that cover more tell nothing


@dataclass(frozen=True)
class Mean:
    """Of one sense's recent residuals."""

    measured: Bools  # the others are left out of both arrays
    values: Floats
    covariance: Floats


def means_of(stack: Stack, judgement: Judgement, window: int) -> dict[Sense, Mean]:
    """Tilt is the step or the creep, whichever tells more."""
    weighed, found = judgement.weighed, dict[Sense, Mean]()
    for sense, at in stack.at.items():
        measured = weighed.means.counts[window, at] > 0
        blocks, columns = np.divmod(at[measured], stack.shape[1])
        covariance = weighed.covariance[window, blocks[:, None], columns[:, None], columns] * (
            blocks[:, None] == blocks
        )
        found[sense] = Mean(measured, weighed.means.values[window, at[measured]], covariance)
    odds = dict(zip(stack.senses, judgement.by_sense.tolist(), strict=True))
    found["tilt"] = found["lean" if odds["lean"] > max(odds["tilt"], 1) else "tilt"]
    return found


@dataclass(frozen=True)
class _Misfit:
    """Of some senses. The arrays are by trial."""

    squares: Floats  # as a chi-square, or what stands for it under Student's tails
    costs: Floats  # -2 log likelihood
    unchanged: float  # the squares if nothing had changed
    fits: Bools
    sizes: Floats | None = None  # the factor on each trial's size that fits best, and its standard error


class Locator:
    def __init__(self, decks: list[Signatures]) -> None:
        trials = [each for deck in decks for each in trials_of(deck)]
        numbers = {place: number for number, place in enumerate(dict.fromkeys(each.place for each in trials))}
        self._places, self._channels = list(numbers), decks[0].channels
        self._length_m = sum(place.to_m - place.from_m for place in numbers if place.kind == "stiffness")
        self._place_of = np.repeat([numbers[each.place] for each in trials], [len(each.chances) for each in trials])
        totals = {kind: sum(each.chances.sum() for each in trials if each.place.kind == kind) for kind in _KIND_CHANCES}
        shares = {kind: chance / totals[kind] for kind, chance in _KIND_CHANCES.items()}
        self._chances = np.concatenate([each.chances * shares[each.place.kind] for each in trials])
        self._losses = np.concatenate([each.losses for each in trials])
        single = partial(np.concatenate, dtype=np.float32)  # these tables are megabytes on the gateway
        changes = {sense: single([each.changes.pop(sense) for each in trials]) for sense in list(trials[0].changes)}
        changes["tilt"] = single([each.tilts for each in trials])
        # What one deck models, a change on another leaves still.
        self._modelled = {
            sense: np.isfinite(rows).reshape(-1, rows.shape[-1]).any(0) for sense, rows in changes.items()
        }
        self._changes = {sense: np.nan_to_num(rows, copy=False) for sense, rows in changes.items()}
        # The higher a mode, the less a real deck's shape follows a beam's.
        self._orders = np.zeros(len(self._modelled.get("modes", ())))
        for deck in (signatures.deck for signatures in decks):
            self._orders[deck.modes] = deck.fit.partners / (len(deck.supports_m) - 1)

    def places(self, means: dict[Sense, Mean]) -> tuple[Place, ...]:
        """Takes the recent residuals of each sense, with tilt in mrad. The likeliest stretch comes first."""
        known = {
            sense: _narrowed(mean, self._modelled[sense]) for sense, mean in means.items() if sense in self._modelled
        }
        known = {sense: mean for sense, mean in known.items() if len(mean.values)}
        misfits = [self._of_tilt(known.pop("tilt"))] if "tilt" in known else []
        misfits += [self._of_vibration(known)] if known else []
        if not misfits:
            return ()
        costs = np.sum([misfit.costs for misfit in misfits], axis=0)
        best = costs.argmin()
        gain = sum(misfit.unchanged - misfit.squares[best] for misfit in misfits)
        if gain < _LEAST_GAIN or not all(misfit.fits[best] for misfit in misfits):
            return ()
        by_trial = self._chances * np.exp(
            (costs[best] - costs) / (2 * math.hypot(_LEAST_TEMPERING, gain / _PLAIN_GAIN))
        )
        chances = np.bincount(self._place_of, by_trial)
        ranked = np.sort(chances)[::-1]
        least = ranked[np.searchsorted(np.cumsum(ranked), _HELD * chances.sum())]
        found = _joined([(self._places[at], chances[at]) for at in np.flatnonzero(chances >= _ALIKE * least)])
        if sum(place.to_m - place.from_m for place in found) > _WIDEST * self._length_m:
            return ()
        return tuple(self._with_loss(place, by_trial, misfits[-1].sizes) for place in found)

    def _with_loss(self, place: Place, by_trial: Floats, sizes: Floats | None) -> Place:
        """A loss l adds flexibility l / (1 - l), which the beam gives up to a factor."""
        inside = [
            one.kind == place.kind and place.from_m < (one.from_m + one.to_m) / 2 < place.to_m for one in self._places
        ]
        at = np.flatnonzero(np.array(inside)[self._place_of] & (by_trial > 0))
        if sizes is None or place.kind == "bearing" or not len(at):
            return place
        at = at[np.argsort(-by_trial[at])[:_SIZED_TRIALS]]
        factor = sizes[0, at].clip(0.1)
        factors = factor[:, None] * np.exp(
            np.outer(np.hypot((sizes[1, at] / factor).clip(max=1), _LOSS_ERROR), _QUANTILES)
        )
        added = factors[:, :, None] * (self._losses[at] / (1 - self._losses[at]))[:, None]
        percents = 100 * np.mean(added / (1 + added), axis=2).ravel()
        order, weights = percents.argsort(), np.repeat(by_trial[at], len(_QUANTILES))
        shares = np.cumsum(weights[order]) / weights.sum()
        low, middle, high = percents[order[np.searchsorted(shares, [0.05, 0.5, 0.95])]].tolist()
        return replace(place, loss_percent=round(middle), loss_range_percent=(math.floor(low), math.ceil(high)))

    def _of_vibration(self, means: dict[Sense, Mean]) -> _Misfit:
        """Each frequency, each shape and the rotation is a part with Student's tails, so a wrong one counts little."""
        by_sense = [self._inner_products(sense, mean) for sense, mean in means.items()]
        counts, measured, products, modelled = (np.vstack(each) for each in zip(*by_sense, strict=True))
        squares = np.maximum(measured - 2 * products + modelled, 0)  # rounding can take it below
        for _ in range(_REWEIGHTINGS):
            weights = (_TAILS + counts) / (_TAILS + squares)
            precision = np.sum(weights * modelled, axis=0) + _SIZE_ERROR**-2
            size = (np.sum(weights * products, axis=0) + _SIZE_ERROR**-2) / precision
            squares = np.maximum(measured - size * (2 * products - size * modelled), 0)
        misfit = (_student(squares, counts) + ((size - 1) / _SIZE_ERROR) ** 2).astype(float)
        costs, unchanged = misfit + np.log(precision * _SIZE_ERROR**2), float(_student(measured, counts)[0])
        # A place and a size can be found for any two parts. Of the others, half may have been misread.
        strays = np.count_nonzero(squares > _MOST_MISFIT * chi_square_limit(counts), axis=0)
        fits = 2 * strays <= max(len(counts) - 2, 0)
        return _Misfit(misfit, costs, unchanged, fits, np.array([size, precision**-0.5]))

    def _inner_products(self, sense: Sense, mean: Mean) -> tuple[Floats, Floats, Floats, Floats]:
        """Parts by 1 or by trials: the number of features, and whitened measured^2, measured x trial and trial^2."""
        features = np.flatnonzero(mean.measured)
        parts = {"modes": features, "shapes": features // self._channels}.get(sense, 0 * features)
        errors = _model_errors(mean.values, parts if sense == "shapes" else 0 * features)
        if sense == "shapes":
            errors *= np.sqrt(1 + self._orders[parts])
        # Of all whitenings, the symmetric one mixes the parts least.
        variances, axes = np.linalg.eigh(mean.covariance + np.diag(errors**2))
        whiten = axes / np.sqrt(variances) @ axes.T
        members = (parts == np.flatnonzero(np.bincount(parts))[:, None]).astype(np.float32)
        values = (mean.values @ whiten).astype(np.float32)
        moves = whiten.astype(np.float32) @ self._changes[sense][:, features].T
        products = members * values @ moves
        moves *= moves
        return members.sum(axis=1, keepdims=True), members @ values[:, None] ** 2, products, members @ moves

    def _of_tilt(self, mean: Mean) -> _Misfit:
        together = np.zeros(len(mean.values), int)
        errors = np.hypot(_FADED_TILT * np.sqrt(np.diag(mean.covariance)), _model_errors(mean.values, together))
        values, patterns = mean.values / errors, self._changes["tilt"][:, :, mean.measured] / errors
        spread, scores = np.eye(2) + patterns @ patterns.swapaxes(1, 2), patterns @ values
        squares = values @ values - np.sum(scores * np.linalg.solve(spread, scores[:, :, None])[:, :, 0], axis=1)
        fits = squares <= _MOST_MISFIT * chi_square_limit(len(values))
        return _Misfit(squares, squares + np.log(np.linalg.det(spread)), float(values @ values), fits)


def _narrowed(mean: Mean, modelled: Bools) -> Mean:
    kept = modelled[mean.measured]
    return Mean(mean.measured & modelled, mean.values[kept], mean.covariance[np.ix_(kept, kept)])


def _model_errors(values: Floats, sets: Ints) -> Floats:
    usual = np.bincount(sets, values**2) / np.bincount(sets).clip(1)
    errors: Floats = _MODEL_ERROR * np.sqrt(values**2 + usual[sets])
    return errors


def _student(squares: Floats, counts: Floats) -> Floats:
    """By trial, -2 log likelihood of parts with these squared distances and numbers of features."""
    costs: Floats = (_TAILS + counts[:, 0]) @ np.log1p(squares / _TAILS)
    return costs


def _joined(likely: list[tuple[Place, float]]) -> tuple[Place, ...]:
    """Neighbours of one kind become one stretch."""
    stretches: list[tuple[Place, float]] = []
    for place, chance in sorted(likely, key=lambda each: (each[0].kind, each[0].from_m)):
        from_m = round(place.from_m, 2)
        if stretches and (stretches[-1][0].kind, stretches[-1][0].to_m) == (place.kind, from_m):
            earlier, more = stretches.pop()
            from_m, chance = earlier.from_m, chance + more
        stretches.append((Place(from_m, round(place.to_m, 2), place.kind), chance))
    return tuple(place for place, _ in sorted(stretches, key=lambda each: -each[1]))
