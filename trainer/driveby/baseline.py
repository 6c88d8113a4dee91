"""The healthy baseline of one direction of travel, and what it is able to detect."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from firmware_bridge.samples import Bools, Floats
from trainer.driveby.crossings import Crossing, Refusal, sensor_fault
from trainer.driveby.indices import Projection, project
from trainer.driveby.route import Route
from trainer.driveby.sensitivity import FALLS_PERCENT, felt_share, measured_changes, simulated_signals
from trainer.driveby.signature import LEAST_MATCH, align

LEAST_CROSSINGS = 30
DETECTED_SHARE = 0.9
# The felt share is only an upper bound: well below 1, the route file is wrong and the truth may be none at all.
LEAST_FELT_SHARE = 0.6
_FALSE_SHARE = 0.01
_BLOCKS = 10
# The paper's case keeps 40 coefficients, which at its lowest speed reach this multiple of the first frequency.
_REACH = 2.35
_MOST_COEFFICIENTS = 120
_NEAR_SPEED = 0.04
_STEADY = 0.003
_LEARNT_SHARE = 0.95  # one crossing that braked hard does not teach the baseline braking
_NEAREST_TRIED = 5
_MOST_GAIN = 1.6


@dataclass(frozen=True)
class CrossingBaseline:
    projection: Projection
    threshold: float  # 99 % of healthy crossings stay below
    detectable_percent: float | None  # the least fall of the first frequency that puts most crossings above it
    most_speed_change: float  # on the span, up or down, as a share of the speed
    felt_share: float  # of the vibration that the route file predicts
    tried_m_s: Floats  # the speeds of the held-out crossings
    tried_percent: Floats  # and the least fall that put each of them above it

    @classmethod
    def fit(cls, route: Route, crossings: Sequence[Crossing]) -> "CrossingBaseline | None":
        """Each block of consecutive crossings is judged by a fit without it. None if there are too few for that."""
        if len(crossings) < LEAST_CROSSINGS:
            return None
        speeds = np.array([crossing.speed_m_s for crossing in crossings])
        cycles = route.bridge.frequency_hz * route.bridge.span_m / speeds.min()
        count = int(np.clip(round(2 * _REACH * cycles), 10, _MOST_COEFFICIENTS))
        signals, simulated = np.array([crossing.signal() for crossing in crossings]), simulated_signals(route, speeds)
        healthy, felt = project(signals, count), felt_share(route, speeds, signals, simulated[0])
        changes = felt * project(simulated[1:] - simulated[0], count), measured_changes(route, speeds, healthy)
        trials = healthy + np.array(changes)

        tried, unchanged, changed = [], [], []
        for block in np.array_split(np.arange(len(speeds)), _BLOCKS):
            others = np.delete(speeds, block)
            projection = Projection.fit(others, np.delete(healthy, block, axis=0))
            scored = block[_among(others, speeds[block])]
            tried.append(speeds[scored])
            unchanged.append(projection.index(speeds[scored], healthy[scored]))
            changed.append(projection.index(speeds[scored], trials[:, :, scored]))
        held_out = np.concatenate(unchanged)
        if len(held_out) < LEAST_CROSSINGS / 2:
            return None
        threshold = _upper_limit(held_out)
        above = np.concatenate(changed, axis=-1) > threshold  # trials by falls by crossings
        detectable = float(_least_fall(above.mean(axis=-1).min(axis=0) >= DETECTED_SHARE))
        return cls(
            Projection.fit(speeds, healthy),
            threshold,
            detectable if np.isfinite(detectable) and felt >= LEAST_FELT_SHARE else None,
            max(_STEADY, float(np.quantile([abs(crossing.speed_change) for crossing in crossings], _LEARNT_SHARE))),
            felt,
            np.concatenate(tried),
            _least_fall(np.logical_and(*above).T),
        )

    @property
    def speeds_m_s(self) -> Floats:
        return self.projection.by_speed.speeds

    def detects(self, fall_percent: float) -> bool:
        return self.detectable_percent is not None and self.detectable_percent <= fall_percent

    def refusal(self, fall_percent: float, speed_m_s: float, speed_change: float) -> Refusal | None:
        """At some speeds the bridge's part of the signal all but cancels, so the claim is checked there too."""
        missed = f"the baseline would not detect a fall of {fall_percent:g} % in frequency"
        if not self.detects(fall_percent):
            instead = "" if self.detectable_percent is None else f", only one of {self.detectable_percent:g} %"
            return Refusal("learning", missed + instead)
        if refusal := self.speed_refusal(speed_m_s, speed_change):
            return refusal
        nearest = np.argsort(np.abs(self.tried_m_s - speed_m_s))[:_NEAREST_TRIED]
        if np.median(self.tried_percent[nearest]) > fall_percent:
            return Refusal("outside_baseline", f"{missed} at {speed_m_s:.1f} m/s; drive at another speed")
        return None

    def speed_refusal(self, speed_m_s: float, speed_change: float) -> Refusal | None:
        if not _among(self.speeds_m_s, np.array([speed_m_s]))[0]:
            least, most = self.speeds_m_s.min(), self.speeds_m_s.max()
            where = "in a gap of" if least <= speed_m_s <= most else "outside"
            reason = f"the speed of {speed_m_s:.2f} m/s is {where} the baseline's {least:.2f} to {most:.2f} m/s"
            return Refusal("outside_baseline", reason)
        if abs(speed_change) > self.most_speed_change:
            seen = f"the baseline covers up to {100 * self.most_speed_change:.1f} %"
            return Refusal("outside_baseline", f"the speed changed by {100 * speed_change:+.1f} % on the span; {seen}")
        return None

    def index(self, signal: Floats, speed_m_s: float) -> float:
        coefficients = project(signal, len(self.projection.whitened.mean))
        return float(self.projection.index(np.array([speed_m_s]), coefficients[None])[0])


