"""A structure's modes from its vibration alone, chosen automatically and with their errors.

The samples are halved in rate again and again, so that every mode is seen over enough of its cycles, and a family of
models of falling order is fitted at each rate (see `subspace`). A mode is a lightly damped pole that is more
predictable than chance, keeps its place and shape over several orders, and is a peak of the spectrum along that shape.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from firmware_bridge.samples import Bools, Floats, Ints
from trainer.modal.machines import Machine, Machines, covered
from trainer.modal.subspace import Complexes, ModelPoles, Subspace

LOWEST_HZ = 0.04
STRETCH_ROWS = 256
MOST_DAMPING = 0.1
MOST_ERROR = 0.04  # of a frequency, as a share of it
_LEAST_DAMPING = 0.0005  # no structure has less, and a steady tone may seem to grow by as much
_LEAST_ISOLATION = 0.7
_LEAST_PROMINENCE, _TALL = 2.5, 10
_LEAST_ORDERS = 3
_RELATED_MAC = 0.3
# In cycles per sample. Halving the rate leaves everything below `_CLEAN` as it was, to 0.06 %.
_TOP, _CLEAN, _BOTTOM = 0.48, 0.4, 0.045
_REACH = 23
_HALF_BAND = np.sinc(np.arange(-_REACH, _REACH + 1) / 2) * np.kaiser(2 * _REACH + 1, 7.5) / 2


@dataclass(frozen=True)
class Modes:
    """Arrays by mode, in rising frequency. Each error is the half-width of a 95 % interval."""

    frequency_hz: Floats  # undamped
    frequency_error_hz: Floats
    damping_ratio: Floats
    damping_error: Floats
    prominence: Floats  # how many times its peak stands above the spectrum beside it
    shapes: Complexes  # modes by channels, 1 at the largest; NaN for a channel that is dead or mostly missing
    shape_errors: Floats  # modes by channels
    machines: tuple[Machine, ...] = ()  # that ran in the same records, and are no modes

    def __len__(self) -> int:
        return len(self.frequency_hz)

    def __getitem__(self, which: Bools | Ints) -> "Modes":
        return replace(self, **{name: getattr(self, name)[which] for name in _BY_MODE})

    def __add__(self, other: "Modes") -> "Modes":
        both: dict[str, Any] = {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _BY_MODE}
        return replace(self, **both)

    def is_machine(self, hz: float, damping_ratio: float) -> bool:
        """Whether a pole that was found in some other way is a machine's, or its skirt where there is no mode."""
        vouched = (np.abs(self.frequency_hz - hz) < self.frequency_hz * self.damping_ratio).any()
        return bool(covered(self.machines, hz, damping_ratio, 0.0 if vouched else np.inf))


_BY_MODE = [field.name for field in fields(Modes) if field.name != "machines"]


@dataclass(frozen=True)
class Octave:
    """The models of the records at one rate."""

    subspace: Subspace
    rate_hz: float
    top_hz: float

    def frequency_and_damping(self, roots: Complexes) -> tuple[Floats, Floats]:
        """A real root, and the second of a pair, get a damping ratio of 1."""
        exponents = np.log(np.where(roots.imag > 0, roots, 1e-9))
        return np.abs(exponents) * self.rate_hz / (2 * np.pi), -exponents.real / np.abs(exponents)

    def same(self, roots: Complexes, shapes: Complexes, other_roots: Complexes, other_shapes: Complexes) -> Bools:
        """Each with each: whether they have one shape (poles by channels), and one peak as far as the record tells."""
        width = np.minimum(_half_width(roots)[:, None], _half_width(other_roots))
        near = np.abs(roots[:, None] - other_roots) < np.maximum(0.7 * width, np.pi / self.subspace.rows)
        return np.asarray(near & (mac(shapes, other_shapes) > 0.9))

    def plausible(self, poles: ModelPoles) -> Ints:
        """Which of the poles could be modes or machines."""
        hz, damping = self.frequency_and_damping(poles.roots)
        in_range = (hz > _BOTTOM * self.rate_hz) & (hz < self.top_hz)
        in_range &= (damping > -_LEAST_DAMPING) & (damping < MOST_DAMPING)
        clear = (poles.isolation > _LEAST_ISOLATION) & (poles.correlation > self.subspace.chance)
        return np.flatnonzero(in_range & clear)


