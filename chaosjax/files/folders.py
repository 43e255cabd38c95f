"""A sweep's folder: its grid, and the cells that are done. No file is changed once written."""

import functools
import itertools
import json
import logging
import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import jax
import numpy as np

from ..core.atomic import create
from ..core.checks import ChaosError
from ..core.devices import agreed

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
# Format 1 has no grid in its manifest. When such a folder is resumed, the second file is added.
_MANIFESTS = "sweep.json", "sweep-grid.json"

# A cell's summary by the names of its measures, or else its message under "error".
Row: TypeAlias = dict[str, float | str]
# The versions and the devices that computed a cell.
Machine: TypeAlias = dict[str, str | int]


class Cell(NamedTuple):
    """The stored outcome of one cell of a sweep's grid.

    Attributes:
        row: The cell's summary, or its error.
        identity: Digests of the inputs that gave it, or `None` in format 1.
        machine: The versions and the devices that computed it.
        key: The random key, as text, or `None` in format 1.
    """

    row: Row
    identity: dict[str, str] | None
    machine: Machine
    key: str | None


class Folder:
    """What a folder held when it was opened, and what has been added through this object."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.axes: dict[str, list] | None = None
        self.cells: dict[int, Cell] = {}
        self.damaged: list[Path] = []
        self._manifest, self._serial = _MANIFESTS[0], 0
        try:
            self._names = {file.name for file in path.iterdir()} if path.exists() else set()
            self._read_manifests()
            files = [self._read_cells(file) for file in sorted(path.glob("cells-*.json"))]
        except OSError as error:
            raise ChaosError(f"Cannot use {path} for a sweep: {error.strerror}.") from None
        for serial, cells in sorted(files, key=lambda file: file[0]):
            self._serial = serial
            self._take(cells)
        self.is_sweep = bool(files) or _MANIFESTS[0] in self._names

    def _read_manifests(self) -> None:
        for name in filter(self._names.__contains__, _MANIFESTS):
            try:
                manifest = json.loads((self.path / name).read_bytes())
                newer = manifest["format"] > FORMAT
                self.axes = None if newer or manifest["format"] == 1 else dict(manifest["axes"])
            except (ValueError, KeyError, TypeError):
                self.damaged.append(self.path / name)
                newer = False
            if newer:
                raise ChaosError(f"{self.path} was written by a newer chaosjax: upgrade it.")
            if self.axes is None and self.path / name not in self.damaged:
                self._manifest = _MANIFESTS[1]

    def _read_cells(self, file: Path) -> tuple[int, dict[int, Cell]]:
        try:
            stored = json.loads(file.read_bytes())
            about = stored.get("identity"), dict(stored["machine"]), stored.get("key")
            cells = {int(n): Cell(dict(row), *about) for n, row in stored["rows"].items()}
            return int(stored.get("serial", 0)), cells
        except (ValueError, KeyError, TypeError, AttributeError):
            self.damaged.append(file)
            return 0, {}

    def _take(self, cells: dict[int, Cell]) -> None:
        """Later cells replace earlier ones, but an error never replaces a result."""
        for number, cell in cells.items():
            if "error" not in cell.row or "error" in self.cells.get(number, cell).row:
                self.cells[number] = cell

    def open_for(self, axes: dict[str, list], count: int) -> None:
        """Raise unless a sweep of `count` cells over these axes can go on here."""
        self._wanted = json.loads(json.dumps(axes, default=_label))
        if not self.is_sweep and any(not name.startswith(".") for name in self._names):
            raise ChaosError(f"{self.path} holds files, and no sweep: choose an empty folder.")
        if max(self.cells, default=0) >= count or not self._fits(self.axes or self._wanted):
            raise self.different("with another grid")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ChaosError(f"Cannot use {self.path} for a sweep: {error.strerror}.") from None
        for file in self.damaged:
            logging.getLogger("chaosjax").warning("%s is damaged, and is made again.", file)
        # Every process must run the same cells, whatever the first has written meanwhile.
        seen = agreed(np.isin(np.arange(count), list(self.cells)))
        self.cells = {number: cell for number, cell in self.cells.items() if seen[number]}
        if len(self.cells) != seen.sum():
            raise ChaosError(f"Every process must see the same folder {self.path}.")

    def _fits(self, axes: dict[str, list]) -> bool:
        return json.dumps(axes) == json.dumps(self._wanted) or (
            list(axes.items()) == list(self._wanted.items())
        )

    def different(self, how: str) -> ChaosError:
        """The error for a folder that holds another sweep. `how` says what differs."""
        return ChaosError(f"{self.path} holds a different sweep, {how}: choose another folder.")

    def claim(self) -> None:
        """Write the grid to the manifest, unless it is there already.

        If two different sweeps try at once, one succeeds and the other raises.
        """
        if self.axes is None and jax.process_index() == 0:
            manifest = {"format": FORMAT, "axes": self._wanted, "machine": machine()}
            created = self._create(self._manifest, manifest)
            if not (created or self._fits(Folder(self.path).axes or {})):
                raise self.different("begun meanwhile with another grid")
        self.axes = self._wanted

    def add(self, rows: dict[int, Row], identity: dict[str, str] | None, key: str) -> None:
        """Store these cells in a new file.

        The file is named after its first cell. Another sweep in the same folder would choose the
        same name, and so a conflict between the two is noticed.
        """
        self._serial += 1
        here = machine()
        about: dict[str, object] = {"identity": identity, "machine": here, "key": key}
        self._take({number: Cell(row, identity, here, key) for number, row in rows.items()})
        suffixes = itertools.chain([""], (f"-{n}" for n in itertools.count(2)))
        for name in (f"cells-{min(rows):08}{suffix}.json" for suffix in suffixes):
            if name in self._names and self.path / name not in self.damaged:
                continue
            self._names.add(name)
            contents = about | {"serial": self._serial, "rows": rows}
            if jax.process_index() or self._create(name, contents):
                return
            for number, theirs in self._read_cells(self.path / name)[1].items():
                ours = rows.get(number, {"error": ""})
                if "error" not in ours | theirs.row and not is_same(ours, theirs.row):
                    raise self.different("which began at the same time")

    def _create(self, name: str, contents: Mapping[str, object]) -> bool:
        if self.path / name in self.damaged:
            self.damaged.remove(self.path / name)
            (self.path / name).unlink(missing_ok=True)
        return create(self.path / name, json.dumps(contents).encode())


def is_same(row: Row, other: Row) -> bool:
    """Whether two summaries are equal, up to the rounding errors of sums in another order."""
    pairs = [(row[name], other[name]) for name in row.keys() & other.keys()]
    return row.keys() == other.keys() and np.allclose(*np.transpose(pairs), 1e-9, 0, True)


def _label(value: object) -> object:
    """An axis's value in a form that JSON holds, and that is the same in any process."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", repr(value))


