"""The smooth pieces of each JAX primitive that has several."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from ..core import jaxprs
from ..core.types import Numbers


class Switch(NamedTuple):
    """The borders of the smooth piece that a point is in.

    Attributes:
        gaps: Switching functions, which are positive within the piece and zero at its borders.
        label: A value that identifies the piece, and changes when a border is crossed.
    """

    gaps: tuple[Array, ...]
    label: Array


def side(difference: Array, above: Array | None = None) -> Switch:
    """The switch where `difference` changes sign. `above` says if it counts as positive now."""
    above = difference >= 0 if above is None else above
    return Switch((jnp.where(above, difference, -difference),), above)


def between(x: Array, below: Array | None = None) -> Switch:
    """The switches where x passes a whole number. `below` is the whole number under x."""
    below = jnp.floor(x) if below is None else below
    return Switch((x - below, below + 1 - x), below)


def _largest(x: Array, axes: Sequence[int]) -> Switch:
    """The switches at which another element becomes the largest."""
    x = jnp.moveaxis(x, tuple(axes), tuple(range(len(axes))))
    x = x.reshape(-1, *x.shape[len(axes) :])
    best = jnp.argmax(x, axis=0)
    return Switch((jnp.take_along_axis(x, best[None], 0) - x,), best)


def _order(x: Array, axis: int) -> Switch:
    """The switches at which two neighbours in the sorted order change places."""
    order = jnp.argsort(x, axis)
    return Switch((jnp.diff(jnp.take_along_axis(x, order, axis), axis=axis),), order)


def jumps_of(equation: JaxprEqn, values: list[Numbers]) -> list[Switch]:
    """The switches at which the equation's result is discontinuous."""
    x, params = values[0], equation.params
    match equation.primitive.name:
        case "gt" | "ge":
            return [side(x - values[1], jaxprs.bind(equation, values)[0])]
        case "lt" | "le" | "lt_to" | "le_to":
            return [side(values[1] - x, jaxprs.bind(equation, values)[0])]
        case "sign":
            return [side(x), side(-x)]
        case "atan2" | "bitcast_convert_type":  # The latter is how `copysign` reads a sign.
            return [side(x)]
        case "floor":
            return [between(x)]
        case "ceil":
            return [between(-x)]
        case "round":
            return [between(x + 0.5, jaxprs.bind(equation, values)[0])]
        case "rem":  # By the remainder itself, since the quotient may round the other way.
            rest, period = jnp.abs(lax.rem(x, values[1])), jnp.abs(values[1])
            return [Switch((rest, period - rest), jnp.round((jnp.abs(x) - rest) / period))]
        case "convert_element_type" if jnp.issubdtype(params["new_dtype"], jnp.integer):
            return [between(jnp.abs(x))]
        case "argmax" | "argmin" as name:
            return [_largest(x if name == "argmax" else -x, params["axes"])]
        case "sort" if len(values) > 1 and x.shape[params["dimension"]] > 1:
            return [_order(x, params["dimension"])]
        case "top_k" if x.shape[-1] > 1:
            return [_order(x, -1)]
    return []


def kinks_of(equation: JaxprEqn, values: list[Numbers]) -> list[Switch]:
    """The switches at which the equation's result is continuous, but its slope is not."""
    x, params = values[0], equation.params
    match equation.primitive.name:
        case "abs":
            return [side(x)]
        case "max" | "min":
            return [side(x - values[1])]
        case "clamp":
            return [side(values[1] - x), side(values[1] - values[2])]
        case "reduce_max" | "reduce_min" as name:
            return [_largest(x if name == "reduce_max" else -x, params["axes"])]
        case "sort" if len(values) == 1 and x.shape[params["dimension"]] > 1:
            return [_order(x, params["dimension"])]
    return []
