"""What every goal offers: how far a state is from it."""

import abc
from typing import NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from ..core.checks import ChaosError
from ..core.types import Flag, Levels, State
from ..systems.space import Space
from ..systems.system import System


class Progress(NamedTuple):
    """Where a state is along a goal whose parts must be visited in turn.

    Attributes:
        in_turn: Whether the state is on the part that was due.
        near: Whether it is on any part.
        onward, anew: The phase that is due next, in each of those cases.
    """

    in_turn: Flag
    near: Flag
    onward: Array | None = None
    anew: Array | None = None


class Goal(eqx.Module):
    """A set of states to reach and to stay on.

    To write one, subclass this and define `dimension` and `offset`. It then works in `simulate`,
    `score`, `sweep`, `tune` and `design`. Arrays in its fields can change without compiling.
    """

    @property
    @abc.abstractmethod
    def dimension(self) -> int:
        """The length of the states, or of the measurements, that it judges."""

    @abc.abstractmethod
    def offset(self, state: State, tol: Levels) -> State:
        """How far one state is from the goal, in JAX.

        Args:
            state: `(d,)`.
            tol: A length for each component, by which to tell which part of the goal is nearest.

        Returns:
            The state minus the nearest state of the goal, `(d,)`. If the system has angles,
            subtract with `system.space.difference(state, nearest)`.
        """

    def contains(self, state: State, tol: Levels) -> Flag:
        """Whether each component is within `tol` of the goal."""
        offset = jnp.asarray(self.offset(state, tol))
        if offset.shape != state.shape:
            raise ChaosError(
                f"`{type(self).__name__}.offset` must have the shape of a state, {state.shape}, "
                f"but has {offset.shape}."
            )
        return jnp.all(jnp.abs(offset) <= tol)

    def first_phase(self, dtype: DTypeLike) -> Array | None:
        """The phase to begin `follow` with, or `None` if the goal has no order."""
        return None

    def follow(self, state: State, phase: Array | None, tol: Levels) -> Progress:
        """Judge the next state of a run, when `phase` is due."""
        near = self.contains(state, tol)
        return Progress(near, near)

    def bare(self) -> Self:
        """The goal without what only describes it, which would compile a rollout anew."""
        return self

    def in_space(self, space: Space) -> Self:
        """The same goal, among states of this space. A goal that knows angles takes its own."""
        return self

    def require_invariant(self, system: System, tol: Levels) -> None:
        """Raise if the system plainly cannot stay within about `tol` of the goal."""
