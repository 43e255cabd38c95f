"""Search for every periodic orbit of a period."""

import functools
import warnings
from operator import itemgetter

import jax
import numpy as np
from jax import Array
from numpy.random import Generator
from scipy.spatial import KDTree

from ..core import batch
from ..core.checks import as_count, as_key, as_levels, as_positive, as_rng
from ..core.memory import require_memory
from ..core.modules import replaced
from ..core.precision import in_float64
from ..core.rounding import magnitude
from ..core.types import ArrayLike
from ..goals.orbit import Cycle, Orbit
from ..rollout.free import as_starts, sample_attractor
from ..systems.flow import Flow
from ..systems.section import Section
from ..systems.system import System, as_system
from . import newton
from .newton import Settings, Solver
from .orbits import SEGMENTS, along, described, is_autonomous, is_prime, tidied

# The most batches of guesses, which bounds the time.
_ROUNDS = 40
# The search ends when this many rounds in a row find nothing new, or a third of all so far.
_QUIET = 2
# A flow's close returns are looked for at this many times, which is 32 to a segment.
_LAGS = 32 * SEGMENTS
# Two orbits whose fingerprints differ by less are one. Newton's method is far more exact.
_SAME = 1e-6


@in_float64
def periodic_orbits(
    system: System,
    period: ArrayLike,
    key: Array | None = None,
    *,
    within: ArrayLike | None = None,
    guesses: int | None = None,
) -> list[Orbit]:
    """The prime orbits of a period, each once, on and around the attractor.

    Newton's method runs on batches of guesses, from close returns and from all over the
    attractor's bounding box, until further batches find nothing new. That is no proof that none
    is left. If 40 batches are not enough, it warns. Each orbit begins at its least first
    component, and the list is sorted by duration, else by that point.

    Args:
        system: Any system with a `start`.
        period: The number of points. For an autonomous flow, the longest time that a turn may
            take: every `Cycle` up to it is sought.
        key: Seeds the guesses.
        within: Keep only the orbits whose every point is within this distance of the attractor,
            as 100,000 samples show it. Small controls cannot reach the others.
        guesses: How many go in a batch: by default 4,096 for a map and 512 for a flow or section.

    Returns:
        A list, which may be empty. For an autonomous flow, each of its orbits is a `Cycle`.

    Raises:
        ChaosError: If the system has no attractor from its `start`, or is a driven flow that is
            not sampled at the period of its drive.

    Example:
        >>> len(cx.periodic_orbits(cx.systems.Henon(), 4))
        1
    """
    system = as_system(system)
    (start,), _ = as_starts(system, None)
    system = system.stamped(len(start))
    cycles = is_autonomous(system, start)
    period = float(as_positive("period", period)) if cycles else as_count("period", period, 1, 200)
    usual = 512 if system.continuous else 4096
    count = as_count("guesses", usual if guesses is None else guesses)
    size = 64.0 * count * len(start) * (_LAGS if cycles else period * (len(start) + 4))
    require_memory(f"A search with {count:,} guesses", size, "lower `guesses`")
    within = None if within is None else as_levels("within", within, len(start))
    system.require_time_invariance(start)

    key = as_key(key)
    rng = as_rng(key)
    cloud = np.asarray(sample_attractor(system, 4 * count, key))
    scale = _scale(system, cloud)
    solve: Solver
    plant, solve, guess = system, newton.for_map, functools.partial(_map_guesses, system)
    if cycles and isinstance(system, Flow):
        plant, solve = system.adaptive(), newton.for_cycle
        guess = functools.partial(_cycle_guesses, system.adaptive())

    found: list[Orbit] = []
    seen, quiet = np.zeros((0, 4)), 0
    for batches in range(1, _ROUNDS + 1):
        tries = guess(cloud, period, scale, rng)
        if system.continuous:
            # A first pass at the usual accuracy leaves few orbits to integrate tightly.
            rough, marks = _solutions(plant, solve, tries, _settings(scale, 1e-4, 12))
            tries = _as_guesses([rough[i] for i in _unseen(marks, seen)])
        fresh, marks = _solutions(plant.precise(), solve, tries, _settings(scale, 1e-9, 40))
        new = [i for i in _unseen(marks, seen) if not cycles or fresh[i].period <= period]
        found += [fresh[i] for i in new]
        seen = np.vstack([seen, marks])
        cloud = np.asarray(sample_attractor(system, 4 * count, jax.random.fold_in(key, batches)))
        quiet = 0 if new else quiet + 1
        if quiet >= max(_QUIET, batches / 3):
            break
    else:
        message = f"The search may have missed orbits: it has {len(found):,}. Raise `guesses`."
        warnings.warn(message, stacklevel=3)
    if within is not None:
        cloud = np.asarray(sample_attractor(system, 100_000, key))
        tree = system.space.in_units(within).tree(cloud / within)
        found = [o for o in found if tree.query(o.points / within, p=np.inf)[0].max() <= 1]
    found = [_from_least(orbit) for orbit in found]
    return sorted(found, key=lambda o: (np.round(o.duration or 0, 7), *o.points[0]))


def _scale(system: System, cloud: np.ndarray) -> np.ndarray:
    """The attractor's extent in each component. Where it is flat, it still needs a length."""
    sizes = system.space.magnitudes(cloud, system.start)
    scale = np.maximum(np.ptp(system.space.centred(cloud), axis=0), 1e-3 * sizes)
    if scale.min() < 1e-7 * scale.max():  # Small units, or only what rounding has left of a zero.
        inputs = batch.over_batch(_inputs, (system,), (cloud[: batch.FEW],), batch.FEW, len(scale))
        scale = np.maximum(scale, 1e-3 * inputs.max(axis=0))
    return np.where(scale > 1e-100, scale, scale.max() or 1.0)


