"""The grid, legend, colours and literal text that the figures share."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dowhy_bwgp.checks import wrong_type

MODEL_COLOUR = "#0072b2"
FACT_COLOUR = "#333333"
WARNING_COLOUR = "#d55e00"

_MOST_COLUMNS = 3
_ZERO_WIDTH_SPACE = "\u200b"


def panels(count: int) -> tuple[Figure, list[Axes]]:
    """A new figure with ``count`` panels in rows of three."""
    if count < 1:
        raise ValueError("There is nothing to plot: at least one node is needed.")
    columns = min(count, _MOST_COLUMNS)
    rows = -(-count // columns)
    figure = plt.figure(figsize=(max(6.0, 4.0 * columns), 3.2 * rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def own_axes(ax: Axes | None, height: float | None = None) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is None:
        figure, (ax,) = panels(1)
        figure.set_figheight(height or figure.get_figheight())
    if not isinstance(ax, Axes):
        raise wrong_type("ax", "one Matplotlib Axes", ax)
    return ax


def shared_legend(figure: Figure) -> None:
    """Put one legend under all panels, with each entry once."""
    entries = {
        label: handle for ax in figure.axes for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    columns = 2 if figure.get_figwidth() < 10 else 4
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns, frameon=False)


def literal(text: object) -> str:
    """Return ``str(text)``, safe from Matplotlib's mathtext (``$``) and from legends that drop a leading ``_``."""
    escaped = str(text).replace("$", r"\$")
    return _ZERO_WIDTH_SPACE + escaped if escaped.startswith("_") else escaped
