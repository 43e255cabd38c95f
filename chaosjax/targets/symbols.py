"""Target sets from symbolic dynamics: the paper's model-based method, for unimodal maps."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..core import batch, lanes
from ..core.checks import ChaosError, as_count, as_key, as_positive, require_type
from ..core.precision import in_float64
from ..core.stamps import stamped
from ..core.types import Numbers
from ..goals.orbit import GoalLike, Orbit, as_orbit
from ..rollout.free import trajectory
from ..systems.system import System, advance_batch, as_system
from .series import steps_to_go
from .target_set import TargetSet

# So many targets take a few gigabytes on the way.
MAX_WORDS = 2**25
# Bisection then reaches the last digit of a float64.
_HALVINGS = 56


class _Inverse(eqx.Module):
    """The inverse of a map that is monotone on each side of `turn`, between `low` and `high`."""

    system: System
    branches: tuple[Callable, Callable] | None
    low: Numbers
    turn: Numbers
    high: Numbers
    sign: Numbers  # +1 if the map has a maximum, -1 if a minimum.

    def image(self, x: Array) -> Array:
        return self.system.advance(x[None]).state[0]

    def __call__(self, y: Array, right: Array) -> Array:
        """The preimage of `y` on the left or the right branch, or NaN if it has none there."""
        edge = jnp.where(right, self.high, self.low)
        if self.branches is None:
            x = _bisect(lambda x: self.sign * (self.image(x) - y) <= 0, edge, self.turn)
        else:
            left_x, right_x = (
                jnp.reshape(g(y[None], self.system.params), ()) for g in self.branches
            )
            x = jnp.where(right, right_x, left_x)
        slack = 1e-9 * (self.high - self.low)
        on_branch = (x - edge) * (x - self.turn) <= slack * (self.high - self.low)
        return jnp.where(on_branch & (jnp.abs(self.image(x) - y) <= slack), x, jnp.nan)


@in_float64
def targets_from_symbols(
    system: System,
    goal: GoalLike,
    length: int = 4,
    *,
    branches: tuple[Callable, Callable] | None = None,
    radius: float | None = None,
    closed: bool = True,
    depth: int | None = None,
    key: Array | None = None,
) -> TargetSet:
    """The preimages of the goal under every admissible word of `length` symbols.

    Symbol 0 is the branch left of the map's turning point, and 1 the right. A word is admissible
    if each preimage along it exists.

    Args:
        system: A unimodal map on its `domain` or, without one, on the range of its attractor.
        goal: An `Orbit`, or its points.
        length: The paper's k. There are up to 2^k targets for each point of the goal.
        branches: The inverse branches `(left, right)`, each `g(state, params)`. By default the
            map is inverted numerically.
        radius: Where the hold takes over. The default is half the way to the nearest target.
        closed: `False` gives the paper's set as printed, for use with `cx.Coast`: each word is
            continued with the goal's symbols, and iterated from a random seed. After k steps such a
            target is only near the goal, and the default radius covers that miss.
        depth: The length to which those words are continued: the paper's l, by default k + 2.
        key: Draws those seeds.

    Returns:
        The targets, with their `words`.

    Raises:
        ChaosError: If the map is not unimodal, the goal is no orbit of it, or `length` gives over
            2^25 words.

    Example:
        >>> targets = cx.targets_from_symbols(cx.systems.Logistic(), 0.75, length=2)
        >>> targets.words, targets.steps_to_go.tolist()
        (['00', '01', '10', '11'], [2, 1, 2, 0])
    """
    system = as_system(system)
    if system.dimension not in (None, 1) or system.continuous or system.angles:
        raise ChaosError(
            "Symbols need a one-dimensional map of an interval. For this system, use "
            "cx.targets_from_series."
        )
    goal, system = as_orbit(goal, 1), system.stamped(1)
    most = (MAX_WORDS // goal.period).bit_length() - 1
    if as_count("length", length) > most:
        raise ChaosError(
            f"`length` = {length} gives 2^{length} words, too many: use at most {most}."
        )
    length, key = int(length), as_key(key)
    depth = length + 2 if depth is None else as_count("depth", depth, length, 1000)
    inverse = _inverse(system, goal, branches)
    goal.require_closed(system, 1e-3 * (inverse.high - inverse.low))

    # Target number (phase << length) + word reaches the goal's point `phase` after `length` steps.
    numbers = np.arange(goal.period << length, dtype=np.int32)
    phases, words = numbers >> length, numbers & ((1 << length) - 1)
    own = (np.asarray(goal.points)[:, 0] > inverse.turn).astype(np.int32)
    following = (phases + 1) % goal.period
    successors = (following << length) + ((words << 1) & ((1 << length) - 1)) + own[phases]
    # Every word ends up as the goal's own.
    arrived = successors[np.arange(goal.period) << length]
    for _ in range(length):
        arrived = successors[arrived]

    seeds = np.asarray(goal.points)[:, 0][phases]
    points = _backward(inverse, seeds, words, length)
    points[arrived] = np.asarray(goal.points)[(phases[arrived] - length) % goal.period, 0]
    steps = steps_to_go(successors, np.isin(numbers, arrived))
    gaps = np.abs(points[(steps > 0) & ~np.isnan(points), None] - np.asarray(goal.points).T)
    reach = gaps.min(initial=inverse.high - inverse.low) / 2

    if not closed:
        ends = np.asarray(jax.random.uniform(key, seeds.shape))
        ends = inverse.low + ends * (inverse.high - inverse.low)
        for extra in reversed(range(depth - length)):
            ends = _backward(inverse, ends, own[(phases + extra) % goal.period], 1)
        points, steps = _backward(inverse, ends, words, length), np.full_like(steps, length)
        reach = np.fmax.reduce(1.01 * np.abs(ends - seeds), initial=reach)
    radius = float(as_positive("radius", reach if radius is None else radius))

    admissible = ~np.isnan(points)
    if not admissible.any():
        raise ChaosError("No word is admissible from these random seeds: try another `key`.")
    bits = np.unpackbits(words[admissible].astype(">u4").view(np.uint8)).reshape(-1, 32)
    renumbered = (np.cumsum(admissible) - 1)[successors[admissible]] if closed else None
    return TargetSet(
        points[admissible, None], steps[admissible], goal, radius, renumbered, bits[:, -length:]
    )


def _backward(inverse: _Inverse, seeds: np.ndarray, words: np.ndarray, length: int) -> np.ndarray:
    shared = inverse, np.int32(length)
    return np.array(batch.over_batch(_preimage, shared, (seeds, words), batch.CHEAP, 1))


def _preimage(inverse: _Inverse, length: Array, seed: Array, word: Array) -> Array:
    """The word's first symbol is its highest bit, so it is undone last."""
    return lanes.repeat(lambda bit, y: inverse(y, (word >> bit) & 1 == 1), seed, length)


