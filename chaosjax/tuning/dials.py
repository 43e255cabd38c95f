"""Which numbers of a controller `tune` may turn, and what a natural change of each is."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from scipy.spatial.distance import cdist

from ..control.classical import Saturated
from ..control.learn import Learned
from ..control.nearest import ToNearest
from ..control.pyragas import Pyragas
from ..control.shooting import Shots
from ..core.checks import ChaosError
from ..planning.nodewise import Nodewise
from ..planning.planned import Planned
from ..regression.gp import KernelSum
from ..regression.mlp import Perceptron
from ..rollout.controller import Controller, NoControl, Wrapper


class Dials(NamedTuple):
    """The places of some arrays among a controller's leaves, and their natural sizes."""

    places: tuple[int, ...]
    scales: list

    def read(self, controller: Controller) -> list:
        leaves = jax.tree.leaves(controller)
        return [leaves[place] for place in self.places]

    def turned(self, controller: Controller, turns: list) -> Any:
        """The controller with `scale * turn` added to each array."""
        leaves, structure = jax.tree.flatten(controller)
        for place, scale, turn in zip(self.places, self.scales, turns, strict=True):
            leaves[place] = leaves[place] + scale * turn
        return jax.tree.unflatten(structure, leaves)


def dials(controller: Controller) -> Dials:
    """The dials inside any wrappers, so that a hold stays as it is."""
    leaves, structure = jax.tree.flatten(controller)
    places, scales = _dials(controller, jax.tree.unflatten(structure, range(len(leaves))))
    return Dials(tuple(places), scales)


def _dials(controller: Controller, at: Any) -> tuple[list[int], list]:
    """`at` is the same controller, with its place for each leaf."""
    if isinstance(controller, Wrapper):
        return _dials(controller.inner, at.inner)
    model = controller.model if isinstance(controller, Learned) else None
    if isinstance(model, KernelSum):
        return [at.model.weights], [_weight_scale(model, controller)]
    if isinstance(model, Perceptron):
        return [*at.model.weights, *at.model.biases], [1.0] * 2 * len(model.biases)
    if isinstance(controller, Saturated):
        gains = np.abs(controller.law.gains)
        return [at.law.gains], [gains.max(axis=(0, 1)) + gains]
    if isinstance(controller, Pyragas):
        gain = np.abs(controller.gain)
        if not gain.any():
            raise ChaosError("Begin with a `gain` that is not zero: it sets the size of a change.")
        return [at.gain], [4 * gain]

    stepwise = isinstance(controller, NoControl | Learned | ToNearest | Planned | Nodewise | Shots)
    pairs = zip(_own_leaves(at), _own_leaves(controller), strict=True)
    own = {place: leaf for place, leaf in pairs if eqx.is_inexact_array(leaf)}
    if stepwise or not own:
        raise ChaosError(
            f"{controller!r:.80} has no useful gradient. Make a smooth controller from it with "
            "cx.learn(controller, states, cx.MLP()) or cx.GP(), and tune that."
        )
    return list(own), [np.abs(leaf).max() or 1.0 for leaf in own.values()]


def _own_leaves(controller: Any) -> list:
    """The leaves of a user's controller, beside those of its goal and its actuator."""
    fields = (field for field in dataclasses.fields(controller) if not field.metadata.get("static"))
    names = (field.name for field in fields if field.name not in ("goal", "actuator"))
    return jax.tree.leaves([getattr(controller, name) for name in names])


def _weight_scale(model: KernelSum, controller: Controller) -> np.ndarray:
    """The change that moves u by its usual size, if all the kernels that overlap take it."""
    r = cdist(model.centres, model.centres[:2000])
    kernels = (1 + r) * np.exp(-r)
    usual = np.sqrt(np.mean((kernels.T @ model.weights) ** 2, axis=0))
    limits = controller.actuator.limits(len(model.rates))
    overlap = kernels.mean(axis=1, keepdims=True) * len(kernels)
    return 10 * np.where(np.isfinite(limits), limits, usual) / overlap
