"""How large the rounding errors in a function's result can be, by a running error bound.

Each value gets a magnitude: the size of the terms that it was made of, had none of them cancelled.
Its rounding error is about the machine's epsilon times that. A magnitude has its value's units.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from . import jaxprs
from .types import Numbers

_PRODUCTS = ("conv_general_dilated", "dot_general", "mul")


class _Bounded(NamedTuple):
    value: Numbers
    magnitude: Numbers


def magnitude(
    function: Callable[..., Array], *arguments: Array, extra: Array | None = None
) -> Array:
    """The magnitude of each component of `function(*arguments)`, or zero where it has none.

    The last argument's magnitude is its size, plus `extra` if it carries errors of its own.
    """
    (jaxpr, constants), _ = jaxprs.trace(function, *arguments)
    constants, arguments = lax.stop_gradient((constants, arguments))
    *others, last = arguments
    given = [*others, last if extra is None else _Bounded(last, jnp.abs(last) + extra)]
    (result,) = jaxprs.evaluate(jaxprs.Program(jaxpr, constants), given, _apply)
    size = _magnitude(result)
    return jnp.where(size < jnp.inf, size, 0)


def _value(x: Numbers | _Bounded) -> Numbers:
    return x.value if isinstance(x, _Bounded) else x


def _magnitude(x: Numbers | _Bounded) -> Numbers:
    return x.magnitude if isinstance(x, _Bounded) else jnp.abs(x)


def _is_float(x: Numbers) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def _apply(equation: JaxprEqn, operands: list[Numbers | _Bounded]) -> Sequence[Numbers | _Bounded]:
    """Evaluate one equation, and propagate the magnitudes of its operands to its results."""
    if (body := jaxprs.callee(equation)) is not None:
        return jaxprs.evaluate(body, operands, _apply)
    if not equation.outvars:
        return []
    name, values = equation.primitive.name, list(map(_value, operands))
    results = jaxprs.bind(equation, values)
    floats = [i for i, value in enumerate(values) if _is_float(value)]
    if name in ("add", "sub") and floats:
        return [_Bounded(results[0], _magnitude(operands[0]) + _magnitude(operands[1]))]
    # Every output of a Fourier transform is a sum over all its inputs.
    if name == "fft":
        axes = tuple(range(-len(equation.params["fft_lengths"]), 0))
        total = jnp.sum(_magnitude(operands[0]), axes)
        inverse = equation.params["fft_type"].name.startswith("I")
        share = total.size / results[0].size if inverse else 1
        total = total.reshape(total.shape + (1,) * (results[0].ndim - total.ndim))
        return [_Bounded(results[0], jnp.broadcast_to(share * total, results[0].shape))]

    if not floats or name.endswith("callback") or name in ("cond", "scan", "while"):
        return results
    point = [jnp.abs(x).astype(x.dtype) for x in values] if name in _PRODUCTS else values

    def propagated(moved: list[int]) -> list[Numbers]:
        """The first-order effect on the results of errors in the operands at these positions."""

        def applied(*given: Numbers) -> list[Numbers]:
            changed = dict(zip(moved, given, strict=True))
            return jaxprs.bind(equation, [changed.get(i, x) for i, x in enumerate(point)])

        units = (1 + 1j if jnp.iscomplexobj(values[i]) else 1 for i in moved)
        pairs = zip(moved, units, strict=True)
        sizes = [jnp.asarray(unit * _magnitude(operands[i]), values[i].dtype) for i, unit in pairs]
        return jax.jvp(applied, [jnp.asarray(point[i]) for i in moved], sizes)[1]

    try:
        # The effects of two operands could cancel, so each is propagated separately. A primitive
        # with more operands only joins or selects among them, so one pass will do.
        parts = [propagated([i]) for i in floats] if len(floats) == 2 else [propagated(floats)]
    except NotImplementedError:  # The primitive has no derivative.
        return results
    # A function of one operand adds an error of its own, also where its slope is zero.
    own = len(floats) == 1 and values[0].shape == results[0].shape
    return [
        _Bounded(x, sum(map(jnp.abs, effects + [x] * own))) if _is_float(x) else x
        for x, *effects in zip(results, *parts, strict=True)
    ]
