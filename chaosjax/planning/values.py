"""Value iteration: the least expected steps to go from each cell, and the control that gives it.

A cell's samples stand for all of its states. So the cells form a Markov decision process, in which
a control that works for only part of a cell is rated for that.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.random import Generator

from ..core import batch, lanes
from ..regression.cells import Cells
from .task import Move, Task

# The steps to go of a state that is lost. Beside it, any wait is short.
LOST = 1e6
_SWEEPS, _FOLLOW_UPS = 60, 8
_DOUBT, _MOST_DOUBT = 2.5, 3.0


class Plan(NamedTuple):
    """For each cell, the number of its control and its expected steps to go."""

    cells: Cells
    controls: np.ndarray
    choices: np.ndarray
    steps: np.ndarray
    coarseness: float  # The median cell's size, as a share of a control's reach.


def solve(task: Task, samples: np.ndarray, reach: np.ndarray, count: int, rng: Generator) -> Plan:
    """The best plan on `count` cells around the samples.

    `reach` is the displacement of each component that matters as much as the largest control.
    """
    cells, order = Cells.around(samples, reach, count)
    grouped = samples[order.reshape(count, -1).T]
    samples, centres = grouped.reshape(len(order), -1), jax.device_put(grouped.mean(axis=0))
    targets = np.empty((len(task.controls), len(grouped), count), np.int32)
    costs, doubts = np.empty((2, len(task.controls), count), np.float32)
    for number, move in _moves(task, samples, rng):
        shared, size = (cells, centres, reach), len(reach)
        target, doubt = batch.over_batch(_landing, shared, (move.state,), batch.CHEAP, size)
        target = np.where(move.arrived, count, np.where(move.lost, count + 1, target))
        targets[number] = target.reshape(-1, count)
        costs[number] = move.cost.reshape(-1, count).mean(axis=0)
        doubts[number] = (doubt * ~move.arrived).reshape(-1, count).mean(axis=0) * task.stride
    choices, steps = batch.run(_iterated, jax.device_put(targets), costs, doubts)
    coarseness = np.median(np.sum(np.ptp(grouped, axis=0) / reach, axis=1))
    return Plan(cells, task.controls, np.asarray(choices), np.asarray(steps), coarseness)


def _moves(task: Task, samples: np.ndarray, rng: Generator) -> Iterator[tuple[int, Move]]:
    """Each control's number, and where it takes the samples."""
    # Every control meets the same luck, so that chance does not choose between them.
    luck = task.luck(len(samples), rng)
    hasty, risky = task.looking(0), np.zeros(len(samples), bool)
    for number, u in reversed(list(enumerate(task.controls))):
        each = np.broadcast_to(u, (len(samples), len(u)))
        if np.all(np.abs(u) == np.abs(task.controls[-1])):
            move = task.move(samples, each, luck)
            risky |= move.lost
        else:
            # Only where one of the largest controls is unsafe does a smaller need the lookout.
            move = hasty.move(samples, each, luck)
            if task.lookout and risky.any():
                lost = move.lost.copy()
                lost[risky] = task.move(
                    samples[risky], each[risky], tuple(x[risky] for x in luck)
                ).lost
                move = move._replace(lost=lost)
        yield number, move


def _landing(cells: Cells, centres: Array, reach: Array, state: Array) -> tuple[Array, Array]:
    """The state's cell, and a charge for lying far from that cell's samples.

    Without it, the search for the best control would seek out the places where a cell's value does
    not apply.
    """
    cell = cells(state)
    distance = jnp.sum(jnp.abs(state - lanes.take(centres, cell)) / reach)
    return cell, jnp.minimum(_DOUBT * distance**2, _MOST_DOUBT).astype(np.float32)


def _iterated(targets: Array, costs: Array, doubts: Array) -> tuple[Array, Array]:
    """Modified policy iteration, on `(k, samples a cell, cells)` targets, upwards from zero."""
    count = costs.shape[1]
    ends = jnp.array([0, LOST], np.float32)
    charged = costs + doubts

    def backed_up(steps: Array, targets: Array, costs: Array) -> Array:
        steps = jnp.concatenate([steps, ends])
        return costs + sum(lanes.take(steps, row) for row in targets) / len(targets)

    def best(steps: Array) -> tuple[Array, Array]:
        def compare(number: Array, best: tuple) -> tuple:
            trial = backed_up(steps, targets[number], charged[number])
            # Controls come smallest first, and a larger one must gain something.
            better = trial < best[1] - 1e-3
            return jnp.where(better, number, best[0]), jnp.where(better, trial, best[1])

        init = jnp.zeros(count, np.int32), jnp.full(count, jnp.inf, np.float32)
        return lax.fori_loop(jnp.int32(0), jnp.int32(len(costs)), compare, init)

    def followed(choices: Array, costs: Array, steps: Array, times: Any) -> Array:
        chosen = jnp.take_along_axis(targets, choices[None, None], 0)[0]
        paid = jnp.take_along_axis(costs, choices[None], 0)[0]
        return lax.fori_loop(0, times, lambda _, steps: backed_up(steps, chosen, paid), steps)

    def sweep(carry: tuple) -> tuple:
        _, before, _, sweeps = carry
        choices, steps = best(before)
        change = jnp.mean(jnp.minimum(jnp.abs(steps - before), 1))
        return choices, followed(choices, charged, steps, _FOLLOW_UPS), change, sweeps + 1

    zeros = jnp.zeros(count, np.float32)
    init = zeros.astype(np.int32), zeros, jnp.float32(1), 0
    choices, _, _, sweeps = lax.while_loop(lambda c: (c[2] > 2e-3) & (c[3] < _SWEEPS), sweep, init)
    return choices, followed(choices, costs, zeros, sweeps * (_FOLLOW_UPS + 1))
