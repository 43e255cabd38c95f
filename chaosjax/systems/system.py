"""The interface that every algorithm is written for, and the plainest system, a map."""

import abc
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import (
    ArrayLike,
    ChaosError,
    Numbers,
    as_count,
    as_numbers,
    as_state,
    as_states,
    identity_hash,
    is_traced,
    require_type,
)
from ..core.precision import cast

# A state that grows to this many times its reference size (or this many times 1) has diverged.
DIVERGED = 1e8


class Sample(NamedTuple):
    """Where one step led. Maps leave the last two fields empty."""

    state: Array
    elapsed: Array | None = None
    inaccurate: Array | None = None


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
        changed = {name: params[name] + shift for name, shift in shifts.items()}
        return self.with_params({**params, **changed}) if shifts else self

    def size_near(self, states: Numbers) -> float:
        """A length to judge errors by: the largest component of these states and of the start."""
        start = 0 if self.start is None else self.start
        return float(max(np.abs(states).max(), np.abs(start).max())) or 1.0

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

    def audit(self, states: Numbers) -> None:
        """Raise if samples from these states, `(n, d)`, are less accurate than promised."""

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
        self.audit(states)
        sample = advance_batch(self, states, index)
        following = sample.state
        if sample.inaccurate is not None:
            require_accuracy(sample.inaccurate)
            if is_traced(sample):
                following = jnp.where(sample.inaccurate[:, None], jnp.nan, following)
        return jax.device_put(following[0] if single else following)


class Map(System):
    """The map `s' = f(s, params)`.

    Args:
        f: A pure JAX function from a state `(d,)` and `params` to the next state.
        params: Any pytree, or `None`. Its numbers become differentiable float leaves, and
            changing them compiles nothing. A dict names the parameters for a `Knob`.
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
        self, f: Callable, params: Any = None, start: ArrayLike = None, domain: Any = None
    ) -> None:
        require_type("f", f, Callable, "a function f(state, params)")
        self.f = f
        self.params, self.start, self.domain = as_definition(params, start, domain)

    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        return Sample(evaluate("f(state, params)", lambda s: self.f(s, self.params), state))

    def with_params(self, params: Any) -> "Map":
        return Map(self.f, params, self.start, self.domain)

    def __repr__(self) -> str:
        return f"Map({describe(self.f, self.params)})"


def as_system(system: Any) -> System:
    require_type("system", system, System, "a system, such as cx.Map(f, params)")
    return system


def as_definition(params: Any, start: Any, domain: Any) -> tuple[Any, Any, Any]:
    """Check the arguments that maps and flows share."""

    def as_leaf(leaf: Any) -> Any:
        number = isinstance(leaf, int | float | np.integer) and not isinstance(leaf, bool)
        if number or (eqx.is_array(leaf) and jnp.issubdtype(leaf.dtype, jnp.floating)):
            return as_numbers("params", leaf, finite=False)
        return leaf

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
    return jax.tree.map(as_leaf, params), start, domain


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


def require_accuracy(inaccurate: Numbers) -> None:
    """Raise, where the flags are known, if the integrator flagged any start."""
    if not is_traced(inaccurate) and np.any(inaccurate):
        raise ChaosError(
            f"The integration is inaccurate for {np.sum(inaccurate):,} of {np.size(inaccurate):,} "
            "starts. Give the flow more `substeps`, or none so that it adapts; for a stiff one, "
            "pass an implicit `solver` such as diffrax.Kvaerno5()."
        )
