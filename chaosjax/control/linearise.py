"""The linear model of a system at a goal, and feedback gains for it."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from ..analysis.orbits import fixed_point, periodic_orbit
from ..core import batch
from ..core.checks import ChaosError, as_count
from ..systems.actuators import Actuator, as_actuator
from ..systems.orbit import Orbit, as_orbit, require_orbit
from ..systems.sizes import coupled_sizes, rough_sizes
from ..systems.system import System, advance_batch, as_system
from .laws import Linear

MOST_STATES = 1000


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
    a: np.ndarray
    b: np.ndarray
    scale: np.ndarray
    strength: np.ndarray

    def phases(self, first: int, count: int) -> np.ndarray:
        return np.arange(first, first + count) % len(self.a)

    def monodromy(self, first: int = 0) -> np.ndarray:
        return functools.reduce(lambda m, a: a @ m, self.a[self.phases(first, len(self.a))])

    def regulator(self, state_cost: Any, control_cost: Any = None) -> tuple[np.ndarray, np.ndarray]:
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
        return self._stable(np.linalg.solve(r + ahead @ self.b, ahead @ self.a)), costs

    def deadbeat(self) -> tuple[np.ndarray, np.ndarray]:
        """Gains that reach the stable manifold in the fewest steps, and their Lyapunov function."""
        gains = self._stable(np.array([self._deadbeat(first) for first in range(len(self.a))]))
        closed = _cyclic(self.a - self.b @ gains)
        costs = scipy.linalg.solve_discrete_lyapunov(closed.T, np.eye(len(closed)))
        return gains, _blocks(costs, len(self.a))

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
                # For one direction, pushing equally on every control needs the smallest peak.
                inverse = (
                    np.sign(reach.T) / np.abs(reach).sum() if count == 1 else np.linalg.pinv(reach)
                )
                return (inverse @ unstable @ flow)[:controls]
        raise self.unstabilisable()

    def _stable(self, gains: np.ndarray) -> np.ndarray:
        if not np.abs(np.linalg.eigvals(_cyclic(self.a - self.b @ gains))).max() < 1 - 1e-9:
            raise self.unstabilisable()
        return gains

    def law(self, gains: np.ndarray, shapes: np.ndarray, saturates: bool = True) -> Linear:
        """The law with these gains and ellipsoids, in the user's units."""
        gains = gains * self.strength[:, None] / self.scale
        return Linear(gains, shapes / np.outer(self.scale, self.scale), saturates)

    def unstabilisable(self) -> ChaosError:
        largest = np.abs(np.linalg.eigvals(self.monodromy())).max()
        return ChaosError(
            f"{self.actuator!r} cannot stabilise this orbit, whose largest multiplier is "
            f"{largest:.4g}: it has next to no effect on one of the unstable directions. Act on "
            "more or other components or sites, or turn another knob."
        )


def linearise(system: System, goal: Any, actuator: Actuator | None) -> Linearised:
    """The linear model at the exact orbit that `goal` stands for."""
    system = as_system(system)
    goal = as_orbit(goal, system.dimension)
    system, actuator = system.stamped(goal.dimension), as_actuator(actuator, goal.dimension)
    as_count("period × dimension, for linear feedback", np.size(goal.points), most=MOST_STATES)
    goal = exact(system, goal)
    a, b = map(np.asarray, batch.run(_jacobians, system.precise(), actuator, goal.points))
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        raise ChaosError("The system has no finite derivative at the goal.")

    size, whole = np.abs(goal.points).max(axis=0), coupled_sizes(goal.points, system.start, a)
    size = np.where(size > 1e-9 * whole, size, whole)
    effect = np.abs(b / size[:, None]).max(axis=(0, 1))
    limits = actuator.limits(goal.dimension)
    strength = np.where(np.isfinite(limits), limits, 0.1 / np.where(effect > 0, effect, 1))
    scale = _reach(a, b * strength)
    # A component that the actuator cannot move gets the share of its size that the others have.
    scale = np.where(scale > 0, scale, size * ((scale / size).max() or 1.0))
    a, b = a * scale / scale[:, None], b * strength / scale[:, None]
    return Linearised(system, goal, actuator, a, b, scale, strength)


def exact(system: System, goal: Orbit) -> Orbit:
    """The goal, refined if its points were rounded."""
    points, system = np.asarray(goal.points), system.stamped(goal.dimension)
    system.require_time_invariance(points[0])
    if goal.multipliers is not None:
        sample = advance_batch(system, points)
        allowed = 1e-6 * sample.size if system.continuous else 1e-12 * np.abs(points).max(axis=0)
        if np.all(np.abs(sample.state - np.roll(points, -1, axis=0)) <= allowed):
            return goal
    require_orbit(system, goal, 0.05 * rough_sizes(points, system.start))
    return fixed_point(system, points[0]) if goal.period == 1 else periodic_orbit(system, points)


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
