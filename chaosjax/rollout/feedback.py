"""The two simplest controllers: a function of the state, and no control at all."""

from collections.abc import Callable

import jax.numpy as jnp

from ..core.checks import require_type
from ..core.records import record
from ..core.types import ArrayLike, Control, State
from ..goals.goal import Goal
from ..goals.orbit import GoalLike, as_goal
from ..systems.actuators import Actuator, as_actuator
from ..systems.system import describe
from .controller import Controller


@record("feedback", "function goal actuator")
class Feedback(Controller):
    """The memoryless controller `u = function(state)`, clipped to the actuator's bound.

    Args:
        function: A pure JAX function of one state, or of one measurement.
        goal: What a run is measured against: an `Orbit`, its points, or any `Goal`.
        actuator: How u acts. The default is an unbounded kick.
    """

    function: Callable[[State], ArrayLike]
    goal: Goal
    actuator: Actuator

    def __init__(
        self,
        function: Callable[[State], ArrayLike],
        goal: GoalLike,
        actuator: Actuator | None = None,
    ) -> None:
        require_type("function", function, Callable, "a function from a state to u")
        self.function, self.goal, self.actuator = function, as_goal(goal), as_actuator(actuator)

    def step(self, memory: None, observation: State) -> tuple[None, Control]:
        return None, self.actuator.clip(jnp.asarray(self.function(observation)))

    def __repr__(self) -> str:
        return f"Feedback({describe(self.function, None)}, {self.actuator!r})"


@record("no control", "goal actuator")
class NoControl(Controller):
    """u = 0: the null baseline, which shows how often the goal is met by chance.

    Args:
        goal, actuator: As for `Feedback`. The actuator matters once a `Hold` is put around it.
    """

    goal: Goal
    actuator: Actuator

    def __init__(self, goal: GoalLike, actuator: Actuator | None = None) -> None:
        self.goal, self.actuator = as_goal(goal), as_actuator(actuator)

    def step(self, memory: None, observation: State) -> tuple[None, Control]:
        return None, jnp.zeros(self.actuator.size_for(len(observation)), observation.dtype)

    def __repr__(self) -> str:
        return f"NoControl({self.actuator!r})"
