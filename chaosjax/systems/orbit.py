"""Periodic orbits, the goals of control."""

from typing import Any, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import lanes
from ..core.checks import ChaosError, as_numbers, brief, is_traced
from ..core.types import ArrayLike, Numbers
from .system import System, advance_batch, replaced


class Orbit(eqx.Module):
    """A fixed point or a periodic orbit.

    Attributes:
        points: `(p, d)`, in the order in which they are visited.
        multipliers: The eigenvalues of the Jacobian over one period, largest first, if known.
        duration: The physical time that one period takes, for flows and sections.
        converged: Whether the search succeeded. An eager search raises instead of clearing it.
    """

    points: Numbers
    multipliers: Numbers | None = None
    duration: Numbers | None = None
    converged: Numbers = True

    @property
    def period(self) -> int:
        """The number of points."""
        return len(self.points)

    @property
    def dimension(self) -> int:
        return self.points.shape[1]

    def point(self, phase: Array) -> Array:
        return self.points[0] if self.period == 1 else lanes.take(self.points, phase)

    def nearest(self, state: Array, scale: Any = 1.0) -> Array:
        """The index of the point that is nearest to `state`, with distances in units of `scale`."""
        phase, least = jnp.int32(0), lanes.norm((state - self.points[0]) / scale)
        for index in range(1, self.period):
            distance = lanes.norm((state - self.points[index]) / scale)
            phase = jnp.where(distance < least, index, phase)
            least = jnp.where(distance < least, distance, least)
        return phase

    def follow(self, state: Array, phase: Any, tol: Array) -> tuple[Array, Array, Any, Any]:
        """Whether the state is within `tol` of the point `phase`, and of any point.

        Then the phase that is next in turn in each case. A fixed point has none.
        """
        in_turn = jnp.all(jnp.abs(state - self.point(phase)) <= tol)
        if self.period == 1:
            return in_turn, in_turn, None, None
        # A shorter orbit can lie within `tol` all the way round. It would be at one place for two
        # points that are a divisor of the period apart, so the state must be nearer to its own.
        for factor in _prime_factors(self.period):
            ahead = phase + self.period // factor
            own, other = self.point(phase), self.point(ahead - self.period * (ahead >= self.period))
            apart = (own - other) / tol
            # Points of a measurement's orbit may coincide, but for their rounding.
            coincide = lanes.norm(apart) < 1e-6
            in_turn &= coincide | (jnp.sum((state - (own + other) / 2) / tol * apart) > 0)
        nearest = self.nearest(state, tol)
        near = jnp.all(jnp.abs(state - self.point(nearest)) <= tol)
        following = (jnp.where(p + 1 < self.period, p + 1, 0) for p in (phase, nearest))
        return in_turn, near, *following  # type: ignore[return-value]

    def _shown(self) -> dict[str, Any]:
        return {"multipliers": self.multipliers, "duration": self.duration}

    def __repr__(self) -> str:
        shown = {"period": self.period, "first point": self.points[0]} | self._shown()
        parts = (f"{name}={brief(value)}" for name, value in shown.items() if value is not None)
        return f"{type(self).__name__}({', '.join(parts)})"


def _prime_factors(number: int) -> list[int]:
    factors: list[int] = []
    for candidate in range(2, number + 1):
        if number % candidate == 0 and all(candidate % factor for factor in factors):
            factors.append(candidate)
    return factors


class Cycle(Orbit):
    """A periodic orbit of an autonomous flow, whose `period` is a time.

    Its `points` are equally spaced in time, and one of its `multipliers` is 1. A state is on it
    when within `tol` of the polygon through them, and has moved along it since the last sample.
    If the cycle is so small that `tol` covers its inside, the state must also be within a quarter
    of its radius.
    """

    @property
    def period(self) -> Any:
        return self.duration if is_traced(self.duration) else float(self.duration)  # type: ignore[arg-type]

    def follow(self, state: Array, phase: Any, tol: Array) -> tuple[Array, Array, Any, Any]:
        count = len(self.points)
        corners = self.points / tol
        sides = jnp.roll(corners, -1, axis=0) - corners
        duals = sides / jnp.sum(sides * sides, axis=1, keepdims=True)

        def compare(index: Array, best: tuple) -> tuple:
            offset = state / tol - lanes.take(corners, index)
            along = lanes.clip(jnp.sum(offset * lanes.take(duals, index)), 0, 1)
            miss = offset - along * lanes.take(sides, index)
            # The place is that of the Euclidean foot, which moves steadily with the state.
            distance, square, place = lanes.norm(miss), jnp.sum(miss * miss), index + along
            closer = square < best[1]
            foot = jnp.where(closer, square, best[1]), jnp.where(closer, place, best[2])
            return jnp.where(distance < best[0], distance, best[0]), *foot

        far = jnp.full((), jnp.inf, state.dtype)
        distance, _, place = lanes.repeat(compare, (far, far, jnp.zeros_like(far)), count)
        radius = jnp.abs(corners - corners.mean(axis=0)).max()
        near = (distance <= jnp.minimum(1, radius / 4)) & jnp.isfinite(state.sum())
        return near & (jnp.abs(place - phase) > 1e-6), near, place, place

    def _shown(self) -> dict[str, Any]:
        return {"multipliers": self.multipliers}


# An orbit, or its points: `(d,)` or `(p, d)`.
Goal: TypeAlias = Orbit | ArrayLike


def as_orbit(goal: Any, dimension: int | None = None) -> Orbit:
    """As `as_goal`, for methods that aim at the goal's points."""
    if isinstance(goal, Cycle):
        raise ChaosError(
            "A flow's periodic orbit is a goal through a section, since its period is no multiple "
            "of `dt`. Make a cx.Section, and pass cx.periodic_orbit(section, goal)."
        )
    return as_goal(goal, dimension)


def as_goal(goal: Any, dimension: int | None = None) -> Orbit:
    """An `Orbit`, from one or from a plain array, `(d,)` or `(p, d)`."""
    orbit = goal
    if not isinstance(goal, Orbit):
        points = as_numbers("goal", goal)
        orbit = Orbit(points if points.ndim > 1 else points.reshape(1, -1))
    elif not isinstance(goal.points, Array):  # The user may reuse a NumPy array.
        orbit = replaced(goal, points=as_numbers("goal", goal.points))
    if orbit.points.ndim != 2 or dimension not in (None, orbit.dimension):
        d = dimension or "d"
        raise ChaosError(
            f"`goal` must have shape ({d},) for a fixed point or (p, {d}) for a periodic orbit, "
            f"but its points have shape {orbit.points.shape}."
        )
    return orbit


def require_orbit(system: System, goal: Orbit, allowed: Numbers) -> None:
    """Raise unless each point of the goal leads to within `allowed` of the next."""
    if isinstance(goal, Cycle):
        return
    points = np.asarray(goal.points)
    misses = np.abs(advance_batch(system, points).state - np.roll(points, -1, axis=0))
    if not np.all(misses <= allowed):
        raise ChaosError(
            f"`goal` is no orbit of this system: one step from it misses by {misses.max():.3g}. "
            "Find one with cx.fixed_point or cx.periodic_orbits."
        )
