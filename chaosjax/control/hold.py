"""The hold: exact local control near the goal, wrapped around any controller that gets there."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ..core import lanes
from ..core.checks import ChaosError, as_level, per_component, require_type
from ..core.modules import replaced
from ..core.records import record
from ..core.types import ArrayLike, Control, State
from ..rollout.controller import Controller, Wrapper, as_controller, connected
from ..rollout.feedback import NoControl
from ..rollout.live import live
from ..systems.actuators import as_kick
from ..systems.system import System, as_system
from .laws import Direct, Linear, LocalLaw
from .linearise import linearise
from .region import widest


@record("hold", "inner law")
class Hold(Wrapper):
    """Acts by a local law near the goal, and leaves every other state to another controller.

    That controller is `inner`, and its attributes, such as a learned one's `error`, can be read
    from here. Give the hold either a `radius` or a `system`.

    Args:
        controller: Any controller. With `cx.NoControl(goal)` the hold acts alone.
        radius: Kick straight to the goal from within this distance.
        system: Use linear feedback for this model, with any actuator, in a region in which a test
            shows that it holds under the bound.
        law: Or reuse the `law` of another hold, in its tested region.

    Raises:
        ChaosError: If a `radius` comes with no kick, or the actuator cannot stabilise the orbit.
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
        inner = as_controller(controller)
        if (radius is not None) + (system is not None) + (law is not None) != 1:
            raise ChaosError(
                "A hold needs either a `radius` or a `system` (or a `law`), and only one."
            )
        if law is not None:
            require_type("law", law, LocalLaw, "the `law` of another hold")
            # Far from the goal, this hold has a controller to leave the state to.
            law = replaced(law, anywhere=np.False_) if isinstance(law, Linear) else law
        elif system is not None:
            inner = connected(inner, as_system(system), sees_state=True)
            with jax.enable_x64(True):
                law = widest(linearise(system, inner.goal, inner.actuator))
        else:
            law = Direct(as_level("radius", radius))
            per_component("radius", law.radius, inner.goal.dimension)
            # It kicks the components that it sees.
            as_kick(inner.actuator, "A hold with a `radius`").limits(inner.goal.dimension)
        self.inner, self.law = inner, law

    @classmethod
    def from_record(cls, inner: Controller, law: LocalLaw) -> Self:
        """With the law just as it is given."""
        return replaced(cls(inner, law=law), law=law)

    @live
    def step(self, memory: PyTree, observation: State) -> tuple[PyTree, Control]:
        near, held = self.law(observation, self.goal, self.actuator)
        if not jax.tree.leaves(memory) and not isinstance(self.inner, NoControl):
            u = lanes.if_any(~near, lambda: self.inner.step(memory, observation)[1])
        else:
            memory, u = self.inner.step(memory, observation)
        return memory, jnp.where(near, self.actuator.clip(held), u)

    def alone(self) -> "Hold":
        """The hold by itself, which waits for the state to come by.

        Returns:
            The same hold, with no control inside.
        """
        return Hold.from_record(NoControl(self.goal, self.actuator), self.law)

    def inside_hold(self, change: Callable[[Controller], Controller]) -> "Hold":
        return Hold(change(self.inner), law=self.law)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or name in self.__dataclass_fields__:
            raise AttributeError(name)
        inner = self.inner
        while isinstance(inner, Wrapper) and not hasattr(inner, name):
            inner = inner.inner
        return getattr(inner, name)

    def __repr__(self) -> str:
        return f"Hold({self.inner!r}, {self.law!r})"