def placed(crossing: Crossing, signature: Floats | None) -> Crossing:
    """The crossing aligned on the road, or refused if it did not meet the same road with the same sensor."""
    if crossing.refusal or signature is None:
        return crossing
    found = align(crossing, signature)
    if found.match < LEAST_MATCH:
        causes = "another lane, a new surface, a wrong position or a loose sensor"
        reason = f"the road feels unlike the baseline's (match {found.match:.2f}); look for {causes}"
        return crossing.refused(Refusal("outside_baseline", reason))
    if not 1 / _MOST_GAIN < found.gain < _MOST_GAIN:
        detail = f"the road feels {found.gain:.2g} times as strong as in the baseline; check unit, mounting and tyres"
        return crossing.refused(sensor_fault("gain", detail, crossing.route.log.acceleration))
    return found.crossing.checked()


def _among(known_m_s: Floats, speeds_m_s: Floats) -> Bools:
    """Away from its data a Gaussian process widens until nothing surprises it, so such speeds are not scored."""
    neighbours = (np.abs(known_m_s / speeds_m_s[:, None] - 1) < _NEAR_SPEED).sum(axis=1)
    among: Bools = (neighbours >= 2) & (speeds_m_s >= known_m_s.min()) & (speeds_m_s <= known_m_s.max())
    return among


def _least_fall(detected: Bools) -> Floats:
    """From which all the falls along the last axis are detected. Infinite if the greatest is missed."""
    count = np.logical_and.accumulate(detected[..., ::-1], axis=-1).sum(axis=-1)
    least: Floats = np.append(FALLS_PERCENT, np.inf)[len(FALLS_PERCENT) - count]
    return least


def _upper_limit(indices: Floats) -> float:
    """A prediction limit for log-normal indices, which widens when they are few."""
    logs, count = np.log(indices), len(indices)
    reach = stats.t.isf(_FALSE_SHARE, count - 1) * np.sqrt(1 + 1 / count)
    return float(max(np.exp(logs.mean() + reach * logs.std(ddof=1)), np.quantile(indices, 1 - _FALSE_SHARE)))
