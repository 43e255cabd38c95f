"""Keep a long run true to the real numbers, where plain floats would not.

A float has finitely many digits, and a map can lose them all. In float32 the logistic map rounds to
1 once in about 20,000 steps and then stays at 0, and its other orbits end in short cycles. A map
with an even slope, such as 2x mod 1, shifts out a digit at every step in any precision. A real
orbit has further digits to show, so the runs of such maps draw their last digits at random.

A driven flow needs the time, which soon grows too large for float32. It runs in float64.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import batch, jaxprs
from ..core.checks import Numbers
from ..core.precision import cast
from ..core.scalarize import CARRIED
from ..core.stamps import analysed, holds_tracers
from ..systems.system import Map, Sample, System, advance_batch

T = TypeVar("T")

# Primitives whose results have digits of their own, whatever their operands had.
_CURVED = frozenset(
    "acos asin atan atan2 cos exp expm1 integer_pow log log1p logistic pow sin sqrt tanh".split()
)
# A state that lands near zero shows this many of its last digits at once, one time in 4,096.
_DRAWN_FOR_SHIFTS = 12
# Above this, many a float32 is a whole number by chance.
_MOST_COUNTED = 2.0**20


def faithfully(
    compute: Callable[[System, Any], T], system: System, dimension: int, dtype: Any = float
) -> T:
    """`compute(system, dtype)`, with what either needs for a long run to be right."""
    dtype = jax.dtypes.canonicalize_dtype(dtype)
    if not system.continuous:
        if _shifts_digits(system, dimension):
            system = _Dithered(system, _DRAWN_FOR_SHIFTS)
        elif dtype == np.float32:  # In more dimensions the cycles are long enough.
            system = _Dithered(system, int(dimension == 1))
        return compute(system, dtype)
    can_widen = batch.is_eager() or jax.config.read("jax_enable_x64")
    if dtype == np.float32 and can_widen and system.is_driven(dimension):
        with jax.enable_x64(True):
            return cast(compute(system, float), dtype)
    return compute(system, dtype)


class _Dithered(System):
    """A map whose results are not round, and have their last `drawn` binary digits at random."""

    system: System
    drawn: int

    def __init__(self, system: System, drawn: int) -> None:
        self.system, self.drawn = system, drawn

    @property  # type: ignore[misc]
    def params(self) -> Any:  # type: ignore[override]
        return self.system.params

    @property  # type: ignore[misc]
    def start(self) -> Numbers | None:  # type: ignore[override]
        return self.system.start

    @property  # type: ignore[misc]
    def domain(self) -> tuple[Numbers, Numbers] | None:  # type: ignore[override]
        return self.system.domain

    @property
    def delayed(self) -> bool:
        return self.system.delayed

    def with_params(self, params: Any) -> "_Dithered":
        return _Dithered(self.system.with_params(params), self.drawn)

    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        image = self.system.advance(state, index).state
        floats = jnp.finfo(state.dtype)
        word, drawn = np.dtype(f"u{floats.bits // 8}").type, min(self.drawn, floats.nmant // 4)

        def digits(x: Array) -> Array:
            return lax.bitcast_convert_type(lax.stop_gradient(x), word)

        def is_round(x: Array) -> Array:
            return digits(x) & word((1 << (2 * floats.nmant // 3)) - 1) == 0

        # What follows from a round number, such as a count or a start at 0.25, is exact. Any other
        # round result, such as 1, is more likely a bound that the orbit only comes close to.
        exact = is_round(state) | ((state == jnp.floor(state)) & (jnp.abs(state) < _MOST_COUNTED))
        inside = jnp.where(is_round(image) & ~exact, image * (1 - floats.epsneg), image)
        if not drawn:
            return Sample(inside)
        # Fibonacci hashing, of the value and the step's number.
        golden = word(0x9E3779B97F4A7C15 >> (64 - floats.bits))
        hashed = (digits(image) + jnp.asarray(index).astype(word) * golden) * golden
        dithered = digits(inside) ^ (hashed >> (floats.bits - drawn))
        change = lax.bitcast_convert_type(dithered, state.dtype) - lax.stop_gradient(inside)
        return Sample(inside + jnp.where(exact | (image == state) | (image == 0), 0, change))


def _shifts_digits(system: System, dimension: int) -> bool:
    """Whether some component is a sum of even multiples of the others, piece by piece."""
    if not isinstance(system, Map) or dimension > CARRIED or holds_tracers(system):
        return False
    with jax.core.eval_context(), jax.enable_x64(True):
        if not analysed(_is_piecewise_linear, system, np.zeros(dimension)):
            return False
        # A point that is on no edge between pieces, and its neighbours along each axis.
        point = 0.3719 + 0.0137 * np.cos(np.arange(dimension))
        point = point if system.start is None else 1.0137 * system.start + 1e-3 * point
        steps = 1e-6 * np.abs(point)
        images = advance_batch(system, np.vstack([point, point + np.diag(steps)])).state
    halves = (images[1:] - images[0]) / steps[:, None] / 2
    whole = np.all(np.abs(halves - np.round(halves)) < 1e-8, axis=0)
    return bool(np.any(whole & (np.abs(np.diag(halves)) > 0.5)))


def _is_piecewise_linear(system: System, state: Array) -> bool:
    def follow(equation: Any, varies: list) -> list:
        if (body := jaxprs.callee(equation)) is not None:
            return jaxprs.evaluate(body, varies, follow)
        name, varying = equation.primitive.name, [x is True for x in varies]
        curved.append(any(varying) if name in _CURVED else name == "mul" and all(varying))
        return [any(varying)] * len(equation.outvars)

    curved: list[bool] = []
    jaxprs.evaluate(jaxprs.trace(lambda s: system.advance(s).state, state)[0], [True], follow)
    return not any(curved)
