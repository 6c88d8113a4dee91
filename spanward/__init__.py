"""Watch a bridge through its accelerometers: the Python API, the command line, the hub and the pages.

The names below are the public interface. Each is imported when it is first used, so `import spanward` is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from edge_agent.site import Site as Site
    from spanward.api.first_site import init_site as init_site
    from spanward.api.frames import read as read
    from spanward.api.frames import to_frame as to_frame
    from spanward.api.least_loss import SensitivityReport as SensitivityReport
    from spanward.api.least_loss import sensitivity as sensitivity
    from spanward.api.modal import ComparisonReport as ComparisonReport
    from spanward.api.modal import ModalReport as ModalReport
    from spanward.api.modal import compare as compare
    from spanward.api.modal import modes as modes
    from spanward.api.monitoring import Model as Model
    from spanward.api.monitoring import load_model as load_model
    from spanward.api.monitoring import load_site as load_site
    from spanward.api.monitoring import replay as replay
    from spanward.api.monitoring import train as train
    from spanward.api.pipeline import Pipeline as Pipeline
    from spanward.api.reporting import report as report
    from spanward.errors import InputError as InputError
    from spanward.errors import MissingExtra as MissingExtra
    from spanward.errors import SpanwardError as SpanwardError
    from spanward.errors import SystemFailure as SystemFailure
else:
    _NAMES = {
        "edge_agent.site": ["Site"],
        "spanward.api.first_site": ["init_site"],
        "spanward.api.frames": ["read", "to_frame"],
        "spanward.api.least_loss": ["SensitivityReport", "sensitivity"],
        "spanward.api.modal": ["ComparisonReport", "ModalReport", "compare", "modes"],
        "spanward.api.monitoring": ["Model", "load_model", "load_site", "replay", "train"],
        "spanward.api.pipeline": ["Pipeline"],
        "spanward.api.reporting": ["report"],
        "spanward.errors": ["InputError", "MissingExtra", "SpanwardError", "SystemFailure"],
    }
    __all__ = sorted(name for names in _NAMES.values() for name in names)

    def __getattr__(name):
        for module, names in _NAMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'spanward' has no attribute {name!r}")

    def __dir__():
        return __all__
