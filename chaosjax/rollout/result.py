"""What `simulate` returns."""

import dataclasses
from typing import TYPE_CHECKING

import equinox as eqx
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from ..core.checks import is_traced
from ..systems.space import Space
from .totals import Totals

if TYPE_CHECKING:
    import pandas as pd


class Result(eqx.Module):
    """The measures of each start. Print it for a summary.

    Attributes:
        capture_time: Steps from the switch-on to the first state of the first run of `dwell`
            states on the goal. NaN if there is none.
        held: Whether the last `dwell` states are on the goal.
        losses: How often the state left the goal after its first capture.
        effort: The sum of squared u until the capture (times the duration, for a force), or over
            the whole run if there is none.
        holding: The RMS of u's components from the capture on. NaN if there is none.
        peak: The largest component of u.
        escaped: Whether a component went non-finite, or beyond 1e8 times the largest of 1, its
            start, its goal and its `tol`.
        inaccurate: Whether a flow's integration missed its tolerance.
        final: The last state. States are NaN from an escape on.
        capture_duration: `capture_time` in physical time, for flows and sections.
        states: With `record=True`, `(n, steps + 1, d)`: the start, then the state after each step.
        controls: With `record=True`, `(n, steps, m)`: the u that took effect at each step.
            It counts as zero from the step of an escape on.
        switch_on: The step at which control began.
        space: Says which components of `states` and `final` are angles.
    """

    capture_time: Float[Array, " n"]
    held: Bool[Array, " n"]
    losses: Int[Array, " n"]
    effort: Float[Array, " n"]
    holding: Float[Array, " n"]
    peak: Float[Array, " n"]
    escaped: Bool[Array, " n"]
    inaccurate: Bool[Array, " n"]
    final: Float[Array, "n d"]
    capture_duration: Float[Array, " n"] | None = None
    states: Float[Array, "n steps+1 d"] | None = None
    controls: Float[Array, "n steps m"] | None = None
    switch_on: int = eqx.field(static=True, default=0)
    space: Space = eqx.field(default_factory=Space)

    @classmethod
    def of(cls, arrays: dict[str, Array]) -> "Result":
        return cls(**arrays)  # type: ignore[arg-type]

    def summary(self) -> dict[str, float]:
        """The figures that printing shows.

        Returns:
            A dict of numbers. `held_low` and `held_high` are Wilson's 95% interval. The quantiles
            of the capture time are over all starts, with a failure as infinity. Means are over
            those captured, and `capture_mean_low` and `capture_mean_high` are the 95% interval of
            the mean time.
        """
        return Totals.of(self).summary()

    def to_frame(self) -> "pd.DataFrame":
        """The measures as a table.

        Returns:
            One row a start. The last state is in `final_0`, `final_1` and so on.
        """
        import pandas as pd

        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        shape = self.held.shape
        columns = {n: np.ravel(v) for n, v in fields.items() if getattr(v, "shape", 0) == shape}
        final = np.asarray(self.final).reshape(self.held.size, -1)
        return pd.DataFrame(columns | {f"final_{i}": column for i, column in enumerate(final.T)})

    def __repr__(self) -> str:
        if is_traced(self):
            return "Result(traced)"
        s = self.summary()
        median, most, nearly_all = (
            "never" if np.isinf(s[name]) else f"{s[name]:,.0f}"
            for name in ("capture_median", "capture_90", "capture_99")
        )
        lines = {
            "held": f"{percent(s['held'])} of {s['starts']:,} starts "
            f"(95% interval {percent(s['held_low'])} to {percent(s['held_high'])})",
            "capture": f"median {median}, 90% {most}, 99% {nearly_all}",
        }
        if not np.isnan(s["capture_mean"]):
            lines["capture"] += f"; mean of those captured {s['capture_mean']:,.2f} steps"
            if self.capture_duration is not None:
                lines["capture"] += f" ({s['capture_duration_mean']:.4g} time units)"
            lines["effort"] = f"mean {s['effort_mean']:.3g}; holding {s['holding_mean']:.3g}"
        lines["peak"] = f"median {s['peak_median']:.3g}, largest {s['peak_max']:.3g}"
        lines["escaped"] = f"{s['escaped']:,}"
        if s["inaccurate"]:
            lines["inaccurate"] = f"{s['inaccurate']:,}"
        return "\n".join(f"{name:<8} {text}" for name, text in lines.items())


def percent(share: float) -> str:
    """Rounded, but never up to 100% or down to 0%."""
    return f"{share:.0%}" if share in (0, 1) else f"{min(max(share, 0.0001), 0.9999):.2%}"
