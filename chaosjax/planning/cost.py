"""What a planner minimises."""

import abc

import equinox as eqx
import jax.numpy as jnp

from ..core.types import Control, Numbers, Scalar, State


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
