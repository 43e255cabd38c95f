"""The control problem as a value, and the one place where `design`'s arguments are checked."""

import dataclasses
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jax import Array
from numpy.random import Generator

from ..analysis.networks import DENSE_UP_TO, node_orbit
from ..analysis.orbits import exact
from ..core.checks import (
    ChaosError,
    as_levels,
    as_positive,
    as_recordings,
    recorded_dimension,
    require_type,
)
from ..core.modules import replaced
from ..core.types import ArrayLike, Levels
from ..goals.goal import Goal
from ..goals.orbit import GoalLike, Orbit, as_goal, as_orbit
from ..models.identify import FittedModel
from ..models.model import (
    Model,
    affordable,
    from_equations,
    from_fitted,
    from_network_recordings,
    from_recordings,
)
from ..systems.actuators import Actuator, Kick, Knob, as_actuator
from ..systems.delays import is_delayed, refuse_kicks
from ..systems.graph import Adjacency, Graph
from ..systems.network import Network
from ..systems.system import System
from .cost import Cost, require_usable

# A system, one recording `(steps, d)`, or a list of recordings.
Source: TypeAlias = System | ArrayLike | Sequence[ArrayLike]


@dataclasses.dataclass(frozen=True)
class Problem:
    """Bring the model's system from its states to the goal, and keep it there, at the least cost.

    `design` makes it and hands it to a planner, which can rely on all its parts fitting together.

    Attributes:
        model: Its `system` is the one to plan on, and its `states` are where runs begin.
        goal: If it is an orbit of known equations, its points are exact.
        actuator: One with finite bounds.
        cost: Of one step.
        tol: `(d,)`: the distance that counts as capture, or `None` for the planner to choose it.
        observation_noise, process_noise: `(d,)`: the standard deviations to plan for.
    """

    model: Model
    goal: Goal
    actuator: Actuator
    cost: Cost
    tol: Levels | None
    observation_noise: Levels
    process_noise: Levels

    @property
    def dimension(self) -> int:
        return self.goal.dimension


