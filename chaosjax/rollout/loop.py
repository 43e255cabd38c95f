"""The closed loop, for one trajectory: observe, act, evolve. Every feature runs through it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from ..core import lanes
from ..core.checks import ChaosError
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

    def measure(self, state: Array) -> Array:
        """The observation, before noise."""
        if self.observe is None:
            return state
        return jnp.ravel(jnp.asarray(self.observe(state), state.dtype))

    def observation(self, state: Array, lane: Lane, index: Array) -> Array:
        seen, noise = self.measure(state), self.observation_noise
        return seen if noise is None else seen + noise(lane.number, index)

    def evolve(
        self, plant: Plant, u: Array, lane: Lane, index: Array
    ) -> tuple[Plant, Array, Array | None]:
        """Act and evolve: the plant after it, the u that took effect, and the time it took."""
        actuator = self.controller.actuator
        sample, u = actuator.apply(self.system, plant.state, lanes.stored(actuator.clip(u)), index)
        state = sample.state
        if self.process_noise is not None:
            state = displaced(state, self.process_noise(lane.number, index), self.system.domain)

        escaped = plant.escaped | ~jnp.all(jnp.abs(state) < lane.limit)
        inaccurate = None if sample.inaccurate is None else plant.inaccurate | sample.inaccurate  # type: ignore[operator]
        following = Plant(jnp.where(escaped, lane.parking, state), escaped, inaccurate)
        return following, jnp.where(escaped, 0, u), sample.elapsed


def roll_out(loop: Loop, start: Array, number: Array) -> Result:
    """Run free until the switch-on, then under control."""
    system, controller, criterion = loop.system, loop.controller, loop.criterion
    size = controller.actuator.size(len(start))
    sustained = isinstance(controller.actuator, Force)
    first = jnp.int32(0 if loop.switch_on is None else loop.switch_on)
    on_states = criterion.goal.dimension == len(start)
    parking = criterion.goal.points[0] if on_states else start
    reference = lanes.larger(lanes.norm(start), lanes.norm(parking))
    lane = Lane(number, DIVERGED * lanes.larger(reference, 1.0), parking)

    def judge(tally: Tally, plant: Plant, step: Array) -> Tally:
        state = plant.state if on_states else loop.measure(plant.state)
        return tally.saw(jnp.where(plant.escaped, jnp.nan, state), step, criterion)

    def free_step(index: Array, plant: Plant) -> tuple[Plant, Any]:
        following, u, _ = loop.evolve(plant, jnp.zeros(size, start.dtype), lane, index)
        return following, (following.shown(), u)

    def controlled_step(step: Array, carry: tuple) -> tuple[tuple, Any]:
        plant, memory, tally = carry
        index = first + step
        following_memory, u = controller.step(memory, loop.observation(plant.state, lane, index))
        following, u, elapsed = loop.evolve(plant, _as_control(u, size, start), lane, index)
        tally = judge(tally, plant, step).paid(u, elapsed, sustained)
        return (following, _like(following_memory, memory), tally), (following.shown(), u)

    def run(body: Callable, init: Any, count: Any) -> Any:
        if not loop.record:
            return lanes.repeat(lambda index, carry: body(index, carry)[0], init, count)
        carry, history = lanes.scan(body, init, count)
        histories.append(history)
        return carry

    histories = [(start[None], jnp.zeros((0, size), start.dtype))]
    plant = Plant(start, jnp.bool_(False), jnp.bool_(False) if system.continuous else None)
    if loop.switch_on is not None:
        plant = run(free_step, plant, loop.switch_on)
    memory = _as_memory(controller.init(loop.observation(plant.state, lane, first)), start)
    tally = Tally.begin(criterion.goal, system.continuous, start.dtype)
    plant, _, tally = run(controlled_step, (plant, memory, tally), loop.steps)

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
        jax.tree.map(lambda x: f"{jnp.result_type(x).kind}{jnp.shape(x)}", m)
        for m in (before, memory)
    )
    if jax.tree.flatten(old) != jax.tree.flatten(new):
        raise ChaosError(
            "A controller's memory must keep its structure, shapes and kinds of number, "
            f"but `init` gave {old} and `step` gave {new}."
        )
    return jax.tree.map(lambda x, y: jnp.asarray(x, y.dtype), memory, before)
