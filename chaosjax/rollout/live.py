"""Call a controller from a plain Python loop, beside an experiment that waits for it."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ..core import batch
from ..core.checks import as_numbers
from ..core.precision import cast
from ..core.stamps import Stamped, partition, stamp, users_code
from ..core.types import ArrayLike, Control
from ..core.watch import Watch, is_library
from ..systems.system import System

if TYPE_CHECKING:
    from .controller import Controller

C = TypeVar("C", bound="Controller")

_PREPARED: dict[Hashable, tuple[Callable, Watch | None]] = {}


def live(
    step: Callable[[C, PyTree, jax.Array], tuple[PyTree, Control]],
) -> Callable[[C, PyTree, ArrayLike], tuple[PyTree, Control]]:
    """Compile a controller's `step` for calls from a plain Python loop."""

    @functools.wraps(step)
    def wrapped(self: C, memory: PyTree, observation: ArrayLike) -> tuple[PyTree, Control]:
        if not batch.is_eager():
            return step(self, memory, jnp.atleast_1d(jnp.asarray(observation)))
        return call_live(step, self, memory, np.atleast_1d(as_numbers("observation", observation)))

    return wrapped


def call_live(function: Callable, controller: "Controller", *arguments: PyTree) -> PyTree:
    """`function(controller, ..., observation)`, prepared once.

    There is no time to trace the user's code for each call, so what it reads is watched.
    """
    key = function, id(controller), jax.config.read("jax_enable_x64")
    call, watch = _PREPARED.get(key, (None, None))
    if call is not None and (watch is None or watch.unchanged()):
        return call(*arguments)
    if call is None:
        weakref.finalize(controller, _PREPARED.pop, key, None)
    call = batch.bind(*stamped_call(function, controller, len(arguments[-1])))
    result = call(*arguments)
    # The controller's parts stand in for it, so that it can still be collected.
    own = not is_library(type(controller))
    code = [type(controller), *vars(controller).values()] if own else users_code(controller)
    _PREPARED[key] = call, Watch(code) if code else None
    return result


def stamped_call(
    function: Callable, controller: "Controller", dimension: int
) -> tuple[Callable, Stamped, "Controller"]:
    """A function and its first arguments, which call `function(controller, ...)` under a stamp."""
    return _call_stamped, Stamped(function, stamp_of(controller, dimension)), cast(controller)


def _call_stamped(function: Stamped, *arguments: PyTree) -> PyTree:
    return function(*arguments)


def stamp_of(part: "Controller | System", dimension: int) -> Hashable:
    """What the user's code in a controller computes now, from an observation of this length."""
    if not users_code(part):
        return None
    if isinstance(part, System):
        return partition(part.stamped(part.dimension or dimension))[1]
    fields = vars(part).values()
    inner = [field for field in fields if isinstance(field, System) or hasattr(field, "applied")]
    rest = [field for field in fields if not any(field is each for each in inner)]
    if is_library(type(part)) and not users_code(rest):
        return tuple(stamp_of(field, dimension) for field in inner)
    return stamp(_first_step, part, np.zeros(dimension))


def _first_step(controller: "Controller", observation: jax.Array) -> tuple:
    memory = jax.tree.map(jnp.asarray, controller.init(observation))
    following, u = controller.step(memory, observation)
    return memory, u, controller.applied(following, jnp.asarray(u))
