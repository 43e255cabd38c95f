"""Refine one orbit from a guess, by Newton's method."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optimistix as optx
from jax import Array

from ..core import batch
from ..core.checks import ChaosError, as_state, require_memory
from ..core.precision import in_float64
from ..systems.flow import Flow
from ..systems.orbit import Orbit
from ..systems.system import System, as_system


@in_float64
def fixed_point(system: System, guess: Any) -> Orbit:
    """The fixed point that Newton's method reaches from `guess`, with its multipliers.

    For an autonomous flow this is an equilibrium, and its multipliers are those of one sample.
    """
    system = as_system(system).precise()
    guess = as_state("guess", guess, system.dimension)
    require_memory("The Jacobian", 80.0 * len(guess) ** 2, "pass the goal as a plain array")
    system.require_time_invariance(guess)
    return checked(batch.run(_fixed_point, system, guess), guess)


def _fixed_point(system: System, guess: Array) -> Orbit:
    def residual(state: Array) -> Array:
        if isinstance(system, Flow) and not system.is_driven(state):
            return system.velocity(0.0, state)
        return system.advance(state).state - state

    point, converged = newton(residual, guess)
    return described(system, point[None], converged)


def newton(
    residual: Callable[[Array], Array], guess: Array, steps: int = 50
) -> tuple[Array, Array]:
    """A root, and whether it is one. The test does not depend on the units of the state."""
    solver: Any = optx.Newton(rtol=1e-13, atol=1e-300)
    solution: Any = optx.root_find(
        lambda x, _: residual(x), solver, guess, max_steps=steps, throw=False
    )
    root = solution.value
    size = jnp.maximum(jnp.abs(root).max(), 1e-6 * jnp.abs(guess).max())
    miss = residual(root)
    correction = jnp.linalg.solve(jax.jacfwd(residual)(root), miss)
    return root, jnp.all(miss == 0) | jnp.all(jnp.abs(correction) <= 1e-9 * size)


def described(system: System, points: Array, converged: Array) -> Orbit:
    """The orbit through these points, with its multipliers and duration."""

    def linearised(state: Array) -> tuple[Array, Any]:
        return jax.jacfwd(
            lambda s: (lambda out: (out.state, out))(system.advance(s)), has_aux=True
        )(state)

    jacobians, samples = jax.vmap(linearised)(points)
    duration = None if samples.elapsed is None else samples.elapsed.sum()
    return Orbit(points, multipliers(jacobians), duration, converged)


def multipliers(jacobians: Array) -> Array:
    """The eigenvalues of the product of `(p, d, d)` Jacobians, largest first."""
    values = jnp.linalg.eigvals(functools.reduce(lambda product, j: j @ product, jacobians))
    values = values[jnp.argsort(-jnp.abs(values))]
    # Rounding in the product swamps a tiny multiplier, which the determinants still give.
    others = jnp.prod(values[:-1])
    swamped = (jnp.abs(values[-1]) < 1e-6 * jnp.abs(values[0])) & (len(values) <= 3)
    swamped &= jnp.abs(values[-2:][0]) > 1e-6 * jnp.abs(values[0])
    smallest = jnp.prod(jnp.linalg.det(jacobians)) / jnp.where(swamped, others.real, 1)
    return values.at[-1].set(jnp.where(swamped, smallest, values[-1]))


def checked(orbit: Orbit, guess: Any) -> Orbit:
    """Raise if an eager search failed, and show real multipliers as real."""
    if not batch.is_eager():
        return orbit
    if not orbit.converged:
        raise ChaosError(
            f"Newton's method did not converge from the guess {np.squeeze(guess)}. Try a guess "
            "closer to the orbit, or search with cx.periodic_orbits."
        )
    return tidied(orbit)


def tidied(orbit: Orbit) -> Orbit:
    """A converged orbit as NumPy arrays, which stay float64 in every mode."""
    values = np.asarray(orbit.multipliers)
    duration = None if orbit.duration is None else np.asarray(orbit.duration)
    return Orbit(np.asarray(orbit.points), values if values.imag.any() else values.real, duration)
