"""What the figures share."""

from typing import TYPE_CHECKING, Any

from ..core.checks import require_type

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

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
    """A user's text, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def symbol(letter: str, component: int, size: int) -> str:
    return f"${letter}$" if size == 1 else f"${letter}_{{{component}}}$"


def scatter(ax: Axes, points: Any, **style: Any) -> Any:
    return ax.scatter(points[:, 0], points[:, 1], **style)
