"""Control laws for the neighbourhood of a goal."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import lanes
from ..core.checks import brief
from ..core.types import Numbers
from ..systems.actuators import Actuator
from ..systems.orbit import Orbit


class LocalLaw(eqx.Module):
    """A control law with the region in which it applies."""

    @abc.abstractmethod
    def __call__(self, state: Array, goal: Orbit, actuator: Actuator) -> tuple[Array, Array]:
        """Whether the state is in the law's region, and u before it is clipped."""


class Snap(LocalLaw):
    """`u = goal - s` within `radius` of the goal's nearest point."""

    radius: Numbers

    def __call__(self, state: Array, goal: Orbit, actuator: Any) -> tuple[Array, Array]:
        offset = goal.point(goal.nearest(state, self.radius)) - state
        return jnp.all(jnp.abs(offset) <= self.radius), actuator.select(offset)

    def __repr__(self) -> str:
        return f"radius={brief(self.radius)}"


class Linear(LocalLaw):
    """`u = -K e` for the offset e from a point of the goal, within the ellipsoid `eᵀPe <= 1`.

    Attributes:
        gains: K for each point of the goal, `(p, m, d)`.
        shapes: P for each point, `(p, d, d)`. A state belongs to the point with the least `eᵀPe`.
        saturates: Whether the region includes states whose u must be clipped.
    """

    gains: Numbers
    shapes: Numbers
    saturates: bool = eqx.field(static=True, default=True)

    @property
    def widths(self) -> np.ndarray:
        """How far the region reaches from the goal along each component."""
        return np.sqrt(np.einsum("pdd->pd", np.linalg.inv(self.shapes)).max(axis=0))

    def level(self, state: Array, goal: Orbit) -> tuple[Array, Array]:
        """The least `eᵀPe`, and the u that goes with it."""

        def at(phase: Any) -> tuple[Array, Array]:
            offset = state - lanes.take(goal.points, phase)
            shape, gain = (lanes.take(each, phase) for each in (self.shapes, self.gains))
            return offset @ shape @ offset, -gain @ offset

        def compare(phase: Array, best: tuple) -> tuple:
            level, u = at(phase + 1)
            return jnp.where(level < best[0], level, best[0]), jnp.where(
                level < best[0], u, best[1]
            )

        return at(0) if goal.period == 1 else lanes.repeat(compare, at(0), goal.period - 1)

    def __call__(self, state: Array, goal: Orbit, actuator: Actuator) -> tuple[Array, Array]:
        level, u = self.level(state, goal)
        return (level <= 1) & (self.saturates or jnp.all(actuator.clip(u) == u)), u

    def __repr__(self) -> str:
        return "linear feedback"