def _inputs(system: System, state: Array) -> Array:
    """The size of the terms that make up each component's next value."""
    if isinstance(system, Section):
        return system.project(_inputs(system.flow, system.lift(state)))
    if isinstance(system, Flow):
        return system.dt * magnitude(system.velocity, 0 * system.dt, state)
    return magnitude(lambda s: system.advance(s).state, state)


def _settings(scale: np.ndarray, tolerance: float, steps: int) -> Settings:
    """Steps stay well within the attractor, and a guess that leaves it far behind is given up."""
    return Settings(scale, 0.25, 1.5, np.asarray(tolerance), np.asarray(steps))


def _orbits_from(system: System, starts: np.ndarray, count: int) -> np.ndarray:
    return batch.over_batch(_along, (system, count), (starts,), batch.COSTLY, starts.shape[1])


def _along(system: System, count: int, start: Array) -> Array:
    return along(system, start, count)


def _map_guesses(
    system: System, cloud: np.ndarray, period: float, scale: np.ndarray, rng: Generator
) -> np.ndarray:
    """Close returns; other stretches of orbit, disturbed; and points at random."""
    count = len(cloud) // 4
    stretches = _orbits_from(system, cloud, int(period) + 1)
    misses = np.abs(system.space.difference(stretches[:, -1], cloud) / scale).max(axis=1)
    guesses = stretches[np.argsort(misses), :-1]
    others = guesses[rng.choice(len(cloud), count - count // 2)]
    others += scale * rng.normal(size=others.shape) * 0.1 * rng.random((len(others), 1, 1)) ** 3
    wild = others[: count // 8]
    wild[:] = system.space.centred(cloud).min(axis=0) + scale * rng.uniform(-0.2, 1.2, wild.shape)
    guesses = np.concatenate([guesses[: count // 2], others])
    return system.space.confined(guesses)


def _cycle_guesses(
    flow: Flow, cloud: np.ndarray, period: float, scale: np.ndarray, rng: Generator
) -> np.ndarray:
    """Stretches of orbit that end where they come closest to their beginning."""
    dt = np.asarray(1.1 * period / _LAGS)
    stretches = _orbits_from(flow.sampled(dt), cloud, _LAGS + 2)
    misses = np.linalg.norm(flow.space.difference(stretches, cloud[:, None]) / scale, axis=2)
    dips = (misses[:, 1:-1] < misses[:, :-2]) & (misses[:, 1:-1] <= misses[:, 2:])
    rows, lags = np.nonzero(dips)
    lags += 1
    # Chance in the ranking lets the rarer orbits in, whose returns are never the closest.
    ranks = np.argsort(misses[rows, lags] * rng.random(len(rows)) ** 2)[: len(cloud) // 4]
    rows, spans = rows[ranks], lags[ranks] / SEGMENTS
    points = stretches[rows[:, None], np.rint(spans[:, None] * np.arange(SEGMENTS)).astype(int)]
    return np.dstack([points, np.repeat(dt * spans[:, None], SEGMENTS, axis=1)])


def _solutions(
    system: System, solve: Solver, guesses: np.ndarray, settings: Settings
) -> tuple[list[Orbit], np.ndarray]:
    """The distinct prime orbits that the guesses lead to, and their fingerprints."""
    scale, space = np.asarray(settings.scale), system.space
    size = len(scale) ** 2
    if not len(guesses):
        return [], np.zeros((0, 4))
    solutions = batch.over_batch(solve, (system, settings), (guesses,), batch.FEW, size)
    beyond = np.abs(space.difference(solutions.points, space.confined(solutions.points)))
    good = solutions.converged & (beyond <= 1e-9 * scale).all(axis=(1, 2))
    if not good.any():
        return [], np.zeros((0, 4))
    solutions = jax.tree.map(itemgetter(good), solutions)
    orbits = batch.over_batch(described, (system, solve), (solutions,), batch.FEW, size)
    kept = np.flatnonzero(is_prime(orbits.points, scale, space))
    marks = _fingerprints(space.embedded(orbits.points[kept], scale))
    _, firsts = np.unique(np.round(marks / _SAME), axis=0, return_index=True)
    found = [
        tidied(jax.tree.map(itemgetter(i), orbits), solutions.jacobians[i], scale)
        for i in kept[firsts]
    ]
    return found, marks[firsts]


def _as_guesses(orbits: list[Orbit]) -> np.ndarray:
    if not (orbits and isinstance(orbits[0], Cycle)):
        return np.array([orbit.points for orbit in orbits])
    every = len(orbits[0].points) // SEGMENTS
    return np.array(
        [np.insert(o.points[::every], o.dimension, o.period / SEGMENTS, axis=1) for o in orbits]
    )


def _fingerprints(orbits: np.ndarray) -> np.ndarray:
    """Four averages over each of `(n, p, d)` orbits, which do not depend on where it begins."""
    waves = np.random.default_rng(0).normal(0, 6, (orbits.shape[2] + 1, 4))
    return np.cos(orbits @ waves[1:] + waves[0]).mean(axis=1)


def _unseen(marks: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The indices of the fingerprints that match no earlier one."""
    pairs = KDTree(np.vstack([seen, marks])).query_pairs(_SAME, output_type="ndarray")
    return np.setdiff1d(np.arange(len(marks)), pairs[:, 1] - len(seen))


def _from_least(orbit: Orbit) -> Orbit:
    points = np.roll(orbit.points, -np.argmin(orbit.points[:, 0]), axis=0)
    return replaced(orbit, points=points)
