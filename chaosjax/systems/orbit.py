"""Periodic orbits, the goals of control."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import lanes
from ..core.checks import ChaosError, Numbers, as_numbers, is_traced
from .system import System, advance_batch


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

    def __repr__(self) -> str:
        if is_traced(self):
            return f"Orbit(period={self.period})"
        shown = {"first point": self.points[0], "multipliers": self.multipliers}
        shown["duration"] = self.duration
        parts = (f"{name}={_short(value)}" for name, value in shown.items() if value is not None)
        return f"Orbit(period={self.period}, {', '.join(parts)})"


def _short(value: Numbers) -> str:
    return np.array2string(np.asarray(value), precision=5, threshold=6, max_line_width=999)


def as_orbit(goal: Any, dimension: int | None = None) -> Orbit:
    """An `Orbit`, from one or from a plain array, `(d,)` or `(p, d)`."""
    orbit = goal
    if not isinstance(goal, Orbit):
        points = as_numbers("goal", goal)
        orbit = Orbit(points if points.ndim > 1 else points.reshape(1, -1))
    if orbit.points.ndim != 2 or dimension not in (None, orbit.dimension):
        d = dimension or "d"
        raise ChaosError(
            f"`goal` must have shape ({d},) for a fixed point or (p, {d}) for a periodic orbit, "
            f"but its points have shape {orbit.points.shape}."
        )
    return orbit


def require_orbit(system: System, goal: Orbit, allowed: Numbers) -> None:
    """Raise unless each point of the goal leads to within `allowed` of the next."""
    points = np.asarray(goal.points)
    misses = np.abs(advance_batch(system, points).state - np.roll(points, -1, axis=0))
    if not np.all(misses <= allowed):
        raise ChaosError(
            f"`goal` is no orbit of this system: one step from it misses by {misses.max():.3g}. "
            "Find one with cx.fixed_point or cx.periodic_orbits."
        )
