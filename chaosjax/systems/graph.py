"""A network's graph, as the sparse operator that averages over each node's neighbours."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from ..core import lanes
from ..core.checks import ChaosError, as_numbers
from ..core.scalarize import CARRIED

_MOST_SLOTS = 16


class Graph(eqx.Module):
    """`D⁻¹A`, with a one on the diagonal for an isolated node.

    Each node's first few edges are in `slots`, a row of neighbours for each place, since a gather
    is much faster than a scatter. The further edges of the larger nodes are listed by rows.
    """

    slots: Any
    slot_weights: Any
    rows: Any
    columns: Any
    weights: Any

    def __init__(self, adjacency: Any, name: str = "adjacency") -> None:
        mean = _neighbour_mean(name, adjacency)
        edges, degrees = mean.tocoo(), np.diff(mean.indptr)
        places = np.arange(mean.nnz) - mean.indptr[edges.row]
        # A place is worth a row if a quarter of the nodes use it.
        width = min(int(np.quantile(degrees, 0.75)), _MOST_SLOTS)
        slots = np.tile(np.arange(len(degrees), dtype=np.int32), (width, 1))
        weights = np.zeros(slots.shape)
        first = places < width
        slots[places[first], edges.row[first]] = edges.col[first]
        weights[places[first], edges.row[first]] = edges.data[first]
        self.slots, self.slot_weights = slots, weights
        self.rows, self.columns = edges.row[~first], edges.col[~first]
        self.weights = edges.data[~first]

    @property
    def nodes(self) -> int:
        return self.slots.shape[1]

    def mean(self, values: Array) -> Array:
        """The weighted mean of `(nodes, d)` values over each node's neighbours."""
        if values.size <= CARRIED:
            return self._dense(values.dtype) @ values
        return jnp.stack([self._mean(lanes.stored(column)) for column in values.T], axis=1)

    def _mean(self, values: Array) -> Array:
        pairs = zip(self.slot_weights, self.slots, strict=True)
        total = sum(weights * lanes.take(values, slots) for weights, slots in pairs)
        terms = self.weights * lanes.take(values, self.columns)
        return (
            jnp.asarray(total)
            .at[self.rows]
            .add(terms, indices_are_sorted=True, mode="promise_in_bounds")
        )

    def _dense(self, dtype: Any) -> Array:
        own = np.broadcast_to(np.arange(self.nodes), self.slots.shape)
        matrix = (
            jnp.zeros((self.nodes, self.nodes), dtype).at[own, self.slots].add(self.slot_weights)
        )
        return matrix.at[self.rows, self.columns].add(self.weights)

    def matrix(self) -> scipy.sparse.csr_array:
        own = np.broadcast_to(np.arange(self.nodes), self.slots.shape)
        rows, columns, weights = (
            np.concatenate([np.ravel(a), b])
            for a, b in (
                (own, self.rows),
                (self.slots, self.columns),
                (self.slot_weights, self.weights),
            )
        )
        matrix = scipy.sparse.csr_array((weights, (rows, columns)), (self.nodes, self.nodes))
        matrix.eliminate_zeros()
        return matrix


def _neighbour_mean(name: str, adjacency: Any) -> scipy.sparse.csr_array:
    if hasattr(adjacency, "is_directed"):
        adjacency = _from_networkx(adjacency)
    if not scipy.sparse.issparse(adjacency):
        adjacency = as_numbers(name, adjacency)
    shape = adjacency.shape
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ChaosError(f"`{name}` must be a square matrix, but has shape {shape}.")
    matrix = scipy.sparse.csr_array(adjacency, dtype=float)
    if not np.all(np.isfinite(matrix.data) & (matrix.data >= 0)):
        raise ChaosError(f"`{name}` must be finite, with no negative weight.")
    degrees = matrix.sum(axis=1)
    isolated = (degrees == 0).astype(float)
    mean = scipy.sparse.diags_array(1 / (degrees + isolated)) @ matrix
    return (mean + scipy.sparse.diags_array(isolated)).tocsr()


def _from_networkx(graph: Any) -> scipy.sparse.coo_array:
    """Nodes keep the graph's order, and an edge from u to v is u's influence on v."""
    numbers = {node: number for number, node in enumerate(graph)}
    edges = [(numbers[v], numbers[u], w) for u, v, w in graph.edges(data="weight", default=1)]
    if not graph.is_directed():
        edges += [(column, row, weight) for row, column, weight in edges if row != column]
    rows, columns, weights = np.reshape(np.array(edges, float), (-1, 3)).T
    return scipy.sparse.coo_array(
        (weights, (rows.astype(int), columns.astype(int))), (len(numbers),) * 2
    )
