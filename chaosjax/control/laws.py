"""Control laws for the neighbourhood of a goal."""

import abc

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from ..core import lanes
from ..core.checks import brief
from ..core.records import record
from ..core.types import Control, Flag, Index, Levels, Numbers, Scalar, State
from ..goals.goal import Goal
from ..goals.orbit import Orbit, as_orbit
from ..systems.actuators import Actuator, as_kick


class LocalLaw(eqx.Module):
    """A control law with the region in which it applies."""

    @abc.abstractmethod
    def __call__(self, state: State, goal: Goal, actuator: Actuator) -> tuple[Flag, Control]:
        """Whether the state is in the law's region, and u before it is clipped."""


@record("direct law", "radius")
class Direct(LocalLaw):
    """Kick straight to the goal, from within `radius` of it."""

    radius: Levels

    def __call__(self, state: State, goal: Goal, actuator: Actuator) -> tuple[Flag, Control]:
        offset, kick = goal.offset(state, self.radius), as_kick(actuator, "A hold with a `radius`")
        return jnp.all(jnp.abs(offset) <= self.radius), kick.select(-offset)

    def __repr__(self) -> str:
        return f"radius={brief(self.radius)}"


@record("linear law", "gains shapes saturates anywhere")
class Linear(LocalLaw):
    """`u = -K e` for the offset e from a point of the goal, within the ellipsoid `eᵀPe <= 1`.

    Attributes:
        gains: K for each point of the goal.
        shapes: P for each point. A state belongs to the point with the least `eᵀPe`.
        saturates: Whether the region includes the ellipsoid's states whose u must be clipped.
        anywhere: Whether it includes every state outside it whose u is within the bound.
    """

    gains: Float[Numbers, "p m d"]
    shapes: Float[Numbers, "p d d"]
    saturates: bool = eqx.field(static=True, default=True)
    anywhere: Bool[Numbers, ""] = np.False_

    @property
    def widths(self) -> Levels:
        """How far the ellipsoid reaches from the goal along each component."""
        return np.sqrt(np.einsum("pdd->pd", np.linalg.inv(self.shapes)).max(axis=0))

    def level(self, state: State, goal: Orbit) -> tuple[Scalar, Control]:
        """The least `eᵀPe`, and the u that goes with it."""

        def at(phase: Index) -> tuple[Scalar, Control]:
            offset = goal.offset_from(phase, state)
            shape, gain = (lanes.take(each, phase) for each in (self.shapes, self.gains))
            return offset @ shape @ offset, -gain @ offset

        def compare(phase: Array, best: tuple[Scalar, Control]) -> tuple[Scalar, Control]:
            level, u = at(phase + 1)
            nearer = level < best[0]
            return jnp.where(nearer, level, best[0]), jnp.where(nearer, u, best[1])

        return at(0) if goal.period == 1 else lanes.repeat(compare, at(0), goal.period - 1)

    def __call__(self, state: State, goal: Goal, actuator: Actuator) -> tuple[Flag, Control]:
        level, u = self.level(state, goal if isinstance(goal, Orbit) else as_orbit(goal))
        allowed = actuator.bounds.allows(u)
        inside = (level <= 1) & (self.saturates or allowed)
        return inside | (allowed & self.anywhere), u

    def __repr__(self) -> str:
        return "linear feedback"
