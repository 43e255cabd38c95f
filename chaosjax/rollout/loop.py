"""The closed loop, for one trajectory. Every feature runs through it.

The sensor measures, the controller decides, the actuator acts, and the system evolves. The
controller, and so any estimator in it, then learns which control took effect.
"""

from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from ..core import lanes
from ..core.checks import ChaosError
from ..core.jaxprs import hoisted
from ..core.precision import cast
from ..core.stamps import Stamped, partition, stamp
from ..core.types import ArrayLike, Control, Flag, Index, Scalar, State
from ..goals.orbit import Orbit
from ..systems.system import DIVERGED, System, beyond_any_units
from .controller import Controller
from .feedback import NoControl
from .live import stamp_of
from .noise import Noise
from .sensor import Sensor
from .tally import Criterion


class Plant(NamedTuple):
    """Where a trajectory is, and what has gone wrong with it."""

    state: State
    escaped: Flag
    inaccurate: Flag | None

    def shown(self) -> Array:
        return jnp.where(self.escaped, jnp.nan, self.state)


class Lane(NamedTuple):
    """What is constant along one trajectory."""

    number: Array
    limit: State  # A state with a component beyond it has escaped.
    placeholder: State  # Stands in for an escaped state, which then stays finite and costs little.


class Step(NamedTuple):
    """The memory and the plant after a step, the u that took effect, and the time that it took."""

    memory: PyTree
    plant: Plant
    u: Control
    elapsed: Scalar | None


# In place of a memory, for a step with no control.
FREE = "free"


class Loop(eqx.Module):
    """What the trajectories of one `simulate` call share."""

    system: System
    controller: Controller
    criterion: Criterion
    sensor: Sensor
    process_noise: Noise | None
    # Counts that are arrays can change without compiling; records and gradients need integers.
    switch_on: Index | None
    steps: Index
    record: bool
    transformed: bool  # Whether it runs under `jit`, `vmap` or `grad`, and may be differentiated.
    stamp: Stamped  # Of all the user's code in the fields above.

    def observation(self, state: State, lane: Lane, index: Array) -> Array:
        return self.sensor(state, lane.number, index)

    def lane(self, start: State, number: Array) -> Lane:
        goal, tol, _ = self.criterion
        on_states = goal.dimension == len(start)
        placeholder = goal.points[0] if on_states and isinstance(goal, Orbit) else start
        own = lanes.larger(jnp.abs(start), jnp.abs(placeholder))
        # Where nothing shows a component's units, it gets the widest margin.
        limit = DIVERGED * lanes.larger(lanes.larger(own, tol if on_states else own.max()), 1.0)
        limit = lanes.stored(jnp.where(own > 0, limit, beyond_any_units(own)))
        return Lane(number, *lax.stop_gradient((limit, placeholder)))

    def begin(self, start: State) -> Plant:
        return Plant(start, jnp.bool_(False), jnp.bool_(False) if self.system.continuous else None)

    def remember(self, plant: Plant, lane: Lane, index: Array) -> PyTree:
        """The controller's first memory, in the rollout's precision."""
        return _as_memory(
            self.controller.init(self.observation(plant.state, lane, index)), plant.state
        )

    def judged(self, plant: Plant) -> Array:
        """What is compared with the goal."""
        on_states = self.criterion.goal.dimension == len(plant.state)
        return plant.state if on_states else self.sensor.measure(plant.state)

    def step(self, plant: Plant, memory: PyTree, lane: Lane, index: Array) -> Step:
        """Observe, act, evolve. With `memory` as `FREE`, there is no control."""
        if self.transformed:
            # A step that ends in NaN is not taken, since even a zero times its derivative is NaN.
            def escapes(state: State) -> Array:
                return self._step(plant._replace(state=state), memory, lane, index).plant.escaped

            will_escape = _foreseen(hoisted(escapes, plant.state), plant.state) > 0
            state = jnp.where(will_escape, lane.placeholder, plant.state)
            plant = plant._replace(state=state, escaped=plant.escaped | will_escape)
        return self._step(plant, memory, lane, index)

    def _step(self, plant: Plant, memory: PyTree, lane: Lane, index: Array) -> Step:
        size = self.controller.actuator.size(len(plant.state))
        if memory is FREE or type(self.controller) is NoControl:
            return Step(None, *self._evolve(plant, jnp.zeros(size, plant.state.dtype), lane, index))
        following, u = self.controller.step(memory, self.observation(plant.state, lane, index))
        plant, u, elapsed = self._evolve(plant, _as_control(u, size, plant.state), lane, index)
        return Step(_like(self.controller.applied(following, u), memory), plant, u, elapsed)

    def _evolve(
        self, plant: Plant, u: Control, lane: Lane, index: Array
    ) -> tuple[Plant, Array, Array | None]:
        actuator = self.controller.actuator
        sample, u = actuator.apply(self.system, plant.state, lanes.stored(actuator.clip(u)), index)
        state = sample.state
        if self.process_noise is not None:
            state = self.system.space.displaced(state, self.process_noise(lane.number, index))

        escaped = plant.escaped | ~jnp.all(jnp.abs(state) < lane.limit)
        inaccurate = None if sample.inaccurate is None else plant.inaccurate | sample.inaccurate  # type: ignore[operator]
        following = Plant(jnp.where(escaped, lane.placeholder, state), escaped, inaccurate)
        return following, jnp.where(escaped, 0, u), sample.elapsed


@eqx.filter_custom_jvp
def _foreseen(escapes: Callable, state: State) -> Array:
    """Whether the coming step escapes, which is worked out only under differentiation."""
    return jnp.where(state[0] < state[0], 1.0, 0.0)


@_foreseen.def_jvp
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    escapes = lanes.call(*primals)
    return lax.stop_gradient(jnp.where(escapes, 1.0, 0.0)), jnp.zeros(())


def stamp_of_loop(
    system: System,
    controller: Controller,
    criterion: Criterion,
    sensor: Sensor,
    dimension: int,
    observed: int,
) -> Stamped:
    """The stamp for a `Loop` of these, on states and observations of these lengths."""
    seen = stamp(Sensor.measure, Sensor(sensor.function, None), np.zeros(dimension))
    judged = stamp(_first_judgement, criterion, np.zeros(criterion.goal.dimension))
    return Stamped(Loop.step, (partition(system)[1], stamp_of(controller, observed), seen, judged))


def _first_judgement(criterion: Criterion, state: State) -> PyTree:
    goal, tol, _ = criterion
    return goal.follow(state, goal.first_phase(state.dtype), tol), goal.offset(state, tol)


def _as_control(u: ArrayLike, size: int, state: State) -> Array:
    u = jnp.asarray(u, state.dtype)
    if u.size != size:
        raise ChaosError(
            f"The controller returned u of shape {u.shape}, but its actuator takes ({size},)."
        )
    return u.reshape(size)


def _as_memory(memory: PyTree, state: State) -> PyTree:
    """Arrays in the rollout's precision, from whatever numbers a controller begins with."""
    leaves = jax.tree.map(jnp.asarray, memory)
    return cast(leaves, state.dtype)


def _like(memory: PyTree, before: PyTree) -> PyTree:
    """The memory in the types that it had before, which a compiled loop needs."""
    old, new = (
        jax.tree.map(lambda x: f"{jnp.asarray(x).dtype.kind}{jnp.shape(x)}", m)
        for m in (before, memory)
    )
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise ChaosError(
            "A controller's memory must keep its structure, shapes and kinds of number, "
            f"but `init` gave {old} and `step` gave {new}."
        )
    return jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), memory, before)
