"""Traced programs (jaxprs). Every use of JAX's unstable interface to them is in this module."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeAlias, TypeGuard, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Literal, Var
from jaxtyping import PyTree

from .types import Numbers

# Primitives that only call a program, and the parameter that holds it.
_CALLS = {
    **dict.fromkeys(["jit", "remat2"], "jaxpr"),
    **dict.fromkeys(["closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr"),
    "custom_vmap_call": "call",
}

V = TypeVar("V")

# An operand of an equation.
Atom: TypeAlias = Var | Literal
# Gives an equation's results from its operands, which are arrays or a pass's own values of type V.
Rule: TypeAlias = Callable[[JaxprEqn, list[V | Numbers]], Sequence[V | Numbers]]


class _Closed(Protocol):
    """A jaxpr with its constants, before jax 0.12."""

    @property
    def jaxpr(self) -> Jaxpr: ...


class Program(NamedTuple):
    """A jaxpr, and the values that it closes over."""

    jaxpr: Jaxpr
    constants: list[Numbers]


def trace(function: Callable[..., PyTree], *examples: PyTree) -> tuple[Program, PyTree]:
    """Trace `function` afresh on arguments like these, for its program and its result's shapes."""
    # JAX caches traces by the function object, so a new lambda forces a new trace.
    closed, shapes = jax.make_jaxpr(lambda *xs: function(*xs), return_shape=True)(*examples)
    return _opened(closed), shapes


def _opened(closed: Jaxpr | _Closed) -> Program:
    """Before jax 0.12, a jaxpr with its constants was an object around the jaxpr."""
    jaxpr = closed if isinstance(closed, Jaxpr) else closed.jaxpr
    return Program(jaxpr, list(getattr(closed, "consts", ())))


def as_program(parameter: object) -> Program | None:
    """The program that a parameter of an equation is, if it is one."""
    return _opened(parameter) if _is_jaxpr(parameter) else None


def _is_jaxpr(parameter: object) -> TypeGuard[Jaxpr | _Closed]:
    return hasattr(parameter, "eqns")


def nested(equation: JaxprEqn) -> Iterator[Program]:
    """The programs inside an equation: the bodies of its calls, branches and loops."""
    if (body := callee(equation)) is not None:
        yield body
        return
    for parameter in equation.params.values():
        for part in parameter if isinstance(parameter, tuple) else [parameter]:
            if (program := as_program(part)) is not None:
                yield program


def callee(equation: JaxprEqn) -> Program | None:
    """The program that gives the equation's results, if the equation only calls one."""
    name = equation.primitive.name
    if name == "call_hi_primitive":  # Such as `searchsorted`, since jax 0.12.
        composite = equation.params["_prim"]

        def expanded(*operands: Array) -> PyTree:
            return composite.expand(*composite.in_tree.unflatten(operands))

        return trace(expanded, *map(example, equation.invars))[0]
    return _opened(equation.params[_CALLS[name]]) if name in _CALLS else None


def typed(var: Atom) -> ShapedArray:
    """The shape and the dtype of a variable or a literal."""
    return var.aval  # type: ignore[return-value]


def example(var: Atom) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(typed(var).shape, typed(var).dtype)


def literal(var: Atom) -> np.ndarray | None:
    """The value of an operand that is written into the program."""
    return np.asarray(var.val, typed(var).dtype) if isinstance(var, Literal) else None


def bind(equation: JaxprEqn, operands: Sequence[Numbers]) -> list[Numbers]:
    """Apply the equation's primitive as JAX would."""
    primitive = equation.primitive
    result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def evaluate(
    program: Program, arguments: Sequence[V | Numbers], rule: Rule[V]
) -> list[V | Numbers]:
    """The program's results, with `rule` applied to each equation in turn."""
    jaxpr, given = program.jaxpr, [*program.constants, *arguments]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(var: Atom) -> V | Numbers:
        return literal(var) if isinstance(var, Literal) else values[var]

    for equation in jaxpr.eqns:
        results = rule(equation, [read(var) for var in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(var) for var in jaxpr.outvars]


def hoisted(function: Callable[..., Array], *examples: Array) -> Callable[..., Array]:
    """The function as a pytree whose leaves are the arrays that it closes over.

    A custom derivative sees only its arguments, so it needs the function in this form.
    """
    (jaxpr, constants), _ = trace(function, *examples)

    def replay(constants: list[Numbers], *arguments: Numbers | float) -> Array:
        pairs = zip(arguments, jaxpr.invars, strict=False)
        given = (jnp.asarray(x, typed(var).dtype) for x, var in pairs)
        return jax.core.eval_jaxpr(jaxpr, constants, *given)[0]

    return jax.tree_util.Partial(replay, constants)


@functools.cache
def can_evaluate() -> bool:
    """Whether `evaluate` and `bind` work with this release of JAX."""
    try:
        program, _ = trace(lambda x: jnp.sin(x) + 1, 0.0)
        trace(lambda x: evaluate(program, [x], bind), 0.0)
    except (AttributeError, TypeError):
        return False
    return True
