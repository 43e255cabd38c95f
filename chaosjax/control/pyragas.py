"""Delayed feedback (Pyragas, 1992), and its extended form (Socolar, Sukow and Gauthier, 1994)."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ..core.checks import ChaosError, as_count, as_number, as_numbers, as_positive, brief
from ..core.records import record
from ..core.types import ArrayLike, Control, Numbers, State
from ..goals.orbit import Cycle, GoalLike, Orbit, as_periodic
from ..rollout.controller import Controller, Tunable
from ..rollout.live import live
from ..systems.actuators import Actuator, Additive, as_actuator
from ..systems.flow import Flow
from ..systems.space import Space
from ..systems.system import System, as_system


@record("delayed feedback", "goal actuator gain steps memory")
class Pyragas(Controller):
    """`u(t) = K (s(t - τ) - s(t)) + R u(t - τ)`, which vanishes on any orbit of period τ.

    It uses no model: `system` only gives the angles and the units of the delay, and `goal` is what
    a run is measured against.
    A delay between samples is interpolated by a cubic. u is zero until one delay has been seen.

    Args:
        system: The plant. With `None`, the delay is a count of samples.
        goal, actuator: On a flow, the goal can be a `Cycle`.
        gain: K. One number, or one per control, feeds each component back on itself. A matrix
            `(m, d)`, or a row `(d,)` for a knob, weighs all of them.
        delay: τ: a time for a flow, else a count of steps. The default is the goal's period.
        memory: R, from -1 to 1. Zero is Pyragas's own form.

    Raises:
        ChaosError: If the gain does not fit the actuator, or the delay is under one sample.
    """

    goal: Orbit
    actuator: Actuator
    gain: Float[Numbers, "m d"]
    memory: Numbers
    # The past is read at `lags` steps ago, with these `weights`.
    weights: Numbers
    lags: tuple[int, ...] = eqx.field(static=True)

    def __init__(
        self,
        system: System | None,
        goal: GoalLike,
        actuator: Actuator,
        gain: ArrayLike,
        delay: float | None = None,
        memory: ArrayLike = 0.0,
    ) -> None:
        dimension = None if system is None else as_system(system).dimension
        self.goal = as_periodic(goal, dimension, system)
        self.actuator = as_actuator(actuator, self.goal.dimension, system)
        self.gain = _as_gain(gain, self.actuator, self.goal.dimension)
        self.memory = as_number("memory", memory)
        if isinstance(self.memory, np.ndarray) and abs(self.memory) >= 1:
            raise ChaosError(f"`memory` must lie between -1 and 1, but is {self.memory}.")

        unit = float(system.dt) if isinstance(system, Flow) else 1.0
        if delay is None and isinstance(self.goal, Cycle) and not isinstance(system, Flow):
            raise ChaosError("A cycle's period is a time: pass its flow as `system`, or a `delay`.")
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

    @classmethod
    def from_record(
        cls, goal: Orbit, actuator: Actuator, gain: Numbers, steps: float, memory: Numbers
    ) -> Self:
        return cls(None, goal, actuator, gain, steps, memory)

    @property
    def steps(self) -> float:
        """The delay, in samples."""
        return round(float(self.weights @ np.array(self.lags)), 9)

    def init(self, observation: State) -> tuple[Array, Array]:
        """The count of steps, and a ring of the past values of `K s + R u`.

        Angles are left out of `K s` and stored after it, since they must be subtracted as angles.
        """
        return jnp.int32(0), jnp.zeros((self.lags[-1], len(self.gain) + len(self.goal.angles)))

    @live
    def step(
        self, memory: tuple[Array, Array], observation: State
    ) -> tuple[tuple[Array, Array], Control]:
        (count, ring), size, controls = memory, self.lags[-1], len(self.gain)
        angles = list(self.goal.angles)
        circles = Space({controls + i: ends for i, ends in enumerate(self.goal.angles.values())})
        plain = jnp.where(self.goal.space.is_angle(len(observation)), 0, observation)
        present = jnp.concatenate([self.gain @ plain, *(observation[i, None] for i in angles)])

        def change_since(lag: int) -> Array:
            past = lax.dynamic_index_in_dim(ring, (count - lag) % size, 0, keepdims=False)
            return circles.difference(past, present)

        terms = zip(self.weights, map(change_since, self.lags), strict=True)
        change = jnp.asarray(sum(weight * term for weight, term in terms))
        u = change[:controls]
        for place, angle in enumerate(angles):
            u += self.gain[:, angle] * change[controls + place]
        u = self.actuator.clip(jnp.where(count >= size, u, 0))
        stored = present + jnp.pad(self.memory * u, (0, len(angles)))
        ring = ring.at[count % size].set(stored.astype(ring.dtype))
        return (jnp.where(count + 1 < 2 * size, count + 1, size), ring), u

    def tunable(self) -> Tunable:
        if not np.any(self.gain):
            raise ChaosError("Begin with a `gain` that is not zero: it sets the size of a change.")
        # A first guess at a gain is often several times too small.
        return {"gain": 4 * np.abs(self.gain)}

    def __repr__(self) -> str:
        gain, memory = brief(self.gain), brief(self.memory)
        return f"Pyragas(gain={gain}, delay={self.steps:g} steps, memory={memory})"


def _as_gain(gain: ArrayLike, actuator: Actuator, dimension: int) -> Numbers:
    gain, size = as_numbers("gain", gain), actuator.size(dimension)
    if gain.shape == (size, dimension) or (size == 1 and gain.size == dimension):
        return gain.reshape(size, dimension)
    if isinstance(actuator, Additive) and gain.shape in ((), (size,)):
        return gain.reshape(-1, 1) * actuator.select(np.eye(dimension)).T
    raise ChaosError(
        f"For {actuator!r}, `gain` must have shape ({size}, {dimension}), but has {gain.shape}."
    )
