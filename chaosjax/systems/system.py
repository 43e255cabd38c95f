"""The interface that every algorithm is written for, and the plainest system, a map."""

import abc
from collections.abc import Callable, Mapping
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, PyTree

from ..core import batch, lanes
from ..core.checks import (
    ChaosError,
    as_count,
    as_state,
    as_states,
    identity_hash,
    is_traced,
    require_type,
)
from ..core.modules import replaced
from ..core.precision import cast
from ..core.records import record
from ..core.stamps import Stamped, stamp, unstamped
from ..core.types import ArrayLike, Box, Index, Numbers, Scalar, State
from .params import as_params, with_counts
from .space import Angles, Space

# A component that grows to this many times its reference size (or times 1) has diverged.
DIVERGED = 1e8
# The same, against a start that may be in much smaller units, or far below the attractor.
UNBOUNDED = 1e20


class Sample(NamedTuple):
    """Where one step led. An integration adds its time, its flag, and each component's size."""

    state: State
    elapsed: Scalar | None = None
    inaccurate: Bool[Array, ""] | None = None
    size: State | None = None


class System(eqx.Module):
    """A system in discrete time: `system(state)` is the state one sample later.

    Attributes:
        params: Its parameters.
        start: A point in the attractor's basin, if one is known.
        space: Where its states lie. `domain` and `angles` are read from it.
    """

    params: eqx.AbstractVar[PyTree]
    start: eqx.AbstractVar[Numbers | None]
    space: eqx.AbstractVar[Space]

    __hash__ = identity_hash

    @abc.abstractmethod
    def advance(self, state: State, index: Index = 0, force: State | None = None) -> Sample:
        """Step number `index`, from one state, unchecked. A flow also takes a force."""

    @abc.abstractmethod
    def with_params(self, params: PyTree) -> "System":
        """The same system with other parameters.

        Args:
            params: A pytree of the same structure as `system.params`, such as
                `system.params | {"a": 1.2}`.

        Returns:
            A new system. This one is unchanged.

        Raises:
            ChaosError: If a dict of parameters lacks some.
        """

    def shifted(self, shifts: Mapping[str, ArrayLike]) -> "System":
        """The same system, with amounts added to some of its parameters.

        Args:
            shifts: From a parameter's name to the amount.

        Returns:
            A new system. This one is unchanged.

        Raises:
            ChaosError: If there is no such parameter, or it is a count or an index.
        """
        changed = {name: self.parameter(name) + shift for name, shift in shifts.items()}
        return self.with_params({**self.params, **changed}) if shifts else self

    def parameter(self, name: str) -> Numbers:
        """The value of a named parameter that can vary."""
        params = self.params
        if not isinstance(params, Mapping) or name not in params:
            have = f"are {list(params)}" if isinstance(params, Mapping) else "are not in a dict"
            raise ChaosError(f"There is no parameter {name!r}: the system's parameters {have}.")
        if type(params[name]) is int:
            raise ChaosError(f"The parameter {name!r} is a count or an index, and cannot vary.")
        # A list of numbers is a pytree of them, which `+` would lengthen.
        if not eqx.is_array(params[name]):
            raise ChaosError(
                f"The parameter {name!r} is a {type(params[name]).__name__}, and only a number or "
                "an array can vary: pass it as np.array(...)."
            )
        return params[name]

    def member(self, number: Index) -> "System":
        """One of the systems that an uncertain model allows. A known system is its only member."""
        return self

    @property
    def domain(self) -> Box | None:
        return self.space.domain

    @property
    def angles(self) -> dict[int, tuple[float, float]]:
        return self.space.angles

    def stamped(self, dimension: int) -> Self:
        """The same system, known to compiled code by what it computes now on such states."""
        return self

    @property
    def dimension(self) -> int | None:
        """The length of a state, if the system knows it."""
        return None if self.start is None else len(self.start)

    @property
    def continuous(self) -> bool:
        """Whether a sample is a stretch of physical time, found by integration."""
        return False

    @property
    def delayed(self) -> bool:
        """Whether its states are delay coordinates."""
        return False

    def is_driven(self, dimension: int) -> bool:
        """Whether it is a flow whose field depends on the time."""
        return False

    def audited(self, states: Numbers, index: int = 0) -> "System":
        """The same system, with samples from these `(n, d)` states as accurate as promised."""
        return self

    def require_accuracy(self, inaccurate: Numbers, dimension: int) -> None:
        """Raise, where the flags are known, if the integrator flagged any start."""

    def refined(self, tolerance: Numbers | float) -> Self:
        """The same system, integrated to another tolerance."""
        return self

    def precise(self) -> Self:
        """The same system, integrated as tightly as an orbit search needs."""
        return self

    def require_time_invariance(self, state: Numbers) -> None:
        """Raise if the map of one step, tried from `state`, changes from one step to the next."""

    def __call__(self, state: ArrayLike, index: int = 0) -> Float[Array, "*n d"]:
        """One sample of the free system.

        Args:
            state: One state `(d,)`, or a batch `(n, d)`.
            index: The sample's number, which gives a driven flow its time.

        Returns:
            The next state or states.

        Raises:
            ChaosError: If a flow diverges within the sample, or cannot be integrated accurately.
        """
        states, single = as_states("state", state, self.dimension)
        index = index if is_traced(index) else as_count("index", index, 0)
        system = self.stamped(states.shape[1]).audited(states, index)
        widened = batch.is_eager() and system.is_driven(states.shape[1])  # For the time's sake.
        with jax.enable_x64(widened or jax.config.read("jax_enable_x64")):
            sample = advance_batch(system, states, index)
        following = sample.state
        if sample.inaccurate is not None:
            system.require_sample(sample)
            if is_traced(sample):
                following = jnp.where(sample.inaccurate[:, None], jnp.nan, following)
        return jax.device_put(following[0] if single else following)

    def require_sample(self, sample: Sample) -> None:
        """Raise, where it is known, unless a batch of samples is a result to hand to the user."""
        self.require_accuracy(sample.inaccurate, sample.state.shape[1])


