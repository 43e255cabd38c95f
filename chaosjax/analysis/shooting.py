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


class Search(NamedTuple):
    """The settings of Newton's method. Lengths are in units of `scale`, one per component."""

    scale: Any
    reach: Any  # The longest step.
    leash: Any = np.inf  # How far it may stray from the guess.
    tolerance: Any = 1e-9
    steps: Any = 60
    differentiable: bool = False


class Shot(NamedTuple):
    """Points `(p, d)`, the Jacobian and the duration of the step from each, and success."""

    points: Array
    jacobians: Array
    elapsed: Array
    converged: Array


def for_map(system: System, search: Search, guess: Array) -> Shot:
    """The orbit near the `(p, d)` guess."""

    def step(state: Array) -> tuple[Array, Array]:
        sample = system.advance(state)
        return sample.state, jnp.zeros(()) if sample.elapsed is None else sample.elapsed

    return _newton(step, None, search, guess)


def for_equilibrium(flow: Flow, search: Search, guess: Array) -> Shot:
    """A zero of the field, with the Jacobian of one sample."""

    def step(state: Array) -> tuple[Array, Array]:
        return state + flow.dt * flow.velocity(0.0, state), flow.dt

    shot = _newton(step, None, search, guess)
    rates = shot.jacobians[0] - jnp.eye(guess.shape[1])
    return shot._replace(jacobians=jax.scipy.linalg.expm(rates, max_squarings=64)[None])


def for_cycle(flow: Flow, search: Search, guess: Array) -> Shot:
    """The cycle near the `(p, d + 1)` guess, whose last column is the time between its points."""

    def step(point: Array) -> tuple[Array, Array]:
        state = flow.sampled(jnp.abs(point[-1])).advance(point[:-1]).state
        return jnp.append(state, point[-1]), jnp.abs(point[-1])

    def anchor(point: Array) -> Array:
        """The first point may move only across the flow."""
        return jnp.append(flow.velocity(0.0, point[:-1]) * point[-1] / search.scale**2, 0)

    timed = search._replace(scale=jnp.append(search.scale, guess[0, -1] / 2))
    shot = _newton(step, anchor, timed, guess)
    return shot._replace(points=shot.points[:, :-1], jacobians=shot.jacobians[:, :-1, :-1])


def _newton(step: Callable, anchor: Callable | None, search: Search, guess: Array) -> Shot:
    def both(point: Array) -> tuple:
        image, elapsed = step(point)
        return image, (image, elapsed)

    def linearise(points: Array) -> tuple[Array, tuple[Array, Array]]:
        return lax.map(lambda point: lanes.call(jax.jacfwd(both, has_aux=True), point), points)

    def correction(points: Array, jacobians: Array, misses: Array) -> Array:
        row = None if anchor is None else lax.stop_gradient(anchor(points[0]) * scale)
        return _closing(jacobians * scale / scale[:, None], misses / scale, row)

    def improve(carry: tuple) -> tuple:
        shot, size, count = carry
        jacobians, (images, elapsed) = lax.stop_gradient(linearise(shot.points))
        misses = images - jnp.roll(shot.points, -1, axis=0)
        change = jnp.where(misses.any(), correction(shot.points, jacobians, misses), 0)
        length = jnp.maximum(jnp.abs(change).max(), jnp.abs(misses / scale).max() / 1e3)
        moved = shot.points + scale * change * jnp.minimum(1, reach / length)
        # A lane that has failed goes back to its guess, which costs little to integrate.
        sound = jnp.all(jnp.abs(moved - guess) / scale < search.leash)
        moved, length = jnp.where(sound, moved, guess), jnp.where(sound, length, jnp.nan)
        # It ends one step after a small one, so that its Jacobians are those of the orbit.
        done = (size <= search.tolerance) & (length <= search.tolerance)
        new = Shot(moved, jacobians, elapsed, done), length
        old = shot, size
        return *jax.tree.map(lambda a, b: jnp.where(is_open(carry), a, b), new, old), count + 1

    def is_open(carry: tuple) -> Array:
        return ~carry[0].converged & ~jnp.isnan(carry[1]) & (carry[2] < search.steps)

    guess, scale, reach = lax.stop_gradient((guess, search.scale, search.reach))
    count, size = guess.shape
    blank = Shot(guess, jnp.zeros((count, size, size)), jnp.zeros(count), jnp.bool_(False))
    init = blank, jnp.full((), jnp.inf), 0
    shot, _, _ = lax.while_loop(lambda carry: lanes.any_lane(is_open(carry)), improve, init)
    if not search.differentiable:
        return shot

    # One more step has the value zero, and the derivative of the implicit function theorem.
    images = lax.map(lambda point: step(point)[0], shot.points)
    change = correction(shot.points, shot.jacobians, images - lax.stop_gradient(images))
    points = shot.points + scale * jnp.where(jnp.isfinite(change), change, 0)
    jacobians, (_, elapsed) = linearise(points)
    return Shot(points, jacobians, elapsed, shot.converged)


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
