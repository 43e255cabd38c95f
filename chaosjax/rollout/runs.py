"""Whole runs of the closed loop: free until the switch-on, and then under control."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import PyTree

from ..core import batch, lanes
from ..core.digest import Digest, of_program
from ..core.jaxprs import trace
from ..core.precision import cast
from ..core.stages import Staged
from ..core.stamps import analysed, partition
from ..core.types import Numbers
from ..systems.actuators import Force
from ..systems.system import System
from .floats import faithfully
from .loop import FREE, Loop, Plant
from .result import Result
from .tally import Tally

# Gives one trajectory its own loop, from the shared one and that trajectory's values.
Variation = Callable[[Loop, PyTree], Loop]


def roll_out(
    loop: Loop,
    starts: Numbers,
    numbers: Numbers,
    dtype: DTypeLike,
    vary: Variation | None = None,
    values: PyTree = (),
) -> Result:
    """The results from `(n, d)` starts, whose `numbers` seed their noise."""
    costly = loop.record or loop.controller.costly or loop.system.continuous
    width, dimension = batch.COSTLY if costly else batch.CHEAP, starts.shape[1]

    def compute(system: System, dtype: DTypeLike) -> Result:
        shared = cast(dataclasses.replace(loop, system=system), dtype), vary
        items = cast((starts, numbers, values), dtype)
        if loop.record or loop.transformed:
            return batch.over_batch(_scanned, shared, items, width, dimension)
        total = int(loop.steps) + int(loop.switch_on or 0)
        return batch.over_batch_staged(_IN_STAGES, total, shared, items, width, dimension)

    return faithfully(compute, loop.system, dimension, dtype)


def program_digest(loop: Loop, dimension: int, vary: Variation, values: PyTree) -> Digest:
    """Of the program that `roll_out` runs, for any values of the loop's arrays."""
    values = jax.tree.map(lambda x: x[0], values)
    return analysed(_digest, np.int32(0), loop, vary, np.zeros(dimension), np.uint32(0), values)


def _digest(*arguments: PyTree) -> Digest:
    arrays, static = partition(arguments, watched=False)
    return of_program(trace(lambda arrays: _IN_STAGES.whole(*static.combined(arrays)), arrays)[0])


class _Carry(NamedTuple):
    plant: Plant
    memory: PyTree
    tally: Tally


class _Run:
    """One trajectory. A step returns its carry, and the state and the control to record."""

    def __init__(
        self, loop: Loop, vary: Variation | None, start: Array, number: Array, values: PyTree
    ) -> None:
        self.loop = loop if vary is None else vary(loop, values)
        self.start, self.lane = start, self.loop.lane(start, number)
        self.first = jnp.int32(0 if loop.switch_on is None else loop.switch_on)
        self.size = loop.controller.actuator.size(len(start))
        self.sustained = isinstance(loop.controller.actuator, Force)

    def free_step(self, index: Array, plant: Plant) -> tuple[Plant, tuple]:
        _, following, u, _ = self.loop.step(plant, FREE, self.lane, index)
        return following, (following.shown(), u)

    def switched_on(self, plant: Plant) -> _Carry:
        loop = self.loop
        tally = Tally.begin(loop.criterion.goal, loop.system.continuous, self.start.dtype)
        return _Carry(plant, loop.remember(plant, self.lane, self.first), tally)

    def controlled_step(self, step: Array, carry: _Carry) -> tuple[_Carry, tuple]:
        memory, plant, u, elapsed = self.loop.step(*carry[:2], self.lane, self.first + step)
        tally = self._judged(carry, step).paid(u, elapsed, self.sustained)
        return _Carry(plant, memory, tally), (plant.shown(), u)

    def result(self, carry: _Carry, **record: Array) -> Result:
        plant, steps, dwell = carry.plant, jnp.int32(self.loop.steps), self.loop.criterion.dwell
        measures = self._judged(carry, steps).measures(steps, dwell, self.size, self.sustained)
        inaccurate = jnp.bool_(False) if plant.inaccurate is None else plant.inaccurate
        measures |= record | {"escaped": plant.escaped, "inaccurate": inaccurate & ~plant.escaped}
        return Result.of(measures | {"final": plant.shown()})

    def _judged(self, carry: _Carry, step: Array) -> Tally:
        state = self.loop.judged(carry.plant)
        state = lax.stop_gradient(state) if self.loop.transformed else state
        state = jnp.where(carry.plant.escaped, jnp.nan, state)
        return carry.tally.saw(state, step, self.loop.criterion)


def _scanned(*arguments: PyTree) -> Result:
    """All the steps in loops of a fixed length, which records and reverse mode need."""
    run = _Run(*arguments)
    loop = run.loop
    histories = [(run.start[None], jnp.zeros((0, run.size), run.start.dtype))]

    def scan(step: Callable, init: PyTree, count: int) -> PyTree:
        body = step if loop.record else lambda index, carry: (step(index, carry)[0], None)
        carry, history = lanes.scan(body, init, count, checkpoint=loop.transformed)
        histories.append(history)
        return carry

    plant = loop.begin(run.start)
    if loop.switch_on is not None:
        plant = scan(run.free_step, plant, int(loop.switch_on))
    carry = scan(run.controlled_step, run.switched_on(plant), int(loop.steps))
    if not loop.record:
        return run.result(carry)
    states, controls = map(jnp.concatenate, zip(*histories, strict=True))
    return run.result(carry, states=states, controls=controls)


def _begin(*arguments: PyTree) -> _Carry:
    run = _Run(*arguments)
    return run.switched_on(run.loop.begin(run.start))


def _advance(*arguments: PyTree) -> _Carry:
    run, (carry, first, last) = _Run(*arguments[:-3]), arguments[-3:]
    if run.loop.switch_on is not None:
        free = jnp.minimum(last, run.first)
        plant = lanes.repeat(lambda i, plant: run.free_step(i, plant)[0], carry.plant, free, first)
        # Until the switch-on, the controller and the tally begin afresh.
        pair = run.switched_on(plant), carry
        carry = jax.tree.map(lambda new, old: jnp.where(first < run.first, new, old), *pair)
        first, last = jnp.maximum(first - run.first, 0), last - run.first
    return lanes.repeat(lambda i, carry: run.controlled_step(i, carry)[0], carry, last, first)


def _finish(*arguments: PyTree) -> Result:
    return _Run(*arguments[:-1]).result(arguments[-1])


_IN_STAGES = Staged(_begin, _advance, _finish)
