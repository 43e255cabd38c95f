"""The steps to go of one node of a network, among neighbours that are not planned for."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpy.random import Generator

from ...core.types import Flag, Levels, Numbers, State, States
from ...goals.goal import Goal
from ...goals.orbit import Orbit
from ...regression.table import Grid, Lookup
from ...systems.actuators import Actuator, Kick
from ...systems.space import Space
from ...systems.system import Map
from ..cells.planner import CellPlanner
from ..cells.task import Task, surroundings
from ..cost import Time

# A table of values has this many cells to a kick's bound, and at most so many in all.
_CELLS_TO_BOUND, _MOST_CELLS = 12, 2**21


class _Within(eqx.Module):
    """In place of a hold: the states from which one kick lands on the goal."""

    radius: Levels

    def __call__(self, state: State, goal: Goal, actuator: Actuator) -> tuple[Flag]:
        return (goal.contains(state, self.radius),)


class CoupledNode(eqx.Module):
    """A node whose neighbours' mean is given for each phase of the goal.

    So that one plan serves all the phases, they lie side by side: phase i has its states at i times
    `shift`, and a step leads on to the next phase. Angles are kept within half a turn of `centre`.

    Attributes:
        middle: The middle of the first component's range, in phase 0.
    """

    node: Map
    coupling: Numbers
    neighbours: States
    shift: Levels
    middle: Numbers
    centre: Numbers

    def step(self, state: State) -> State:
        space, width = self.node.space, self.shift[0]
        phase = jnp.round((state[0] - self.middle) / width).astype(int)
        image = self.node.advance(space.confined(state - phase * self.shift)).state
        phase = (phase + 1) % len(self.neighbours)
        image += self.coupling * space.difference(jnp.asarray(self.neighbours)[phase], image)
        image = space.beside(image, self.centre)
        inside = jnp.abs(image[0] - self.middle) < width / 2
        return jnp.where(inside, image + phase * self.shift, jnp.nan)


def _step(state: State, coupled: CoupledNode) -> State:
    return coupled.step(state)


def node_value(
    planner: CellPlanner,
    coupled: CoupledNode,
    points: States,
    reach: Levels,
    cloud: States,
    noise: Levels,
    rng: Generator,
) -> Lookup:
    """A node's steps to go, under kicks of up to `reach` and this process noise."""
    kick, one = Kick(reach), np.ones((), np.int32)
    tol = np.where(reach > 0, reach, reach.max())
    task = Task(
        Map(_step, coupled),
        Orbit(points),
        kick,
        Time(),
        _Within(tol),
        tol,
        points,
        controls=kick.spanning(len(reach), 3),
        stride=one,
        box=surroundings(cloud, tol, Space()),
        horizon=0 * one,
        observation_noise=0 * tol,
        process_noise=noise,
    )
    solution = planner.solve(task, cloud, rng).solution

    shape = np.ceil(_CELLS_TO_BOUND * np.ptp(cloud, axis=0) / tol)
    if np.prod(shape) > _MOST_CELLS:
        return Lookup(solution.cells, jax.device_put(solution.steps))
    # One cell's value scatters with its few samples, so the table takes a mean over a tenth of
    # `tol`.
    grid = Grid.around(cloud, tuple(shape.astype(int).tolist()))
    draws, centres = int(np.clip(_MOST_CELLS // np.prod(shape), 4, 256)), grid.centres()
    places = (centres + 0.1 * tol * rng.standard_normal(centres.shape) for _ in range(draws))
    total = sum(solution.steps[solution.cells.locate(each)] for each in places)
    return Lookup(grid, jax.device_put(total / draws))
