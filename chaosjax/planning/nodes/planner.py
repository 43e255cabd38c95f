"""Plan for one node of a network, and let every node follow that plan."""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Float
from numpy.random import Generator

from ...analysis.networks import node_orbit, pinned_growth
from ...core import batch
from ...core.checks import ChaosError, require_type
from ...core.modules import replaced
from ...core.types import Levels, States
from ...goals.orbit import Orbit, as_orbit
from ...models.model import affordable
from ...regression.table import Lookup
from ...rollout.simulate import simulate
from ...systems.actuators import Kick, as_kick
from ...systems.network import Network
from ...systems.space import Space
from ...systems.system import Map
from ..cells.planner import CellPlanner
from ..cells.task import surroundings
from ..planner import Plan, Planner
from ..problem import Problem
from ..trial import LEAST_HELD, trial_tol
from .policy import Nodewise
from .value import CoupledNode, node_value


class Neighbours(NamedTuple):
    """What a node's plan assumes of its neighbours.

    Attributes:
        scatter: The standard deviation of the coupling term, as a share of the bound.
        freedom: How far their mean lies from the goal, towards the mean of free nodes.
        coupling: The share of the coupling that acts. With none, they move with the node.
    """

    scatter: float
    freedom: float = 0.0
    coupling: float = 1.0


