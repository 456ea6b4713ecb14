"""The price of being surer that an action works."""

from collections.abc import Hashable
from itertools import cycle

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from dowhy_bwgp.plots.panels import MODEL_COLOUR, WARNING_COLOUR, literal

_COLOURS = (MODEL_COLOUR, WARNING_COLOUR, "#009e73", "#cc79a7", "#e69f00")
_MOST_LINES = 4


def plot_tradeoff(tradeoff: pd.DataFrame, row: Hashable, ax: Axes | None = None) -> Axes:
    """Plot cost against confidence from `Recourse.tradeoff`, with a marker for each set of nodes."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
    tradeoff = tradeoff.sort_index()
    found, cost = tradeoff["summary"]["found"], tradeoff["summary"]["cost"]
    is_set = tradeoff["action"].notna()
    names = is_set.apply(lambda flags: ", ".join(map(str, is_set.columns[flags])) or "nothing", axis=1)

    ax.plot(cost[found], color="0.7", zorder=1)
    groups = cost[found].groupby(names[found], sort=False)
    for (name, costs), marker, colour in zip(groups, cycle("osD^vP"), cycle(_COLOURS)):
        ax.scatter(costs.index, costs, marker=marker, color=colour, label=literal(f"set {name}"), zorder=2)
    if not found.all():
        failed = tradeoff.index[~found]
        edge = ax.get_xaxis_transform()  # These have no cost, so they sit along the top.
        ax.plot(failed, [0.97] * len(failed), "x", color="0.2", transform=edge, label="no action found")
    ax.set(xlabel="required chance of success", ylabel="cost of the cheapest action")
    ax.set_title(literal(f"Row {row}: {_finding(cost[found])}"), loc="left")
    ax.set_ylim(0, 1.4 * cost[found].max() if (cost[found] > 0).any() else 1)
    if found.any():
        _label_ends(ax, tradeoff["action"][found], cost[found])
    ax.xaxis.set_major_formatter(PercentFormatter(1.0))
    ax.legend(frameon=False, loc="lower right")
    return ax


def _finding(costs: pd.Series) -> str:
    if costs.empty:
        return "no action was found"
    lowest, highest = (f"{100 * level:g}%" for level in costs.index[[0, -1]])
    first, last = costs.iloc[[0, -1]]
    if not 0 < first < last:
        return f"the cheapest action that is {highest} sure costs {last:.3g}"
    return f"being {highest} sure costs {last / first - 1:.0%} more than being {lowest} sure"


def _label_ends(ax: Axes, actions: pd.DataFrame, costs: pd.Series) -> None:
    """Spell out the surest action above its point and the cheapest below, where a rising curve leaves room."""
    has_room_below = len(costs) > 1 and costs.iloc[0] > 0.3 * costs.max()
    for position in (-1, 0) if has_room_below else (-1,):
        lines = [f"{node} to {_rounded(value)}" for node, value in actions.iloc[position].dropna().items()]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
        point, is_above = (costs.index[position], costs.iloc[position]), position == -1
        is_on_right = point[0] > sum(ax.get_xlim()) / 2
        ax.annotate(
            literal("\n".join(lines)),
            point,
            (4 if is_on_right else -4, 9 if is_above else -9),
            textcoords="offset points",
            horizontalalignment="right" if is_on_right else "left",
            verticalalignment="bottom" if is_above else "top",
        )


def _rounded(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
