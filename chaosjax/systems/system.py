"""The interface that every algorithm is written for, and the plainest system, a map."""

import abc
import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import (
    ChaosError,
    as_count,
    as_numbers,
    as_state,
    as_states,
    identity_hash,
    is_traced,
    require_type,
)
from ..core.precision import cast
from ..core.stamps import Stamped, stamp, unstamped
from ..core.types import ArrayLike, Numbers
from .params import as_params, with_counts

M = TypeVar("M", bound=eqx.Module)

# A component that grows to this many times its reference size (or times 1) has diverged.
DIVERGED = 1e8
# The same, against a start that may be in much smaller units, or far below the attractor.
UNBOUNDED = 1e20


class Sample(NamedTuple):
    """Where one step led. An integration adds its time, its flag, and each component's size."""

    state: Array
    elapsed: Numbers | None = None
    inaccurate: Numbers | None = None
    size: Numbers | None = None


class System(eqx.Module):
    """A system in discrete time: `system(state)` is the state one sample later."""

    params: eqx.AbstractVar[Any]
    start: eqx.AbstractVar[Numbers | None]
    domain: eqx.AbstractVar[tuple[Numbers, Numbers] | None]

    __hash__ = identity_hash

    @abc.abstractmethod
    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        """Step number `index`, from one state `(d,)`, unchecked. A flow also takes a force."""

    @abc.abstractmethod
    def with_params(self, params: Any) -> "System":
        """The same system with other parameters, in a pytree of the same structure."""

    def shifted(self, shifts: Mapping[str, Any]) -> "System":
        """The same system, with these amounts added to its named parameters."""
        params = self.params
        for name in shifts:
            if not isinstance(params, Mapping) or name not in params:
                have = f"are {list(params)}" if isinstance(params, Mapping) else "are not in a dict"
                raise ChaosError(f"There is no parameter {name!r}: the system's parameters {have}.")
            if type(params[name]) is int:
                raise ChaosError(f"The parameter {name!r} is a count or an index, and cannot vary.")
        changed = {name: params[name] + shift for name, shift in shifts.items()}
        return self.with_params({**params, **changed}) if shifts else self

    def stamped(self, dimension: int) -> "System":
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

    def refined(self, tolerance: Any) -> "System":
        """The same system, integrated to another tolerance."""
        return self

    def precise(self) -> "System":
        """The same system, integrated as tightly as an orbit search needs."""
        return self

    def require_time_invariance(self, state: Numbers) -> None:
        """Raise if the map of one step, tried from `state`, changes from one step to the next."""

    def __call__(self, state: Any, index: int = 0) -> Array:
        """The next state, for one state `(d,)` or a batch `(n, d)`."""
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

    Example:
        >>> doubling = cx.Map(lambda s, p: p["k"] * s % 1, {"k": 2}, start=[0.3])
        >>> doubling([0.625]).tolist()
        [0.25]
    """

    f: Callable
    params: Any
    start: Numbers | None
    domain: tuple[Numbers, Numbers] | None

    def __init__(
        self, f: Callable, params: Any = None, start: ArrayLike | None = None, domain: Any = None
    ) -> None:
        require_type("f", f, Callable, "a function f(state, params)")
        self.f = f
        self.start, self.domain = as_geometry(start, domain)
        self.params = first_params(_image, f, params, self.start)

    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        return Sample(_image(self.f, self.params, state))

    def with_params(self, params: Any) -> "Map":
        return replaced(self, params=as_params(params, self.params))

    def stamped(self, dimension: int) -> "Map":
        f, params = stamp_function(_image, self.f, self.params, dimension)
        return replaced(self, f=f, params=params)

    def __repr__(self) -> str:
        return f"Map({describe(self.f, self.params)})"


def _image(f: Callable, params: Any, state: Array) -> Array:
    return evaluate("f(state, params)", lambda s: f(s, params), state)


def replaced(module: M, **fields: Any) -> M:
    """A copy of a module with other values in some fields, whatever its `__init__` takes."""
    changed = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed


def first_params(call: Callable, function: Callable, params: Any, start: Numbers | None) -> Any:
    """A new system's parameters. Without a `start`, its first use shows which are counts."""
    own = as_params(params)
    if start is None or not any(isinstance(x, int | np.integer) for x in jax.tree.leaves(params)):
        return own
    try:
        return stamp_function(call, function, own, len(start))[1]
    except (ChaosError, NameError):  # What the function reads may be defined later.
        return own


def stamp_function(call: Callable, function: Callable, params: Any, dimension: int) -> tuple:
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


def as_system(system: Any) -> System:
    require_type("system", system, System, "a system, such as cx.Map(f, params)")
    return system


def as_geometry(start: Any, domain: Any) -> tuple[Any, Any]:
    """Check the arguments that maps and flows share."""
    start = None if start is None else as_state("start", start)
    if domain is not None:
        if not hasattr(domain, "__len__") or len(domain) != 2:
            raise ChaosError(f"`domain` must be a pair (low, high), but is {domain!r:.60}.")
        domain = low, high = tuple(as_numbers("domain", edge, finite=False) for edge in domain)
        sizes = {low.size, high.size} - {1}
        wrong_size = len(sizes) > 1 or (start is not None and sizes - {start.size})
        if wrong_size or (not is_traced(domain) and np.any(low >= high)):
            raise ChaosError(
                "`domain` must be (low, high) with low < high, each one number or one per "
                f"component, but low is {low} and high is {high}."
            )
    return start, domain


def evaluate(name: str, function: Callable[[Array], Any], state: Array) -> Array:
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


def describe(function: Callable, params: Any) -> str:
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
