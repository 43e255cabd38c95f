"""The hold: exact local control near the goal, wrapped around any controller that gets there."""

import abc
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..core import lanes
from ..core.checks import ChaosError, Numbers, as_level, per_component
from ..rollout.controller import Controller, NoControl, Wrapper, as_controller
from ..systems.actuators import Actuator, Kick
from ..systems.orbit import Orbit


class LocalLaw(eqx.Module):
    """A control law for the neighbourhood of a goal."""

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
        return f"radius={self.radius}"


class Hold(Wrapper):
    """Acts by a local law near the goal, and leaves every other state to `inner`.

    The attributes of `inner`, such as a learned controller's `error`, can be read from here.

    Args:
        inner: Any controller. With `cx.NoControl(goal)` the hold acts alone.
        radius: Kick straight to the goal from within this distance.
    """

    law: LocalLaw

    def __init__(
        self, inner: Controller, radius: Any = None, *, law: LocalLaw | None = None
    ) -> None:
        self.inner = as_controller(inner, "inner")
        if law is None:
            require_kick(self.inner.actuator, "A hold with a `radius`")
            radius = as_level("radius", radius)
            per_component("radius", radius, self.inner.goal.dimension)
            law = Snap(radius)
        self.law = law

    def init(self, observation: Array) -> Any:
        return self.inner.init(observation)

    def step(self, memory: Any, observation: Array) -> tuple[Any, Array]:
        observation = jnp.atleast_1d(jnp.asarray(observation))
        near, held = self.law(observation, self.goal, self.actuator)
        if not jax.tree.leaves(memory) and not isinstance(self.inner, NoControl):
            u = lanes.if_any(~near, lambda: self.inner.step(memory, observation)[1])
        else:
            memory, u = self.inner.step(memory, observation)
        return memory, jnp.where(near, self.actuator.clip(held), u)

    def alone(self) -> "Hold":
        """The same hold with nothing inside, which waits for the state to come by."""
        return Hold(NoControl(self.goal, self.actuator), law=self.law)

    def __repr__(self) -> str:
        return f"Hold({self.inner!r}, {self.law!r})"


def inside_hold(controller: Controller, change: Callable[[Controller], Controller]) -> Controller:
    """Change what is inside a controller's hold, or the whole controller if it has none."""
    if isinstance(controller, Hold):
        return Hold(change(controller.inner), law=controller.law)
    return change(controller)


def require_kick(actuator: Actuator, what: str) -> None:
    if not isinstance(actuator, Kick):
        raise ChaosError(f"{what} displaces the state, so it needs a cx.Kick, not {actuator!r}.")
