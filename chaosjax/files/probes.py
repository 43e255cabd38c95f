"""Tell whether a system is the one that a saved controller was made for, by how it steps."""

from typing import NamedTuple

import numpy as np

from ..core.batch import FEW
from ..core.types import Numbers, States
from ..goals.orbit import Orbit
from ..systems.actuators import Actuator, Knob
from ..systems.space import Angles
from ..systems.system import System, advance_batch

# Runs of this many steps, from around an unstable goal, spread over much of the attractor.
_STEPS = 6
# The share of a component's size by which a step may differ: for a map, by another device's
# rounding, and for a flow, by another release's integration of a sensitive sample.
_SLACK, _SLACK_OF_FLOW = 1e-9, 1e-6


class Probe(NamedTuple):
    """Some steps of a system.

    Attributes:
        steps: Each is the shifts of some parameters, and the images of `states` under them.
        slack: The difference that is allowed in each component.
        geometry: The angles and the domain's edges, if they were recorded.
    """

    states: States
    steps: list[tuple[dict[str, Numbers], States]]
    slack: Numbers
    geometry: tuple[Angles, tuple[Numbers, Numbers]] | None = None


def probe_of(system: System, goal: Orbit, actuator: Actuator) -> Probe:
    """Steps from the goal, from around it and from the start, also with each knob turned."""
    points = np.asarray(goal.points)[:, : system.dimension]
    system, space = system.stamped(points.shape[1]).precise(), system.space
    spread = np.append(0, np.geomspace(1e-3, 0.3, FEW - 1))[:, None]
    spread = spread * space.rough_sizes(points, system.start)
    runs = np.resize(points, spread.shape) + spread * np.random.default_rng(0).normal(
        size=spread.shape
    )
    runs[1] = runs[1] if system.start is None else system.start
    visited = [space.confined(runs)]
    for _ in range(_STEPS - 1):
        following = _images(system, visited[-1])
        # A run that leaves stays where it was, since huge numbers would swamp the others.
        near = np.all(np.abs(following) <= 100 * np.abs(visited[0]).max(axis=0), axis=1)
        visited.append(np.where(near[:, None], following, visited[-1]))
    states = np.concatenate(visited)

    shifts: list[dict[str, Numbers]] = [{}]
    for name in actuator.names if isinstance(actuator, Knob) else ():
        value = np.abs(system.parameter(name))
        shifts.append({name: 0.01 * np.where(value > 0, value, np.min(actuator.limits(0)))})
    steps = [(each, _images(system.shifted(each), states)) for each in shifts]
    slack = (_SLACK_OF_FLOW if system.continuous else _SLACK) * space.rough_sizes(states)
    return Probe(states, steps, slack, (system.angles, space.edges(states[0])))


def difference(system: System, probe: Probe) -> str | None:
    """How the system differs from the one that was probed, if it does."""
    size = probe.states.shape[1]
    if system.dimension not in (None, size):
        return f"has {system.dimension} components, and not {size}"
    if probe.geometry is not None:
        angles, edges = probe.geometry
        if system.angles != angles:
            return "has other `angles`"
        pairs = zip(system.space.edges(probe.states[0]), edges, strict=True)
        if any(np.any(own != saved) for own, saved in pairs):
            return "has another `domain`"
    system = system.stamped(size).precise()
    for shifts, saved in probe.steps:
        miss = system.space.difference(_images(system.shifted(shifts), probe.states), saved)
        if not np.all((np.abs(miss) <= probe.slack + _SLACK * np.abs(saved)) | ~np.isfinite(saved)):
            return (
                f"answers {', '.join(map(repr, shifts))} differently"
                if shifts
                else "steps differently"
            )
    return None


def _images(system: System, states: States) -> States:
    """NaN where the integration failed. Narrow batches share one compilation."""
    samples = [advance_batch(system, states[i : i + FEW]) for i in range(0, len(states), FEW)]
    return np.concatenate(
        [
            s.state if s.inaccurate is None else np.where(s.inaccurate[:, None], np.nan, s.state)
            for s in samples
        ]
    )
