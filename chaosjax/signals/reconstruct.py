"""A state from one measured signal: delay coordinates, or the heights of its peaks."""

from typing import Literal, NamedTuple, TypeAlias, overload

import numpy as np
import scipy.special
from jaxtyping import Float
from scipy.spatial import KDTree

from ..core.checks import ChaosError, as_count, as_positive, as_recordings
from ..core.types import ArrayLike, States
from ..regression import local
from ..regression.regressor import scale_of
from ..systems.delays import note_embedded

# The largest dimension to suggest. The data that a local fit needs grow exponentially with it.
_MOST_DIMENSION = 6
# The powers of a signal to try fitting parabolas to. Zero stands for the logarithm, which makes a
# Gaussian pulse a parabola, and -1 does the same for a Lorentzian one.
_POWERS = (1.0, 0.5, 0.0, -0.25, -0.5, -1.0)
# A forecast's error is estimated from at most this many samples, at this many of them, so that the
# time it takes does not grow with the length of the recording.
_MOST_SAMPLES, _PROBES = 20_000, 500


Signal: TypeAlias = Float[np.ndarray, " samples"]
Heights: TypeAlias = Float[np.ndarray, "peaks 1"]
Places: TypeAlias = Float[np.ndarray, " peaks"]


class Embedding(NamedTuple):
    """The number of delay coordinates, and the delay between them in samples."""

    dimension: int
    delay: int


def embed(
    signal: ArrayLike, dimension: int | None = None, delay: int | None = None
) -> States | list[States]:
    """Build states `(x[t], x[t - delay], ...)` from one measured signal x.

    Delay coordinates cannot be kicked one by one, so `design` and `Nearest` refuse the result. Use
    `cx.fit_model` to get a controller.

    Args:
        signal: One signal, or a list of its unbroken stretches.
        dimension: The number of coordinates. By default it is chosen as in `suggest_embedding`.
        delay: The number of samples between two coordinates. By default it is chosen likewise.

    Returns:
        The states, of shape `(steps, dimension)`. A list of stretches gives a list of such arrays,
        without the stretches that are too short for one state.

    Raises:
        ChaosError: If the signal is constant, not finite or too short, or if `dimension` or `delay`
            is not a positive whole number.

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
    """Suggest the dimension and the delay for `embed`.

    The delay is the first at which the autocorrelation is under 1/e. The dimension is the least
    whose local linear forecast of one delay is nearly as good as that of any up to six.

    Args:
        signal: One signal, or a list of its unbroken stretches.

    Returns:
        The named tuple `(dimension, delay)`, with the delay in samples.

    Raises:
        ChaosError: If the signal is constant, not finite, or too short. It needs about 50 samples.
    """
    parts = as_signals(signal)
    delay = _delay(parts)
    return Embedding(_dimension(parts, delay), delay)


@overload
def peaks(
    signal: ArrayLike, prominence: float | None = None, *, places: Literal[False] = False
) -> Heights | list[Heights]: ...
@overload
def peaks(
    signal: ArrayLike, prominence: float | None = None, *, places: Literal[True]
) -> tuple[Heights, Places] | tuple[list[Heights], list[Places]]: ...
def peaks(
    signal: ArrayLike, prominence: float | None = None, *, places: bool = False
) -> Heights | list[Heights] | tuple[Heights, Places] | tuple[list[Heights], list[Places]]:
    """Find the heights of a signal's maxima, whose sequence forms its return map.

    Each height is the vertex of a parabola fitted to the samples around the maximum. With finer
    sampling more samples are used, so that noise averages out. Pulses only a few samples wide are
    fitted on the scale, from linear to reciprocal, that gives the thinnest return map.

    Args:
        signal: One signal, or a list of its unbroken stretches.
        prominence: How far a peak must stand above the dips beside it. The default is a tenth of
            the standard deviation, or more if the noise calls for it.
        places: Whether to return each peak's position too, in samples.

    Returns:
        The heights, of shape `(count, 1)`, or a list of such arrays for a list of stretches. With
        `places`, the pair of the heights and the positions.

    Raises:
        ChaosError: If the signal is constant or not finite, if `prominence` is not positive, or if
            no peak is that prominent.
    """
    from scipy.signal import find_peaks

    parts = as_signals(signal)
    if prominence is None:
        # Fourth differences leave little of a smooth signal, and multiply white noise by √70. For
        # normal noise, 1.4826 times the median absolute value is the standard deviation.
        rough = np.concatenate([np.diff(part, 4) for part in parts] + [[0]])
        noise, spread = 1.4826 * np.median(np.abs(rough)) / 70**0.5, np.concatenate(parts).std()
        # Noise alone seldom spans eight standard deviations. The cap keeps the peaks of a rough
        # signal, which would otherwise be taken for noise.
        prominence = max(0.1 * spread, min(8 * noise, spread / 2), 1e-300)
    prominence, window = float(as_positive("prominence", prominence)), 100 * _delay(parts) + 1
    finds = [
        find_peaks(part, prominence=prominence, wlen=window, width=0, rel_height=0.05)
        for part in parts
    ]
    tops = [_distinct(part, at, prominence) for part, (at, _) in zip(parts, finds, strict=True)]
    if not any(map(len, tops)):
        raise ChaosError(f"`signal` has no peak with a prominence of {prominence:.3g}.")
    half_width = max(int(np.median(np.concatenate([about["widths"] for _, about in finds])) / 2), 1)
    # A baseline just under the signal, since powers and logarithms need positive values.
    floor = min(part.min() for part in parts) - 0.01 * max(np.ptp(part) for part in parts)

    def roughness(found: list[tuple[Heights, Places]]) -> float:
        pairs = np.concatenate([lagged(heights[:, 0], 2) for heights, _ in found])
        return forecast_error(pairs[:, 1:], pairs[:, 0])

    shapes = [
        [
            _vertices(part, at, half_width, floor, power)
            for part, at in zip(parts, tops, strict=True)
        ]
        for power in (_POWERS if half_width == 1 else _POWERS[:1])
    ]
    errors = np.array([roughness(found) for found in shapes])
    # The linear scale is kept unless another is clearly better, by 20%.
    found = shapes[np.argmin(errors) if errors.min() < 0.8 * errors[0] else 0]
    if not _is_list(signal, parts):
        return found[0] if places else found[0][0]
    heights = [height for height, _ in found if len(height) or places]
    return (heights, [place for _, place in found]) if places else heights


def oscillates(signal: ArrayLike) -> bool:
    """Whether a signal is smooth like a flow's, and does not jump about like a map's.

    The test is that successive changes of the signal are positively correlated. Changes over
    several samples count too, since noise can drown those over one.
    """
    correlation = _autocorrelation(as_signals(signal))
    lags = np.arange(1, np.argmax(correlation < 0.8) + 1)
    near, far = correlation.take([lags, 2 * lags], mode="clip")
    # The last comparison says that two successive changes have a correlation above 0.1.
    return bool(np.any((near > 0.4) & (2 * near - 1 - far > 0.2 * (1 - near))))


def as_signals(signal: object) -> list[Signal]:
    parts = [part[:, 0] for part in as_recordings("signal", signal, 1)]
    if not np.ptp(np.concatenate(parts)):
        raise ChaosError("`signal` never changes.")
    return parts


def lagged(signal: Signal, count: int, delay: int = 1) -> np.ndarray:
    """Rows of `count` values, the latest first."""
    rows = np.arange((count - 1) * delay, len(signal))
    return signal[rows[:, None] - delay * np.arange(count)]


def forecast_error(
    inputs: np.ndarray,
    outputs: np.ndarray,
    degree: int = 1,
    weights: float | Float[np.ndarray, " d"] = 1.0,
) -> float:
    """The typical error of a local fit at a held-out sample, or infinity with too few samples."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(inputs))[:_MOST_SAMPLES]
    # Each local fit uses five neighbours for each of its coefficients.
    count = 5 * len(local.monomials(np.zeros(inputs.shape[1]), degree))
    if len(rows) < 4 * count:
        return np.inf
    x, unit = inputs[rows] * (weights / scale_of(inputs[rows])), outputs.std()
    fits = local.fit(KDTree(x), outputs[rows, None] / unit, x[:_PROBES], degree, count)
    # A quantile above the median, since ties in quantised data make many errors exactly zero.
    return float(np.quantile(np.abs(fits.held_out), 0.7) * unit)


