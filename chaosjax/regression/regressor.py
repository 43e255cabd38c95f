"""What `learn` asks of a regressor."""

import abc
from collections.abc import Callable

import numpy as np
from jax import Array

from ..core.types import Control, Controls, State, States

Teacher = Callable[[States], Controls]
# A fitted model: an Equinox module from one state (d,) to (m,), in JAX.
Model = Callable[[State], Control]


class Regressor(abc.ABC):
    """The settings of a fit. Subclass it to give `learn` a regressor of your own."""

    @abc.abstractmethod
    def fit(self, teacher: Teacher, states: np.ndarray, key: Array) -> Model:
        """Fit a model of the teacher.

        Args:
            teacher: Gives the `(n, m)` controls at any `(n, d)` states.
            states: `(n, d)`: where the model must be good.
            key: Seeds the fit.

        Returns:
            An Equinox module that maps one state to one control, in JAX.
        """


def scale_of(values: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 for a constant column."""
    return np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1.0)
