"""Which numbers of a controller `tune` may turn, and what a natural change of each is."""

import dataclasses
from collections.abc import Callable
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
    """`where` picks a list of arrays from the controller, and `scales` has their natural sizes."""

    where: Callable[[Any], list]
    scales: list

    def turned(self, controller: Any, turns: list) -> Any:
        """The controller with `scale * turn` added to each array."""
        parts = zip(self.where(controller), self.scales, turns, strict=True)
        return eqx.tree_at(self.where, controller, [x + scale * turn for x, scale, turn in parts])


def dials(controller: Controller) -> Dials:
    """The dials inside any wrappers, so that a hold stays as it is."""
    if isinstance(controller, Wrapper):
        inner = dials(controller.inner)
        return Dials(lambda c: inner.where(c.inner), inner.scales)
    model = controller.model if isinstance(controller, Learned) else None
    if isinstance(model, KernelSum):
        return Dials(lambda c: [c.model.weights], [_weight_scale(model, controller)])
    if isinstance(model, Perceptron):
        return Dials(lambda c: [*c.model.weights, *c.model.biases], [1.0] * 2 * len(model.biases))
    if isinstance(controller, Saturated):
        gains = np.abs(controller.law.gains)
        return Dials(lambda c: [c.law.gains], [gains.max(axis=(0, 1)) + gains])
    if isinstance(controller, Pyragas):
        gain = np.abs(controller.gain)
        if not gain.any():
            raise ChaosError("Begin with a `gain` that is not zero: it sets the size of a change.")
        return Dials(lambda c: [c.gain], [4 * gain])

    stepwise = isinstance(controller, NoControl | Learned | ToNearest | Planned | Nodewise | Shots)
    own = [i for i, leaf in enumerate(_own_leaves(controller)) if eqx.is_inexact_array(leaf)]
    if stepwise or not own:
        raise ChaosError(
            f"{controller!r:.80} has no useful gradient. Make a smooth controller from it with "
            "cx.learn(controller, states, cx.MLP()) or cx.GP(), and tune that."
        )

    def where(controller: Controller) -> list:
        return [_own_leaves(controller)[i] for i in own]

    return Dials(where, [np.abs(x).max() or 1.0 for x in where(controller)])


def _own_leaves(controller: Any) -> list:
    """The leaves of a user's controller, beside those of its goal and its actuator."""
    names = (field.name for field in dataclasses.fields(controller))
    return jax.tree.leaves([getattr(controller, n) for n in names if n not in ("goal", "actuator")])


def _weight_scale(model: KernelSum, controller: Controller) -> np.ndarray:
    """The change that moves u by its usual size, if all the kernels that overlap take it."""
    r = cdist(model.centres, model.centres[:2000])
    kernels = (1 + r) * np.exp(-r)
    usual = np.sqrt(np.mean((kernels.T @ model.weights) ** 2, axis=0))
    limits = controller.actuator.limits(len(model.rates))
    overlap = kernels.mean(axis=1, keepdims=True) * len(kernels)
    return 10 * np.where(np.isfinite(limits), limits, usual) / overlap
