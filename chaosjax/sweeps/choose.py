"""The paper's open question: which q, l or k to build a target set with."""

from typing import TYPE_CHECKING, Any

import jax
from jax import Array

from ..control.learn import learn
from ..control.nearest import Nearest
from ..core.checks import ChaosError, as_key, as_positive
from ..core.types import ArrayLike
from ..regression.regressor import Regressor
from ..rollout.free import trajectory
from ..systems.orbit import Goal
from ..systems.system import System
from ..targets.series import targets_from_series
from ..targets.symbols import targets_from_symbols
from .sweep import as_axes, sweep

if TYPE_CHECKING:
    import pandas as pd

_SERIES_GRID = {"count": [4, 8, 16, 32, 64, 128], "depth": [3, 5, 7, 9, 12, 16]}
_SYMBOLS_GRID = {"length": range(1, 13)}


def choose_targets(
    system: System,
    goal: Goal,
    series: ArrayLike | None = None,
    *,
    peak: float,
    tol: ArrayLike,
    grid: dict[str, Any] | None = None,
    regressor: Regressor | None = None,
    starts: int = 2000,
    steps: int = 200,
    key: Array | None = None,
    progress: bool = True,
) -> tuple[dict[str, int], "pd.DataFrame"]:
    """The quickest setting whose largest kick is within `peak`, and the table of all that it tried.

    Each is judged on fresh starts from the attractor, of which it must hold 99.9%.

    Args:
        system, goal: The plant to try the settings on, and the orbit to hold.
        series: The recording, to choose `count` (q) and `depth` (l) of `targets_from_series`.
            Without one, it chooses `length` (k) of `targets_from_symbols`.
        peak: The limit on the largest kick of any start.
        tol, steps: As for `simulate`.
        grid: The values to try, such as `{"count": [16, 64], "depth": [5, 9]}`.
        regressor: Judge the controller that `learn` makes with it, and not the nearest-target rule.
        starts, key, progress: As for `sweep`.
    """
    peak = as_positive("peak", peak)
    grid = as_axes("grid", grid) or (_SYMBOLS_GRID if series is None else _SERIES_GRID)
    states = trajectory(system, discard=100) if series is None and regressor else series

    def controller(**setting: Any) -> Any:
        if series is None:
            teacher = Nearest(targets_from_symbols(system, goal, **setting))
        else:
            teacher = Nearest(targets_from_series(series, goal, **setting))
        return teacher if regressor is None else learn(teacher, states, regressor)

    # Its own stream, so that these are not the starts of a recording made with the same key.
    options: Any = {"steps": steps, "tol": tol, "key": jax.random.fold_in(as_key(key), 1)}
    table = sweep(system, controller, starts, design=grid, progress=progress, **options)
    if "held" not in table:
        raise ChaosError(f"No setting could be built. {table['error'][0]}")
    holding = table[table["held"] >= 0.999]
    allowed = holding[holding["peak_max"] <= peak]
    if allowed.empty:
        least = (
            f"The least peak is {holding['peak_max'].min():.3g}" if len(holding) else "None holds"
        )
        raise ChaosError(
            f"No setting holds 99.9% of starts with kicks up to {peak:g}. {least}: raise `peak`, "
            "record more, widen the `grid`, or use cx.design, which keeps to any bound."
        )
    best = allowed["capture_mean"].idxmin()
    return {name: int(table[name][best]) for name in grid}, table
