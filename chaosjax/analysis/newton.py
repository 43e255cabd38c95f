"""Newton's method on all the points of an orbit at once (multiple shooting), for one guess.

A flow's cycle is cut into segments of equal duration. That duration is appended to each point as
one more component, so the same iteration serves maps and flows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import lanes
from ..systems.flow import Flow
from ..systems.system import System


class Settings(NamedTuple):
    """The settings of Newton's method. Lengths are in units of `scale`, one per component."""

    scale: Any
    reach: Any  # The longest step.
    leash: Any = np.inf  # How far it may stray from the guess.
    tolerance: Any = 1e-9
    steps: Any = 60
    differentiable: bool = False


class Solution(NamedTuple):
    """Points `(p, d)`, the Jacobian and the duration of the step from each, and success."""

    points: Array
    jacobians: Array
    elapsed: Array
    converged: Array


def for_map(system: System, settings: Settings, guess: Array) -> Solution:
    """The orbit near the `(p, d)` guess."""

    def step(state: Array) -> tuple[Array, Array]:
        sample = system.advance(state)
        return sample.state, jnp.zeros(()) if sample.elapsed is None else sample.elapsed

    return _newton(step, None, settings, guess)


def for_equilibrium(flow: Flow, settings: Settings, guess: Array) -> Solution:
    """A zero of the field, with the Jacobian of one exact sample."""

    def step(state: Array) -> tuple[Array, Array]:
        return state + flow.dt * flow.velocity(0.0, state), flow.dt

    solution = _newton(step, None, settings, guess)
    rates = solution.jacobians[0] - jnp.eye(guess.shape[1])
    return solution._replace(jacobians=jax.scipy.linalg.expm(rates, max_squarings=64)[None])


def for_cycle(flow: Flow, settings: Settings, guess: Array) -> Solution:
    """The cycle near the `(p, d + 1)` guess, whose last column is the time between its points."""

    def step(point: Array) -> tuple[Array, Array]:
        state = flow.sampled(jnp.abs(point[-1])).advance(point[:-1]).state
        return jnp.append(state, point[-1]), jnp.abs(point[-1])

    def anchor(point: Array) -> Array:
        """The first point may move only across the flow."""
        return jnp.append(flow.velocity(0.0, point[:-1]) * point[-1] / settings.scale**2, 0)

    timed = settings._replace(scale=jnp.append(settings.scale, guess[0, -1] / 2))
    points, jacobians, *rest = _newton(step, anchor, timed, guess)
    return Solution(points[:, :-1], jacobians[:, :-1, :-1], *rest)


def _newton(step: Callable, anchor: Callable | None, settings: Settings, guess: Array) -> Solution:
    def both(point: Array) -> tuple:
        image, elapsed = step(point)
        return image, (image, elapsed)

    def linearise(points: Array) -> tuple[Array, tuple[Array, Array]]:
        return lax.map(lambda point: lanes.call(jax.jacfwd(both, has_aux=True), point), points)

    def correction(points: Array, jacobians: Array, misses: Array) -> Array:
        row = None if anchor is None else lax.stop_gradient(anchor(points[0]) * scale)
        return _closing(jacobians * scale / scale[:, None], misses / scale, row)

    def improve(carry: tuple) -> tuple:
        solution, size, count = carry
        jacobians, (images, elapsed) = lax.stop_gradient(linearise(solution.points))
        misses = images - jnp.roll(solution.points, -1, axis=0)
        change = jnp.where(misses.any(), correction(solution.points, jacobians, misses), 0)
        length = jnp.maximum(jnp.abs(change).max(), jnp.abs(misses / scale).max() / 1e3)
        moved = solution.points + scale * change * jnp.minimum(1, reach / length)
        # A lane that has failed goes back to its guess, which costs little to integrate.
        sound = jnp.all(jnp.abs(moved - guess) / scale < settings.leash)
        moved, length = jnp.where(sound, moved, guess), jnp.where(sound, length, jnp.nan)
        # It ends one step after a small one, so that its Jacobians are those of the orbit.
        done = (size <= settings.tolerance) & (length <= settings.tolerance)
        new = Solution(moved, jacobians, elapsed, done), length
        old = solution, size
        return *jax.tree.map(lambda a, b: jnp.where(is_open(carry), a, b), new, old), count + 1

    def is_open(carry: tuple) -> Array:
        return ~carry[0].converged & ~jnp.isnan(carry[1]) & (carry[2] < settings.steps)

    guess, scale, reach = lax.stop_gradient((guess, settings.scale, settings.reach))
    count, size = guess.shape
    blank = Solution(guess, jnp.zeros((count, size, size)), jnp.zeros(count), jnp.bool_(False))
    init = blank, jnp.full((), jnp.inf), 0
    solution, _, _ = lax.while_loop(lambda carry: lanes.any_lane(is_open(carry)), improve, init)
    if not settings.differentiable:
        return solution

    # One more step has the value zero, and the derivative of the implicit function theorem.
    images = lax.map(lambda point: step(point)[0], solution.points)
    change = correction(solution.points, solution.jacobians, images - lax.stop_gradient(images))
    points = solution.points + scale * jnp.where(jnp.isfinite(change), change, 0)
    jacobians, (_, elapsed) = linearise(points)
    return Solution(points, jacobians, elapsed, solution.converged)


def _closing(jacobians: Array, misses: Array, anchor: Array | None) -> Array:
    """The changes with `change[i + 1] = jacobians[i] @ change[i] + misses[i]`, cyclically."""
    size = misses.shape[1]

    def compose(carry: tuple, step: tuple) -> tuple:
        (matrix, shift), (jacobian, miss) = carry, step
        return ((jacobian[:, :, None] * matrix).sum(1), (jacobian * shift).sum(1) + miss), carry

    init = jnp.eye(size), jnp.zeros(size)
    scanned: Any = lax.scan(compose, init, (jacobians, misses))
    (matrix, shift), (matrices, shifts) = scanned
    matrix = jnp.eye(size) - matrix
    if anchor is not None:
        matrix, shift = matrix.at[-1].set(anchor), shift.at[-1].set(0)
    return (matrices * jnp.linalg.solve(matrix, shift)).sum(2) + shifts
