"""Spread equal chunks over all the devices of all the processes, by JAX's sharding."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_WHOLE, _SPLIT = PartitionSpec(), PartitionSpec("lanes")


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def _mesh() -> Mesh:
    return Mesh(np.array(jax.devices()), ("lanes",))


def sharded(function: Callable) -> Callable:
    """`function(shared, items)`, with each device running its own part of the items."""
    return jax.shard_map(
        function, mesh=_mesh(), in_specs=(_WHOLE, _SPLIT), out_specs=_SPLIT, check_vma=False
    )


def placed(tree: Any, split: bool) -> Any:
    """Arrays that every process has whole, copied to each device or split among them."""
    sharding = NamedSharding(_mesh(), _SPLIT if split else _WHOLE)

    def place(leaf: Any) -> jax.Array:
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(place(jax.random.key_data(leaf)))
        leaf = np.asarray(leaf)
        return jax.make_array_from_callback(leaf.shape, sharding, lambda index: leaf[index])

    return jax.tree.map(place, tree)


def gathered(arrays: list[jax.Array], devices: int) -> list[np.ndarray]:
    """Arrays that are split among this many devices, whole in every process, a row a device."""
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