@record("map", "f params start domain angles")
class Map(System):
    """The map `s' = f(s, params)`.

    Args:
        f: A pure JAX function from a state `(d,)` and `params` to the next state.
        params: Any pytree or other object, of which the map keeps a copy. A pytree's numbers become
            differentiable floats, and changing them compiles nothing. Only an integer that `f` uses
            as a count or an index stays one. A dict names the parameters for a `Knob`.
        start: A point in the attractor's basin. `sample_attractor` needs it.
        domain: `(low, high)`, each one number or one per component. Kicks stop at its edge, and
            process noise is reflected there.
        angles: The components that are angles, with their periods, as in `{0: 2 * np.pi}`. Such a
            component is kept from 0 up to its period, or in a range that you give in its place, as
            in `{0: (-np.pi, np.pi)}`. `f` need not wrap it.

    Raises:
        ChaosError: If `domain` or `angles` does not fit `start`.

    Example:
        >>> doubling = cx.Map(lambda s, p: p["k"] * s % 1, {"k": 2}, start=[0.3])
        >>> doubling([0.625]).tolist()
        [0.25]
    """

    f: Callable
    params: PyTree
    start: Numbers | None
    space: Space

    def __init__(
        self,
        f: Callable,
        params: PyTree = None,
        start: ArrayLike | None = None,
        domain: tuple[ArrayLike, ArrayLike] | None = None,
        *,
        angles: Angles | None = None,
    ) -> None:
        require_type("f", f, Callable, "a function f(state, params)")
        self.f = f
        self.start, self.space = as_geometry(start, domain, angles)
        self.params = first_params(_image, f, params, self.start)

    def advance(self, state: State, index: Index = 0, force: State | None = None) -> Sample:
        return Sample(self.space.wrapped(_image(self.f, self.params, state)))

    def with_params(self, params: PyTree) -> Self:
        return replaced(self, params=as_params(params, self.params))

    def stamped(self, dimension: int) -> Self:
        self.space.require_dimension(dimension)
        f, params = stamp_function(_image, self.f, self.params, dimension)
        return replaced(self, f=f, params=params)

    def __repr__(self) -> str:
        return f"Map({describe(self.f, self.params)})"


