"""Where a field is not smooth, read from its traced program.

Between two switches a field is one smooth piece. Each switch has a gap, which is positive within
the piece and reaches zero at its edge, and a label that tells the pieces apart. The field may jump
at a switch (a comparison, `sign`, `floor`), or only have a kink (`abs`, `max`).

A smooth pulse can be too narrow for any stage of a step to fall in it. But it peaks where some sine
or square inside it turns, so those places count as kinks too.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn

from ..core import jaxprs
from ..core.jaxprs import Program, typed
from ..core.scalarize import CARRIED

# Primitives that are smooth wherever they are finite. Any other is taken to hide a kink.
_SMOOTH = frozenset(
    """abs acos acosh add add_any asin asinh atan atanh bessel_i0e bessel_i1e broadcast_in_dim cbrt
    cholesky complex concatenate conj conv_general_dilated convert_element_type copy cos cosh
    cumprod cumsum custom_linear_solve debug_callback debug_print digamma div dot_general
    dynamic_slice dynamic_update_slice eq erf erf_inv erfc exp exp2 expm1 fft gather imag
    integer_pow is_finite lgamma log log1p logistic lu mul ne neg optimization_barrier pad pow real
    reduce_prod reduce_sum reduce_window_sum reshape rev rsqrt scatter scatter-add scatter-mul
    select_n sin sinh slice split sqrt square squeeze stack stop_gradient sub tan tanh tile
    transpose triangular_solve unstack""".split()
)
# Functions that can turn a slow signal into an edge, or into a narrow peak.
_EDGES = frozenset("atan erf erfc logistic tanh".split())
_PEAKS = _EDGES | frozenset("acos asin exp exp2 integer_pow pow".split())
# A loop of more rounds is not looked into.
_MOST_ROUNDS = 64


class Switch(NamedTuple):
    gaps: tuple[Array, ...]
    label: Array


class Reading(NamedTuple):
    """The piece that a state is in, and the time in which its tangent reaches the next."""

    jumps: list[Array]
    kinks: list[Array]
    wait: Array


class Survey(NamedTuple):
    """What a field has in it.

    Attributes:
        driven: It depends on the time.
        switches: It has some that `read` can locate.
        abrupt: Among them is a jump, or something in time that equal steps could pass over.
        hidden: It may have others, inside a primitive or a loop that cannot be looked into.
    """

    driven: bool
    switches: bool
    abrupt: bool
    hidden: bool


def survey(field: Callable[[Array, Array], Array], time: Any, state: Any) -> Survey:
    found: list[_Finder] = []
    jaxprs.trace(lambda t, s: found.append(_Finder(field, t, s)), time, state)
    (finder,) = found
    located = bool(finder.jumps or finder.kinks)
    return Survey(finder.driven, located, bool(finder.jumps) or finder.timed, finder.hidden)


def read(
    field: Callable[[Array, Array], Array],
    time: Array,
    state: Array,
    velocity: Array,
    height: Callable[[Array], Array] | None = None,
) -> Reading:
    """The field's switches at a point. The zero of `height` comes first among the jumps."""

    def gaps(time: Array, state: Array) -> tuple[list[Array], tuple]:
        finder = _Finder(field, time, state)
        jumps = ([] if height is None else [_side(height(state))]) + finder.jumps
        labels = tuple([switch.label for switch in kind] for kind in (jumps, finder.kinks))
        return [gap for switch in jumps + finder.kinks for gap in switch.gaps], labels

    tangents = jnp.ones_like(time), velocity
    sizes, rates, labels = jax.jvp(gaps, (time, state), tangents, has_aux=True)
    wait = jnp.full_like(time, jnp.inf)
    for gap, rate in zip(sizes, rates, strict=True):
        closing = (rate < 0) & (gap >= 0)
        own = jnp.min(jnp.where(closing, gap / jnp.where(closing, -rate, 1), jnp.inf))
        wait = jnp.where(own < wait, own.astype(time.dtype), wait)
    jumps, kinks = lax.stop_gradient(labels)
    return Reading(jumps, kinks, wait)


def changed(before: list[Array], after: list[Array]) -> Array:
    """Whether any label differs. A NaN, from a branch that is not taken, does not count."""
    differ = (jnp.any((a < b) | (a > b)) for a, b in zip(before, after, strict=True))
    return jnp.any(jnp.array([False, *differ]))


@dataclasses.dataclass(frozen=True)
class _Varying:
    """A value that depends on the time or the state, and the turning points on the way to it."""

    value: Array
    of_time: bool
    of_state: bool
    turns: tuple[Switch, ...] = ()


