"""A model of a recorded system, as an ensemble whose members differ as far as the data allow."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax import Array
from numpy.random import Generator
from scipy.spatial import KDTree

from ..core import lanes
from ..core.checks import ChaosError
from ..core.types import Numbers
from ..regression import local
from ..regression.cells import Cells
from ..regression.regressor import scale_of
from ..systems.orbit import Orbit
from ..systems.system import Sample, System
from .sampling import towards

_MEMBERS = 8
_MOST_CELLS = 2**13
_PROBES = 400


class Surrogate(System):
    """A polynomial on each cell. Step number `index` uses member `index` of the ensemble.

    Member 0 is the best fit, and the others are drawn from its posterior.
    """

    params: None
    start: None
    domain: None
    cells: Cells
    degree: int = eqx.field(static=True)
    centres: Numbers
    rates: Numbers  # One over the units in which each cell's polynomial takes its offsets.
    coefficients: Numbers

    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        cell = self.cells(state)
        offset = (state - lanes.take(self.centres, cell)) * lanes.take(self.rates, cell)
        row = cell * _MEMBERS + index % _MEMBERS
        terms = local.monomials(offset, self.degree)
        products = (
            t * lanes.take(self.coefficients, row * len(terms) + i) for i, t in enumerate(terms)
        )
        return Sample(sum(products, jnp.zeros_like(state)))

    def with_params(self, params: Any) -> "Surrogate":
        return self


def best_fit(state: Array, surrogate: Surrogate) -> Array:
    """A surrogate as the function of a `Map`."""
    return surrogate.advance(state).state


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
    states: np.ndarray, images: np.ndarray, goal: Orbit, reach: np.ndarray, rng: Generator
) -> Estimate:
    """Fit the steps from `states` to `images`, for displacements of up to `reach` from them."""
    states, images = np.split(np.unique(np.hstack([states, images]), axis=0), 2, axis=1)
    points, scale = np.asarray(goal.points), scale_of(states)
    x, y, unit = states / scale, images / scale, reach / scale
    tree = KDTree(x)
    degree, count, closest = _best_setting(tree, y, unit, rng)
    gap = max(np.abs(states - point).max(axis=1).min() for point in points)
    _require_goal(
        local.fit(tree, y, points / scale, degree, count), degree, points, scale, unit, gap
    )

    # Cells follow the samples, and also fill any hole that they leave around the goal.
    cells = min(1 << (len(x) // 2).bit_length(), _MOST_CELLS)
    anchors = states[np.resize(rng.permutation(len(states)), 4 * cells)]
    anchors[: cells // 4] = towards(points, states, reach, cells // 4, rng)
    partition, order = Cells.around(anchors, scale, cells)
    centres = anchors[order].reshape(cells, 4, -1).mean(axis=1)
    tree = KDTree(np.vstack([points / scale, x]))
    y = np.vstack([np.roll(points, -1, axis=0) / scale, y])
    fits = local.fit(tree, y, centres / scale, degree, count, exact=len(points))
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
        return Surrogate(
            None,
            None,
            None,
            partition,
            degree,
            *map(jax.device_put, (centres, rates, coefficients)),
        )

    error = 1.4826 * np.median(np.abs(closest.held_out), axis=0) * scale
    observation, process = np.sqrt(variances).reshape(2, -1) * scale
    return Estimate(drawn(), drawn(), error, observation, process, gap)


def _best_setting(
    tree: KDTree, y: np.ndarray, unit: np.ndarray, rng: Generator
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
    tried = [local.fit(tree, y, probes, *candidate) for candidate in candidates]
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
    fits: local.Fits,
    degree: int,
    points: np.ndarray,
    scale: np.ndarray,
    unit: np.ndarray,
    gap: float,
) -> None:
    doubt = fits.spread(np.zeros_like(points), degree)
    miss = np.abs(fits.coefficients[:, 0] - np.roll(points, -1, axis=0) / scale)
    if np.any(doubt > unit) and gap > np.min(unit * scale):
        raise ChaosError(
            f"The recording comes no closer to the goal than {gap:.3g}, too far to fit its local "
            f"dynamics: the fit is uncertain by {np.max(doubt / unit):.3g} times the bound. "
            "Record more, or check the goal."
        )
    if np.any(miss > unit + 4 * np.maximum(doubt, fits.scatter)):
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
    for _ in range(4):
        # Each residual counts relative to its expected size, and those at a kink not at all.
        weights = (variances < 5 * expected) / expected
        levels = (
            unit * scipy.optimize.nnls(design * (unit * weights)[:, None], variances * weights)[0]
        )
        expected = np.maximum(design @ levels, floor)
    return levels
