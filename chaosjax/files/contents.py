"""What a saved file says, as a tree of plain values, before any object is built from it."""

import dataclasses
from collections.abc import Callable, Mapping

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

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

    `restore(like, parts)` puts those into a like object. It raises `ValueError` if they do not fit.
    With `named`, a like module must be of a class of this name.
    """

    name: str
    parts: list
    restore: Callable[[object, list], object]
    named: bool = True


def users_name(thing: object) -> str:
    return getattr(thing, "__name__", type(thing).__name__)


def in_place_of(own: PyTree, saved: PyTree) -> PyTree:
    """A saved part, if it has the shape of the like object's own. Any record fits for another."""
    shapes = [np.shape(part) if eqx.is_array_like(part) else None for part in (own, saved)]
    if shapes[0] != shapes[1]:
        raise ValueError
    return saved


def read_value(
    code: PyTree, arrays: Mapping[str, np.ndarray], read_other: Callable[[PyTree], PyTree]
) -> PyTree:
    """A value in a header, in the forms that all formats share. `read_other` reads the rest."""
    match code:
        case None | bool() | int() | float() | str():
            return code
        case {"array": number, "device": device}:
            return (jax.device_put if device else np.asarray)(arrays[f"array_{number}"])
        case {"list": items} | {"tuple": items}:
            values = [read_value(item, arrays, read_other) for item in items]
            return values if "list" in code else tuple(values)
        case {"function": name}:
            return FUNCTIONS[name]
    return read_other(code)
