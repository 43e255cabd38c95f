"""A network's graph, as the sparse operator that averages over each node's neighbours."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Protocol, Self, TypeAlias, runtime_checkable

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float, Int

from ..core import lanes
from ..core.checks import ChaosError, as_numbers
from ..core.records import record
from ..core.scalarize import CARRIED
from ..core.types import ArrayLike, Numbers
from .space import Space

# Each slot is a gather in the compiled step, so more of them would slow its compilation.
_MOST_SLOTS = 16


@runtime_checkable
class NetworkXGraph(Protocol):
    """What is read of a NetworkX graph, which need not be installed."""

    def __iter__(self) -> Iterator[Hashable]: ...
    def is_directed(self) -> bool: ...
    def edges(self, data: str, default: float) -> Iterable[tuple[Hashable, Hashable, float]]: ...


Adjacency: TypeAlias = ArrayLike | scipy.sparse.sparray | NetworkXGraph


@record("graph", "edges")
class Graph(eqx.Module):
    """`D⁻¹A`, with a one on the diagonal for an isolated node.

    Each node's first few edges are in `slots`, a row of neighbours for each place, since a gather
    is much faster than a scatter. The further edges of the larger nodes are listed by rows.
    """

    slots: Int[Numbers, "width nodes"]
    slot_weights: Float[Numbers, "width nodes"]
    rows: Int[Numbers, " further"]
    columns: Int[Numbers, " further"]
    weights: Float[Numbers, " further"]

    def __init__(self, mean: scipy.sparse.csr_array) -> None:
        edges, degrees = mean.tocoo(), np.diff(mean.indptr)
        places = np.arange(mean.nnz) - mean.indptr[edges.row]
        # A slot costs a gather for every node, and a listed edge several times as much. So there
        # is a slot for a node's k-th edge if at least a quarter of the nodes have that many.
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
    def edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weights, the rows and the columns of `matrix()`."""
        matrix = self.matrix().tocoo()
        return matrix.data, matrix.row, matrix.col

    @classmethod
    def from_record(cls, edges: tuple[np.ndarray, np.ndarray, np.ndarray]) -> Self:
        nodes = edges[1].max() + 1  # Every row has an entry.
        return cls(scipy.sparse.csr_array((edges[0], edges[1:]), (nodes, nodes)))

    @classmethod
    def of(cls, adjacency: Adjacency, name: str = "adjacency") -> Self:
        return cls(_neighbour_mean(name, adjacency))

    @property
    def nodes(self) -> int:
        return self.slots.shape[1]

    def mean(self, values: Float[Array, "nodes d"], space: Space) -> Float[Array, "nodes d"]:
        """The weighted mean of the values over each node's neighbours.

        A neighbour's angle counts as being within half a turn of the node's own.
        """
        if values.size <= CARRIED and not space.angles:
            return self._dense(values.dtype) @ values
        circles = [
            Space({0: space.angles[i]} if i in space.angles else None)
            for i in range(values.shape[1])
        ]
        return jnp.stack(list(map(self._mean, map(lanes.stored, values.T), circles)), axis=1)

    def _mean(self, values: Float[Array, " nodes"], space: Space) -> Float[Array, " nodes"]:
        def seen(neighbours: Numbers, own: Array) -> Array:
            return space.beside(lanes.take(values, neighbours)[:, None], own[:, None])[:, 0]

        pairs = zip(self.slot_weights, self.slots, strict=True)
        total = jnp.asarray(sum(weights * seen(slots, values) for weights, slots in pairs))
        terms = self.weights * seen(self.columns, lanes.take(values, self.rows))
        return total.at[self.rows].add(terms, indices_are_sorted=True, mode="promise_in_bounds")

    def _dense(self, dtype: DTypeLike) -> Array:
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


def _neighbour_mean(name: str, adjacency: Adjacency) -> scipy.sparse.csr_array:
    if isinstance(adjacency, NetworkXGraph):
        adjacency = _from_networkx(adjacency)
    if not scipy.sparse.issparse(adjacency):
        adjacency = as_numbers(name, adjacency)
    shape = np.shape(adjacency)
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        raise ChaosError(f"`{name}` must be a square matrix, but has shape {shape}.")
    matrix = scipy.sparse.csr_array(adjacency, dtype=float)
    if not np.all(np.isfinite(matrix.data) & (matrix.data >= 0)):
        raise ChaosError(f"`{name}` must be finite, with no negative weight.")
    degrees = matrix.sum(axis=1)
    isolated = (degrees == 0).astype(float)
    mean = scipy.sparse.diags_array(1 / (degrees + isolated)) @ matrix
    return (mean + scipy.sparse.diags_array(isolated)).tocsr().sorted_indices()


def _from_networkx(graph: NetworkXGraph) -> scipy.sparse.coo_array:
    """Nodes keep the graph's order, and an edge from u to v is u's influence on v."""
    numbers = {node: number for number, node in enumerate(graph)}
    edges = [(numbers[v], numbers[u], w) for u, v, w in graph.edges(data="weight", default=1)]
    if not graph.is_directed():
        edges += [(column, row, weight) for row, column, weight in edges if row != column]
    rows, columns, weights = np.reshape(np.array(edges, float), (-1, 3)).T
    return scipy.sparse.coo_array(
        (weights, (rows.astype(int), columns.astype(int))), (len(numbers),) * 2
    )
