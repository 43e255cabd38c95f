"""Copies of one map, coupled along a graph."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from ..core.checks import ChaosError, Numbers, as_numbers, as_state, require_type
from ..core.scalarize import CARRIED
from .system import Map, Sample, System


class Network(System):
    """The coupled map network `s' = (I - coupling * C) f(s)`, with `C = I - D⁻¹A`.

    `D` holds the row sums of `A`. An isolated node evolves uncoupled. A state lists the nodes'
    states one after another.

    Args:
        node: The `Map` that every node runs. It needs a `start`, which gives its dimension.
        adjacency: `A`, dense or SciPy sparse, where `A[i, j] >= 0` is j's influence on i.
        coupling: The share of a node's next state that comes from its neighbours.
    """

    node: Map
    coupling: Numbers
    # The entries of D⁻¹A by rows, with a one on the diagonal for an isolated node.
    rows: np.ndarray
    columns: np.ndarray
    weights: Numbers
    start: Numbers

    def __init__(self, node: Map, adjacency: Any, coupling: Any = 0.1) -> None:
        require_type("node", node, Map, "a cx.Map")
        if node.start is None:
            raise ChaosError("`node` needs a `start`, a point in its attractor's basin.")
        self.node = node
        self.coupling = as_state("coupling", coupling, 1).reshape(())
        mean = _neighbour_mean(adjacency)
        self.rows, self.columns, self.weights = mean.row, mean.col, mean.data
        # Nodes that started alike would stay alike, off the network's attractor.
        offsets = np.random.default_rng(0).uniform(0, 1e-3, (mean.shape[0], 1))
        self.start = (node.start + offsets * (node(node.start) - node.start)).ravel()

    @property  # type: ignore[misc]
    def params(self) -> Any:  # type: ignore[override]
        return self.node.params

    @property
    def nodes(self) -> int:
        return len(self.start) // len(self.node.start)  # type: ignore[arg-type]

    @property  # type: ignore[misc]
    def domain(self) -> tuple[Numbers, Numbers] | None:  # type: ignore[override]
        if self.node.domain is None:
            return None
        low, high = (e if e.size == 1 else jnp.tile(e, self.nodes) for e in self.node.domain)
        return low, high

    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        nodes = self.nodes
        free = jax.vmap(lambda s: self.node.advance(s).state)(state.reshape(nodes, -1))
        if state.size <= CARRIED:
            matrix = jnp.zeros((nodes, nodes), state.dtype)
            pull = matrix.at[self.rows, self.columns].set(self.weights) @ free
        else:
            terms = self.weights[:, None] * free[self.columns]
            pull = jax.ops.segment_sum(terms, self.rows, nodes, indices_are_sorted=True)
        return Sample((free + self.coupling * (pull - free)).ravel())

    def with_params(self, params: Any) -> "Network":
        return eqx.tree_at(lambda network: network.node, self, self.node.with_params(params))

    def __repr__(self) -> str:
        return f"Network({self.nodes:,} × {self.node}, coupling={self.coupling})"


def _neighbour_mean(adjacency: Any) -> scipy.sparse.coo_array:
    if not scipy.sparse.issparse(adjacency):
        adjacency = as_numbers("adjacency", adjacency)
    if len(adjacency.shape) != 2 or adjacency.shape[0] != adjacency.shape[1]:
        raise ChaosError(f"`adjacency` must be a square matrix, but has shape {adjacency.shape}.")
    matrix = scipy.sparse.csr_array(adjacency, dtype=float)
    if not np.all(np.isfinite(matrix.data) & (matrix.data >= 0)):
        raise ChaosError("`adjacency` must be finite, with no negative weight.")
    degrees = matrix.sum(axis=1)
    isolated = (degrees == 0).astype(float)
    mean = scipy.sparse.diags_array(1 / (degrees + isolated)) @ matrix
    return (mean + scipy.sparse.diags_array(isolated)).tocsr().tocoo()