def identify(records: Sequence[Floats], rate_hz: float, lowest_hz: float = LOWEST_HZ) -> Modes:
    """The modes that the records have in common, and the machines that were told from them.

    Each record is samples by the same channels, unfiltered, in any one unit, with NaN where a value is missing.
    """
    samples, live = joined(records)
    parts = np.split(samples, np.cumsum([len(record) + 1 for record in records]))
    machines = Machines(parts, rate_hz)
    modes = _search(samples, rate_hz, lowest_hz, machines)
    # A strong line bends a mode beside it, or splits it in two.
    if machines.subtract_beside(modes.frequency_hz):
        modes = _search(samples, rate_hz, lowest_hz, machines)
    modes = modes[modes.frequency_hz.argsort()]
    modes = modes[modes.frequency_hz >= lowest_hz]
    shapes, errors = np.full((len(modes), len(live)), np.nan, complex), np.full((len(modes), len(live)), np.nan)
    shapes[:, live], errors[:, live] = modes.shapes, modes.shape_errors
    return replace(modes, shapes=shapes, shape_errors=errors, machines=tuple(sorted(machines.found)))


def mac(shapes: Complexes, others: Complexes) -> Floats:
    """The modal assurance criterion (Allemang and Brown 1982) of each row with each: 1 for the same shape."""
    shapes, others = np.nan_to_num(shapes), np.nan_to_num(others)
    lengths = np.outer(np.linalg.norm(shapes, axis=1), np.linalg.norm(others, axis=1))
    return np.asarray((np.abs(shapes.conj() @ others.T) / (lengths + 1e-300)) ** 2)


def joined(records: Sequence[Floats]) -> tuple[Floats, Bools]:
    """One array of the live channels, and which those are. Each record is about its mean; gaps are rows of NaN."""
    parts = []
    for record in records:
        present = np.isfinite(record)
        mean = record.sum(axis=0, dtype=float, where=present) / present.sum(axis=0).clip(1)
        parts += [np.where(present, record - mean, np.nan), np.full((1, record.shape[1]), np.nan)]
    samples = np.concatenate(parts)
    live = live_channels([samples])
    samples = samples[:, live]
    samples[np.isnan(samples).any(axis=1)] = np.nan
    return samples, live


def live_channels(records: Sequence[Floats]) -> Bools:
    """Those that move for over half as long as the fullest."""
    counts = np.sum([live_counts(record).sum(axis=0) for record in records], axis=0)
    return np.asarray(counts > counts.max() / 2)


