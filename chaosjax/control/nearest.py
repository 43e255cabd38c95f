"""The paper's rule: kick to the nearest target."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, PyTree

from ..core import lanes
from ..core.checks import as_count, require_type
from ..core.records import record
from ..core.types import Control, Numbers, State
from ..goals.orbit import Orbit
from ..rollout.controller import Controller, Tunable, Wrapper, as_controller
from ..rollout.live import live
from ..systems.actuators import Actuator, Kick, as_actuator, as_kick
from ..systems.delays import refuse_kicks
from ..systems.space import Space
from ..targets.target_set import TargetSet
from .hold import Hold


@record("nearest", "goal actuator points")
class ToNearest(Controller):
    """`u = P(S0, s) - s`. In one dimension the points are sorted."""

    goal: Orbit
    actuator: Kick
    points: Float[Numbers, "n d"]

    @property
    def costly(self) -> bool:
        return True

    @live
    def step(self, memory: None, observation: State) -> tuple[None, Control]:
        space, state = self.goal.space, lax.stop_gradient(observation)
        on_line = self.points.shape[1] == 1 and not space.angles
        index = _bisected(self.points, state) if on_line else _scanned(self.points, state, space)
        kick = space.difference(lanes.take(self.points, index), observation)
        return None, self.actuator.clip(self.actuator.select(kick))

    def tunable(self) -> Tunable:
        return {}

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

    Returns:
        A memoryless controller, which searches all the targets at each step.

    Raises:
        ChaosError: If the actuator is no kick, or the targets are delay coordinates.
    """
    require_type("targets", targets, TargetSet, "a TargetSet, as from cx.targets_from_series")
    refuse_kicks(targets.delayed)
    kick = as_kick(as_actuator(actuator, targets.goal.dimension), "The nearest-target rule")
    points = targets.points if targets.goal.dimension > 1 else np.sort(targets.points, axis=0)
    # Repeats of the last point round the count up, so that sets of like sizes share a compilation.
    points = np.pad(
        points, ((0, -len(points) % (1 << max(len(points).bit_length() - 2, 5))), (0, 0)), "edge"
    )
    rule = ToNearest(targets.goal, kick, points)
    return Hold(rule, max(targets.radius, np.finfo(np.float32).tiny)) if hold else rule


def _scanned(points: Array, state: State, space: Space) -> Array:
    def compare(index: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        distance = jnp.sum(space.difference(lanes.take(points, index), state) ** 2).astype(
            state.dtype
        )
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


@record("coasting", "inner steps")
class Coasting(Wrapper):
    """Lets `inner` act once in every `steps`. Its memory is the count, then that of `inner`."""

    steps: Numbers

    def __init__(self, inner: Controller, steps: int) -> None:
        self.inner, self.steps = inner, np.int32(as_count("steps", steps))

    def init(self, observation: State) -> tuple[Array, PyTree]:
        return jnp.int32(0), self.inner.init(observation)

    @live
    def step(self, memory: tuple[Array, PyTree], observation: State) -> tuple[PyTree, Control]:
        count, (remembered, u) = memory[0], self.inner.step(memory[1], observation)
        following = jnp.where(count + 1 < self.steps, count + 1, 0)
        return (following, remembered), jnp.where(count == 0, u, 0)

    def applied(self, memory: tuple[Array, PyTree], u: Control) -> tuple[Array, PyTree]:
        return memory[0], self.inner.applied(memory[1], u)

    def __repr__(self) -> str:
        return f"Coast({self.inner!r}, steps={self.steps})"


def Coast(controller: Controller, steps: int) -> Controller:
    """Kick once, then run free until `steps` steps have passed. The hold still acts at every step.

    This is what the paper's set as printed needs, with its `steps_to_go` as `steps`.

    Args:
        controller: Any controller.
        steps: The steps from one kick to the next.

    Returns:
        A controller whose memory counts the steps.

    Raises:
        ChaosError: If `steps` is no positive whole number.
    """
    return as_controller(controller).inside_hold(lambda inner: Coasting(inner, steps))
