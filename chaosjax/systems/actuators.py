"""The ways in which a control u can act on a system."""

import abc
import math
from collections.abc import Sequence
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..core import lanes
from ..core.checks import ChaosError, as_counts, as_numbers, brief, is_traced, require_type
from ..core.modules import replaced
from ..core.records import record
from ..core.types import ArrayLike, Box, Control, Controls, Index, Numbers, State
from .bounds import Bounds
from .delays import refuse_kicks
from .system import Sample, System


class Actuator(eqx.Module):
    """Applies a control of m components, within its `bounds`."""

    bounds: eqx.AbstractVar[Bounds]

    @abc.abstractmethod
    def size(self, dimension: int) -> int:
        """m, for states of this dimension."""

    @abc.abstractmethod
    def apply(
        self, system: System, state: State, u: Control, index: Index = 0
    ) -> tuple[Sample, Control]:
        """Step number `index` under the control `u`, and the part of `u` that took effect."""

    def size_for(self, observed: int) -> int:
        """m, as far as an observation of this length shows it."""
        return self.size(observed)

    def attached(self, system: System) -> Self:
        """The same actuator, with whatever it needs to know of the system that it acts on."""
        return self

    @property
    def bound(self) -> Numbers | None:
        """The largest magnitude of a control, or `None` if there is no bound."""
        low, high = self.low, self.high
        if low is None or high is None or self.bounds.is_even:
            return high
        return (jnp if is_traced(self) else np).maximum(-low, high)

    @property
    def low(self) -> Numbers | None:
        high, low = self.bounds.high, self.bounds.low
        return -high if low is None and high is not None else low

    @property
    def high(self) -> Numbers | None:
        return self.bounds.high

    @property
    def norm(self) -> float:
        return 2 if self.bounds.rounded else np.inf

    def clip(self, u: Control) -> Control:
        return self.bounds.clip(u)

    def limits(self, dimension: int) -> Float[Numbers, " m"]:
        """The largest magnitude of each control, which is infinite if it has no bound."""
        return self.bounds.limits(self.size(dimension))

    def require_bound(self, dimension: int, who: str) -> None:
        if not np.isfinite(self.limits(dimension)).all():
            raise ChaosError(f"{who} needs an actuator with a bound, but got {self!r}.")

    def spanning(self, dimension: int, count: int) -> Controls:
        """About `count` controls that span the bounds, zero first."""
        return self.bounds.spanning(self.size(dimension), count)


class Additive(Actuator):
    """An actuator that adds Bu to some vector. B is a `matrix`, or picks out `components`."""

    bounds: Bounds
    components: tuple[int, ...] | None = eqx.field(static=True)
    matrix: Float[Numbers, "d m"] | None
    inverse: Float[Numbers, "m d"] | None

    def __init__(
        self,
        bound: ArrayLike | None = None,
        components: ArrayLike | None = None,
        *,
        matrix: ArrayLike | None = None,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        norm: float = np.inf,
    ) -> None:
        if components is not None and matrix is not None:
            raise ChaosError("Give either `components` or a `matrix`, but not both.")
        self.bounds = Bounds(bound, low, high, norm)
        self.components = None if components is None else _as_components(components)
        self.matrix = self.inverse = None
        if matrix is not None:
            self.matrix = _as_matrix(matrix)
            self.inverse = (jnp if is_traced(self.matrix) else np).linalg.pinv(self.matrix)

    @property
    def acts_on_all(self) -> bool:
        """Whether B is the identity."""
        return self.components is None and self.matrix is None

    def size(self, dimension: int) -> int:
        if self.matrix is not None and len(self.matrix) != dimension:
            remedy = " It looks transposed." * (self.matrix.shape[1] == dimension)
            raise ChaosError(
                f"`matrix` needs a row for each of a state's {dimension} components and a column "
                f"for each control, but has shape {self.matrix.shape}.{remedy}"
            )
        if self.components is not None and max(self.components) >= dimension:
            raise ChaosError(
                f"`components` includes {max(self.components)}, but a state's components are "
                f"numbered 0 to {dimension - 1}."
            )
        return self.size_for(dimension)

    def size_for(self, observed: int) -> int:
        if self.matrix is not None:
            return self.matrix.shape[1]
        return observed if self.components is None else len(self.components)

    def spread(self, u: Control, state: State) -> State:
        """Bu, in the shape of a state."""
        if self.matrix is not None:
            return self.matrix @ u
        if self.components is None:
            return u
        return jnp.zeros_like(state).at[np.array(self.components)].set(u)

    def select(self, vector: Float[Numbers, "*n d"]) -> Float[Numbers, "*n m"]:
        """The u whose Bu is nearest to the vector. Without a matrix, that is its components."""
        if self.inverse is not None:
            return vector @ self.inverse.T
        return vector if self.components is None else vector[..., np.array(self.components)]

    def reach(self, dimension: int) -> Float[np.ndarray, " d"]:
        """The largest magnitude of each component of Bu."""
        limits, reach = self.limits(dimension), np.zeros(dimension)
        if self.matrix is not None:
            return np.abs(self.matrix) @ limits
        reach[self.select(np.arange(dimension))] = limits
        return reach

    def __repr__(self) -> str:
        parts = self.bounds.as_arguments()
        parts += [f"components={brief(self.components)}"] * (self.components is not None)
        parts += [f"matrix={brief(self.matrix)}"] * (self.matrix is not None)
        return f"{type(self).__name__}({', '.join(parts)})"


