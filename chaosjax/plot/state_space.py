"""Figures of where things lie: targets and controls on the attractor, and a network's graph."""

from typing import Any

import numpy as np

from ..core.checks import ChaosError, as_count, as_recordings, recorded_dimension, require_type
from ..rollout.controller import Controller, as_controller
from ..systems.network import Network
from ..targets.target_set import TargetSet
from .style import BLUE, COLOURS, GREY, RED, SKY, Axes, axes, scatter, symbol

_MOST_POINTS = 20_000


def targets(
    targets: TargetSet,
    series: Any,
    components: tuple[int, int] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """The target set on the attractor, with one homoclinic excursion.

    The excursion is the segment that starts nearest to the goal among the longer half. A
    one-dimensional map is drawn as its return map; other states are projected on `components`,
    by default the first and the last.
    """
    require_type("targets", targets, TargetSet, "a TargetSet")
    ax, goal = axes(ax), np.asarray(targets.goal.points)
    recordings = as_recordings("series", series, goal.shape[1])
    path = _excursion(targets)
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
        shown = _project(ax, goal.shape[1], components)
        cloud, points, goal, path = (
            part[:, shown] for part in (np.concatenate(recordings), targets.points, goal, path)
        )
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
    states: Any,
    teacher: Controller | None = None,
    control: int = 0,
    components: tuple[int, int] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Component number `control` of a memoryless controller's u(s), over its training states.

    In one dimension u is a curve, with the teacher's u as dots. In more, it is the colour of the
    states, projected on `components`.
    """
    controller, ax = as_controller(controller), axes(ax)
    dimension = controller.goal.dimension
    states = _thinned(np.concatenate(as_recordings("states", states, dimension)))
    size = controller.actuator.size(dimension)
    name = f"control {symbol('u', as_count('control', control, 0, size - 1), size)}"
    if dimension > 1:
        colour_by(
            ax, states, np.asarray(controller(states))[:, control], name, components, "RdBu_r"
        )
        return ax
    line = np.linspace(states.min(), states.max(), 2000)[:, None]
    ax.plot(line, controller(line)[:, control], color=BLUE, linewidth=1, label="controller")
    dots, label = (controller, "states") if teacher is None else (teacher, "training data")
    ax.scatter(states, as_controller(dots)(states)[:, control], s=6, color=RED, label=label)
    ax.set(xlabel="state $s$", ylabel=name)
    ax.legend(fontsize="small")
    return ax


def steps_to_go(
    controller: Controller,
    states: Any,
    components: tuple[int, int] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """A designed controller's expected steps to capture, over states on the attractor."""
    if not hasattr(controller, "steps_to_go"):
        raise ChaosError("Only a controller from cx.design predicts its steps to go.")
    ax, goal = axes(ax), np.asarray(controller.goal.points)
    states = _thinned(np.concatenate(as_recordings("states", states, goal.shape[1])))
    steps = np.asarray(controller.steps_to_go(states))
    order = np.argsort(-steps)[np.isinf(steps).sum() :]  # The few quick ones go on top.
    if goal.shape[1] == 1:
        ax.scatter(states[order], steps[order], s=3, color=BLUE, linewidths=0)
        ax.set(xlabel="state $s$", ylabel="steps to go")
        goal = np.hstack([goal, 0 * goal])
    else:
        colour_by(ax, states[order], steps[order], "steps to go", components, "viridis")
        goal = goal[:, _project(ax, goal.shape[1], components)]
    scatter(ax, goal, marker="*", s=160, color=RED, edgecolors="white", zorder=3, label="goal")
    ax.legend(fontsize="small")
    return ax


def return_map(series: Any, orbits: Any = (), *, ax: Axes | None = None) -> Axes:
    """Each value of a recording's first component against the one before, with these orbits."""
    parts = as_recordings("series", series, recorded_dimension(series))
    pairs = _thinned(np.concatenate([np.column_stack([p[:-1, 0], p[1:, 0]]) for p in parts]))
    ax = axes(ax)
    scatter(ax, pairs, s=9 if len(pairs) < 3000 else 2, color="#707070", linewidths=0)
    ax.axline((pairs[0, 0], pairs[0, 0]), slope=1, color=GREY, linewidth=0.8)
    for number, orbit in enumerate(orbits):
        values = np.asarray(orbit.points)[:, 0]
        style = {
            "marker": "*oDs^v"[(orbit.period - 1) % 6],
            "color": COLOURS[number % len(COLOURS)],
        }
        label, size = (
            f"period {orbit.period}, from {values[0]:.4g}",
            190 if orbit.period == 1 else 50,
        )
        points = np.column_stack([values, np.roll(values, -1)])
        scatter(ax, points, s=size, edgecolors="white", label=label, zorder=3, **style)
    ax.set(xlabel="$x_n$", ylabel="$x_{n+1}$")
    if len(orbits):
        ax.legend(fontsize="small")
    return ax


def network(system: Network, *, ax: Axes | None = None) -> Axes:
    """A network's graph, with its nodes on a circle."""
    from matplotlib.collections import LineCollection

    require_type("system", system, Network, "a cx.Network")
    ax, angles = axes(ax), np.linspace(0, 2 * np.pi, system.nodes, endpoint=False)
    places = np.column_stack([np.sin(angles), np.cos(angles)])
    edges = places[np.column_stack(system.graph.matrix().nonzero())]
    ax.add_collection(LineCollection(list(edges), colors=GREY, zorder=1))
    few = system.nodes <= 30
    scatter(ax, places, s=420 if few else 8, color=SKY)
    for number, (x, y) in enumerate(places if few else []):
        ax.text(x, y, str(number), ha="center", va="center")
    ax.set(aspect="equal", xlim=(-1.2, 1.2), ylim=(-1.2, 1.2))
    ax.set_axis_off()
    return ax


def colour_by(
    ax: Axes, states: np.ndarray, values: np.ndarray, name: str, components: Any, colours: str
) -> None:
    """Scatter states, coloured by a value. One with both signs is centred on zero."""
    shown = _project(ax, states.shape[1], components)
    reach = np.quantile(np.abs(values), 0.99) or 1.0
    limits: Any = {"vmin": -reach, "vmax": reach} if values.min() < 0 else {}
    ax.set_facecolor("#DDDDDD" if limits else "white")
    dots = scatter(ax, states[:, shown], c=values, s=8, cmap=colours, linewidths=0, **limits)
    ax.figure.colorbar(dots, ax=ax, label=name)


def _project(ax: Axes, dimension: int, components: Any) -> list[int]:
    """The two components to show, with the axes labelled for them."""
    pair = (0, dimension - 1) if components is None else components
    x, y = (as_count("components", component, 0, dimension - 1) for component in pair)
    ax.set(xlabel=symbol("s", x, dimension), ylabel=symbol("s", y, dimension))
    return [x, y]


def _excursion(targets: TargetSet) -> np.ndarray:
    if targets.successors is None:
        return targets.points[:0]
    distances = np.abs(targets.points[:, None] - np.asarray(targets.goal.points)).max(2).min(1)
    long = targets.steps_to_go >= np.median(targets.steps_to_go)
    return targets.segment(int(np.argmin(np.where(long, distances, np.inf))))


def _thinned(points: np.ndarray) -> np.ndarray:
    return points[:: -(-len(points) // _MOST_POINTS)]