def machine() -> Machine:
    """The versions of the software in use, and the kind and number of the devices."""
    return {
        **{name: _version(name) for name in ("chaosjax", "jax")},
        "python": platform.python_version(),
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
    }


_version = functools.cache(version)


def as_table(axes: dict[str, list] | None, cells: dict[int, Cell]) -> "pd.DataFrame":
    """A row for each cell, indexed by its number: its place on the axes, then its summary."""
    import pandas as pd

    numbers, axes = sorted(cells), axes or {}
    places = np.unravel_index(np.array(numbers, int), list(map(len, axes.values()))) if axes else ()
    pairs = zip(axes.items(), places, strict=True)
    columns = {name: [values[i] for i in indices] for (name, values), indices in pairs}
    rows = [
        {name: values[i] for name, values in columns.items()} | cells[n].row
        for i, n in enumerate(numbers)
    ]
    table = pd.DataFrame(rows, None if numbers == list(range(len(numbers))) else numbers)
    table["error"] = table.pop("error").fillna("") if "error" in table else ""
    if "seed" in columns and any(cell.key == "" for cell in cells.values()):
        table["key"] = [f"0:{seed}" for seed in columns["seed"]]
    elif any(cell.key for cell in cells.values()):
        table["key"] = [cells[number].key for number in numbers]
    table.attrs = dict(cells[numbers[-1]].machine) if numbers else {}
    return table


def stored_table(path: Path) -> "pd.DataFrame":
    """The cells that are done in a sweep's folder."""
    folder = Folder(path)
    if not folder.is_sweep:
        raise ChaosError(f"{path} is a folder, and holds no sweep.")
    for file in folder.damaged:
        logging.getLogger("chaosjax").warning("%s is damaged, and is left out.", file)
    return as_table(folder.axes, folder.cells)
