"""The summary of a batch, kept as sums that batches can be added up in."""

from typing import Any, NamedTuple

import numpy as np

_Z = 1.959964  # The normal quantile of a 95% interval.
_QUANTILES = {"capture_median": 0.5, "capture_90": 0.9, "capture_99": 0.99}


class Totals(NamedTuple):
    """`captures[t]` counts the starts captured at step t, and `sums` has all else that adds up."""

    captures: np.ndarray
    sums: dict[str, float]
    peak: float

    @staticmethod
    def of(result: Any, part: Any = slice(None)) -> "Totals":
        """The totals of a `Result`'s starts, or of a slice of them."""

        def field(name: str) -> np.ndarray:
            return np.asarray(getattr(result, name)).ravel()[part]

        times, peaks = field("capture_time"), field("peak")
        captured, middle = ~np.isnan(times), [(len(peaks) - 1) // 2, len(peaks) // 2]
        flags = ("held", "escaped", "inaccurate")
        sums: dict[str, float] = {name: int(np.count_nonzero(field(name))) for name in flags}
        means = ["effort", "holding"] + ["capture_duration"] * (result.capture_duration is not None)
        sums |= {name: field(name).sum(where=captured, dtype=float).item() for name in means}
        median = np.partition(peaks, middle)[middle].sum(dtype=float).item() / 2
        sums |= {"starts": len(times), "peak_median": median * len(times)}
        return Totals(np.bincount(times[captured].astype(int)), sums, peaks.max().item())

    def plus(self, other: "Totals") -> "Totals":
        """The totals of both. The median peak becomes the mean of the two medians."""
        longer, shorter = sorted([self.captures, other.captures], key=len, reverse=True)
        captures = longer + np.pad(shorter, (0, len(longer) - len(shorter)))
        sums = {name: total + other.sums[name] for name, total in self.sums.items()}
        return Totals(captures, sums, max(self.peak, other.peak))

    def summary(self) -> dict[str, float]:
        sums, steps = self.sums, np.arange(len(self.captures))
        count, captured = sums["starts"], int(self.captures.sum()) or np.nan
        share = sums["held"] / count
        centre = (share + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
        spread = (
            _Z
            * (share * (1 - share) / count + (_Z / (2 * count)) ** 2) ** 0.5
            / (1 + _Z**2 / count)
        )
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
            "peak_median": sums["peak_median"] / count,
            "peak_max": self.peak,
            "escaped": int(sums["escaped"]),
            "inaccurate": int(sums["inaccurate"]),
        }
        if "capture_duration" in sums:
            figures["capture_duration_mean"] = sums["capture_duration"] / captured
        return figures
