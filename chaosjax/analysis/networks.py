"""What a network's graph says about its synchronous orbits, without a dense matrix."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from ..core.checks import as_count, require_type
from ..core.types import ArrayLike
from ..goals.orbit import Orbit
from ..systems.network import Network

# How many of a large network's modes are found, as in SciPy's default.
_LEADING = 6
# Up to this size, all the eigenvalues of a dense matrix take well under a second.
DENSE_UP_TO = 300
# Sites are chosen in at most so many rounds, with so many steps of the power method in each. Both
# are constant, so that the time is linear in the edges.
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
    return Orbit(points, np.real_if_close(products, 1e-10), angles=network.angles)


def node_orbit(network: Network, orbit: Orbit) -> Orbit | None:
    """The orbit that every node follows on the network's `orbit`, if that is synchronous."""
    nodes, space = np.reshape(orbit.points, (orbit.period, network.nodes, -1)), network.node.space
    spread = np.abs(space.difference(nodes, nodes[:, :1])).max()
    same = spread <= 1e-6 * space.magnitudes(nodes[:, 0]).max()
    return Orbit(nodes[:, 0], angles=space.angles) if same else None


def pinned_growth(network: Network, sites: ArrayLike) -> float:
    """The factor by which the coupling shrinks a deviation, at worst, with these nodes held still.

    The sites can hold the rest by themselves if this, times the node's own growth, is below one.
    """
    free = np.setdiff1d(np.arange(network.nodes), sites)
    return float(np.abs(_leading(_mixing(network)[free][:, free], 1)).max(initial=0))


def choose_sites(network: Network, count: int) -> list[int]:
    """`count` nodes to kick, chosen so that their hold spreads over the rest the fastest.

    Each next site is the node that matters most to the slowest mode of those still free. Time is
    linear in the edges.

    Args:
        network: The network.
        count: How many sites to choose.

    Returns:
        The nodes' numbers, to pass as `cx.Kick(bound, components=network.components(sites))`.

    Raises:
        ChaosError: If the network has fewer nodes.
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


def _mixing(network: Network) -> scipy.sparse.csr_array:
    coupling = float(network.coupling)
    identity = scipy.sparse.eye_array(network.nodes)
    return ((1 - coupling) * identity + coupling * network.graph.matrix()).tocsr()


def _leading(matrix: scipy.sparse.csr_array, count: int = _LEADING) -> np.ndarray:
    """The largest eigenvalues, or all those of a small matrix."""
    size = matrix.shape[0]
    if size <= DENSE_UP_TO:
        return np.linalg.eigvals(matrix.toarray())
    start = np.random.default_rng(0).random(size)
    options = {"v0": start, "ncv": 30, "tol": 1e-4, "return_eigenvectors": False}
    return scipy.sparse.linalg.eigs(matrix, count, **options)
