"""Recognise delay coordinates, whose components no actuator can move one by one."""

import collections
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..core.checks import ChaosError

# How many consecutive values must match to suggest a lag. So many do not match by chance, even in
# coarsely quantised data.
_COMPARED = 24
# Values from recent results of `cx.embed` with a delay of one sample. Nothing else tells them from
# the true state of a map such as x' = 1 - a x² + b y, y' = x.
_EMBEDDED: collections.deque[np.ndarray] = collections.deque(maxlen=256)


def refuse_kicks(delayed: bool) -> None:
    if delayed:
        raise ChaosError(
            "These are delayed coordinates: each column repeats its neighbour, some samples "
            "apart. They cannot be kicked one by one. Record while a knob is jiggled, and use "
            "cx.fit_model with a cx.Knob. If the columns really are separate components of the "
            "state, pass `delayed=False` with the recording."
        )


def is_delayed(recordings: Sequence[np.ndarray]) -> bool:
    """Whether `(steps, d)` recordings hold one signal, in columns that lag each other."""
    longest = max(recordings, key=len)
    lag = _lag(longest)
    return lag > 1 or (lag == 1 and any(np.isin(x, longest[:, 0]).any() for x in _EMBEDDED))


def note_embedded(signal: np.ndarray) -> None:
    """Remember some values of a signal, to recognise any copy or part of its delay coordinates."""
    # At most 2^14 values of each signal are kept, which bounds the memory at 128 kB a signal.
    _EMBEDDED.append(signal[:: 1 + len(signal) // 2**14].copy())


def _lag(series: np.ndarray) -> int:
    """The samples by which each column lags its neighbour on one side, or zero if it does not."""
    count = min(_COMPARED, len(series) // 2)
    if series.shape[1] < 2 or count < 4 or not np.ptp(series[:, 0]):
        return 0
    for columns in (series, series[:, ::-1]):
        windows = sliding_window_view(columns[:, 1], count)[1 : len(series) // 2]
        candidates = np.flatnonzero(windows[:, 0] == columns[0, 0])
        # Only the first few candidates are tested in full, since a periodic signal has many.
        for lag in 1 + candidates[(windows[candidates] == columns[:count, 0]).all(axis=1)][:8]:
            # Stretches that were joined end to end break the pattern in a few rows.
            if np.mean(columns[lag:, 1:] == columns[:-lag, :-1]) > 0.9:
                return int(lag)
    return 0
