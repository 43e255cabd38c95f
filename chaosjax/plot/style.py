"""What the figures share."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from ..core.checks import require_type
from ..core.types import Numbers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection
else:
    # A stand-in for annotations, so that importing the library does not load Matplotlib.
    Axes = object

# Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, RED, GREEN, PINK, ORANGE, SKY = COLOURS = (
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9",
)  # fmt: skip
GREY = "#B0B0B0"


def axes(ax: Axes | None) -> Axes:
    # Imported late, so that importing the library loads no Matplotlib and chooses no backend.
    import matplotlib.axes

    if ax is not None:
        require_type("ax", ax, matplotlib.axes.Axes, "one Matplotlib axes")
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def next_colour(ax: Axes) -> str:
    return COLOURS[len(ax.lines) % len(COLOURS)]


def verbatim(text: object) -> str:
    """Escape a user's text, so that Matplotlib does not read it as mathematics."""
    return str(text).replace("$", r"\$")


def symbol(letter: str, component: int, size: int) -> str:
    return f"${letter}$" if size == 1 else f"${letter}_{{{component}}}$"


def scatter(ax: Axes, points: Float[Numbers, "n 2"], **style: object) -> "PathCollection":
    return ax.scatter(points[:, 0], points[:, 1], **style)


def broken_at_cuts(path: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """`(n, 2)` points, with a gap wherever the short way to the next leads across an angle's cut.

    `periods` is zero for a coordinate that is no angle.
    """
    crosses = (np.abs(np.diff(path, axis=0)) > periods / 2) & (periods > 0)
    return np.insert(path, 1 + np.flatnonzero(crosses.any(axis=1)), np.nan, axis=0)
