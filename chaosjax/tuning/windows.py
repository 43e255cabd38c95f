"""Gradients from short windows of the closed loop, over a pool of trajectories that go on."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import PyTree
from numpy.random import Generator

from ..core import batch, lanes
from ..rollout.free import coast
from ..rollout.loop import Loop
from ..systems.system import System
from .parameters import Parameters

# A window ends when a small difference has grown by e to this power.
_GROWTH = 3.0
# The most steps in a window, for a system that is barely chaotic.
_LONGEST = 2000
# The trajectories behind one gradient, and those in a chunk: one chunk for each of two cores.
_POOL, _LANES = 128, 64


class Run(NamedTuple):
    """One trajectory of the pool: its state, memory, count of steps, and its own parameters."""

    state: Array
    memory: PyTree
    age: Array
    shifts: dict[str, Array]


class Trainer(eqx.Module):
    """What the trajectories share. `loop.steps` is the window."""

    loop: Loop
    parameters: Parameters
    loss: Callable[[Array, Array], Array]

    def gradient(self, changes: list, run: Run, number: Array) -> tuple[list, Run, Array]:
        """The gradient of the window's mean loss, the run after it, and whether it is done."""

        def mean_loss(changes: list) -> tuple:
            controller = self.parameters.changed(self.loop.controller, changes)
            system = self.loop.system.shifted(run.shifts)
            loop = dataclasses.replace(self.loop, system=system, controller=controller)
            lane = loop.lane(run.state, number)

            def step(index: Array, carry: tuple) -> tuple:
                plant, memory, total = carry
                memory, plant, u, _ = loop.step(plant, memory, lane, run.age + index)
                return plant, memory, total + jnp.where(plant.escaped, 0, self.loss(plant.state, u))

            init = loop.begin(run.state), run.memory, jnp.zeros(())
            plant, memory, total = lanes.repeat(step, init, loop.steps)
            return total / loop.steps, (plant, memory)

        gradient, (plant, memory) = jax.grad(mean_loss, has_aux=True)(changes)
        goal, tol, _ = self.loop.criterion
        arrived = goal.contains(plant.state, tol)
        return (
            gradient,
            Run(plant.state, memory, run.age + self.loop.steps, run.shifts),
            plant.escaped | arrived,
        )

    def fresh(self, start: Array, shifts: dict, number: Array) -> Run:
        loop, zero = self.loop, jnp.int32(0)
        return Run(
            start, loop.remember(loop.begin(start), loop.lane(start, number), zero), zero, shifts
        )


class Descent:
    """Gradient descent on the parameters' `changes`, at `rate` times the optimiser's own pace."""

    def __init__(
        self,
        trainer: Trainer,
        optimizer: optax.GradientTransformation,
        starts: np.ndarray,
        steps: int,
        spread: dict,
        rng: Generator,
    ) -> None:
        self.trainer, self.rng = trainer, rng
        self.starts, self.steps, self.spread = starts, steps, spread
        self.changes = [
            np.zeros(np.shape(x)) for x in trainer.parameters.read(trainer.loop.controller)
        ]
        self.optimizer, self.state = optimizer, optimizer.init(self.changes)
        self.rate = 1.0
        self.pool = self._fresh()

    def update(self) -> None:
        """Run one more window. A trajectory that is captured, lost or old begins afresh."""
        shared = self.trainer, self.changes
        gradients, pool, finished = self._over_pool(Trainer.gradient, shared, _LANES, self.pool)
        updates, self.state = batch.run(
            self.optimizer.update, clipped_mean(gradients), self.state, self.changes
        )
        self.changes = [
            t + self.rate * np.asarray(c) for t, c in zip(self.changes, updates, strict=True)
        ]
        over = finished | (pool.age >= self.steps)
        self.pool = jax.tree.map(
            lambda new, old: np.where(over, new.T, old.T).T, self._fresh(), pool
        )

    def _fresh(self) -> Run:
        shifts = {name: self.rng.uniform(-w, w, _POOL) for name, w in self.spread.items()}
        starts = self.starts[self.rng.integers(len(self.starts), size=_POOL)]
        return self._over_pool(Trainer.fresh, (self.trainer,), _POOL, starts, shifts)

    def _over_pool(self, function: Callable, shared: tuple, lanes: int, *items: PyTree) -> PyTree:
        numbers = self.rng.integers(0, 2**32, _POOL, np.uint32)
        return batch.over_batch(function, shared, (*items, numbers), lanes, self.starts.shape[1])


def predictable_steps(system: System, starts: np.ndarray, most: int) -> int:
    """The steps in which the free system parts two close orbits by a factor of about 20."""
    starts, count = starts[: batch.FEW], np.int32(min(most, _LONGEST))
    size = 1e-9 * np.maximum(system.space.magnitudes(starts), 1e-9)
    nudges = size * np.random.default_rng(0).choice([-1, 1], starts.shape)
    steps = batch.over_batch(
        _parting, (system.precise(), size, count), (starts, nudges), batch.FEW, len(size)
    )
    return int(np.ceil(np.median(steps)))


def _parting(system: System, size: Array, count: Array, start: Array, nudge: Array) -> Array:
    def step(index: Array, carry: tuple) -> tuple:
        pair = jax.vmap(lambda state: coast(system, state, index, 1)[0])(carry[0])
        close = jnp.abs(system.space.difference(pair[0], pair[1]) / size).max() < np.exp(_GROWTH)
        return pair, carry[1] + (close & (carry[1] == index + 1))

    steps = lanes.repeat(step, (jnp.stack([start, start + nudge]), jnp.int32(1)), count)[1]
    return jnp.minimum(steps, count)


def clipped_mean(gradients: list[np.ndarray]) -> list[np.ndarray]:
    """The mean over trajectories, with none counting for more than 30 times the median.

    In chaos a few of them have gradients that would drown all the others.
    """
    norms = np.sqrt(sum(np.sum(g.reshape(len(g), -1) ** 2, axis=1) for g in gradients))
    sound = np.isfinite(norms) & (norms > 0)
    if not sound.any():
        return [np.zeros(g.shape[1:]) for g in gradients]
    weights = np.minimum(1 / norms[sound], 1 / (30 * np.median(norms[sound]))) / sound.sum()
    return [np.tensordot(weights, g[sound], 1) for g in gradients]
