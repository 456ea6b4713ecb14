"""Held-out calibration of each node."""

import textwrap
from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import binom

from dowhy_bwgp.plots.panels import FACT_COLOUR, MODEL_COLOUR, WARNING_COLOUR, literal, panels, shared_legend

_BINS = 10
_TITLE_WIDTH = 48


def plot_diagnostics(table: pd.DataFrame, pit: Mapping[Hashable, pd.Series], level: float) -> Figure:
    """Draw a PIT histogram per node. A U means intervals that are too narrow, and a hump ones that are too wide."""
    figure, axes = panels(len(pit))
    for ax, (node, values), line in zip(axes, pit.items(), table.itertuples(), strict=True):
        low, high = np.array(binom.interval(0.95, len(values), 1 / _BINS)) * _BINS / len(values)
        ax.axhspan(low, high, color=FACT_COLOUR, alpha=0.15, linewidth=0, label="95% range of a bar, if calibrated")
        colour = WARNING_COLOUR if line.problems else MODEL_COLOUR
        ax.hist(values, _BINS, range=(0, 1), density=True, color=colour, alpha=0.7, edgecolor="white")
        ax.axhline(1, color=FACT_COLOUR, linewidth=1)
        title = f"{node}: {100 * level:g}% interval covers {line.coverage:.0%}"
        findings = [textwrap.fill(text, _TITLE_WIDTH, max_lines=2) for text in line.problems.split("; ") if text]
        ax.set_title(literal("\n".join([title, *findings])), size="medium")
        ax.set(xlim=(0, 1), xlabel="predictive CDF at held-out rows (PIT)", ylabel="density")
    shared_legend(figure)
    return figure