@dataclasses.dataclass(frozen=True)
class Request:
    """`design`'s arguments, as given. Each method poses the problem for one kind of source."""

    goal: GoalLike
    actuator: Actuator
    cost: Cost
    tol: ArrayLike | None
    observation_noise: ArrayLike | None
    process_noise: ArrayLike | None
    starts: int

    def posed(
        self,
        source: Source,
        graph: Adjacency | None,
        delayed: bool | None,
        key: Array,
        rng: Generator,
    ) -> Problem:
        if not isinstance(source, System):
            return self._from_recordings(source, graph, delayed, rng)
        if graph is not None:
            raise ChaosError("`graph` goes with recordings: a cx.Network already has its own.")
        if isinstance(source, FittedModel):
            return self._from_fitted(source)
        return self._from_equations(source, key)

    def _from_equations(self, system: System, key: Array) -> Problem:
        goal = as_goal(self.goal)
        if isinstance(system, Network):
            goal = _on_every_node(goal, system.nodes, system.node_dimension)
        goal = as_goal(goal, system.dimension, system)
        system = system.stamped(goal.dimension)
        actuator = self._checked(goal.dimension, system)
        if isinstance(goal, Orbit):
            goal = _exact(system, as_orbit(goal))
        return self._problem(
            from_equations(system, affordable(self.starts, goal.dimension), key), goal, actuator
        )

    def _from_recordings(
        self, source: Source, adjacency: Adjacency | None, delayed: bool | None, rng: Generator
    ) -> Problem:
        goal = as_orbit(self.goal)
        if adjacency is None:
            actuator = self._checked(goal.dimension)
            recordings = as_recordings("source", source, goal.dimension)
            refuse_kicks(is_delayed(recordings) if delayed is None else delayed)
            return self._problem(from_recordings(recordings, goal, actuator, rng), goal, actuator)
        graph = Graph.of(adjacency, "graph")
        size = max(recorded_dimension(source) // graph.nodes, 1)
        recordings = as_recordings("source", source, size * graph.nodes)
        goal = as_orbit(_on_every_node(goal, graph.nodes, size), size * graph.nodes)
        actuator = self._checked(goal.dimension)
        model = from_network_recordings(recordings, graph, goal, actuator, rng)
        return self._problem(model, _exact(model.system, goal), actuator)

    def _from_fitted(self, fitted: FittedModel) -> Problem:
        """In delay coordinates, from a goal and a `tol` that are those of the measurement."""
        if self.observation_noise is not None or self.process_noise is not None:
            raise ChaosError("A fitted model's own error is the noise to plan for: state no other.")
        forecast, size = fitted.forecast, fitted.states.shape[1]
        refuse_kicks(isinstance(self.actuator, Kick))
        require_type("actuator", self.actuator, Knob, f"cx.Knob({forecast.name!r}, bound)")
        knob = self._checked(size, fitted)
        fitted.require_jiggled(*knob.bounds.edges(1))
        bound = knob.limits(size).max()
        points = as_orbit(self.goal).points
        goal = exact(
            fitted, Orbit(points if points.shape[1] == size else fitted.lift(points[:, 0]))
        )
        # A miss of the model grows until a command can answer it. A held state then stays within a
        # dozen such misses.
        growth = max(np.abs(np.asarray(goal.multipliers)[0]) ** (1 / goal.period), 1)
        natural = max(0.01 * fitted.states[:, 0].std(), 12 * fitted.error * growth**forecast.delay)
        tol = natural if self.tol is None else as_positive("tol", self.tol)
        # The commands in a state are free to be anything within the bound.
        tols = np.where(np.arange(size) < forecast.measurements, tol, 2 * bound)
        return dataclasses.replace(self, tol=tols)._problem(from_fitted(fitted), goal, knob)

    def _checked(self, dimension: int, system: System | None = None) -> Actuator:
        """The actuator, once it and the levels are checked, which comes before any long work."""
        actuator = as_actuator(self.actuator, dimension, system)
        actuator.require_bound(dimension, "design")
        if not actuator.limits(dimension).any():
            raise ChaosError(f"The bound of {actuator!r} is zero.")
        self._levels(dimension, 0, 0)
        return actuator

    def _levels(
        self, size: int, observation: Levels | float, process: Levels | float
    ) -> tuple[Levels | None, Levels, Levels]:
        """`tol`, and each noise as it was stated or else as it is given here."""

        def noise(name: str, stated: ArrayLike | None, usual: Levels | float) -> Levels:
            return as_levels(name, usual if stated is None else stated, size, zero=True)

        return (
            None if self.tol is None else as_levels("tol", self.tol, size),
            noise("observation_noise", self.observation_noise, observation),
            noise("process_noise", self.process_noise, process),
        )

    def _problem(self, model: Model, goal: Goal, actuator: Actuator) -> Problem:
        levels = self._levels(goal.dimension, model.observation_noise, model.process_noise)
        require_usable(self.cost, model.states, actuator)
        return Problem(model, goal, actuator, self.cost, *levels)


def _on_every_node(goal: Goal, nodes: int, size: int) -> Goal:
    """The goal itself or, if it is one node's orbit, that orbit on all of them."""
    if not isinstance(goal, Orbit) or goal.dimension != size:
        return goal
    return Orbit(np.tile(goal.points, nodes), angles=goal.space.repeated(nodes, size).angles)


def _exact(system: System, goal: Orbit) -> Orbit:
    """The goal, refined. A synchronous one is refined on one node, which is far quicker."""
    if not isinstance(system, Network):
        return exact(system, goal)
    if (own := node_orbit(system, goal)) is not None:
        return replaced(goal, points=np.tile(exact(system.node, own).points, system.nodes))
    return goal if goal.dimension > DENSE_UP_TO else exact(system, goal)
