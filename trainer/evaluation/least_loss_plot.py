"""Draws the least loss that would alarm along a bridge, with its supports and nodes."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from edge_agent.pipeline.least_loss import LeastLoss, NodePlace
from edge_agent.pipeline.settings import Monitoring

_INK, _ACCENT = "#1f4e79", "#b3261e"


def draw_least_losses(site: Monitoring, along: Sequence[LeastLoss], further: NodePlace | None, kind: str) -> bytes:
    assert site.structure
    supports_m = np.r_[0, np.cumsum(site.structure.spans_m)]
    edges_m = np.interp(np.linspace(0, 1, len(along) + 1), np.linspace(0, 1, len(supports_m)), supports_m)
    losses = [place.loss_percent or 100 for place in along]
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.add_subplot(ylim=(0, 100), xmargin=0.02)
    axes.stairs(losses, edges_m, fill=True, color="#d5dbe2", label="Would be missed")
    axes.stairs(losses, edges_m, baseline=None, color=_INK)
    nodes_m = [node.at_m for node in site.nodes.values() if node.at_m is not None]
    marks = [(supports_m, "^", "black", "Support"), (nodes_m, "o", _INK, "Node")]
    marks += [([further.at_m], "*", _ACCENT, "Best place for one more")] if further else []
    for at_m, marker, colour, label in marks:
        axes.plot(at_m, np.zeros(len(at_m)), marker, color=colour, markersize=9, clip_on=False, label=label)
    axes.set_title(f"{site.site}: the least loss that would alarm")
    axes.set_xlabel("From the first support (m)")
    axes.set_ylabel("Stiffness lost over 5 % of a span (%)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format=kind, dpi=110)
    return picture.getvalue()
