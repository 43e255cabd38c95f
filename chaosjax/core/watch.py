"""Notice, within a microsecond or two, a change in anything that a user's code can read.

Tracing the code again is the sure way, and takes a millisecond. This is for where that is too
long, such as a controller's call beside a running experiment. It follows globals, closures,
defaults, attributes and the contents of containers.
"""

import gc
import opcode
import operator
import sys
import types
from collections.abc import Iterable, Mapping

import jax
import numpy as np

# Packages whose own code and settings do not change while a program runs.
_LIBRARIES = frozenset(
    "chaosjax diffrax equinox gpjax jax jaxlib lineax numpy optax optimistix paramax scipy".split()
)
# Code that uses one of these may read any attribute.
_REFLECTIVE = frozenset("__dict__ asdict astuple attrgetter getattr globals vars".split())
# Code that uses one of these may read what no object holds.
_OUTSIDE = frozenset(
    """eval exec fromfile genfromtxt getenv load loadmat loadtxt open read read_bytes read_csv
    read_text""".split()
)
# Special methods that a function does not call on what it reads.
_UNCALLED = frozenset("__eq__ __hash__ __init__ __post_init__ __replace__ __repr__".split())
# Beyond this many objects, checking them all takes as long as tracing the code again.
_MOST_OBJECTS = 20_000
# CPython's flag Py_TPFLAGS_HEAPTYPE, which marks a class that was created at run time.
_HEAP_TYPE = 1 << 9

_IMMUTABLE = (type(None), bool, int, float, complex, str, bytes, range, np.generic, np.dtype)


def is_library(thing: object) -> bool:
    """Whether a class or a function belongs to Python, to this package or to one that it uses."""
    package = str(getattr(thing, "__module__", None)).partition(".")[0]
    if package in ("builtins", "types"):  # Also the module of a class that was made at run time.
        return not getattr(thing, "__flags__", 0) & _HEAP_TYPE
    return package in _LIBRARIES or package in sys.stdlib_module_names


def is_fixed(thing: object) -> bool:
    """Whether a value that is not an array is immutable, and so can be a cache key as it is."""
    if isinstance(thing, types.FunctionType):
        return is_library(thing) and not thing.__closure__
    return isinstance(thing, (*_IMMUTABLE, jax.tree_util.PyTreeDef))


class Watch:
    """A snapshot of all the objects that some functions and objects (the roots) can reach."""

    def __init__(self, roots: Iterable[object]) -> None:
        self.roots, self._names, self._matches = list(roots), set[str](), False
        # Only the attributes that the code names matter, and they can lead to more code.
        named = -1
        while named < len(self._names):
            named = len(self._names)
            self._walk()
        self._objects = self._current()
        self._contents = [array.tobytes() for array in self._arrays]

    def unchanged(self) -> bool:
        """Whether nothing has changed since the snapshot. It is false if that cannot be known."""
        objects = self._current()
        return (
            self._complete
            and len(objects) == len(self._objects)
            and all(map(operator.is_, objects, self._objects))
            and [array.tobytes() for array in self._arrays] == self._contents
        )

    def _current(self) -> list[object]:
        named = [namespace.get(name) for namespace, name in self._slots]
        return named + gc.get_referents(*self._containers)

    def _walk(self) -> None:
        self._slots: list[tuple[Mapping, str]] = []
        self._containers: list[object] = []
        self._arrays: list[np.ndarray] = []
        seen, waiting = dict[int, object](), list(self.roots)
        while waiting and len(seen) + len(waiting) < _MOST_OBJECTS:
            thing = waiting.pop()
            if id(thing) not in seen:
                seen[id(thing)] = thing
                waiting += self._reached_from(thing)
        self._complete = not waiting and not self._names & _OUTSIDE

    def _reached_from(self, thing: object) -> list[object]:
        if isinstance(thing, (*_IMMUTABLE, jax.Array, types.BuiltinFunctionType)):
            return []
        if isinstance(thing, np.ndarray):
            self._arrays.append(thing)
            return list(thing.flat) if thing.dtype == object else []
        if isinstance(thing, types.FunctionType):
            return self._used_by(thing)
        if isinstance(thing, types.ModuleType):
            fixed = thing.__name__.partition(".")[0] in _LIBRARIES
            return [] if fixed else self._attributes(vars(thing))
        if isinstance(thing, type):
            own = [cls for cls in thing.__mro__ if not is_library(cls)]
            return [value for cls in own for value in self._attributes(vars(cls), special=True)]
        if isinstance(thing, jax.stages.Wrapped):  # JAX itself keeps a jitted function's trace.
            return []
        kind = type(thing)
        if (
            kind.__dictoffset__
            and hasattr(thing, "__dict__")
            and not (hasattr(kind, "__getitem__") or _is_wrapper(thing))
        ):
            return [kind, *self._attributes(vars(thing))]
        self._containers.append(thing)
        return gc.get_referents(thing)

    def _used_by(self, function: types.FunctionType) -> list[object]:
        used: list[object] = [
            *(function.__closure__ or ()),
            function.__defaults__,
            function.__kwdefaults__,
        ]
        if str(function.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES:
            return used
        self._containers.append(function)
        names = _names(function.__code__)
        self._matches |= opcode.opmap["MATCH_CLASS"] in function.__code__.co_code[::2]
        self._names |= names
        imported = [sys.modules[name] for name in names if name in sys.modules]
        scope = function.__globals__
        present = [name for name in (scope if "globals" in names else names) if name in scope]
        self._slots += [(scope, name) for name in present]
        own = self._attributes(vars(function)) if vars(function) else []
        return [*used, *imported, *own, *(scope[name] for name in present)]

    def _attributes(self, namespace: Mapping, special: bool = False) -> list[object]:
        names = self._names
        if names & _REFLECTIVE:
            names = names | {name for name in namespace if not name.startswith("__")}
        if special:  # The methods that the library or an operator may call.
            methods = {
                name for name in namespace if name.startswith("__") and callable(namespace[name])
            }
            names = names | {"init", "step", "advance"} | (methods - _UNCALLED)
            self._names |= set(namespace.get("__match_args__", ())) if self._matches else set()
        present = [name for name in names if name in namespace]
        self._slots += [(namespace, name) for name in present]
        if "__name__" not in namespace:  # A new attribute would hide that of the class.
            self._slots += [(namespace, name) for name in self._names if name not in namespace]
        return [namespace[name] for name in present]


def _is_wrapper(thing: object) -> bool:
    """Whether a library's object, such as a `partial`, may use its parts in ways of its own."""
    return is_library(type(thing)) and (callable(thing) or hasattr(thing, "__get__"))


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, types.CodeType))
    return set(code.co_names).union(*inner)
