"""`design` for networks: plan for one node, and let every node follow that plan."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.random import Generator

from ..analysis.networks import pinned_growth
from ..core import batch, lanes
from ..core.checks import ChaosError, Numbers
from ..planning.search import search
from ..planning.task import Task, surroundings
from ..regression.cells import Cells
from ..regression.table import Grid, Lookup
from ..rollout.simulate import simulate
from ..systems.actuators import Kick, spanning
from ..systems.network import Network
from ..systems.orbit import Orbit
from ..systems.system import Map
from .laws import Snap
from .nodewise import Nodewise

# What a node's plan assumes of its neighbours' pull: its scatter as a share of the bound, and how
# far it lies from the goal towards that of free nodes. The last has them move with the node.
_USUAL = ((0.3, 0.0), (0.7, 0.0), (1.0, 0.0))
_FURTHER = ((0.7, 0.3), (0.5, 0.7), (0.2, 0.0, 0.0))
_SHORT, _LONG = 150, 1000
_MOST_TABLE = 2**21
_CELLS = 2**16


class _ByCell(eqx.Module):
    cells: Cells
    values: Numbers

    def __call__(self, state: Array) -> Array:
        return lanes.take(self.values, self.cells(state))


def design_nodewise(
    network: Network, goal: Orbit, kick: Kick, starts: np.ndarray, options: dict, rng: Generator
) -> tuple[Nodewise, float]:
    """The best of a few nodewise controllers by a trial from `starts`, and the share that it holds.

    `goal` is synchronous, and `options` are those of the trial's `simulate`.
    """
    size = network.node.dimension
    points = np.asarray(goal.points)[:, :size]
    limits = np.zeros(goal.dimension)
    limits[kick.select(np.arange(goal.dimension))] = kick.limits(goal.dimension)
    limits = limits.reshape(network.nodes, -1)
    slopes = np.asarray(batch.run(_slopes, network.node, points))
    _require_enough_sites(network, limits, slopes)

    reach, coupling = limits.max(axis=0), float(network.coupling)
    reach = np.where(reach > 0, reach, reach.max())
    # A contracting direction would need a large kick, and needs none.
    offsets = coupling / max(1 - coupling, 0.05) * np.linalg.pinv(slopes * reach / reach[:, None], 0.2)
    offsets = offsets * reach[:, None] / reach
    controls = spanning(Kick(reach), len(reach), 9 if len(reach) == 1 else 17, "design")
    cloud = starts.reshape(-1, len(reach))
    noise = np.hypot(*(np.reshape(options[n], limits.shape).max(axis=0) for n in ("observation_noise", "process_noise")))

    low, high = surroundings(cloud, reach)
    shift = np.eye(len(reach))[0] * (high - low)
    places = np.arange(goal.period)[:, None] * shift
    copies = cloud + places[rng.integers(goal.period, size=len(cloud))]

    def candidate(scatter: float, freedom: float, apart: float = 1.0) -> Nodewise:
        params = {"node": network.node, "shift": shift, "middle": (low[0] + high[0]) / 2}
        params |= {"coupling": apart * coupling, "pulls": points + freedom * (cloud.mean(0) - points)}
        setting = Map(_pulled, params), points + places, Kick(limits.max(axis=0)), copies
        value = _node_value(*setting, np.hypot(scatter * reach, noise), rng)
        assumed = eqx.tree_at(lambda n: n.coupling, network, np.asarray(apart * coupling))
        return Nodewise(goal, kick, assumed, value, shift, controls, limits, apart * offsets)

    def best_of(controllers: list[Nodewise], starts: np.ndarray, steps: int) -> tuple[Nodewise, float]:
        results = [simulate(network, c, starts, steps=steps, check=False, **options) for c in controllers]
        best = np.argmin([np.mean(np.where(r.held, r.capture_time, 100 * steps)) for r in results])
        import os
        if os.environ.get("LOG"): print([(float(r.held.mean()), float(np.nanmean(r.capture_time))) for r in results])
        return controllers[best], float(np.mean(results[best].held))

    controllers = [candidate(*settings) for settings in _USUAL]
    controller, held = best_of(controllers, starts, _SHORT)
    if held < 1:
        controllers += [candidate(*settings) for settings in _FURTHER]
        controller, held = best_of(controllers, starts[: max(len(starts) // 8, 8)], _LONG)
    return controller, held


def _slopes(node: Map, points: Array) -> Array:
    return jax.vmap(jax.jacfwd(lambda state: node.advance(state).state))(points)


def _require_enough_sites(network: Network, limits: np.ndarray, slopes: np.ndarray) -> None:
    sites = np.flatnonzero(limits.any(axis=1))
    monodromy = np.linalg.multi_dot([*slopes[::-1], np.eye(limits.shape[1])])
    growth = np.abs(np.linalg.eigvals(monodromy)).max() ** (1 / len(slopes))
    growth *= pinned_growth(network, sites)
    if growth >= 1:
        raise ChaosError(
            f"These {len(sites):,} sites cannot hold the goal: with all of them on it, the other "
            f"nodes still leave it by a factor of {growth:.3g} a step. Kick more sites, or "
            "strengthen the coupling."
        )


def _pulled(state: Array, p: dict) -> Array:
    """A node under a given pull. The phases of a periodic goal lie side by side, `shift` apart."""
    node, shift = p["node"], p["shift"]
    phase = jnp.round((state[0] - p["middle"]) / shift[0]).astype(int)
    state = state - phase * shift
    image = node.advance(state if node.domain is None else jnp.clip(state, *node.domain)).state
    phase = (phase + 1) % len(p["pulls"])
    image += p["coupling"] * (p["pulls"][phase] - image)
    return jnp.where(jnp.abs(image[0] - p["middle"]) < shift[0] / 2, image + phase * shift, jnp.nan)


def _node_value(
    node: Map, points: np.ndarray, kick: Kick, cloud: np.ndarray, noise: np.ndarray, rng: Generator
) -> Any:
    """A node's steps to go, from a plan in which the scatter of its pull counts as noise."""
    reach, one = kick.limits(points.shape[1]), np.ones((), np.int32)
    tol, controls = np.where(reach > 0, reach, reach.max()), spanning(kick, len(reach), 3, "design")
    box = surroundings(cloud, tol)
    task = Task(node, Orbit(points), kick, Snap(tol), tol, controls, one, box, 0 * one, 0 * tol, noise)
    plan, _ = search(task, cloud, rng, _CELLS, 8)

    shape = np.ceil(12 * np.ptp(cloud, axis=0) / tol)
    if np.prod(shape) > _MOST_TABLE:
        return _ByCell(plan.cells, jnp.asarray(plan.steps))
    # One cell's value carries the luck of its few samples, so the table takes a local mean.
    grid = Grid.around(cloud, tuple(shape.astype(int).tolist()))
    draws, centres = int(np.clip(_MOST_TABLE // np.prod(shape), 4, 256)), grid.centres()
    places = (centres + 0.1 * tol * rng.standard_normal(centres.shape) for _ in range(draws))
    return Lookup(grid, jnp.asarray(sum(plan.steps[plan.cells.locate(p)] for p in places) / draws))
