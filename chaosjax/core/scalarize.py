"""Re-trace a function with its small arrays taken apart into scalars.

Under `vmap` a state `(d,)` becomes a block `(n, d)`, whose short last axis defeats SIMD on a CPU
and coalescing on a GPU. As d scalars it becomes d contiguous vectors. This module evaluates a
jaxpr again on such scalars, so that code written on arrays runs as if written out by hand.

A split array is a NumPy object array of JAX scalars. A primitive or a parameter with no rule here
gets whole arrays again: the result is the same, only slower.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn
from jaxtyping import PyTree

from . import jaxprs
from .devices import on_cpu
from .jaxprs import Program, typed
from .remainder import remainder
from .types import Numbers

# The most elements in an array that a loop carries as scalars, and in an intermediate array that is
# split. Each scalar adds its own equations to the program, so larger arrays would be slow to
# compile. 16 covers the Jacobian of a system with four components.
CARRIED = 16
EXPANDED = 128

_ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh bitcast_convert_type cbrt ceil
    clamp convert_element_type copy cos cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt
    integer_pow is_finite le log log1p logistic lt max min mul ne neg not optimization_barrier or
    pow rem round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin
    sinh sqrt square stop_gradient sub tan tanh xor""".split()
)
_REDUCTIONS: dict[str, Callable] = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
# Primitives that only move elements about, with the positions of their data operands.
_MOVES = {
    **dict.fromkeys("pad rev split tile transpose".split(), slice(None)),
    **dict.fromkeys(["gather", "dynamic_slice"], slice(1)),
    "dynamic_update_slice": slice(2),
    "scatter": slice(0, 3, 2),
}
_INDEXING = "dimension_numbers indices_are_sorted unique_indices mode"
# The parameters that each rule knows of. An equation that sets any other is left to JAX.
_PARAMETERS = {
    name: frozenset(parameters.split())
    for names, parameters in {
        " ".join(_ELEMENTWISE): "accuracy new_dtype out_dtype rounding_method weak_type y",
        " ".join(_REDUCTIONS): "axes",
        "broadcast_in_dim": "shape broadcast_dimensions",
        "concatenate": "dimension",
        "dot_general": "dimension_numbers precision preferred_element_type",
        "dynamic_slice dynamic_update_slice": "slice_sizes",
        "gather": f"{_INDEXING} slice_sizes fill_value",
        "iota": "dtype shape dimension",
        "pad": "padding_config",
        "reshape": "new_sizes",
        "rev squeeze": "dimensions",
        "scatter": f"{_INDEXING} update_consts",
        "scatter-add": f"{_INDEXING} update_consts update_jaxpr",
        "slice": "start_indices limit_indices strides",
        "split stack unstack": "sizes axis",
        "tile": "reps",
        "transpose": "permutation",
    }.items()
    for name in names.split()
}
# Half-precision floats are left out, since XLA adds them up in a wider type.
_PLAIN = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split()))
# The types of a product's `precision` that name no special algorithm.
_PRECISIONS = type(None), tuple

# One leaf of a pytree: a list of its scalars if it is small, and else the whole array.
Unpacked: TypeAlias = list[Numbers] | Numbers


def unpack(tree: PyTree) -> list[Unpacked]:
    """The leaves of a pytree, each small one as a list of its scalars."""
    return [_unpack(leaf, jax.typeof(leaf)) for leaf in jax.tree.leaves(tree)]


def pack(parts: Sequence[Unpacked], like: PyTree) -> PyTree:
    """The inverse of `unpack`."""
    leaves, structure = jax.tree.flatten(like)
    pairs = zip(parts, leaves, strict=True)
    return jax.tree.unflatten(structure, (_whole(_regroup(p, np.shape(x))) for p, x in pairs))


def on_scalars(
    function: Callable[..., PyTree], *examples: PyTree
) -> tuple[Callable[..., list[Unpacked]], PyTree]:
    """`function` from unpacked arguments to its unpacked result, and that result's shapes."""
    (jaxpr, closed_over), shapes = jaxprs.trace(function, *examples)
    if not jaxprs.can_evaluate():
        return lambda *parts: unpack(function(*map(pack, parts, examples))), shapes
    # Taken apart here, so that it happens outside any loop that calls the function.
    program = Program(jaxpr, list(map(_constant, closed_over, map(typed, jaxpr.constvars))))

    def unpacked(*arguments: list[Unpacked]) -> list[Unpacked]:
        parts = zip((p for argument in arguments for p in argument), jaxpr.invars, strict=True)
        values = [_regroup(part, typed(var).shape) for part, var in parts]
        results = jaxprs.evaluate(program, values, _apply)
        return list(map(_unpack, results, map(typed, jaxpr.outvars)))

    return unpacked, shapes


