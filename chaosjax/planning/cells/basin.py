"""The states from which a plan does not escape, as far as samples show.

The plan's own cells cover the attractor, and the outermost reach on without end. So they cannot
say this.
"""

import dataclasses

import jax
import numpy as np

from ...core.types import Box, States
from ...regression.cells import Cells
from .task import Draws, Task
from .values import Solution

# Enough for a map's basin to a few thousandths of its width. A flow's steps cost far more.
_PROBES, _PROBES_OF_FLOW = 2**17, 2**11
# As many as the safety horizon has.
_MOVES = 12


def surveyed(
    task: Task, solution: Solution, cloud: States
) -> tuple[Box, tuple[Cells, jax.Array] | None]:
    """A box, and if any state in it is lost, cells over it with a flag for the safe ones."""
    rng, (low, high) = np.random.default_rng(0), task.box
    low, high = (np.clip(edge, *task.space.edges(edge)) for edge in (low, high))
    task = dataclasses.replace(task, controls=solution.controls)
    count = _PROBES_OF_FLOW if task.system.continuous else _PROBES
    probes = rng.uniform(low, high, (count, len(low)))
    states, numbers, lost = probes, np.arange(count), np.zeros(count, bool)
    for _ in range(_MOVES):
        u = solution.control_at(states)
        move = task.move(states, u, task.draws(len(states), rng))
        lost[numbers[move.lost]] = True
        going = ~(move.lost | move.arrived)
        states, numbers = move.state[going], numbers[going]
        if not going.any():
            break
    if not lost.any():
        return (low, high), None
    # Half of the samples are on the attractor, so that the cells are small beside it.
    some = min(count, 2**14)
    samples = np.vstack([probes[:some], cloud[rng.integers(len(cloud), size=some)]])
    cells, _ = Cells.around(samples, high - low, some // 2)
    safe = np.ones(len(cells), bool)
    safe[cells.locate(probes[lost])] = False
    safe[cells.locate(cloud)] = True
    # A map's steps are cheap enough to go on to the attractor's rarely visited tips.
    rest = np.zeros((len(cloud), solution.controls.shape[1]))
    for _ in range(0 if task.system.continuous else 32):
        cloud = task.move(cloud, rest, Draws.none(len(cloud))).state
        safe[cells.locate(cloud)] = True
    return (low, high), (cells, jax.device_put(safe))
