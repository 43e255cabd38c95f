"""Targeting by shooting, after Shinbrot, Ott, Grebogi and Yorke (1990)."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax

from ..core import lanes
from ..core.checks import as_count
from ..core.precision import in_float64
from ..core.types import Numbers
from ..rollout.controller import Controller, live
from ..systems.actuators import Actuator, spanning
from ..systems.orbit import Goal, Orbit
from ..systems.system import DIVERGED, System
from .hold import Hold
from .laws import Linear
from .linearise import linearise
from .region import widest


class Shots(Controller):
    """Tries each of `tries` on the model, and picks the first to coast into the law's region."""

    goal: Orbit
    actuator: Actuator
    system: System
    law: Linear
    tries: Numbers
    horizon: int = eqx.field(static=True)

    @property
    def costly(self) -> bool:
        return True

    @live
    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        start = lax.stop_gradient(observation)
        limit = DIVERGED * lanes.larger(lanes.norm(start), 1.0)
        never = jnp.full((), self.horizon + 1, start.dtype)

        def rate(state: Array, step: Any, score: Array) -> Array:
            """A hit scores its step, and the deeper one breaks a tie. A near miss scores last."""
            level = self.law.level(state, self.goal)[0]
            own = jnp.where(level <= 1, step + level / 2, never - 0.5 / level)
            return jnp.where(own < score, own, score).astype(score.dtype)

        def coast(step: Array, carry: tuple) -> tuple:
            state = self.system.advance(carry[0]).state
            return state, rate(state, step + 1, carry[1])

        def shoot(index: Array, best: tuple) -> tuple:
            state = self.actuator.apply(self.system, start, lanes.take(self.tries, index))[0].state
            state, score = lanes.repeat(coast, (state, rate(state, 0, never)), self.horizon - 1)
            better = (score < best[0]) & jnp.all(jnp.abs(state) < limit)
            return jnp.where(better, score, best[0]), jnp.where(better, index, best[1])

        _, chosen = lanes.repeat(shoot, (never, jnp.int32(0)), len(self.tries))
        return None, lanes.take(self.tries, chosen)

    def __repr__(self) -> str:
        return f"Shooting({len(self.tries)} tries of {self.horizon} steps, {self.actuator!r})"


@in_float64
def Shooting(
    system: System, goal: Goal, actuator: Actuator, *, tries: int = 200, horizon: int = 15
) -> Hold:
    """Try many controls on the model, coast after each, and take the earliest to reach the hold.

    It plans again at every step, and takes the nearest miss where nothing hits. So it needs the
    model while it runs, and `tries * horizon` evaluations of it a step.

    Args:
        system, goal, actuator: The model, the orbit to hold, and the means, which needs a bound.
        tries: How many controls to try, spread over the bound.
        horizon: How many steps to follow each.
    """
    tries, horizon = as_count("tries", tries, 3, 10**6), as_count("horizon", horizon, 1, 10**6)
    model = linearise(system, goal, actuator)
    controls = spanning(model.actuator, model.goal.dimension, tries, "Shooting")
    law = widest(model)
    return Hold(Shots(model.goal, model.actuator, model.system, law, controls, horizon), law=law)
