"""`design` for networks: plan for one node, and let every node follow that plan."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax import Array
from numpy.random import Generator

from ..analysis.networks import pinned_growth
from ..control.hold import require_kick
from ..control.linearise import exact
from ..core import batch
from ..core.checks import ChaosError
from ..rollout.controller import Controller
from ..rollout.simulate import NOISES, simulate
from ..systems.actuators import Kick, spanning
from ..systems.network import Network
from ..systems.orbit import Orbit
from ..systems.system import Map
from .node import node_value, pulled
from .nodewise import Nodewise
from .sources import LEAST_HELD, loose, silence
from .task import surroundings

# What a node's plan assumes of its neighbours' pull: its scatter as a share of the bound, and how
# far it lies from the goal towards that of free nodes. The last has them move with the node.
_USUAL = ((0.3, 0.0), (0.7, 0.0), (1.0, 0.0))
_FURTHER = ((0.7, 0.3), (0.5, 0.7), (0.2, 0.0, 0.0))
_SHORT, _LONG = 150, 1000


def _best_nodewise(
    network: Network, goal: Orbit, kick: Kick, starts: np.ndarray, options: dict, rng: Generator
) -> tuple[Nodewise, float]:
    """The best of a few nodewise controllers by a trial from `starts`, and the share that it holds.

    `goal` is synchronous, and `options` are those of the trial's `simulate`.
    """
    size = network.node.dimension
    points = np.asarray(goal.points)[:, :size]
    limits: np.ndarray = np.zeros(goal.dimension)
    limits[kick.select(np.arange(goal.dimension))] = kick.limits(goal.dimension)
    limits = limits.reshape(network.nodes, -1)
    slopes = np.asarray(batch.run(_slopes, network.node, points))
    _require_enough_sites(network, limits, slopes)

    reach, coupling = limits.max(axis=0), float(network.coupling)
    reach = np.where(reach > 0, reach, reach.max())
    # A contracting direction would need a large kick, and needs none.
    inverses = np.linalg.pinv(slopes * reach / reach[:, None], 0.2) * reach[:, None] / reach
    offsets = coupling / max(1 - coupling, 0.05) * inverses
    controls = spanning(Kick(reach), len(reach), 9 if len(reach) == 1 else 17, "design")
    cloud = starts.reshape(-1, len(reach))
    noise = np.hypot(*(options[name] for name in NOISES)).reshape(limits.shape).max(axis=0)

    low, high = surroundings(cloud, reach)
    shift = np.eye(len(reach))[0] * (high - low)
    places = np.arange(goal.period)[:, None] * shift
    copies = cloud + places[rng.integers(goal.period, size=len(cloud))]

    def planned(scatter: float, freedom: float, apart: float) -> Any:
        params = {"node": network.node, "shift": shift, "middle": (low[0] + high[0]) / 2}
        params |= {
            "coupling": apart * coupling,
            "pulls": points + freedom * (cloud.mean(0) - points),
        }
        setting = Map(pulled, params), points + places, Kick(limits.max(axis=0)), copies
        return node_value(*setting, np.hypot(scatter * reach, noise), rng)

    # A plan for a pulled node can trap one that nothing pulls.
    nodes = np.flatnonzero(network.graph.matrix().diagonal() == 1)
    isolated = (nodes, planned(0.1, 0, 0)) if len(nodes) else None

    def candidate(scatter: float, freedom: float, apart: float = 1.0) -> Nodewise:
        value = planned(scatter, freedom, apart)
        assumed = eqx.tree_at(lambda n: n.coupling, network, np.asarray(apart * coupling))
        return Nodewise(
            goal, kick, assumed, value, shift, controls, limits, apart * offsets, isolated
        )

    def best_of(
        controllers: list[Nodewise], starts: np.ndarray, steps: int
    ) -> tuple[Nodewise, float]:
        results = [
            simulate(network, c, starts, steps=steps, check=False, **options) for c in controllers
        ]
        best = np.argmin([np.mean(np.where(r.held, r.capture_time, 100 * steps)) for r in results])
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


def design_network(
    network: Network, goal: Orbit, kick: Any, tol: Any, stated: dict, starts: np.ndarray, rng: Any
) -> Controller:
    require_kick(kick, "`design` on a large network")
    nodes = np.reshape(goal.points, (goal.period, network.nodes, -1))
    if np.ptp(nodes, axis=1).max() > 1e-6 * np.abs(nodes).max():
        raise ChaosError("`goal` must be synchronous: the same orbit on every node.")
    orbit = exact(network.node, Orbit(nodes[:, 0]))
    goal = dataclasses.replace(goal, points=np.tile(orbit.points, network.nodes))
    noise = silence(goal.dimension) | stated
    bound = kick.limits(goal.dimension)
    natural = bound if len(bound) == goal.dimension else bound.max()
    options = {"tol": loose(natural, noise) if tol is None else tol, **noise}
    controller, held = _best_nodewise(network, goal, kick, starts, options, rng)
    if held < LEAST_HELD:
        pull = network.coupling * starts.reshape(-1, nodes.shape[2]).std(axis=0).max()
        raise ChaosError(
            f"The design would hold only {held:.1%} of starts. A free neighbour pulls a node by "
            f"about {pull:.2g} a step, which the bound of {bound.max():.2g} on {len(bound):,} "
            "components cannot overcome: raise the bound."
        )
    return controller
