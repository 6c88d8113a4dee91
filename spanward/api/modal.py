"""Modes, and what changed between two recordings, with no site file or model."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from firmware_bridge.atomic import drafting, write_atomically
from firmware_bridge.samples import Floats
from spanward.api.arguments import Location, Recordings, opened, path_of
from spanward.errors import InputError, plain_errors
from trainer.inspection.contents import read_contents
from trainer.modal import comparison, findings
from trainer.modal.analysis import Analysis, Json
from trainer.modal.sensors import faulty_channels
from trainer.modal.vibration import read_vibration
from trainer.output_folder import claim_folder

if TYPE_CHECKING:
    from pandas import DataFrame


class ModalReport:
    """What `modes` found. Print it for a table. Like a list, it holds a dict for each mode, by rising frequency.

    Each has `frequency_hz`, `damping_ratio` and `shape`, which is by channel and 1 at its largest. Their errors
    `frequency_error_hz`, `damping_error` and `shape_error` are half-widths of 95 % intervals.
    """

    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._modes: list[Json] = analysis.facts()["modes"]

    def __len__(self) -> int:
        return len(self._modes)

    def __iter__(self) -> Iterator[Json]:
        return iter(self._modes)

    def __getitem__(self, index: int) -> Json:
        return self._modes[index]

    def __repr__(self) -> str:
        return self._analysis.document().text()

    @property
    def mac(self) -> Floats:
        """The modal assurance criterion, modes by modes: 1 for the same shape, and 0 for unrelated ones."""
        return self._analysis.mac

    def to_dict(self) -> Json:
        """What `spanward modes --json` prints."""
        return self._analysis.facts()

    @plain_errors()
    def to_frame(self) -> "DataFrame":
        """A row for each mode, numbered from 1, with columns such as `frequency_hz` and `shape.north.z`."""
        import pandas

        return pandas.json_normalize(self._modes).set_axis(pandas.RangeIndex(1, len(self) + 1, name="mode"))

    @plain_errors()
    def save(self, folder: Location, *, title: str | None = None) -> None:
        """Fills a new folder: modes.html to print, modes.csv, mac.csv, stabilisation.png and mac.png."""
        from spanward.pages import modal

        claim_folder(path := path_of(folder, "the folder"))
        charts = modal.stabilisation(self._analysis)
        with drafting(path) as draft:
            draft.mkdir()
            (draft / "modes.html").write_text(modal.modes_page(self._analysis, charts, title), encoding="utf-8")
            for name, picture in modal.pictures(charts, self.mac).items():
                (draft / name).write_bytes(picture)
            for name, text in self._analysis.tables().items():
                (draft / name).write_bytes(text.encode("utf-8-sig"))


class ComparisonReport:
    """What `compare` found. Print it for the answer in words."""

    def __init__(self, compared: comparison.Comparison) -> None:
        self._compared = compared

    def __repr__(self) -> str:
        return findings.document(self._compared).text()

    @property
    def changed(self) -> list[str]:
        """Which of `frequency`, `damping`, `shape`, `level` and `tilt` have changed by more than their scatter."""
        return findings.changed(self._compared)

    @property
    def suspect_channels(self) -> dict[str, str]:
        """The channels whose sensor should be checked, with the reason."""
        return dict(self._compared.suspects)

    def to_dict(self) -> Json:
        """What `spanward compare --json` prints."""
        return findings.facts(self._compared)

    @plain_errors()
    def save(self, path: Location, *, replace: bool = False, title: str | None = None) -> None:
        """Writes one printable page of HTML."""
        from spanward.pages.modal import comparison_page

        check_page(path, replace)
        write_atomically(path_of(path, "the page"), comparison_page(self._compared, title).encode())


@plain_errors()
def modes(
    recordings: Recordings, *, channels: Sequence[str] = (), up_to_hz: float | None = None, **reading: Any
) -> ModalReport:
    """Finds the frequencies, damping and shapes that the recordings have in common, at their own sampling rate.

    `channels` are by default all the accelerations, except any that is dead or reads ten times any other.
    `up_to_hz` leaves out higher modes, which is quicker. `recordings` and `reading` are as for `train` and `read`.
    """
    vibration = read_vibration(read_contents(*opened(recordings, reading)), up_to_hz)
    return ModalReport(Analysis.of(vibration, [channels] if isinstance(channels, str) else channels, up_to_hz))


@plain_errors()
def compare(
    before: Recordings, after: Recordings, *, up_to_hz: float | None = None, **reading: Any
) -> ComparisonReport:
    """Pairs the modes of two recordings of one structure, and says which changes exceed their scatter.

    Channels are matched by name, and the two rates may differ. The arguments are as for `modes`.
    """
    sides = read_contents(*opened(before, reading)), read_contents(*opened(after, reading))
    # At one rate, both levels cover the same band.
    slowest_hz = min(side.slowest_hz for side in sides)
    first, second = (read_vibration(side, up_to_hz, slowest_hz) for side in sides)
    faults = {name: f"after, {why}" for name, why in faulty_channels(sides[1]).items()}
    faults |= {name: f"before, {why}" for name, why in faulty_channels(sides[0]).items()}
    return ComparisonReport(comparison.compare(first, second, faults, up_to_hz))


def check_page(location: Location, replace: bool) -> None:
    path = path_of(location, "the page")
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the page is {path}; name an .html file")
    if path.exists() and not replace:
        raise InputError(f"{path}: already exists; name another file, or add --replace")
