"""The numbers of a controller that `tune` changes, as the controller itself declares them."""

from operator import attrgetter
from typing import NamedTuple

import equinox as eqx
import jax
import numpy as np

from ..core.checks import ChaosError
from ..core.types import Numbers
from ..rollout.controller import Controller


class Parameters(NamedTuple):
    """The places of some arrays among a controller's leaves, and a natural change in each."""

    places: tuple[int, ...]
    scales: tuple[Numbers | float, ...]

    @staticmethod
    def of(controller: Controller) -> "Parameters":
        leaves, structure = jax.tree.flatten(controller)
        numbered = jax.tree.unflatten(structure, range(len(leaves)))
        found = {
            place: (np.abs(leaves[place]).max() or 1.0) if scale is None else scale
            for path, scale in controller.tunable().items()
            for place in jax.tree.leaves(attrgetter(path)(numbered))
            if eqx.is_inexact_array(leaves[place])
        }
        if not found:
            raise ChaosError(
                f"{controller!r:.80} has no useful gradient. Make a smooth controller from it with "
                "cx.learn(controller, states, cx.MLP()) or cx.GP(), and tune that."
            )
        return Parameters(tuple(found), tuple(found.values()))

    def read(self, controller: Controller) -> list[Numbers]:
        leaves = jax.tree.leaves(controller)
        return [leaves[place] for place in self.places]

    def changed(self, controller: Controller, changes: list[Numbers]) -> Controller:
        """The controller with `scale * change` added to each array."""
        leaves, structure = jax.tree.flatten(controller)
        for place, scale, change in zip(self.places, self.scales, changes, strict=True):
            leaves[place] = leaves[place] + scale * change
        return jax.tree.unflatten(structure, leaves)