def _is_list(signal: object, parts: list[Signal]) -> bool:
    return isinstance(signal, list | tuple) and len(signal) == len(parts)


def _autocorrelation(parts: list[Signal]) -> np.ndarray:
    longest = max(parts, key=len)[: 10 * _MOST_SAMPLES]
    power = np.abs(np.fft.rfft(longest - longest.mean(), 2 * len(longest))) ** 2
    sums = np.fft.irfft(power)[: len(longest)]
    return sums / (sums[0] or 1)


def _delay(parts: list[Signal]) -> int:
    return max(int(np.argmax(_autocorrelation(parts) < 1 / np.e)), 1)


def _dimension(parts: list[Signal], delay: int) -> int:
    errors = []
    for dimension in range(1, _MOST_DIMENSION + 1):
        rows = np.concatenate(
            [lagged(part[: 10 * _MOST_SAMPLES], dimension + 1, delay) for part in parts]
        )
        # Each further dimension needs several times the data for the neighbours to be as near.
        if dimension == 1 or len(rows) >= 100 * 4 ** (dimension - 2):
            errors.append(forecast_error(rows[:, 1:], rows[:, 0]))
    if np.isinf(errors[0]):
        raise ChaosError("`signal` is too short to suggest a dimension: it needs about 50 samples.")
    # An error within a factor of 1.6 of the best counts as equally good, and so does one that is
    # negligible beside the signal.
    floor = 1e-4 * np.concatenate(parts).std()
    return 1 + int(np.argmax(np.array(errors) <= max(1.6 * min(errors), floor)))


def _distinct(signal: Signal, tops: np.ndarray, prominence: float) -> np.ndarray:
    """Keep only the first of two equal maxima with no real dip between them.

    SciPy counts both as prominent.
    """
    if len(tops) < 2:
        return tops
    dips = np.minimum.reduceat(signal, tops)[:-1]
    return tops[
        np.append(True, np.minimum(signal[tops[1:]], signal[tops[:-1]]) - dips >= prominence)
    ]


def _vertices(
    signal: Signal, tops: np.ndarray, half_width: int, floor: float, power: float
) -> tuple[Heights, Places]:
    """The heights and places of the vertices of parabolas fitted to a power of the signal."""
    tops, offsets = (
        tops[(tops >= half_width) & (tops < len(signal) - half_width)],
        np.arange(-half_width, half_width + 1),
    )
    above = signal[tops + offsets[:, None]] - floor
    a, b, c = np.linalg.pinv(np.vander(offsets, 3)) @ scipy.special.boxcox(
        above / above[half_width], power
    )
    # A flat or hollow top, as where the instrument saturates, has no vertex to move to.
    shifts = np.clip(np.where(a < 0, -b / (2 * np.minimum(a, -1e-300)), 0), -half_width, half_width)
    rise = scipy.special.inv_boxcox(np.minimum((a * shifts + b) * shifts + c, 0.5), power)
    return (floor + above[half_width] * rise)[:, None], tops + shifts
