"""A sweep's folder: what the sweep is, and the cells that are done."""

import dataclasses
import functools
import hashlib
import json
import platform
import types
from importlib.metadata import version
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..core.atomic import replacing
from ..core.checks import ChaosError, as_path
from ..core.devices import agreed

FORMAT = 1
_LIBRARIES = {"chaosjax", "diffrax", "equinox", "jax", "numpy", "optax", "scipy"}


class Store:
    """Rows by their cell's number. Without a folder, they are only kept in memory."""

    def __init__(self, folder: str | Path | None, identity: dict[str, Any], cells: int) -> None:
        self.folder = None if folder is None else as_path("folder", folder)
        self.rows: dict[int, dict] = {}
        if self.folder is None:
            return
        parts = {name: fingerprint(value) for name, value in identity.items()}
        try:
            self._open(self.folder, parts)
        except (OSError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise ChaosError(f"Cannot use {self.folder} for a sweep: {error}") from None
        # Every process must run the same cells, whatever the first has written meanwhile.
        done = agreed(np.isin(np.arange(cells), list(self.rows)))
        self.rows = {number: row for number, row in self.rows.items() if done[number]}
        if len(self.rows) != done.sum():
            raise ChaosError(f"Every process must see the same folder {self.folder}.")

    def _open(self, folder: Path, parts: dict[str, str]) -> None:
        manifest = folder / "sweep.json"
        folder.mkdir(parents=True, exist_ok=True)
        taken = any(not path.name.startswith(".") for path in folder.iterdir())
        if not manifest.exists():
            if taken:
                raise ChaosError(f"{folder} holds files, and no sweep: choose an empty folder.")
            self._write(manifest.name, {"format": FORMAT, "identity": parts, "machine": machine()})
            return
        stored = json.loads(manifest.read_text())
        if stored["format"] > FORMAT:
            raise ChaosError(f"{folder} was written by a newer chaosjax: upgrade it.")
        different = [name for name, part in parts.items() if stored["identity"].get(name) != part]
        if different:
            raise ChaosError(
                f"{folder} holds a different sweep, with another {' and '.join(different)}: "
                "choose another folder."
            )
        for path in folder.glob("cells-*.json"):
            self.rows |= {int(n): row for n, row in json.loads(path.read_text())["rows"].items()}

    def add(self, rows: dict[int, dict]) -> None:
        self.rows |= rows
        self._write(f"cells-{min(rows):08}.json", {"machine": machine(), "rows": rows})

    def _write(self, name: str, contents: dict) -> None:
        if self.folder is not None and jax.process_index() == 0:
            with replacing(self.folder / name) as file:
                file.write(json.dumps(contents).encode())


def machine() -> dict[str, Any]:
    """The versions and the devices."""
    return {
        **{name: version(name) for name in ("chaosjax", "jax")},
        "python": platform.python_version(),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
    }


def fingerprint(thing: Any) -> str:
    """A digest of data, and of functions with what they use, that is the same in any process."""
    digest, seen = hashlib.sha256(), set()

    def add(value: Any) -> None:
        for leaf in jax.tree.leaves(value, lambda x: x is not value and isinstance(x, eqx.Module)):
            add_leaf(leaf)
        if isinstance(value, dict):
            digest.update(repr(sorted(map(str, value))).encode())

    def add_leaf(leaf: Any) -> None:
        if isinstance(leaf, eqx.Module):
            add([type(leaf).__name__, *(getattr(leaf, name) for name in leaf.__dataclass_fields__)])
        elif isinstance(leaf, types.FunctionType | types.MethodType):
            add_function(leaf)
        elif eqx.is_array(leaf):
            keyed = jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
            array = np.asarray(jax.random.key_data(leaf) if keyed else leaf)
            digest.update(f"{array.shape}".encode() + array.tobytes())
        elif isinstance(leaf, types.CodeType):
            constants = [
                sorted(map(repr, c)) if isinstance(c, frozenset) else c for c in leaf.co_consts
            ]
            add([leaf.co_code, leaf.co_names, constants])
        elif dataclasses.is_dataclass(leaf) and not isinstance(leaf, type):
            add([type(leaf).__name__, vars(leaf)])
        elif isinstance(leaf, functools.partial):
            add([leaf.func, leaf.args, leaf.keywords])
        else:
            plain = isinstance(leaf, int | float | complex | str | bytes | range)
            digest.update(
                (repr(leaf) if plain else getattr(leaf, "__name__", type(leaf).__name__)).encode()
            )

    def add_function(function: Any) -> None:
        # Libraries are known by name, and the user's own functions by their code and their data.
        if function in seen or (function.__module__ or "").partition(".")[0] in _LIBRARIES:
            digest.update(function.__qualname__.encode())
            return
        seen.add(function)
        closed = [cell.cell_contents for cell in function.__closure__ or ()]
        used = {
            n: function.__globals__[n]
            for n in _names(function.__code__)
            if n in function.__globals__
        }
        add(
            [
                function.__code__,
                function.__defaults__,
                closed,
                used,
                getattr(function, "__self__", None),
            ]
        )

    add([thing])
    return digest.hexdigest()


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(c) for c in code.co_consts if isinstance(c, types.CodeType))
    return set(code.co_names).union(*inner)
