"""Format 2: objects as JSON with arrays beside it, and that JSON as contents again."""

import math
from collections.abc import Mapping

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PyTree

from ..core.records import KINDS, Kind
from ..goals.orbit import as_periodic
from ..rollout.controller import Controller
from ..systems.bounds import Bounds
from ..systems.space import Space
from ..systems.system import Map, System
from .contents import (
    FUNCTIONS,
    Record,
    UsersObject,
    UsersSystem,
    in_place_of,
    read_value,
    users_name,
)
from .probes import Probe, probe_of


def encoded(controller: Controller) -> tuple[PyTree, dict[str, np.ndarray]]:
    """A value for the header, and the arrays that it names."""
    arrays: dict[str, np.ndarray] = {}

    def write(value: PyTree, owner: Controller) -> PyTree:
        """`owner` is the innermost controller around the value."""
        owner = value if isinstance(value, Controller) else owner
        if type(value) is float and not math.isfinite(value):  # JSON has no such number.
            return {"float": str(value)}
        if value is None or type(value) in (bool, int, float, str):
            return value
        if eqx.is_array(value):
            arrays[f"array_{len(arrays)}"] = np.asarray(value)
            return {"array": len(arrays) - 1, "device": isinstance(value, jax.Array)}
        if type(value) in (list, tuple):
            return {type(value).__name__: [write(item, owner) for item in value]}
        if type(value) is dict:
            return {"dict": [[write(x, owner) for x in pair] for pair in value.items()]}
        if (kind := _kind_of(value)) is not None:
            arguments = {name: write(x, owner) for name, x in kind.arguments_of(value).items()}
            return {"record": kind.name, "version": kind.version, "arguments": arguments}
        if isinstance(value, System):
            probe = probe_of(value, as_periodic(owner.goal), owner.actuator)
            return {"system": repr(value), "probe": write(tuple(probe), owner)}
        if (name := _name_of(value)) is not None:
            return {"function": name}
        parts = [part for part in jax.tree.leaves(value, _is_data) if _is_data(part)]
        return {"yours": users_name(value), "parts": write(parts, owner)}

    return write(controller, controller), arrays


def decoded(code: PyTree, arrays: Mapping[str, np.ndarray]) -> PyTree:
    """The contents, from a value in the header."""

    def read(code: PyTree) -> PyTree:
        return read_value(code, arrays, read_other)

    def read_other(code: PyTree) -> PyTree:
        match code:
            case {"float": text}:
                return float(text)
            case {"dict": pairs}:
                return {read(key): read(item) for key, item in pairs}
            case {"record": name, "version": int(version), "arguments": arguments}:
                return Record(name, {key: read(item) for key, item in arguments.items()}, version)
            case {"system": text, "probe": probe}:
                return UsersSystem(text, Probe(*read(probe)))
            case {"yours": name, "parts": parts}:
                return UsersObject(name, read(parts), _restored)
        raise KeyError(code)

    return read(code)


def _restored(like: object, parts: list) -> object:
    leaves, structure = jax.tree.flatten(like, _is_data)
    places = [place for place, leaf in enumerate(leaves) if _is_data(leaf)]
    for place, part in zip(places, parts, strict=True):
        leaves[place] = in_place_of(leaves[place], part)
    return jax.tree.unflatten(structure, leaves)


def _is_data(value: object) -> bool:
    """Whether a value is a number, an array, or a record with no code of the user's in it."""
    if _kind_of(value) is None:
        return eqx.is_array_like(value)
    parts = jax.tree.leaves(value, lambda part: part is not value and isinstance(part, eqx.Module))
    return all(
        _is_data(part) or isinstance(part, Bounds | Space) or _name_of(part) for part in parts
    )


def _kind_of(value: object) -> Kind | None:
    """A map has one only if its function is the library's."""
    if isinstance(value, Map) and _name_of(value.f) is None:
        return None
    return next((kind for kind in KINDS.values() if type(value) is kind.cls), None)


def _name_of(function: object) -> str | None:
    return next((name for name, known in FUNCTIONS.items() if known is function), None)
