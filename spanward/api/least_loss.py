"""What a model would miss, and where a further node would help."""

from dataclasses import dataclass
from typing import Any

from edge_agent.pipeline.detection.location.decks import MOST_SPANS
from edge_agent.pipeline.least_loss import LeastLoss, NodePlace, best_further_node, least_losses
from edge_agent.site import Site
from firmware_bridge.atomic import write_atomically
from spanward.api.arguments import Location, check_site, path_of
from spanward.api.monitoring import Model, as_dict, model_for
from spanward.errors import InputError, plain_errors

_BAR = 50  # characters for a whole loss


@dataclass(frozen=True, repr=False)
class SensitivityReport:
    """What `sensitivity` found. Print it for a table with a bar for each place."""

    _site: Site
    _along: tuple[LeastLoss, ...]
    _further_node: NodePlace | None

    def __repr__(self) -> str:
        lines = ["The least loss of stiffness over 5 % of a span that would alarm:", "", "    At (m)  Loss (%)"]
        for place in self._along:
            loss = place.loss_percent
            told = "none would" if loss is None else f"{loss:8.0f}  {'#' * round(loss * _BAR / 100)}"
            lines.append(f"{place.at_m:10.1f}  {told}")
        if node := self._further_node:
            lines += ["", f"One more node would tell most at at_m: {node.at_m:g}, across_m: {node.across_m:g}."]
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        """What `spanward sensitivity --json` prints."""
        node = self._further_node
        return {"along": [as_dict(place) for place in self._along], "further_node": node and as_dict(node)}

    @plain_errors()
    def plot(self, path: Location) -> None:
        """Draws it into a .png, .svg or .pdf file."""
        file = path_of(path, "the plot")
        if (kind := file.suffix.lower()) not in (".png", ".svg", ".pdf"):
            raise InputError(f"the plot is {file}; end its name with .png, .svg or .pdf")
        from trainer.evaluation.least_loss_plot import draw_least_losses

        write_atomically(file, draw_least_losses(self._site, self._along, self._further_node, kind[1:]))


@plain_errors()
def sensitivity(site: Site, model: Model | Location | None = None) -> SensitivityReport:
    """The least loss of stiffness that would alarm at each place. `model` is by default the site file's."""
    check_site(site)
    if not site.structure:
        raise InputError("the site file has no structure; add it, as in structure: {spans_m: [22, 30], width_m: 8}")
    if all(node.at_m is None for node in site.nodes.values()):
        raise InputError("no node has a position; give each its at_m from the first support, and its across_m")
    if not (model := model or site.model):
        raise InputError("the site file names no model; give one, as with --model")
    learned = model_for(site, model)
    if not any(group.baseline.senses.modes for group in learned.groups.values()):
        raise InputError("the model tracks no mode, so no beam can be fitted to it; train on more or stronger traffic")
    if not (along := least_losses(site, learned)):
        remedy = f"check structure and each node's at_m, and keep a group within {MOST_SPANS - 2} continuous spans"
        raise InputError(f"no beam with these spans has the model's modes; {remedy}")
    return SensitivityReport(site, along, best_further_node(site, learned))
