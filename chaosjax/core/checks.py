"""Turn what users pass into arrays of a known shape, or say what is wrong with it.

Values are checked only where they are known: under `jit`, `vmap` or `grad`, only shapes are.
"""

import math
import operator
import os
from collections.abc import Container, Hashable, Sequence
from pathlib import Path
from typing import TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import PyTree

from .types import Numbers


class ChaosError(ValueError):
    """Bad input, or a job that cannot be done. The message says what to change.

    It is a `ValueError`, so code that catches those catches it too.

    Args:
        *args: The message, as for any exception.
    """


def brief(value: object) -> str:
    """Numbers on one short line, for reprs and messages."""
    if value is None or is_traced(value):
        return "None" if value is None else "traced"
    style = {"all": "{:.5g}".format}
    text = np.array2string(np.asarray(value), 999, separator=", ", formatter=style, threshold=6)
    return text.replace("\n", "")


def brief_levels(levels: Numbers) -> str:
    """A level for each component, to two digits: as one number, if they are all equal."""
    texts = [f"{level:.2g}" for level in np.ravel(levels)]
    if len(set(texts)) == 1:
        return texts[0]
    return f"[{', '.join(texts[:8])}{', ...' * (len(texts) > 8)}]"


def is_traced(tree: PyTree) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def identity_hash(module: object) -> int:
    """A hash by identity, which lets `jax.jit` take a module as its function.

    A module that holds tracers is unhashable, which keeps it out of JAX's caches.
    """
    if is_traced(module):
        raise TypeError(f"unhashable type: a traced {type(module).__name__}")
    return id(module)


def as_numbers(name: str, value: object, *, finite: bool = True, copy: bool = True) -> Numbers:
    """A float array without NaN and, unless `finite` is off, without infinities.

    It is a copy, which the user cannot change later, unless that is turned off for bulk data.
    """
    if isinstance(value, jax.core.Tracer):
        return jnp.asarray(value, float)
    try:
        if value is None or np.asarray(value).dtype.kind == "c":
            raise TypeError
        array = np.array(value, float, copy=copy or None)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(value, float)
    except (TypeError, ValueError):
        raise ChaosError(
            f"`{name}` must be a rectangular array of real numbers, but is {value!r:.60}."
        ) from None
    if array.size == 0:
        raise ChaosError(f"`{name}` is empty (shape {array.shape}).")
    bad = ~np.isfinite(array) if finite else np.isnan(array)
    if bad.any():
        where = f" in row {np.argwhere(bad)[0][0]}" if array.ndim else ""
        raise ChaosError(f"`{name}` must be finite, but has {_spelled(array[bad][0])}{where}.")
    return array


def _spelled(value: float) -> str:
    return "NaN" if np.isnan(value) else str(value)


def as_states(name: str, value: object, dimension: int | None) -> tuple[Numbers, bool]:
    """States of shape `(n, d)`, and whether the user gave a single one, `(d,)`."""
    array = as_numbers(name, value, copy=False)
    shape = array.shape
    single = array.ndim == 0 or (array.ndim == 1 and (dimension != 1 or array.size == 1))
    if array.ndim < 2:
        array = array.reshape((1, -1) if single else (-1, 1))
    if array.ndim > 2 or dimension not in (None, array.shape[1]):
        d = dimension or "d"
        transposed = len(shape) == 2 and shape[0] == dimension
        remedy = f" It looks transposed: pass `{name}.T`." if transposed else ""
        raise ChaosError(
            f"`{name}` must have shape ({d},) for one state or (n, {d}) for several, "
            f"but has shape {shape}.{remedy}"
        )
    return array, single


def as_state(name: str, value: object, dimension: int | None = None) -> Numbers:
    """One state, of shape `(d,)`."""
    array = as_numbers(name, value)
    if array.ndim > 1 or dimension not in (None, array.size):
        raise ChaosError(
            f"`{name}` must be one state, of shape ({dimension or 'd'},), "
            f"but has shape {array.shape}."
        )
    return array.reshape(-1)


def as_recordings(name: str, value: object, dimension: int) -> list[np.ndarray]:
    """One series, or a list of series of any lengths, as a list of `(steps, d)` arrays."""
    if _may_be_several(value) and len(value) and _is_series(value[0], dimension):
        return [as_states(f"{name}[{i}]", part, dimension)[0] for i, part in enumerate(value)]
    return [as_states(name, value, dimension)[0]]


def recorded_dimension(series: object) -> int:
    """The length of a state, in one series or in a list of series.

    A list of flat sequences is read as a list of states if it is longer than its first item, and
    otherwise as a list of scalar signals.
    """
    items = series if isinstance(series, list | tuple) else ()
    first = items[0] if len(items) else series
    shape = first.shape if hasattr(first, "shape") else np.asarray(first, object).shape
    if first is series or len(shape) == 2:
        return shape[-1] if len(shape) > 1 else 1
    return math.prod(shape) if math.prod(shape) < len(items) else 1