@record("kick", "components matrix low high norm")
class Kick(Additive):
    """`s' = f(s + Bu)`: the state is displaced once a sample, no further than the domain's edge.

    Args:
        bound: The largest kick, one number or one per control. `Kick()` is unbounded.
        components: The indices of the components to kick. The default is all of them.
        matrix: In place of `components`, B itself, of shape `(d, m)`. One column may be flat.
        low, high: In place of `bound`, the least and the greatest control, as in
            `low=-0.02, high=0`. They must include zero. One that is left out is infinite.
        norm: With 2, the bound is on the Euclidean length of u, and not on each component.

    Raises:
        ChaosError: If the bounds exclude zero, or two arguments say the same thing.

    Example:
        >>> cx.Kick(low=-0.02, high=0.002, matrix=[1, 0.5])
        Kick(low=-0.02, high=0.002, matrix=[[1], [0.5]])
    """

    __init__ = Additive.__init__

    def apply(
        self, system: System, state: State, u: Control, index: Index = 0
    ) -> tuple[Sample, Control]:
        refuse_kicks(system.delayed)
        space = system.space
        if space.domain is None:
            return system.advance(space.wrapped(state + self.spread(u, state)), index), u
        room = widened(space.edges(state), state)
        u = self._stopped(u, room[0] - state, room[1] - state)
        # Rounding must not carry the state past the edge either.
        kicked = lanes.clip(state + self.spread(u, state), *room)
        return system.advance(space.wrapped(kicked), index), u

    def _stopped(self, u: Control, down: State, up: State) -> Control:
        """The part of u that moves each component no further than `down` and `up`."""
        if self.matrix is None:
            return lanes.clip(u, self.select(down), self.select(up))
        shift = self.matrix @ u
        allowed = lanes.clip(shift, down, up)
        stops = allowed != shift
        return u * jnp.where(stops, allowed / jnp.where(stops, shift, 1), 1).min()


def widened(box: Box, state: State) -> Box:
    """The box that a kick may move in. A state outside the given one is not pulled into it."""
    return jnp.where(state < box[0], state, box[0]), lanes.larger(state, box[1])


def stopped_at(box: Box, state: State, kick: State) -> State:
    """The part of a kick that stays in the box."""
    low, high = widened(box, state)
    return lanes.clip(kick, low - state, high - state)


@record("force", "components matrix low high norm")
class Force(Additive):
    """`ds/dt = field(t, s) + Bu`, with u held through the sample. Only for flows and sections.

    Args:
        bound: The largest force, one number or one per control. `Force()` is unbounded.
        components, matrix, low, high, norm: As for `Kick`.

    Raises:
        ChaosError: If the bounds exclude zero, or two arguments say the same thing.
    """

    __init__ = Additive.__init__

    def apply(
        self, system: System, state: State, u: Control, index: Index = 0
    ) -> tuple[Sample, Control]:
        if not system.continuous:
            raise ChaosError("A `Force` acts on a derivative, and a map has none: use a `Kick`.")
        return system.advance(state, index, self.spread(u, state)), u


