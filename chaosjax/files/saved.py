"""Save a controller as data alone, and load it without running any code from the file."""

import dataclasses
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..core.atomic import replacing
from ..core.checks import ChaosError, as_path
from ..core.precision import in_float64
from ..planning.basin import box_of
from ..rollout.controller import Controller, as_controller
from ..systems.network import Network
from ..systems.system import Map, System, advance_batch, as_system
from .folders import stored_table
from .kinds import CLASSES, FUNCTIONS

FORMAT = 1
_NAMES = {thing: name for name, thing in (CLASSES | FUNCTIONS).items()}


@in_float64
def save(path: str | Path, controller: Controller) -> None:
    """Write a controller to one `.npz` file, which is replaced only once it is complete.

    Your own code is never saved. A controller that runs your system, or a flow, asks for that
    system at `load`; one that holds a function or a class of yours asks for that.
    """
    goal = as_controller(controller).goal
    arrays: dict[str, np.ndarray] = {}

    def encode(value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if eqx.is_array(value):
            arrays[f"array_{len(arrays)}"] = np.asarray(value)
            return {"array": len(arrays) - 1, "device": isinstance(value, jax.Array)}
        if type(value) in (list, tuple):
            return {type(value).__name__: [encode(item) for item in value]}
        if type(value) is dict and all(type(key) is str for key in value):
            return {"dict": {key: encode(item) for key, item in value.items()}}
        if isinstance(value, System) and not _is_ours(value):
            probe = np.asarray(goal.points)[:1, : value.dimension]
            return {"system": repr(value), "step": encode((probe, _step(value, probe)))}
        if type(value) in _NAMES:
            fields = {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
            return {"kind": _NAMES[type(value)], "fields": fields}
        if any(value is function for function in FUNCTIONS.values()):
            return {"function": _NAMES[value]}
        name = getattr(value, "__name__", type(value).__name__)
        return {"yours": name, "leaves": encode(_numbers(value))}

    if not isinstance(controller, eqx.Module):
        raise ChaosError("Only an Equinox module can be saved: subclass cx.Controller.")
    header = json.dumps({"chaosjax_format": FORMAT, "controller": encode(controller)})
    with replacing(as_path("path", path)) as file:
        np.savez_compressed(
            file, allow_pickle=False, header=np.frombuffer(header.encode(), np.uint8), **arrays
        )


@in_float64
def load(path: str | Path, system: System | None = None, like: Any = None) -> Any:
    """The controller in a file that `save` wrote, or the table in a sweep's folder.

    The table has the cells that are done, with their numbers as its index. A folder of format 1
    does not hold the axes' values or the key, so those columns are missing until it is resumed.

    Args:
        path: The file or the folder.
        system: The model, for a controller that runs one of yours. It must be the same.
        like: The function or module of yours that the controller holds. A module's numbers are
            replaced by the saved ones.
    """
    system = None if system is None else as_system(system)
    if as_path("path", path).is_dir():
        return stored_table(Path(path))
    header, arrays = _contents(Path(path))

    def decode(code: Any) -> Any:
        match code:
            case None | bool() | int() | float() | str():
                return code
            case {"array": number, "device": device}:
                return (jax.device_put if device else np.asarray)(arrays[f"array_{number}"])
            case {"list": items}:
                return [decode(item) for item in items]
            case {"tuple": items}:
                return tuple(decode(item) for item in items)
            case {"dict": items}:
                return {key: decode(item) for key, item in items.items()}
            case {"function": name}:
                return FUNCTIONS[name]
            case {"kind": name, "fields": fields}:
                module: Any = object.__new__(CLASSES[name])
                values = _migrated(name, {key: decode(item) for key, item in fields.items()})
                for field in dataclasses.fields(module):
                    object.__setattr__(module, field.name, values[field.name])
                return module
            case {"system": name, "step": step}:
                return _given_system(system, name, *decode(step))
            case {"yours": name, "leaves": leaves}:
                return _given_object(like, name, decode(leaves))
        raise KeyError(code)

    try:
        return decode(header["controller"])
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ChaosError(
            f"{path} is damaged: its header does not fit its contents ({error!r:.60})."
        ) from None


def _migrated(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """A record's fields, with those filled in that an earlier release did not write."""
    if kind == "Planned" and "box" not in fields:
        return fields | {"box": box_of(fields["cells"], fields["goal"].dimension), "basin": None}
    return fields


def _contents(path: Path) -> tuple[dict, dict[str, np.ndarray]]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            version = int(header["chaosjax_format"])
            arrays = dict(archive) if version <= FORMAT else {}
    except OSError as error:
        raise ChaosError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (zipfile.BadZipFile, zlib.error, EOFError):
        raise ChaosError(f"{path} is truncated or damaged, or is no .npz file.") from None
    except (KeyError, ValueError, TypeError):
        raise ChaosError(f"{path} is not a controller saved by chaosjax.") from None
    if version > FORMAT:
        raise ChaosError(
            f"{path} is format {version}, and this release reads up to {FORMAT}: upgrade chaosjax."
        )
    return header, arrays


def _is_ours(system: System) -> bool:
    """Whether a system is all data and library code. A network's node is asked about apart."""
    if isinstance(system, Map):
        return type(system) is Map and any(system.f is function for function in FUNCTIONS.values())
    return type(system) in _NAMES


def _numbers(tree: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(tree) if eqx.is_array_like(leaf)]


def _given_system(system: Any, name: str, state: np.ndarray, image: np.ndarray) -> System:
    if system is None:
        raise ChaosError(f"This controller runs {name}: pass that as `system`.")
    if isinstance(system, Network) and system.dimension != state.shape[1]:
        system = system.node
    fits = system.dimension in (None, state.shape[1])
    # A saved step of a flow is right only to a millionth of its largest component.
    slack = 2e-6 * np.abs([state, image]).max() * system.continuous
    if not (fits and np.allclose(_step(system, state), image, 1e-6, slack)):
        raise ChaosError(f"This controller was made for {name}, and {system} steps differently.")
    return system.stamped(state.shape[1])


def _step(system: System, states: np.ndarray) -> np.ndarray:
    return advance_batch(system.stamped(states.shape[1]), states).state


def _given_object(like: Any, name: str, numbers: list[Any]) -> Any:
    if like is None:
        raise ChaosError(f"This controller holds your own {name}: pass one as `like`.")
    if list(map(np.shape, _numbers(like))) != list(map(np.shape, numbers)):
        raise ChaosError(f"`like` does not have the arrays of the saved {name}.")
    supply = iter(numbers)
    return jax.tree.map(lambda leaf: next(supply) if eqx.is_array_like(leaf) else leaf, like)
