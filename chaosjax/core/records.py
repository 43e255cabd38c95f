"""How a class declares what a saved file holds of it.

A record is a name, a version, and the arguments that build the object. Only these are the format,
so a class may change its fields, its name and its place, and may gain arguments with defaults.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TypeVar

C = TypeVar("C", bound=type)
Arguments = dict[str, object]


@dataclasses.dataclass(frozen=True)
class Kind:
    """One kind of record.

    Attributes:
        cls: The class that it stands for.
        arguments: The names of the arguments, which are read from attributes of the same names.
        upgrades: Item i turns the arguments of version i + 1 into those of the next version.
    """

    name: str
    cls: type
    arguments: tuple[str, ...]
    upgrades: tuple[Callable[[Arguments], Arguments], ...]

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1

    def arguments_of(self, value: object) -> Arguments:
        return {name: getattr(value, name) for name in self.arguments}

    def build(self, arguments: Mapping[str, object], version: int) -> object:
        """By the class's `from_record` if it has one, and else by its constructor."""
        current = dict(arguments)
        for upgrade in self.upgrades[version - 1 :]:
            current = upgrade(current)
        return getattr(self.cls, "from_record", self.cls)(**current)


KINDS: dict[str, Kind] = {}


def record(
    name: str, arguments: str, *upgrades: Callable[[Arguments], Arguments]
) -> Callable[[C], C]:
    """Let a class be saved under `name`, as these space-separated arguments. See `Kind`."""

    def register(cls: C) -> C:
        KINDS[name] = Kind(name, cls, tuple(arguments.split()), upgrades)
        return cls

    return register
