"""The bridge as its site file and model know it: what a drawing of it needs."""

import msgspec

from edge_agent.pipeline.least_loss import LeastLoss, least_losses
from edge_agent.pipeline.model import Model
from edge_agent.pipeline.settings import Monitoring


class NodePosition(msgspec.Struct, frozen=True):
    group: str
    channels: tuple[str, ...]
    at_m: float | None
    across_m: float


class ModeShape(msgspec.Struct, frozen=True):
    group: str
    baseline_hz: float  # as in a result's `modes`
    shape: dict[str, float]  # by channel, of unit length


class SlowGauge(msgspec.Struct, frozen=True):
    role: str
    unit: str
    low: float | None
    high: float | None


class Description(msgspec.Struct, frozen=True, kw_only=True):
    spans_m: tuple[float, ...] = ()
    width_m: float | None = None
    nodes: dict[str, NodePosition] = {}
    modes: tuple[ModeShape, ...] = ()
    along: tuple[LeastLoss, ...] = ()
    slow: dict[str, SlowGauge] = {}


def describe(site: Monitoring, model: Model | None) -> Description:
    nodes, modes = {}, []
    for group, names in site.group_nodes.items():
        for name in names:
            node = site.nodes[name]
            nodes[name] = NodePosition(group, node.names, node.at_m, node.across_m)
        if model and (known := model.groups[group].baseline.senses.modes):
            for hz, shape in zip(known.tracked_hz.tolist(), known.shapes[known.tracked].round(3).tolist(), strict=True):
                modes.append(ModeShape(group, round(hz, 3), dict(zip(site.group_channels(group), shape, strict=True))))
    structure = site.structure
    return Description(
        spans_m=structure.spans_m if structure else (),
        width_m=structure.width_m if structure else None,
        nodes=nodes,
        slow={name: SlowGauge(each.role, each.unit, each.low, each.high) for name, each in site.slow.items()},
        modes=tuple(modes),
        along=least_losses(site, model) if model else (),
    )
