"""Refine one orbit from a guess."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import ChaosError, as_count, as_numbers, as_positive, as_state, as_states
from ..core.memory import require_memory
from ..core.precision import in_float64
from ..core.types import ArrayLike, Numbers
from ..goals.orbit import ROUGHLY, Cycle, Orbit
from ..systems.flow import ACCURACY, Flow
from ..systems.network import Network
from ..systems.section import Section
from ..systems.space import Space
from ..systems.system import System, advance_batch, as_system
from . import newton
from .multipliers import multipliers, resolved
from .networks import DENSE_UP_TO, synchronous
from .newton import Settings, Solution, Solver

# A flow's cycle is solved in this many segments, so that no one of them magnifies an error much.
SEGMENTS = 8
# It is returned as a polygon of this many points, which is within 1e-5 of a circle's radius.
CYCLE_POINTS = 720


@in_float64
def fixed_point(system: System, guess: ArrayLike) -> Orbit:
    """The fixed point that Newton's method reaches from `guess`, with its multipliers.

    For an autonomous flow this is an equilibrium, and its multipliers are `exp(λ dt)`.
    For a network, a guess for one node gives the fixed point that all the nodes share, and so does
    any guess above 300 components. The result is differentiable in the system's parameters.

    Args:
        system: Any system. A driven flow must be sampled at the period of its drive.
        guess: One state.

    Returns:
        An orbit of one point.

    Raises:
        ChaosError: If Newton's method does not converge. Under `jit`, `converged` says so instead.

    Example:
        >>> cx.fixed_point(cx.systems.Henon(), [0.6, 0.2])
        Orbit(period=1, first point=[0.63135, 0.18941], multipliers=[-1.9237, 0.15595])
    """
    system = as_system(system)
    if isinstance(system, Network) and _is_synchronous(system, guess):
        return _synchronous(system, np.reshape(guess, (1, -1)), 1)
    guess = as_state("guess", guess, system.dimension)
    system = system.stamped(len(guess))
    solve = newton.for_equilibrium if is_autonomous(system, guess) else newton.for_map
    return _refined(system, solve, guess[None])


@in_float64
def periodic_orbit(
    system: System, guess: ArrayLike | Orbit, period: ArrayLike | None = None
) -> Orbit:
    """The periodic orbit that Newton's method reaches from `guess`, with its multipliers.

    The result is differentiable in the system's parameters.

    Args:
        system: Any system. An autonomous flow gives a `Cycle`.
        guess: One state with its `period`, all the `(p, d)` points, or an `Orbit`. For a section,
            a `Cycle` of its flow will do too.
        period: The number of points or, for an autonomous flow, a guess at the time of one turn.

    Returns:
        An `Orbit` or, for an autonomous flow, a `Cycle`. One that goes round in an angle counts.

    Raises:
        ChaosError: If Newton's method does not converge, or reaches an orbit of a shorter period.
            Under `jit`, `converged` flags the first instead.
    """
    system = as_system(system)
    if isinstance(guess, Cycle) and isinstance(system, Section):
        guess = _crossings(system, np.asarray(guess.points))
    elif isinstance(guess, Orbit):
        period = guess.period if period is None else period
        guess = guess.points
    if isinstance(system, Network) and _is_synchronous(system, guess):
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


def exact(system: System, goal: Orbit) -> Orbit:
    """The goal, refined if its points were rounded."""
    points, system = np.asarray(goal.points), system.stamped(goal.dimension)
    system.require_time_invariance(points[0])
    if goal.multipliers is not None:
        sample = advance_batch(system, points)
        allowed = 1e-12 * system.space.magnitudes(points)
        if np.all(
            goal.misses(sample.state)
            <= (allowed if sample.size is None else ACCURACY * sample.size)
        ):
            return goal
    goal.require_closed(system, ROUGHLY * system.space.rough_sizes(points, system.start))
    return fixed_point(system, points[0]) if goal.period == 1 else periodic_orbit(system, points)


def _is_synchronous(network: Network, guess: ArrayLike) -> bool:
    """Whether to solve for one node: in a large network, or from a guess for one node."""
    size = (as_numbers("guess", guess).shape or (1,))[-1]
    return size == network.node_dimension or len(network.start) > DENSE_UP_TO


def _synchronous(network: Network, guess: ArrayLike, period: ArrayLike | None) -> Orbit:
    guess = np.atleast_1d(guess) if batch.is_eager() else jnp.atleast_1d(jnp.asarray(guess))
    if guess.shape[-1] == network.dimension:
        nodes = guess.reshape(*guess.shape[:-1], network.nodes, -1)
        guess = network.node.space.beside(nodes, nodes[..., :1, :]).mean(axis=-2)
    orbit = periodic_orbit(network.node, guess, period)
    if batch.is_eager():
        return synchronous(network, orbit)
    points = jnp.tile(orbit.points, network.nodes)
    return Orbit(points, orbit.multipliers, None, orbit.converged, angles=network.angles)


def is_autonomous(system: System, state: Numbers) -> bool:
    """Whether the system is a flow that does not read the time, whose orbits are curves."""
    return isinstance(system, Flow) and not system.is_driven(len(state))


def along(system: System, state: Array, count: int) -> Array:
    """`count` states of an orbit, unchecked."""
    return lanes.scan(lambda index, s: (system.advance(s, index).state, s), state, count)[1]


def _refined(system: System, solve: Solver, guess: Numbers) -> Orbit:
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
    if not is_prime(orbit.points[None], np.asarray(solution.scale), system.space)[0]:
        raise ChaosError(
            f"From this guess Newton's method reaches an orbit of a shorter period, through "
            f"{orbit.points[0]}. Try another guess, or search with cx.periodic_orbits."
        )
    return orbit


def _solved(
    system: System, solve: Solver, guess: Array, differentiable: bool
) -> tuple[Orbit, Solution]:
    # Long steps would throw the points of a longer orbit on to those of another.
    longest = 0.25 if len(guess) > 1 else jnp.inf
    solution = solve(system, Settings(None, longest, differentiable=differentiable), guess)
    return described(system, solve, solution), solution


def described(system: System, solve: Solver, solution: Solution) -> Orbit:
    """The orbit, with its multipliers and its duration."""
    duration = solution.elapsed.sum() if system.continuous else None
    known = multipliers(solution.jacobians), duration, solution.converged
    if solve is not newton.for_cycle or not isinstance(system, Flow):
        return Orbit(solution.points, *known, angles=system.angles)
    fine = system.sampled(solution.elapsed.sum() / CYCLE_POINTS)
    points = jax.vmap(lambda point: along(fine, point, CYCLE_POINTS // SEGMENTS))(solution.points)
    return Cycle(points.reshape(CYCLE_POINTS, -1), *known, angles=system.angles)


def tidied(orbit: Orbit, jacobians: Numbers, scale: Numbers) -> Orbit:
    """A converged orbit as NumPy arrays, which stay float64 in every mode."""
    points, scale = np.asarray(orbit.points), np.asarray(scale)
    values = resolved(np.asarray(orbit.multipliers), np.asarray(jacobians), scale)
    # Newton's method only ever approaches zero.
    points = orbit.space.tidied(np.where(np.abs(points) < 1e-20 * scale, 0, points))
    duration = None if orbit.duration is None else np.asarray(orbit.duration)
    real = values if values.imag.any() else values.real
    return type(orbit)(points, real, duration, angles=orbit.angles)


def is_prime(orbits: np.ndarray, scale: np.ndarray, space: Space) -> np.ndarray:
    """Which of `(n, p, d)` orbits are no repetition of a shorter one, by their harmonics."""
    count = orbits.shape[1]
    # A curve's high harmonics fold back onto the others, so only its low ones are asked.
    asked = count // 2 if count < CYCLE_POINTS else count // 10
    harmonics = np.fft.rfft(space.embedded(orbits, scale), axis=1)
    sizes = np.abs(harmonics).max(axis=2)[:, : asked + 1] / count
    # Below these sizes a harmonic is the error of Newton's method, or of a curve's integration.
    present = np.where(sizes > (1e-7 if count < CYCLE_POINTS else 1e-5), np.arange(asked + 1), 0)
    divisor = np.gcd.reduce(present, axis=1)
    return (np.gcd(divisor, count) if count < CYCLE_POINTS else divisor) == 1


def _crossings(section: Section, curve: np.ndarray) -> np.ndarray:
    following = np.roll(curve, -1, axis=0)
    before, after = section.offset_from_plane(curve), section.offset_from_plane(following)
    at = (before < 0) & (after >= 0) & section.is_near_plane(curve)
    if not at.any():
        raise ChaosError("The cycle never crosses the section in its direction.")
    share = (before[at] / (before[at] - after[at]))[:, None]
    sides = section.flow.space.difference(following[at], curve[at])
    return section.project(curve[at] + share * sides)
