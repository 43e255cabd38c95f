"""A state from one measured signal: delay coordinates, or the heights of its peaks."""

from typing import Any, NamedTuple

import numpy as np
import scipy.special
from scipy.spatial import KDTree

from ..core.checks import ChaosError, as_count, as_positive, as_recordings
from ..core.types import ArrayLike
from ..regression import local
from ..regression.regressor import scale_of
from ..systems.delays import note_embedded

_MOST_DIMENSION = 6
# Powers of a signal whose tops may be parabolas. Zero is the logarithm, for a Gaussian pulse.
_POWERS = (1.0, 0.5, 0.0, -0.25, -0.5, -1.0)
_MOST_SAMPLES, _PROBES = 20_000, 500


class Embedding(NamedTuple):
    dimension: int
    delay: int


def embed(signal: ArrayLike, dimension: int | None = None, delay: int | None = None) -> Any:
    """The states `(x[t], x[t - delay], ...)`: `(steps, dimension)`, or a list for a list.

    What is left out is suggested. Delayed coordinates cannot be kicked one by one, so `design` and
    `Nearest` refuse the result; `cx.fit_model` is the way to a controller.

    Example:
        >>> cx.embed([1, 2, 3, 4], dimension=2, delay=1).tolist()
        [[2.0, 1.0], [3.0, 2.0], [4.0, 3.0]]
    """
    parts = as_signals(signal)
    delay = _delay(parts) if delay is None else as_count("delay", delay)
    dimension = (
        _dimension(parts, delay)
        if dimension is None
        else as_count("dimension", dimension, most=1000)
    )
    states = [lagged(part, dimension, delay) for part in parts]
    states = [part for part in states if len(part)]
    if not states:
        raise ChaosError(f"`signal` is too short for {dimension} values, {delay} samples apart.")
    if delay == 1 and dimension > 1:
        note_embedded(np.concatenate([part[:, 0] for part in states]))
    return states if _is_list(signal, parts) else states[0]


def suggest_embedding(signal: ArrayLike) -> Embedding:
    """The dimension and the delay for `embed`.

    The delay is the first at which the autocorrelation is under 1/e. The dimension is the least
    whose local linear forecast of one delay is nearly as good as that of any up to six.
    """
    parts = as_signals(signal)
    delay = _delay(parts)
    return Embedding(_dimension(parts, delay), delay)


def peaks(signal: ArrayLike, prominence: float | None = None, *, places: bool = False) -> Any:
    """The heights of the signal's maxima, `(count, 1)`, or a list for a list: its return map.

    Each is the top of a parabola through the samples around it, which are the more the finer the
    sampling, so that noise averages out. Pulses only a few samples wide are fitted on the scale,
    from linear to reciprocal, that gives the thinnest return map.

    Args:
        signal: One signal, or a list of its unbroken stretches.
        prominence: How far a peak must stand above the dips beside it. The default is a tenth of
            the standard deviation, or more if the noise calls for it.
        places: Also return each peak's position, in samples.
    """
    from scipy.signal import find_peaks

    parts = as_signals(signal)
    if prominence is None:
        # Fourth differences leave little of a smooth signal, and multiply noise by √70.
        rough = np.concatenate([np.diff(part, 4) for part in parts] + [[0]])
        noise, spread = 1.4826 * np.median(np.abs(rough)) / 70**0.5, np.concatenate(parts).std()
        prominence = max(0.1 * spread, min(8 * noise, spread / 2), 1e-300)
    prominence, window = float(as_positive("prominence", prominence)), 100 * _delay(parts) + 1
    finds = [
        find_peaks(part, prominence=prominence, wlen=window, width=0, rel_height=0.05)
        for part in parts
    ]
    tops = [_apart(part, at, prominence) for part, (at, _) in zip(parts, finds, strict=True)]
    if not any(map(len, tops)):
        raise ChaosError(f"`signal` has no peak with a prominence of {prominence:.3g}.")
    reach = max(int(np.median(np.concatenate([about["widths"] for _, about in finds])) / 2), 1)
    floor = min(part.min() for part in parts) - 0.01 * max(np.ptp(part) for part in parts)

    def roughness(found: list) -> float:
        pairs = np.concatenate([lagged(heights[:, 0], 2) for heights, _ in found])
        return forecast_error(pairs[:, 1:], pairs[:, 0])

    shapes = [
        [_summits(part, at, reach, floor, power) for part, at in zip(parts, tops, strict=True)]
        for power in (_POWERS if reach == 1 else _POWERS[:1])
    ]
    errors = np.array([roughness(found) for found in shapes])
    found = shapes[np.argmin(errors) if errors.min() < 0.8 * errors[0] else 0]
    if not _is_list(signal, parts):
        return found[0] if places else found[0][0]
    heights = [height for height, _ in found if len(height) or places]
    return (heights, [place for _, place in found]) if places else heights


