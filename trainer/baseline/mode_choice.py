"""Which modes a model tracks: those that the site names, or all that it can; and why it leaves the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edge_agent.pipeline.features.modes import ModeSet
from firmware_bridge.errors import InputError

_NAMED_SHIFT = 0.05  # between a named frequency and the mode that it means
_ENOUGH_SIGHTINGS, _LEAST_SHARES = 25, (0.15, 0.3)  # of the segments, in a long and in a short baseline
_UNSTEADY = "from one segment to the next they are too often lost, or scatter too much"
_IMPRECISE = "single segments measure none of them well enough for the modes to lead"
_UNNAMED = "baseline.modes_hz does not name them"


@dataclass(frozen=True)
class Candidates:
    """The modes that single segments show, and the identified ones that they do not."""

    modes: ModeSet
    identified_hz: tuple[float, ...]
    refused: dict[float, str]  # the reason, by frequency

    def named(self, group: str, named_hz: Sequence[float]) -> ModeSet:
        """With only the named ones `tracked`, if any are named. The others still claim their own poles."""
        if not named_hz:
            return self.modes
        found_hz, tracked = self.modes.frequency_hz, np.zeros(len(self.modes.frequency_hz), bool)
        for hz in named_hz:
            apart = np.where(self.modes.tracked, np.abs(np.log(found_hz / hz)), np.inf)
            if not (apart < _NAMED_SHIFT).any() or tracked[apart.argmin()]:
                raise self._error(group, hz, self.refused, self.modes.tracked_hz.tolist())
            tracked[apart.argmin()] = True
        return replace(self.modes, tracked=tracked)

    def untracked(self, group: str, named_hz: Sequence[float], trained: ModeSet | None) -> dict[float, str]:
        """The reason for each mode that is not tracked, by frequency. Refuses to go on without a named one."""
        found_hz, wanted = self.modes.frequency_hz, self.named(group, named_hz).tracked
        reliable = trained.tracked if trained else np.zeros(len(found_hz), bool)
        unnamed = self.modes.tracked & ~wanted
        unsteady = dict.fromkeys(
            found_hz[wanted & ~reliable].tolist(), _UNSTEADY if trained or named_hz else _IMPRECISE
        )
        if named_hz and unsteady:
            hz = min(named_hz, key=lambda hz: abs(hz - min(unsteady)))
            raise self._error(group, hz, unsteady, found_hz[reliable | unnamed].tolist())
        return dict(sorted((self.refused | unsteady | dict.fromkeys(found_hz[unnamed].tolist(), _UNNAMED)).items()))

    @staticmethod
    def _error(group: str, hz: float, reasons: dict[float, str], offered_hz: list[float]) -> InputError:
        nearest = min(reasons, key=lambda other: abs(other - hz), default=np.inf)
        problem = "training found no mode of its own there"
        if abs(np.log(nearest / hz)) < _NAMED_SHIFT:
            problem = f"the mode at {nearest:.2f} Hz is among those that cannot be tracked: {reasons[nearest]}"
        remedy = f"choose from {hertz(offered_hz)}" if offered_hz else "no mode can be tracked, so name none"
        return InputError(f"group {group}: baseline.modes_hz names {hz:g} Hz, but {problem}; {remedy}")


def least_sightings(segments: int) -> float:
    """That a mode needs, to be tracked. One that seldom shows may be all that a fracture's first train gives."""
    return min(max(_ENOUGH_SIGHTINGS, _LEAST_SHARES[0] * segments), _LEAST_SHARES[1] * segments)


def only_tracked(modes: ModeSet) -> ModeSet:
    def kept(whole: Any) -> Any:
        return replace(whole, **{key: v[modes.tracked] for key, v in vars(whole).items() if isinstance(v, np.ndarray)})

    tracked: ModeSet = kept(modes)
    return replace(tracked, habits=modes.habits and kept(modes.habits))


def hertz(frequencies_hz: Sequence[float]) -> str:
    return ", ".join(f"{hz:.2f}" for hz in frequencies_hz) + " Hz"
