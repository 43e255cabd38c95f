"""The ways in which a control u can act on a system."""

import abc
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import lanes
from ..core.checks import ChaosError, as_counts, as_level, brief, per_component, require_type
from ..core.types import ArrayLike, Numbers
from .delays import refuse_kicks
from .system import Sample, System


def _as_bound(bound: Any) -> Numbers | None:
    return None if bound is None else as_level("bound", bound, zero=True, finite=False)


def _as_components(components: Any) -> tuple[int, ...] | None:
    if components is None:
        return None
    indices = as_counts("components", components, 0)
    if len(set(indices)) < len(indices):
        raise ChaosError(f"`components` must list distinct indices, but is {indices!s:.60}.")
    return tuple(indices)


class Actuator(eqx.Module):
    """Applies a control of m components, each within `± bound` (`None` is unbounded)."""

    bound: eqx.AbstractVar[Numbers | None]

    @abc.abstractmethod
    def size(self, dimension: int) -> int:
        """m, for states of this dimension."""

    @abc.abstractmethod
    def apply(self, system: System, state: Array, u: Array, index: Any = 0) -> tuple[Sample, Array]:
        """One step under the control `u`, and the part of `u` that took effect."""

    def size_for(self, observed: int) -> int:
        """m, as far as an observation of this length shows it."""
        return self.size(observed)

    def clip(self, u: Array) -> Array:
        return u if self.bound is None else lanes.clip(u, -self.bound, self.bound)

    def limits(self, dimension: int) -> Numbers:
        """The bound of each of the m components, infinite if there is none."""
        bound = np.asarray(np.inf) if self.bound is None else self.bound
        return per_component("bound", bound, self.size(dimension))


class _OnComponents(Actuator):
    """An actuator that adds Bu to some vector, where B picks out components of the state."""

    bound: Numbers | None = eqx.field(default=None, converter=_as_bound)
    components: Any = eqx.field(default=None, converter=_as_components, static=True)

    def size(self, dimension: int) -> int:
        if self.components is None:
            return dimension
        if max(self.components) >= dimension:
            raise ChaosError(
                f"`components` includes {max(self.components)}, but a state's components are "
                f"numbered 0 to {dimension - 1}."
            )
        return len(self.components)

    def size_for(self, observed: int) -> int:
        return observed if self.components is None else len(self.components)

    def spread(self, u: Array, state: Array) -> Array:
        """Bu, in the shape of a state."""
        if self.components is None:
            return u
        return jnp.zeros_like(state).at[np.array(self.components)].set(u)

    def select(self, vector: Any) -> Any:
        """The components of a state's last axis that the actuator acts on."""
        return vector if self.components is None else vector[..., np.array(self.components)]

    def __repr__(self) -> str:
        parts = [brief(self.bound)] * (self.bound is not None)
        parts += [f"components={brief(self.components)}"] * (self.components is not None)
        return f"{type(self).__name__}({', '.join(parts)})"


class Kick(_OnComponents):
    """`s' = f(s + Bu)`: the state is displaced once a sample, no further than the domain's edge.

    Args:
        bound: The largest kick, one number or one per kicked component. `Kick()` is unbounded.
        components: The indices of the components to kick. The default is all of them.
    """

    def apply(self, system: System, state: Array, u: Array, index: Any = 0) -> tuple[Sample, Array]:
        refuse_kicks(system.delayed)
        if system.domain is None:
            return system.advance(state + self.spread(u, state), index), u
        low, high = (self.select(jnp.broadcast_to(edge, state.shape)) for edge in system.domain)
        u = stopped_at((low, high), self.select(state), u)
        # Rounding must not carry the state past the edge either.
        kicked = lanes.clip(state + self.spread(u, state), *_widened(system.domain, state))
        return system.advance(kicked, index), u


def stopped_at(box: tuple[Numbers, Numbers], state: Array, kick: Array) -> Array:
    """The part of a kick that stays in the box. A state outside it is not pulled in."""
    low, high = _widened(box, state)
    return lanes.clip(kick, low - state, high - state)


def _widened(box: tuple[Numbers, Numbers], state: Array) -> tuple[Array, Array]:
    return jnp.where(state < box[0], state, box[0]), lanes.larger(state, box[1])


class Force(_OnComponents):
    """`ds/dt = field(t, s) + Bu`, with u held through the sample. Only for flows and sections.

    Args:
        bound: The largest force, one number or one per forced component.
        components: The indices of the components to force. The default is all of them.
    """

    def apply(self, system: System, state: Array, u: Array, index: Any = 0) -> tuple[Sample, Array]:
        if not system.continuous:
            raise ChaosError("A `Force` acts on a derivative, and a map has none: use a `Kick`.")
        return system.advance(state, index, self.spread(u, state)), u


class Knob(Actuator):
    """`s' = f(s, params + u)`: one parameter is shifted for the sample, as in OGY control.

    Args:
        name: The parameter's key in the system's dict of `params`.
        bound: The largest shift.
    """

    name: str = eqx.field(static=True)
    bound: Numbers | None

    def __init__(self, name: str, bound: ArrayLike | None = None) -> None:
        require_type("name", name, str, "the name of a parameter")
        self.name = name
        self.bound = _as_bound(bound)

    def size(self, dimension: int) -> int:
        return 1

    def apply(self, system: System, state: Array, u: Array, index: Any = 0) -> tuple[Sample, Array]:
        return system.shifted({self.name: u[0]}).advance(state, index), u

    def __repr__(self) -> str:
        return f"Knob({self.name!r}, {brief(self.bound)})"


def as_actuator(actuator: Any, dimension: int | None = None) -> Actuator:
    """An actuator that fits states of this dimension, if known. `None` is an unbounded kick.

    A goal's length does not tell it, since the goal may be that of a measurement.
    """
    actuator = Kick() if actuator is None else actuator
    require_type("actuator", actuator, Actuator, "an actuator, such as cx.Kick(0.01)")
    if dimension is not None:
        actuator.limits(dimension)
    return actuator


def spanning(actuator: Actuator, dimension: int, count: int, who: str) -> np.ndarray:
    """About `count` controls that span the bound, smallest first, and evenly spaced if m is 1.

    For more components they lie on lines from zero to the corners, since along some such line lies
    the control that moves any one unstable coordinate the furthest.
    """
    limits = actuator.limits(dimension)
    if not np.isfinite(limits).all():
        raise ChaosError(f"{who} needs an actuator with a bound, but got {actuator!r}.")
    pairs = count // 2
    lines = min(2 ** (len(limits) - 1), pairs)
    if lines == 2 ** (len(limits) - 1):
        signs = 1 - 2 * (np.arange(lines)[:, None] >> np.arange(len(limits)) & 1)
    else:
        signs = np.random.default_rng(0).choice([-1, 1], (lines, len(limits)))
    numbers = np.arange(pairs)[::-1]
    half = signs[numbers % lines] * (1 - numbers // lines / -(-pairs // lines))[:, None]
    return limits * np.vstack(
        [np.zeros(len(limits)), np.stack([half, -half], 1).reshape(2 * pairs, -1)]
    )