# Most neighbours are soon held, so these are tried first, and the others only if some start fails.
_USUAL = Neighbours(0.3), Neighbours(0.7), Neighbours(1.0)
_FURTHER = Neighbours(0.7, 0.3), Neighbours(0.5, 0.7), Neighbours(0.2, coupling=0.0)
_ALONE = Neighbours(0.1, coupling=0.0)
# The steps of those two trials. The second has an eighth of the starts, and so as much work.
_SHORT, _LONG = 150, 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class NodewisePlanner(Planner):
    """For a network of any size, with a synchronous goal and an even kick on some or all nodes.

    It plans one node's steps to go under a few assumptions about its neighbours, and keeps the best
    by trial. At each step, every node then tries its kicks one step ahead, on the node's map.

    Args:
        node: The planner for one node. Its plan only ranks kicks, so few cells will do.
        starts, trial_starts: As for `Planner`. The latter also choose among the assumptions.
    """

    node: CellPlanner = dataclasses.field(
        default_factory=lambda: CellPlanner(rounds=(2**13, 2**15), samples_per_cell=8)
    )
    trial_starts: int = 2048

    def __post_init__(self) -> None:
        super().__post_init__()
        require_type("node", self.node, CellPlanner, "a cx.CellPlanner")

    def plan(self, problem: Problem, rng: Generator) -> Plan:
        self.require_least_time(problem)
        network, orbit, kick = _parts(problem)
        states, bound = problem.model.states, kick.limits(problem.dimension)
        starts = rng.permutation(states)[: affordable(self.trial_starts, problem.dimension)]
        candidate = _Candidates(self.node, problem, network, orbit, kick, starts, rng)
        natural = bound if len(bound) == problem.dimension else bound.max() + 0 * states[0]
        natural = np.where(natural > 0, natural, bound.max())

        controllers = list(map(candidate, _USUAL))
        controller, held, steps = _best(problem, controllers, starts, _SHORT, natural)
        if held < 1:
            controllers += map(candidate, _FURTHER)
            few = starts[: max(len(starts) // 8, 8)]
            controller, held, steps = _best(problem, controllers, few, _LONG, natural)
        if held < LEAST_HELD:
            term = network.coupling * starts.reshape(-1, orbit.dimension).std(axis=0).max()
            raise ChaosError(
                f"The design would hold only {held:.1%} of starts. A free neighbour moves a node "
                f"by about {term:.2g} a step, which the bound of {bound.max():.2g} on "
                f"{len(bound):,} components cannot overcome: raise the bound."
            )
        return Plan(controller, natural if problem.tol is None else problem.tol, steps)


def _parts(problem: Problem) -> tuple[Network, Orbit, Kick]:
    """The network, one node's orbit and the kick, if the problem is one for this planner."""
    network = problem.model.system
    if not isinstance(network, Network):
        raise ChaosError("NodewisePlanner is for a cx.Network, or for recordings with a `graph`.")
    kick = as_kick(problem.actuator, "`design` on a large network")
    if kick.matrix is not None or kick.bounds.rounded or not kick.bounds.is_even:
        raise ChaosError(
            "In a large network each node kicks itself on to the goal, from either side and "
            f"whatever the others do. {kick!r} does not allow that: use a plain `bound`, with "
            "`components` if need be."
        )
    orbit = node_orbit(network, as_orbit(problem.goal))
    if orbit is None:
        raise ChaosError("`goal` must be synchronous: the same orbit on every node.")
    return network, orbit, kick


class _Candidates:
    """Makes the nodewise controller for each assumption about the neighbours."""

    def __init__(
        self,
        planner: CellPlanner,
        problem: Problem,
        network: Network,
        orbit: Orbit,
        kick: Kick,
        starts: States,
        rng: Generator,
    ) -> None:
        self.planner, self.network, self.kick, self.rng = planner, network, kick, rng
        self.goal, self.points = as_orbit(problem.goal), orbit.beside(orbit.points)
        self.limits = kick.reach(problem.dimension).reshape(network.nodes, -1)
        slopes = np.asarray(batch.run(_slopes, network.node, orbit.points))
        _require_enough_sites(network, self.limits, slopes)

        reach, coupling = self.limits.max(axis=0), float(network.coupling)
        self.reach = reach = np.where(reach > 0, reach, reach.max())
        # A direction that contracts fivefold more would need a large kick, and needs none.
        inverses = np.linalg.pinv(slopes * reach / reach[:, None], 0.2) * reach[:, None] / reach
        self.offsets = coupling / max(1 - coupling, 0.05) * inverses
        noise = np.hypot(problem.observation_noise, problem.process_noise)
        self.noise = noise.reshape(self.limits.shape).max(axis=0)

        self.cloud = orbit.beside(starts.reshape(-1, len(reach)))
        low, high = surroundings(self.cloud, reach, Space())
        self.shift, self.middle = np.eye(len(reach))[0] * (high - low), (low[0] + high[0]) / 2
        self.phases = np.arange(orbit.period)[:, None] * self.shift
        # A plan for a coupled node can trap one that has no neighbours.
        nodes = np.flatnonzero(network.graph.matrix().diagonal() == 1)
        self.isolated = (nodes, self._value(_ALONE)) if len(nodes) else None

    def __call__(self, assumed: Neighbours) -> Nodewise:
        network = replaced(self.network, coupling=assumed.coupling * self.network.coupling)
        size = len(self.reach)
        controls = Kick(self.reach).spanning(size, 9 if size == 1 else 17)
        tables = self.shift, controls, self.limits, assumed.coupling * self.offsets
        return Nodewise(self.goal, self.kick, network, self._value(assumed), *tables, self.isolated)

    def _value(self, assumed: Neighbours) -> Lookup:
        neighbours = self.points + assumed.freedom * (self.cloud.mean(axis=0) - self.points)
        coupling = assumed.coupling * self.network.coupling
        coupled = CoupledNode(
            self.network.node, coupling, neighbours, self.shift, self.middle, self.points[0]
        )
        cloud = self.cloud + self.phases[self.rng.integers(len(self.phases), size=len(self.cloud))]
        noise = np.hypot(assumed.scatter * self.reach, self.noise)
        points, reach = self.points + self.phases, self.limits.max(axis=0)
        return node_value(self.planner, coupled, points, reach, cloud, noise, self.rng)


def _best(
    problem: Problem, controllers: list[Nodewise], starts: States, steps: int, natural: Levels
) -> tuple[Nodewise, float, float]:
    """The quickest of the controllers, the share that it holds, and its mean steps to capture."""
    results = [
        simulate(
            problem.model.system,
            controller,
            starts,
            steps=steps,
            tol=trial_tol(problem, natural),
            observation_noise=problem.observation_noise,
            process_noise=problem.process_noise,
            check=False,
        )
        for controller in controllers
    ]
    # A failure outweighs any slowness of the others.
    best = np.argmin([np.mean(np.where(r.held, r.capture_time, 100 * steps)) for r in results])
    summary = results[best].summary()
    return controllers[best], summary["held"], summary["capture_mean"]


def _slopes(node: Map, points: Array) -> Float[Array, "p d d"]:
    return jax.vmap(jax.jacfwd(lambda state: node.advance(state).state))(points)


def _require_enough_sites(network: Network, limits: States, slopes: np.ndarray) -> None:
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
