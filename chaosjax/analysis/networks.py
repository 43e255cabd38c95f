"""What a network's graph says about its synchronous orbits, without a dense matrix."""

from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from ..core.checks import as_count, require_type
from ..systems.network import Network
from ..systems.orbit import Orbit

_LEADING = 6
_DENSE_UP_TO = 300
_ROUNDS, _SMOOTHINGS = 200, 12


def synchronous(network: Network, orbit: Orbit) -> Orbit:
    """The orbit on which every node follows the node's `orbit`, with its leading multipliers.

    They are the node's multipliers times those of the coupling, of which a large network gets
    six, to about four digits.
    """
    points = np.tile(orbit.points, network.nodes)
    products = np.outer(
        _leading(_mixing(network)) ** orbit.period, np.asarray(orbit.multipliers)
    ).ravel()
    products = products[np.argsort(-np.abs(products), kind="stable")]
    return Orbit(points, np.real_if_close(products, 1e-10))


def pinned_growth(network: Network, sites: Any) -> float:
    """The factor by which the coupling shrinks a deviation, at worst, with these nodes held still.

    The sites can hold the rest by themselves if this, times the node's own growth, is below one.
    """
    free = np.setdiff1d(np.arange(network.nodes), sites)
    return float(np.abs(_leading(_mixing(network)[free][:, free], 1)).max(initial=0))


def choose_sites(network: Network, count: int) -> list[int]:
    """`count` nodes to kick, chosen so that their hold spreads over the rest the fastest.

    Each next site is the node that matters most to the slowest mode of those still free. For nodes
    of one dimension, pass the result as `cx.Kick(bound, components=sites)`; for more, pass
    `network.components(sites)`. Time is linear in the edges.
    """
    require_type("network", network, Network, "a cx.Network")
    count = as_count("count", count, most=network.nodes)
    lazy = (network.graph.matrix() + scipy.sparse.eye_array(network.nodes)) / 2
    reverse, links = lazy.T.tocsr(), (lazy + lazy.T).tocsr()
    right, left, free = np.ones((3, network.nodes))
    while (missing := count - np.sum(free == 0)) > 0:
        for _ in range(_SMOOTHINGS):
            # The floor keeps every free node in the running, wherever the slowest mode lies.
            right, left = free * (lazy @ right + 1e-3), free * (reverse @ left + 1e-3)
            right, left = right / right.max(), left / left.max()
        scores = right * left
        # Sites that are chosen together must not be neighbours.
        nearby = np.maximum.reduceat(scores[links.indices], links.indptr[:-1])
        peaks = np.flatnonzero((scores >= nearby) & (free > 0))
        ranked = peaks[np.argsort(-scores[peaks], kind="stable")]
        free[ranked[: min(missing, -(-count // _ROUNDS))]] = 0
    return np.flatnonzero(free == 0).tolist()


def _mixing(network: Network) -> Any:
    coupling = float(network.coupling)
    identity = scipy.sparse.eye_array(network.nodes)
    return ((1 - coupling) * identity + coupling * network.graph.matrix()).tocsr()


def _leading(matrix: Any, count: int = _LEADING) -> np.ndarray:
    """The largest eigenvalues, or all those of a small matrix."""
    size = matrix.shape[0]
    if size <= _DENSE_UP_TO:
        return np.linalg.eigvals(matrix.toarray())
    start = np.random.default_rng(0).random(size)
    options: Any = {"v0": start, "ncv": 30, "tol": 1e-4, "return_eigenvectors": False}
    return scipy.sparse.linalg.eigs(matrix, count, **options)
