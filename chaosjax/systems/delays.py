"""Tell delay coordinates, which no actuator can move one by one, from a system's own state."""

import collections
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.checks import ChaosError

# So many equal values in a row are no accident, even in coarsely quantised data.
_COMPARED = 24
# Values from recent simulations of maps such as x' = 1 - a x² + b y, y' = x. Their states look just
# like delay coordinates, and yet are the real thing.
_SIMULATED: collections.deque[np.ndarray] = collections.deque(maxlen=256)


def refuse_kicks(delayed: bool) -> None:
    if delayed:
        raise ChaosError(
            "These are delayed coordinates: each column repeats the one before it, some samples "
            "later. They cannot be kicked one by one. Record while a knob is jiggled, and use "
            "cx.fit_model with a cx.Knob. If the columns really are separate components of the "
            "state, pass `delayed=False` with the recording."
        )


def is_delayed(recordings: Sequence[np.ndarray]) -> bool:
    """Whether `(steps, d)` recordings hold one signal, in columns that lag each other."""
    longest = max(recordings, key=len)
    if not _lag(longest[:, ::-1]) > 1 and not _lag(longest):
        return False
    return not any(np.isin(values, longest[:, 0]).any() for values in _SIMULATED)


def note_simulated(series: np.ndarray) -> None:
    """Remember a record of the state of a system, `(..., steps, d)`, if it could be mistaken."""
    if _lag(series[(0,) * (series.ndim - 2)][: 4 * _COMPARED]):
        values = series[..., 0]
        _SIMULATED.append(np.array(values.flat[:: 1 + values.size // 2**14]))


def _lag(series: np.ndarray) -> int:
    """The samples by which each column lags the one before it, or zero if it does not."""
    count = min(_COMPARED, len(series) // 2)
    if series.shape[1] < 2 or count < 4 or not np.ptp(series[:, 0]):
        return 0
    windows = sliding_window_view(series[:, 1], count)[1 : len(series) // 2]
    candidates = np.flatnonzero(windows[:, 0] == series[0, 0])
    for lag in 1 + candidates[(windows[candidates] == series[:count, 0]).all(axis=1)][:8]:
        # Stretches that were joined end to end break the pattern in a few rows.
        if np.mean(series[lag:, 1:] == series[:-lag, :-1]) > 0.9:
            return int(lag)
    return 0
