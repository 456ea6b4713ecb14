"""Effects with their intervals: by group, by dose, under hidden confounding, and at given settings."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter, date2num
from matplotlib.figure import Figure

from dowhy_bwgp.arrays import Values
from dowhy_bwgp.plots.panels import FACT_COLOUR, MODEL_COLOUR, WARNING_COLOUR, literal, own_axes, panels, shared_legend

_MOST_NAMED = 40
_MOST_COVARIATES = 5


def plot_effects(tables: Sequence[pd.DataFrame], subject: str, level: float, ax: Axes | None) -> Axes:
    """A line for each of the tables' lines. With several tables, the first is that of all rows."""
    names = [name for table in tables for name in _names(table.index)]
    table, ax = pd.concat(tables, ignore_index=True), own_axes(ax, height=min(1.6 + 0.35 * len(names), 9))
    ax.axvline(0, color="0.6", linewidth=0.8)
    for rows, colour, suffix in _by_support(table):
        label = f"mean and {100 * level:g}% interval{suffix}"
        ax.hlines(rows.index, rows.lower, rows.upper, color=colour, linewidth=2)
        ax.plot(rows["mean"], rows.index, "o", color=colour, label=label)
    step = -(-len(names) // _MOST_NAMED)
    ax.set_yticks(range(len(names))[::step], names[::step])
    ax.set(xlabel=literal(subject), ylim=(len(names) - 0.5, -0.5))
    _legend(ax)
    return ax


def plot_dose_response(table: pd.DataFrame, seen: Values, outcome: str, level: float, ax: Axes | None) -> Axes:
    """The curve and its bands, or an interval for each level, above the treatment's training values."""
    ax, percent = own_axes(ax), f"{100 * level:g}%"
    values = table.index.get_level_values(0).unique()
    is_curve = values.dtype.kind in "iufM" and len(values) > 2
    for curve, colour, name in _curves(table):
        curve = curve.sort_index() if is_curve else curve
        x = curve.index if is_curve else values.get_indexer(curve.index)
        draw: Any = partial(ax.fill_between, linewidth=0) if is_curve else partial(ax.vlines, linewidth=10)
        bands = [f"{percent} band for the whole curve", f"{percent} band at each value"] if name is None else [None] * 2
        draw(x, curve.simultaneous_lower, curve.simultaneous_upper, color=colour, alpha=0.15, label=bands[0])
        draw(x, curve.lower, curve.upper, color=colour, alpha=0.3, label=bands[1])
        ax.plot(x, curve["mean"], "-" if is_curve else "o", color=colour, label=name or "mean")
        if (outside := curve.outside_data.to_numpy() > 0.5).any():
            ax.plot(x[outside], curve["mean"][outside], "x", color=WARNING_COLOUR, label="mostly outside the data")
    low, high = ax.get_ylim()
    ax.set_ylim(low - 0.2 * (high - low), high)
    if is_curve:
        points = pd.Index(seen).astype(values.dtype if values.dtype.kind == "M" else float)
        numbers, ends = (date2num(own) if own.dtype.kind == "M" else own.to_numpy(float) for own in (points, values))  # type: ignore[no-untyped-call]
        counts, edges = np.histogram(numbers, 30, (ends.min(), ends.max()))
        places, width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]
    else:
        counts, places, width = np.array([np.sum(seen == value) for value in values]), np.arange(len(values)), 0.4
        ax.set_xticks(places, list(map(literal, values)))
    if counts.any():
        heights = 0.16 * counts / counts.max()
        ax.bar(places, heights, width, color="0.8", transform=ax.get_xaxis_transform(), label="training rows")
    if is_curve and values.dtype.kind == "M":
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))  # type: ignore[no-untyped-call]
    ax.set(xlabel=literal(values.name), ylabel=literal(f"mean of {outcome}"))
    _legend(ax)
    return ax


