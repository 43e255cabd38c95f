"""What `learn` asks of a regressor."""

import abc
from collections.abc import Callable

import numpy as np
from jax import Array

# From states (n, d) to controls (n, m).
Teacher = Callable[[np.ndarray], np.ndarray]
# A fitted model: an Equinox module from one state (d,) to (m,), in JAX.
Model = Callable[[Array], Array]


class Regressor(abc.ABC):
    """The settings of a fit. Subclass it to give `learn` a regressor of your own."""

    @abc.abstractmethod
    def fit(self, teacher: Teacher, states: np.ndarray, key: Array) -> Model:
        """A model of `teacher` that is good around `states`, which are `(n, d)`."""


def scale_of(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 for a constant column."""
    return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
