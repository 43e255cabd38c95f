"""What a plan is for, and the one compiled step that all of the planning runs through."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.types import Numbers
from ..rollout.noise import displaced
from ..systems.actuators import Actuator, spanning
from ..systems.orbit import Orbit
from ..systems.system import System

# What a step within `tol` costs, since it may already be part of the capture.
_ALMOST_FREE = 0.1


class Move(NamedTuple):
    """Where a decision led, in how many steps, and whether to the hold or out of bounds."""

    state: Numbers
    cost: Numbers
    arrived: Numbers
    lost: Numbers


class Task(eqx.Module):
    """Reach the hold's region in the least time.

    Attributes:
        hold: The local law, whose first result says whether a state is in its region.
        controls: The `(k, m)` controls to choose from, zero first.
        stride: For how many samples the planner keeps up a control.
        box: A state outside it has left the attractor's surroundings.
        lookout: For how many free steps a state must then stay in the box, to count as safe.
        observation_noise, process_noise: Their standard deviations, `(d,)`.
    """

    system: System
    goal: Orbit
    actuator: Actuator
    hold: Callable
    tol: np.ndarray
    controls: np.ndarray
    stride: np.ndarray
    box: tuple[np.ndarray, np.ndarray]
    lookout: np.ndarray
    observation_noise: np.ndarray
    process_noise: np.ndarray

    def luck(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """What chance decides in `count` moves: the model of an ensemble, and the noise."""
        members = rng.integers(0, 2**16, count, np.int32)
        if not (self.observation_noise.any() or self.process_noise.any()):
            return (members,)
        draws = rng.standard_normal((3, count, self.goal.dimension))
        process = self.process_noise * np.sqrt(self.stride)
        return (
            members,
            self.observation_noise * draws[0],
            process * draws[1],
            self.observation_noise * draws[2],
        )

    def move(self, seen: np.ndarray, u: np.ndarray, luck: tuple[np.ndarray, ...]) -> Move:
        """From `(n, d)` observed states to the next ones observed, under `(n, m)` controls."""
        width = batch.COSTLY if self.system.continuous else batch.CHEAP
        shared = (dataclasses.replace(self, controls=self.controls[0]),)  # Whatever their count.
        return batch.over_batch(_move, shared, (seen, u, *luck), width, seen.shape[1], fixed=True)

    def with_controls(self, count: int) -> "Task":
        """The same task, with about this many controls to choose from."""
        controls = spanning(self.actuator, self.goal.dimension, count, "design")
        return dataclasses.replace(self, controls=controls)

    def looking(self, moves: int) -> "Task":
        """The same task, with a lookout of this many moves."""
        return dataclasses.replace(self, lookout=moves * self.stride)

    def is_inside(self, state: Array) -> Array:
        return jnp.all((state >= self.box[0]) & (state <= self.box[1]))


def surroundings(states: np.ndarray, least: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A box around these states, with room for a few steps of size `least`."""
    margin = np.ptp(states, axis=0) / 4 + 4 * least
    return states.min(axis=0) - margin, states.max(axis=0) + margin


def _move(task: Task, seen: Array, u: Array, member: Array, *noise: Array) -> Move:
    system, goal, actuator = task.system, task.goal, task.actuator

    def step(index: Array, carry: tuple) -> tuple:
        state, kept, cost, arrived, lost = carry
        acting = index < task.stride
        on_goal = jnp.all(jnp.abs(state - goal.point(goal.nearest(state, task.tol))) <= task.tol)
        cost += jnp.where(acting & ~arrived, jnp.where(on_goal, _ALMOST_FREE, 1), 0)
        state = actuator.apply(system, state, jnp.where(acting, u, 0), member)[0].state
        inside = task.is_inside(state)
        arrived |= acting & ~lost & task.hold(state + blur, goal, actuator)[0]
        state = jnp.where(inside, state, goal.points[0])
        return state, jnp.where(acting, state, kept), cost, arrived, lost | ~inside

    state, blur = (displaced(seen, noise[0], system.domain), noise[2]) if noise else (seen, 0.0)
    no = jnp.bool_(False)
    init = state, state, jnp.zeros(()), no, no
    _, state, cost, arrived, lost = lanes.repeat(step, init, task.stride + task.lookout)
    if noise:
        state = displaced(state, noise[1], system.domain) + blur
    return Move(state, cost.astype(np.float32), arrived, lost & ~arrived)
