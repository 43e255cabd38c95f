"""`read`: a recording from a file, without its time column, and cut at its gaps."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from ..core.checks import ChaosError, as_path, require_choice
from ..core.memory import require_memory
from .text import Sheet, parse

_TIME_NAME = re.compile(
    r"(|t|time|timestamp|date|datetime|seconds|index|idx|sample|step|row|unnamed: 0)"
    r"([ _]?[\[(_/].*)?",
    re.I,
)


class Recording(list):
    """The unbroken stretches of a recording, each `(steps, d)`. It goes wherever a series does.

    Attributes:
        names: The d columns' names. One without a name has its number in the file.
        dt: The usual step of the time or index column, if there was one.
    """

    def __init__(self, parts: Iterable[np.ndarray], names: list[str], dt: float | None) -> None:
        super().__init__(parts)
        self.names, self.dt = names, dt

    def select(self, *columns: str | int) -> "Recording":
        """Only these columns: by position among `names`, or by name, whatever its case or unit."""
        lowered, chosen = [name.lower() for name in self.names], []
        bare = [re.sub(r"\s*[\[(].*[\])]$", "", name) for name in lowered]
        for column in columns:
            names = lowered if str(column).lower() in lowered else bare
            if isinstance(column, str) and names.count(column.lower()) == 1:
                chosen.append(names.index(column.lower()))
            elif isinstance(column, int) and 0 <= column < len(lowered):
                chosen.append(column)
            else:
                raise ChaosError(f"{column!r} is not exactly one of the columns {self.names}.")
        return Recording(
            (part[:, chosen] for part in self), [self.names[i] for i in chosen], self.dt
        )

    def __repr__(self) -> str:
        parts = f" in {len(self):,} stretches" * (len(self) > 1)
        step = "" if self.dt is None else f", one every {self.dt:g}"
        return f"Recording({sum(map(len, self)):,} samples of {', '.join(self.names)}{parts}{step})"


def read(path: str | Path, *, decimal: str | None = None) -> Recording:
    """Read a CSV, TSV or whitespace table, or a `.npy` array, with a row for each sample.

    Titles, comments (`#` or `%`), a header, empty rows and columns of words are passed over. A
    time or index column is known by its name or by always rising, and is left out. A missing value,
    or a jump in time, begins a new stretch.

    Args:
        path: The file. Text is UTF-8.
        decimal: "." or ",", for the rare file that could have either.
    """
    path = as_path("path", path)
    require_choice("decimal", decimal, (None, ".", ","), '"." or ","')
    try:
        binary = path.suffix.lower() == ".npy"
        require_memory("Reading it", path.stat().st_size * (4 if binary else 30), "split the file")
        sheet = _array(path) if binary else parse(path.read_text("utf-8-sig", "replace"), decimal)
        return _recording(sheet)
    except (OSError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ChaosError(f"Cannot read {path}: {cause}") from None


def _array(path: Path) -> Sheet:
    with path.open("rb") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.kind not in "fiu" or array.ndim not in (1, 2) or not array.size:
        raise ChaosError(
            f"It must hold a table of real numbers, but has {array.dtype} of shape {array.shape}."
        )
    values = array.astype(float).reshape(len(array), -1)
    if len(values) < values.shape[1]:
        raise ChaosError(
            f"Its shape is {array.shape}, which looks transposed: save a row for each sample."
        )
    if np.isinf(values).any():
        raise ChaosError(f"Row {np.argwhere(np.isinf(values))[0][0]} is infinite.")
    width = values.shape[1]
    return Sheet(values, [None] * width, np.arange(len(values)), [False] * width)


def _recording(sheet: Sheet) -> Recording:
    values = sheet.values
    filled = np.flatnonzero(~np.isnan(values).all(axis=0))
    clocks = [i for i in filled if sheet.stamped[i] or _is_clock(values[:, i], sheet.names[i])]
    kept = [i for i in filled if i not in clocks]
    if not kept:
        raise ChaosError("It has no column of measurements, only time or an index.")

    missing = np.isnan(values[:, filled]).any(axis=1)
    breaks, dt = missing[1:] | missing[:-1], None
    for clock in clocks:
        jumps, step = _jumps(values[:, clock], sheet.lines)
        breaks |= jumps
        # Beside an index, the time says more.
        dt = step if dt in (None, 1) else dt
    edges = [0, *np.flatnonzero(breaks) + 1, len(values)]
    parts = [values[a:b, kept] for a, b in itertools.pairwise(edges) if not missing[a]]
    if not parts:
        raise ChaosError("Every row lacks a value.")
    return Recording(parts, [sheet.names[i] or str(i) for i in kept], dt)


def _is_clock(column: np.ndarray, name: Any) -> bool:
    """A name alone is not enough, since T may be a temperature."""
    steps = np.diff(column[~np.isnan(column)])
    if len(steps) < 2:
        return name is not None and bool(_TIME_NAME.fullmatch(name))
    forward = max(np.mean(steps >= 0), np.mean(steps <= 0))
    if name is not None and _TIME_NAME.fullmatch(name):
        return bool(forward >= 0.8 and steps.any())
    even = np.mean(np.isclose(steps, np.median(steps), 0.25, 0)) >= 0.9 and np.median(steps) != 0
    return bool(even or (forward == 1 and np.mean(steps != 0) > 0.05 and len(steps) >= 10))


def _jumps(times: np.ndarray, lines: np.ndarray) -> tuple[np.ndarray, float]:
    """Where time skips a sample or begins again, and its usual step."""
    steps = np.diff(times)
    moving = steps[np.isfinite(steps) & (steps != 0)]
    if not len(moving):
        return np.zeros(len(steps), bool), 1.0
    usual = np.median(moving)
    if usual < 0:
        raise ChaosError(
            f"Time runs backwards from line {lines[np.argmax(steps < 0)]}: put the oldest first."
        )
    # Times rounded to a coarse unit repeat. In others, a repeat is a row written twice.
    coarse = np.mean(steps == 0) > 0.1
    jumps = (steps > 1.5 * usual) | (steps < (0 if coarse else 0.5 * usual))
    if len(steps) > 20 and jumps.mean() > 0.2:
        raise ChaosError(
            f"The samples are unevenly spaced in time, from line {lines[np.argmax(jumps)]}: "
            "resample them, or leave out the time column if each row is an event such as a peak."
        )
    return jumps, float(steps[~jumps & np.isfinite(steps)].mean())
