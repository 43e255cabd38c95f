"""Timing and reporting, shared by the benchmarks."""

import platform
import statistics
import time
from importlib.metadata import version
from typing import NamedTuple

import jax
from rich.console import Console
from rich.table import Table

from chaosjax.core.calls import cores


class Timing(NamedTuple):
    """Seconds for the first call, and steps per second from the median of later ones."""

    first: float
    rate: float


def seconds(function):
    began = time.perf_counter()
    jax.block_until_ready(function())
    return time.perf_counter() - began


def timed(function, steps, repeats=5):
    first = seconds(function)
    return Timing(first, steps / statistics.median(seconds(function) for _ in range(repeats)))


def compared(work, ours, baseline, theirs, goal=None):
    """One line of the report. `goal` is the ratio to reach on a CPU."""
    return {
        "work": work,
        "first call, s": round(ours.first, 2),
        "steps/s": ours.rate,
        "baseline": baseline,
        "its steps/s": theirs.rate,
        "ratio": ours.rate / theirs.rate,
        "goal": goal if jax.default_backend() == "cpu" else None,
    }


def within(work, first, taken, budget):
    """A line for a goal that is a time, whose ratio is the budget over the seconds taken."""
    line = compared(work, Timing(first, 1 / taken), f"{budget:g} s", Timing(0, 1 / budget), 1)
    return line | {"steps/s": None, "its steps/s": None}


def machine():
    return {
        "device": jax.devices()[0].device_kind,
        "cores": cores(),
        "architecture": platform.machine(),
        "python": platform.python_version(),
        **{name: version(name) for name in ("chaosjax", "jax")},
    }


def show(rows, title=None):
    """Print dicts as a table."""

    def cell(value):
        if isinstance(value, float):
            return format(value, ".1e" if value >= 1e5 else ",.0f" if value >= 1e3 else ".4g")
        return "" if value is None else str(value)

    table = Table(*rows[0], title=title)
    for row in rows:
        table.add_row(*(cell(row.get(name)) for name in rows[0]))
    Console(width=170).print(table)
