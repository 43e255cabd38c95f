"""The linear model of a system at a goal, and feedback gains for it."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array
from jaxtyping import Float

from ..analysis.orbits import exact
from ..core import batch
from ..core.checks import ChaosError, as_count
from ..core.types import Box, Levels
from ..goals.orbit import GoalLike, Orbit, as_orbit
from ..systems.actuators import Actuator, as_actuator
from ..systems.system import System, as_system
from .laws import Linear

# The Riccati equation's time grows as the cube of this, which is the period times the dimension.
MOST_STATES = 1000


class Regulator(NamedTuple):
    """At each point of the goal: the gains, and a quadratic form that they make decrease."""

    gains: Float[np.ndarray, "p m d"]
    costs: Float[np.ndarray, "p d d"]


@dataclasses.dataclass(frozen=True)
class Linearised:
    """`e' = A e + B v` at each point of the goal, in units that suit the actuator.

    The offset from the goal is `scale * e`, where `scale` is how far the actuator moves each
    component within the system's own time scale. The control is `strength * v`, where `strength`
    is its bound if it has one. So no result depends on the user's units.
    """

    system: System
    goal: Orbit
    actuator: Actuator
    a: Float[np.ndarray, "p d d"]
    b: Float[np.ndarray, "p d m"]
    scale: Levels
    strength: Float[np.ndarray, " m"]

    @property
    def edges(self) -> Box:
        """The bounds of v."""
        low, high = self.actuator.bounds.edges(len(self.strength))
        units = np.where(self.strength > 0, self.strength, 1)
        return low / units, high / units

    def phases(self, first: int, count: int) -> np.ndarray:
        return np.arange(first, first + count) % len(self.a)

    def monodromy(self, first: int = 0) -> np.ndarray:
        return functools.reduce(lambda m, a: a @ m, self.a[self.phases(first, len(self.a))])

    def regulator(
        self, state_cost: np.ndarray, control_cost: np.ndarray | None = None
    ) -> Regulator:
        """The gains and the cost-to-go of the periodic LQR. The control's cost is 1 by default."""
        period, _, controls = self.b.shape
        r = np.eye(controls) if control_cost is None else control_cost
        try:
            stacked = scipy.linalg.solve_discrete_are(
                _cyclic(self.a),
                _cyclic(self.b),
                *(np.kron(np.eye(period), c) for c in (state_cost, r)),
            )
        except (np.linalg.LinAlgError, ValueError):
            raise self.unstabilisable() from None
        costs = _blocks(stacked, period)
        ahead = self.b.mT @ np.roll(costs, -1, axis=0)
        return Regulator(self._stable(np.linalg.solve(r + ahead @ self.b, ahead @ self.a)), costs)

    def deadbeat(self) -> Regulator:
        """Gains that reach the stable manifold in the fewest steps, and their Lyapunov function.

        With one control, this places the unstable poles at zero and leaves the others as they are.
        """
        gains = self._stable(np.array([self._deadbeat(first) for first in range(len(self.a))]))
        closed = _cyclic(self.a - self.b @ gains)
        costs = scipy.linalg.solve_discrete_lyapunov(closed.T, np.eye(len(closed)))
        return Regulator(gains, _blocks(costs, len(self.a)))

    def _deadbeat(self, first: int) -> np.ndarray:
        _, size, controls = self.b.shape
        flow, effects = np.eye(size), np.zeros((size, 0))
        for phase in self.phases(first, size * len(self.a)):
            flow, effects = (
                self.a[phase] @ flow,
                np.hstack([self.a[phase] @ effects, self.b[phase]]),
            )
            _, basis, count = scipy.linalg.schur(self.monodromy(phase + 1).T, sort="ouc")
            unstable = basis[:, :count].T
            if count == 0:
                return np.zeros((controls, size))
            reach = unstable @ effects
            if np.linalg.matrix_rank(reach, tol=1e-9) == count:
                inverse = np.linalg.pinv(reach)
                if count == 1 and not self.actuator.bounds.rounded:
                    # For one direction, pushing equally on every control needs the smallest peak.
                    inverse = np.sign(reach.T) / np.abs(reach).sum()
                return (inverse @ unstable @ flow)[:controls]
        raise self.unstabilisable()

    def _stable(self, gains: np.ndarray) -> np.ndarray:
        if not np.abs(np.linalg.eigvals(_cyclic(self.a - self.b @ gains))).max() < 1 - 1e-9:
            raise self.unstabilisable()
        return gains

    def law(self, regulator: Regulator, saturates: bool = True) -> Linear:
        """The law with these gains and ellipsoids, in the user's units."""
        gains = regulator.gains * self.strength[:, None] / self.scale
        return Linear(gains, regulator.costs / np.outer(self.scale, self.scale), saturates)

    def unstabilisable(self, cause: str | None = None) -> ChaosError:
        values = np.linalg.eigvals(self.monodromy())
        largest = np.real_if_close(values[np.argmax(np.abs(values))]).item()
        cause = cause or (
            "it has next to no effect on one of the unstable directions. Act on more or other "
            "components or sites, or turn another knob."
        )
        return ChaosError(
            f"{self.actuator!r} cannot stabilise this orbit, whose largest multiplier is "
            f"{largest:.4g}: {cause}"
        )


