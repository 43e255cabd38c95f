"""A digest of what a program computes: its equations and its constants, but no names or lines."""

import hashlib
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import JaxprEqn, Var
from jaxtyping import PyTree

from . import jaxprs
from .checks import ChaosError
from .jaxprs import Atom, Program
from .types import Numbers
from .watch import is_fixed

_WITH_RULES = ("custom_jvp_call", "custom_vjp_call")
_JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep


class Digest(NamedTuple):
    """Programs with equal digests compute the same.

    Attributes:
        text: A hash that is the same in any process.
        opaque: What no hash can look into, such as a Python callback or a tracer.
        work: The cost of tracing and hashing the program, in units of the cost of one equation.
    """

    text: str
    opaque: tuple["Same", ...] = ()
    work: int = 0


class Same:
    """A wrapper that compares and hashes the object it holds by identity."""

    def __init__(self, thing: object) -> None:
        self.thing = thing

    def __hash__(self) -> int:
        return id(self.thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other.thing is self.thing


def of_program(program: Program, derivatives: bool = False) -> Digest:
    """The program's digest. With `derivatives`, it covers the user's custom derivative rules."""
    return _combined(_program_parts(program, derivatives))


def of_arrays(tree: PyTree) -> str:
    """A hash of the arrays in a pytree."""
    return _combined(_array(leaf) for leaf in jax.tree.leaves(tree) if eqx.is_array(leaf)).text


def _combined(parts: Iterator[str | Digest]) -> Digest:
    digests = [Digest(part) if isinstance(part, str) else part for part in parts]
    text = hashlib.sha256("\n".join(each.text for each in digests).encode()).hexdigest()
    opaque = tuple(thing for each in digests for thing in each.opaque)
    return Digest(text, opaque, sum(each.work for each in digests))


def _program_parts(program: Program, derivatives: bool) -> Iterator[str | Digest]:
    jaxpr, numbers = program.jaxpr, dict[object, int]()

    def declared(variables: Sequence[Var]) -> str:
        for var in variables:
            numbers[var] = len(numbers)
        return " ".join(str(jaxprs.typed(var)) for var in variables)

    def used(var: Atom) -> str:
        value = jaxprs.literal(var)
        return str(numbers[var]) if value is None else f"{value.dtype}:{value.tobytes().hex()}"

    yield declared([*jaxpr.constvars, *jaxpr.invars])
    yield from map(_array, program.constants)
    for equation in jaxpr.eqns:
        operands = " ".join(map(used, equation.invars))
        yield Digest(f"{equation.primitive.name} {operands} {declared(equation.outvars)}", (), 1)
        yield from _parameters(equation, derivatives)
    yield " ".join(map(used, jaxpr.outvars))


_OF_JITTED: weakref.WeakKeyDictionary = weakref.WeakKeyDictionary()


def _parameters(equation: JaxprEqn, derivatives: bool) -> Iterator[str | Digest]:
    name = equation.primitive.name
    if name == "random_seed" and jaxprs.typed(equation.invars[0]).dtype.kind == "f":
        # JAX says so only when compiling, too late to find that a parameter must stay an integer.
        raise ChaosError("The seed of `jax.random.key` must be an integer.")
    body = None if name == "call_hi_primitive" else jaxprs.callee(equation)
    if body is None:
        yield from _value(equation.params, derivatives)
    elif name == "jit":
        # JAX traces a jitted function once, so its digest is computed once too.
        known = _OF_JITTED.setdefault(body.jaxpr, {})
        if derivatives not in known:
            known[derivatives] = of_program(body, derivatives)._replace(work=0)
        yield known[derivatives]
    else:
        yield of_program(body, derivatives)
        source = body.jaxpr.debug_info.func_filename or ""
        if derivatives and name in _WITH_RULES and not source.startswith(_JAX_FOLDER):
            yield _rule(equation)


def _rule(equation: JaxprEqn) -> Digest:
    """The digest of a custom derivative rule. JAX keeps it as Python code, so it is traced here."""

    def pulled_back(*operands: Array) -> tuple[list[Array | None]]:
        moving, fixed = eqx.partition(list(operands), eqx.is_inexact_array)

        def floats(moving: list) -> list:
            results = jaxprs.bind(equation, eqx.combine(moving, fixed))
            return [x for x in results if jnp.issubdtype(x.dtype, jnp.inexact)]

        results, pullback = jax.vjp(floats, moving)
        return pullback(results)

    try:
        return of_program(jaxprs.trace(pulled_back, *map(jaxprs.example, equation.invars))[0])
    except Exception:  # The rule may refuse a derivative that the user never asks for.
        return Digest("rule", (Same(equation),))


def _value(value: object, derivatives: bool) -> Iterator[str | Digest]:
    """The parts that one parameter of an equation adds to a digest."""
    if (program := jaxprs.as_program(value)) is not None:
        yield of_program(program, derivatives)
    elif isinstance(value, dict | tuple | list):
        yield f"{len(value)} items"
        for item in sorted(value.items()) if isinstance(value, dict) else value:
            yield from _value(item, derivatives)
    elif eqx.is_array(value):
        yield _array(value)
    elif hasattr(value, "expand") and hasattr(value, "params"):  # A composite primitive.
        yield from _value((type(value).__name__, value.params), derivatives)
    elif callable(value) and is_fixed(value):
        yield f"{value.__module__}.{value.__qualname__}"  # type: ignore[attr-defined]
    elif (callable(value) and not isinstance(value, type)) or " at 0x" in repr(value):
        yield Digest("opaque", (Same(value),))
    else:
        yield repr(value)


def _array(array: Numbers) -> Digest:
    if isinstance(array, jax.core.Tracer):
        return Digest("traced", (Same(array),))
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        with jax.core.eval_context():
            array = jax.random.key_data(array)
    values = np.asarray(array)
    content = hashlib.sha256(values.ravel().view(np.uint8)).hexdigest()
    # Hashing 50 kB takes about as long as tracing an equation.
    return Digest(f"{values.dtype}{values.shape}{content}", (), values.nbytes // 50_000)
