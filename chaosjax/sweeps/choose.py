"""The paper's open question: which q, l or k to build a target set with."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import jax
from jax import Array

from ..control.learn import learn
from ..control.nearest import Nearest
from ..core.checks import ChaosError, as_key, as_positive
from ..core.types import ArrayLike
from ..goals.orbit import GoalLike
from ..regression.regressor import Regressor
from ..rollout.controller import Controller
from ..rollout.free import trajectory
from ..systems.system import System
from ..targets.series import targets_from_series
from ..targets.symbols import targets_from_symbols
from ..targets.target_set import TargetSet
from .sweep import as_axes, sweep

if TYPE_CHECKING:
    import pandas as pd

# The default settings to try. They span those of the paper's experiments on a single map or flow: q
# from 16 to 128, l from 6 to 10, and k = 4.
_SERIES_GRID = {"count": [4, 8, 16, 32, 64, 128], "depth": [3, 5, 7, 9, 12, 16]}
_SYMBOLS_GRID = {"length": range(1, 13)}


def choose_targets(
    system: System,
    goal: GoalLike,
    series: ArrayLike | None = None,
    *,
    peak: float,
    tol: ArrayLike,
    grid: Mapping[str, Sequence[int]] | None = None,
    regressor: Regressor | None = None,
    starts: int = 2000,
    steps: int = 200,
    key: Array | None = None,
    progress: bool = True,
) -> tuple[dict[str, int], "pd.DataFrame"]:
    """Choose the size of a target set: the quickest setting whose kicks stay within `peak`.

    Each setting is simulated from fresh starts on the attractor, and must hold 99.9% of them. Of
    those that do, the one with the least mean capture time is chosen.

    Args:
        system: The plant to try the settings on.
        goal: The orbit to hold.
        series: A recording, to choose `count` (q) and `depth` (l) of `targets_from_series`. Without
            one, `length` (k) of `targets_from_symbols` is chosen.
        peak: The limit on the largest kick of any start.
        tol: The distance from the goal within which a state counts as on it, as for `simulate`.
        grid: The values to try, such as `{"count": [16, 64], "depth": [5, 9]}`.
        regressor: If given, the controller that `learn` makes with it is judged, in place of the
            nearest-target rule.
        starts: How many starts to judge each setting on.
        steps: How many steps to simulate from each start.
        key: The random key that chooses the starts.
        progress: Whether to show a progress bar.

    Returns:
        The best setting, as keyword arguments for the function that builds the targets, and the
        table from `sweep` with a row for each setting that was tried.

    Raises:
        ChaosError: If an argument is invalid, no setting can be built, or none holds 99.9% of the
            starts with kicks within `peak`.
    """
    limit = as_positive("peak", peak)
    grid = as_axes("grid", grid) or (_SYMBOLS_GRID if series is None else _SERIES_GRID)
    states = trajectory(system, discard=100) if series is None and regressor else series

    targets: Callable[..., TargetSet]
    if series is None:
        targets = functools.partial(targets_from_symbols, system, goal)
    else:
        targets = functools.partial(targets_from_series, series, goal)

    def controller(**setting: int) -> Controller:
        teacher = Nearest(targets(**setting))
        return teacher if regressor is None else learn(teacher, states, regressor)

    # A separate random stream, so that these starts differ from those of a recording that was made
    # with the same key.
    key = jax.random.fold_in(as_key(key), 1)
    table = sweep(
        system, controller, starts, design=grid, progress=progress, steps=steps, tol=tol, key=key
    )
    if "held" not in table:
        raise ChaosError(f"No setting could be built. {table['error'][0]}")
    holding = table[table["held"] >= 0.999]
    allowed = holding[holding["peak_max"] <= limit]
    if allowed.empty:
        least = (
            f"The least peak is {holding['peak_max'].min():.3g}" if len(holding) else "None holds"
        )
        raise ChaosError(
            f"No setting holds 99.9% of starts with kicks up to {limit:g}. {least}: raise `peak`, "
            "record more, widen the `grid`, or use cx.design, which keeps to any bound."
        )
    best = allowed["capture_mean"].idxmin()
    return {name: int(table[name][best]) for name in grid}, table
