"""A model of a recorded system, as an ensemble whose members differ as far as the data allow."""

from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jaxtyping import Float
from numpy.random import Generator
from scipy.spatial import KDTree

from ..core import lanes
from ..core.checks import ChaosError
from ..core.modules import replaced
from ..core.records import record
from ..core.types import Index, Levels, Numbers, State, States
from ..goals.orbit import Orbit
from ..regression import local
from ..regression.cells import Cells
from ..regression.regressor import scale_of
from ..systems.space import Angles, Space
from ..systems.system import Sample, System

# The best fit and seven draws: twice the samples that a planner's cell has by default.
_MEMBERS = 8
# Each cell takes a local fit, so this bounds the time for a recording of any length.
_MOST_CELLS = 2**13
# Samples at which each setting of the fits is cross-validated.
_PROBES = 400


class _Fitted(System):
    """A system that is nothing but its fit."""

    @property  # type: ignore[misc]
    def params(self) -> None:  # type: ignore[override]
        return None

    @property  # type: ignore[misc]
    def start(self) -> None:  # type: ignore[override]
        return None

    def with_params(self, params: None) -> Self:
        return self


@record("local fits", "cells degree centres rates coefficients angles")
class Surrogate(_Fitted):
    """A polynomial on each cell. Member 0 is the best fit, and the others are posterior draws.

    Attributes:
        rates: One over the units in which each cell's polynomial takes its offsets.
        coefficients: A row for each cell, member and term, in that order.
        number: The member that it steps by, if not the best fit.
    """

    cells: Cells
    degree: int = eqx.field(static=True)
    centres: Float[Numbers, "cells d"]
    rates: Float[Numbers, "cells d"]
    coefficients: Float[Numbers, "rows d"]
    space: Space
    number: Index | None

    def __init__(
        self,
        cells: Cells,
        degree: int,
        centres: Numbers,
        rates: Numbers,
        coefficients: Numbers,
        angles: Angles | None = None,
    ) -> None:
        self.cells, self.degree, self.space, self.number = cells, degree, Space(angles), None
        self.centres, self.rates, self.coefficients = centres, rates, coefficients

    def member(self, number: Index) -> Self:
        return replaced(self, number=number)

    def advance(self, state: State, index: Index = 0, force: State | None = None) -> Sample:
        cell = self.cells(self.space.wrapped(state))
        offset = self.space.difference(state, lanes.take(self.centres, cell))
        row = cell * _MEMBERS + (0 if self.number is None else self.number % _MEMBERS)
        terms = local.monomials(offset * lanes.take(self.rates, cell), self.degree)
        products = (
            t * lanes.take(self.coefficients, row * len(terms) + i) for i, t in enumerate(terms)
        )
        return Sample(self.space.wrapped(sum(products, jnp.zeros_like(state))))


class Alternating(_Fitted):
    """An uncertain model as a plant to try a controller on: its members take turns."""

    model: Surrogate

    def __init__(self, model: Surrogate) -> None:
        self.model = model

    @property  # type: ignore[misc]
    def space(self) -> Space:  # type: ignore[override]
        return self.model.space

    def advance(self, state: State, index: Index = 0, force: State | None = None) -> Sample:
        return self.model.member(index).advance(state)


def best_fit(state: State, surrogate: Surrogate) -> State:
    """A surrogate as the function of a `Map`."""
    return surrogate.advance(state).state