def live_counts(record: Floats) -> Ints:
    """Stretches of `STRETCH_ROWS` by channels: how many values each has there, or 0 if they are all the same."""
    count = -(-len(record) // STRETCH_ROWS)
    padded = np.full((record.shape[1], count * STRETCH_ROWS), np.nan, record.dtype)
    padded[:, : len(record)] = record.T
    stretches = padded.reshape(len(padded), count, STRETCH_ROWS)
    moves = np.fmax.reduce(stretches, axis=2) > np.fmin.reduce(stretches, axis=2)
    return np.asarray((np.count_nonzero(np.isfinite(stretches), axis=2) * moves).T)


def bands(samples: Floats, rate_hz: float, lowest_hz: float) -> Iterator[Octave]:
    """From the records' own rate down, for as long as there are samples enough."""
    top = _TOP
    while samples.shape[1] and len(samples) > 2 * _REACH and rate_hz * top > lowest_hz:
        if subspace := Subspace.of(samples):
            yield Octave(subspace, rate_hz, top * rate_hz)
        samples, rate_hz, top = _halved(samples), rate_hz / 2, _CLEAN


def _halved(samples: Floats) -> Floats:
    """At half the rate. A gap stays a gap, however short."""
    missing = np.isnan(samples[:, 0])
    known = np.where(missing, 0, samples.T)
    # Every other tap of a half-band filter is zero, but for the middle one.
    odd = np.array([np.convolve(channel[1::2], _HALF_BAND[::2]) for channel in known])
    halved = known[:, ::2] / 2
    halved += odd[:, _REACH // 2 :][:, : halved.shape[1]]
    halved[:, missing[::2] | np.r_[missing[1:], True][::2]] = np.nan
    return np.ascontiguousarray(halved.T)


def _search(samples: Floats, rate_hz: float, lowest_hz: float, machines: Machines) -> Modes:
    """A mode is best seen at the slowest rate that holds it. Faster rates add what that one missed."""
    modes = _no_modes(samples.shape[1])
    for band in reversed(list(bands(samples, rate_hz, lowest_hz))):
        modes += _new_modes(band, modes, machines)
    hz, damping = modes.frequency_hz, modes.damping_ratio
    # A mode that the weather moves has a skirt, which is a lower peak of the same shape with no damping to measure.
    under = (np.abs(hz[:, None] - hz) < (hz * damping)[:, None]) & (modes.prominence[:, None] < modes.prominence)
    skirt = (under & (mac(modes.shapes, modes.shapes) > 0.9)).any(axis=1) & (modes.damping_error > damping)
    return modes[~skirt & ~machines.cover(hz, damping, modes.damping_error)]


def _new_modes(band: Octave, known: Modes, machines: Machines) -> Modes:
    """Each is taken from the highest order that shows it well: higher ones split a mode that wanders."""
    subspace, found = band.subspace, _no_modes(known.shapes.shape[1])
    if not (orders := subspace.orders):
        return found
    models = [subspace.poles(order) for order in orders]
    picks = [band.plausible(poles) for poles in models]
    # From here on, arrays are by plausible pole, of all orders together.
    model_of, index = np.repeat(np.arange(len(models)), [len(picked) for picked in picks]), np.concatenate(picks)
    roots = np.concatenate([poles.roots[picked] for poles, picked in zip(models, picks, strict=True)])
    shapes = np.concatenate([poles.shapes.T[picked] for poles, picked in zip(models, picks, strict=True)])
    hz, damping = band.frequency_and_damping(roots)
    same, prominence = band.same(roots, shapes, roots, shapes), subspace.prominence(roots, shapes)
    orders_seen = sum(band.same(roots, shapes, poles.roots, poles.shapes.T).any(axis=1) for poles in models)
    told = np.abs(hz[:, None] - known.frequency_hz) < (hz * damping)[:, None] + known.frequency_error_hz
    told &= mac(shapes, known.shapes) > _RELATED_MAC
    free = (prominence > _LEAST_PROMINENCE) & (orders_seen >= _LEAST_ORDERS) & ~told.any(axis=1)

    errors = np.full((2, len(roots)), np.inf)
    for number in np.unique(model_of[free]):
        own = free & (model_of == number)
        errors[:, own] = subspace.pole_errors(models[number], index[own])
    error, damping_error = errors
    free &= (error < MOST_ERROR) & (error <= 2 * np.where(same, error, np.inf).min(axis=1, initial=np.inf))
    # If its damping is in doubt, it must be a tall peak that decays several times within the record: a chance peak
    # in a burst of noise is low, and a steady tone seems to decay about once.
    decays = (damping > damping_error) | ((prominence > _TALL) & (-np.log(np.abs(roots)) * subspace.rows > 3))
    decays &= damping + damping_error > _LEAST_DAMPING

    angles, widths = np.angle(roots), _half_width(roots)
    overlap = (np.abs(angles[:, None] - angles) < widths[:, None] + widths) & (mac(shapes, shapes) > _RELATED_MAC)
    shapes /= shapes[np.arange(len(shapes)), np.abs(shapes).argmax(axis=1), None]
    for number, poles in enumerate(models):
        for at in np.flatnonzero(free & (model_of == number)):
            machines.look_at(hz[at], damping[at], shapes[at])
        free &= ~machines.cover(hz, damping, damping_error)
        if (own := free & decays & (model_of == number)).any():
            free &= ~overlap[own].any(axis=0)
            values = (part[own] for part in (hz, hz * error, damping, damping_error, prominence, shapes))
            found += Modes(*values, subspace.shape_errors(poles, index[own]))  # type: ignore[call-arg]
    return found


def _half_width(roots: Complexes) -> Floats:
    """Of each pole's peak at half power, in radians per sample; at least that of 0.3 % damping."""
    return np.asarray(np.maximum(-np.log(np.abs(roots) + 1e-9), 0.003 * np.angle(roots)))


def _no_modes(channels: int) -> Modes:
    none = np.empty(0)
    return Modes(none, none, none, none, none, np.empty((0, channels), complex), np.empty((0, channels)))
