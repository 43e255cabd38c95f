"""Copies of Equinox modules, which cannot be changed in place."""

import copy
from typing import TypeVar

import equinox as eqx

M = TypeVar("M", bound=eqx.Module)


def replaced(module: M, **fields: object) -> M:
    """A copy of a module with other values in some fields, whatever its `__init__` takes."""
    changed = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(changed, name, value)
    return changed