def towards(
    points: States, cloud: States, least: Levels, count: int, space: Space, rng: Generator
) -> States:
    """States between the goal and the nearest tenth of the attractor, which may keep away from it.

    Their distances are spread evenly on a logarithmic scale, down to `least`.
    """
    scale, phases = scale_of(space.centred(cloud)), rng.integers(len(points), size=count)
    share = max(len(cloud) // (10 * len(points)), 2)
    _, nearest = space.in_units(scale).tree(cloud / scale).query(points / scale, share)
    chosen = cloud[nearest[phases, rng.integers(share, size=count)]]
    offsets = space.difference(chosen, points[phases])
    lengths = np.abs(offsets / least).max(axis=1, keepdims=True)
    shrunk = offsets / np.maximum(lengths, 1) ** rng.random((count, 1))
    return space.wrapped(points[phases] + shrunk + least * rng.uniform(-1, 1, offsets.shape))


class Estimate(NamedTuple):
    """A surrogate to plan on, and a fresh draw of it to check on.

    `error` is the typical miss of a held-out sample, and the noise levels are those that explain
    the residuals. `gap` is how near the recording comes to the goal.
    """

    model: Surrogate
    other: Surrogate
    error: np.ndarray
    observation_noise: np.ndarray
    process_noise: np.ndarray
    gap: float


def estimate(
    states: States, images: States, goal: Orbit, reach: Levels, rng: Generator
) -> Estimate:
    """Fit the steps from `states` to `images`, for displacements of up to `reach` from them."""
    states, images = np.split(np.unique(np.hstack([states, images]), axis=0), 2, axis=1)
    points, scale = np.asarray(goal.points), scale_of(goal.space.centred(states))
    x, y, unit = states / scale, images / scale, reach / scale
    space = goal.space.in_units(scale)
    tree = space.tree(x)
    degree, count, closest = _best_setting(tree, y, unit, space, rng)
    gap = max(goal.space.distances(states, point).min() for point in points)
    _require_goal(
        local.fit(tree, y, points / scale, degree, count, space=space),
        degree,
        goal,
        scale,
        unit,
        gap,
    )

    # Cells follow the samples, and also fill any hole that they leave around the goal.
    cells = min(1 << (len(x) // 2).bit_length(), _MOST_CELLS)
    anchors = states[np.resize(rng.permutation(len(states)), 4 * cells)]
    anchors[: cells // 4] = towards(points, states, reach, cells // 4, goal.space, rng)
    partition, order = Cells.around(anchors, scale, cells)
    centres = anchors[order].reshape(cells, 4, -1).mean(axis=1)
    tree = space.tree(np.vstack([points / scale, x]))
    y = np.vstack([np.roll(points, -1, axis=0) / scale, y])
    fits = local.fit(tree, y, centres / scale, degree, count, len(points), space)
    variances = _noise(closest)
    explained = (_exposure(fits) @ variances).reshape(cells, -1)

    def drawn() -> Surrogate:
        shape = cells, _MEMBERS, *fits.coefficients.shape[1:]
        draws = fits.roots[:, None] @ rng.standard_normal(shape) * fits.scatter[:, None, None]
        # Scatter that noise does not explain is a fault of that cell's polynomial.
        fault = np.sqrt(np.maximum(fits.scatter**2 - 2 * explained, 0))
        draws[:, :, 0] += fault[:, None] * rng.standard_normal(draws[:, :, 0].shape)
        draws[:, 0] = 0
        coefficients = ((fits.coefficients[:, None] + draws) * scale).reshape(-1, len(scale))
        rates = 1 / (fits.radii[:, None] * scale)
        middles, rates, coefficients = jax.device_put((centres, rates, coefficients))
        return Surrogate(partition, degree, middles, rates, coefficients, goal.angles)

    # The factor turns a median miss into a normal distribution's standard deviation.
    error = 1.4826 * np.median(np.abs(closest.held_out), axis=0) * scale
    observation, process = np.sqrt(variances).reshape(2, -1) * scale
    return Estimate(drawn(), drawn(), error, observation, process, gap)


def _best_setting(
    tree: KDTree, y: np.ndarray, unit: np.ndarray, space: Space, rng: Generator
) -> tuple[int, int, local.Fits]:
    """The degree and the count of neighbours that predict best, on the samples and beside them.

    Then the fits that predict best on the samples alone, whose residuals are nearest to pure noise.
    """
    candidates = local.settings(tree.m, tree.n)
    if not candidates:
        raise ChaosError(
            f"The recording is too short: it has {tree.n} distinct steps, and the least for a "
            f"local fit is {4 * tree.m + 8}. Record more."
        )
    probes = tree.data[rng.permutation(tree.n)[:_PROBES]]
    kicks = unit * rng.choice([-1, 1], probes.shape)
    tried = [local.fit(tree, y, probes, *candidate, space=space) for candidate in candidates]
    closest = min(tried, key=lambda fits: np.log(np.abs(fits.held_out) + fits.scatter).mean())

    def score(number: int) -> float:
        (degree, count), fits = candidates[number], tried[number]
        # Residuals beyond the noise are the polynomial's own fault, and do not average out.
        fault = 1 - np.minimum(np.median(closest.scatter / fits.scatter, axis=0), 1) ** 2
        squares = fits.held_out**2 + (4 + count * fault) * fits.spread(kicks, degree) ** 2
        # The logarithm keeps the misses at a kink or a jump from deciding.
        return np.log1p(100 * np.sum(squares / unit**2, axis=1)).mean()

    return *candidates[min(range(len(tried)), key=score)], closest


def _require_goal(
    fits: local.Fits, degree: int, goal: Orbit, scale: np.ndarray, unit: np.ndarray, gap: float
) -> None:
    uncertainty = fits.spread(np.zeros_like(goal.points), degree)
    miss = goal.misses(fits.coefficients[:, 0] * scale) / scale
    if np.any(uncertainty > unit) and gap > np.min(unit * scale):
        raise ChaosError(
            f"The recording comes no closer to the goal than {gap:.3g}, too far to fit its local "
            f"dynamics: the fit is uncertain by {np.max(uncertainty / unit):.3g} times the bound. "
            "Record more, or check the goal."
        )
    if np.any(miss > unit + 4 * np.maximum(uncertainty, fits.scatter)):
        raise ChaosError(
            f"`goal` is no orbit of the recorded system: one step from it misses by about "
            f"{np.max(miss * scale):.3g}, and the nearest sample is {gap:.3g} away. Check the goal."
        )


def _exposure(fits: local.Fits) -> np.ndarray:
    """The matrix from the variances of observation and process noise to those of the residuals.

    Observation noise enters a residual twice, once through the slopes. Process noise enters once.
    """
    size = fits.scatter.shape[1]
    slopes = fits.coefficients[:, 1 : size + 1].mT / fits.radii[:, None, None]
    once = np.broadcast_to(np.eye(size), slopes.shape)
    return np.dstack([slopes**2 + once, once]).reshape(-1, 2 * size)


def _noise(fits: local.Fits) -> np.ndarray:
    """The variances of observation noise, then of process noise, that explain the residuals."""
    design = _exposure(fits)
    variances = fits.scatter.ravel() ** 2
    expected = np.resize(np.median(fits.scatter, axis=0) ** 2, len(variances))
    unit, floor = expected.max(), expected / 10
    # The weights depend on the levels, and settle within a few rounds.
    for _ in range(4):
        # Each residual counts relative to its expected size, and those at a kink not at all.
        weights = (variances < 5 * expected) / expected
        levels = (
            unit * scipy.optimize.nnls(design * (unit * weights)[:, None], variances * weights)[0]
        )
        expected = np.maximum(design @ levels, floor)
    return levels
