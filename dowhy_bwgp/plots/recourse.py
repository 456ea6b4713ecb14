"""The price of being surer that an action works."""

from collections.abc import Hashable
from itertools import cycle

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from dowhy_bwgp.plots.text import literal


def plot_tradeoff(tradeoff: pd.DataFrame, row: Hashable, ax: Axes | None = None) -> Axes:
    """Plot cost against confidence from `Recourse.tradeoff`, with a marker for each set of nodes."""
    if ax is None:
        _, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
    tradeoff = tradeoff.sort_index()
    found, cost = tradeoff["summary"]["found"], tradeoff["summary"]["cost"]
    is_set = tradeoff["action"].notna()
    names = is_set.apply(lambda flags: ", ".join(map(str, is_set.columns[flags])) or "nothing", axis=1)

    ax.plot(cost[found], color="0.7", zorder=1)
    for (name, costs), marker in zip(cost[found].groupby(names[found], sort=False), cycle("osD^vP")):
        ax.scatter(costs.index, costs, marker=marker, label=literal(f"set {name}"), zorder=2)
    if not found.all():
        failed = tradeoff.index[~found]
        edge = ax.get_xaxis_transform()  # These have no cost, so they sit along the top.
        ax.plot(failed, [0.97] * len(failed), "x", color="0.2", transform=edge, label="no action found")
    ax.set(xlabel="Required chance of success", ylabel="Cost", title=literal(f"Cheapest action for row {row}"))
    ax.set_ylim(0, 1.15 * cost[found].max() if (cost[found] > 0).any() else 1)
    ax.xaxis.set_major_formatter(PercentFormatter(1.0))
    ax.legend(frameon=False, loc="lower right")
    return ax
