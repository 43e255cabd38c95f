"""Orbits of the uncontrolled system."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from jaxtyping import Float

from ..core import batch, lanes
from ..core.checks import ChaosError, as_count, as_dtype, as_key, as_states, is_traced
from ..core.memory import require_memory
from ..core.precision import cast
from ..core.stages import Staged
from ..core.types import ArrayLike, Index, Numbers
from ..systems.system import DIVERGED, UNBOUNDED, System, as_system, beyond_any_units
from .floats import faithfully
from .noise import Noise, threefry

# Steps of the pilot orbit, to reach the attractor and then to measure its time scale.
_PILOT = 1000
# Seeds along that orbit, which are enough to cover the attractor's main parts.
_SEEDS = 1024
# A seed is displaced by this share of the attractor's spread: little enough to stay in its basin,
# and enough for chaos to part two copies within a hundred time scales.
_JITTER = 1e-3
# A record is made in pieces, between which Python can answer Ctrl-C. This many numbers take a map
# about half a second, and a flow's sample costs as much as a few hundred of its steps.
_PIECE, _COSTLIER = 2**27, 256


def trajectory(
    system: System,
    start: ArrayLike | None = None,
    steps: int = 1000,
    discard: int = 0,
    dtype: DTypeLike = float,
) -> Array:
    """An orbit of the free system.

    Args:
        system: Any system.
        start: One state `(d,)`, or a batch `(n, d)`. The default is the system's own.
        steps: How many states to return.
        discard: How many steps to run first. With none, the first state is the start itself.
        dtype: `float32` for single precision.

    Returns:
        `(steps, d)`, or `(n, steps, d)` for a batch.

    Raises:
        ChaosError: If an orbit diverges, or cannot be integrated accurately. Under `jit`, `vmap`
            or `grad`, an inaccurate one is NaN from there on instead.

    Example:
        >>> cx.trajectory(cx.systems.Logistic(), 0.25, steps=3).tolist()
        [[0.25], [0.75], [0.75]]
    """
    starts, single = as_starts(as_system(system), start)
    steps, discard = as_count("steps", steps), as_count("discard", discard, least=0)
    dtype = as_dtype(dtype)
    lanes_used = 1 if single else max(len(starts), batch.FEW)
    size = lanes_used * steps * starts.shape[1] * np.dtype(dtype).itemsize
    require_memory(f"A trajectory of {steps:,} steps", size, "ask for fewer steps or starts")
    dimension = starts.shape[1]
    system = system.stamped(dimension).audited(starts)

    def compute(system: System, dtype: DTypeLike) -> tuple:
        return _record(*cast((system, starts[0] if single else starts), dtype), steps, discard)

    series, flagged = faithfully(compute, system, dimension, dtype)
    if not is_traced((series, starts)):
        limits = UNBOUNDED * np.abs(starts).max(axis=1, initial=1, keepdims=True)
        last = np.asarray(series)[..., -1, :]
        bounded = np.all(np.abs(last) < limits, axis=1).reshape(last.shape[:-1])
        # The flag may be that of a step beyond the last state, which then is not NaN.
        require_bounded(system, bounded, np.asarray(flagged) & ~bounded, dimension)
    return jax.device_put(series)


def sample_attractor(system: System, count: int, key: Array | None = None) -> Float[Array, "n d"]:
    """Random states on the attractor that the system's `start` leads to.

    A pilot orbit gives seeds all over the attractor. Each sample is a slightly displaced seed,
    run for a hundred of the system's own time scales so that it settles and forgets the seed.
    For a driven flow the samples are states at time zero.

    Args:
        system: Any system with a `start`.
        count: How many states to draw.
        key: Seeds them.

    Returns:
        `(count, d)`.

    Raises:
        ChaosError: If the orbit from `start` diverges, or cannot be integrated accurately. Under
            `jit`, the samples are NaN instead.
    """
    (start,), _ = as_starts(as_system(system), None)
    count, key = as_count("count", count), as_key(key)
    require_memory(f"{count:,} samples", 8.0 * count * len(start), "ask for fewer")

    def compute(system: System, dtype: DTypeLike) -> Array:
        seeds, jitter, signs, settle, stays, flagged = batch.run(
            _pilot, *cast((system, start), dtype)
        )
        require_bounded(system, stays, flagged, len(start))
        system = system.audited(seeds if is_traced(seeds) else np.asarray(seeds))
        shared = cast(system, dtype), seeds, Noise(jitter, key, stream=4), signs, settle
        items = (np.arange(count, dtype=np.uint32),)
        width = batch.COSTLY if system.continuous else batch.CHEAP
        samples, bounded, inaccurate = batch.over_batch_staged(
            _SETTLING, settle, shared, items, width, len(start)
        )
        if not is_traced(bounded) and bounded.mean() < 0.9:
            raise ChaosError(
                f"{1 - bounded.mean():.0%} of the orbits near the one from `start` diverge, so it "
                "reaches no attractor. Check `start` and the parameters."
            )
        system.require_accuracy(inaccurate & bounded, len(start))
        if is_traced(samples):
            return jnp.where(stays & ~flagged & ~inaccurate[:, None], samples, jnp.nan)
        return samples

    return jax.device_put(faithfully(compute, system.stamped(len(start)), len(start)))


def as_starts(system: System, start: ArrayLike | None) -> tuple[Numbers, bool]:
    """`(n, d)` starts, by default the system's own, and whether there is a single one."""
    if start is None and system.start is None:
        raise ChaosError("The system has no `start`: give it a point in the attractor's basin.")
    return as_states("start", system.start if start is None else start, system.dimension)


