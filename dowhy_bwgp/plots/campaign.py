"""A campaign's expected risk against its spend."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from dowhy_bwgp.plots.panels import MODEL_COLOUR, WARNING_COLOUR

# Of values that should fall inside their 90% interval, fewer than this share did.
_SURPRISE = 0.5


def plot_campaign(first_risk: float, history: pd.DataFrame, failed_steps: pd.Index, ax: Axes | None = None) -> Axes:
    """Draw the risk at the start and after each refit, with a ring for a surprise and a cross for a failed run."""
    if not isinstance(ax, Axes | None):
        raise TypeError(f"ax must be a matplotlib Axes, or None for a new figure, but got a {type(ax).__name__}.")
    if ax is None:
        ax = plt.subplots(figsize=(6, 3.8), layout="constrained")[1]
    # The experiments of a batch share one refit, which is drawn once, at the spend of them all.
    change = history[["risk_before", "risk"]]
    is_new = change.ne(change.shift()).any(axis=1) | change["risk"].eq(change["risk_before"])
    batches = history.assign(failed=history.index.isin(failed_steps)).groupby(is_new.cumsum())
    refits = batches.agg({"spend": "last", "risk": "last", "coverage": "mean", "failed": "any"})
    spends, risks = [0.0, *refits["spend"]], [first_risk, *refits["risk"]]
    ax.plot(spends, risks, color=MODEL_COLOUR, marker="o", markersize=4, label="Expected risk")
    surprises = refits[refits["coverage"] < _SURPRISE]
    if len(surprises):
        label = "Most new values missed their 90% interval"
        ax.scatter(
            surprises["spend"], surprises["risk"], s=110, facecolors="none", edgecolors=WARNING_COLOUR, label=label
        )
    failed = refits[refits["failed"]]
    if len(failed):
        ax.scatter(
            failed["spend"], failed["risk"], s=60, marker="x", color=WARNING_COLOUR, zorder=3, label="Failed run"
        )
    if len(surprises) or len(failed):
        ax.legend(frameon=False)
    ax.set(xlabel="Spend", ylabel="Expected risk", yscale="log")
    ax.yaxis.set_major_formatter("{x:g}")
    ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if max(risks) < 1000 * min(risks) else (1,)))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.grid(alpha=0.3)
    return ax
