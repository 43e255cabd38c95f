"""Refine one orbit from a guess."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import ChaosError, as_count, as_numbers, as_positive, as_state, as_states
from ..core.memory import require_memory
from ..core.precision import in_float64
from ..core.types import ArrayLike, Numbers
from ..systems.flow import Flow
from ..systems.network import Network
from ..systems.orbit import Cycle, Orbit
from ..systems.section import Section
from ..systems.system import System, as_system
from . import newton
from .multipliers import multipliers, resolved
from .networks import synchronous
from .newton import Settings, Solution

# The segments that a flow's cycle is solved in, and the points that it is returned as.
SEGMENTS = 8
CYCLE_POINTS = 720
_DENSE_UP_TO = 300


@in_float64
def fixed_point(system: System, guess: ArrayLike) -> Orbit:
    """The fixed point that Newton's method reaches from `guess`, with its multipliers.

    For an autonomous flow this is an equilibrium, and its multipliers are `exp(λ dt)`.
    For a network, a guess for one node gives the fixed point that all the nodes share, and so does
    any guess above 300 components. The result is differentiable in the system's parameters.

    Example:
        >>> cx.fixed_point(cx.systems.Henon(), [0.6, 0.2])
        Orbit(period=1, first point=[0.63135, 0.18941], multipliers=[-1.9237, 0.15595])
    """
    system = as_system(system)
    if _is_synchronous(system, guess):
        return _synchronous(system, np.reshape(guess, (1, -1)), 1)
    guess = as_state("guess", guess, system.dimension)
    system = system.stamped(len(guess))
    solve = newton.for_equilibrium if is_autonomous(system, guess) else newton.for_map
    return _refined(system, solve, guess[None])


@in_float64
def periodic_orbit(system: System, guess: ArrayLike, period: ArrayLike | None = None) -> Orbit:
    """The periodic orbit that Newton's method reaches from `guess`, with its multipliers.

    The result is differentiable in the system's parameters. An eager call raises if the orbit
    that it reaches has a shorter period.

    Args:
        system: Any system. An autonomous flow gives a `Cycle`.
        guess: One state with its `period`, all the `(p, d)` points, or an `Orbit`. For a section,
            a `Cycle` of its flow will do too.
        period: The number of points or, for an autonomous flow, a guess at the time of one turn.
    """
    system = as_system(system)
    if isinstance(guess, Cycle) and isinstance(system, Section):
        guess = _crossings(system, np.asarray(guess.points))
    elif isinstance(guess, Orbit):
        guess, period = guess.points, guess.period if period is None else period
    if _is_synchronous(system, guess):
        return _synchronous(system, guess, period)
    points, single = as_states("guess", guess, system.dimension)
    system = system.stamped(points.shape[1])
    if single and period is None:
        raise ChaosError("`period` is needed with a single state as the guess.")

    if isinstance(system, Flow) and is_autonomous(system, points[0]):
        system = system.adaptive()
        span = as_positive("period", period) / SEGMENTS
        points = batch.run(along, system.sampled(span), points[0], SEGMENTS)
        return _refined(system, newton.for_cycle, jnp.insert(points, len(points[0]), span, 1))
    period = len(points) if period is None else as_count("period", period, most=10_000)
    if single:
        points = batch.run(along, system, points[0], period)
    elif period != len(points):
        raise ChaosError(f"`period` is {period}, but `guess` has {len(points)} points.")
    return _refined(system, newton.for_map, points)


def _is_synchronous(system: System, guess: Any) -> bool:
    """Whether to solve for one node: in a large network, or from a guess for one node."""
    if not isinstance(system, Network):
        return False
    size = (as_numbers("guess", guess).shape or (1,))[-1]
    return size == system.node.dimension or len(system.start) > _DENSE_UP_TO


def _synchronous(network: Any, guess: Any, period: Any) -> Orbit:
    guess = np.atleast_1d(guess) if batch.is_eager() else jnp.atleast_1d(jnp.asarray(guess))
    if guess.shape[-1] == network.dimension:
        guess = guess.reshape(*guess.shape[:-1], network.nodes, -1).mean(axis=-2)
    orbit = periodic_orbit(network.node, guess, period)
    if batch.is_eager():
        return synchronous(network, orbit)
    return Orbit(jnp.tile(orbit.points, network.nodes), orbit.multipliers, None, orbit.converged)


def is_autonomous(system: System, state: Numbers) -> bool:
    """Whether the system is a flow that does not read the time, whose orbits are curves."""
    return isinstance(system, Flow) and not system.is_driven(len(state))


def along(system: System, state: Array, count: int) -> Array:
    """`count` states of an orbit, unchecked."""
    return lanes.scan(lambda index, s: (system.advance(s, index).state, s), state, count)[1]


def _refined(system: System, solve: Any, guess: Numbers) -> Orbit:
    size = 80.0 * len(guess) * guess.shape[1] ** 2
    require_memory("The Jacobian", size, "pass the goal as a plain array")
    states = guess[:, :-1] if solve is newton.for_cycle else guess
    system.require_time_invariance(states[0])
    orbit, solution = batch.run(_solved, system.precise(), solve, guess, not batch.is_eager())
    if not batch.is_eager():
        return orbit
    if not orbit.converged:
        raise ChaosError(
            f"Newton's method did not converge from the guess {np.squeeze(states[0])}. Try a "
            "guess closer to the orbit, or search with cx.periodic_orbits."
        )
    orbit = tidied(orbit, solution.jacobians, solution.scale)
    if not is_prime(orbit.points[None], np.asarray(solution.scale))[0]:
        raise ChaosError(
            f"From this guess Newton's method reaches an orbit of a shorter period, through "
            f"{orbit.points[0]}. Try another guess, or search with cx.periodic_orbits."
        )
    return orbit


def _solved(
    system: System, solve: Any, guess: Array, differentiable: bool
) -> tuple[Orbit, Solution]:
    reach = 0.25 if len(guess) > 1 else jnp.inf
    solution = solve(system, Settings(None, reach, differentiable=differentiable), guess)
    return described(system, solve, solution), solution


def described(system: Any, solve: Any, solution: Solution) -> Orbit:
    """The orbit, with its multipliers and its duration."""
    duration = solution.elapsed.sum() if system.continuous else None
    known = multipliers(solution.jacobians), duration, solution.converged
    if solve is not newton.for_cycle:
        return Orbit(solution.points, *known)
    fine = system.sampled(solution.elapsed.sum() / CYCLE_POINTS)
    points = jax.vmap(lambda point: along(fine, point, CYCLE_POINTS // SEGMENTS))(solution.points)
    return Cycle(points.reshape(CYCLE_POINTS, -1), *known)


def tidied(orbit: Orbit, jacobians: Numbers, scale: Numbers) -> Orbit:
    """A converged orbit as NumPy arrays, which stay float64 in every mode."""
    points, scale = np.asarray(orbit.points), np.asarray(scale)
    values = resolved(np.asarray(orbit.multipliers), np.asarray(jacobians), scale)
    # Newton's method only ever approaches zero.
    points = np.where(np.abs(points) < 1e-20 * scale, 0, points)
    duration = None if orbit.duration is None else np.asarray(orbit.duration)
    real = values if values.imag.any() else values.real
    return type(orbit)(points, real, duration)


def is_prime(orbits: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Which of `(n, p, d)` orbits are no repetition of a shorter one, by their harmonics."""
    count = orbits.shape[1]
    # A curve's high harmonics fold back onto the others, so only its low ones are asked.
    asked = count // 2 if count < CYCLE_POINTS else count // 10
    sizes = np.abs(np.fft.rfft(orbits / scale, axis=1)).max(axis=2)[:, : asked + 1] / count
    present = np.where(sizes > (1e-7 if count < CYCLE_POINTS else 1e-5), np.arange(asked + 1), 0)
    divisor = np.gcd.reduce(present, axis=1)
    return (np.gcd(divisor, count) if count < CYCLE_POINTS else divisor) == 1


def _crossings(section: Section, curve: np.ndarray) -> np.ndarray:
    following = np.roll(curve, -1, axis=0)
    before, after = section.height(curve), section.height(following)
    at = (before < 0) & (after >= 0)
    if not at.any():
        raise ChaosError("The cycle never crosses the section in its direction.")
    share = (before[at] / (before[at] - after[at]))[:, None]
    return section.project(curve[at] + share * (following[at] - curve[at]))
