"""The summary of a batch, kept as sums so that several batches can be combined."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int

if TYPE_CHECKING:
    from .result import Result

_Z = 1.959964  # The normal quantile of a 95% interval.
# How many quantiles of the peaks are kept when batches are combined. With so many, the rank of the
# median is right to 0.01% of the starts.
_KEPT = 2**14
_QUANTILES = {"capture_median": 0.5, "capture_90": 0.9, "capture_99": 0.99}


class Totals(NamedTuple):
    """The sums from which a summary is computed.

    Attributes:
        captures: Item t is the number of starts that were captured at step t.
        sums: The other counts and measures, each summed over the starts.
        peak: The largest control of any start.
        peaks: Each start's largest control or, once batches are combined, quantiles of those.
        weights: How many starts each of those quantiles stands for.
    """

    captures: Int[np.ndarray, " steps"]
    sums: dict[str, float]
    peak: float
    peaks: Float[np.ndarray, " n"]
    weights: Float[np.ndarray, " n"] | None = None

    @staticmethod
    def of(result: "Result", part: slice = slice(None)) -> "Totals":
        """The totals of a `Result`'s starts, or of a slice of them."""

        def field(name: str) -> np.ndarray:
            return np.asarray(getattr(result, name)).ravel()[part]

        times, peaks = field("capture_time"), field("peak")
        captured = ~np.isnan(times)
        flags = ("held", "escaped", "inaccurate")
        sums: dict[str, float] = {name: int(np.count_nonzero(field(name))) for name in flags}
        means = ["effort", "holding"] + ["capture_duration"] * (result.capture_duration is not None)
        sums |= {name: field(name).sum(where=captured, dtype=float).item() for name in means}
        sums["starts"] = len(times)
        return Totals(np.bincount(times[captured].astype(int)), sums, peaks.max().item(), peaks)

    def plus(self, other: "Totals") -> "Totals":
        """The totals of both."""
        longer, shorter = sorted([self.captures, other.captures], key=len, reverse=True)
        captures = longer + np.pad(shorter, (0, len(longer) - len(shorter)))
        sums = {name: total + other.sums[name] for name, total in self.sums.items()}
        pairs = zip(self._thinned(), other._thinned(), strict=True)
        return Totals(captures, sums, max(self.peak, other.peak), *map(np.concatenate, pairs))

    def _thinned(self) -> tuple[np.ndarray, np.ndarray]:
        """At most `_KEPT` evenly spaced quantiles of the peaks, and their weights."""
        count = int(min(_KEPT, self.sums["starts"]))
        quantiles = self._quantiles((np.arange(count) + 0.5) / count)
        return quantiles, np.full(count, self.sums["starts"] / count)

    def _quantiles(self, shares: float | Float[np.ndarray, " quantiles"]) -> np.ndarray:
        if self.weights is None:
            return np.sort(self.peaks)[np.asarray(shares * len(self.peaks)).astype(int)]
        return np.quantile(self.peaks, shares, weights=self.weights, method="inverted_cdf")

    def summary(self) -> dict[str, float]:
        sums, steps = self.sums, np.arange(len(self.captures))
        count, captured = sums["starts"], int(self.captures.sum()) or np.nan
        share = sums["held"] / count
        # Wilson's score interval for the share of starts that are held.
        centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
        spread = (
            _Z
            * (share * (1 - share) / count + (_Z / (2 * count)) ** 2) ** 0.5
            / (1 + _Z**2 / count)
        )
        # The 1e-9 keeps rounding in `q * count` from moving a quantile to the next step.
        places = np.searchsorted(
            self.captures.cumsum(), [q * count - 1e-9 for q in _QUANTILES.values()]
        )
        mean = float(steps @ self.captures) / captured
        variance = float((steps - mean) ** 2 @ self.captures) / (captured - 1 or np.nan)
        error = _Z * (variance / captured) ** 0.5
        figures = {
            "starts": count,
            "held": share,
            "held_low": min(max(centre - spread, 0.0), share),
            "held_high": max(min(centre + spread, 1.0), share),
            **{
                n: float(p) if p < len(steps) else np.inf
                for n, p in zip(_QUANTILES, places, strict=True)
            },
            "capture_mean": mean,
            "capture_mean_low": mean - error,
            "capture_mean_high": mean + error,
            "effort_mean": sums["effort"] / captured,
            "holding_mean": sums["holding"] / captured,
            "peak_median": float(
                np.median(self.peaks) if self.weights is None else self._quantiles(0.5)
            ),
            "peak_max": self.peak,
            "escaped": int(sums["escaped"]),
            "inaccurate": int(sums["inaccurate"]),
        }
        if "capture_duration" in sums:
            figures["capture_duration_mean"] = sums["capture_duration"] / captured
        return figures
