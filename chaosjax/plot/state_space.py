"""Figures of where things lie: targets and controls on the attractor, and a network's graph."""

from collections.abc import Sequence

import numpy as np

from ..core.checks import (
    ChaosError,
    as_count,
    as_counts,
    as_recordings,
    recorded_dimension,
    require_type,
)
from ..core.types import ArrayLike
from ..goals.orbit import GoalLike, Orbit, as_orbit
from ..rollout.controller import Controller, as_controller
from ..systems.network import Network
from ..targets.target_set import TargetSet
from .style import BLUE, COLOURS, GREY, RED, SKY, Axes, axes, broken_at_cuts, scatter, symbol

# More would only slow the drawing, and cover each other.
_MOST_POINTS = 20_000


def targets(
    targets: TargetSet,
    series: ArrayLike,
    components: tuple[int, int] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The target set on the attractor, with one homoclinic excursion.

    The excursion is the segment that starts nearest to the goal among the longer half. A
    one-dimensional map is drawn as its return map; other states are projected on `components`,
    by default the first and the last.

    Args:
        targets: The target set.
        series: States on the attractor: one recording, or a list of them.
        components: The two components to show.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.

    Raises:
        ChaosError: If the series or `components` does not fit the targets.
    """
    require_type("targets", targets, TargetSet, "a TargetSet")
    goal = np.asarray(targets.goal.points)
    recordings, shown = as_recordings("series", series, goal.shape[1]), _pair(components, goal)
    space = targets.goal.space
    ax, path, recordings = axes(ax), _excursion(targets), list(map(space.wrapped, recordings))
    if goal.shape[1] == 1:
        cloud = np.concatenate([np.hstack([part[:-1], part[1:]]) for part in recordings])
        order = np.argsort(cloud[:, 0])
        points = np.hstack([targets.points, np.interp(targets.points, *cloud[order].T)])
        goal = np.hstack([goal, np.roll(goal, -1)])
        corners = np.repeat(path, 2)
        path = np.column_stack([corners[:-1], corners[1:]])
        ax.axline((goal[0, 0], goal[0, 0]), slope=1, color=GREY, linewidth=0.8)
        ax.set(xlabel="$s_t$", ylabel="$s_{t+1}$")
    else:
        _label(ax, shown, goal.shape[1])
        cloud, points, goal, path = (
            part[:, shown] for part in (np.concatenate(recordings), targets.points, goal, path)
        )
        path = broken_at_cuts(path, space.periods(targets.goal.dimension)[shown])
    scatter(ax, _thinned(cloud), s=3, color=GREY, linewidths=0, label="attractor")
    size = 14 if len(points) < 1000 else 2
    scatter(ax, _thinned(points), s=size, color=BLUE, linewidths=0, label="targets")
    if len(path):
        ax.plot(*path.T, "o-", color=RED, linewidth=1.2, markersize=4, label="one excursion")
    scatter(ax, goal, marker="*", s=160, color="black", zorder=3, label="goal")
    ax.legend(fontsize="small")
    return ax


def policy(
    controller: Controller,
    states: ArrayLike,
    teacher: Controller | None = None,
    control: int = 0,
    components: tuple[int, int] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Component number `control` of a memoryless controller's u(s), over its training states.

    In one dimension u is a curve, with the teacher's u as dots. In more, it is the colour of the
    states, projected on `components`.

    Args:
        controller: A memoryless controller.
        states: Where to show it.
        teacher: The controller that it was learned from.
        control: Which component of u to show.
        components: The two components of a state to show. By default, the first and the last.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.

    Raises:
        ChaosError: If the controller has memory, or the states do not fit it.
    """
    controller = as_controller(controller)
    teacher = None if teacher is None else as_controller(teacher, "teacher")
    dimension = controller.goal.dimension
    states = _thinned(np.concatenate(as_recordings("states", states, dimension)))
    controls = np.asarray(controller(states)).reshape(len(states), -1)
    size = controls.shape[1]
    name = f"control {symbol('u', as_count('control', control, 0, size - 1), size)}"
    shown, u = _pair(components, states), controls[:, control]
    ax = axes(ax)
    if dimension > 1:
        _colour_by(ax, states, u, name, shown, "RdBu_r")
        return ax
    line = np.linspace(states.min(), states.max(), 2000)[:, None]
    ax.plot(line, controller(line)[:, control], color=BLUE, linewidth=1, label="controller")
    dots = u if teacher is None else teacher(states)[:, control]
    label = "states" if teacher is None else "training data"
    ax.scatter(states, dots, s=6, color=RED, label=label)
    ax.set(xlabel="state $s$", ylabel=name)
    ax.legend(fontsize="small")
    return ax


def steps_to_go(
    controller: Controller,
    states: ArrayLike,
    components: tuple[int, int] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A designed controller's expected steps to capture, over states on the attractor.

    Args:
        controller: From `cx.design`.
        states, components: As for `policy`.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.

    Raises:
        ChaosError: If the controller does not predict its steps to go.
    """
    if not hasattr(controller, "steps_to_go"):
        raise ChaosError("`controller` must come from cx.design, to predict its steps to go.")
    aim, size = controller.goal, controller.goal.dimension
    states = _thinned(np.concatenate(as_recordings("states", states, size)))
    goal = np.zeros((0, size))
    if isinstance(aim, Orbit):
        goal, states = map(aim.space.wrapped, (np.asarray(aim.points), states))
    shown, steps = _pair(components, goal), np.asarray(controller.steps_to_go(states))
    ax = axes(ax)
    order = np.argsort(-steps)[np.isinf(steps).sum() :]  # The few quick ones go on top.
    if goal.shape[1] == 1:
        ax.scatter(states[order], steps[order], s=3, color=BLUE, linewidths=0)
        ax.set(xlabel="state $s$", ylabel="steps to go")
        goal = np.hstack([goal, 0 * goal])
    else:
        _colour_by(ax, states[order], steps[order], "steps to go", shown, "viridis")
        goal = goal[:, shown]
    if len(goal):
        scatter(ax, goal, marker="*", s=160, color=RED, edgecolors="white", zorder=3, label="goal")
        ax.legend(fontsize="small")
    return ax


def return_map(
    series: ArrayLike, orbits: Sequence[GoalLike] = (), *, ax: Axes | None = None
) -> Axes:
    """Each value of a recording's first component against the one before, with some orbits.

    Args:
        series: One recording, or a list of them.
        orbits: The orbits to mark. If they have angles, the recording is drawn in their ranges.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.

    Raises:
        ChaosError: If the series has no two samples in a row.
    """
    parts = as_recordings("series", series, recorded_dimension(series))
    require_type("orbits", orbits, list | tuple, "a list of orbits")
    marked = [as_orbit(orbit) for orbit in orbits]
    if marked and marked[0].dimension == parts[0].shape[1]:
        parts = list(map(marked[0].space.wrapped, parts))
    pairs = _thinned(np.concatenate([np.column_stack([p[:-1, 0], p[1:, 0]]) for p in parts]))
    if not len(pairs):
        raise ChaosError("`series` has no two samples in a row.")
    ax = axes(ax)
    scatter(ax, pairs, s=9 if len(pairs) < 3000 else 2, color="#707070", linewidths=0)
    ax.axline((pairs[0, 0], pairs[0, 0]), slope=1, color=GREY, linewidth=0.8)
    for number, orbit in enumerate(marked):
        values = np.asarray(orbit.points)[:, 0]
        style = {
            "marker": "*oDs^v"[(orbit.period - 1) % 6],
            "color": COLOURS[number % len(COLOURS)],
        }
        label = f"period {orbit.period}, from {values[0]:.4g}"
        size = 190 if orbit.period == 1 else 50
        points = np.column_stack([values, np.roll(values, -1)])
        scatter(ax, points, s=size, edgecolors="white", label=label, zorder=3, **style)
    ax.set(xlabel="$x_n$", ylabel="$x_{n+1}$")
    if len(orbits):
        ax.legend(fontsize="small")
    return ax


def network(network: Network, *, ax: Axes | None = None) -> Axes:
    """A network's graph, with its nodes on a circle.

    Args:
        network: The network.
        ax: The axes to draw on. By default, new ones.

    Returns:
        The axes.

    Raises:
        ChaosError: If `network` is no `cx.Network`.
    """
    from matplotlib.collections import LineCollection

    require_type("network", network, Network, "a cx.Network")
    ax, angles = axes(ax), np.linspace(0, 2 * np.pi, network.nodes, endpoint=False)
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    edges = places[np.column_stack(network.graph.matrix().nonzero())]
    ax.add_collection(LineCollection(list(edges), colors=GREY, zorder=1))
    few = network.nodes <= 30
    scatter(ax, places, s=420 if few else 8, color=SKY)
    for number, (x, y) in enumerate(places if few else []):
        ax.text(x, y, str(number), ha="center", va="center")
    ax.set(aspect="equal", xlim=(-1.2, 1.2), ylim=(-1.2, 1.2))
    ax.set_axis_off()
    return ax


def _colour_by(
    ax: Axes, states: np.ndarray, values: np.ndarray, name: str, shown: list[int], colours: str
) -> None:
    """Scatter states, coloured by a value. One with both signs is centred on zero."""
    _label(ax, shown, states.shape[1])
    reach = np.quantile(np.abs(values), 0.99) or 1.0
    limits = {"vmin": -reach, "vmax": reach} if values.min() < 0 else {}
    ax.set_facecolor("#DDDDDD" if limits else "white")
    dots = scatter(ax, states[:, shown], c=values, s=8, cmap=colours, linewidths=0, **limits)
    ax.figure.colorbar(dots, ax=ax, label=name)


def _pair(components: tuple[int, int] | None, states: np.ndarray) -> list[int]:
    """The two components to show."""
    last = states.shape[1] - 1
    pair = [0, last] if components is None else as_counts("components", components, 0, last)
    if len(pair) != 2:
        raise ChaosError(f"`components` must be a pair, but is {pair}.")
    return pair


def _label(ax: Axes, pair: list[int], dimension: int) -> None:
    ax.set(xlabel=symbol("s", pair[0], dimension), ylabel=symbol("s", pair[1], dimension))


def _excursion(targets: TargetSet) -> np.ndarray:
    if targets.successors is None:
        return targets.points[:0]
    distances = targets.goal.space.tree(targets.goal.points).query(targets.points, p=np.inf)[0]
    long = targets.steps_to_go >= np.median(targets.steps_to_go)
    return targets.segment(int(np.argmin(np.where(long, distances, np.inf))))


def _thinned(points: np.ndarray) -> np.ndarray:
    return points[:: 1 + len(points) // _MOST_POINTS]
