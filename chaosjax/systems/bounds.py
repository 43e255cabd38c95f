"""The set of controls that an actuator can give: a box about zero, or an ellipsoid."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from ..core import lanes
from ..core.checks import (
    ChaosError,
    as_level,
    as_numbers,
    brief,
    is_traced,
    per_component,
    require_choice,
)
from ..core.types import ArrayLike, Box, Control, Controls, Flag, Numbers


class Bounds(eqx.Module):
    """`low <= u <= high` in each component or, if `rounded`, `|u / high| <= 1` in Euclid's norm.

    Attributes:
        high: `None` if there is no bound.
        low: `None` if it is `-high`.
    """

    high: Numbers | None
    low: Numbers | None
    rounded: bool = eqx.field(static=True)

    def __init__(
        self,
        bound: ArrayLike | None = None,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        norm: float = np.inf,
    ) -> None:
        require_choice("norm", norm, (2, np.inf), "2 or np.inf")
        if (
            bound is not None
            and not is_traced(bound)
            and np.any(as_numbers("bound", bound, finite=False) < 0)
        ):
            raise ChaosError(
                f"`bound` must be zero or positive, but is {brief(bound)}. For the two ends of a "
                "range, pass `low` and `high`."
            )
        self.high = None if bound is None else as_level("bound", bound, zero=True, finite=False)
        self.low, self.rounded = None, norm == 2
        if low is not None or high is not None:
            if bound is not None:
                raise ChaosError("Give either `bound`, or `low` and `high`, but not both.")
            self.low, self.high = _as_edge("low", low, -1), _as_edge("high", high, 1)
            if len({self.low.size, self.high.size} - {1}) > 1:
                raise ChaosError(
                    f"`low` has {self.low.size} numbers and `high` {self.high.size}: give each as "
                    "one number, or one per control."
                )
            if not is_traced((self.low, self.high)) and np.all(self.low == -self.high):
                self.low = None
        if self.rounded and (self.high is None or self.low is not None):
            raise ChaosError("`norm=2` makes a `bound` round, so it needs one, and no `low`.")

    @property
    def is_even(self) -> bool:
        return self.low is None

    def clip(self, u: Control) -> Control:
        """The control within the bounds: clipped, or shortened if they are round."""
        if self.high is None:
            return u
        if not self.rounded:
            return lanes.clip(u, -self.high if self.low is None else self.low, self.high)
        u = jnp.where(self.high > 0, u, 0)
        square = jnp.sum((u / jnp.where(self.high > 0, self.high, 1)) ** 2)
        return u / jnp.sqrt(jnp.where(square < 1, 1, square))

    def allows(self, u: Control) -> Flag:
        return jnp.all(self.clip(u) == u)

    def edges(self, size: int) -> Box:
        """The least and the greatest value of each of `size` controls."""
        name = "bound" if self.low is None else "high"
        high = per_component(name, np.asarray(np.inf) if self.high is None else self.high, size)
        return -high if self.low is None else per_component("low", self.low, size), high

    def limits(self, size: int) -> Numbers:
        """The largest magnitude of each control, which is infinite if it has no bound."""
        low, high = self.edges(size)
        return high if self.low is None else (jnp if is_traced(self) else np).maximum(-low, high)

    def spanning(self, size: int, count: int) -> Controls:
        """About `count` controls that span finite bounds: zero, and then ever further out.

        One control's values are evenly spaced. Those of several lie on lines from the middle to the
        corners, since along some such line lies the control that moves any one unstable coordinate
        the furthest.
        """
        low, high = self.edges(size)
        pairs = count // 2
        lines = min(2 ** (size - 1), pairs)
        if lines == 2 ** (size - 1):
            signs = 1 - 2 * (np.arange(lines)[:, None] >> np.arange(size) & 1)
        else:
            signs = np.random.default_rng(0).choice([-1, 1], (lines, size))
        if self.rounded and size > 1:
            # The furthest point of an ellipsoid can lie in any direction, so the axes count too.
            signs = np.vstack([signs / size**0.5, np.eye(size)])[:pairs]
        numbers = np.arange(pairs)[::-1]
        lengths = 1 - numbers // len(signs) / -(-pairs // len(signs))
        half = signs[numbers % len(signs)] * lengths[:, None]
        shares = np.stack([half, -half], axis=1).reshape(2 * pairs, size)
        if self.low is not None:
            shares = np.vstack([np.zeros(size), shares])
        controls = np.clip((high + low) / 2 + (high - low) / 2 * shares, low, high)
        return np.vstack([np.zeros(size), controls[controls.any(axis=1) | self.is_even]])

    def is_extreme(self, controls: Controls) -> Bool[np.ndarray, " n"]:
        """Which controls lie at a corner of the box, or on the ellipsoid."""
        low, high = self.edges(controls.shape[1])
        shares = np.abs(2 * controls - high - low) / np.where(high > low, high - low, 1)
        if self.rounded:
            return np.isclose(np.linalg.norm(shares, axis=1), 1)
        return np.all(np.isclose(shares, 1) | (high == low), axis=1)

    def drawn(self, size: int, count: int, rng: np.random.Generator) -> Controls:
        """Random controls, spread evenly within finite bounds."""
        low, high = self.edges(size)
        if not self.rounded:
            return rng.uniform(low, high, (count, size))
        # All but two coordinates of a point on a sphere are evenly spread over a ball.
        sphere = rng.normal(size=(count, size + 2))
        return high * sphere[:, :size] / np.linalg.norm(sphere, axis=1, keepdims=True)

    def as_arguments(self) -> list[str]:
        """For an actuator's repr."""
        if self.low is not None:
            return [f"low={brief(self.low)}", f"high={brief(self.high)}"]
        return [brief(self.high)] * (self.high is not None) + ["norm=2"] * self.rounded


def _as_edge(name: str, edge: ArrayLike | None, sign: int) -> Numbers:
    edge = as_numbers(name, sign * np.inf if edge is None else edge, finite=False)
    if edge.ndim > 1 or (not is_traced(edge) and np.any(sign * edge < 0)):
        raise ChaosError(
            f"`{name}` must be zero or {'positive' if sign > 0 else 'negative'}, as one number or "
            f"one per control, but is {brief(edge)}. A control is a change from the free system, "
            "so the bounds must include zero."
        )
    return edge