def _may_be_several(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, list | tuple) or np.ndim(value) == 3


def _is_series(item: object, dimension: int) -> bool:
    array = np.asarray(item, object)
    return array.ndim > 1 or (dimension == 1 and array.size > 1)


def as_level(name: str, value: object, *, zero: bool = False, finite: bool = True) -> Numbers:
    """A bound, tolerance or noise level: one positive number, or one per component."""
    array = as_numbers(name, value, finite=finite)
    if array.ndim > 1:
        raise ChaosError(
            f"`{name}` must be one number or one per component, but has shape {array.shape}."
        )
    if not is_traced(array) and np.any(array < 0 if zero else array <= 0):
        raise ChaosError(f"`{name}` must be {'zero or ' * zero}positive, but is {array}.")
    return array


def as_number(name: str, value: object) -> Numbers:
    """One finite number, of shape `()`."""
    array = as_numbers(name, value)
    if array.size != 1:
        raise ChaosError(f"`{name}` must be one number, but has shape {array.shape}.")
    return array.reshape(())


def as_positive(name: str, value: object) -> Numbers:
    """One positive number."""
    return as_level(name, as_number(name, value))


def per_component(name: str, array: Numbers, size: int) -> Numbers:
    """Spread one number over `size` components, or check that there are that many."""
    if array.size not in (1, size):
        raise ChaosError(
            f"`{name}` must be one number or one per component ({size}), but has {array.size}."
        )
    return (jnp if is_traced(array) else np).broadcast_to(array, (size,))


def as_levels(name: str, value: object, size: int, *, zero: bool = False) -> Numbers:
    """A level for each of `size` components."""
    return per_component(name, as_level(name, value, zero=zero), size)


def as_dtype(dtype: object) -> DTypeLike:
    choices = float, np.float32, np.float64, "float32", "float64"
    require_choice("dtype", dtype, choices, "float32 or float64")
    return dtype


def as_path(name: str, value: object) -> Path:
    require_type(name, value, str | os.PathLike, "a path")
    return Path(value)  # type: ignore[arg-type]


def as_count(name: str, value: object, least: int = 1, most: int = 2**31 - 2) -> int:
    """A whole number in a range. A float such as `1e6` will do.

    The default `most` lets the count, and one more, fit the 32-bit counters of compiled loops.
    """
    try:
        whole = int(value) if isinstance(value, float) and value.is_integer() else value
        count = operator.index(whole)  # type: ignore[arg-type]
    except TypeError:
        raise ChaosError(f"`{name}` must be a whole number, but is {value!r:.60}.") from None
    if not least <= count <= most:
        limit = f"at least {least:,}" if count < least else f"at most {most:,}"
        raise ChaosError(f"`{name}` must be {limit}, but is {count:,}.")
    return count


def as_counts(name: str, values: object, least: int = 1, most: int = 2**31 - 2) -> list[int]:
    """One whole number or a list of them, as a list."""
    array = as_numbers(name, values)
    if array.ndim > 1:
        raise ChaosError(f"`{name}` must be a list of whole numbers, but has shape {array.shape}.")
    return [as_count(name, value, least, most) for value in array.ravel().tolist()]


def as_key(key: object) -> jax.Array:
    """A JAX random key. `None` is a fixed key, so that every call is reproducible."""
    if key is None:
        return jax.random.key(0)
    dtype, shape = getattr(key, "dtype", None), getattr(key, "shape", None)
    if dtype == np.uint32 and shape == (2,):
        return jax.random.wrap_key_data(key)  # type: ignore[arg-type]
    if shape != () or not jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        raise ChaosError(f"`key` must be one key, as in jax.random.key(0), but is {key!r:.60}.")
    return key  # type: ignore[return-value]


def as_rng(key: object) -> np.random.Generator:
    """A NumPy generator seeded by a key, for random choices outside compiled code."""
    return np.random.default_rng(np.asarray(jax.random.key_data(as_key(key))))


def require_type(name: str, value: object, kind: object, example: str) -> None:
    """Raise unless `isinstance(value, kind)`. `example` describes that type in the message."""
    if not isinstance(value, kind):  # type: ignore[arg-type]
        raise ChaosError(f"`{name}` must be {example}, but is of type {type(value).__name__}.")


def require_choice(name: str, value: object, choices: Container[object], wording: str) -> None:
    if not (isinstance(value, Hashable) and value in choices):
        raise ChaosError(f"`{name}` must be {wording}, but is {value!r:.60}.")
