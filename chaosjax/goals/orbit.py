"""Fixed points and periodic orbits: of a map, as points, and of a flow, as a closed curve."""

from typing import Self, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float

from ..core import lanes
from ..core.checks import ChaosError, as_numbers, brief, is_traced
from ..core.modules import replaced
from ..core.records import record
from ..core.types import ArrayLike, Flag, Index, Levels, Numbers, Scalar, State
from ..systems.space import Angles, Space
from ..systems.system import System, advance_batch
from .goal import Goal, Progress

# A plant may have drifted from the one that a goal was found for, or the goal have been rounded. So
# a step from it may miss by this share of a component's size.
ROUGHLY = 0.05


@record("orbit", "points multipliers duration converged angles")
class Orbit(Goal):
    """A fixed point or a periodic orbit.

    Args:
        points: `(p, d)`, in the order in which they are visited.
        multipliers: The eigenvalues of the Jacobian over one period, largest first, if known.
        duration: The physical time that one period takes, for flows and sections.
        converged: Whether the search succeeded. An eager search raises instead of clearing it.
        angles: As for `Map`. An orbit takes them from any system that it is used with, so they are
            needed only with recordings.
    """

    points: Float[Numbers, "p d"]
    multipliers: Numbers | None
    duration: Numbers | None
    converged: Numbers | bool
    space: Space

    def __init__(
        self,
        points: Float[Numbers, "p d"],
        multipliers: Numbers | None = None,
        duration: Numbers | None = None,
        converged: Numbers | bool = True,
        *,
        angles: Angles | None = None,
    ) -> None:
        self.points, self.multipliers, self.duration = points, multipliers, duration
        self.converged, self.space = converged, Space(angles)

    @property
    def period(self) -> int:
        """The number of points."""
        return len(self.points)

    @property
    def dimension(self) -> int:
        return self.points.shape[1]

    @property
    def angles(self) -> dict[int, tuple[float, float]]:
        return self.space.angles

    def bare(self) -> Self:
        kind = Cycle if isinstance(self, Cycle) else Orbit
        return kind(self.points, angles=self.angles)  # type: ignore[return-value]

    def in_space(self, space: Space) -> Self:
        return replaced(self, space=Space(space.angles)) if space.angles else self

    def beside(self, states: Numbers) -> Numbers:
        """The same states, with each angle within half a turn of the first point's."""
        return self.space.beside(states, self.points[0]) if self.angles else states

    def point(self, phase: Index) -> State:
        return self.points[0] if self.period == 1 else lanes.take(self.points, phase)

    def offset_from(self, phase: Index, state: State) -> State:
        return self.space.difference(state, self.point(phase))

    def nearest(self, state: State, scale: Levels) -> Index:
        """The index of the point that is nearest to `state`, with distances in units of `scale`."""
        phase, least = jnp.int32(0), lanes.norm(self.offset_from(0, state) / scale)
        for index in range(1, self.period):
            distance = lanes.norm(self.space.difference(state, self.points[index]) / scale)
            phase = jnp.where(distance < least, index, phase)
            least = jnp.where(distance < least, distance, least)
        return phase

    def offset(self, state: State, tol: Levels) -> State:
        return self.offset_from(self.nearest(state, tol), state)

    def first_phase(self, dtype: DTypeLike) -> Array | None:
        return jnp.int32(0) if self.period > 1 else None

    def after(self, phase: Index) -> Index:
        return jnp.where(phase + 1 < self.period, phase + 1, 0)

    def follow(self, state: State, phase: Array | None, tol: Levels) -> Progress:
        if phase is None:
            return super().follow(state, phase, tol)
        offset, nearest = self.offset_from(phase, state) / tol, self.nearest(state, tol)
        in_turn = jnp.all(jnp.abs(self.offset_from(phase, state)) <= tol)
        # A shorter orbit can lie within `tol` all the way round. It would be at one place for two
        # points that are a divisor of the period apart, so the state must be nearer to its own.
        for factor in _prime_factors(self.period):
            ahead = phase + self.period // factor
            other = self.point(ahead - self.period * (ahead >= self.period))
            apart = self.offset_from(phase, other) / tol
            # Points of a measurement's orbit may coincide, but for their rounding.
            coincide = lanes.norm(apart) < 1e-6
            in_turn &= coincide | (jnp.sum((offset - apart / 2) * apart) < 0)
        near = jnp.all(jnp.abs(self.offset_from(nearest, state)) <= tol)
        return Progress(
            in_turn, near, jnp.asarray(self.after(phase)), jnp.asarray(self.after(nearest))
        )

    def misses(self, images: Float[Numbers, "p d"]) -> Float[np.ndarray, "p d"]:
        """How far the image of each point is from the next point."""
        following = np.roll(np.asarray(self.points), -1, axis=0)
        return np.abs(self.space.difference(np.asarray(images), following))

    def require_invariant(self, system: System, tol: Levels) -> None:
        rough = ROUGHLY * system.space.rough_sizes(self.points)
        self.require_closed(system, np.maximum(2 * tol, rough))

    def require_closed(self, system: System, allowed: Levels) -> None:
        """Raise unless each point leads to within `allowed` of the next."""
        misses = self.misses(advance_batch(system, np.asarray(self.points)).state)
        if not np.all(misses <= allowed):
            raise ChaosError(
                f"`goal` is no orbit of this system: one step from it misses by "
                f"{misses.max():.3g}. Find one with cx.fixed_point or cx.periodic_orbits."
            )

    def _shown(self) -> dict[str, Numbers | None]:
        return {"multipliers": self.multipliers, "duration": self.duration}

    def __repr__(self) -> str:
        shown = {"period": self.period, "first point": self.points[0], **self._shown()}
        parts = (f"{name}={brief(value)}" for name, value in shown.items() if value is not None)
        return f"{type(self).__name__}({', '.join(parts)})"


