"""Value iteration: the least expected cost to go from each cell, and the control that gives it.

A cell's samples stand for all of its states. So the cells form a Markov decision process, in which
a control that works for only part of a cell is rated for that.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from numpy.random import Generator

from ...core import batch, lanes
from ...core.types import Controls, Index, Levels, State, States
from ...regression.cells import Cells
from .task import Move, Task

# The cost to go of a state that is lost. Beside it, any wait is short.
LOST = 1e6
# Each sweep chooses the controls anew, and is followed by some cheap steps with those kept. So a
# value can look 540 moves ahead.
_SWEEPS, _FOLLOW_UPS = 60, 8
# The extrapolation penalty, in steps: for a landing one unit of length from the middle of its cell,
# and at most. Beyond the cap, a detour of a few steps is always safer anyway.
_PENALTY, _MOST_PENALTY = 2.5, 3.0


class Solution(NamedTuple):
    """For each cell, the number of its control and its expected steps to go."""

    cells: Cells
    controls: Controls
    choices: Int[np.ndarray, " cells"]
    steps: Float[np.ndarray, " cells"]
    coarseness: float  # The median cell's size, in units of length.

    def control_at(self, states: States) -> Controls:
        return self.controls[self.choices[self.cells.locate(states)]]


def solve(task: Task, samples: States, unit: Levels, count: int, rng: Generator) -> Solution:
    """The best controls on `count` cells around the samples, with `unit` as the unit of length."""
    cells, order = Cells.around(samples, unit, count)
    grouped = samples[order.reshape(count, -1).T]
    samples, centres = grouped.reshape(len(order), -1), jax.device_put(grouped.mean(axis=0))
    targets = np.empty((len(task.controls), len(grouped), count), np.int32)
    costs, times = np.empty((2, len(task.controls), count), np.float32)
    for number, move in _moves(task, samples, rng):
        shared = cells, centres, unit
        target, penalty = batch.over_batch(_landing, shared, (move.state,), batch.CHEAP, len(unit))
        target = np.where(move.arrived, count, np.where(move.lost, count + 1, target))
        targets[number] = target.reshape(-1, count)
        cost = move.cost + penalty * ~move.arrived * np.float32(task.stride)
        costs[number], times[number] = (
            x.reshape(-1, count).mean(axis=0) for x in (cost, move.steps)
        )
    choices, steps = batch.run(_iterated, jax.device_put(targets), costs, times)
    coarseness = np.median(np.sum(np.ptp(grouped, axis=0) / unit, axis=1))
    return Solution(cells, task.controls, np.asarray(choices), np.asarray(steps), coarseness)


def _moves(task: Task, samples: States, rng: Generator) -> Iterator[tuple[int, Move]]:
    """Each control's number, and where it takes the samples."""
    # Every control meets the same random draws, so that chance does not choose between them.
    draws, extreme = task.draws(len(samples), rng), task.actuator.bounds.is_extreme(task.controls)
    unchecked, risky = task.with_horizon(0), np.zeros(len(samples), bool)
    for number in np.argsort(~extreme, kind="stable"):
        each = np.broadcast_to(task.controls[number], (len(samples), task.controls.shape[1]))
        if extreme[number]:
            move = task.move(samples, each, draws)
            risky |= move.lost
        else:
            # Only where an extreme control is unsafe does a smaller one need the safety horizon.
            move = unchecked.move(samples, each, draws)
            if task.horizon and risky.any():
                lost = move.lost.copy()
                lost[risky] = task.move(
                    *jax.tree.map(itemgetter(risky), (samples, each, draws))
                ).lost
                move = move._replace(lost=lost)
        yield number, move


def _landing(cells: Cells, centres: Array, unit: Levels, state: State) -> tuple[Array, Array]:
    """The state's cell, and the extrapolation penalty for lying far from that cell's samples.

    Without it, the search for the best control would seek out the places where a cell's value does
    not apply.
    """
    cell = cells(state)
    distance = jnp.sum(jnp.abs(state - lanes.take(centres, cell)) / unit)
    return cell, jnp.minimum(_PENALTY * distance**2, _MOST_PENALTY).astype(np.float32)


def _iterated(targets: Array, costs: Array, times: Array) -> tuple[Array, Array]:
    """Modified policy iteration, on `(k, samples a cell, cells)` targets, upwards from zero.

    It gives each cell's control, and the time that then remains.
    """
    count = costs.shape[1]
    ends = jnp.array([0, LOST], np.float32)

    def backed_up(steps: Array, targets: Array, costs: Array) -> Array:
        steps = jnp.concatenate([steps, ends])
        return costs + sum(lanes.take(steps, row) for row in targets) / len(targets)

    def best(steps: Array) -> tuple[Array, Array]:
        def compare(number: Array, best: tuple) -> tuple:
            trial = backed_up(steps, targets[number], costs[number])
            # Controls come smallest first, and a larger one must gain something.
            better = trial < best[1] - 1e-3
            return jnp.where(better, number, best[0]), jnp.where(better, trial, best[1])

        init = jnp.zeros(count, np.int32), jnp.full(count, jnp.inf, np.float32)
        return lax.fori_loop(jnp.int32(0), jnp.int32(len(costs)), compare, init)

    def followed(choices: Array, costs: Array, steps: Array, count: Index) -> Array:
        chosen = jnp.take_along_axis(targets, choices[None, None], 0)[0]
        paid = jnp.take_along_axis(costs, choices[None], 0)[0]
        return lax.fori_loop(0, count, lambda _, steps: backed_up(steps, chosen, paid), steps)

    def sweep(carry: tuple) -> tuple:
        _, before, _, sweeps = carry
        choices, steps = best(before)
        change = jnp.mean(jnp.minimum(jnp.abs(steps - before), 1))
        return choices, followed(choices, costs, steps, _FOLLOW_UPS), change, sweeps + 1

    zeros = jnp.zeros(count, np.float32)
    init = zeros.astype(np.int32), zeros, jnp.float32(1), 0
    # It ends once the values change by less than this many steps, on average.
    choices, _, _, sweeps = lax.while_loop(lambda c: (c[2] > 2e-3) & (c[3] < _SWEEPS), sweep, init)
    return choices, followed(choices, times, zeros, sweeps * (_FOLLOW_UPS + 1))
