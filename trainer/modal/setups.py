"""Joins the modes of set-ups: sensors that were moved between records, while reference sensors stayed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from firmware_bridge.samples import Bools, Floats
from trainer.modal.identification import STRETCH_ROWS, Modes, identify, live_counts, mac
from trainer.modal.matching import matches

_LEAST_SHARE = 0.1  # of the longest set-up's samples; a shorter one is a stretch in which a sensor was silent
_MOST_REFERENCE_ERROR = 0.5  # of a shape at the references, as a share of it


def split_setups(records: Sequence[Floats]) -> list[tuple[Bools, list[Floats]]]:
    """The channels and the records of each set-up, longest first. One set-up, unless none has every channel."""
    by_channels: dict[tuple[bool, ...], list[Floats]] = {}
    for record in records:
        counts = live_counts(record)
        heard = counts > counts.max(axis=1, keepdims=True) / 2
        changes = np.flatnonzero((heard[1:] != heard[:-1]).any(axis=1)) + 1
        for first, part in zip([0, *changes], np.split(record, changes * STRETCH_ROWS), strict=True):
            by_channels.setdefault(tuple(heard[first]), []).append(part)
    rows = {channels: sum(map(len, own)) * any(channels) for channels, own in by_channels.items()}
    kept = sorted((c for c in rows if rows[c] >= _LEAST_SHARE * max(rows.values())), key=lambda c: -rows[c])
    setups = [(np.array(channels), by_channels[channels]) for channels in kept]
    anywhere = np.any(kept, axis=0)
    return [(anywhere, list(records))] if any((channels == anywhere).all() for channels, _ in setups) else setups


def roving_modes(setups: list[tuple[Bools, list[Floats]]], rate_hz: float) -> Modes:
    """Each set-up is identified alone, and its shapes are scaled to agree at the channels that others have too."""
    waiting = [(heard, identify([np.where(heard, r, np.nan) for r in records], rate_hz)) for heard, records in setups]
    heard, modes = waiting.pop(0)
    while waiting:
        channels, more = waiting.pop(int(np.argmax([np.sum(heard & channels) for channels, _ in waiting])))
        machines = [*modes.machines, *(one for one in more.machines if not modes.is_machine(one.frequency_hz, 0))]
        modes = replace(_merged(modes, more, heard & channels), machines=tuple(sorted(machines)))
        heard = heard | channels
    return modes[modes.frequency_hz.argsort()]


def _merged(modes: Modes, others: Modes, references: Bools) -> Modes:
    alike = mac(modes.shapes[:, references], others.shapes[:, references])
    # One reference says nothing of a shape, and the bridge is the same in both, so a partner must be near.
    reach = [
        one.frequency_hz * np.maximum(one.damping_ratio, 0.015) + one.frequency_error_hz for one in (modes, others)
    ]
    near = np.abs(modes.frequency_hz[:, None] - others.frequency_hz) < reach[0][:, None] + reach[1]
    unseen = _vague(modes, references)[:, None] | _vague(others, references)
    own, theirs = matches(modes, others, np.where(unseen, 1, alike) * near)
    first, second = modes[own], others[theirs]
    hz, error_hz = _mean(first.frequency_hz, first.frequency_error_hz, second.frequency_hz, second.frequency_error_hz)
    damping = _mean(first.damping_ratio, first.damping_error, second.damping_ratio, second.damping_error)
    both = Modes(
        hz, error_hz, *damping, np.maximum(first.prominence, second.prominence), first.shapes, first.shape_errors
    )
    return (
        _with_shapes(both, second, references)
        + modes[np.setdiff1d(np.arange(len(modes)), own)]
        + others[np.setdiff1d(np.arange(len(others)), theirs)]
    )


def _mean(first: Floats, first_error: Floats, second: Floats, second_error: Floats) -> tuple[Floats, Floats]:
    weights = np.array([first_error, second_error]) ** -2.0
    return np.average([first, second], axis=0, weights=weights), weights.sum(axis=0) ** -0.5


def _reference_error(modes: Modes, references: Bools) -> Floats:
    """As a share of each shape there."""
    errors, sizes = (np.nansum(np.abs(part[:, references]) ** 2, axis=1) for part in (modes.shape_errors, modes.shapes))
    return np.asarray(np.divide(errors, sizes, out=np.full(len(modes), np.inf), where=sizes > 0) ** 0.5)


def _vague(modes: Modes, references: Bools) -> Bools:
    return _reference_error(modes, references) > _MOST_REFERENCE_ERROR


def _with_shapes(modes: Modes, others: Modes, references: Bools) -> Modes:
    """Fills in the channels that only the others have, unless the references hardly move in that mode."""
    shared = references & np.isfinite(modes.shapes * others.shapes)
    mine, theirs = np.where(shared, modes.shapes, 0), np.where(shared, others.shapes, 0)
    scale = (np.sum(theirs.conj() * mine, axis=1) / (np.sum(np.abs(theirs) ** 2, axis=1) + 1e-300))[:, None]
    error = np.hypot(_reference_error(modes, references), _reference_error(others, references)).clip(max=1)[:, None]
    added = np.isnan(modes.shapes) & (error < _MOST_REFERENCE_ERROR)
    shapes = np.where(added, scale * others.shapes, modes.shapes)
    errors = np.where(added, np.hypot(np.abs(scale) * others.shape_errors, error * np.abs(shapes)), modes.shape_errors)
    at = np.arange(len(modes)), np.nan_to_num(np.abs(shapes)).argmax(axis=1), None
    # The largest is 1 by definition, so its error goes to the others.
    errors = np.hypot(errors, np.abs(shapes / shapes[at]) * errors[at]) / np.abs(shapes[at])
    errors[at] = 0
    return replace(modes, shapes=np.asarray(shapes / shapes[at], complex), shape_errors=errors)
