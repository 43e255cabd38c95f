"""Figures of a sweep's table."""

from typing import TYPE_CHECKING

import numpy as np

from ..core.checks import require_choice, require_type
from .style import Axes, axes, next_colour, verbatim

if TYPE_CHECKING:
    import pandas as pd


def heat_map(
    table: "pd.DataFrame", x: str, y: str, value: str = "capture_mean", *, ax: Axes | None = None
) -> Axes:
    """Draw one column of a sweep's table as colours, over two of the sweep's axes.

    The column is averaged over any other axes. A cell with no finite value is grey.

    Args:
        table: The table from `cx.sweep`.
        x: The name of the sweep's axis to draw horizontally.
        y: The name of the sweep's axis to draw vertically.
        value: The name of the column to show.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        ChaosError: If `table` is not a table, a name is not one of its columns, or `ax` is not one
            Matplotlib axes.
    """
    _require_columns(table, x=x, y=y, value=value)
    grid = table.replace(np.inf, np.nan).groupby([y, x])[value].mean().unstack()
    ax = axes(ax)
    ax.set_facecolor("#DDDDDD")
    image = ax.imshow(grid.to_numpy(float), origin="lower", aspect="auto", cmap="viridis")
    ax.figure.colorbar(image, ax=ax, label=verbatim(value))
    for axis, values in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
        # At most eight ticks, so that their labels do not overlap.
        places = range(0, len(values), -(-len(values) // 8))
        axis.set_ticks(places, [_label(values[place]) for place in places])
    ax.set(xlabel=verbatim(x), ylabel=verbatim(y))
    return ax


def lines(
    table: "pd.DataFrame",
    x: str,
    value: str = "held",
    by: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw one column of a sweep's table against one of the sweep's axes.

    A column that has a confidence interval is drawn with a band. Over any further axes, the line is
    the mean and the band spans all their intervals.

    Args:
        table: The table from `cx.sweep`.
        x: The name of the sweep's axis to draw horizontally. Its scale is logarithmic if its values
            are positive and span more than a factor of 50.
        value: The name of the column to draw.
        by: The name of another axis, to draw one line for each of its values.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        ChaosError: If `table` is not a table, a name is not one of its columns, or `ax` is not one
            Matplotlib axes.
    """
    _require_columns(table, x=x, value=value, **({} if by is None else {"by": by}))
    ax = axes(ax)
    drawn = []
    for name, rows in table.groupby(by) if by else [(None, table)]:
        cells, colour = rows.groupby(x), next_colour(ax)
        means = cells[value].mean()
        places = [verbatim(place) if isinstance(place, str) else place for place in means.index]
        label = by and f"{verbatim(by)} = {_label(name)}"
        drawn += ax.plot(places, means, "o-", markersize=4, color=colour, label=label)
        if f"{value}_low" in table:
            low, high = cells[f"{value}_low"].min(), cells[f"{value}_high"].max()
            ax.fill_between(places, low, high, color=colour, alpha=0.25, linewidth=0)
    if table[x].dtype.kind in "fi" and table[x].max() > 50 * table[x].min() > 0:
        ax.set_xscale("log")
    ax.set(xlabel=verbatim(x), ylabel=verbatim(value))
    if by:
        # Left to itself, the legend would pass over a label that begins with an underscore.
        earlier = [each for each in ax.get_legend_handles_labels()[0] if each not in drawn]
        shown = earlier + drawn
        legend = ax.legend(shown, [" "] * len(shown), fontsize="small")
        for text, each in zip(legend.get_texts(), shown, strict=True):
            text.set_text(each.get_label())
    return ax


def _label(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else verbatim(value)


def _require_columns(table: "pd.DataFrame", **names: str) -> None:
    import pandas as pd

    require_type("table", table, pd.DataFrame, "a table from cx.sweep")
    for argument, name in names.items():
        require_choice(argument, name, table.columns, f"one of the columns {list(table.columns)}")
