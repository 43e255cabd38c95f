"""The controller interface, and the two simplest controllers."""

import abc
import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import ChaosError, as_numbers, as_states, identity_hash, require_type
from ..core.precision import cast
from ..core.stamps import Stamped, partition, stamp, users_code
from ..core.watch import Watch, is_library
from ..systems.actuators import Actuator, as_actuator
from ..systems.orbit import Goal, Orbit, as_goal
from ..systems.system import System, describe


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
        goal = self.goal
        points = (goal if isinstance(goal, Orbit) else as_goal(goal)).points
        states, single = as_states("state", state, np.shape(points)[1])
        if single and batch.is_eager():
            return _call_live(_control, self, states[0])
        if single:
            return batch.run(*_stamped_call(_control, self, states.shape[1]), cast(states[0]))
        return jax.device_put(controls(self, states))


def stamp_of(part: Controller | System, dimension: int) -> Hashable:
    """What the user's code in a controller computes now, from an observation of this length."""
    if not users_code(part):
        return None
    if isinstance(part, System):
        return partition(part.stamped(part.dimension or dimension))[1]
    fields = list(vars(part).values())
    inner = [field for field in fields if isinstance(field, Controller | System)]
    rest = [field for field in fields if not isinstance(field, Controller | System)]
    if is_library(type(part)) and not users_code(rest):
        return tuple(stamp_of(field, dimension) for field in inner)
    return stamp(_first_step, part, np.zeros(dimension))


def _first_step(controller: Controller, observation: Array) -> tuple:
    memory = jax.tree.map(jnp.asarray, controller.init(observation))
    return memory, controller.step(memory, observation)


def _stamped_call(function: Callable, controller: Any, dimension: int) -> tuple:
    """A function and its first arguments, which call `function(controller, ...)` under a stamp."""
    return _call_stamped, Stamped(function, stamp_of(controller, dimension)), cast(controller)


def _call_stamped(function: Stamped, *arguments: Any) -> Any:
    return function(*arguments)


_LIVE: dict[tuple, tuple[Callable, Watch | None]] = {}


def _call_live(function: Callable, controller: Any, *arguments: Any) -> Any:
    """`function(controller, ..., observation)`, prepared once, since an experiment waits for it.

    There is no time to trace the user's code for each call, so what it reads is watched.
    """
    key = function, id(controller), jax.config.read("jax_enable_x64")
    call, watch = _LIVE.get(key, (None, None))
    if call is not None and (watch is None or watch.unchanged()):
        return call(*arguments)
    if call is None:
        weakref.finalize(controller, _LIVE.pop, key, None)
    call = batch.bind(*_stamped_call(function, controller, len(arguments[-1])))
    result = call(*arguments)
    # The controller's parts stand in for it, so that it can still be collected.
    own = not is_library(type(controller))
    code = [type(controller), *vars(controller).values()] if own else users_code(controller)
    _LIVE[key] = call, Watch(code) if code else None
    return result


def live(step: Callable) -> Any:
    """Compile a controller's `step` for calls from a plain Python loop."""

    @functools.wraps(step)
    def wrapped(self: Any, memory: Any, observation: Any) -> Any:
        if not batch.is_eager():
            return step(self, memory, jnp.atleast_1d(jnp.asarray(observation)))
        return _call_live(step, self, memory, np.atleast_1d(as_numbers("observation", observation)))

    return wrapped


def controls(controller: Controller, states: Any) -> Any:
    """A memoryless controller's u at each of `(n, d)` states."""
    call, *shared = _stamped_call(_control, controller, states.shape[1])
    width = batch.COSTLY if controller.costly else batch.CHEAP
    return batch.over_batch(call, tuple(shared), (cast(states),), width, states.shape[1])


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
        self.function, self.goal, self.actuator = function, as_goal(goal), as_actuator(actuator)

    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        return None, self.actuator.clip(jnp.asarray(self.function(observation)))

    def __repr__(self) -> str:
        return f"Feedback({describe(self.function, None)}, {self.actuator!r})"


class NoControl(Controller):
    """u = 0: the null baseline, which shows how often the goal is met by chance."""

    goal: Orbit
    actuator: Actuator

    def __init__(self, goal: Goal, actuator: Actuator | None = None) -> None:
        self.goal, self.actuator = as_goal(goal), as_actuator(actuator)

    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        return None, jnp.zeros(self.actuator.size_for(len(observation)), observation.dtype)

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
    goal = as_goal(controller.goal)
    return _Foreign(goal, as_actuator(controller.actuator), (controller.init, controller.step))
