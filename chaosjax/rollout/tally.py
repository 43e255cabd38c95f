"""The measures of one controlled trajectory, kept up step by step in constant memory."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ..core import lanes
from ..core.checks import as_count, as_levels
from ..core.types import ArrayLike, Control, Levels, Numbers, Scalar, State
from ..goals.goal import Goal

# A free orbit all but never stays beside an unstable one for so many steps by chance.
DWELL = 50


class Criterion(NamedTuple):
    """A capture is `dwell` states in a row, each within `tol` of the goal's next point."""

    goal: Goal
    tol: Levels
    dwell: Numbers

    @staticmethod
    def of(goal: Goal, tol: ArrayLike, dwell: int) -> "Criterion":
        """From the user's arguments."""
        levels = as_levels("tol", tol, goal.dimension)
        return Criterion(goal.bare(), levels, np.int32(as_count("dwell", dwell)))


class Tally(NamedTuple):
    """A streak is a run of states on the goal. Steps count from the switch-on.

    Whether a streak is the capture is known only `dwell` steps after it began. So costs go to
    `since`, and move on to `before` whenever a streak fails. They are the sum of squared u and,
    for flows and sections, the time.
    """

    streak: Array
    phase: Array | None  # The goal's point that is next in turn; a fixed point needs none.
    captured: Array  # The step at which the capture began, or -1.
    losses: Array
    before: Array
    since: Array
    peak: Array

    @staticmethod
    def begin(goal: Goal, timed: bool, dtype: DTypeLike) -> "Tally":
        zero, costs = jnp.int32(0), jnp.zeros(1 + timed, dtype)
        return Tally(zero, goal.first_phase(dtype), zero - 1, zero, costs, costs, costs[0])

    def saw(self, state: State, step: Array, criterion: Criterion) -> "Tally":
        """Take account of the state at `step`."""
        goal, tol, dwell = criterion

        in_turn, near, onward, anew = goal.follow(state, self.phase, tol)
        goes_on = in_turn & (self.streak > 0)
        streak = jnp.where(goes_on, self.streak + 1, near.astype(jnp.int32))
        phase = None if onward is None or anew is None else jnp.where(goes_on, onward, anew)

        waiting = self.captured < 0
        afresh = waiting & ~goes_on
        return Tally(
            streak=streak,
            phase=phase,
            captured=jnp.where(waiting & (streak >= dwell), step + 1 - dwell, self.captured),
            losses=self.losses + (~waiting & ~goes_on & (self.streak > 0)),
            before=jnp.where(afresh, self.before + self.since, self.before),
            since=jnp.where(afresh, 0, self.since),
            peak=self.peak,
        )

    def paid(self, u: Control, elapsed: Scalar | None, sustained: bool) -> "Tally":
        """Take account of a control, which is `sustained` if it acts throughout the sample."""
        energy = jnp.sum(u * u)
        costs = (
            [energy] if elapsed is None else [energy * elapsed if sustained else energy, elapsed]
        )
        peak = lanes.larger(lanes.norm(u), self.peak)
        return self._replace(since=self.since + jnp.array(costs), peak=peak)

    def measures(
        self, steps: Array, dwell: Numbers, size: int, sustained: bool
    ) -> dict[str, Array]:
        """The result's fields, after `steps` controls of `size` components."""
        captured = self.captured >= 0
        span = self.since[1] if sustained else (steps - self.captured).astype(self.peak.dtype)
        power = self.since[0] / (size * jnp.where(span > 0, span, 1))
        # The square root's derivative is infinite at zero, where an exact hold puts it.
        holding = jnp.where(power > 0, jnp.sqrt(jnp.where(power > 0, power, 1)), 0)
        measures = {
            "capture_time": jnp.where(captured, self.captured.astype(self.peak.dtype), jnp.nan),
            "held": self.streak >= dwell,
            "losses": self.losses,
            "effort": self.before[0] + jnp.where(captured, 0, self.since[0]),
            "holding": jnp.where(captured, holding, jnp.nan),
            "peak": self.peak,
        }
        if len(self.before) > 1:
            measures["capture_duration"] = jnp.where(captured, self.before[1], jnp.nan)
        return measures