def _value(operand: Any) -> Any:
    return operand.value if isinstance(operand, _Varying) else operand


class _Finder:
    """Evaluates a field, and collects its switches on the way."""

    def __init__(self, field: Callable, time: Array, state: Array) -> None:
        self.jumps: list[Switch] = []
        self.kinks: list[Switch] = []
        self.timed = self.hidden = False
        program, _ = jaxprs.trace(field, time, state)
        arguments = _Varying(time, True, False), _Varying(state, False, True)
        (velocity,) = jaxprs.evaluate(program, arguments, self._apply)
        self.driven = isinstance(velocity, _Varying) and velocity.of_time

    def _apply(self, equation: JaxprEqn, operands: list[Any]) -> Sequence[Any]:
        if (body := jaxprs.callee(equation)) is not None:
            return jaxprs.evaluate(body, operands, self._apply)
        if not equation.outvars:  # Printing belongs to the field's own evaluation.
            return []
        name, values = equation.primitive.name, list(map(_value, operands))
        varying = [x for x in operands if isinstance(x, _Varying)]
        if not varying:
            return jaxprs.bind(equation, values)
        if name == "scan" and equation.params["length"] in range(1, _MOST_ROUNDS + 1):
            return self._unrolled(equation, operands)

        of_time, of_state = any(x.of_time for x in varying), any(x.of_state for x in varying)
        turns = tuple({id(turn): turn for x in varying for turn in x.turns}.values())
        if name == "cond":
            for branch in jaxprs.nested(equation):
                jaxprs.evaluate(branch, operands[1:], self._apply)
        elif any(_is_real(x.value) for x in varying):
            turns = self._inspect(equation, values, turns, of_state)
        if name.endswith("callback"):  # It has no derivative to follow.
            values = lax.stop_gradient(values)
        return [_Varying(x, of_time, of_state, turns) for x in jaxprs.bind(equation, values)]

    def _inspect(
        self, equation: JaxprEqn, values: list[Any], turns: tuple[Switch, ...], of_state: bool
    ) -> tuple[Switch, ...]:
        """Collect the equation's switches, and return the turning points that may yet matter."""
        name, x = equation.primitive.name, values[0]
        jumps, kinks = _jumps(equation, values), _kinks(equation, values)
        self.hidden |= not (jumps or kinks or _is_smooth(equation))
        power = equation.params["y"] if name == "integer_pow" else None
        peaks = name in _PEAKS and power not in range(5)  # Up to a fourth power, a peak is broad.
        # A root of one square is an absolute value.
        root = name in ("sqrt", "rsqrt") and sum(turn.label.size for turn in turns) == 1
        if jumps or kinks or peaks or root or (name == "div" and not of_state):
            kinks += [turn for turn in turns if not any(turn is known for known in self.kinks)]
            turns = ()
        if name in _EDGES and not of_state:
            kinks.append(_side(x))
        self.jumps += jumps
        self.kinks += kinks
        self.timed |= bool(kinks) and not of_state

        # The turns of a large array of states are many, and are left to the error estimate.
        if not _is_real(x) or (of_state and x.size > CARRIED):
            return turns
        if name in ("sin", "cos", "tan"):
            return *turns, _between(x / np.pi + 0.5 * (name != "cos"))
        is_square = name == "mul" and equation.invars[0] is equation.invars[1]
        if is_square or name in ("square", "cosh") or (power or 1) % 2 == 0:
            return *turns, _side(x)
        return (*turns, _side(x)) if name in ("mul", "pow") and not (of_state or turns) else turns

    def _unrolled(self, equation: JaxprEqn, operands: list[Any]) -> list[Any]:
        """A scan, round by round. What is scanned over has one axis more than in the body."""
        body: Program = next(jaxprs.nested(equation))

        def unscanned(outer: Any, inner: Any) -> int:
            return sum(typed(a).ndim == typed(b).ndim for a, b in zip(outer, inner, strict=True))

        carried = unscanned(equation.outvars, body.jaxpr.outvars)
        given = unscanned(equation.invars, body.jaxpr.invars)
        constant, carry = operands[: given - carried], operands[given - carried : given]
        order, rounds = slice(None, None, -1 if equation.params["reverse"] else 1), []
        for index in range(equation.params["length"])[order]:
            rows = [_alike(_value(x)[index], [x]) for x in operands[given:]]
            results = jaxprs.evaluate(body, [*constant, *carry, *rows], self._apply)
            carry = results[:carried]
            rounds.append(results[carried:])
        columns = zip(*rounds[order], strict=True)
        return [*carry, *(_alike(jnp.stack(list(map(_value, rows))), rows) for rows in columns)]