@record("knob", "name low high norm shapes")
class Knob(Actuator):
    """`s' = f(s, params + u)`: parameters are shifted for the sample, as in OGY control.

    u has a control for each name, in their order. A parameter that is an array has one for each of
    its entries, row by row.

    Args:
        name: The parameter's key in the system's dict of `params`, or a list of such keys.
        bound: The largest shift: one number, one per name, or one per control.
        low, high, norm: As for `Kick`. They too are shifts from the parameter's own value.

    Raises:
        ChaosError: If a name is no text or is given twice, or the bounds exclude zero.
    """

    name: str | tuple[str, ...] = eqx.field(static=True)
    bounds: Bounds
    # Of each name's part of u, once the knob is attached to a system. With `None`, each is a
    # number.
    shapes: tuple[tuple[int, ...], ...] | None = eqx.field(static=True)

    def __init__(
        self,
        name: str | Sequence[str],
        bound: ArrayLike | None = None,
        *,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        norm: float = np.inf,
    ) -> None:
        names = tuple(name) if isinstance(name, list | tuple) and name else (name,)
        for each in names:
            require_type("name", each, str, "the name of a parameter, or a list of names")
        if len(set(names)) < len(names):
            raise ChaosError(f"`name` must list distinct parameters, but is {name!r:.60}.")
        self.name = name if isinstance(name, str) else tuple(name)
        self.bounds, self.shapes = Bounds(bound, low, high, norm), None

    @classmethod
    def from_record(
        cls,
        name: str | Sequence[str],
        low: Numbers | None,
        high: Numbers | None,
        norm: float,
        shapes: tuple[tuple[int, ...], ...] | None,
    ) -> Self:
        return replaced(cls(name, low=low, high=high, norm=norm), shapes=shapes)

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name,) if isinstance(self.name, str) else self.name

    def attached(self, system: System) -> Self:
        if self.shapes is not None:
            return self
        shapes = tuple(np.shape(system.parameter(name)) for name in self.names)
        if not any(shapes) and self.size(0) == len(shapes):
            return self
        owners = np.repeat(np.arange(len(shapes)), list(map(math.prod, shapes)))

        def by_control(edge: Numbers | None) -> Numbers | None:
            return edge[owners] if edge is not None and edge.shape == (len(shapes),) else edge

        low, high = by_control(self.bounds.low), by_control(self.bounds.high)
        return replaced(self, shapes=shapes, bounds=replaced(self.bounds, low=low, high=high))

    def size(self, dimension: int) -> int:
        if self.shapes is None:  # Until it is attached, only the bounds may show an array.
            return max(len(self.names), np.size(self.bounds.high), np.size(self.bounds.low))
        return sum(map(math.prod, self.shapes))

    def apply(
        self, system: System, state: State, u: Control, index: Index = 0
    ) -> tuple[Sample, Control]:
        shifts, first = {}, 0
        for name, shape in zip(self.names, self.shapes or [()] * len(self.names), strict=True):
            shifts[name] = u[first : first + math.prod(shape)].reshape(shape)
            first += math.prod(shape)
        return system.shifted(shifts).advance(state, index), u

    def __repr__(self) -> str:
        name = self.name if isinstance(self.name, str) else list(self.name)
        return f"Knob({', '.join([repr(name), *self.bounds.as_arguments()])})"


def as_actuator(
    actuator: Actuator | None, dimension: int | None = None, system: System | None = None
) -> Actuator:
    """An actuator that fits these states and this system, if known. `None` is an unbounded kick.

    A goal's length does not tell the dimension, since the goal may be that of a measurement.
    """
    actuator = Kick() if actuator is None else actuator
    require_type("actuator", actuator, Actuator, "an actuator, such as cx.Kick(0.01)")
    actuator = actuator if system is None else actuator.attached(system)
    if dimension is not None:
        actuator.limits(dimension)
    return actuator


def as_kick(actuator: Actuator, what: str) -> Kick:
    if not isinstance(actuator, Kick):
        raise ChaosError(f"{what} displaces the state, so it needs a cx.Kick, not {actuator!r}.")
    return actuator


def _as_components(components: ArrayLike) -> tuple[int, ...]:
    indices = as_counts("components", components, 0)
    if len(set(indices)) < len(indices):
        raise ChaosError(f"`components` must list distinct indices, but is {indices!s:.60}.")
    return tuple(indices)


def _as_matrix(matrix: ArrayLike) -> Float[Numbers, "d m"]:
    matrix = as_numbers("matrix", matrix)
    if matrix.ndim > 2:
        raise ChaosError(f"`matrix` must have shape (d, m), but has shape {matrix.shape}.")
    return matrix if matrix.ndim == 2 else matrix.reshape(-1, 1)
