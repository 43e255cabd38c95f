"""A network's shared node map and its coupling, from the recordings of all its nodes pooled."""

import numpy as np
import scipy.optimize
from numpy.random import Generator

from ..core.checks import ChaosError
from ..regression.regressor import scale_of
from ..systems.graph import Graph

# Node states that are kept, and random cosine features of a node's state. Together they fix the
# coupling to several digits within a second.
_POOL = 30_000
_FEATURES = 150


def decoupled(
    states: np.ndarray, images: np.ndarray, graph: Graph, rng: Generator
) -> tuple[np.ndarray, np.ndarray, float]:
    """Single nodes' states, their images without the coupling, and the coupling's strength.

    `states` and `images` are `(steps, nodes, d)`. For a given strength, the network's equation is
    linear in a node map that is a sum of fixed features, so only the strength needs a search.
    """
    kept = rng.permutation(len(states))[: -(-_POOL // graph.nodes)]
    states, images = (part[kept].transpose(1, 0, 2) for part in (states, images))
    x, y = (part.reshape(-1, states.shape[2]) for part in (states, images))
    scale, count = scale_of(x), min(_FEATURES, len(x) // 4)
    waves = rng.normal(size=(x.shape[1], count)) * np.geomspace(0.2, 4, count)
    own = np.cos((x / scale) @ waves + rng.uniform(0, 2 * np.pi, count))
    coupled = (graph.matrix() @ own.reshape(graph.nodes, -1)).reshape(own.shape) - own
    if not np.abs(coupled).mean() > 1e-6:
        raise ChaosError(
            "The nodes move as one in this recording, or have no neighbours, so it does not show "
            "their coupling. Record from a start at which they differ."
        )
    # The triangle of one QR decomposition stands for all the rows.
    parts = np.split(np.linalg.qr(np.hstack([own, coupled, y / scale]), "r"), [count, 2 * count], 1)

    def fitted(coupling: float) -> tuple[float, np.ndarray]:
        design = parts[0] + coupling * parts[1]
        weights = np.linalg.lstsq(design, parts[2], rcond=1e-9)[0]
        return np.sum((design @ weights - parts[2]) ** 2), weights

    best = scipy.optimize.minimize_scalar(
        lambda c: fitted(c)[0], bounds=(0, 0.95), options={"xatol": 1e-8}
    )
    coupling, weights = float(best.x), fitted(best.x)[1] * scale
    neighbours = (own + coupled) @ weights
    return x, (y - coupling * neighbours) / (1 - coupling), coupling
