"""Targeting by shooting, after Shinbrot, Ott, Grebogi and Yorke (1990)."""

import equinox as eqx
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from ..core import lanes
from ..core.checks import as_count
from ..core.precision import in_float64
from ..core.records import record
from ..core.types import Control, Index, Numbers, Scalar, State
from ..goals.orbit import GoalLike, Orbit
from ..rollout.controller import Controller, Tunable
from ..rollout.live import live
from ..systems.actuators import Actuator
from ..systems.system import DIVERGED, System
from .hold import Hold
from .laws import Linear
from .linearise import Linearised, linearise
from .region import widest

# Over a longer horizon, chaos parts neighbouring tries by more than the hold is wide.
TRIES, HORIZON = 200, 15


@record("shots", "goal actuator system law tries horizon")
class Shots(Controller):
    """Tries each of `tries` on the model, and picks the first to coast into the law's region."""

    goal: Orbit
    actuator: Actuator
    system: System
    law: Linear
    tries: Float[Numbers, "k m"]
    horizon: int = eqx.field(static=True)

    @property
    def costly(self) -> bool:
        return True

    @live
    def step(self, memory: None, observation: State) -> tuple[None, Control]:
        start = lax.stop_gradient(observation)
        limit = DIVERGED * lanes.larger(lanes.norm(start), 1.0)
        never = jnp.full((), self.horizon + 1, start.dtype)

        def rate(state: State, step: Index, score: Scalar) -> Scalar:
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

    def tunable(self) -> Tunable:
        return {}

    def __repr__(self) -> str:
        return f"Shooting({len(self.tries)} tries of {self.horizon} steps, {self.actuator!r})"


@in_float64
def Shooting(
    system: System,
    goal: GoalLike,
    actuator: Actuator,
    *,
    tries: int = TRIES,
    horizon: int = HORIZON,
) -> Hold:
    """Try many controls on the model, coast after each, and take the earliest to reach the hold.

    It plans again at every step, and takes the nearest miss where nothing hits. So it needs the
    model while it runs, and `tries * horizon` evaluations of it a step.

    Args:
        system, goal, actuator: The model, the orbit to hold, and the means, which needs a bound.
        tries: How many controls to try, spread over the bound.
        horizon: How many steps to follow each.

    Returns:
        A memoryless controller, which ends in a linear hold.

    Raises:
        ChaosError: If the goal is no orbit, or the actuator cannot stabilise it or has no bound.
    """
    sizes = as_sizes(tries, horizon)
    return shooting(linearise(system, goal, actuator), *sizes)[0]


def as_sizes(tries: int, horizon: int) -> tuple[int, int]:
    return as_count("tries", tries, 3, 10**6), as_count("horizon", horizon, 1, 10**6)


def shooting(model: Linearised, tries: int, horizon: int) -> tuple[Hold, Linear]:
    """The controller, and the law of its hold."""
    goal, actuator = model.goal, model.actuator
    actuator.require_bound(goal.dimension, "Shooting")
    law, controls = widest(model), actuator.spanning(goal.dimension, tries)
    return Hold(Shots(goal, actuator, model.system, law, controls, horizon), law=law), law
