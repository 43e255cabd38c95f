"""Bayesian polynomial fits to the samples around given centres."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ..core.types import Numbers
from ..systems.space import Space

# A polynomial with more terms needs so many neighbours that it is no longer local.
_MOST_TERMS = 40
# The numbers in the design matrices that are held at once, which bounds the memory.
_BLOCK = 2**22
_PLAIN = Space()


class Fits(NamedTuple):
    """`y = monomials((x - centre) / radius) @ coefficients`, around each of n centres.

    Attributes:
        radii: `(n,)`: the distance of the furthest sample used.
        coefficients: `(n, terms, outputs)`.
        roots: `(n, terms, terms)`: times an output's `scatter`, the root of their covariance.
        scatter: `(n, outputs)`: the standard deviation of the residuals.
        held_out: `(n, outputs)`: the miss at the nearest sample, had it been left out.
    """

    radii: np.ndarray
    coefficients: np.ndarray
    roots: np.ndarray
    scatter: np.ndarray
    held_out: np.ndarray

    def spread(self, offsets: np.ndarray, degree: int) -> np.ndarray:
        """The standard deviation of each fit's value at its centre plus `(n, d)` offsets."""
        terms = np.stack(monomials((offsets / self.radii[:, None]).T, degree), axis=1)
        return np.linalg.norm(terms[:, None] @ self.roots, axis=2) * self.scatter


def monomials(x: Numbers, degree: int) -> list[Numbers]:
    """1, then each of the components along the first axis of `x`, then their products."""
    terms = {(): 0 * x[0] + 1}
    for order in range(1, degree + 1):
        for factors in itertools.combinations_with_replacement(range(len(x)), order):
            terms[factors] = terms[factors[:-1]] * x[factors[-1]]  # type: ignore[index]
    return list(terms.values())


def settings(dimension: int, samples: int) -> list[tuple[int, int]]:
    """The pairs of a degree and a count of neighbours that are worth trying."""
    sizes = {degree: math.comb(dimension + degree, degree) for degree in (1, 2, 3)}
    return [
        (degree, times * terms + 2)
        for degree, terms in sizes.items()
        for times in (2, 4, 10, 25)
        if (terms <= _MOST_TERMS or degree == 1) and times * terms + 2 <= samples // 2
    ]


def fit(
    tree: KDTree,
    y: np.ndarray,
    centres: np.ndarray,
    degree: int,
    count: int,
    exact: int = 0,
    space: Space = _PLAIN,
) -> Fits:
    """Fit the tree's samples and their outputs, both standardised, on `count` neighbours.

    The first `exact` samples are free of noise. A slope that the samples do not determine, such as
    that across a thin attractor, keeps the uncertainty of a prior of order one. If the
    samples have angles, `space` says so, and the outputs must be states of it too.
    """
    size = max(_BLOCK // (count * math.comb(tree.m + degree, degree)), 1)
    blocks = [centres[first : first + size] for first in range(0, len(centres), size)]
    parts = [_fit(tree, y, block, degree, count, exact, space) for block in blocks]
    return Fits(*map(np.concatenate, zip(*parts, strict=True)))


def _fit(
    tree: KDTree,
    y: np.ndarray,
    centres: np.ndarray,
    degree: int,
    count: int,
    exact: int,
    space: Space,
) -> Fits:
    distances, neighbours = tree.query(centres, count, workers=-1)
    radii = np.maximum(distances[:, -1], 1e-9)
    offsets = space.difference(tree.data[neighbours], centres[:, None]) / radii[:, None, None]
    weights = np.where(neighbours < exact, 1e3, 1.0)[:, :, None]
    # Over a small neighbourhood, a smooth map's terms shrink by its radius with each order.
    sizes = np.stack(monomials(np.broadcast_to(np.minimum(radii, 1), centres.T.shape), degree), 1)
    sizes[:, 1:] /= sizes[:, 1:2]
    design = (
        weights * np.stack(monomials(np.moveaxis(offsets, 2, 0), degree), axis=2) * sizes[:, None]
    )
    images = space.beside(y[neighbours], y[neighbours[:, :1]])
    level = images.mean(axis=1, keepdims=True)
    outputs = weights * (images - level)

    left, singular, right = np.linalg.svd(design, full_matrices=False)
    projected = left.mT @ outputs
    variance = np.sum((outputs - left @ projected) ** 2, axis=1) / (count - design.shape[2])
    scatter = np.sqrt(variance + 1e-24)
    # A coefficient is expected to be half as large as the outputs' own spread.
    prior = 0.5 * np.maximum((outputs / weights).std(axis=1).max(axis=1), radii)
    precision = singular**2 + (scatter.max(axis=1) / prior)[:, None] ** 2
    coefficients = right.mT @ ((singular / precision)[:, :, None] * projected)

    leverage = np.sum(left[:, 0] ** 2 * singular**2 / precision, axis=1, keepdims=True)
    held_out = (outputs[:, 0] - (design[:, :1] @ coefficients)[:, 0]) / np.maximum(
        1 - leverage, 1e-6
    )
    coefficients[:, :1] += level
    roots = sizes[:, :, None] * right.mT / np.sqrt(precision)[:, None]
    return Fits(radii, sizes[:, :, None] * coefficients, roots, scatter, held_out)
