"""The steps to go of one node of a network."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from ..core import lanes
from ..core.types import Numbers
from ..regression.cells import Cells
from ..regression.table import Grid, Lookup
from ..systems.actuators import Kick, spanning
from ..systems.orbit import Orbit
from ..systems.system import Map
from .rounds import best_plan
from .task import Task, surroundings

_MOST_TABLE = 2**21


_CELLS = 2**16


class _Within(eqx.Module):
    """The planner's hold: the states within `radius` of a point of the goal."""

    radius: Numbers

    def __call__(self, state: Array, goal: Orbit, actuator: Kick) -> tuple[Array]:
        return (goal.follow(state, 0, self.radius)[1],)


class ByCell(eqx.Module):
    """One value for each cell of a tree."""

    cells: Cells
    values: Numbers

    def __call__(self, state: Array) -> Array:
        return lanes.take(self.values, self.cells(state))


def pulled(state: Array, p: dict) -> Array:
    """A node under a given pull. The phases of a periodic goal lie side by side, `shift` apart."""
    node, shift = p["node"], p["shift"]
    phase = jnp.round((state[0] - p["middle"]) / shift[0]).astype(int)
    state = state - phase * shift
    image = node.advance(state if node.domain is None else jnp.clip(state, *node.domain)).state
    phase = (phase + 1) % len(p["pulls"])
    image += p["coupling"] * (p["pulls"][phase] - image)
    return jnp.where(jnp.abs(image[0] - p["middle"]) < shift[0] / 2, image + phase * shift, jnp.nan)


def node_value(
    node: Map, points: np.ndarray, kick: Kick, cloud: np.ndarray, noise: np.ndarray, rng: Generator
) -> Any:
    """A node's steps to go, from a plan in which the scatter of its pull counts as noise."""
    reach, one = kick.limits(points.shape[1]), np.ones((), np.int32)
    tol, controls = np.where(reach > 0, reach, reach.max()), spanning(kick, len(reach), 3, "design")
    box = surroundings(cloud, tol)
    task = Task(
        node, Orbit(points), kick, _Within(tol), tol, controls, one, box, 0 * one, 0 * tol, noise
    )
    plan, _ = best_plan(task, cloud, rng, _CELLS, 8)

    shape = np.ceil(12 * np.ptp(cloud, axis=0) / tol)
    if np.prod(shape) > _MOST_TABLE:
        return ByCell(plan.cells, jax.device_put(plan.steps))
    # One cell's value carries the luck of its few samples, so the table takes a local mean.
    grid = Grid.around(cloud, tuple(shape.astype(int).tolist()))
    draws, centres = int(np.clip(_MOST_TABLE // np.prod(shape), 4, 256)), grid.centres()
    places = (centres + 0.1 * tol * rng.standard_normal(centres.shape) for _ in range(draws))
    return Lookup(
        grid, jax.device_put(sum(plan.steps[plan.cells.locate(p)] for p in places) / draws)
    )
