"""`sweep`: a grid of experiments, as a table."""

import itertools
import math
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ..core.checks import (
    ChaosError,
    as_count,
    as_counts,
    as_key,
    as_level,
    as_numbers,
    as_path,
    as_states,
    require_type,
)
from ..core.progress import progress_bar
from ..core.types import ArrayLike
from ..files.folders import Folder, as_table, machine
from ..rollout.controller import ControllerLike, as_controller
from ..rollout.loop import Loop
from ..rollout.simulate import NOISES, Options, prepare, simulate
from ..systems.system import System, as_system
from .job import Job
from .trials import Starts

if TYPE_CHECKING:
    import pandas as pd

# From each axis's name to its values.
Axes: TypeAlias = Mapping[str, Collection]

# A table of more rows would take gigabytes.
_MOST_CELLS = 10**6
_DEFAULTS = simulate.__kwdefaults__ or {}
_OPTIONS = ("dwell", "switch_on", "observe", "goal", "check", *NOISES)
# Columns of the summary that an axis could be named as.
_TAKEN = {"starts", "held", "escaped", "inaccurate", "key", "error"}


def sweep(
    system: System,
    controller: ControllerLike | Callable[..., ControllerLike],
    starts: ArrayLike,
    *,
    design: Axes | None = None,
    trial: Axes | None = None,
    steps: int,
    tol: ArrayLike | Callable[..., ArrayLike] | None = None,
    key: Array | None = None,
    folder: str | Path | None = None,
    progress: bool = True,
    dtype: DTypeLike = float,
    **options: object,
) -> "pd.DataFrame":
    """Simulate every combination of the axes' values, and give a row for each.

    Every cell has the same starts and the same key, so its row is what `simulate` gives.

    Args:
        system: The plant.
        controller: A controller or, with `design` axes, a function of their values that makes one.
        starts: `(n, d)`, or a count to draw from the attractor. A count takes bounded memory.
        design: Axes that need a new controller for each value, such as `{"bound": [0.1, 0.01]}`.
        trial: Axes that try one controller under other conditions, all in one compilation: `tol`,
            `observation_noise`, `process_noise`, `seed`, or any of the system's named parameters.
        steps, key, dtype, options: As for `simulate`.
        tol: As for `simulate`, or a function of the `design` axes' values.
        folder: Stores cells as they finish, for `cx.load`. The same call then resumes where it
            stopped: it makes the finished controllers again, to check that they are the same.
        progress: Whether to show a progress bar.

    Returns:
        A table. A row has the axes' values, `Result.summary()`, the `key`, and an `error` if the
        design failed.

    Raises:
        ChaosError: If an axis is unknown, or the folder holds another experiment.
    """
    system, key = as_system(system), as_key(key)
    design, trial = as_axes("design", design), as_axes("trial", trial)
    _require_fitting(system, controller, design, trial, tol, options)
    total = as_count(
        "the number of cells", math.prod(map(len, (design | trial).values())), most=_MOST_CELLS
    )
    if isinstance(starts, int | np.integer) or (isinstance(starts, float) and starts.is_integer()):
        source = Starts(system, None, as_count("starts", starts, most=2**32 - 1), key)
    else:
        known = not design and "observe" not in options
        size = system.dimension or (as_controller(controller).goal.dimension if known else None)
        states, _ = as_states("starts", starts, size)
        source = Starts(system, states, len(states), key)

    settings = _DEFAULTS | {"steps": steps, "key": key, "dtype": dtype, **options}
    # The loop is built for the largest of each level, and the lanes then bring their own.
    levels = {name: max(trial[name]) for name in ("tol", *NOISES) if name in trial}
    store = None if folder is None else Folder(as_path("folder", folder))
    if store is not None:
        store.open_for(design | trial, total)
    sample = source.block(0, 16)

    def build(values: dict) -> Loop | str:
        try:
            made = controller(**values) if design and callable(controller) else controller
        except (ValueError, ArithmeticError, RuntimeError) as error:
            return str(error) or repr(error)
        given = {"tol": tol(**values) if callable(tol) else tol}
        chosen = Options(**settings | given | levels)  # type: ignore[arg-type]
        return prepare(system, as_controller(made), sample, chosen)[0]

    # With seeds as an axis, each row has a key of its own.
    words = "" if "seed" in trial else "{}:{}".format(*np.asarray(jax.random.key_data(key)))
    with progress_bar(total, "sweep", progress and jax.process_index() == 0) as advance:
        cells = Job(build, _grid(design), _grid(trial), source, dtype, words, store, advance).run()
    table = as_table(design | trial, cells)
    table.attrs = machine()
    return table


def as_axes(kind: str, axes: Axes | None) -> dict[str, list]:
    axes = {} if axes is None else axes
    require_type(kind, axes, Mapping, "a dict from names to lists of values")
    listed = {}
    for name, values in axes.items():
        if isinstance(values, str) or not hasattr(values, "__len__") or not len(values):
            raise ChaosError(f"The axis {name!r} needs a list of values, but has {values!r:.40}.")
        as_count(f"the length of {name}", len(values), most=_MOST_CELLS)
        listed[name] = values.tolist() if hasattr(values, "tolist") else list(values)
    return listed


def _grid(axes: dict[str, list]) -> list[dict]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _require_fitting(
    system: System, controller: object, design: dict, trial: dict, tol: object, options: dict
) -> None:
    if unknown := set(options) - set(_OPTIONS):
        raise ChaosError(f"A sweep takes {', '.join(_OPTIONS)}, but not {', '.join(unknown)}.")
    if twice := set(design) & set(trial) | set(options) & set(trial) | _TAKEN & {*design, *trial}:
        raise ChaosError(f"{sorted(twice)} would be given twice, or name two columns.")
    if (tol is None) == ("tol" not in trial):
        raise ChaosError("Give `tol` once: as an argument, or as a trial axis.")
    if not design:
        as_controller(controller)
    elif hasattr(controller, "step") or not callable(controller):
        raise ChaosError(
            f"With `design` axes, `controller` must be a function of {', '.join(design)} that "
            "makes a controller."
        )

    params = system.params if isinstance(system.params, Mapping) else {}
    known = ["tol", *NOISES, "seed", *params]
    for name, values in trial.items():
        if name not in known:
            raise ChaosError(f"The trial axis {name!r} is none of {known}. Is it a `design` axis?")
        if as_numbers(name, values).ndim != 1:
            raise ChaosError(f"Each value of the trial axis {name!r} must be one number.")
        if name == "seed":
            as_counts(name, values, 0)
        elif name in params and np.ndim(system.parameter(name)):
            raise ChaosError(
                f"The parameter {name!r} is an array, and a trial axis gives it one number. Make "
                "the entry that you want to vary a parameter of its own."
            )
        elif name not in params:
            as_level(name, values, zero=name != "tol")