def require_bounded(system: System, bounded: Numbers, inaccurate: Numbers, dimension: int) -> None:
    """Raise, where the flags are known, if an orbit diverged or is inaccurate."""
    if is_traced(bounded):
        return
    system.require_accuracy(inaccurate, dimension)
    if not np.all(bounded):
        which = f" number {np.argmin(bounded)}" if np.ndim(bounded) else ""
        raise ChaosError(
            f"The orbit from start{which} diverges or goes non-finite (or never returns to the "
            "section). Choose a start in the attractor's basin, or check the parameters."
        )


def _step(system: System, index: Array, carry: tuple) -> tuple:
    state, inaccurate = carry
    sample = system.advance(state, index)
    return sample.state, inaccurate if sample.inaccurate is None else inaccurate | sample.inaccurate


def coast(system: System, state: Array, first: Index, steps: Index) -> tuple[Array, Array]:
    """The state after `steps` steps that begin with number `first`, and the `inaccurate` flag."""
    init = state, jnp.bool_(False)
    return lanes.repeat(lambda index, carry: _step(system, first + index, carry), init, steps)


def is_bounded(state: Array, start: Array) -> Array:
    """Whether an orbit from `start` that came to `state` has not diverged."""
    return jnp.all(jnp.abs(state) < beyond_any_units(start))