def _constant(value: Numbers, aval: ShapedArray) -> Numbers:
    if not _is_known(value):
        return _split(value, aval) if _is_small(aval, CARRIED) else value
    # The user may later write into a NumPy array, while its trace is still in use.
    return value if isinstance(value, jax.Array) else np.array(value, aval.dtype)


def _is_small(aval: ShapedArray, limit: int) -> bool:
    return getattr(aval, "dtype", None) in _PLAIN and 0 < math.prod(aval.shape) <= limit


def _is_split(value: Numbers) -> TypeGuard[np.ndarray]:
    return isinstance(value, np.ndarray) and value.dtype == object


def _is_known(value: Numbers) -> bool:
    """Whether the value is a concrete array, known while tracing."""
    return not (_is_split(value) or isinstance(value, jax.core.Tracer))


def _unpack(value: Numbers, aval: ShapedArray) -> Unpacked:
    return list(_split(value, aval).flat) if _is_small(aval, CARRIED) else _whole(value)


def _regroup(part: Unpacked, shape: tuple[int, ...]) -> Numbers:
    return np.fromiter(part, object, len(part)).reshape(shape) if isinstance(part, list) else part


def _split(value: Numbers, aval: ShapedArray) -> np.ndarray:
    if _is_split(value):
        return value
    if _is_known(value):
        return _regroup(list(np.asarray(value, aval.dtype).flat), aval.shape)
    return _regroup(list(jnp.unstack(value.ravel())) if aval.shape else [value], aval.shape)


def _whole(value: Numbers) -> Numbers:
    if not _is_split(value):
        return value
    return jnp.stack(list(value.flat)).reshape(value.shape) if value.ndim else value[()]


def _apply(equation: JaxprEqn, operands: list[Numbers]) -> Sequence[Numbers]:
    """Evaluate one equation on scalars if it is small and has a rule, and else on whole arrays."""
    if equation.primitive.name == "jit" and (body := jaxprs.callee(equation)):
        return jaxprs.evaluate(body, operands, _apply)
    inputs, outputs = list(map(typed, equation.invars)), list(map(typed, equation.outvars))
    if _is_understood(equation) and all(_is_small(aval, EXPANDED) for aval in inputs + outputs):
        # Indices are worked out now, so that indexing with them only moves scalars.
        if all(map(_is_known, operands)) and all(aval.dtype.kind in "ib" for aval in outputs):
            return _bind_now(equation, operands)
        pairs = list(zip(operands, inputs, strict=True))
        if all(_is_split(x) or _is_known(x) or aval.size <= CARRIED for x, aval in pairs):
            results = _expand(equation, operands, lambda i: _split(*pairs[i]))
            if results is not None:
                return results
    return _bind(equation, [_whole(value) for value in operands])


def _is_understood(equation: JaxprEqn) -> bool:
    """Whether the primitive has a rule here, which knows of every parameter that is set."""
    known = _PARAMETERS.get(equation.primitive.name)
    given = (name for name, value in equation.params.items() if value is not None)
    return known is not None and known.issuperset(given)


def _bind(equation: JaxprEqn, operands: Sequence[Numbers]) -> list[Numbers]:
    """Apply the primitive as JAX would, but for a faster remainder and a safe cast of bits."""
    if equation.primitive.name == "rem" and operands[0].dtype in ("f4", "f8") and on_cpu():
        return [remainder(*operands)]
    if equation.primitive.name == "bitcast_convert_type" and operands[0].ndim:
        # A cast to a wider type joins along the last axis, even if `vmap` in JAX 0.10 has put the
        # batch there. A reshape moves the batch to the front.
        return [jaxprs.bind(equation, [operands[0].reshape(1, *operands[0].shape)])[0][0]]
    return jaxprs.bind(equation, operands)


def _bind_now(equation: JaxprEqn, operands: Sequence[Numbers]) -> list[np.ndarray]:
    """Evaluate the equation on known operands at once, outside the current trace."""
    with jax.core.eval_context():
        return [np.asarray(result) for result in jaxprs.bind(equation, operands)]