def oscillates(signal: Any) -> bool:
    """Whether a signal is a flow's, which tends to go on as it has just moved, and not a map's.

    Moves over several samples count too, since noise can drown those over one.
    """
    correlation = _autocorrelation(as_signals(signal))
    lags = np.arange(1, np.argmax(correlation < 0.8) + 1)
    near, far = correlation.take([lags, 2 * lags], mode="clip")
    return bool(np.any((near > 0.4) & (2 * near - 1 - far > 0.2 * (1 - near))))


def as_signals(signal: Any) -> list[np.ndarray]:
    parts = [part[:, 0] for part in as_recordings("signal", signal, 1)]
    if not np.ptp(np.concatenate(parts)):
        raise ChaosError("`signal` never changes.")
    return parts


def lagged(signal: np.ndarray, count: int, delay: int = 1) -> np.ndarray:
    """Rows of `count` values, the latest first."""
    rows = np.arange((count - 1) * delay, len(signal))
    return signal[rows[:, None] - delay * np.arange(count)]


def forecast_error(
    inputs: np.ndarray, outputs: np.ndarray, degree: int = 1, weights: Any = 1.0
) -> float:
    """The typical miss of a local fit at a held-out sample, or infinity with too few samples."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(inputs))[:_MOST_SAMPLES]
    count = 5 * len(local.monomials(np.zeros(inputs.shape[1]), degree))
    if len(rows) < 4 * count:
        return np.inf
    x, unit = inputs[rows] * (weights / scale_of(inputs[rows])), outputs.std()
    fits = local.fit(KDTree(x), outputs[rows, None] / unit, x[:_PROBES], degree, count)
    # A high quantile, since ties in quantised data make many misses exactly zero.
    return float(np.quantile(np.abs(fits.held_out), 0.7) * unit)


def _is_list(signal: Any, parts: list) -> bool:
    return isinstance(signal, list | tuple) and len(signal) == len(parts)


def _autocorrelation(parts: list[np.ndarray]) -> np.ndarray:
    longest = max(parts, key=len)[: 10 * _MOST_SAMPLES]
    power = np.abs(np.fft.rfft(longest - longest.mean(), 2 * len(longest))) ** 2
    sums = np.fft.irfft(power)[: len(longest)]
    return sums / (sums[0] or 1)


def _delay(parts: list[np.ndarray]) -> int:
    return max(int(np.argmax(_autocorrelation(parts) < 1 / np.e)), 1)


def _dimension(parts: list[np.ndarray], delay: int) -> int:
    errors = []
    for dimension in range(1, _MOST_DIMENSION + 1):
        rows = np.concatenate(
            [lagged(part[: 10 * _MOST_SAMPLES], dimension + 1, delay) for part in parts]
        )
        if dimension == 1 or len(rows) >= 100 * 4 ** (dimension - 2):
            errors.append(forecast_error(rows[:, 1:], rows[:, 0]))
    if np.isinf(errors[0]):
        raise ChaosError("`signal` is too short to suggest a dimension: it needs about 50 samples.")
    floor = 1e-4 * np.concatenate(parts).std()
    return 1 + int(np.argmax(np.array(errors) <= max(1.6 * min(errors), floor)))


def _apart(signal: np.ndarray, tops: np.ndarray, prominence: float) -> np.ndarray:
    """Of two equal tops with no real dip between them, both count as prominent. Keep the first."""
    if len(tops) < 2:
        return tops
    dips = np.minimum.reduceat(signal, tops)[:-1]
    return tops[
        np.append(True, np.minimum(signal[tops[1:]], signal[tops[:-1]]) - dips >= prominence)
    ]


def _summits(
    signal: np.ndarray, tops: np.ndarray, reach: int, floor: float, power: float
) -> tuple[np.ndarray, np.ndarray]:
    """The heights and places of the vertices, of parabolas fitted to a power of the signal."""
    tops, offsets = (
        tops[(tops >= reach) & (tops < len(signal) - reach)],
        np.arange(-reach, reach + 1),
    )
    above = signal[tops + offsets[:, None]] - floor
    a, b, c = np.linalg.pinv(np.vander(offsets, 3)) @ scipy.special.boxcox(
        above / above[reach], power
    )
    # A flat or hollow top, as where the instrument saturates, has no vertex to move to.
    shifts = np.clip(np.where(a < 0, -b / (2 * np.minimum(a, -1e-300)), 0), -reach, reach)
    rise = scipy.special.inv_boxcox(np.minimum((a * shifts + b) * shifts + c, 0.5), power)
    return (floor + above[reach] * rise)[:, None], tops + shifts
