"""The hold: exact local control near the goal, wrapped around any controller that gets there."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from ..core import lanes
from ..core.checks import ChaosError, as_level, per_component
from ..core.types import ArrayLike
from ..rollout.controller import Controller, NoControl, Wrapper, as_controller, live
from ..systems.actuators import Actuator, Kick
from ..systems.orbit import as_orbit
from ..systems.system import System
from .laws import LocalLaw, Snap
from .linearise import linearise
from .region import widest


class Hold(Wrapper):
    """Acts by a local law near the goal, and leaves every other state to another controller.

    That controller is `inner`, and its attributes, such as a learned one's `error`, can be read
    from here. Give the hold either a `radius` or a `system`.

    Args:
        controller: Any controller. With `cx.NoControl(goal)` the hold acts alone.
        radius: Kick straight to the goal from within this distance.
        system: Use linear feedback for this model, with any actuator, in a region in which a test
            shows that it holds under the bound. An orbit that it cannot stabilise raises.
        law: Or reuse the `law` of another hold.
    """

    law: LocalLaw

    def __init__(
        self,
        controller: Controller,
        radius: ArrayLike | None = None,
        *,
        system: System | None = None,
        law: LocalLaw | None = None,
    ) -> None:
        self.inner = inner = as_controller(controller)
        if (radius is not None) + (system is not None) + (law is not None) != 1:
            raise ChaosError(
                "A hold needs either a `radius` or a `system` (or a `law`), and only one."
            )
        if law is not None:
            self.law = law
        elif system is not None:
            with jax.enable_x64(True):
                self.law = widest(linearise(system, inner.goal, inner.actuator))
        else:
            require_kick(inner.actuator, "A hold with a `radius`")
            radius = as_level("radius", radius)
            per_component("radius", radius, as_orbit(inner.goal).dimension)
            inner.actuator.limits(inner.goal.dimension)  # It kicks the components that it sees.
            self.law = Snap(radius)

    def init(self, observation: Array) -> Any:
        return self.inner.init(observation)

    @live
    def step(self, memory: Any, observation: Array) -> tuple[Any, Array]:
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
