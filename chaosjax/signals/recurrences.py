"""Fixed points and short periodic orbits in a recording, from close returns and local fits."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from jaxtyping import Float
from scipy.spatial import KDTree

from ..core.checks import ChaosError, as_count, as_recordings, recorded_dimension
from ..core.records import record
from ..core.types import ArrayLike, Numbers
from ..goals.orbit import Orbit
from ..regression import local
from ..regression.regressor import scale_of
from ..systems.space import Angles, Space
from .reconstruct import lagged

# Close returns to try, for each point of the period. They lie in different parts of the attractor.
_GUESSES = 40
# Half of these are full steps, and half are damped.
_NEWTON_STEPS = 12
# Draws from the fits' posterior, which give a standard error to 5%.
_DRAWS = 200
# A local fit must leave less than this share of the data's own spread unexplained.
_DETERMINISM = 0.45


@record("recorded orbit", "points multipliers uncertainty multiplier_uncertainty angles")
class RecordedOrbit(Orbit):
    """An orbit estimated from data, with the standard errors of its points and its multipliers."""

    uncertainty: Float[Numbers, "p d"]
    multiplier_uncertainty: Float[Numbers, " d"]

    def __init__(
        self,
        points: Numbers,
        multipliers: Numbers,
        uncertainty: Numbers,
        multiplier_uncertainty: Numbers,
        angles: Angles | None = None,
    ) -> None:
        super().__init__(points, multipliers, angles=angles)
        self.uncertainty, self.multiplier_uncertainty = uncertainty, multiplier_uncertainty

    def _shown(self) -> dict[str, Numbers | None]:
        return {"uncertainty": self.uncertainty.max(), "multipliers": self.multipliers}


def orbits_from_series(
    series: ArrayLike, period: int = 1, *, angles: Angles | None = None
) -> list[RecordedOrbit]:
    """The prime orbits of a period that a recording passes close to, the best known first.

    Each close return starts Newton's method on local polynomial fits. An orbit counts only if it
    lies among the samples, and the fits there predict the next sample well, so noise gives none.

    Args:
        series: States `(steps, d)` of a map, or a list of such recordings. For one measured signal,
            pass `cx.embed(signal)` or, if it oscillates, `cx.embed(cx.peaks(signal))`.
        period: The number of points, up to 20.
        angles: As for `Map`.

    Returns:
        A list of orbits, which may be empty. Each has the standard errors `uncertainty` and
        `multiplier_uncertainty`.

    Raises:
        ChaosError: If the recording is too short for local fits.
    """
    space = Space(angles)
    parts = list(map(space.wrapped, as_recordings("series", series, recorded_dimension(series))))
    period, scale = (
        as_count("period", period, most=20),
        scale_of(space.centred(np.concatenate(parts))),
    )
    pairs = np.concatenate([lagged(part, 2) for part in parts]) / scale
    stretches = np.concatenate([lagged(part, period + 1)[:, ::-1] for part in parts]) / scale
    size, scaled = len(scale), space.in_units(scale)
    degree = 2 if len(pairs) >= 150 * size**2 else 1
    terms = len(local.monomials(np.zeros(size), degree))
    least = 3 * terms + 2
    if len(pairs) < 4 * least or not len(stretches):
        raise ChaosError(
            f"`series` is too short: it has {len(pairs):,} steps, and {4 * least} are the least "
            f"for local fits in {size} dimensions."
        )
    tree, images = scaled.tree(pairs[:, 1]), pairs[:, 0]
    # Noise calls for many neighbours, so the most that predict as well as any are taken.
    counts = [least << k for k in range(7) if least << k <= max(len(pairs) // 12, least)]
    probes = tree.data[:: len(pairs) // 500 + 1]
    misses = (
        np.abs(local.fit(tree, images, probes, degree, n, space=scaled).held_out) for n in counts
    )
    errors = np.array([np.quantile(each, 0.6, axis=0).max() for each in misses])
    count = counts[np.flatnonzero(errors <= 1.15 * errors.min() + 1e-4)[-1]]
    if errors.min() > _DETERMINISM:
        return []

    def fitted(points: np.ndarray) -> local.Fits:
        return local.fit(tree, images, points, degree, count, space=scaled)

    found: list[RecordedOrbit] = []
    for guess in _guesses(stretches, scaled):
        orbit = _refined(guess, fitted, tree, space, scale)
        if orbit is not None and not any(_is_same(orbit, other, scale) for other in found):
            found.append(orbit)
    return sorted(found, key=lambda orbit: np.max(orbit.uncertainty / scale))


def _guesses(stretches: np.ndarray, space: Space) -> np.ndarray:
    """The closest returns, one from each region, so that a busy one does not crowd out the rest."""
    misses = np.abs(space.difference(stretches[:, -1], stretches[:, 0])).max(axis=1)
    closest = np.argsort(misses, kind="stable")[: max(len(misses) // 10, 5)]
    _, firsts = np.unique(np.round(stretches[closest, 0] / 0.15), axis=0, return_index=True)
    return stretches[closest[np.sort(firsts)[: _GUESSES * (stretches.shape[1] - 1)]], :-1]


def _linear(coefficients: np.ndarray, radii: np.ndarray, points: np.ndarray, space: Space) -> tuple:
    """From each point's polynomial: the change that closes the orbit, and its multipliers."""
    period, size = points.shape
    slopes = coefficients[:, 1 : size + 1].mT / radii[:, None, None]
    ahead = np.roll(np.eye(period * size), -size, axis=0)
    misses = space.difference(coefficients[:, 0], np.roll(points, -1, axis=0))
    change = np.linalg.lstsq(ahead - scipy.linalg.block_diag(*slopes), misses.ravel())[0]
    values = np.linalg.eigvals(np.linalg.multi_dot([np.eye(size), *slopes[::-1]]))
    return change.reshape(points.shape), values[np.argsort(-np.abs(values), kind="stable")]


