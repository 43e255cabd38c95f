"""What a planner minimises."""

import abc

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from ..core import batch
from ..core.checks import ChaosError, brief
from ..core.types import Control, Numbers, Scalar, State, States
from ..systems.actuators import Actuator


class Cost(eqx.Module):
    """The cost of one step on the way to the goal.

    To write one, subclass this and define `__call__` in JAX.
    """

    @abc.abstractmethod
    def __call__(self, state: State, u: Control) -> Scalar | float:
        """The cost of applying `u` at `state`.

        Args:
            state: One state.
            u: One control.

        Returns:
            A positive number. An ordinary step should cost about 1.
        """


class Time(Cost):
    """Every step costs 1, so the least cost is the quickest capture."""

    def __call__(self, state: State, u: Control) -> float:
        return 1.0


class TimeAndEffort(Cost):
    """`1 + weight |u|²`."""

    weight: Numbers

    def __call__(self, state: State, u: Control) -> Scalar:
        return 1 + self.weight * jnp.sum(u * u)


def require_usable(cost: Cost, states: States, actuator: Actuator) -> None:
    """Raise unless a cost of the user's gives one positive number, at some states and controls."""
    if type(cost) in (Time, TimeAndEffort):
        return
    states = states[: batch.COSTLY]
    controls = actuator.spanning(states.shape[1], 9)
    items = states, np.resize(controls, (len(states), controls.shape[1]))
    try:
        values = batch.over_batch(_value, (cost,), items, batch.COSTLY, states.shape[1])
    except TypeError as error:
        raise ChaosError(
            "`cost(state, u)` failed. Check that it uses jax.numpy, and no Python `if` on values. "
            f"It raised {type(error).__name__}: {str(error).partition(chr(10))[0]}"
        ) from error
    if values.ndim != 1 or not np.all((values > 0) & np.isfinite(values)):
        worst = values[0] if values.ndim != 1 else np.min(values)
        raise ChaosError(f"`cost(state, u)` must be one positive number, but gave {brief(worst)}.")


def _value(cost: Cost, state: State, u: Control) -> Scalar:
    return jnp.asarray(cost(state, u), float)