def linearise(system: System, goal: GoalLike, actuator: Actuator | None) -> Linearised:
    """The linear model at the exact orbit that `goal` stands for."""
    system = as_system(system)
    goal = as_orbit(goal, system.dimension, system)
    system = system.stamped(goal.dimension)
    actuator = as_actuator(actuator, goal.dimension, system)
    as_count("period × dimension, for linear feedback", np.size(goal.points), most=MOST_STATES)
    goal = exact(system, goal)
    a, b = map(np.asarray, batch.run(_jacobians, system.precise(), actuator, goal.points))
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ChaosError("The system has no finite derivative at the goal.")

    size, whole = (
        system.space.magnitudes(goal.points),
        system.space.sizes(goal.points, system.start, a),
    )
    size = np.where(size > 1e-9 * whole, size, whole)
    effect = np.abs(b / size[:, None]).max(axis=(0, 1))
    limits = actuator.limits(goal.dimension)
    # An unbounded control is measured by how much of it moves the state by a tenth of its size.
    strength = np.where(np.isfinite(limits), limits, 0.1 / np.where(effect > 0, effect, 1))
    scale = _reach(a, b * strength)
    # A component that the actuator cannot move gets the share of its size that the others have.
    scale = np.where(scale > 0, scale, size * ((scale / size).max() or 1.0))
    a, b = a * scale / scale[:, None], b * strength / scale[:, None]
    return Linearised(system, goal, actuator, a, b, scale, strength)


def _jacobians(system: System, actuator: Actuator, points: Array) -> tuple[Array, Array]:
    def step(state: Array, u: Array) -> Array:
        return actuator.apply(system, state, u)[0].state

    rest = jnp.zeros(actuator.size(points.shape[1]))
    return jax.lax.map(lambda point: jax.jacfwd(step, (0, 1))(point, rest), points)


def _reach(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How far controls within ±1 move each component, net of the orbit's own growth."""
    values = np.linalg.eigvals(_cyclic(a))
    rates = np.abs(np.log(values ** len(a) + 1e-30 + 0j)) / len(a)
    growth = max(np.abs(values).max(), 1)
    # Long enough to reach every component, and for the fastest mode to change by e³.
    steps = max(min(b.shape[1], 12), int(min(3 / max(rates.max(), 1e-9), 1000)))
    total = np.zeros(b.shape[:2])
    for _ in range(steps):
        total += np.abs(b).sum(axis=2)
        b = a @ np.roll(b, 1, axis=0) / growth
    return total.mean(axis=0)


def _cyclic(blocks: np.ndarray) -> np.ndarray:
    """The matrix of a periodic system as a constant one, with a copy of the state per phase."""
    return np.roll(scipy.linalg.block_diag(*blocks), blocks.shape[1], axis=0)


def _blocks(matrix: np.ndarray, period: int) -> np.ndarray:
    size = len(matrix) // period
    return np.einsum("iaib->iab", matrix.reshape(period, size, period, size))