def _alike(value: Array, sources: Sequence[Any]) -> Any:
    """The value, as varying as what it was made of."""
    varying = [x for x in sources if isinstance(x, _Varying)]
    if not varying:
        return value
    turns = tuple(turn for x in varying for turn in x.turns)
    return _Varying(value, any(x.of_time for x in varying), any(x.of_state for x in varying), turns)


def _is_real(value: Any) -> bool:
    return jnp.issubdtype(value.dtype, jnp.floating)


def _is_smooth(equation: JaxprEqn) -> bool:
    name, kinds = equation.primitive.name, [typed(var) for var in equation.invars]
    if name in ("scan", "while"):
        return all(all(map(_is_smooth, body.jaxpr.eqns)) for body in jaxprs.nested(equation))
    if (body := jaxprs.callee(equation)) is not None:
        return all(map(_is_smooth, body.jaxpr.eqns))
    if name in ("abs", "convert_element_type") and _is_real(kinds[0]):
        return name != "abs" and jnp.issubdtype(typed(equation.outvars[0]).dtype, jnp.inexact)
    return name in _SMOOTH or not any(map(_is_real, kinds))


def _side(difference: Array, above: Array | None = None) -> Switch:
    """The switch where `difference` changes its sign. `above` says which side has the zero."""
    above = difference >= 0 if above is None else above
    return Switch((jnp.where(above, difference, -difference),), above)


def _between(x: Array, below: Array | None = None) -> Switch:
    """The switches at the whole numbers, of which `below` is the one under x."""
    below = jnp.floor(x) if below is None else below
    return Switch((x - below, below + 1 - x), below)


def _winner(x: Array, axes: Sequence[int]) -> Switch:
    """The switches at which another element becomes the largest."""
    x = jnp.moveaxis(x, tuple(axes), tuple(range(len(axes))))
    x = x.reshape(-1, *x.shape[len(axes) :])
    best = jnp.argmax(x, axis=0)
    return Switch((jnp.take_along_axis(x, best[None], 0) - x,), best)


def _order(x: Array, axis: int) -> Switch:
    order = jnp.argsort(x, axis)
    return Switch((jnp.diff(jnp.take_along_axis(x, order, axis), axis=axis),), order)


def _jumps(equation: JaxprEqn, values: list[Any]) -> list[Switch]:
    x, params = values[0], equation.params
    match equation.primitive.name:
        case "gt" | "ge":
            return [_side(x - values[1], jaxprs.bind(equation, values)[0])]
        case "lt" | "le" | "lt_to" | "le_to":
            return [_side(values[1] - x, jaxprs.bind(equation, values)[0])]
        case "sign":
            return [_side(x), _side(-x)]
        case "atan2" | "bitcast_convert_type":  # The latter is how `copysign` reads a sign.
            return [_side(x)]
        case "floor":
            return [_between(x)]
        case "ceil":
            return [_between(-x)]
        case "round":
            return [_between(x + 0.5, jaxprs.bind(equation, values)[0])]
        case "rem":  # By the remainder itself, since the quotient may round the other way.
            rest, period = jnp.abs(lax.rem(x, values[1])), jnp.abs(values[1])
            return [Switch((rest, period - rest), jnp.round((jnp.abs(x) - rest) / period))]
        case "convert_element_type" if jnp.issubdtype(params["new_dtype"], jnp.integer):
            return [_between(jnp.abs(x))]
        case "argmax" | "argmin" as name:
            return [_winner(x if name == "argmax" else -x, params["axes"])]
        case "sort" if len(values) > 1 and x.shape[params["dimension"]] > 1:
            return [_order(x, params["dimension"])]
        case "top_k" if x.shape[-1] > 1:
            return [_order(x, -1)]
    return []


def _kinks(equation: JaxprEqn, values: list[Any]) -> list[Switch]:
    x, params = values[0], equation.params
    match equation.primitive.name:
        case "abs":
            return [_side(x)]
        case "max" | "min":
            return [_side(x - values[1])]
        case "clamp":
            return [_side(values[1] - x), _side(values[1] - values[2])]
        case "reduce_max" | "reduce_min" as name:
            return [_winner(x if name == "reduce_max" else -x, params["axes"])]
        case "sort" if len(values) == 1 and x.shape[params["dimension"]] > 1:
            return [_order(x, params["dimension"])]
    return []
