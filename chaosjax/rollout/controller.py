"""The controller interface, and the two simplest controllers."""

import abc
import functools
import weakref
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import ChaosError, as_numbers, as_states, identity_hash, require_type
from ..core.precision import cast
from ..systems.actuators import Actuator, as_actuator
from ..systems.orbit import Goal, Orbit, as_goal
from ..systems.system import describe


class Controller(eqx.Module):
    """Decides a control u from each observation, for an `actuator`, to reach a `goal`.

    To write one, subclass this, give it those two fields, and define `step` in JAX for one
    observation. Define `init` too if it needs memory.
    """

    goal: eqx.AbstractVar[Orbit]
    actuator: eqx.AbstractVar[Actuator]

    __hash__ = identity_hash

    def init(self, observation: Array) -> Any:
        """The memory to begin with: any pytree of arrays, or `None` for a memoryless controller."""
        return None

    @abc.abstractmethod
    def step(self, memory: Any, observation: Array) -> tuple[Any, Array]:
        """The new memory, and u."""

    @property
    def costly(self) -> bool:
        """Whether a step is dear, so that a batch is best split into narrow chunks."""
        return False

    def __call__(self, state: Any) -> Array:
        """u for one state `(d,)` or a batch `(n, d)`. Only a memoryless controller has this."""
        states, single = as_states("state", state, as_goal(self.goal).dimension)
        if single and batch.is_eager():
            return _bound(_control, self)(states[0])
        if single:
            return batch.run(_control, cast(self), cast(states[0]))
        return jax.device_put(controls(self, states))


_BOUND: dict[tuple, Callable] = {}


def _bound(function: Callable, controller: Any) -> Callable:
    """A function of a controller, prepared once, since a live experiment waits for each call."""
    key = function, id(controller), jax.config.read("jax_enable_x64")
    if key not in _BOUND:
        _BOUND[key] = batch.bind(function, cast(controller))
        weakref.finalize(controller, _BOUND.pop, key)
    return _BOUND[key]


def live(step: Callable) -> Any:
    """Compile a controller's `step` for calls from a plain Python loop."""

    @functools.wraps(step)
    def wrapped(self: Any, memory: Any, observation: Any) -> Any:
        if not batch.is_eager():
            return step(self, memory, jnp.atleast_1d(jnp.asarray(observation)))
        return _bound(step, self)(memory, np.atleast_1d(as_numbers("observation", observation)))

    return wrapped


def controls(controller: Controller, states: Any) -> Any:
    """A memoryless controller's u at each of `(n, d)` states."""
    shared, items = (cast(controller),), (cast(states),)
    return batch.over_batch(
        _control, shared, items, batch.COSTLY if controller.costly else batch.CHEAP, states.shape[1]
    )


def _control(controller: Controller, state: Array) -> Array:
    if jax.tree.leaves(controller.init(state)):
        raise ChaosError(
            "This controller has memory, so u is no function of the state alone: "
            "use its `init` and `step`, or cx.simulate."
        )
    return lanes.call(lambda s: controller.step(controller.init(s), s)[1], state)


class Wrapper(Controller):
    """Adds behaviour to the controller `inner`, whose attributes can be read from here."""

    inner: Controller

    @property  # type: ignore[misc]
    def goal(self) -> Orbit:  # type: ignore[override]
        return self.inner.goal

    @property  # type: ignore[misc]
    def actuator(self) -> Actuator:  # type: ignore[override]
        return self.inner.actuator

    @property
    def costly(self) -> bool:
        return self.inner.costly

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in self.__dataclass_fields__:
            raise AttributeError(name)
        return getattr(self.inner, name)


class Feedback(Controller):
    """The memoryless controller `u = function(state)`, clipped to the actuator's bound."""

    function: Callable[[Array], Array]
    goal: Orbit
    actuator: Actuator

    def __init__(self, function: Callable, goal: Goal, actuator: Actuator | None = None) -> None:
        require_type("function", function, Callable, "a function from a state to u")
        self.function = function
        self.goal = as_goal(goal)
        self.actuator = as_actuator(actuator, self.goal.dimension)

    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        return None, self.actuator.clip(jnp.asarray(self.function(observation)))

    def __repr__(self) -> str:
        return f"Feedback({describe(self.function, None)}, {self.actuator!r})"


class NoControl(Controller):
    """u = 0: the null baseline, which shows how often the goal is met by chance."""

    goal: Orbit
    actuator: Actuator

    def __init__(self, goal: Goal, actuator: Actuator | None = None) -> None:
        self.goal = as_goal(goal)
        self.actuator = as_actuator(actuator, self.goal.dimension)

    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        return None, jnp.zeros(self.actuator.size(len(observation)), observation.dtype)

    def __repr__(self) -> str:
        return f"NoControl({self.actuator!r})"


class _Foreign(Controller):
    """A user's controller that has the interface without subclassing it."""

    goal: Orbit
    actuator: Actuator
    methods: Any

    def init(self, observation: Array) -> Any:
        return self.methods[0](observation)

    def step(self, memory: Any, observation: Array) -> tuple[Any, Array]:
        return self.methods[1](memory, observation)


def as_controller(controller: Any, name: str = "controller") -> Controller:
    """A `Controller` whose goal is an `Orbit`, from anything with the four parts of one."""
    if not all(hasattr(controller, part) for part in ("goal", "actuator", "init", "step")):
        raise ChaosError(
            f"`{name}` needs `goal`, `actuator`, `init` and `step`, but is of type "
            f"{type(controller).__name__}. Wrap a plain function in cx.Feedback; for no control "
            "at all, pass cx.NoControl(goal)."
        )
    if isinstance(controller, Controller) and isinstance(controller.goal, Orbit):
        return controller
    methods = controller.init, controller.step
    if not isinstance(controller, eqx.Module):
        # A plain object can change unseen, so no compiled code may be reused for it.
        methods = (lambda s: controller.init(s)), (lambda m, s: controller.step(m, s))
    goal = as_goal(controller.goal)
    return _Foreign(goal, as_actuator(controller.actuator, goal.dimension), methods)
