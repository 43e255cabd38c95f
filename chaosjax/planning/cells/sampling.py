"""Where the planner needs samples, how many controls, and in what unit of length."""

import jax
import numpy as np
from jaxtyping import Float
from numpy.random import Generator

from ...core import batch
from ...core.types import Controls, Levels, State, States
from ...goals.goal import Goal
from ...goals.orbit import Orbit
from ...regression.regressor import scale_of
from ...systems.system import System, advance_batch
from .task import Draws, Task

# The unit of length is a median over this many states, of an effect after this many moves. By then
# a displacement has turned into the unstable direction, and is still small.
_MEASURED, _MEASURED_MOVES = 2048, 4
# The states that stand for a goal that has no points of its own.
_ANCHORS = 16


def samples_per_decision(system: System, states: States) -> int:
    """The samples in which a state turns by about half a radian, which one decision can span."""
    motion = system.space.difference(advance_batch(system, states).state, states)
    turn = np.median(
        motion.std(axis=0) / np.maximum(system.space.centred(states).std(axis=0), 1e-300)
    )
    return int(max(0.5 / max(turn, 1e-3), 1))


def anchors(goal: Goal, states: States, tol: Levels) -> States:
    """An orbit's points. For another goal, its states that lie nearest to the attractor."""
    if isinstance(goal, Orbit):
        return np.asarray(goal.points)
    jax.eval_shape(goal.contains, states[0], tol)  # It checks the shape of an offset.
    offsets = batch.over_batch(_offset, (goal, tol), (states,), batch.CHEAP, goal.dimension)
    nearest = np.argsort(np.abs(offsets / tol).max(axis=1), kind="stable")[:_ANCHORS]
    return states[nearest] - offsets[nearest]


def _offset(goal: Goal, tol: Levels, state: State) -> State:
    return goal.offset(state, tol)


def wander(
    task: Task, starts: States, moves: int, rng: Generator
) -> tuple[Float[np.ndarray, "moves n d"], bool]:
    """The states that random controls lead to, and whether any was lost, and so began again."""
    states, path, any_lost = starts, [], False
    for _ in range(moves):
        u = task.controls[rng.integers(len(task.controls), size=len(states))]
        move = task.move(states, u, task.draws(len(states), rng))
        states = np.where(move.lost[:, None], starts, move.state)
        any_lost |= bool(move.lost.any())
        path.append(states)
    return np.array(path), any_lost


def enough_controls(task: Task) -> int:
    """How many controls it takes for one or two of them to hit the hold's region from the goal.

    That is from 9 to 33, since the time of a plan grows in proportion.
    """
    fine = task.with_controls(257).controls
    states = np.resize(task.anchors, (len(fine), task.goal.dimension))
    hits = task.move(states, fine, Draws.none(len(fine))).arrived
    least = max(8, 2 ** min(fine.shape[1] + 1, 5))
    return 1 + least * int(np.clip(1.6 / max(hits.mean(), 1e-3) / least, 1, 32 / least))


def unit_of_length(task: Task, cloud: States, rng: Generator) -> Levels:
    """The displacement of each component that changes the future as much as the largest control.

    The planner measures in these, so the user's units do not matter.
    """
    states, scale = (
        cloud[rng.integers(len(cloud), size=_MEASURED)],
        scale_of(task.space.centred(cloud)),
    )
    rest = np.zeros((_MEASURED, task.controls.shape[1]))

    def future(states: States, u: Controls) -> States:
        for move in range(_MEASURED_MOVES):
            states = task.move(states, rest if move else rest + u, Draws.none(_MEASURED)).state
        return states

    free = future(states, rest)

    def effect(states: States, u: Controls) -> float:
        change = task.space.difference(future(states, u), free) / scale
        return np.median(np.abs(change).max(axis=1)).item()

    # Both probes are small, so that their effects are linear.
    pushes, small = np.diag(np.abs(task.controls).max(axis=0)), 1e-4
    push = sum(effect(states, u / 100) for u in pushes) * 100
    shifts = np.array([effect(states + shift, rest) for shift in np.diag(small * scale)]) / small
    return scale * np.clip(push / (shifts + 1e-30), 1e-12, 1)