def _record(system: System, states: Numbers, steps: int, discard: int) -> tuple:
    """The record from one state or a batch, and whether the integration was flagged."""
    eager, dimension = batch.is_eager(), states.shape[-1]
    # Narrow chunks keep a long record in the cache while it is turned round.
    width = batch.FEW if steps > 256 and not system.continuous else 4 * batch.FEW

    def run(first: int, skipped: int, count: int, *carry: Numbers) -> tuple:
        # As an array, the count can change without compiling. Reverse mode needs an integer.
        shared = (
            system,
            np.int32(first),
            np.int32(skipped) if eager and discard else skipped,
            count,
            not eager,
        )
        if states.ndim == 1:
            return batch.run(_trajectory, *shared, *carry)
        return batch.over_batch(_trajectory, shared, carry, width, dimension)

    work = dimension * (_COSTLIER if system.continuous else 1) * (width if states.ndim > 1 else 1)
    most = max(_PIECE // work, 64) if eager else steps + discard
    carry, first = (states, np.zeros(states.shape[:-1], bool)), 0
    while discard - first > most:
        # Without the wait, JAX would queue dozens of pieces, which run on after Ctrl-C.
        carry, first = jax.block_until_ready(run(first, most - 1, 1, *carry)[1]), first + most
    # The pieces are equally long, so that they share one compilation.
    length = -(-steps // -(-steps // most))
    piece, carry = run(first, discard - first, length, *carry)
    if length == steps:
        return piece, carry[1]
    series = np.empty((*states.shape[:-1], steps, dimension), states.dtype)
    for done in range(0, steps, length):
        piece, carry = run(discard + done, 0, length, *carry) if done else (piece, carry)
        series[..., done : done + length, :] = np.asarray(piece)[..., : steps - done, :]
    return series, carry[1]


def _trajectory(
    system: System,
    first: Array,
    skipped: Index,
    steps: int,
    checkpoint: bool,
    start: Array,
    flag: Array,
) -> tuple:
    """A piece of a record, and the state and the flag to go on from."""

    def body(index: Array, carry: tuple) -> tuple:
        shown = jnp.where(carry[1], jnp.nan, carry[0]) if system.continuous else carry[0]
        return _step(system, first + skipped + index, carry), shown

    state, inaccurate = coast(system, start, first, skipped)
    return lanes.scan(body, (state, flag | inaccurate), steps, checkpoint)[::-1]


def _pilot(system: System, start: Array) -> tuple:
    """Seeds along one orbit, how far to displace them, their signs, and the steps to settle.

    It coasts, measures the time scale step by step, and then takes a seed once a time scale. These
    are the legs of one loop, so that the system is compiled once.
    """
    count = min(_SEEDS, max(2**22 // len(start), 2))
    # Half as many legs again let a finely sampled flow reach its attractor.
    legs = 1 + _PILOT + count // 2 + count

    def time_scale(low: Array, high: Array, path: Array) -> Array:
        """The steps that a component takes to cross a quarter of its range."""
        steps = jnp.max((high - low) / 4 * _PILOT / jnp.where(path > 0, path, 1))
        return jnp.clip(jnp.nan_to_num(jnp.ceil(steps)), 1, _PILOT).astype(np.int32)

    def leg(number: Array, carry: tuple) -> tuple:
        before, inaccurate, time, (low, high, path), seeds = carry
        steps = jnp.where(number <= _PILOT, 1, time_scale(low, high, path))
        steps = jnp.where(number == 0, _PILOT, steps)
        state, flag = coast(system, before, time, steps)
        moved = jnp.abs(system.space.difference(state, before))
        wider = jnp.minimum(low, state), jnp.maximum(high, state), path + moved
        measures = jax.tree.map(
            lambda first, new, old: jnp.where(
                number == 0, first, jnp.where(number <= _PILOT, new, old)
            ),
            (state, state, 0 * state),
            wider,
            (low, high, path),
        )
        seeds = seeds.at[jnp.maximum(number - legs + count, 0)].set(state)
        return state, inaccurate | flag, time + steps, measures, seeds

    init = start, jnp.bool_(False), jnp.int32(0), (start,) * 3, jnp.tile(start, (count, 1))
    state, inaccurate, _, measures, seeds = lanes.repeat(leg, init, legs)
    settle = 100 * time_scale(*measures)
    # An orbit can also diverge slowly: it is far out, and still growing.
    earlier = jnp.maximum(100 * jnp.abs(seeds[: count // 2]).max(axis=0), DIVERGED * jnp.abs(start))
    bounded = is_bounded(state, start) & jnp.all(jnp.abs(state) <= jnp.maximum(earlier, DIVERGED))
    signs = 1 * jnp.all(seeds >= 0, axis=0) - 1 * jnp.all(seeds <= 0, axis=0)
    jitter = _JITTER * seeds.std(axis=0)
    return seeds, jitter, signs.astype(start.dtype), settle, bounded, inaccurate


def _displaced_seed(
    system: System, seeds: Array, jitter: Noise, signs: Array, steps: Array, lane: Array
) -> tuple:
    seed = _seed(seeds, jitter, lane)
    start = system.space.displaced(seed, jitter(lane, jnp.int32(0)))
    # What is never negative, such as a population, may have no attractor on the other side.
    return jnp.where(signs * start < 0, -start, start), jnp.bool_(False)


def _settle(
    system: System,
    seeds: Array,
    jitter: Noise,
    signs: Array,
    steps: Array,
    lane: Array,
    carry: tuple,
    first: Array,
    last: Array,
) -> tuple:
    return lanes.repeat(
        lambda index, carry: _step(system, index - steps, carry), carry, last, first
    )


def _settled(
    system: System,
    seeds: Array,
    jitter: Noise,
    signs: Array,
    steps: Array,
    lane: Array,
    carry: tuple,
) -> tuple:
    # The displacement can cross the basin's edge where the attractor touches it.
    (state, inaccurate), seed = carry, _seed(seeds, jitter, lane)
    size = lanes.larger(jnp.abs(seed), jitter.levels * (1 / _JITTER))
    bounded = jnp.all(jnp.abs(state) < DIVERGED * lanes.larger(size, 1.0))
    return jnp.where(bounded, state, seed), bounded, inaccurate


def _seed(seeds: Array, jitter: Noise, lane: Array) -> Array:
    word, _ = threefry(jitter.keys, lane, np.uint32(1))
    return lanes.take(seeds, word[0] % np.uint32(len(seeds)))


_SETTLING = Staged(_displaced_seed, _settle, _settled)
