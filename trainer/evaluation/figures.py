"""ROC curves, box plots and error scatter, as the on-bridge paper draws them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from firmware_bridge.samples import Floats
from trainer.evaluation.comparison import IndexComparison
from trainer.evaluation.roc import auc, roc_curve

_COLUMNS = 3
_MOST_SCATTERED_CHANNELS = 4
_HEALTHY_COLOUR = "0.3"
# Names of recordings and channels are text, whatever signs they hold.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@contextmanager
def panels(path: Path, title: str, count: int) -> Iterator[list[Axes]]:
    columns = 2 if count == 4 else min(count, _COLUMNS)
    rows = math.ceil(count / columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(max(4.2 * columns, 6), 3.6 * rows + 0.4), layout="constrained")
        figure.suptitle(title, fontsize=11)
        yield [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
        figure.savefig(path, dpi=110)


def draw_roc(path: Path, title: str, comparisons: Mapping[str, IndexComparison]) -> None:
    with panels(path, title, len(comparisons)) as all_axes:
        for axes, (index, comparison) in zip(all_axes, comparisons.items(), strict=True):
            axes.plot([0, 1], [0, 1], ":", color="0.6")
            for name, scores in comparison.changed.items():
                curve = roc_curve(comparison.healthy, scores)
                axes.plot(
                    curve.false_share, curve.detected_share, label=f"{auc(comparison.healthy, scores):.2f}  {name}"
                )
            axes.set(title=index, xlabel="share of healthy flagged", ylabel="share of changed flagged")
            axes.legend(title="AUC", loc="lower right", fontsize=8, alignment="left")


def draw_boxes(path: Path, title: str, comparisons: Mapping[str, IndexComparison]) -> None:
    with panels(path, f"{title} (dashed: threshold)", len(comparisons)) as all_axes:
        for axes, (index, comparison) in zip(all_axes, comparisons.items(), strict=True):
            names, scores = ["healthy", *comparison.changed], [comparison.healthy, *comparison.changed.values()]
            axes.boxplot(scores, flierprops={"markersize": 3})
            axes.axhline(comparison.threshold, linestyle="--", color="C3", linewidth=1)
            axes.set_xticks(range(1, len(names) + 1), names, rotation=30, horizontalalignment="right")
            axes.set(title=index, ylabel="damage index")
            if max(map(np.max, scores)) > 20 * comparison.threshold:
                axes.set_yscale("log")
                axes.yaxis.set_major_formatter("{x:g}")


def draw_errors(
    path: Path, title: str, channels: Sequence[str], healthy: Floats, changed: Mapping[str, Floats]
) -> None:
    """Each pair of channels' errors, for the channels that err most; one channel's against the segment number."""
    shown = sorted(np.argsort(-np.median(healthy, axis=0))[:_MOST_SCATTERED_CHANNELS])
    pairs: list[tuple[int | None, int]] = list(combinations(shown, 2)) or [(None, 0)]
    correlations = error_correlations(healthy)
    clouds = [(name, errors, f"C{number}") for number, (name, errors) in enumerate(changed.items())]
    with panels(path, title, len(pairs)) as all_axes:
        for axes, (across, up) in zip(all_axes, pairs, strict=True):
            for _, errors, colour in [*clouds, ("healthy", healthy, _HEALTHY_COLOUR)]:
                x = np.arange(1, len(errors) + 1) if across is None else 1e3 * errors[:, across]
                axes.scatter(x, 1e3 * errors[:, up], 9, colour, alpha=0.6, linewidths=0)
            axes.set(xlabel="segment", ylabel=f"{channels[up]} RMSE, mm/s²")
            if across is not None:
                axes.set(xlabel=f"{channels[across]} RMSE, mm/s²", title=f"healthy r = {correlations[across][up]:.2f}")
            axes.locator_params(nbins=5)
        all_axes[0].figure.legend(
            all_axes[0].collections, [*changed, "healthy"], loc="outside right center", fontsize=8, markerscale=2
        )


def error_correlations(errors: Floats) -> list[list[float]]:
    """Between channels, over segments; 0 where an error never varies."""
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations: list[list[float]] = np.nan_to_num(np.atleast_2d(np.corrcoef(errors.T))).round(3).tolist()
    return correlations
