"""The controller interface."""

import abc
import dataclasses
import weakref
from collections.abc import Callable
from typing import Protocol, TypeAlias, runtime_checkable

import equinox as eqx
import jax
from jax import Array
from jaxtyping import Float, PyTree

from ..core import batch, lanes
from ..core.checks import ChaosError, as_states, identity_hash
from ..core.precision import cast
from ..core.types import ArrayLike, Control, Controls, Numbers, State, States
from ..goals.goal import Goal
from ..goals.orbit import GoalLike, as_goal
from ..systems.actuators import Actuator, as_actuator
from ..systems.system import System
from .live import call_live, stamped_call

# From the dotted path of an attribute to a natural change in its float arrays. With `None`, that is
# each array's own largest value.
Tunable: TypeAlias = dict[str, Numbers | float | None]


class Controller(eqx.Module):
    """Decides a control u from each observation, for an `actuator`, to reach a `goal`.

    To write one, subclass this, give it those two fields, and define `step` in JAX for one
    observation. Define `init` too if it needs memory.
    """

    goal: eqx.AbstractVar[Goal]
    actuator: eqx.AbstractVar[Actuator]

    __hash__ = identity_hash

    def init(self, observation: State) -> PyTree:
        """The memory to begin with.

        Args:
            observation: The first one, which `step` is then given too.

        Returns:
            Any pytree of arrays, or `None` for a memoryless controller.
        """
        return None

    @abc.abstractmethod
    def step(self, memory: PyTree, observation: State) -> tuple[PyTree, Control]:
        """Decide one control.

        Args:
            memory: From `init`, or from the step before.
            observation: One state, or one measurement.

        Returns:
            The new memory, in the same shapes, and u.
        """

    def applied(self, memory: PyTree, u: Control) -> PyTree:
        """Tell the controller what became of its last control. `simulate` does so at every step.

        Without this call, a controller assumes that its control took effect as it was given.

        Args:
            memory: From the last `step`.
            u: The control that took effect, after any bound or edge of the domain.

        Returns:
            The memory for the next `step`.
        """
        return memory

    def tunable(self) -> Tunable:
        """What `cx.tune` may change. By default, the float arrays in all other fields than the two.

        Returns:
            A dict from the dotted paths of attributes to the size of a natural change in each, or
            to `None` for each array's own largest value.
        """
        fields = (f.name for f in dataclasses.fields(self) if not f.metadata.get("static"))
        return dict.fromkeys(name for name in fields if name not in ("goal", "actuator"))

    @property
    def costly(self) -> bool:
        """Whether a step is dear, so that a batch is best split into narrow chunks."""
        return False

    def inside_hold(self, change: Callable[["Controller"], "Controller"]) -> "Controller":
        """Change the part that brings the state to the goal, and keep any hold around it."""
        return change(self)

    def __call__(self, state: ArrayLike) -> Float[Array, "*n m"]:
        """The control of a memoryless controller.

        Args:
            state: One state `(d,)`, or a batch `(n, d)`.

        Returns:
            u, of shape `(m,)` or `(n, m)`.

        Raises:
            ChaosError: If the controller has memory.
        """
        states, single = as_states("state", state, _dimension(self))
        if single and batch.is_eager():
            return call_live(_control, self, states[0])
        if single:
            return batch.run(*stamped_call(_control, self, states.shape[1]), cast(states[0]))
        return jax.device_put(controls(self, states))


_DIMENSIONS: dict[int, int] = {}


def _dimension(controller: Controller) -> int:
    """Its goal's. It is looked up once, since an experiment may be waiting for the call."""
    if (key := id(controller)) not in _DIMENSIONS:
        goal = controller.goal
        _DIMENSIONS[key] = (goal if isinstance(goal, Goal) else as_goal(goal)).dimension
        weakref.finalize(controller, _DIMENSIONS.pop, key, None)
    return _DIMENSIONS[key]


def controls(controller: Controller, states: States) -> Controls:
    """A memoryless controller's u at each state."""
    call, *shared = stamped_call(_control, controller, states.shape[1])
    width = batch.COSTLY if controller.costly else batch.CHEAP
    return batch.over_batch(call, tuple(shared), (cast(states),), width, states.shape[1])


def _control(controller: Controller, state: State) -> Control:
    if jax.tree.leaves(controller.init(state)):
        raise ChaosError(
            "This controller has memory, so u is no function of the state alone: "
            "use its `init` and `step`, or cx.simulate."
        )
    return lanes.call(lambda s: controller.step(controller.init(s), s)[1], state)


def within(name: str, tunable: Tunable) -> Tunable:
    """A part's tunable attributes, as seen from the object that holds it under this name."""
    return {f"{name}.{path}": scale for path, scale in tunable.items()}


class Wrapper(Controller):
    """Adds behaviour to the controller `inner`. What it does not define is left to that one."""

    inner: Controller

    @property  # type: ignore[misc]
    def goal(self) -> Goal:  # type: ignore[override]
        return self.inner.goal

    @property  # type: ignore[misc]
    def actuator(self) -> Actuator:  # type: ignore[override]
        return self.inner.actuator

    @property
    def costly(self) -> bool:
        return self.inner.costly

    def init(self, observation: State) -> PyTree:
        return self.inner.init(observation)

    def applied(self, memory: PyTree, u: Control) -> PyTree:
        return self.inner.applied(memory, u)

    def tunable(self) -> Tunable:
        return within("inner", self.inner.tunable())


@runtime_checkable
class ControllerLike(Protocol):
    """The four parts that will do for a controller."""

    @property
    def goal(self) -> GoalLike: ...
    @property
    def actuator(self) -> Actuator: ...
    def init(self, observation: State) -> PyTree: ...
    def step(self, memory: PyTree, observation: State) -> tuple[PyTree, Control]: ...


class _Foreign(Controller):
    """A user's controller that has the interface without subclassing it."""

    goal: Goal
    actuator: Actuator
    methods: tuple[Callable, Callable]

    def init(self, observation: State) -> PyTree:
        return self.methods[0](observation)

    def step(self, memory: PyTree, observation: State) -> tuple[PyTree, Control]:
        return self.methods[1](memory, observation)


def as_controller(controller: object, name: str = "controller") -> Controller:
    """A `Controller` whose goal is a `Goal`, from anything with the four parts of one."""
    if isinstance(controller, Controller) and isinstance(getattr(controller, "goal", None), Goal):
        return controller
    if not isinstance(controller, ControllerLike):
        raise ChaosError(
            f"`{name}` needs `goal`, `actuator`, `init` and `step`, but is of type "
            f"{type(controller).__name__}. Wrap a plain function in cx.Feedback; for no control "
            "at all, pass cx.NoControl(goal)."
        )
    goal = as_goal(controller.goal)
    return _Foreign(goal, as_actuator(controller.actuator), (controller.init, controller.step))


def connected(controller: Controller, system: System, sees_state: bool) -> Controller:
    """The controller, knowing the shapes of the system's knobs and, if it sees them, its angles.

    One that was made without the system, from a goal's bare points, does not know them.
    """
    actuator = as_actuator(controller.actuator, system=system)
    has_angles = sees_state and system.angles
    if actuator is controller.actuator and not has_angles:
        return controller

    def connect(part: object) -> object:
        if isinstance(part, Goal) and has_angles and part.dimension == controller.goal.dimension:
            return part.in_space(system.space)
        return actuator if part is controller.actuator else part

    return jax.tree.map(connect, controller, is_leaf=lambda x: isinstance(x, Goal | Actuator))
