"""The problem in the form that dynamic programming needs: one compiled move from any state."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int
from numpy.random import Generator

from ...control.laws import LocalLaw
from ...core import batch, lanes
from ...core.types import Box, Control, Controls, Flag, Levels, Numbers, State, States
from ...goals.goal import Goal
from ...systems.actuators import Actuator
from ...systems.space import Space
from ...systems.system import System
from ..cost import Cost

# The share of its cost that a step within `tol` has on the way to the hold. It may already be part
# of the capture, but if it were free the plan would have no reason to go on.
_ALMOST_FREE = 0.1


class Draws(NamedTuple):
    """What chance decides in n moves.

    Attributes:
        members: Which member of an uncertain model makes each.
        noise: If there is any: that of the observation before, of the process, and of the
            observation after.
    """

    members: Int[Numbers, " n"]
    noise: tuple[States, States, States] | None = None

    @staticmethod
    def none(count: int) -> "Draws":
        """The best fit, and no noise."""
        return Draws(np.zeros(count, np.int32))


class Move(NamedTuple):
    """Where decisions led, at what cost, in how many steps, and whether to the hold or away."""

    state: Float[Numbers, "n d"]
    cost: Float[Numbers, " n"]
    steps: Float[Numbers, " n"]
    arrived: Bool[Numbers, " n"]
    lost: Bool[Numbers, " n"]


class Task(eqx.Module):
    """Reach the hold's region at the least cost or, if there is no hold, stay on the goal.

    Attributes:
        hold: The local law, whose first result says whether a state is in its region.
        anchors: Some states on the goal.
        controls: The controls to choose from, zero first.
        stride: For how many samples a move keeps up its control.
        box: A state outside it has left the attractor's surroundings, and is lost.
        horizon: The safety horizon: the free steps for which a state must then stay in the box.
        takeover: A law that acts in a wider region than that of `hold`, in place of the plan.
    """

    system: System
    goal: Goal
    actuator: Actuator
    cost: Cost
    hold: Callable[[State, Goal, Actuator], tuple[Flag, ...]] | None
    tol: Levels
    anchors: States
    controls: Controls
    stride: np.ndarray
    box: Box
    horizon: np.ndarray
    observation_noise: Levels
    process_noise: Levels
    takeover: LocalLaw | None = None

    @property
    def space(self) -> Space:
        return self.system.space

    def draws(self, count: int, rng: Generator) -> Draws:
        members = rng.integers(0, 2**16, count, np.int32)
        if not (self.observation_noise.any() or self.process_noise.any()):
            return Draws(members)
        before, process, after = rng.standard_normal((3, count, self.goal.dimension))
        process *= self.process_noise * np.sqrt(self.stride)
        return Draws(
            members, (self.observation_noise * before, process, self.observation_noise * after)
        )

    def move(self, seen: States, u: Controls, draws: Draws) -> Move:
        """From observed states to the next ones observed."""
        width = batch.COSTLY if self.system.continuous else batch.CHEAP
        shared = (dataclasses.replace(self, controls=self.controls[0]),)  # Whatever their count.
        return batch.over_batch(_move, shared, (seen, u, draws), width, seen.shape[1], fixed=True)

    def with_controls(self, count: int) -> "Task":
        """The same task, with about this many controls to choose from."""
        return dataclasses.replace(
            self, controls=self.actuator.spanning(self.goal.dimension, count)
        )

    def with_horizon(self, moves: int) -> "Task":
        return dataclasses.replace(self, horizon=moves * self.stride)


def surroundings(states: States, least: Levels, space: Space) -> Box:
    """A box around the states, with room for a few steps of size `least`. It spans each angle."""
    margin = np.ptp(states, axis=0) / 4 + 4 * least
    low, high = states.min(axis=0) - margin, states.max(axis=0) + margin
    for component, ends in space.angles.items():
        low[component], high[component] = ends
    return low, high


def _move(task: Task, seen: State, u: Control, draws: Draws) -> Move:
    system, goal, actuator = task.system.member(draws.members), task.goal, task.actuator
    before, process, after = draws.noise or (None, None, 0.0)
    on_goal = 0.0 if task.hold is None else _ALMOST_FREE

    def step(index: Array, carry: tuple[State, Move]) -> tuple[State, Move]:
        state, (kept, cost, steps, arrived, lost) = carry
        acting = index < task.stride
        share = jnp.where(goal.contains(state, task.tol), on_goal, 1)
        share = jnp.where(acting & ~arrived, share, 0)
        cost, steps = cost + share * task.cost(state, u), steps + share
        control = jnp.where(acting, u, 0)
        if task.takeover is not None:
            near, own = task.takeover(state, goal, actuator)
            control = jnp.where(near, actuator.clip(own), control)
        state = actuator.apply(system, state, control)[0].state
        inside = jnp.all((state >= task.box[0]) & (state <= task.box[1]))
        if task.hold is not None:
            arrived |= acting & ~lost & task.hold(state + after, goal, actuator)[0]
        state = jnp.where(inside, state, task.anchors[0])
        return state, Move(jnp.where(acting, state, kept), cost, steps, arrived, lost | ~inside)

    state = seen if before is None else task.space.displaced(seen, before)
    zero, no = jnp.zeros(()), jnp.bool_(False)
    init = state, Move(state, zero, zero, no, no)
    state, cost, steps, arrived, lost = lanes.repeat(step, init, task.stride + task.horizon)[1]
    if process is not None:
        state = task.space.wrapped(task.space.displaced(state, process) + after)
    return Move(state, cost.astype(np.float32), steps.astype(np.float32), arrived, lost & ~arrived)