def _refined(
    points: np.ndarray,
    fitted: Callable[[np.ndarray], local.Fits],
    tree: KDTree,
    space: Space,
    scale: np.ndarray,
) -> RecordedOrbit | None:
    scaled = space.in_units(scale)
    for step in range(_NEWTON_STEPS):
        fits = fitted(points)
        change, values = _linear(fits.coefficients, fits.radii, points, scaled)
        length = np.max(np.abs(change) / fits.radii[:, None])
        # The neighbours change as the points move, so late steps are damped to settle between.
        points = points + change / max(length, 1) / (1 + step // 6)
        if length < 1e-3:
            break
    inside = np.all(tree.query(points)[0] < fits.radii / 2)
    # Where the map is steep, noise in a sample is that much larger in its image.
    slopes = fits.coefficients[:, 1 : len(scale) + 1] / fits.radii[:, None, None]
    noise = fits.scatter / np.sqrt(1 + np.sum(slopes**2, axis=1))
    if length > 0.2 or not inside or noise.max() > _DETERMINISM / 2:
        return None

    normals = np.random.default_rng(0).standard_normal((_DRAWS, *fits.coefficients.shape))
    draws = [
        _linear(
            fits.coefficients + fits.roots @ each * fits.scatter[:, None],
            fits.radii,
            points,
            scaled,
        )
        for each in normals
    ]
    errors = np.std([change for change, _ in draws], axis=0)
    shifted = (
        np.abs(scaled.difference(points, np.roll(points, by, axis=0)))
        for by in range(1, len(points))
    )
    repeats = any(np.all(gap < 6 * errors + fits.radii[:, None] / 3) for gap in shifted)
    if repeats or np.any(errors > fits.radii[:, None] / 2):
        return None
    points = scaled.wrapped(points)
    first = np.argmin(points[:, 0])
    points, errors = (np.roll(each * scale, -first, axis=0) for each in (points, errors))
    spread = np.std([np.abs(values) for _, values in draws], axis=0)
    return RecordedOrbit(points, np.real_if_close(values), errors, spread, space.angles)


def _is_same(orbit: RecordedOrbit, other: RecordedOrbit, scale: np.ndarray) -> bool:
    allowed = 4 * np.max((orbit.uncertainty + other.uncertainty) / scale) + 0.02
    turns = (np.roll(other.points, by, axis=0) for by in range(other.period))
    return any(
        np.abs(orbit.space.difference(orbit.points, points) / scale).max() < allowed
        for points in turns
    )
