"""Copies of one map, coupled along a graph."""

from typing import Self

import jax
import numpy as np
from jaxtyping import PyTree

from ..core.checks import ChaosError, as_counts, as_number, require_type
from ..core.modules import replaced
from ..core.records import record
from ..core.types import ArrayLike, Index, Numbers, State
from .graph import Adjacency, Graph
from .space import Space
from .system import Map, Sample, System


@record("network", "node graph coupling")
class Network(System):
    """The coupled map network `s' = (I - coupling * C) f(s)`, with `C = I - D⁻¹A`.

    `D` holds the row sums of `A`. An isolated node evolves uncoupled. A state lists the nodes'
    states one after another. If the node has angles, each is drawn towards its neighbours' the
    short way round.

    Args:
        node: The `Map` that every node runs. It needs a `start`, which gives its dimension.
        adjacency: `A`, dense or SciPy sparse, where `A[i, j] >= 0` is j's influence on i. Or a
            NetworkX graph, with its nodes in their order, its weights, and an edge from u to v
            as u's influence on v.
        coupling: The share of a node's next state that comes from its neighbours.

    Raises:
        ChaosError: If the adjacency is not square, or has a negative weight.

    Example:
        >>> cx.Network(cx.systems.Logistic(), [[0, 1], [1, 0]], coupling=0.2)
        Network(2 × Map(logistic, r=4), coupling=0.2)
    """

    node: Map
    graph: Graph
    coupling: Numbers
    start: Numbers

    def __init__(self, node: Map, adjacency: Adjacency | Graph, coupling: ArrayLike = 0.1) -> None:
        require_type("node", node, Map, "a cx.Map")
        if node.start is None:
            raise ChaosError("`node` needs a `start`, a point in its attractor's basin.")
        self.node = node
        self.graph = adjacency if isinstance(adjacency, Graph) else Graph.of(adjacency)
        self.coupling = as_number("coupling", coupling)
        # Nodes that started alike would stay alike, off the network's attractor.
        offsets = np.random.default_rng(0).uniform(0, 1e-3, (self.nodes, 1))
        step = node.space.difference(node(node.start), node.start)
        self.start = node.space.wrapped(node.start + offsets * step).ravel()

    @classmethod
    def from_record(cls, node: Map, graph: Graph, coupling: Numbers) -> Self:
        return cls(node, graph, coupling)

    @property  # type: ignore[misc]
    def params(self) -> PyTree:  # type: ignore[override]
        return self.node.params

    @property
    def nodes(self) -> int:
        return self.graph.nodes

    @property  # type: ignore[misc]
    def space(self) -> Space:  # type: ignore[override]
        return self.node.space.repeated(self.nodes, self.node_dimension)

    @property
    def node_dimension(self) -> int:
        return len(self.start) // self.nodes

    def components(self, sites: ArrayLike) -> list[int]:
        """Where some nodes lie in a state, as an actuator's `components`.

        Args:
            sites: The nodes' numbers.

        Returns:
            The indices of all their components.

        Raises:
            ChaosError: If there is no such node.
        """
        numbers = as_counts("sites", sites, 0, self.nodes - 1)
        return np.arange(len(self.start)).reshape(self.nodes, -1)[numbers].ravel().tolist()

    def advance(self, state: State, index: Index = 0, force: State | None = None) -> Sample:
        free = jax.vmap(lambda s: self.node.advance(s).state)(state.reshape(self.nodes, -1))
        space = self.node.space
        coupled = free + self.coupling * (self.graph.mean(free, space) - free)
        return Sample(space.wrapped(coupled).ravel())

    def with_params(self, params: PyTree) -> Self:
        return replaced(self, node=self.node.with_params(params))

    def stamped(self, dimension: int) -> Self:
        return replaced(self, node=self.node.stamped(dimension // self.nodes))

    def __repr__(self) -> str:
        return f"Network({self.nodes:,} × {self.node}, coupling={self.coupling})"
