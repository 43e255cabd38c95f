"""The paper's rule: kick to the nearest target."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import lanes
from ..core.checks import as_count, require_type
from ..core.types import Numbers
from ..rollout.controller import Controller, Wrapper, as_controller, live
from ..systems.actuators import Actuator, Kick, as_actuator
from ..systems.delays import refuse_kicks
from ..systems.orbit import Orbit
from ..targets.target_set import TargetSet
from .hold import Hold, inside_hold, require_kick


class ToNearest(Controller):
    """`u = P(S0, s) - s`. In one dimension the points are sorted."""

    goal: Orbit
    actuator: Kick
    points: Numbers

    @property
    def costly(self) -> bool:
        return True

    @live
    def step(self, memory: None, observation: Array) -> tuple[None, Array]:
        search = _bisected if self.points.shape[1] == 1 else _scanned
        target = lanes.take(self.points, search(self.points, lax.stop_gradient(observation)))
        return None, self.actuator.clip(self.actuator.select(target - observation))

    def __repr__(self) -> str:
        return f"Nearest({len(np.unique(self.points, axis=0)):,} targets, {self.actuator!r})"


def Nearest(
    targets: TargetSet, actuator: Actuator | None = None, *, hold: bool = True
) -> Controller:
    """The paper's rule `u = P(S0, s) - s`: kick to the nearest target, by Euclidean distance.

    Args:
        targets: From `targets_from_series` or `targets_from_symbols`.
        actuator: A `Kick`, by default unbounded. A bound only clips the kick, which then misses
            its target.
        hold: Whether to kick straight to the goal from within `targets.radius`.
    """
    require_type("targets", targets, TargetSet, "a TargetSet, as from cx.targets_from_series")
    refuse_kicks(targets.delayed)
    kick: Any = as_actuator(actuator, targets.goal.dimension)
    require_kick(kick, "The nearest-target rule")
    points = targets.points if targets.goal.dimension > 1 else np.sort(targets.points, axis=0)
    # Repeats of the last point round the count up, so that sets of like sizes share a compilation.
    points = np.pad(
        points, ((0, -len(points) % (1 << max(len(points).bit_length() - 2, 5))), (0, 0)), "edge"
    )
    rule = ToNearest(targets.goal, kick, points)
    return Hold(rule, max(targets.radius, np.finfo(np.float32).tiny)) if hold else rule


def _scanned(points: Array, state: Array) -> Array:
    def compare(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        distance = jnp.sum((lanes.take(points, index) - state) ** 2).astype(state.dtype)
        closer = distance < best[1]
        return jnp.where(closer, index, best[0]), jnp.where(closer, distance, best[1])

    return lanes.repeat(compare, (jnp.int32(0), jnp.full((), jnp.inf, state.dtype)), len(points))[0]


def _bisected(points: Array, state: Array) -> Array:
    levels = (len(points) - 1).bit_length()

    def halve(level: Array, index: Array) -> Array:
        trial = jnp.minimum(index + (1 << (levels - 1 - level)), len(points) - 1)
        between = (lanes.take(points, trial - 1)[0] + lanes.take(points, trial)[0]) / 2
        return jnp.where(state[0] > between, trial, index)

    return lanes.repeat(halve, jnp.int32(0), levels)


class Coasting(Wrapper):
    """Lets `inner` act once in every `steps`. Its memory is the count, then that of `inner`."""

    steps: Numbers

    def __init__(self, inner: Controller, steps: int) -> None:
        self.inner, self.steps = inner, np.int32(as_count("steps", steps))

    def init(self, observation: Array) -> tuple[Array, Any]:
        return jnp.int32(0), self.inner.init(observation)

    @live
    def step(self, memory: tuple[Array, Any], observation: Array) -> tuple[Any, Array]:
        count, (remembered, u) = memory[0], self.inner.step(memory[1], observation)
        following = jnp.where(count + 1 < self.steps, count + 1, 0)
        return (following, remembered), jnp.where(count == 0, u, 0)

    def __repr__(self) -> str:
        return f"Coast({self.inner!r}, steps={self.steps})"


def Coast(controller: Controller, steps: int) -> Controller:
    """Kick once, then run free until `steps` steps have passed. The hold still acts at every step.

    This is what the paper's set as printed needs, with its `steps_to_go` as `steps`.
    """
    return inside_hold(as_controller(controller), lambda inner: Coasting(inner, steps))
