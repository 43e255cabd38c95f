"""Spread equal chunks over all the devices of all the processes, by JAX's sharding."""

from collections.abc import Callable

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from .types import Numbers

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec("lanes")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("lanes",))


def sharded(function: Callable[[PyTree, PyTree], PyTree]) -> Callable[[PyTree, PyTree], PyTree]:
    """`function(shared, items)`, with each device running its own part of the items."""
    return jax.shard_map(
        function, mesh=_mesh(), in_specs=(_WHOLE, _SPLIT), out_specs=_SPLIT, check_vma=False
    )


def placed(tree: PyTree, split: bool) -> PyTree:
    """Copy arrays to every device, or `split` them among the devices along the first axis.

    Every process must pass the same, whole arrays.
    """
    sharding = NamedSharding(_mesh(), _SPLIT if split else _WHOLE)

    def place(leaf: Numbers) -> jax.Array:
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(place(jax.random.key_data(leaf)))
        leaf = np.asarray(leaf)
        return jax.make_array_from_callback(leaf.shape, sharding, lambda index: leaf[index])

    return jax.tree.map(place, tree)


def gathered(arrays: list[jax.Array], devices: int) -> list[np.ndarray]:
    """Collect arrays that are split among devices. The first axis of each result is the device."""
    if devices > 1 and jax.process_count() > 1:
        arrays = multihost_utils.process_allgather(arrays, tiled=True)
    return [np.asarray(a).reshape(devices, len(a) // devices, *a.shape[1:]) for a in arrays]


def agreed(value: np.ndarray) -> np.ndarray:
    """The first process's value, in every process."""
    return (
        np.asarray(multihost_utils.broadcast_one_to_all(value))
        if jax.process_count() > 1
        else value
    )
