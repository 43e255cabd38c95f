"""A partition of the state space into cells that hold equally many samples: a balanced k-d tree."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from ..core import batch, lanes
from ..core.records import record
from ..core.scalarize import CARRIED
from ..core.types import Numbers


@record("tree", "cuts axes")
class Cells(eqx.Module):
    """Node n sends a state to 2n + 1 if its component `axes[n]` is above `cuts[n]`, else to 2n.

    The root is node 1. A lookup takes one comparison a level, and cells are small where the samples
    were dense.
    """

    cuts: Float[Numbers, " cells"]
    axes: Int[Numbers, " cells"]

    @staticmethod
    def around(samples: np.ndarray, scale: np.ndarray, count: int) -> tuple["Cells", np.ndarray]:
        """`count` cells, a power of two that divides the samples, and the samples' order by cell.

        Each cut halves a node across its longest side, in units of `scale`.
        """
        cuts, axes = np.zeros(count), np.zeros(count, np.int32)
        order, columns, nodes = np.arange(len(samples)), np.ascontiguousarray(samples.T), 1
        while nodes < count:
            groups = columns.reshape(len(scale), nodes, -1)
            half = groups.shape[2] // 2
            # About eight samples of a node are enough to tell its longest side.
            some = np.ascontiguousarray(groups[:, :, :: max(half // 4, 1)].transpose(2, 0, 1))
            longest = np.argmax(np.ptp(some, axis=0) / scale[:, None], axis=0)
            keys = groups[longest, np.arange(nodes)]
            moves = np.argpartition(keys, half, axis=1) + 2 * half * np.arange(nodes)[:, None]
            keys = keys.ravel()[moves]
            cuts[nodes : 2 * nodes] = (keys[:, :half].max(axis=1) + keys[:, half]) / 2
            axes[nodes : 2 * nodes] = longest
            order, columns, nodes = order[moves.ravel()], columns.take(moves.ravel(), 1), 2 * nodes
        return Cells(jax.device_put(cuts), jax.device_put(axes)), order

    def __len__(self) -> int:
        return len(self.cuts)

    def __call__(self, state: Array) -> Array:
        """The number of the state's cell."""
        state = lax.stop_gradient(state)

        def descend(_: Array, node: Array) -> Array:
            value = state[0]
            if len(state) > 1:
                axis = lanes.take(self.axes, node)
                value = lax.select_n(axis, *state) if len(state) <= CARRIED else state[axis]
            return 2 * node + (value > lanes.take(self.cuts, node))

        return lanes.repeat(descend, jnp.int32(1), len(self).bit_length() - 1) - len(self)

    def locate(self, states: np.ndarray) -> np.ndarray:
        """The cell of each of `(n, d)` states."""
        return batch.over_batch(
            lanes.call, (self,), (states,), batch.CHEAP, states.shape[1], fixed=True
        )