def _image(f: Callable, params: PyTree, state: State) -> State:
    return evaluate("f(state, params)", lambda s: f(s, params), state)


def first_params(
    call: Callable, function: Callable, params: PyTree, start: Numbers | None
) -> PyTree:
    """A new system's parameters. Without a `start`, its first use shows which are counts."""
    own = as_params(params)
    if start is None or not any(isinstance(x, int | np.integer) for x in jax.tree.leaves(params)):
        return own
    try:
        return stamp_function(call, function, own, len(start))[1]
    except (ChaosError, NameError):  # What the function reads may be defined later.
        return own


def stamp_function(
    call: Callable, function: Callable, params: PyTree, dimension: int
) -> tuple[Callable, PyTree]:
    """The function with its stamp for `call(function, params, state)`, and those parameters."""
    function, state = unstamped(function), np.zeros(dimension)
    try:
        found = stamp(call, function, params, state)
    except ChaosError:
        params = with_counts(params, lambda params: stamp(call, function, params, state))
        found = stamp(call, function, params, state)
    return function if found is None else Stamped(function, found), params


def beyond_any_units(start: Array) -> Array:
    """A size that only a diverging orbit reaches, even from a start in much smaller units."""
    return UNBOUNDED * lanes.larger(lanes.norm(start), 1.0)


def as_system(system: System) -> System:
    require_type("system", system, System, "a system, such as cx.Map(f, params)")
    return system


def as_geometry(
    start: ArrayLike | None, domain: tuple[ArrayLike, ArrayLike] | None, angles: Angles | None
) -> tuple[Numbers | None, Space]:
    """Check the arguments that maps and flows share."""
    space = Space(angles, domain)
    if start is None:
        return None, space
    start = as_state("start", start)
    space.require_dimension(len(start))
    return space.wrapped(start), space


def evaluate(name: str, function: Callable[[State], ArrayLike], state: State) -> State:
    """Call the user's function on a state, and insist on a result of the same shape."""
    try:
        result = jnp.asarray(function(state), state.dtype)
    except (TypeError, ValueError, IndexError, KeyError) as error:
        raise ChaosError(
            f"`{name}` failed on a state of shape {state.shape}. Check the state's length, and "
            f"that the function uses jax.numpy and no Python `if` on values. It raised "
            f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
        ) from error
    if result.size != state.size:
        raise ChaosError(
            f"`{name}` returned shape {result.shape} for a state of shape {state.shape}; "
            "the two must be equal."
        )
    return result.reshape(state.shape)


def describe(function: Callable, params: PyTree) -> str:
    """A function's name and its parameters, for a repr."""
    function = unstamped(function)
    name = getattr(function, "__name__", type(function).__name__).lstrip("_")
    if isinstance(params, dict) and not is_traced(params):
        shown = (f"{k}={v:g}" if eqx.is_array(v) and not v.ndim else k for k, v in params.items())
        return ", ".join([name, *map(str, shown)])
    return name


def advance_batch(system: System, states: Numbers, index: int = 0) -> Sample:
    """One step from each of `(n, d)` states."""
    shared = cast(system), index if is_traced(index) else np.int32(index)
    width = batch.COSTLY if system.continuous else batch.CHEAP
    return batch.over_batch(_advance, shared, (cast(states),), width, states.shape[1])


def _advance(system: System, index: Array, state: Array) -> Sample:
    return lanes.call(system.advance, state, index)
