"""The constants that a model's numbers depend on, for its manifest."""

import importlib
import pkgutil
from typing import Any

import numpy as np

_PACKAGES = (
    "edge_agent.pipeline.quality",
    "edge_agent.pipeline.features",
    "edge_agent.pipeline.detection",
    "trainer.baseline",
)
_MODULES = (
    "edge_agent.pipeline.acquisition.trigger",
    "edge_agent.pipeline.acquisition.segments",
    "edge_agent.pipeline.scoring",
    "trainer.modal.identification",
    "trainer.modal.machines",
    "trainer.modal.subspace",
)


def constants() -> dict[str, dict[str, Any]]:
    """By module, each number, or table of numbers, that has a name in capitals there."""
    names = list(_MODULES)
    for package in map(importlib.import_module, _PACKAGES):
        names += [module.name for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")]
    found = {}
    for name in sorted(names):
        members = vars(importlib.import_module(name)).items()
        if numbers := {key.lstrip("_"): _plain(value) for key, value in members if key.isupper() and _numeric(value)}:
            found[name] = numbers
    return found


def _numeric(value: Any) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    return all(isinstance(item, int | float) for item in np.array(items, object).flat)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray) else value
