"""Which column of a group's arrays belongs to which node and channel."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.pipeline.messages import Fault, FaultKind
from edge_agent.pipeline.settings import Monitoring
from firmware_bridge.samples import Bools, Ints


@dataclass(frozen=True)
class Layout:
    group: str
    channels: tuple[str, ...]
    nodes: dict[str, list[int]]  # their columns

    @classmethod
    def of(cls, site: Monitoring, group: str) -> "Layout":
        channels = site.group_channels(group)
        nodes = {node: [channels.index(name) for name in site.nodes[node].names] for node in site.group_nodes[group]}
        return cls(group, channels, nodes)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return tuple(len(columns) for columns in self.nodes.values())

    @cached_property
    def first_columns(self) -> Ints:
        return np.array([columns[0] for columns in self.nodes.values()])

    @cached_property
    def triaxial(self) -> dict[str, list[int]]:
        return {node: columns for node, columns in self.nodes.items() if len(columns) == 3}

    @cached_property
    def node_numbers(self) -> Ints:
        """By column. A group's channels are listed node by node."""
        return np.repeat(np.arange(len(self.nodes)), self.widths)

    def most_of_node(self, values: NDArray[Any]) -> NDArray[Any]:
        """By column, the largest value among its node's channels. NaN counts for nothing."""
        most: NDArray[Any] = np.fmax.reduceat(values, self.first_columns)[self.node_numbers]
        return most

    def faults(self, affected: Bools, kind: FaultKind, detail: str) -> list[Fault]:
        """One fault per affected channel, or one for the node where all of several are."""
        found: list[Fault] = []
        if affected.any():
            for node, columns in self.nodes.items():
                if len(columns) > 1 and affected[columns].all():
                    found.append(Fault(node, None, kind, detail))
                else:
                    found += [Fault(node, self.channels[c], kind, detail) for c in columns if affected[c]]
        return found

    def affected(self, faults: Iterable[Fault]) -> Bools:
        mask = np.zeros(len(self.channels), bool)
        for fault in faults:
            mask[self.nodes[fault.node] if fault.channel is None else self.channels.index(fault.channel)] = True
        return mask
