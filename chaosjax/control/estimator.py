"""Estimate the state from measurements, for a controller that needs all of it."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, PyTree

from ..core.checks import ChaosError, require_type
from ..core.records import record
from ..core.types import Control, Flag, State
from ..goals.goal import Goal
from ..rollout.controller import Controller, Wrapper, as_controller
from ..rollout.live import live


class Estimator(eqx.Module):
    """Keeps up an estimate of the state, from the measurements and the controls so far.

    To write one, subclass this and define `init` and `update` in JAX, for one trajectory.
    """

    @abc.abstractmethod
    def init(self, measurement: Float[Array, " k"]) -> PyTree:
        """The memory to begin with.

        Args:
            measurement: The first one, which `update` is then given too.

        Returns:
            Any pytree of arrays.
        """

    @abc.abstractmethod
    def update(
        self, memory: PyTree, measurement: Float[Array, " k"], u: Control
    ) -> tuple[PyTree, State, Flag | bool]:
        """Take in one measurement.

        Args:
            memory: From `init`, or from the update before.
            measurement: The new one.
            u: The control that took effect since the measurement before. At first it is zero.

        Returns:
            The new memory, the estimate of the state, and whether that is good enough to act on.
        """

    def judged_by(self, goal: Goal) -> Goal:
        """What a run is measured against: the goal itself, unless the plant has other states."""
        return goal


class _Memory(NamedTuple):
    estimator: PyTree
    controller: PyTree
    u: Control


@record("estimated", "inner estimator")
class Estimated(Wrapper):
    """A controller that sees an estimator's state, and so itself takes only measurements.

    Its u is zero until the estimate is good enough to act on.

    Args:
        inner: A controller for the whole state.
        estimator: An `Estimator` of that state.
    """

    estimator: Estimator

    def __init__(self, inner: Controller, estimator: Estimator) -> None:
        require_type("estimator", estimator, Estimator, "an instance of a cx.Estimator")
        self.inner, self.estimator = as_controller(inner, "inner"), estimator

    @property  # type: ignore[misc]
    def goal(self) -> Goal:  # type: ignore[override]
        return self.estimator.judged_by(self.inner.goal)

    def init(self, observation: Array) -> _Memory:
        measurement = jnp.atleast_1d(jnp.asarray(observation))
        memory = self.estimator.init(measurement)
        rest = jnp.zeros(self.actuator.size(self.inner.goal.dimension))
        return _Memory(memory, self.inner.init(self._update(memory, measurement, rest)[1]), rest)

    @live
    def step(self, memory: _Memory, observation: Array) -> tuple[_Memory, Control]:
        known, state, ready = self._update(memory.estimator, observation, memory.u)
        remembered, u = self.inner.step(memory.controller, state)
        u = jnp.where(ready, u, 0).astype(memory.u.dtype).reshape(memory.u.shape)
        return _Memory(known, remembered, u), u

    def _update(
        self, memory: PyTree, measurement: Array, u: Control
    ) -> tuple[PyTree, State, Flag | bool]:
        result, size = self.estimator.update(memory, measurement, u), self.inner.goal.dimension
        if len(result) != 3 or jnp.shape(result[1]) != (size,):
            raise ChaosError(
                f"`{type(self.estimator).__name__}.update` must return (memory, state, ready), "
                f"with a state of shape ({size},). From a measurement of shape {measurement.shape} "
                f"it gave the shapes {jax.tree.map(jnp.shape, result)}. If that is no measurement, "
                "pass `observe` to cx.simulate."
            )
        return result

    def applied(self, memory: _Memory, u: Control) -> _Memory:
        return _Memory(memory.estimator, self.inner.applied(memory.controller, u), u)

    def __repr__(self) -> str:
        return f"Estimated({self.inner!r}, {self.estimator!r})"
