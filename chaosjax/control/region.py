"""Find the region in which linear feedback really holds the nonlinear system, under its bound."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.types import Flag, State
from ..goals.orbit import Orbit
from ..systems.actuators import Actuator
from ..systems.system import System
from .laws import Linear
from .linearise import Linearised, Regulator

# Radii to try, eight to an octave, in units of the radius at which u first meets its bound.
_RADII = 2.0 ** np.arange(-20, 12, 1 / 8).reshape(-1, 8)
# Random directions to try at each radius, each also reversed.
_DIRECTIONS = 128
# The share of the tested radius that is used, since a worse direction may lie between those tried.
_MARGIN = 0.95
# Costs of the state for an LQR, against a cost of 1 for the control.
_STATE_COSTS = (10.0, 1.0, 0.1, 0.01)
# Under a one-sided bound, a gentle law only wins back what the state gains while it must wait.
_BRISK_COSTS = (100.0, 10.0)
# An actuator that is weaker than this in one direction counts as one-sided. It must wait for the
# state to swing round to its strong side, and gets this many steps to bring it closer.
_ONE_SIDED, _SWING = 0.25, 64
# Meanwhile the state may get this many times further away. Beyond that, it could come back by
# chance.
_EXCURSION = 20


def regulators(model: Linearised) -> list[Linear]:
    """Several LQRs, each in its tested region, with the `widest` first."""
    identity = np.eye(model.goal.dimension)
    costs = _BRISK_COSTS if is_one_sided(model) else _STATE_COSTS
    tried = (_tested(model, model.regulator(cost * identity)) for cost in costs)
    laws = [law for law in tried if law is not None]
    if not laws:
        raise _no_region(model)
    volumes = np.array([np.mean(-np.linalg.slogdet(law.shapes)[1] / 2) for law in laws])
    # These are logarithms, so nearly as large is within about a fifth.
    first = laws.pop(np.argmax(volumes > volumes.max() - 0.2))
    return [first, *laws]


def widest(model: Linearised) -> Linear:
    """Of several LQRs, that with the largest region, or a brisker one with nearly as large."""
    return regulators(model)[0]


def verified(model: Linearised, regulator: Regulator, saturates: bool = True) -> Linear:
    """The law with these gains, in the largest ellipsoid of the cost-to-go that passes a test.

    From states all over that ellipsoid and all smaller ones, one true step under the clipped
    control must lead into a smaller one. So the state stays in the region, and converges. Under a
    one-sided bound it may take several steps, and may leave the region on the way.
    """
    law = _tested(model, regulator, saturates)
    if law is None and not saturates and is_one_sided(model) and _tested(model, regulator):
        raise model.unstabilisable(
            "OGY's rule acts only when all its controls are within their bounds, and from either "
            "side of the goal it would need one on the wrong side. cx.LQR can do it."
        )
    if law is None:
        raise _no_region(model)
    return law


def is_one_sided(model: Linearised) -> bool:
    low, high = model.edges
    # The stronger side is 1 in these units or, if it is unbounded, counts as that.
    return bool(np.any((np.minimum(-low, high) < _ONE_SIDED) & (high > low)))


def _no_region(model: Linearised) -> Exception:
    if not is_one_sided(model):
        return model.unstabilisable()
    return model.unstabilisable(
        "it pushes only one way, and the state can leave on the other side without swinging back. "
        "Give it some range in both directions, or choose an orbit whose unstable multipliers are "
        "negative or complex."
    )


def _tested(model: Linearised, regulator: Regulator, saturates: bool = True) -> Linear | None:
    (gains, costs), steps = regulator, _SWING if is_one_sided(model) else 1
    inverses = np.linalg.inv(costs)
    spreads = inverses @ gains.mT
    peak = np.einsum("pmd,pdm->pm", gains, spreads).max()
    unit = 1 / np.sqrt(peak) if peak > 1e-12 else 1.0
    # Random directions, and those in which each control is largest.
    random = np.random.default_rng(0).normal(size=(len(costs), costs.shape[1], _DIRECTIONS))
    directions = np.concatenate([np.linalg.cholesky(inverses) @ random, spreads + 1e-12], axis=2)
    directions = np.concatenate([directions, -directions], axis=2)
    directions /= np.sqrt(np.sum(directions * (costs @ directions), axis=1, keepdims=True))
    low, high = (0.999 * edge[:, None] for edge in model.edges)
    space, size = model.system.space, model.goal.dimension

    def passes(radii: np.ndarray) -> np.ndarray:
        offsets = radii[:, None, None, None] * directions
        if not saturates and steps == 1:  # Move each state to where its u is within the bound.
            excess = gains @ offsets + np.clip(-gains @ offsets, low, high)
            offsets = offsets - spreads @ np.linalg.pinv(gains @ spreads) @ excess
        states = space.confined(model.goal.points[:, None] + offsets.mT * model.scale)
        law = model.law(Regulator(gains, costs / (2 * radii[-1]) ** 2), saturates)
        shared = model.system.precise(), model.goal, model.actuator, law, steps
        good = batch.over_batch(_shrinks, shared, (states.reshape(-1, size),), batch.COSTLY, size)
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
    law = model.law(Regulator(gains, costs / (_MARGIN * radius) ** 2), saturates)
    # A region that is lost in the rounding of the goal's components is none.
    sizes = space.magnitudes(np.asarray(model.goal.points))
    return law if np.any((law.widths > 1e-10 * sizes)[(sizes > 0) | ~sizes.any()]) else None


def _shrinks(
    system: System, goal: Orbit, actuator: Actuator, law: Linear, steps: int, start: State
) -> Flag:
    """Whether the law leads from `start` into a smaller ellipsoid, within so many steps."""
    first = lanes.call(lambda state: law.level(state, goal)[0], start)

    def step(carry: tuple[State, Flag, Array]) -> tuple[State, Flag, Array]:
        state, closer, count = carry
        u = law.level(state, goal)[1]
        u = jnp.where(law.saturates or steps == 1 or actuator.bounds.allows(u), actuator.clip(u), 0)
        following = actuator.apply(system, state, u)[0].state
        level = law.level(following, goal)[0]
        shrunk = (level < first) | (first == 0)
        closer |= (count < steps) & shrunk & (law(following, goal, actuator)[0] | (steps > 1))
        ended = closer | ~(level <= _EXCURSION**2 * first)
        return (
            jnp.where(ended, goal.points[0], following),
            closer,
            jnp.where(ended, steps, count + 1),
        )

    init = start, jnp.bool_(False), jnp.int32(0)
    if steps == 1:
        return lanes.call(step, init)[1]
    return lanes.while_any(lambda carry: carry[2] < steps, step, init)[1]
