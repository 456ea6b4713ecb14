"""Facts beside their counterfactuals."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dowhy_bwgp.graph.estimates import interval_ends
from dowhy_bwgp.plots.panels import FACT_COLOUR, MODEL_COLOUR, WARNING_COLOUR, literal, panels, shared_legend
from dowhy_bwgp.queries.counterfactuals.node_draws import NodeDraws

_MOST_ROWS_NAMED = 25
_MOST_ROWS_DRAWN = 1000
_MOST_CLASSES_NAMED = 12


def plot_counterfactuals(nodes: Mapping[Hashable, NodeDraws], index: pd.Index, level: float) -> Figure:
    """Draw a panel per node, in the form that suits its kind and the number of rows."""
    interval_ends(level)
    figure, axes = panels(len(nodes))
    for ax, (name, node) in zip(axes, nodes.items(), strict=True):
        ax.set_xlabel(literal(name))
        if not node.known.any():
            ax.text(0.5, 0.5, "no answer: facts are missing", ha="center", transform=ax.transAxes)
        elif node.is_discrete and (node.is_label or len(node.classes()) <= _MOST_CLASSES_NAMED):
            _class_shares(ax, node)
        elif len(index) == 1:
            _density(ax, node, level)
        else:
            _intervals(ax, node, index, level)
    shared_legend(figure)
    return figure


def _class_shares(ax: Axes, node: NodeDraws) -> None:
    shares = node.probabilities(node.classes())[node.known].mean()
    positions = np.arange(len(shares))
    factual = [np.mean(node.facts[node.known] == label) for label in shares.index]
    ax.bar(positions - 0.2, factual, 0.4, color=FACT_COLOUR, label="observed share")
    ax.bar(positions + 0.2, shares, 0.4, color=MODEL_COLOUR, label="counterfactual probability")
    names = [literal(label) for label in shares.index]
    crowded = sum(map(len, names)) > 40
    ax.set_xticks(positions, names, rotation=45 if crowded else 0, ha="right" if crowded else "center")
    ax.set_ylabel("probability")
    if node.outside.any():
        ax.set_title(f"{node.outside.sum()} row(s) outside the training data", color=WARNING_COLOUR, size="medium")


def _density(ax: Axes, node: NodeDraws, level: float) -> None:
    draws = node.values[0]
    _, median, lower, upper = node.statistics(level)[0]
    colour, suffix = (WARNING_COLOUR, ", outside the data") if node.outside[0] else (MODEL_COLOUR, "")
    low, high = np.quantile(draws, [0.001, 0.999])
    if high - low > 1e-9 * abs(high):
        ax.hist(draws, 40, range=(low, high), density=True, color=colour, alpha=0.6, label=f"draws{suffix}")
        ax.axvspan(lower, upper, color=colour, alpha=0.15, linewidth=0, label=f"{100 * level:g}% interval{suffix}")
    ax.axvline(median, color=colour, label=f"median{suffix}")
    ax.axvline(node.facts[0], color=FACT_COLOUR, linestyle="--", label="fact")
    ax.set(yticks=[], ylabel="posterior density")


def _intervals(ax: Axes, node: NodeDraws, index: pd.Index, level: float) -> None:
    """A line per row: by name while they are few, and otherwise in the order of their facts."""
    named = len(index) <= _MOST_ROWS_NAMED
    rows = np.arange(len(index))
    if not named:
        rows = rows[node.known][np.argsort(node.facts[node.known])]
        rows = rows[:: -(-len(rows) // _MOST_ROWS_DRAWN)]
    _, median, lower, upper = node.statistics(level)[rows].T
    heights, size = np.arange(len(rows)), 5 if named else 1.5
    for outside, colour, suffix in ((False, MODEL_COLOUR, ""), (True, WARNING_COLOUR, ", outside the data")):
        chosen = node.outside[rows] == outside
        if chosen.any():
            ax.hlines(heights[chosen], lower[chosen], upper[chosen], color=colour, alpha=0.5, linewidth=size / 2)
            label = f"median and {100 * level:g}% interval{suffix}"
            ax.plot(median[chosen], heights[chosen], "o", color=colour, markersize=size, label=label)
    ax.plot(node.facts[rows], heights, "x" if named else ".", color=FACT_COLOUR, markersize=size, label="fact")
    if named:
        ax.set_yticks(heights, [literal(label) for label in index])
        ax.set_ylim(len(rows) - 0.5, -0.5)
    else:
        ax.set(yticks=[], ylabel=f"{len(rows):,} of {len(index):,} rows, ordered by fact")
