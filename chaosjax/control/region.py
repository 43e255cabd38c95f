"""Find the region in which linear feedback really holds the nonlinear system, under its bound."""

import numpy as np
from jax import Array

from ..core import batch, lanes
from ..systems.actuators import Actuator
from ..systems.orbit import Orbit
from ..systems.system import System
from .laws import Linear
from .linearise import Linearised

# Radii to try, in units of the radius at which u first meets its bound.
_RADII = 2.0 ** np.arange(-20, 12, 1 / 8).reshape(-1, 8)
_DIRECTIONS = 128
_MARGIN = 0.95
# Costs of the state for an LQR, against a cost of 1 for the control.
_STATE_COSTS = (10.0, 1.0, 0.1, 0.01)


def widest(model: Linearised) -> Linear:
    """Of several LQRs, that with the largest region, or a brisker one with nearly as large."""
    identity = np.eye(model.goal.dimension)
    tried = (_tested(model, *model.regulator(cost * identity)) for cost in _STATE_COSTS)
    laws = [law for law in tried if law is not None]
    if not laws:
        raise model.unstabilisable()
    volumes = np.array([np.mean(-np.linalg.slogdet(law.shapes)[1] / 2) for law in laws])
    return laws[np.argmax(volumes > volumes.max() - 0.2)]


def verified(
    model: Linearised, gains: np.ndarray, costs: np.ndarray, saturates: bool = True
) -> Linear:
    """The law with these gains, in the largest ellipsoid of `costs` that passes a test.

    From states all over that ellipsoid and all smaller ones, one true step under the clipped
    control must lead into a smaller one. So the state stays in the region, and converges.
    """
    law = _tested(model, gains, costs, saturates)
    if law is None:
        raise model.unstabilisable()
    return law


def _tested(
    model: Linearised, gains: np.ndarray, costs: np.ndarray, saturates: bool = True
) -> Linear | None:
    inverses = np.linalg.inv(costs)
    spreads = inverses @ gains.mT
    peak = np.einsum("pmd,pdm->pm", gains, spreads).max()
    unit = 1 / np.sqrt(peak) if peak > 1e-12 else 1.0
    # Random directions, and those in which each control is largest.
    random = np.random.default_rng(0).normal(size=(len(costs), costs.shape[1], _DIRECTIONS))
    directions = np.concatenate([np.linalg.cholesky(inverses) @ random, spreads + 1e-12], axis=2)
    directions = np.concatenate([directions, -directions], axis=2)
    directions /= np.sqrt(np.sum(directions * (costs @ directions), axis=1, keepdims=True))

    def passes(radii: np.ndarray) -> np.ndarray:
        offsets = radii[:, None, None, None] * directions
        if not saturates and np.isfinite(model.actuator.limits(len(model.scale))).any():
            excess = gains @ offsets - np.clip(gains @ offsets, -0.999, 0.999)
            offsets = offsets - spreads @ np.linalg.pinv(gains @ spreads) @ excess
        states = model.goal.points[:, None] + offsets.mT * model.scale
        if model.system.domain is not None:
            states = np.clip(states, *model.system.domain)
        shared = (
            model.system.precise(),
            model.goal,
            model.actuator,
            model.law(gains, costs / (2 * radii[-1]) ** 2, saturates),
        )
        items = (states.reshape(-1, len(model.scale)),)
        good = batch.over_batch(_shrinks, shared, items, batch.COSTLY, len(model.scale))
        return good.reshape(len(radii), -1).all(axis=1)

    # The smallest radii can fail on the integrator's error alone.
    radius = 0.0
    for radii in unit * _RADII:
        good = passes(radii)
        if radius or good.all():
            radius = max(radius, radii[np.cumprod(good) > 0].max(initial=0))
            if not good.all():
                break
        elif radii[0] > unit:
            break
    if not radius:
        return None
    law = model.law(gains, costs / (_MARGIN * radius) ** 2, saturates)
    # A region that is lost in the rounding of the goal's components is none.
    sizes = np.abs(model.goal.points).max(axis=0)
    return law if np.any((law.widths > 1e-10 * sizes)[(sizes > 0) | ~sizes.any()]) else None


def _shrinks(system: System, goal: Orbit, actuator: Actuator, law: Linear, state: Array) -> Array:
    def test(state: Array) -> Array:
        level, u = law.level(state, goal)
        following = actuator.apply(system, state, actuator.clip(u))[0].state
        shrinks = (law.level(following, goal)[0] < level) | (level == 0)
        return shrinks & law(following, goal, actuator)[0]

    return lanes.call(test, state)
