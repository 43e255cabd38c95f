"""Trials of one controller under many conditions, as lanes of one compiled rollout."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ..core.precision import cast
from ..rollout.free import as_starts, sample_attractor
from ..rollout.loop import Loop
from ..rollout.noise import Noise
from ..rollout.runs import roll_out
from ..rollout.simulate import NOISES
from ..rollout.totals import Totals
from ..systems.system import System

# The numbers in the states of one call, which bounds the memory.
_BLOCK = 2**21


class Starts(NamedTuple):
    """Given states, or a count of them to be drawn from the attractor, a block at a time."""

    system: System
    states: np.ndarray | None
    size: int
    key: Array

    @property
    def dimension(self) -> int:
        return (as_starts(self.system, None)[0] if self.states is None else self.states).shape[1]

    def block(self, first: int, count: int) -> np.ndarray:
        if self.states is not None:
            return self.states[first : first + count]
        key = jax.random.fold_in(self.key, first) if first else self.key
        return np.asarray(sample_attractor(self.system, min(count, self.size - first), key))


def run_trials(
    loop: Loop, starts: Starts, cells: list[dict], dtype: DTypeLike
) -> Iterator[list[dict[str, float]]]:
    """The summaries of the cells, in their order, a group at a time.

    Each cell maps the names of the trial's axes to numbers.
    """
    room = max(_BLOCK // starts.dimension, 1)
    group = max(room // starts.size, 1)
    for first in range(0, len(cells), group):
        chosen = cells[first : first + group]
        totals: list[Totals] = []
        for number in range(0, starts.size, room):
            block = _totals(loop, starts.block(number, room), number, chosen, dtype)
            totals = list(map(Totals.plus, totals, block)) if totals else block
        yield [each.summary() for each in totals]


def _totals(
    loop: Loop, states: np.ndarray, first: int, cells: list[dict], dtype: DTypeLike
) -> list[Totals]:
    count, numbers = len(states), np.arange(first, first + len(states), dtype=np.uint32)
    starts, numbers = np.tile(states, (len(cells), 1)), np.tile(numbers, len(cells))
    result = roll_out(loop, starts, numbers, dtype, varied, varied_values(cells, count))
    return [Totals.of(result, slice(i * count, (i + 1) * count)) for i in range(len(cells))]


def varied_values(cells: list[dict], count: int) -> dict[str, np.ndarray]:
    """Each axis's value for every trajectory, with `count` of them in a cell."""
    kinds = {name: np.uint32 if name == "seed" else float for name in cells[0]}
    return {n: np.repeat(np.array([c[n] for c in cells], k), count) for n, k in kinds.items()}


def varied(loop: Loop, values: dict[str, Array]) -> Loop:
    """The loop under one trajectory's values of the axes."""
    changes = dict(values)
    if "tol" in changes:
        tol = changes.pop("tol") + 0 * loop.criterion.tol
        loop = dataclasses.replace(loop, criterion=loop.criterion._replace(tol=tol))
    seed = changes.pop("seed", None)
    noises = [loop.sensor.noise, loop.process_noise]
    for stream, (name, noise) in enumerate(zip(NOISES, noises, strict=True)):
        level = changes.pop(name, None)
        if noise is None:
            continue
        if level is not None:
            noise = eqx.tree_at(lambda noise: noise.levels, noise, level + 0 * noise.levels)
        if seed is not None:
            keys = Noise(noise.levels, jax.random.key(seed), stream).keys
            noise = eqx.tree_at(lambda noise: noise.keys, noise, keys)
        noises[stream] = noise
    sensor = dataclasses.replace(loop.sensor, noise=noises[0])
    loop = dataclasses.replace(loop, sensor=sensor, process_noise=noises[1])
    if changes:
        dtype = loop.criterion.tol.dtype
        system = cast(loop.system.with_params({**loop.system.params, **changes}), dtype)
        loop = dataclasses.replace(loop, system=system)
    return loop
