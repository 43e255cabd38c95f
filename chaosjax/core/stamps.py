"""Identify a user's code by what it computes, so that compiled code is reused only when right.

A function's identity says nothing of the globals and attributes that it reads. So each public call
traces the user's functions once, and stamps them with the digest of that trace. Compiled code is
found by the stamp: a changed global compiles anew, and an equal lambda does not.
"""

import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

import equinox as eqx
import jax
from jax.tree_util import PyTreeDef
from jaxtyping import PyTree

from . import digest, jaxprs
from .checks import is_traced
from .digest import Digest, Same
from .types import Numbers
from .watch import Watch, is_fixed, is_library

T = TypeVar("T")

# A program of more equations takes over 3 ms to trace, so it is traced again only after a change.
_QUICK_TO_TRACE = 60


class Stamped(eqx.Module):
    """A function with the digest of its trace, which is called its stamp.

    The stamp also covers the other fields of the pytree node that holds this one.
    """

    function: Callable[..., PyTree]
    stamp: Hashable = eqx.field(static=True)

    def __call__(self, *arguments: PyTree) -> PyTree:
        return self.function(*arguments)


def unstamped(function: Callable[..., T]) -> Callable[..., T]:
    return function.function if isinstance(function, Stamped) else function


def stamped(function: Callable[..., PyTree], *examples: PyTree) -> Callable[..., PyTree]:
    """The function, with its stamp for arguments like these if it needs one."""
    found = stamp(operator.call, unstamped(function), *examples)
    return function if found is None else Stamped(unstamped(function), found)


def stamp(function: Callable[..., PyTree], *arguments: PyTree) -> Hashable:
    """A key for what `function(*arguments)` computes, whatever the values of the arrays.

    It is `None` if the arguments hold none of the user's code, since the library's cannot change.
    """
    if not users_code(arguments):
        return None
    arrays, static = partition(arguments, watched=False)
    examples = _examples(arrays)
    last = _last_trace(function, static, examples, jax.config.read("jax_enable_x64"))
    if last and last[0].unchanged():
        return last[1]
    program, _ = jaxprs.trace(lambda arrays: function(*static.combined(arrays)), list(examples))
    found: Digest = digest.of_program(program, derivatives=True)
    # A callback can be a new object in every trace, which would compile for every call.
    if found.work > _QUICK_TO_TRACE or found.opaque:
        last[:] = Watch(users_code(arguments)), found[:2]
    return found[:2]


@functools.lru_cache(maxsize=256)
def _last_trace(*key: Hashable) -> list:
    """A cache slot: empty, or the `Watch` and the stamp from the last trace with this key."""
    return []


def _examples(arrays: list[Numbers]) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(x.shape, jax.typeof(x).dtype) for x in arrays)


def analysed(analysis: Callable[..., T], *arguments: PyTree) -> T:
    """`analysis(*arguments)`, with tracers for their arrays, worked out once for all values."""
    arrays, static = partition(arguments)
    return _analysed(analysis, static, _examples(arrays), jax.config.read("jax_enable_x64"))


@functools.lru_cache(maxsize=256)
def _analysed(analysis: Callable[..., T], static: "Static", examples: tuple, x64: bool) -> T:
    found: list[T] = []
    jaxprs.trace(lambda arrays: found.append(analysis(*static.combined(arrays))), list(examples))
    return found[0]


class Static:
    """All of a pytree but its arrays. Two are equal if compiled code may be shared between them."""

    def __init__(self, structure: PyTreeDef, leaves: list[object], key: Hashable) -> None:
        self.structure, self.leaves, self.key = structure, leaves, (structure, key)

    def combined(self, arrays: Sequence[Numbers]) -> PyTree:
        supply = iter(arrays)
        return self.structure.unflatten(next(supply) if x is None else x for x in self.leaves)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Static) and self.key == other.key


class _Watched(Watch):
    """A cache key for code with no stamp. Two are equal while neither's objects have changed."""

    def __hash__(self) -> int:
        return len(self.roots)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Watched) and self.unchanged() and other.unchanged()


def partition(tree: PyTree, watched: bool = True) -> tuple[list[Numbers], Static]:
    """Split a pytree into its arrays and all the rest.

    With `watched`, the rest also records the state of any user's code that has no stamp, so that it
    compares unequal once that code changes.
    """
    leaves, structure = jax.tree.flatten(tree)
    arrays = [leaf for leaf in leaves if eqx.is_array(leaf)]
    others = [None if eqx.is_array(leaf) else leaf for leaf in leaves]
    stamped, classes = _survey(structure) if watched else ((False,) * len(leaves), ())
    key: list[object] = []
    bare: list[object] = list(classes)
    for leaf, covered in zip(others, stamped, strict=True):
        if is_fixed(leaf):
            key.append((type(leaf), leaf))
        elif covered:
            key.append("stamped")
        else:
            key.append(Same(leaf))
            bare.append(leaf)
    if bare and watched:
        key.append(_Watched(bare))
    return arrays, Static(structure, others, tuple(key))


def holds_tracers(tree: PyTree) -> bool:
    """Whether there is a tracer among the arrays, or among what a stamped function closes over."""
    found = jax.tree.leaves(tree, lambda node: isinstance(node, Stamped))
    stamps: list = [x.stamp for x in found if isinstance(x, Stamped)]
    return is_traced((tree, [each.thing for _, opaque in stamps for each in opaque]))


def users_code(tree: PyTree) -> list[object]:
    """The user's functions and objects in a pytree, with the instances of the user's classes."""

    def is_users(node: object) -> bool:
        # JAX's `Partial` keeps its function out of the leaves.
        return not is_library(type(node)) or isinstance(node, functools.partial)

    found = jax.tree.leaves(tree, is_users)
    return [x for x in found if is_users(x) or not (eqx.is_array(x) or is_fixed(x))]


@functools.lru_cache(maxsize=1024)
def _survey(structure: PyTreeDef) -> tuple[tuple[bool, ...], tuple[type, ...]]:
    """Whether a stamp covers each leaf, and the user's classes that no stamp covers."""
    classes: list[type] = []

    def kind(node: PyTreeDef) -> type | None:
        data = node.node_data()
        return None if data is None else data[0]

    def covered(node: PyTreeDef) -> Iterator[bool]:
        own, children = kind(node), node.children()
        if own is None or Stamped in map(kind, children):
            yield from [own is not None] * node.num_leaves
            return
        if not is_library(own):
            classes.append(own)
        for child in children:
            yield from covered(child)

    return tuple(covered(structure)), tuple(classes)
