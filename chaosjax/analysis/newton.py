"""Newton's method on all the points of an orbit at once (multiple shooting), for one guess.

A flow's cycle is cut into segments of equal duration. That duration is appended to each point as
one more component, so the same iteration serves maps and flows.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from ..core import lanes
from ..core.types import Flag, Levels, Numbers
from ..systems.flow import Flow
from ..systems.space import Space
from ..systems.system import System

# The most that a system's own rounding may blur an orbit by, as a share of each component.
_ROUNDING_FLOOR = 1e-7


class Settings(NamedTuple):
    """The settings of Newton's method. Lengths are in units of `scale`, one per component.

    Without a `scale`, it follows from the points, the system's `start` and the Jacobians.
    """

    scale: Levels | None
    longest_step: float
    furthest: float = np.inf  # How far the points may move from the guess.
    tolerance: Numbers | float = 1e-9
    steps: Numbers | int = 60
    differentiable: bool = False


class Solution(NamedTuple):
    """Points `(p, d)`, the Jacobian and the duration of the step from each, and success.

    `scale` is what each component's convergence was judged by.
    """

    points: Float[Array, "p d"]
    jacobians: Float[Array, "p d d"]
    elapsed: Float[Array, " p"]
    converged: Flag
    scale: Float[Array, " d"]


# One of the three functions below.
Solver: TypeAlias = Callable[..., Solution]


def for_map(system: System, settings: Settings, guess: Array) -> Solution:
    """The orbit near the `(p, d)` guess."""

    def step(state: Array) -> tuple[Array, Array]:
        sample = system.advance(state)
        return sample.state, jnp.zeros(()) if sample.elapsed is None else sample.elapsed

    return _newton(step, None, settings, guess, system.start, system.space)


def for_equilibrium(flow: Flow, settings: Settings, guess: Array) -> Solution:
    """A zero of the field, with the Jacobian of one exact sample."""

    def step(state: Array) -> tuple[Array, Array]:
        return state + flow.dt * flow.velocity(0.0, state), flow.dt

    solution = _newton(step, None, settings, guess, flow.start, flow.space, turns=False)
    # In balanced units, or the largest entry would decide how often the exponential is squared.
    sizes = lax.stop_gradient(flow.space.sizes(solution.points, flow.start, solution.jacobians))
    ratios = sizes / sizes[:, None]
    rates = (solution.jacobians[0] - jnp.eye(guess.shape[1])) * ratios
    exponential = jax.scipy.linalg.expm(rates, max_squarings=64) / ratios
    return solution._replace(jacobians=exponential[None])


def for_cycle(flow: Flow, settings: Settings, guess: Array) -> Solution:
    """The cycle near the `(p, d + 1)` guess, whose last column is the time between its points."""

    def step(point: Array) -> tuple[Array, Array]:
        state = flow.sampled(jnp.abs(point[-1])).advance(point[:-1]).state
        return jnp.append(state, point[-1]), jnp.abs(point[-1])

    def anchor(point: Array, scale: Array) -> Array:
        """The first point may move only across the flow."""
        return jnp.append(flow.velocity(0.0, point[:-1]) * point[-1] / scale[:-1], 0)

    if settings.scale is not None:
        settings = settings._replace(scale=jnp.append(settings.scale, guess[0, -1] / 2))
    start = None if flow.start is None else jnp.append(flow.start, 0)
    points, jacobians, elapsed, converged, scale = _newton(
        step, anchor, settings, guess, start, Space(flow.angles)
    )
    return Solution(points[:, :-1], jacobians[:, :-1, :-1], elapsed, converged, scale[:-1])


def _newton(
    step: Callable,
    anchor: Callable | None,
    settings: Settings,
    guess: Array,
    start: Numbers | None,
    space: Space,
    turns: bool = True,
) -> Solution:
    """With `turns`, a step that ends whole turns from the next point counts as reaching it."""
    closing = space if turns else Space()

    def scales(points: Array, jacobians: Array) -> tuple[Levels, Levels]:
        """The lengths that limit a step, and those that convergence is judged by."""
        if settings.scale is not None:
            return settings.scale, settings.scale
        seen = jnp.concatenate([guess, points])
        wide = space.sizes(seen, start, jacobians)
        # Rounding in the others reaches a component that is zero, and so does that in constants.
        least = jnp.maximum(1e-3 * wide, jnp.where(guess.any(axis=0), 0, 1e-6))
        return lax.stop_gradient((wide, jnp.maximum(space.magnitudes(seen), least)))

    def both(point: Array) -> tuple:
        image, elapsed = step(point)
        return image, (image, elapsed)

    def linearise(points: Array) -> tuple[Array, tuple[Array, Array]]:
        return lax.map(lambda point: lanes.call(jax.jacfwd(both, has_aux=True), point), points)

    def correction(points: Array, jacobians: Array, misses: Array) -> Array:
        scale, _ = scales(points, jacobians)
        row = None if anchor is None else lax.stop_gradient(anchor(points[0], scale))
        return scale * _closing(jacobians * scale / scale[:, None], misses / scale, row)

    def improve(carry: tuple) -> tuple:
        solution, size, count = carry
        jacobians, (images, elapsed) = lax.stop_gradient(linearise(solution.points))
        misses = closing.difference(images, jnp.roll(solution.points, -1, axis=0))
        change = jnp.where(misses.any(), correction(solution.points, jacobians, misses), 0)
        scale, fine = scales(solution.points, jacobians)
        # Where the Jacobian is all but singular, a small step can leave a large miss.
        lengths = jnp.maximum(jnp.abs(change), jnp.abs(misses) / 1e3)
        moved = solution.points + change * jnp.minimum(
            1, settings.longest_step / (lengths / scale).max()
        )
        length = (lengths / fine).max()
        # A lane that has failed goes back to its guess, which costs little to integrate.
        sound = jnp.all(jnp.abs(space.difference(moved, guess)) / scale < settings.furthest)
        moved, length = (
            jnp.where(sound, space.wrapped(moved), guess),
            jnp.where(sound, length, jnp.nan),
        )
        # It ends one step after a small one, so that its Jacobians are those of the orbit.
        done = (size <= settings.tolerance) & (length <= settings.tolerance)
        # Or when the steps are small and no longer shrink, since only rounding is left.
        done |= (size <= length) & (length <= _ROUNDING_FLOOR)
        new = Solution(moved, jacobians, elapsed, done, fine), length
        old = solution, size
        return *jax.tree.map(lambda a, b: jnp.where(is_open(carry), a, b), new, old), count + 1

    def is_open(carry: tuple) -> Array:
        return ~carry[0].converged & ~jnp.isnan(carry[1]) & (carry[2] < settings.steps)

    guess, start = lax.stop_gradient((guess, start))
    count, size = guess.shape
    zeros = jnp.zeros((count, size, size)), jnp.zeros(count)
    blank = Solution(guess, *zeros, jnp.bool_(False), jnp.ones(size))
    init = blank, jnp.full((), jnp.inf), 0
    solution, _, _ = lax.while_loop(lambda carry: lanes.any_lane(is_open(carry)), improve, init)
    if not settings.differentiable:
        return solution

    # One more step has the value zero, and the derivative of the implicit function theorem.
    images = lax.map(lambda point: step(point)[0], solution.points)
    change = correction(solution.points, solution.jacobians, images - lax.stop_gradient(images))
    points = solution.points + jnp.where(jnp.isfinite(change), change, 0)
    jacobians, (_, elapsed) = linearise(points)
    return solution._replace(points=points, jacobians=jacobians, elapsed=elapsed)


def _closing(jacobians: Array, misses: Array, anchor: Array | None) -> Array:
    """The changes with `change[i + 1] = jacobians[i] @ change[i] + misses[i]`, cyclically."""
    size = misses.shape[1]

    def compose(carry: tuple, step: tuple) -> tuple:
        (matrix, shift), (jacobian, miss) = carry, step
        return ((jacobian[:, :, None] * matrix).sum(1), (jacobian * shift).sum(1) + miss), carry

    init = jnp.eye(size), jnp.zeros(size)
    partial: tuple[Array, Array]
    (matrix, shift), partial = lax.scan(compose, init, (jacobians, misses))
    matrix = jnp.eye(size) - matrix
    if anchor is not None:
        matrix, shift = matrix.at[-1].set(anchor), shift.at[-1].set(0)
    return (partial[0] * jnp.linalg.solve(matrix, shift)).sum(2) + partial[1]
