"""The closed loop, for one trajectory: observe, act, evolve. Every feature runs through it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array, lax

from ..core import lanes
from ..core.checks import ChaosError
from ..core.reverse import hoisted
from ..systems.actuators import Force
from ..systems.system import DIVERGED, System
from .controller import Controller
from .noise import Noise, displaced
from .result import Result
from .tally import Criterion, Tally


class Plant(NamedTuple):
    """Where a trajectory is, and what has gone wrong with it."""

    state: Array
    escaped: Array
    inaccurate: Array | None

    def shown(self) -> Array:
        return jnp.where(self.escaped, jnp.nan, self.state)


class Lane(NamedTuple):
    """What is constant along one trajectory."""

    number: Array
    limit: Array  # A state beyond it has escaped.
    parking: Array  # Where an escaped state is kept, so that it stays finite and costs little.


class Step(NamedTuple):
    """The memory and the plant after a step, the u that took effect, and the time that it took."""

    memory: Any
    plant: Plant
    u: Array
    elapsed: Array | None


FREE = "free"


class Loop(eqx.Module):
    """What the trajectories of one `simulate` call share."""

    system: System
    controller: Controller
    criterion: Criterion
    observe: Callable[[Array], Array] | None
    observation_noise: Noise | None
    process_noise: Noise | None
    # Counts that are arrays can change without compiling; records and gradients need integers.
    switch_on: Any
    steps: Any
    record: bool
    transformed: bool  # Whether it runs under `jit`, `vmap` or `grad`, and may be differentiated.

    def measure(self, state: Array) -> Array:
        """The observation, before noise."""
        if self.observe is None:
            return state
        return jnp.ravel(jnp.asarray(self.observe(state), state.dtype))

    def observation(self, state: Array, lane: Lane, index: Array) -> Array:
        seen, noise = self.measure(state), self.observation_noise
        return seen if noise is None else seen + noise(lane.number, index)

    def lane(self, start: Array, number: Array) -> Lane:
        goal = self.criterion.goal
        parking = goal.points[0] if goal.dimension == len(start) else start
        reference = lanes.larger(lanes.norm(start), lanes.norm(parking))
        return Lane(number, *lax.stop_gradient((DIVERGED * lanes.larger(reference, 1.0), parking)))

    def begin(self, start: Array) -> Plant:
        return Plant(start, jnp.bool_(False), jnp.bool_(False) if self.system.continuous else None)

    def remember(self, plant: Plant, lane: Lane, index: Array) -> Any:
        """The controller's first memory, in the rollout's precision."""
        return _as_memory(
            self.controller.init(self.observation(plant.state, lane, index)), plant.state
        )

    def judged(self, plant: Plant) -> Array:
        """What is compared with the goal."""
        on_states = self.criterion.goal.dimension == len(plant.state)
        return plant.state if on_states else self.measure(plant.state)

    def step(self, plant: Plant, memory: Any, lane: Lane, index: Array) -> Step:
        """Observe, act, evolve. With `memory` as `FREE`, there is no control."""
        if self.transformed:
            # A step that ends in NaN is not taken, since even a zero times its derivative is NaN.
            def escapes(state: Array) -> Array:
                return self._step(plant._replace(state=state), memory, lane, index).plant.escaped

            doomed = _foreseen(hoisted(escapes, plant.state), plant.state) > 0
            state = jnp.where(doomed, lane.parking, plant.state)
            plant = plant._replace(state=state, escaped=plant.escaped | doomed)
        return self._step(plant, memory, lane, index)

    def _step(self, plant: Plant, memory: Any, lane: Lane, index: Array) -> Step:
        size = self.controller.actuator.size(len(plant.state))
        if memory is FREE:
            return Step(None, *self._evolve(plant, jnp.zeros(size, plant.state.dtype), lane, index))
        following, u = self.controller.step(memory, self.observation(plant.state, lane, index))
        u = _as_control(u, size, plant.state)
        return Step(_like(following, memory), *self._evolve(plant, u, lane, index))

    def _evolve(
        self, plant: Plant, u: Array, lane: Lane, index: Array
    ) -> tuple[Plant, Array, Array | None]:
        actuator = self.controller.actuator
        sample, u = actuator.apply(self.system, plant.state, lanes.stored(actuator.clip(u)), index)
        state = sample.state
        if self.process_noise is not None:
            state = displaced(state, self.process_noise(lane.number, index), self.system.domain)

        escaped = plant.escaped | ~jnp.all(jnp.abs(state) < lane.limit)
        inaccurate = None if sample.inaccurate is None else plant.inaccurate | sample.inaccurate  # type: ignore[operator]
        following = Plant(jnp.where(escaped, lane.parking, state), escaped, inaccurate)
        return following, jnp.where(escaped, 0, u), sample.elapsed


@eqx.filter_custom_jvp
def _foreseen(escapes: Callable, state: Array) -> Array:
    """Whether the coming step escapes, which is worked out only under differentiation."""
    return jnp.where(state[0] < state[0], 1.0, 0.0)


@_foreseen.def_jvp
def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    escapes = lanes.call(*primals)
    return lax.stop_gradient(jnp.where(escapes, 1.0, 0.0)), jnp.zeros(())


def roll_out(loop: Loop, start: Array, number: Array) -> Result:
    """Run free until the switch-on, then under control."""
    criterion, lane = loop.criterion, loop.lane(start, number)
    size = loop.controller.actuator.size(len(start))
    sustained = isinstance(loop.controller.actuator, Force)
    first = jnp.int32(0 if loop.switch_on is None else loop.switch_on)

    def judge(tally: Tally, plant: Plant, step: Array) -> Tally:
        state = lax.stop_gradient(loop.judged(plant)) if loop.transformed else loop.judged(plant)
        return tally.saw(jnp.where(plant.escaped, jnp.nan, state), step, criterion)

    def free_step(index: Array, plant: Plant) -> tuple[Plant, Any]:
        _, following, u, _ = loop.step(plant, FREE, lane, index)
        return following, (following.shown(), u)

    def controlled_step(step: Array, carry: tuple) -> tuple[tuple, Any]:
        plant, memory, tally = carry
        memory, following, u, elapsed = loop.step(plant, memory, lane, first + step)
        tally = judge(tally, plant, step).paid(u, elapsed, sustained)
        return (following, memory, tally), (following.shown(), u)

    def run(body: Callable, init: Any, count: Any) -> Any:
        if not (loop.record or loop.transformed):
            return lanes.repeat(lambda index, carry: body(index, carry)[0], init, count)
        kept = body if loop.record else lambda index, carry: (body(index, carry)[0], None)
        carry, history = lanes.scan(kept, init, count, checkpoint=loop.transformed)
        histories.append(history)
        return carry

    histories = [(start[None], jnp.zeros((0, size), start.dtype))]
    plant = loop.begin(start)
    if loop.switch_on is not None:
        plant = run(free_step, plant, loop.switch_on)
    tally = Tally.begin(criterion.goal, loop.system.continuous, start.dtype)
    init = plant, loop.remember(plant, lane, first), tally
    plant, _, tally = run(controlled_step, init, loop.steps)

    steps = jnp.int32(loop.steps)
    measures = judge(tally, plant, steps).measures(steps, criterion.dwell, size, sustained)
    if loop.record:
        measures["states"], measures["controls"] = map(
            jnp.concatenate, zip(*histories, strict=True)
        )
    inaccurate = jnp.bool_(False) if plant.inaccurate is None else plant.inaccurate & ~plant.escaped
    return Result(**measures, escaped=plant.escaped, inaccurate=inaccurate, final=plant.shown())


def _as_control(u: Any, size: int, state: Array) -> Array:
    u = jnp.asarray(u, state.dtype)
    if u.size != size:
        raise ChaosError(
            f"The controller returned u of shape {u.shape}, but its actuator takes ({size},)."
        )
    return u.reshape(size)


def _as_memory(memory: Any, state: Array) -> Any:
    """Arrays in the rollout's precision, from whatever numbers a controller begins with."""
    leaves = jax.tree.map(jnp.asarray, memory)
    return jax.tree.map(lambda x: x.astype(state.dtype if x.dtype.kind == "f" else x.dtype), leaves)


def _like(memory: Any, before: Any) -> Any:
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