def _bisect(holds: Callable[[Array], Array], inside: Array, outside: Array) -> Array:
    """The last point from `inside` towards `outside` at which the condition holds."""

    def halve(_: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        x, stride = carry
        return jnp.where(holds(x + stride), x + stride, x), stride / 2

    return lanes.repeat(halve, (inside, (outside - inside) / 2), _HALVINGS)[0]


def _inverse(system: System, goal: Orbit, branches: tuple[Callable, Callable] | None) -> _Inverse:
    if branches is not None:
        if not isinstance(branches, tuple | list) or len(branches) != 2:
            raise ChaosError("`branches` must be a pair of functions (left, right).")
        for branch in branches:
            require_type("branches", branch, Callable, "a pair of functions g(state, params)")
    if system.domain is not None and np.all(np.isfinite(system.domain)):
        low, high = (float(edge.item()) for edge in system.domain)
    else:
        near_goal = goal.points[0] * (1 + 1e-6) + 1e-9
        orbit = trajectory(system, near_goal if system.start is None else None, 100_000, 100)
        low, high = float(np.min(orbit)), float(np.max(orbit))

    grid = np.linspace(low, high, 4 * batch.COSTLY)
    slopes = np.sign(np.diff(advance_batch(system, grid[:, None]).state[:, 0]))
    slopes = slopes[slopes != 0]
    turns = np.count_nonzero(np.diff(slopes))
    if turns != 1:
        raise ChaosError(
            f"Symbols need a unimodal map, but this one turns {turns} times between {low:g} and "
            f"{high:g}. Give it a `domain` with one turning point, or use cx.targets_from_series."
        )
    edges = (np.asarray(value, float) for value in (low, low, high, slopes[0]))
    if branches is not None:
        left, right = (stamped(g, np.zeros(1), system.params) for g in branches)
        branches = left, right
    inverse = _Inverse(system, branches, *edges)
    return eqx.tree_at(lambda i: i.turn, inverse, np.asarray(batch.run(_turning_point, inverse)))


def _turning_point(inverse: _Inverse) -> Array:
    slope = jax.grad(inverse.image)
    return _bisect(lambda x: inverse.sign * slope(x) >= 0, inverse.low, inverse.high)
