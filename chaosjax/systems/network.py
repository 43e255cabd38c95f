"""Copies of one map, coupled along a graph."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core.checks import ChaosError, as_counts, as_number, require_type
from ..core.types import ArrayLike, Numbers
from .graph import Graph
from .system import Map, Sample, System, replaced


class Network(System):
    """The coupled map network `s' = (I - coupling * C) f(s)`, with `C = I - D⁻¹A`.

    `D` holds the row sums of `A`. An isolated node evolves uncoupled. A state lists the nodes'
    states one after another.

    Args:
        node: The `Map` that every node runs. It needs a `start`, which gives its dimension.
        adjacency: `A`, dense or SciPy sparse, where `A[i, j] >= 0` is j's influence on i. Or a
            NetworkX graph, with its nodes in their order, its weights, and an edge from u to v
            as u's influence on v.
        coupling: The share of a node's next state that comes from its neighbours.

    Example:
        >>> cx.Network(cx.systems.Logistic(), [[0, 1], [1, 0]], coupling=0.2)
        Network(2 × Map(logistic, r=4), coupling=0.2)
    """

    node: Map
    graph: Graph
    coupling: Numbers
    start: Numbers

    def __init__(self, node: Map, adjacency: Any, coupling: ArrayLike = 0.1) -> None:
        require_type("node", node, Map, "a cx.Map")
        if node.start is None:
            raise ChaosError("`node` needs a `start`, a point in its attractor's basin.")
        self.node = node
        self.graph = adjacency if isinstance(adjacency, Graph) else Graph(adjacency)
        self.coupling = as_number("coupling", coupling)
        # Nodes that started alike would stay alike, off the network's attractor.
        offsets = np.random.default_rng(0).uniform(0, 1e-3, (self.nodes, 1))
        self.start = (node.start + offsets * (node(node.start) - node.start)).ravel()

    @property  # type: ignore[misc]
    def params(self) -> Any:  # type: ignore[override]
        return self.node.params

    @property
    def nodes(self) -> int:
        return self.graph.nodes

    @property  # type: ignore[misc]
    def domain(self) -> tuple[Numbers, Numbers] | None:  # type: ignore[override]
        if self.node.domain is None:
            return None
        low, high = (e if e.size == 1 else jnp.tile(e, self.nodes) for e in self.node.domain)
        return low, high

    def components(self, sites: Any) -> list[int]:
        """The indices, in a state, of all the components of these nodes."""
        numbers = as_counts("sites", sites, 0, self.nodes - 1)
        return np.arange(len(self.start)).reshape(self.nodes, -1)[numbers].ravel().tolist()

    def advance(self, state: Array, index: Any = 0, force: Array | None = None) -> Sample:
        free = jax.vmap(lambda s: self.node.advance(s).state)(state.reshape(self.nodes, -1))
        return Sample((free + self.coupling * (self.graph.mean(free) - free)).ravel())

    def with_params(self, params: Any) -> "Network":
        return replaced(self, node=self.node.with_params(params))

    def stamped(self, dimension: int) -> "Network":
        return replaced(self, node=self.node.stamped(dimension // self.nodes))

    def __repr__(self) -> str:
        return f"Network({self.nodes:,} × {self.node}, coupling={self.coupling})"
