"""The state space: the one place that subtracts, displaces and measures states.

A component is a plain number, which may be confined to a domain, or an angle. States lie along the
last axis of an array. NumPy arrays stay NumPy arrays, so that nothing compiles for their shape.
"""

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ..core import lanes
from ..core.checks import ChaosError, as_count, as_numbers, is_traced, require_type
from ..core.modules import replaced
from ..core.types import ArrayLike, Box, Levels, Numbers, State, States

# From each angle's component to its period, or to its range `(low, high)`.
Angles: TypeAlias = Mapping[int, float | tuple[float, float]]


class Angle(NamedTuple):
    """A component that repeats, and is kept from `low` up to `high`. The cut is where they meet."""

    component: int
    low: float
    high: float


class Space(eqx.Module):
    """Where a system's states lie.

    Args:
        angles: The components that are angles. A period alone stands for the range from 0 to it.
        domain: `(low, high)`, each one number or one per component. It does not confine angles.
    """

    circles: tuple[Angle, ...] = eqx.field(static=True)
    domain: Box | None

    def __init__(
        self, angles: Angles | None = None, domain: tuple[ArrayLike, ArrayLike] | None = None
    ) -> None:
        self.circles = () if angles is None else _as_circles(angles)
        self.domain = None if domain is None else _as_domain(domain)

    @property
    def angles(self) -> dict[int, tuple[float, float]]:
        return {component: (low, high) for component, low, high in self.circles}

    def require_dimension(self, dimension: int) -> None:
        """Raise unless the angles and the domain fit states of this length."""
        if self.circles and self.circles[-1].component >= dimension:
            raise ChaosError(
                f"`angles` names component {self.circles[-1].component}, but a state's components "
                f"are numbered 0 to {dimension - 1}."
            )
        if self.domain is not None and {edge.size for edge in self.domain} - {1, dimension}:
            raise _bad_domain(*self.domain)

    def is_angle(self, dimension: int) -> np.ndarray:
        return np.isin(np.arange(dimension), list(self.angles))

    def periods(self, dimension: int) -> np.ndarray:
        """Each angle's period, and zero for the other components."""
        low, high = self._ranges(dimension)
        return (high - low) * self.is_angle(dimension)

    def _ranges(self, dimension: int) -> np.ndarray:
        """The low and the high end of each angle. The other components get 0 and 1."""
        ranges = np.repeat([[0.0], [1.0]], dimension, axis=1)
        for component, low, high in self.circles:
            if component >= dimension:
                self.require_dimension(dimension)
            ranges[:, component] = low, high
        return ranges

    def difference(self, to: Numbers, origin: Numbers) -> Numbers:
        """`to - origin`, the short way round each angle."""
        offset = to - origin
        if not self.circles:
            return offset
        low, high = self._ranges(offset.shape[-1]).astype(offset.dtype)
        turns = _library(offset).floor(offset * (1 / (high - low)) + 0.5)
        return self._on_angles(offset - (high - low) * turns, offset)

    def distances(self, states: States, point: Float[np.ndarray, " d"]) -> Float[np.ndarray, " n"]:
        """The largest component of each state's difference from a point."""
        return cdist(self.beside(states, point), [point], "chebyshev")[:, 0]

    def wrapped(self, states: Numbers) -> Numbers:
        """The same states, with each angle within its range."""
        if not self.circles:
            return states
        xp, (low, high) = _library(states), self._ranges(states.shape[-1]).astype(states.dtype)
        inside = states - (high - low) * xp.floor((states - low) / (high - low))
        # Rounding can leave an angle a hair outside, or on the high end.
        inside = xp.where(inside < low, inside + (high - low), inside)
        return self._on_angles(xp.where(inside < high, inside, inside - (high - low)), states)

    def tidied(self, states: np.ndarray) -> np.ndarray:
        """The same states, with an angle that is on the cut but for rounding at its low end."""
        low, high = self._ranges(states.shape[-1])
        on_cut = np.abs(self.difference(states, low)) < 1e-12 * self.periods(len(high))
        return np.where(on_cut, low, states)

    def beside(self, states: Numbers, centre: Numbers) -> Numbers:
        """The same states, with each angle within half a turn of the centre's."""
        if not self.circles:
            return states
        return self._on_angles(centre + self.difference(states, centre), states)

    def centred(self, states: States) -> States:
        """The same states, with each cut opposite their mean, where it adds least to a spread."""
        if not self.circles:
            return states
        rates = 2 * np.pi / np.diff(self._ranges(states.shape[1]), axis=0)[0]
        return self.beside(states, np.angle(np.exp(1j * rates * states).mean(axis=0)) / rates)

    def _on_angles(self, angular: Numbers, plain: Numbers) -> Numbers:
        return _library(angular).where(self.is_angle(angular.shape[-1]), angular, plain)

    def displaced(self, state: State, shift: State) -> State:
        """`state + shift`, reflected back where the shift alone takes it out of the domain."""
        moved = state + shift
        if self.domain is not None:
            low, high = self.edges(state)
            mirrored = lanes.clip(2 * lanes.clip(moved, low, high) - moved, low, high)
            moved = jnp.where((state >= low) & (state <= high), mirrored, moved)
        return self.wrapped(moved)

    def confined(self, states: Numbers) -> Numbers:
        """The nearest states within the domain."""
        inside = (
            states if self.domain is None else _library(states).clip(states, *self.edges(states))
        )
        return self.wrapped(inside)

    def edges(self, states: Numbers) -> Box:
        """The domain, with infinite edges where there is none."""
        low, high = self.domain or (np.asarray(-np.inf), np.asarray(np.inf))
        if not self.circles:
            return low, high
        xp, free = _library(low), self.is_angle(states.shape[-1])
        return xp.where(free, -np.inf, low), xp.where(free, np.inf, high)

    def magnitudes(self, points: Float[Numbers, "p d"], start: Numbers | None = None) -> Levels:
        """How large each component is. An angle is as large as one radian, wherever its zero is."""
        xp = jnp if isinstance(start, jax.Array) else _library(points)
        sizes = xp.maximum(xp.abs(points).max(axis=0), 0 if start is None else xp.abs(start))
        if not self.circles:
            return sizes
        return self._on_angles(self.periods(len(sizes)) / (2 * np.pi) + 0 * sizes, sizes)

    def sizes(
        self,
        points: Float[Numbers, "p d"],
        start: Numbers | None,
        jacobians: Float[Numbers, "p d d"],
    ) -> Levels:
        """Each component's magnitude, or how far the others move it in a step if that is more.

        So a component that is zero on the points has a size too.
        """
        xp, sizes = _library(jacobians), self.magnitudes(points, start)
        slopes = xp.nan_to_num(xp.abs(jacobians), posinf=0).max(axis=0)
        sizes = xp.maximum(sizes, (slopes * sizes).sum(axis=1))
        # One that nothing moves is as large as it takes to move the others by their own size.
        effects = (slopes / xp.where(sizes > 0, sizes, np.inf)[:, None]).max(axis=0)
        return xp.where(sizes > 0, sizes, 1 / xp.where(effects > 0, effects, 1))

    def rough_sizes(self, points: Numbers, start: Numbers | None = None) -> Levels:
        """For loose checks: the largest magnitude, but no more than 100 times each one's own."""
        sizes = np.asarray(self.magnitudes(np.asarray(points), start))
        largest = sizes.max() or 1.0
        # A zero, or what rounding has left of one, says nothing of its units.
        return np.where(sizes > 1e-14 * largest, np.minimum(100 * sizes, largest), largest)

    def embedded(self, states: np.ndarray, scale: Levels) -> np.ndarray:
        """The states in units of `scale`, with each angle as a point on a circle, so with no cut.

        An angle's cosine takes its place, and its sine goes after the last component.
        """
        angles = list(self.angles)
        radii = self.periods(states.shape[-1])[angles] / (2 * np.pi)
        phases, scaled = states[..., angles] / radii, states / scale
        scaled[..., angles] = radii / scale[angles] * np.cos(phases)
        return np.concatenate([scaled, radii / scale[angles] * np.sin(phases)], axis=-1)

    def tree(self, states: States) -> KDTree:
        """For finding neighbours among the states, also across a cut."""
        if not self.circles:
            return KDTree(states)
        periods = self.periods(states.shape[1])
        from_zero = Space({component: periods[component] for component in self.angles})
        return KDTree(from_zero.wrapped(states), boxsize=periods)

    def in_units(self, scale: Levels) -> "Space":
        """The angles of states that have been divided by `scale`."""
        return Space(
            {c: (low / scale[c].item(), high / scale[c].item()) for c, low, high in self.circles}
        )

    def without(self, component: int) -> "Space":
        """The space of the other components."""
        angles = {c - (c > component): ends for c, ends in self.angles.items() if c != component}
        return self._with(angles, lambda edge: edge[np.arange(edge.size) != component])

    def repeated(self, times: int, dimension: int) -> "Space":
        """The space of this many states of this length, one after another."""
        copies = range(0, times * dimension, dimension) if self.circles else ()
        angles = {first + c: ends for first in copies for c, ends in self.angles.items()}
        return self._with(angles, lambda edge: _library(edge).tile(edge, times))

    def _with(self, angles: Angles, change: Callable[[Numbers], Numbers]) -> "Space":
        space = Space(angles)
        edges = tuple(edge if edge.size == 1 else change(edge) for edge in self.domain or ())
        return replaced(space, domain=edges or None)


