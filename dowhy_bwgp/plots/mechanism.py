"""One mechanism along one parent: data, predictive bands, and a fact's counterfactual curve."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel
from matplotlib.axes import Axes

from dowhy_bwgp.arrays import Floats, Values
from dowhy_bwgp.graph.estimates import interval_ends, median_and_ends
from dowhy_bwgp.plots.panels import FACT_COLOUR, MODEL_COLOUR, WARNING_COLOUR, literal, panels
from dowhy_bwgp.queries.mechanism_slice import MechanismSlice, slice_mechanism

_BOX_OFFSETS = np.array([-0.35, 0.35, np.nan])  # A label's box, then a gap.


def plot_mechanism(
    causal_model: ProbabilisticCausalModel,
    node: Hashable,
    data: pd.DataFrame,
    *,
    parent: Hashable | None = None,
    fact: pd.DataFrame | pd.Series | None = None,
    level: float = 0.95,
    span: tuple[float, float] | None = None,
    noise_correlation: float = 1.0,
    ax: Axes | None = None,
) -> Axes:
    """Plot how ``node`` responds to one parent, for a new unit and for one observed ``fact``.

    Other parents are held at the fact's values or, without a fact, at their medians in ``data`` (labels at their
    modes). The data points are then moved to those values by their own counterfactuals, so that they can be compared
    with the bands.

    Args:
        causal_model: A fitted model.
        node: A numeric or boolean node with an invertible mechanism.
        data: The rows to show. At most 1,000 are drawn.
        parent: The parent on the horizontal axis. It can be left out if there is only one.
        fact: One observed row, whose counterfactual curve is drawn with its band.
        level: The probability of the counterfactual band and the outer predictive band. The inner one holds 50%.
        span: The range of a numeric parent; by default that of the data and the fact.
        noise_correlation: As in `counterfactual_distribution`.
        ax: The axes to draw on; by default a new figure's.
    """
    interval_ends(level)
    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, but it is a {type(ax).__name__}.")
    cut = slice_mechanism(causal_model, node, data, parent, fact, span, noise_correlation)
    ax = panels(1)[1][0] if ax is None else ax
    percent = f"{100 * level:g}%"
    bands = ("", "") if cut.column.kind == "binary" else (f", with 50% and {percent} bands", f", with {percent} band")

    ax.scatter(_positions(cut, cut.data_parent), cut.data_values, 9, "0.45", alpha=0.6, linewidths=0, zorder=2)
    ax.collections[-1].set_label("data, moved to the held parents" if cut.held else "data")
    _band(ax, cut, cut.predictive, level, color=MODEL_COLOUR, alpha=0.15)
    _band(ax, cut, cut.predictive, 0.5, color=MODEL_COLOUR, alpha=0.2)
    _centre(ax, cut, cut.predictive, color=MODEL_COLOUR, linewidth=1, label=f"new unit{bands[0]}")
    if cut.counterfactual is not None:
        _band(ax, cut, cut.counterfactual, level, color=WARNING_COLOUR, alpha=0.35, zorder=3)
        _centre(ax, cut, cut.counterfactual, color=WARNING_COLOUR, label=f"counterfactual{bands[1]}", zorder=4)
        ax.plot(_positions(cut, cut.fact_parent), cut.fact_value, "o", color=FACT_COLOUR, label="fact", zorder=5)

    if cut.grid.dtype.kind == "O":
        ax.set_xticks(range(len(cut.grid)), [literal(label) for label in cut.grid])
    held = [
        f"{key} = {value:.4g}" if isinstance(value, float) else f"{key} = {value}" for key, value in cut.held.items()
    ]
    ax.set_title(literal(", ".join(held if len(held) <= 4 else [*held[:3], f"{len(held) - 3} more"])), size="medium")
    ax.set(xlabel=literal(cut.parent), ylabel=literal(node))
    ax.legend(fontsize="small")
    return ax


def _positions(cut: MechanismSlice, values: Values) -> Values:
    return np.array([list(cut.grid).index(value) for value in values]) if cut.grid.dtype.kind == "O" else values


def _outline(cut: MechanismSlice, heights: Floats) -> tuple[Values, Floats]:
    """A curve over a numeric parent, or a flat step over each label."""
    if cut.grid.dtype.kind != "O":
        return cut.grid, heights
    return np.add.outer(np.arange(len(cut.grid)), _BOX_OFFSETS).ravel(), np.repeat(heights, len(_BOX_OFFSETS))


def _band(ax: Axes, cut: MechanismSlice, draws: Floats, level: float, **style: Any) -> None:
    if cut.column.kind == "binary":  # Its band would fill the plot, and its mean says everything.
        return
    (positions, lower), (_, upper) = (_outline(cut, ends) for ends in median_and_ends(draws, level)[1:])
    ax.fill_between(positions, lower, upper, linewidth=0, **style)


def _centre(ax: Axes, cut: MechanismSlice, draws: Floats, **style: Any) -> None:
    # The median of a discrete node is a staircase that hides its trend.
    ax.plot(*_outline(cut, draws.mean(axis=1) if cut.column.is_discrete else np.median(draws, axis=1)), **style)
