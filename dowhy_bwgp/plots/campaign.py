"""A campaign's progress against its spend."""

from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from dowhy_bwgp.plots.panels import MODEL_COLOUR, WARNING_COLOUR, literal

# Of values that should fall inside their 90% interval, fewer than this share did.
_SURPRISE = 0.5


def plot_campaign(
    first_risk: float, history: pd.DataFrame, failed_steps: pd.Index, subject: str | None, ax: Axes | None = None
) -> Axes:
    """Draw the estimate of ``subject``, or else the risk, after each refit. Ring surprises, and cross failures."""
    if not isinstance(ax, Axes | None):
        raise TypeError(f"ax must be a matplotlib Axes, or None for a new figure, but got a {type(ax).__name__}.")
    if ax is None:
        ax = plt.subplots(figsize=(6, 3.8), layout="constrained")[1]
    # The experiments of a batch share one refit, which is drawn once, at the spend of them all.
    change = history[["risk_before", "risk"]]
    is_new = change.ne(change.shift()).any(axis=1) | change["risk"].eq(change["risk_before"])
    figures = history.reindex(columns=["spend", "risk", "coverage", "estimate", "lower", "upper"]).astype(float)
    batches = figures.assign(failed=history.index.isin(failed_steps)).groupby(is_new.cumsum())
    refits = batches.agg(dict.fromkeys(figures, "last") | {"coverage": "mean", "failed": "any"})
    height = "risk" if subject is None else "estimate"
    if subject is None:
        _draw_risks(ax, [0.0, *refits["spend"]], [first_risk, *refits["risk"]])
    else:
        ax.fill_between(refits["spend"], refits["lower"], refits["upper"], color=MODEL_COLOUR, alpha=0.2, linewidth=0)
        ax.plot(refits["spend"], refits[height], "o-", color=MODEL_COLOUR, markersize=4, label="Estimate, 95% interval")
    if (is_unfitted := refits["risk"].isna()).any():
        end = refits["spend"][~is_unfitted].min() if not is_unfitted.all() else refits["spend"].max()
        ax.axvspan(0, end, color="0.93", zorder=0, label="Filling the space")
    if len(surprises := refits[refits["coverage"] < _SURPRISE]):
        label = "Most new values missed their 90% interval"
        ax.scatter(
            surprises["spend"], surprises[height], s=110, facecolors="none", edgecolors=WARNING_COLOUR, label=label
        )
    style: dict[str, Any] = {"s": 60, "marker": "x", "color": WARNING_COLOUR, "zorder": 3}
    if len(failed := refits[refits["failed"]]):
        ax.scatter(failed["spend"], failed[height], label="Failed run", **style)
        if len(early := failed["spend"][failed[height].isna()]):
            ax.scatter(early, [0.05] * len(early), transform=ax.get_xaxis_transform(), **style)
    if subject is not None or len(ax.get_legend_handles_labels()[1]) > 1:
        ax.legend(frameon=False)
    ax.set(xlabel="Spend", ylabel=literal(subject or "Expected risk"))
    ax.grid(alpha=0.3)
    return ax


def _draw_risks(ax: Axes, spends: list[float], risks: list[float]) -> None:
    ax.plot(spends, risks, color=MODEL_COLOUR, marker="o", markersize=4, label="Expected risk")
    if known := [risk for risk in risks if risk > 0]:
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(known) < 1000 * min(known) else (1,)))
        ax.yaxis.set_minor_formatter(NullFormatter())
