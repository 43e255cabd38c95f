"""Find where a vector field is not smooth, by reading its traced program.

A switch is a border between two smooth pieces of the field. The field may jump there (a comparison,
`sign`, `floor`), or only have a kink (`abs`, `max`).

A smooth pulse can be so narrow that no stage of a step falls in it. Such a pulse peaks at a turning
point of some sine or square inside it, so those turning points count as kinks too. Or else it has
edges, where the argument of a function such as tanh passes zero. An edge matters only if one step
would span all of it.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn

from ..core import jaxprs
from ..core.jaxprs import Atom, Program, typed
from ..core.scalarize import CARRIED
from ..core.types import Numbers, Scalar, State
from .pieces import Switch, between, jumps_of, kinks_of, side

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
# A longer loop is not inspected, since the switches of every iteration would have to be stored.
_MOST_ITERATIONS = 4096


class Survey(NamedTuple):
    """What kinds of non-smoothness a field has.

    Attributes:
        driven: The field depends on the time.
        switches: The field has switches that can be located.
        peaks: The field has a function such as exp, so a narrow pulse may follow a switch closely.
        timed_peaks: Such a function depends on the time alone, so a pulse may also closely follow
            the start of a sample.
        abrupt: The field has a jump, or an event in time that equal steps could pass over.
        hidden: The field may have other switches, in a primitive or loop that cannot be inspected.
    """

    driven: bool
    switches: bool
    peaks: bool
    timed_peaks: bool
    abrupt: bool
    hidden: bool


def survey(field: Callable[[Array, Array], Array], time: Numbers, state: Numbers) -> Survey:
    found: list[_Finder] = []
    jaxprs.trace(lambda t, s: found.append(_Finder().of(field, t, s)), time, state)
    (finder,) = found
    notes, (jumps, kinks, edges) = finder.notes, finder.switches()
    abrupt = bool(jumps) or "timed" in notes
    peaks = "peaks" in notes, "timed peaks" in notes
    return Survey(
        "driven" in notes, bool(jumps or kinks or edges), *peaks, abrupt, "hidden" in notes
    )


def find(
    field: Callable[[Array, Array], Array], time: Array, state: Array
) -> tuple[list[Switch], list[Switch], list[Switch]]:
    """The jumps, the kinks and the edges of the field at a point."""
    return _Finder().of(field, time, state).switches()


@dataclasses.dataclass(frozen=True)
class _Varying:
    """A value that depends on the time or the state, and the turning points on the way to it."""

    value: Array
    of_time: bool
    of_state: bool
    turns: tuple[Switch, ...] = ()


def _value(operand: Numbers | _Varying) -> Numbers:
    return operand.value if isinstance(operand, _Varying) else operand


class _Finder:
    """Evaluates a field, and collects its switches on the way."""

    def __init__(self) -> None:
        self.jumps: list[Switch] = []
        self.kinks: list[Switch] = []
        self.edges: list[Switch] = []
        self.state_edges: list[Switch] = []
        self.notes: set[str] = set()

    def of(self, field: Callable[[Scalar, State], State], time: Array, state: Array) -> "_Finder":
        program, _ = jaxprs.trace(field, time, state)
        arguments = _Varying(time, True, False), _Varying(state, False, True)
        (velocity,) = jaxprs.evaluate(program, arguments, self._apply)
        if isinstance(velocity, _Varying) and velocity.of_time:
            self.notes.add("driven")
        return self

    def switches(self) -> tuple[list[Switch], list[Switch], list[Switch]]:
        # A single edge in the state makes a step in the field, which the error estimate notices.
        # Two edges make a window, which a step could pass over.
        return self.jumps, self.kinks, self.edges + self.state_edges * (len(self.state_edges) > 1)

    def _apply(
        self, equation: JaxprEqn, operands: list[Numbers | _Varying]
    ) -> Sequence[Numbers | _Varying]:
        if (body := jaxprs.callee(equation)) is not None:
            return jaxprs.evaluate(body, operands, self._apply)
        if not equation.outvars:  # Printing belongs to the field's own evaluation.
            return []
        name, values = equation.primitive.name, list(map(_value, operands))
        varying = [x for x in operands if isinstance(x, _Varying)]
        if not varying:
            return jaxprs.bind(equation, values)
        of_time, of_state = any(x.of_time for x in varying), any(x.of_state for x in varying)
        turns = tuple({id(turn): turn for x in varying for turn in x.turns}.values())
        if name == "scan" and equation.params["length"] in range(1, _MOST_ITERATIONS + 1):
            # Turning points from before the loop cannot be followed through its body, so they count
            # as kinks now, unless the body is smooth.
            self.kinks += [] if _is_smooth(equation) else turns
            return self._scanned(equation, [_alike(_value(x), [x]) for x in operands])
        if name == "cond":
            for branch in jaxprs.nested(equation):
                jaxprs.evaluate(branch, operands[1:], self._apply)
        elif any(_is_real(x.value) for x in varying):
            turns = self._inspect(equation, operands, turns, of_state)
        if name.endswith("callback"):  # It has no derivative to follow.
            values = lax.stop_gradient(values)
        return [_Varying(x, of_time, of_state, turns) for x in jaxprs.bind(equation, values)]

    def _inspect(
        self,
        equation: JaxprEqn,
        operands: list[Numbers | _Varying],
        turns: tuple[Switch, ...],
        of_state: bool,
    ) -> tuple[Switch, ...]:
        """Collect the equation's switches, and return the turning points that may yet matter."""
        name, values = equation.primitive.name, list(map(_value, operands))
        x, divides = values[0], name == "div" and isinstance(operands[1], _Varying)
        jumps, kinks = jumps_of(equation, values), kinks_of(equation, values)
        if not (jumps or kinks or _is_smooth(equation)):
            self.notes.add("hidden")
        power = equation.params["y"] if name == "integer_pow" else None
        # Up to the fourth power, a peak is broad enough for the error estimate to notice.
        peaks = (name in _PEAKS and power not in range(5)) or (divides and not of_state)
        # The square root of a single square is an absolute value, which has a kink.
        root = name in ("sqrt", "rsqrt") and sum(turn.label.size for turn in turns) == 1
        if jumps or kinks or peaks or root:
            kinks += [turn for turn in turns if not any(turn is known for known in self.kinks)]
            turns = ()
        edge = (name in _EDGES or name == "exp") and not of_state
        self.jumps += jumps
        self.kinks += kinks
        self.edges += [side(x)] if edge else []
        self.state_edges += [side(x)] if name in _EDGES and of_state and x.size == 1 else []
        if peaks:
            self.notes |= {"peaks"} if of_state else {"peaks", "timed peaks"}
        if not of_state and (kinks or edge):
            self.notes.add("timed")

        # A large array of states has too many turning points to track, so the error estimate is
        # left to deal with them.
        if not _is_real(x) or (of_state and x.size > CARRIED):
            return turns
        if name in ("sin", "cos", "tan"):
            return *turns, between(x / np.pi + 0.5 * (name != "cos"))
        is_square = name == "mul" and equation.invars[0] is equation.invars[1]
        if is_square or name in ("square", "cosh") or (power or 1) % 2 == 0:
            return *turns, side(x)
        # A product of two terms in the time, or a power of one, may be a square too.
        varies = name == "pow" or (name == "mul" and all(isinstance(y, _Varying) for y in operands))
        return (side(x),) if varies and not (of_state or turns) else turns

    def _scanned(
        self, equation: JaxprEqn, operands: list[Numbers | _Varying]
    ) -> list[Numbers | _Varying]:
        """Evaluate a scan, and collect the switches of all its iterations."""
        body: Program = next(jaxprs.nested(equation))

        def unscanned(outer: Sequence[Atom], inner: Sequence[Atom]) -> int:
            """Count the variables that are not scanned over: those have no extra axis outside."""
            return sum(typed(a).ndim == typed(b).ndim for a, b in zip(outer, inner, strict=True))

        carried = unscanned(equation.outvars, body.jaxpr.outvars)
        given = unscanned(equation.invars, body.jaxpr.invars)
        constant, first, scanned = (
            operands[: given - carried],
            operands[given - carried : given],
            operands[given:],
        )

        def iteration(carry: list, rows: list) -> tuple[list, tuple]:
            # A carried float may come to depend on any operand. A carried integer is taken for a
            # counter, which depends only on its first value.
            carry = [
                _alike(x, operands if _is_real(x) else [y])
                for x, y in zip(carry, first, strict=True)
            ]
            rows = [_alike(x, [y]) for x, y in zip(rows, scanned, strict=True)]
            inner = _Finder()
            results = list(
                map(_value, jaxprs.evaluate(body, [*constant, *carry, *rows], inner._apply))
            )
            self.notes |= inner.notes
            return results[:carried], (results[carried:], inner.switches())

        init, xs = (list(map(_value, part)) for part in (first, scanned))
        params = equation.params
        last, (kept, found) = lax.scan(iteration, init, xs, params["length"], params["reverse"])
        for own, more in zip((self.jumps, self.kinks, self.edges), found, strict=True):
            own += more
        return [_alike(x, operands) for x in (*last, *kept)]


def _alike(value: Array, sources: Sequence[Numbers | _Varying]) -> Numbers | _Varying:
    """The value, marked as depending on the time or the state if any of its sources does."""
    varying = [x for x in sources if isinstance(x, _Varying)]
    if not varying:
        return value
    return _Varying(value, any(x.of_time for x in varying), any(x.of_state for x in varying))


def _is_real(value: Numbers | ShapedArray) -> bool:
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
