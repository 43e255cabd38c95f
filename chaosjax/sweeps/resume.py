"""Tell whether a stored cell is what the present call would give.

Python code cannot be compared by looking at it. So a cell is known by what the code built (the
controller's arrays, and the traced program of the closed loop) or, failing that, by what it
computes.
"""

import dataclasses
import json
import uuid

import numpy as np
from jax.typing import DTypeLike

from ..core import digest
from ..files.folders import Cell, Row, is_same, machine
from ..rollout.loop import Loop
from ..rollout.runs import program_digest
from .trials import Starts, varied, varied_values


def identity(loop: Loop, starts: Starts, trials: list[dict], dtype: DTypeLike) -> dict[str, str]:
    """A digest of each thing that a design's rows depend on."""
    states = starts.block(0, 16) if starts.states is None else starts.states
    program = program_digest(loop, starts.dimension, varied, varied_values(trials[:1], 1))
    rest = dataclasses.replace(loop, system=None, controller=None, criterion=loop.criterion[::2])  # type: ignore[arg-type]
    words = json.dumps([trials, np.dtype(dtype).name, machine()["chaosjax"]], default=float)
    return {
        "system": digest.of_arrays(loop.system),
        "controller": digest.of_arrays(loop.controller),
        "starts": digest.of_arrays((states, np.asarray(starts.size))),
        "tol": digest.of_arrays(loop.criterion.tol),
        "setting": digest.of_arrays((rest, np.frombuffer(words.encode(), np.uint8))),
        # Nothing shows what a Python callback does, so such cells are always computed again.
        "program": uuid.uuid4().hex if program.opaque else program.text,
    }


def difference(stored: Cell, row: Row, present: dict[str, str]) -> str | None:
    """How a stored cell differs from the one that has just been computed, if it does."""
    if is_same(stored.row, row):
        return None
    # Another release or device rounds differently, and chaos makes other samples of that.
    here = machine()
    elsewhere = any(
        stored.machine.get(name) != here[name] for name in ("chaosjax", "jax", "device")
    )
    if stored.identity is None or elsewhere:
        return None if _agree(stored.row, row) else "whose cells come out differently now"
    names = [name for name, part in present.items() if stored.identity.get(name) != part]
    return f"with another {' and '.join(names)}"


def _agree(*rows: Row) -> bool:
    """Whether two summaries could be samples of one experiment."""
    a, b = ({name: x for name, x in row.items() if not isinstance(x, str)} for row in rows)

    def overlap(name: str) -> bool:
        # Intervals half as wide again as the 95% ones make a false alarm rarer than 1 in 10,000.
        widths = sum(row[f"{name}_high"] - row[f"{name}_low"] for row in (a, b))
        return not abs(a[name] - b[name]) > 0.75 * widths

    def near(name: str) -> bool:
        return max(a[name], b[name]) <= (1.05 + 4 / a["starts"] ** 0.5) * min(a[name], b[name])

    # Either peak can be a matter of chance: the largest if unbounded, the median if half wait.
    peaks = near("peak_max") or near("peak_median")
    return a["starts"] == b["starts"] and overlap("held") and overlap("capture_mean") and peaks
