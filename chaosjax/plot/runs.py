"""Figures of a `Result`."""

import numpy as np

from ..core.checks import ChaosError, as_count, as_states, require_type
from ..goals.orbit import GoalLike, as_orbit
from ..rollout.result import Result
from ..systems.network import Network
from ..systems.space import Space
from .style import COLOURS, GREY, Axes, axes, broken_at_cuts, next_colour, symbol


def states(result: Result, start: int = 0, *, ax: Axes | None = None) -> Axes:
    """One recorded start's state against time, with the free run shaded.

    An angle is drawn within half a turn of where it ends, so that a goal on the cut is one line.

    Args:
        result: From `simulate` with `record=True`.
        start: Which start to draw.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.

    Raises:
        ChaosError: If the result has no record, or no such start.
    """
    values = _recorded(result, "states", start)
    last = np.nan_to_num(values[-1])
    for angle, (low, high) in result.space.angles.items():
        # An end just below the cut is drawn at the low end, where a goal on the cut is listed.
        last[angle] -= (high - low) * (high - last[angle] < (high - low) / 20)
    values = result.space.beside(values, last)
    return _against_time(result, values, result.space, "s", "state", ax)


def controls(result: Result, start: int = 0, *, ax: Axes | None = None) -> Axes:
    """One recorded start's control against time, with the free run shaded.

    Args:
        result, start, ax: As for `states`.

    Returns:
        The axes.

    Raises:
        ChaosError: If the result has no record, or no such start.
    """
    values = _recorded(result, "controls", start)
    return _against_time(result, values, Space(), "u", "control", ax)


def capture_times(result: Result, label: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The share of starts captured by each step.

    Args:
        result: From `simulate`.
        label: Its name in a legend.
        ax: The axes to draw on. Draw several results on the same ones to compare them.

    Returns:
        The axes.

    Raises:
        ChaosError: If `result` is no result of `simulate`.
    """
    require_type("result", result, Result, "a result of cx.simulate")
    ax = axes(ax)
    times = np.asarray(result.capture_time).ravel()
    steps, counts = np.unique(times[~np.isnan(times)], return_counts=True)
    shares = np.cumsum(counts) / len(times)
    ax.step([0, *steps], [0, *shares], where="post", color=next_colour(ax), label=label)
    if steps.max(initial=0) > 50:
        ax.set_xscale("symlog", linthresh=10)
        ax.xaxis.set_major_formatter("{x:g}")
    ax.set(xlabel="steps after the switch-on", ylabel="share of starts captured", ylim=(0, 1.02))
    ax.set_xlim(0, max(ax.dataLim.x1, 1) * 1.05)
    if label:
        ax.legend(loc="lower right")
    return ax


def space_time(
    result: Result, network: Network, goal: GoalLike, start: int = 0, *, ax: Axes | None = None
) -> Axes:
    """Each node's distance from the goal against time, for one recorded start of a network.

    Args:
        result, start, ax: As for `states`.
        network: The network that was simulated.
        goal: A synchronous orbit, or one node's.

    Returns:
        The axes.

    Raises:
        ChaosError: If the result has no record, or no such start.
    """
    from matplotlib.colors import LogNorm

    require_type("network", network, Network, "a cx.Network")
    states, size = _recorded(result, "states", start), network.node_dimension
    points = as_orbit(goal).points[:, :size]
    nodes = as_states("result.states", np.nan_to_num(states, nan=1e30), network.dimension)[0]
    distances = network.node.space.difference(
        nodes.reshape(len(nodes), network.nodes, 1, -1), points
    )
    distances = np.abs(distances).max(axis=3).min(axis=2)
    ax, top = axes(ax), np.max(distances, where=distances < 1e20, initial=1e-30)
    norm = LogNorm(1e-3 * top, top, clip=True)
    image = ax.imshow(distances.T + 1e-9 * top, aspect="auto", norm=norm, origin="lower")
    ax.figure.colorbar(image, ax=ax, label="distance from the goal")
    ax.set(xlabel="step", ylabel="node")
    return ax


def _recorded(result: Result, field: str, start: int) -> np.ndarray:
    require_type("result", result, Result, "a result of cx.simulate")
    if result.states is None:
        raise ChaosError(f"The result has no {field} to draw: simulate with `record=True`.")
    return np.asarray(getattr(result, field)[as_count("start", start, 0, len(result.held) - 1)])


def _against_time(
    result: Result, values: np.ndarray, space: Space, letter: str, name: str, ax: Axes | None
) -> Axes:
    ax, size = axes(ax), values.shape[1]
    for i, column in enumerate(values.T):
        label = symbol(letter, i, size) if 1 < size <= len(COLOURS) else None
        line = np.column_stack([np.arange(len(column)), column])
        line = broken_at_cuts(line, np.array([0, space.periods(size)[i]]))
        # Between two cuts there may be a single point, which a line alone would not show.
        style = ".-" if i in space.angles else "-"
        ax.plot(
            *line.T, style, markersize=3, color=COLOURS[i % len(COLOURS)], linewidth=1, label=label
        )
    if result.switch_on:
        ax.axvspan(0, result.switch_on, color=GREY, alpha=0.25, linewidth=0, label="running free")
    ax.set(xlabel="step", ylabel=f"{name} ${letter}$", xlim=(0, len(values) - 1))
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="lower right", ncols=1 + size // 3, fontsize="small")
    return ax
