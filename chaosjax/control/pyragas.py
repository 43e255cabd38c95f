"""Delayed feedback (Pyragas, 1992), and its extended form (Socolar, Sukow and Gauthier, 1994)."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core.checks import ChaosError, as_count, as_number, as_numbers, as_positive, brief
from ..core.types import ArrayLike, Numbers
from ..rollout.controller import Controller, live
from ..systems.actuators import Actuator, Knob, as_actuator
from ..systems.flow import Flow
from ..systems.orbit import Cycle, Goal, Orbit, as_goal
from ..systems.system import System, as_system


class Pyragas(Controller):
    """`u(t) = K (s(t - τ) - s(t)) + R u(t - τ)`, which vanishes on any orbit of period τ.

    It uses no model: `system` only gives the units of the delay, and `goal` is what a run is
    measured against. A delay between samples is interpolated by a cubic. u is zero until one delay
    has been seen.

    Args:
        system, goal, actuator: On a flow, the goal can be a `Cycle`.
        gain: K. One number, or one per control, feeds each component back on itself. A matrix
            `(m, d)`, or a row `(d,)` for a knob, weighs all of them.
        delay: τ: a time for a flow, else a count of steps. The default is the goal's period.
        memory: R, from -1 to 1. Zero is Pyragas's own form.
    """

    goal: Orbit
    actuator: Actuator
    gain: Numbers
    memory: Numbers
    # The past is read at `lags` steps ago, with these `weights`.
    weights: Numbers
    lags: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        system: System,
        goal: Goal,
        actuator: Actuator,
        gain: ArrayLike,
        delay: float | None = None,
        memory: ArrayLike = 0.0,
    ) -> None:
        self.goal = as_goal(goal, as_system(system).dimension)
        self.actuator = as_actuator(actuator, self.goal.dimension)
        self.gain = _as_gain(gain, self.actuator, self.goal.dimension)
        self.memory = as_number("memory", memory)
        if isinstance(self.memory, np.ndarray) and abs(self.memory) >= 1:
            raise ChaosError(f"`memory` must lie between -1 and 1, but is {self.memory}.")

        unit = float(system.dt) if isinstance(system, Flow) else 1.0
        if delay is None:
            delay = self.goal.period * (1.0 if isinstance(self.goal, Cycle) else unit)
        steps = round(float(as_positive("delay", delay)) / unit, 9)
        if steps < 1:
            raise ChaosError(f"`delay` ({delay:g}) must be at least one sample ({unit:g}).")
        first = max(as_count("delay", int(steps), most=10**6) - 1, 1)
        self.lags = (int(steps),) if steps.is_integer() else tuple(range(first, first + 4))
        self.weights = np.array(
            [np.prod([(steps - j) / (i - j) for j in self.lags if j != i]) for i in self.lags]
        )

    def init(self, observation: Array) -> tuple[Array, Array]:
        """The count of steps, and a ring of the past values of `K s + R u`."""
        return jnp.int32(0), jnp.zeros((self.lags[-1], len(self.gain)))

    @live
    def step(self, memory: tuple[Array, Array], observation: Array) -> tuple[Any, Array]:
        count, ring = memory
        size = self.lags[-1]
        present = self.gain @ observation
        reads = (
            lax.dynamic_index_in_dim(ring, (count - lag) % size, 0, False) for lag in self.lags
        )
        past = sum(weight * read for weight, read in zip(self.weights, reads, strict=True))
        u = self.actuator.clip(jnp.where(count >= size, past - present, 0))
        ring = ring.at[count % size].set((present + self.memory * u).astype(ring.dtype))
        return (jnp.where(count + 1 < 2 * size, count + 1, size), ring), u

    def __repr__(self) -> str:
        delay = self.weights @ np.array(self.lags)
        return (
            f"Pyragas(gain={brief(self.gain)}, delay={delay:g} steps, memory={brief(self.memory)})"
        )


def _as_gain(gain: Any, actuator: Any, dimension: int) -> Numbers:
    gain, size = as_numbers("gain", gain), actuator.size(dimension)
    if gain.shape == (size, dimension) or (size == 1 and gain.size == dimension):
        return gain.reshape(size, dimension)
    if not isinstance(actuator, Knob) and gain.shape in ((), (size,)):
        return gain.reshape(-1, 1) * actuator.select(np.eye(dimension)).T
    raise ChaosError(
        f"For {actuator!r}, `gain` must have shape ({size}, {dimension}), but has {gain.shape}."
    )