def _expand(
    equation: JaxprEqn, operands: list[Numbers], split: Callable[[int], np.ndarray]
) -> Sequence[np.ndarray] | None:
    """The split results of one equation, or `None` if it has no rule."""
    name, params = equation.primitive.name, equation.params
    shape, dtype = typed(equation.outvars[0]).shape, typed(equation.outvars[0]).dtype
    positions = range(len(operands))
    if name in _ELEMENTWISE:
        # A barrier can have several results, and a cast of bits can change the shape.
        if len(equation.outvars) > 1 or (name.startswith("bitcast") and split(0).shape != shape):
            return None
        elements = zip(*(np.broadcast_to(split(i), shape).flat for i in positions), strict=True)
        return [_regroup([_bind(equation, row)[0] for row in elements], shape)]
    if name in _REDUCTIONS:
        axes = params["axes"]
        rows = np.moveaxis(split(0), axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
        return [_regroup([functools.reduce(_REDUCTIONS[name], row) for row in rows], shape)]
    if name in _MOVES:
        return _move(equation, operands, split)
    match name:
        case "reshape" | "squeeze":
            return [split(0).reshape(shape)]
        case "broadcast_in_dim":
            sizes = dict(zip(params["broadcast_dimensions"], split(0).shape, strict=True))
            aligned = split(0).reshape([sizes.get(axis, 1) for axis in range(len(shape))])
            return [np.broadcast_to(aligned, shape)]
        case "slice":
            strides = params["strides"] or [1] * len(shape)
            index = map(slice, params["start_indices"], params["limit_indices"], strides)
            return [split(0)[(*index, ...)]]
        case "concatenate":
            return [np.concatenate([split(i) for i in positions], params["dimension"])]
        case "stack":
            return [np.stack([split(i) for i in positions], params["axis"])]
        case "unstack":
            rows = np.moveaxis(split(0), params["axis"], 0)
            return [rows[i, ...] for i in range(len(rows))]
        case "dot_general" if _is_plain_product(equation):
            return [_dot(split(0), split(1), params["dimension_numbers"][0], dtype).reshape(shape)]
        case "scatter-add" if _is_known(operands[1]) and dtype.kind != "b":
            return [_scatter_add(equation, split(0), operands[1], split(2))]
    return None


def _move(
    equation: JaxprEqn, operands: list[Numbers], split: Callable[[int], np.ndarray]
) -> list[np.ndarray] | None:
    """Run the primitive on the serial numbers of the scalars, to see where each one goes."""
    data = range(len(operands))[_MOVES[equation.primitive.name]]
    if not all(i in data or _is_known(value) for i, value in enumerate(operands)):
        return None
    scalars: list[Numbers] = []
    serials = list(operands)
    for i in data:
        part = split(i)
        serials[i] = np.arange(part.size, dtype=np.int32).reshape(part.shape) + len(scalars)
        scalars.extend(part.flat)
    if "fill_value" in equation.params:
        equation = equation.replace(params={**equation.params, "fill_value": -1})
    moved = _bind_now(equation, serials)
    if any((result < 0).any() for result in moved):  # An index was out of bounds.
        return None
    return [_regroup([scalars[i] for i in result.flat], result.shape) for result in moved]


def _is_plain_product(equation: JaxprEqn) -> bool:
    """Whether a product is one of numbers, with no batch and no algorithm of its own."""
    kinds = {typed(var).dtype.kind for var in (*equation.invars, *equation.outvars)}
    batched, precision = equation.params["dimension_numbers"][1][0], equation.params["precision"]
    return len(kinds) == 1 and "b" not in kinds and not batched and type(precision) in _PRECISIONS


def _dot(
    left: np.ndarray, right: np.ndarray, axes: tuple[Sequence[int], Sequence[int]], dtype: np.dtype
) -> np.ndarray:
    inner = math.prod(left.shape[axis] for axis in axes[0])
    rows, columns = (
        np.moveaxis(side, along, range(-len(along), 0)).reshape(-1, inner)
        for side, along in zip((left, right), axes, strict=True)
    )

    def product(a: Numbers, b: Numbers) -> Numbers:
        wide = jnp.result_type(a.dtype, b.dtype, dtype)
        return lax.mul(a.astype(wide), b.astype(wide))

    products = [map(product, row, column) for row in rows for column in columns]
    sums = [functools.reduce(lax.add, terms).astype(dtype) for terms in products]
    return _regroup(sums, (len(sums),))


def _scatter_add(
    equation: JaxprEqn, base: np.ndarray, indices: np.ndarray, updates: np.ndarray
) -> np.ndarray:
    """Add scalar updates at known indices. A one-hot trial shows where each update goes."""
    dtype, totals = typed(equation.outvars[0]).dtype, list(base.flat)
    for update, probe in zip(updates.flat, np.eye(updates.size, dtype=dtype), strict=True):
        operands = [np.zeros(base.shape, dtype), indices, probe.reshape(updates.shape)]
        for place in np.flatnonzero(_bind_now(equation, operands)[0]):
            totals[place] = lax.add(totals[place], update)
    return _regroup(totals, base.shape)