def plot_sensitivity(
    table: pd.DataFrame, tipping_point: float, covariates: pd.Series, subject: str, level: float, ax: Axes | None
) -> Axes:
    """The effect against the correlation, with a mark where the strongest covariates would put it."""
    ax = own_axes(ax)
    ax.axhline(0, color="0.6", linewidth=0.8)
    for curve, colour, name in _curves(table):
        curve = curve.sort_index()
        label = name or f"mean and {100 * level:g}% interval"
        ax.fill_between(curve.index, curve.lower, curve.upper, color=colour, alpha=0.25, linewidth=0)
        ax.plot(curve.index, curve["mean"], color=colour, label=label)
    if tipping_point and not np.isnan(tipping_point):
        ax.axvline(
            tipping_point, color=WARNING_COLOUR, linestyle="--", label=f"95% interval reaches 0 at {tipping_point:.2f}"
        )
    if len(strongest := covariates.head(_MOST_COVARIATES)):
        label = literal(f"as strong as a covariate (strongest: {strongest.index[0]}, {strongest.iloc[0]:.2f})")
        sizes = np.concatenate([strongest, -strongest])
        ax.plot(
            sizes,
            np.full(len(sizes), 0.03),
            "|",
            color=FACT_COLOUR,
            markersize=12,
            transform=ax.get_xaxis_transform(),
            label=label,
        )
    ax.set(xlabel="correlation of the treatment's and the outcome's noise", ylabel=literal(f"effect of {subject}"))
    _legend(ax, columns=1)
    return ax


def plot_settings(
    table: pd.DataFrame, lines: Sequence[Hashable], settings: Mapping[Hashable, Values], level: float
) -> Figure:
    """A panel for each line. Where just one number differs between the rows, it is the horizontal axis."""
    figure, axes = panels(len(lines))
    nodes, percent = table.index.get_level_values(-1), f"{100 * level:g}%"
    varying = [node for node, values in settings.items() if len(pd.unique(values)) > 1]
    is_sweep = len(varying) == 1 and settings[varying[0]].dtype.kind in "iuf" and pd.notna(settings[varying[0]]).all()
    for ax, line in zip(axes, lines, strict=True):
        own = table[[node == line for node in nodes]]
        x = settings[varying[0]] if is_sweep else np.arange(len(own))
        ax.vlines(x, own.new_lower, own.new_upper, color="0.75", linewidth=1.5, label=f"{percent} of new units")
        for rows, colour, suffix in _by_support(own.set_axis(x)):
            ax.vlines(rows.index, rows.lower, rows.upper, color=colour, linewidth=4, alpha=0.6)
            ax.plot(rows.index, rows["mean"], ".", color=colour, label=f"mean, with {percent} interval{suffix}")
        if not is_sweep and len(own) <= _MOST_NAMED:
            ax.set_xticks(x, list(map(literal, settings[varying[0]] if len(varying) == 1 else own.index.droplevel(-1))))
        ax.set(xlabel=literal(varying[0]) if len(varying) == 1 else "row", ylabel=literal(line))
    shared_legend(figure)
    return figure


def _by_support(table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, str, str]]:
    """The lines within the data and those mostly outside, each with a colour and the end of a label."""
    is_outside = table.outside_data.to_numpy() > 0.5
    for rows, colour, suffix in ((~is_outside, MODEL_COLOUR, ""), (is_outside, WARNING_COLOUR, ", outside the data")):
        if rows.any():
            yield table[rows], colour, suffix


def _curves(table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, str, str | None]]:
    """The table, or its part for each of the outcome's labels, with a colour and a name."""
    if table.index.nlevels == 1:
        yield table, MODEL_COLOUR, None
    else:
        for number, (label, curve) in enumerate(table.groupby(level=-1, sort=False)):
            yield curve.droplevel(-1), f"C{number}", literal(label)


def _names(index: pd.Index) -> list[str]:
    """Such as "sex = 1, region = north". The line of the whole population is "all"."""
    names = []
    for key in index:
        pairs = zip(index.names, key if index.nlevels > 1 else [key], strict=True)
        parts = [
            "all" if name == "node" else f"{own}" if name in (None, "part", "label") else f"{name} = {own}"
            for name, own in pairs
        ]
        names.append(literal(", ".join(parts)))
    return names


def _legend(ax: Axes, columns: int = 2) -> None:
    entries = {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    ax.legend(
        entries.values(),
        entries.keys(),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        fontsize="small",
    )
