"""A drive-by model, and its folder, which has the layout and the checks of a site's model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from edge_agent.pipeline.arrays import decode_array, encode_array
from edge_agent.storage.model_folder import BASELINES, read_folder, read_manifest, write_folder
from firmware_bridge.errors import InputError
from firmware_bridge.samples import Floats
from trainer.driveby.baseline import CrossingBaseline
from trainer.driveby.crossings import Direction
from trainer.driveby.indices import Form
from trainer.driveby.route import Route

_METHOD = "drive-by"
# The paper reads the spectrum of its 5.65 Hz bridge up to 8 Hz.
_SPECTRUM_REACH = 8 / 5.65


@dataclass(frozen=True)
class DirectionModel:
    """What was learnt of one direction of travel."""

    signature: Floats | None  # None where crossings are taken at the positions that they report
    baseline: CrossingBaseline
    error_mean: float  # of the published method's network
    error_deviation: float


@dataclass(frozen=True)
class RouteModel:
    id: str
    lanes: dict[Direction, DirectionModel]
    graphs: dict[Direction, bytes]


def published_form(route: Route) -> Form:
    highest_hz = _SPECTRUM_REACH * route.bridge.frequency_hz
    return Form("acceleration" if route.vehicle.spacing_m else "spectrum", route.bridge.span_m, highest_hz)


def save_model(
    folder: Path,
    route: Route,
    lanes: dict[Direction, DirectionModel],
    graphs: dict[Direction, bytes],
    training: dict[str, Any],
) -> None:
    files = {f"{direction}.onnx": graph for direction, graph in graphs.items()}
    write_folder(
        folder, _settings(route), files | {BASELINES: msgspec.json.encode(lanes, enc_hook=encode_array)}, training
    )


def load_model(folder: Path, route: Route) -> RouteModel:
    if read_manifest(folder).settings.get("method") != _METHOD:
        raise InputError(f"{folder}: is a model of fixed sensors; name one that `spanward driveby train` wrote")
    manifest, files = read_folder(folder, _settings(route), "route file")
    lanes = msgspec.json.decode(files[BASELINES], type=dict[Direction, DirectionModel], dec_hook=decode_array)
    return RouteModel(manifest.id, lanes, {direction: files[f"{direction}.onnx"] for direction in lanes})


def _settings(route: Route) -> dict[str, Any]:
    """All that the model's numbers depend on. `start_m` and `return_m` may differ from survey to survey."""
    bridge = {f"bridge.{key}": value for key, value in msgspec.to_builtins(route.bridge).items()}
    vehicle = {f"vehicle.{key}": value for key, value in msgspec.to_builtins(route.vehicle).items()}
    del bridge["bridge.start_m"], bridge["bridge.return_m"]
    return {"method": _METHOD, "site": route.site} | bridge | vehicle
