"""What a saved file says, as a tree of plain values, before any object is built from it."""

import dataclasses
from collections.abc import Callable

from ..core.records import Arguments
from ..models.surrogate import best_fit
from ..systems import catalogue
from .probes import Probe

# The library's functions that a saved map may name.
FUNCTIONS: dict[str, Callable] = {
    "best_fit": best_fit,
    "double_rotor": catalogue.DoubleRotor().f,
    "henon": catalogue.Henon().f,
    "ikeda": catalogue.Ikeda().f,
    "logistic": catalogue.Logistic().f,
    "tent": catalogue.Tent().f,
}


@dataclasses.dataclass(frozen=True)
class Record:
    """One of the library's objects. See `core/records.py`."""

    name: str
    arguments: Arguments
    version: int = 1


@dataclasses.dataclass(frozen=True)
class UsersSystem:
    """A system that only its owner has the code of. `text` is its repr."""

    text: str
    probe: Probe


@dataclasses.dataclass(frozen=True)
class UsersObject:
    """A function or a module of the user's, with the numbers and the records in it.

    `places` gives, for a like object, the pytree's parts that those stand for. By default they are
    as `save` takes them now.
    """

    name: str
    parts: list
    places: Callable[[object], list[int | None]] | None = None