def _prime_factors(number: int) -> list[int]:
    factors: list[int] = []
    for candidate in range(2, number + 1):
        if number % candidate == 0 and all(candidate % factor for factor in factors):
            factors.append(candidate)
    return factors


@record("cycle", "points multipliers duration converged angles")
class Cycle(Orbit):
    """A periodic orbit of an autonomous flow, whose `period` is a time.

    Its `points` are equally spaced in time, and one of its `multipliers` is 1. A state is on it
    when within `tol` of the polygon through them, and has moved along it since the last sample.
    If the cycle is so small that `tol` covers its inside, the state must also be within a quarter
    of its radius.

    Args:
        points, multipliers, duration, converged, angles: As for `Orbit`. `cx.periodic_orbit` makes
            them.
    """

    __init__ = Orbit.__init__

    @property
    def period(self) -> float:  # type: ignore[override]
        return self.duration if is_traced(self.duration) else float(self.duration)  # type: ignore[arg-type,return-value]

    def _sides(self) -> Float[Array, "p d"]:
        return self.space.difference(jnp.roll(self.points, -1, axis=0), self.points)

    def _foot(self, state: State, tol: Levels) -> tuple[Scalar, Scalar]:
        """The distance from the polygon in units of `tol`, and the nearest place along it."""
        sides = self._sides() / tol
        duals = sides / jnp.sum(sides * sides, axis=1, keepdims=True)
        weights = 1 / tol

        def compare(index: Array, best: tuple) -> tuple:
            offset = self.space.difference(state, lanes.take(self.points, index)) * weights
            along = lanes.clip(jnp.sum(offset * lanes.take(duals, index)), 0, 1)
            miss = offset - along * lanes.take(sides, index)
            # The place is that of the Euclidean foot, which moves steadily with the state.
            distance, square, place = lanes.norm(miss), jnp.sum(miss * miss), index + along
            closer = square < best[1]
            foot = jnp.where(closer, square, best[1]), jnp.where(closer, place, best[2])
            return jnp.where(distance < best[0], distance, best[0]), *foot

        far = jnp.full((), jnp.inf, state.dtype)
        distance, _, place = lanes.repeat(compare, (far, far, jnp.zeros_like(far)), len(sides))
        return distance, place

    def offset(self, state: State, tol: Levels) -> State:
        place = self._foot(lax.stop_gradient(state), tol)[1]
        index = jnp.minimum(place.astype(np.int32), len(self.points) - 1)
        foot = lanes.take(self.points, index) + (place - index) * lanes.take(self._sides(), index)
        return self.space.difference(state, foot)

    def contains(self, state: State, tol: Levels) -> Flag:
        return self.follow(state, self.first_phase(state.dtype), tol).near

    def first_phase(self, dtype: DTypeLike) -> Array:
        return jnp.zeros((), dtype)

    def follow(self, state: State, phase: Array | None, tol: Levels) -> Progress:
        distance, place = self._foot(state, tol)
        corners = jnp.cumsum(self._sides(), axis=0) / tol
        radius = jnp.abs(corners - corners.mean(axis=0)).max()
        near = (distance <= jnp.minimum(1, radius / 4)) & jnp.isfinite(state.sum())
        # A state at rest changes its place by no more than rounding does.
        return Progress(near & (jnp.abs(place - phase) > 1e-6), near, place, place)

    def require_closed(self, system: System, allowed: Levels) -> None:
        """A cycle's points are no samples of the flow, so one step says nothing of it."""

    def _shown(self) -> dict[str, Numbers | None]:
        return {"multipliers": self.multipliers}


