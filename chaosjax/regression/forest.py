"""Random forests: grown by scikit-learn, walked in JAX."""

import dataclasses
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..core import lanes
from ..core.calls import cores
from ..core.checks import ChaosError, as_count
from ..core.memory import require_memory
from ..core.records import record
from ..core.scalarize import CARRIED
from ..core.types import ArrayLike, Numbers
from .regressor import Regressor, Teacher, scale_of

if TYPE_CHECKING:
    from sklearn.ensemble import RandomForestRegressor
    from sklearn.tree._tree import Tree


@record("forest", "thresholds links values roots depths origin scale")
class Trees(eqx.Module):
    """The mean of regression trees, with the nodes of all of them in one array.

    A node has a `threshold` and a `link`, which holds its left child above its feature's bits. The
    right child is the next node. A leaf is its own left child, under an infinite threshold.
    """

    thresholds: Array
    links: Array
    values: Numbers
    roots: Array
    depths: Array
    origin: Numbers
    scale: Numbers

    @staticmethod
    def from_sklearn(
        forest: "RandomForestRegressor",
        origin: ArrayLike = 0,
        scale: ArrayLike = 1,
        unit: ArrayLike = 1,
    ) -> "Trees":
        """The function `unit * forest.predict((state - origin) / scale)`."""
        trees = [estimator.tree_ for estimator in forest.estimators_]
        roots = np.cumsum([0] + [tree.node_count for tree in trees])
        bits = _feature_bits(forest.n_features_in_)
        if roots[-1] << bits >= 2**31:
            raise ChaosError(f"A forest of {roots[-1]:,} nodes is too large: use fewer `trees`.")
        parts = [_flattened(tree, root, bits) for tree, root in zip(trees, roots, strict=False)]
        thresholds, links, values = map(np.concatenate, zip(*parts, strict=True))
        arrays = (
            thresholds.view(np.int32),  # As their bits, which no change of precision touches.
            links.astype(np.int32),
            values * (np.asarray(unit) / len(trees)),
            roots[:-1].astype(np.int32),
            np.array([tree.max_depth for tree in trees], np.int32),
        )
        return Trees(*jax.device_put(arrays), *(np.asarray(x, float) for x in (origin, scale)))

    def __call__(self, state: Array) -> Array:
        # Rounded as scikit-learn rounds it. A tree has no slope.
        x = lax.stop_gradient((state - self.origin) / self.scale).astype(np.float32)
        bits = _feature_bits(len(x))

        def descend(_: Array, node: Array) -> Array:
            link = lanes.take(self.links, node)
            threshold = lax.bitcast_convert_type(lanes.take(self.thresholds, node), np.float32)
            feature = link & ((1 << bits) - 1)
            value = lax.select_n(feature, *x) if len(x) <= CARRIED else lanes.take(x, feature)
            return (link >> bits) + (value > threshold)

        def add(tree: Array, total: Array) -> Array:
            leaf = lanes.repeat(
                descend, lanes.take(self.roots, tree), lanes.take(self.depths, tree)
            )
            return total + lanes.take(self.values, leaf)

        zeros = jnp.zeros(self.values.shape[1], self.values.dtype)
        return lanes.repeat(add, zeros, len(self.roots))

    def __repr__(self) -> str:
        return f"forest of {len(self.roots):,} trees"


@dataclasses.dataclass(frozen=True)
class Forest(Regressor):
    """A random forest (Breiman, 2001), for many samples in any dimension. It has no gradient.

    Args:
        trees: How many trees to average.
        samples: The most states that one tree draws, which bounds the forest's size.
    """

    trees: int = 100
    samples: int = 20_000

    def __post_init__(self) -> None:
        as_count("trees", self.trees)
        as_count("samples", self.samples)

    def fit(self, teacher: Teacher, states: np.ndarray, key: Array) -> Trees:
        from sklearn.ensemble import RandomForestRegressor

        drawn = min(self.samples, len(states))
        size = self.trees * drawn * (100.0 + 32 * states.shape[1])
        require_memory(f"A forest of {self.trees:,} trees", size, "lower `trees` or `samples`")
        forest = RandomForestRegressor(
            self.trees,
            max_samples=drawn,
            n_jobs=cores(),
            random_state=int(jax.random.bits(key, dtype=np.uint32)),
        )
        # Trees split in float32, at absolute tolerances, so they get numbers of order one.
        origin, scale = states.mean(axis=0), scale_of(states)
        controls = teacher(states)
        unit = scale_of(controls)
        forest.fit(
            (states - origin) / scale,
            controls.squeeze() / unit if controls.shape[1] == 1 else controls / unit,
        )
        return Trees.from_sklearn(forest, origin, scale, unit)


def _feature_bits(dimension: int) -> int:
    return (dimension - 1).bit_length()


def _flattened(tree: "Tree", root: int, bits: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One tree's thresholds, links and values, level by level with siblings side by side."""
    children = np.column_stack([tree.children_left, tree.children_right])
    levels = [np.array([0])]
    while len(levels[-1]):
        below = children[levels[-1]].ravel()
        levels.append(below[below >= 0])
    order = np.concatenate(levels)
    place = np.argsort(order) + root
    left, exact = children[order, 0], tree.threshold[order]
    # The largest float32 that is not above the threshold sends every float32 the same way.
    rounded = exact.astype(np.float32)
    rounded = np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded)
    thresholds = np.where(left < 0, np.float32(np.inf), rounded)
    links = np.where(left < 0, place[order] << bits, (place[left] << bits) + tree.feature[order])
    return thresholds, links, tree.value[order, :, 0]
