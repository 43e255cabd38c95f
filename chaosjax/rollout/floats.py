"""Keep a long run true to the real numbers, where plain floats would not.

A float has finitely many digits, and a map can lose them all. In float32 the logistic map rounds to
1 once in about 20,000 steps and then stays at 0, and its other orbits end in short cycles. A map
with an even slope, such as 2x mod 1, shifts out a digit at every step in any precision. A real
orbit has further digits to show, so the runs of such maps draw their last digits at random.

A driven flow needs the time, which soon grows too large for float32. It runs in float64.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import PyTree

from ..core import batch
from ..core.checks import is_traced
from ..core.precision import cast
from ..core.scalarize import CARRIED
from ..core.stamps import analysed, holds_tracers
from ..core.types import Index, Numbers
from ..systems import switches
from ..systems.network import Network
from ..systems.space import Space
from ..systems.system import Sample, System, advance_batch

T = TypeVar("T")

# A state that lands near zero shows this many of its last digits at once, one time in 4,096.
_DRAWN_FOR_SHIFTS = 12
# Above this, many a float32 is a whole number by chance.
_MOST_COUNTED = 2.0**20


def faithfully(
    compute: Callable[[System, DTypeLike], T],
    system: System,
    dimension: int,
    dtype: DTypeLike = float,
) -> T:
    """`compute(system, dtype)`, with what either needs for a long run to be right."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if not system.continuous:
        drawn = _digits_to_draw(system, dimension, dtype)
        if drawn is not None or dtype == np.float32:
            system = _Dithered(system, drawn)
        return compute(system, dtype)
    can_widen = batch.is_eager() or jax.config.read("jax_enable_x64")
    if dtype == np.float32 and can_widen and system.is_driven(dimension):
        with jax.enable_x64(True):
            return cast(compute(system, float), dtype)
    return compute(system, dtype)


class _Dithered(System):
    """A map whose results are not round, with the last `drawn` binary digits of each at random."""

    system: System
    drawn: Numbers | None

    def __init__(self, system: System, drawn: Numbers | None) -> None:
        self.system, self.drawn = system, drawn

    @property  # type: ignore[misc]
    def params(self) -> PyTree:  # type: ignore[override]
        return self.system.params

    @property  # type: ignore[misc]
    def start(self) -> Numbers | None:  # type: ignore[override]
        return self.system.start

    @property  # type: ignore[misc]
    def space(self) -> Space:  # type: ignore[override]
        return self.system.space

    @property
    def delayed(self) -> bool:
        return self.system.delayed

    def with_params(self, params: PyTree) -> "_Dithered":
        return _Dithered(self.system.with_params(params), self.drawn)

    def advance(self, state: Array, index: Index = 0, force: Array | None = None) -> Sample:
        image = self.system.advance(state, index).state
        floats = jnp.finfo(state.dtype)
        word = np.dtype(f"u{floats.bits // 8}").type

        def digits(x: Array) -> Array:
            return lax.bitcast_convert_type(lax.stop_gradient(x), word)

        def is_round(x: Array) -> Array:
            return digits(x) & word((1 << (2 * floats.nmant // 3)) - 1) == 0

        # What follows from a round number, such as a count or a start at 0.25, is exact. Any other
        # round result, such as 1, is more likely a bound that the orbit only comes close to.
        exact = is_round(state) | ((state == jnp.floor(state)) & (jnp.abs(state) < _MOST_COUNTED))
        inside = jnp.where(is_round(image) & ~exact, image * (1 - floats.epsneg), image)
        if self.drawn is None:
            return Sample(inside)
        # Fibonacci hashing, of the value and the step's number.
        golden = word(0x9E3779B97F4A7C15 >> (64 - floats.bits))
        hashed = (digits(image) + jnp.asarray(index).astype(word) * golden) * golden
        random = (hashed >> (floats.bits - _DRAWN_FOR_SHIFTS)) & (
            (1 << self.drawn.astype(word)) - 1
        )
        dithered = lax.bitcast_convert_type(digits(inside) ^ random, state.dtype)
        kept = exact | (image == state) | (image == 0) | (self.drawn == 0)
        inside = jnp.where(kept & (floats.bits == 64), image, inside)
        return Sample(inside + jnp.where(kept, 0, dithered - lax.stop_gradient(inside)))


def _digits_to_draw(system: System, dimension: int, dtype: np.dtype) -> Numbers | None:
    """For each component of a map, or `None` if there are none. It goes by the slopes."""
    if isinstance(system, Network):
        drawn = _digits_to_draw(system.node, dimension // system.nodes, dtype)
        xp = jnp if is_traced(drawn) else np
        return None if drawn is None else xp.tile(drawn, system.nodes)
    single = dtype == np.float32
    # Only a map with a kink or a jump can have even slopes, and yet stay bounded.
    if dimension > CARRIED or not (single or analysed(_has_switches, system, np.zeros(dimension))):
        return None
    traced = holds_tracers(system)
    with contextlib.nullcontext() if traced else _eagerly():
        # Two points that are on no border between pieces, and their neighbours along each axis.
        xp = jnp if traced else np
        points = np.outer([1, 1.0713], 0.3719 + 0.0137 * np.cos(np.arange(dimension)))
        if system.start is not None:
            points = xp.outer(np.array([1.0137, 0.9731]), system.start) + 1e-3 * points
        steps = 1e-6 * xp.abs(points)[:, :, None]
        states = points[:, None] + xp.pad(steps * np.eye(dimension), ((0, 0), (1, 0), (0, 0)))
        images = advance_batch(system, states.reshape(-1, dimension)).state.reshape(states.shape)
        images = lax.stop_gradient(images) if traced else images
    with np.errstate(invalid="ignore"):
        halves = system.space.difference(images[:, 1:], images[:, :1]) / steps / 2
        even = xp.all(xp.abs(halves - xp.round(halves)) < 1e-7, axis=(0, 1))
    shifts = even & xp.any(xp.abs(halves) > 0.5, axis=(0, 1))
    # In float32, a component that depends on no other has too few values not to cycle soon.
    alone = single & xp.all((halves == 0) | np.eye(dimension, dtype=bool), axis=(0, 1))
    drawn = xp.where(shifts, _DRAWN_FOR_SHIFTS // (2 if single else 1), alone).astype(np.uint8)
    return drawn if traced or drawn.any() else None


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    """Outside any trace of the user's, and in float64."""
    with jax.core.eval_context(), jax.enable_x64(True):
        yield


def _has_switches(system: System, state: Array) -> bool:
    found = switches.survey(lambda t, s: system.advance(s).state, state.sum(), state)
    return found.switches or found.hidden