def _library(array: Numbers) -> ModuleType:
    return jnp if isinstance(array, jax.Array) else np


def _as_circles(angles: Angles) -> tuple[Angle, ...]:
    require_type("angles", angles, Mapping, "a dict from components to periods, as {0: 2 * np.pi}")
    circles = []
    for component, given in angles.items():
        ends = as_numbers("angles", given)
        if is_traced(ends):
            raise ChaosError("The periods in `angles` must be constants, also under jit or grad.")
        ends = np.append(0.0, ends) if ends.ndim == 0 else ends
        if ends.shape != (2,) or ends[0] >= ends[1]:
            raise ChaosError(
                "`angles` must give each component a positive period or a range (low, high), "
                f"but has {given!r:.40}."
            )
        circles.append(Angle(as_count("angles", component, 0), *ends.tolist()))
    return tuple(sorted(circles))


def _as_domain(domain: tuple[ArrayLike, ArrayLike]) -> Box:
    if not hasattr(domain, "__len__") or len(domain) != 2:
        raise ChaosError(f"`domain` must be a pair (low, high), but is {domain!r:.60}.")
    low, high = (as_numbers("domain", edge, finite=False) for edge in domain)
    uneven = len({low.size, high.size} - {1}) > 1 or max(low.ndim, high.ndim) > 1
    if uneven or (not is_traced((low, high)) and np.any(low >= high)):
        raise _bad_domain(low, high)
    return low, high


def _bad_domain(low: Numbers, high: Numbers) -> ChaosError:
    return ChaosError(
        "`domain` must be (low, high) with low < high, each one number or one per component, "
        f"but low is {low} and high is {high}."
    )