# A goal, or an orbit's points: `(d,)` or `(p, d)`.
GoalLike: TypeAlias = Goal | ArrayLike


def as_goal(goal: GoalLike, dimension: int | None = None, system: System | None = None) -> Goal:
    """A goal for states of this length and, if it is given, in this system's space."""
    if not isinstance(goal, Goal):
        points = as_numbers("goal", goal)
        goal = Orbit(points if points.ndim > 1 else points.reshape(1, -1))
    elif isinstance(goal, Orbit) and not isinstance(goal.points, Array):
        # A copy, since the user may reuse a NumPy array.
        goal = replaced(goal, points=as_numbers("goal", goal.points))
    if isinstance(goal, Orbit):
        if goal.points.ndim != 2 or dimension not in (None, goal.dimension):
            d = dimension or "d"
            raise ChaosError(
                f"`goal` must have shape ({d},) for a fixed point or (p, {d}) for a periodic "
                f"orbit, but its points have shape {goal.points.shape}."
            )
        goal.space.require_dimension(goal.dimension)
    elif dimension not in (None, goal.dimension):
        raise ChaosError(f"`goal` is for {goal.dimension} components, but there are {dimension}.")
    return goal if system is None else goal.in_space(system.space)


def as_periodic(
    goal: GoalLike, dimension: int | None = None, system: System | None = None
) -> Orbit:
    """As `as_goal`, for methods that need an orbit or a cycle."""
    goal = as_goal(goal, dimension, system)
    if not isinstance(goal, Orbit):
        raise ChaosError(
            f"`goal` must be an orbit for this method, but is a {type(goal).__name__}. "
            "With a system as its source, cx.design takes any goal."
        )
    return goal


def as_orbit(goal: GoalLike, dimension: int | None = None, system: System | None = None) -> Orbit:
    """As `as_goal`, for methods that aim at an orbit's points, one after another."""
    if isinstance(goal, Cycle):
        raise ChaosError(
            "A flow's periodic orbit is a goal through a section, since its period is no multiple "
            "of `dt`. Make a cx.Section, and pass cx.periodic_orbit(section, goal)."
        )
    return as_periodic(goal, dimension, system)
