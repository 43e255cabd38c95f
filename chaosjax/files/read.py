"""`read`: a recording from a file, without its time column, and cut at its gaps."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from jaxtyping import Float

from ..core.checks import ChaosError, as_path, require_choice
from ..core.memory import require_memory
from ..core.types import States
from .text import Sheet, parse

_TIME_NAME = re.compile(
    r"(|t|time|timestamp|date|datetime|seconds|index|idx|sample|step|row|unnamed: 0)"
    r"([ _]?[\[(_/].*)?",
    re.I,
)


class Recording(list):
    """The unbroken stretches of a recording, as a list of arrays of shape `(steps, d)`.

    `cx.read` returns one. It can be passed to any function that takes a series.

    Args:
        parts: The stretches, oldest first.
        names: The name of each of the d columns.
        dt: The time between two samples, or `None` if it is not known.

    Attributes:
        names: The names of the d columns. A column without a name has its number in the file.
        dt: The usual step of the time or index column, or `None` if the file had none.
    """

    def __init__(self, parts: Iterable[States], names: list[str], dt: float | None) -> None:
        super().__init__(parts)
        self.names, self.dt = names, dt

    def select(self, *columns: str | int) -> "Recording":
        """Keep only some of the columns.

        Args:
            *columns: The columns to keep, in the order wanted. Each is a position in `names`, or a
                name. A name may be in any case, and may leave out a unit in brackets.

        Returns:
            A new recording with the same stretches and `dt`.

        Raises:
            ChaosError: If a position is out of range, or a name does not match exactly one column.
        """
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

    Titles, comments (`#` or `%`), a header, empty rows and columns of words are skipped. A time or
    index column is recognised by its name or by always rising, and is left out. A missing value, or
    a jump in time, begins a new stretch.

    Args:
        path: The file to read. Text must be in UTF-8.
        decimal: The decimal mark, "." or ",". It is needed only for the rare file that could have
            either.

    Returns:
        The measured columns, as a `Recording` of unbroken stretches.

    Raises:
        ChaosError: If the file cannot be opened, is too large for the memory, or is not a table of
            measurements; or if its time runs backwards or is unevenly spaced.
    """
    path = as_path("path", path)
    require_choice("decimal", decimal, (None, ".", ","), '"." or ","')
    try:
        binary = path.suffix.lower() == ".npy"
        # The factors estimate the memory for each byte of the file. An array is copied a few times,
        # while text is also held as Python strings, several for each line.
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
    time_columns = [i for i in filled if sheet.stamped[i] or _is_time(values[:, i], sheet.names[i])]
    kept = [i for i in filled if i not in time_columns]
    if not kept:
        raise ChaosError("It has no column of measurements, only time or an index.")

    missing = np.isnan(values[:, filled]).any(axis=1)
    breaks, dt = missing[1:] | missing[:-1], None
    for column in time_columns:
        jumps, step = _jumps(values[:, column], sheet.lines)
        breaks |= jumps
        # A step of 1 is probably an index's, so a time column's step replaces it.
        dt = step if dt in (None, 1) else dt
    edges = [0, *np.flatnonzero(breaks) + 1, len(values)]
    parts = [values[a:b, kept] for a, b in itertools.pairwise(edges) if not missing[a]]
    if not parts:
        raise ChaosError("Every row lacks a value.")
    return Recording(parts, [sheet.names[i] or str(i) for i in kept], dt)


def _is_time(column: Float[np.ndarray, " rows"], name: str | None) -> bool:
    """Whether a column holds the time or an index.

    Its name alone is not enough, since T may be a temperature, so its values must agree.
    """
    steps = np.diff(column[~np.isnan(column)])
    if len(steps) < 2:
        return name is not None and bool(_TIME_NAME.fullmatch(name))
    monotone = max(np.mean(steps >= 0), np.mean(steps <= 0))
    if name is not None and _TIME_NAME.fullmatch(name):
        # With such a name, a few steps may go the other way, as when a clock is reset.
        return bool(monotone >= 0.8 and steps.any())
    # Without such a name, nearly all the steps must be within 25% of the usual one. Or else the
    # column must never turn back, over enough rows for that not to be chance.
    even = np.mean(np.isclose(steps, np.median(steps), 0.25, 0)) >= 0.9 and np.median(steps) != 0
    return bool(even or (monotone == 1 and np.mean(steps != 0) > 0.05 and len(steps) >= 10))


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
    # Times that were rounded to a coarse unit repeat often. Otherwise a repeated time is a row
    # written twice.
    coarse = np.mean(steps == 0) > 0.1
    # The limits are halfway to a skipped sample and halfway to a repeated one.
    jumps = (steps > 1.5 * usual) | (steps < (0 if coarse else 0.5 * usual))
    # If more than one step in five is a jump, the stretches would be too short to be of use.
    if len(steps) > 20 and jumps.mean() > 0.2:
        raise ChaosError(
            f"The samples are unevenly spaced in time, from line {lines[np.argmax(jumps)]}: "
            "resample them, or leave out the time column if each row is an event such as a peak."
        )
    return jumps, float(steps[~jumps & np.isfinite(steps)].mean())
