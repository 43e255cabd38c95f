"""A lookup grid: the cheapest controller there is."""

import dataclasses
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import lanes
from ..core.checks import ChaosError, as_count, as_counts
from ..core.memory import require_memory
from ..core.records import record
from ..core.types import Numbers
from .cells import Cells
from .regressor import Regressor, Teacher, scale_of

# Under a million cells in all, so that a table fits the cache and is filled within a second.
_DEFAULT_CELLS = {1: 16384, 2: 512, 3: 96}
# The share of the states' range that is added on each side, for those that noise carries beyond.
_MARGIN = 0.05


@record("grid", "low density shape")
class Grid(eqx.Module):
    """A box of equal cells. A state outside it belongs to the nearest cell on its edge."""

    low: Numbers
    density: Numbers  # Cells per unit length.
    shape: tuple[int, ...] = eqx.field(static=True)

    @staticmethod
    def around(states: np.ndarray, shape: tuple[int, ...]) -> "Grid":
        span = np.maximum(np.ptp(states, axis=0), scale_of(states))
        low = states.min(axis=0) - _MARGIN * span
        return Grid(low, np.array(shape) / ((1 + 2 * _MARGIN) * span), shape)

    def centres(self) -> np.ndarray:
        return (
            self.low + (np.indices(self.shape).reshape(len(self.shape), -1).T + 0.5) / self.density
        )

    def __call__(self, state: Array) -> Array:
        """The row-major number of the state's cell."""
        cell = jnp.int32(0)
        for place, size in zip((state - self.low) * self.density, self.shape, strict=True):
            # Written so that a NaN goes to cell 0, and never out of the array.
            place = jnp.where(place > 0, jnp.where(place < size - 1, place, size - 1), 0)
            cell = cell * size + place.astype(np.int32)
        return cell


@record("lookup", "partition values")
class Lookup(eqx.Module):
    """One value for each cell of a grid or of a tree."""

    partition: Grid | Cells
    values: Numbers

    def __call__(self, state: Array) -> Array:
        return lanes.take(self.values, lanes.stored(self.partition(state)))

    def __repr__(self) -> str:
        shape = self.partition.shape if isinstance(self.partition, Grid) else [len(self.partition)]
        return f"table of {' × '.join(map(str, shape))} cells"


@dataclasses.dataclass(frozen=True)
class Table(Regressor):
    """The teacher's u at the centre of each cell of a grid, for up to three dimensions.

    The grid covers the states with a margin of 5%. It has no gradient.

    Args:
        cells: Cells along each axis: one number, or one per axis. The default is 16,384 in one
            dimension, 512 in two and 96 in three.
    """

    cells: int | tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.cells is not None:
            as_counts("cells", self.cells, most=2**24)

    def fit(self, teacher: Teacher, states: np.ndarray, key: Array) -> Lookup:
        dimension = states.shape[1]
        if dimension not in _DEFAULT_CELLS:
            raise ChaosError(
                f"A `Table` takes up to 3 dimensions, but the states have {dimension}: "
                "use cx.Forest() or cx.GP()."
            )
        cells = as_counts("cells", _DEFAULT_CELLS[dimension] if self.cells is None else self.cells)
        if len(cells) not in (1, dimension):
            raise ChaosError(f"`cells` must be one number or {dimension}, but is {self.cells}.")
        shape = tuple(cells) * (dimension // len(cells))
        total = math.prod(shape)
        require_memory(f"A table of {total:,} cells", 40.0 * dimension * total, "use fewer `cells`")
        as_count("cells, in all", total)
        grid = Grid.around(states, shape)
        return Lookup(grid, jax.device_put(teacher(grid.centres())))
