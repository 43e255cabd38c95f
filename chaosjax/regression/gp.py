"""Gaussian process regression: tuned in GPJax, and kept as a weighted sum of kernels."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.spatial.distance import cdist

from ..core import lanes
from ..core.checks import as_count, as_rng
from ..core.memory import require_memory
from ..core.records import record
from ..core.types import Numbers
from .regressor import Regressor, Teacher, scale_of

# An exact fit's time grows as the cube of the states, and a step's in proportion to those kept.
EXACT_UP_TO = 2000
INDUCING = 1000


@record("kernel sum", "centres weights rates")
class KernelSum(eqx.Module):
    """`Σ w_i (1 + r_i) exp(-r_i)`, with `r_i = |rates * state - centres_i|`: a Matérn 3/2 mean."""

    centres: Numbers
    weights: Numbers
    rates: Numbers

    def __call__(self, state: Array) -> Array:
        scaled = state * self.rates
        # The tiny term keeps the derivative finite on a centre.
        tiny = jnp.finfo(scaled.dtype).tiny ** 0.5

        def add(index: Array, total: Array) -> Array:
            offset = scaled - lanes.take(self.centres, index)
            r = jnp.sqrt(jnp.sum(offset * offset) + tiny)
            return total + (1 + r) * jnp.exp(-r) * lanes.take(self.weights, index)

        return lanes.repeat(add, jnp.zeros(self.weights.shape[1], scaled.dtype), len(self.weights))

    def tunable(self, bound: Numbers | None) -> dict[str, Numbers | float | None]:
        """The weights, with a change that moves u by ten times its usual size if all the kernels
        that overlap take it. Most changes of neighbouring weights cancel.
        """
        r = cdist(self.centres, self.centres[:EXACT_UP_TO])
        kernels = (1 + r) * np.exp(-r)
        usual = np.sqrt(np.mean((kernels.T @ self.weights) ** 2, axis=0))
        usual = usual if bound is None else np.where(np.isfinite(bound), bound, usual)
        return {"weights": 10 * usual / (kernels.mean(axis=1, keepdims=True) * len(kernels))}

    def __repr__(self) -> str:
        return f"GP of {len(self.centres):,} points"


@dataclasses.dataclass(frozen=True)
class GP(Regressor):
    """The mean of a Gaussian process with a Matérn 3/2 kernel, shared by the components of u.

    It is smooth, and a step costs one kernel for each point that it keeps.

    Args:
        sparse: Whether to keep only `inducing` points (Titsias, 2009). By default it is exact up
            to 2,000 distinct states, and sparse above.
        inducing: How many points a sparse fit keeps.
        iterations: Steps of Adam on the marginal likelihood of up to 500 of the states.
    """

    sparse: bool | None = None
    inducing: int = INDUCING
    iterations: int = 60

    def __post_init__(self) -> None:
        as_count("inducing", self.inducing)
        as_count("iterations", self.iterations)

    def fit(self, teacher: Teacher, states: np.ndarray, key: Array) -> KernelSum:
        rng = as_rng(key)
        states = rng.permutation(np.unique(states, axis=0))
        sparse = len(states) > EXACT_UP_TO if self.sparse is None else self.sparse
        kept = min(self.inducing, len(states)) if sparse else len(states)
        require_memory(f"A GP of {kept:,} points", 48.0 * kept**2, "use GP(sparse=True) with fewer")

        controls = teacher(states)
        x_scale, y_scale = scale_of(states), scale_of(controls)
        x, y = states / x_scale, controls / y_scale
        # Imported late, since GPJax takes seconds to load and starts the JAX backend.
        from .gp_fit import posterior_mean

        weights, lengths = posterior_mean(x, y, kept if sparse else None, int(self.iterations))
        rates = 3**0.5 / lengths
        return KernelSum(x[:kept] * rates, weights * y_scale, rates / x_scale)
