"""Lyapunov spectra, by repeated QR decomposition (Benettin, Galgani, Giorgilli and Strelcyn)."""

from typing import NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from jaxtyping import Float, Int, PyTree

from ..core import batch, lanes
from ..core.checks import as_count, is_traced
from ..core.memory import require_memory
from ..core.precision import cast
from ..core.scalarize import CARRIED
from ..core.stages import Staged
from ..core.types import ArrayLike, Flag, Numbers, Scalar, State
from ..rollout.floats import faithfully
from ..rollout.free import as_starts, coast, is_bounded, require_bounded
from ..systems.flow import Flow
from ..systems.section import Section
from ..systems.system import System, as_system

# Between two decompositions, the growths of two tangent vectors of a flow should differ by at most
# e to this power. That is a factor of about 150, which costs only two digits.
_SPREAD = 5.0
# Beyond this power, rounding shows in the smallest exponent: e^25 uses up 11 of float64's 16
# digits.
_RESOLVED = 25.0


def lyapunov(
    system: System, start: ArrayLike | None = None, steps: int = 10_000, discard: int = 200
) -> Array:
    """Compute all the Lyapunov exponents of a system.

    They are per unit of time for a flow, and per step for a map or a section. Their sampling error
    falls as one over the square root of `steps`; the spread over a batch of starts measures it.

    Args:
        system: Any map, flow, section or network.
        start: One state, or a batch of shape `(n, d)`. The default is the system's own start.
        steps: How many steps to average over.
        discard: How many steps to run first, for the orbit and the tangent directions to settle.

    Returns:
        The exponents, largest first, of shape `(d,)`, or `(n, d)` for a batch of starts.

    Raises:
        ChaosError: If an argument is invalid, the Jacobian would not fit in memory, the orbit
            escapes, or a flow cannot be integrated to its tolerance.

    Example:
        >>> print(f"{cx.lyapunov(cx.systems.Logistic())[0]:.2f}")  # ln 2
        0.69
    """
    starts, single = as_starts(as_system(system), start)
    steps, discard = as_count("steps", steps), as_count("discard", discard, least=0)
    as_count("`steps` and `discard` together", steps + discard)
    dimension = starts.shape[1]
    # This allows for ten d × d matrices of float64.
    require_memory("The Jacobian", 80.0 * dimension**2, "a full spectrum is for smaller systems")
    system = system.stamped(dimension).audited(starts)

    def run(loop: Staged, total: int, shared: tuple, *items: Numbers) -> PyTree:
        if single:
            return batch.run_staged(loop, total, *shared, *(item[0] for item in items))
        width = 4 * batch.FEW if system.continuous else batch.COSTLY
        return batch.over_batch_staged(loop, total, shared, items, width, dimension**2)

    def compute(system: System, dtype: DTypeLike) -> tuple:
        system, states = cast((system, starts), dtype)
        shared = np.int32(steps), np.int32(discard)
        if not isinstance(system, Section):
            return run(_SPECTRUM, steps + discard, (system, *shared), states, np.zeros(len(states)))
        # One return can contract by more than a float resolves, so the section's own Jacobian is of
        # no use. The flow is followed instead, sampled at the mean return time.
        means = run(_RETURN_TIME, steps, (system, shared[0]), states)
        return run(_SPECTRUM, steps + discard, (system, *shared), states, means.reshape(-1))

    exponents, bounded, inaccurate = faithfully(compute, system, dimension)
    require_bounded(system, bounded, inaccurate, dimension)
    if isinstance(system, Flow) and system.substeps and not is_traced(exponents):
        # With equal steps there is one decomposition a sample, which loses a direction that shrinks
        # fast. The spectrum is then computed again with adaptive steps.
        spread = np.subtract(np.asarray(exponents)[..., 0], np.asarray(exponents)[..., -1])
        if not np.all(spread * system.dt < _RESOLVED):
            return lyapunov(system.adaptive(), start, steps, discard)
    return jax.device_put(exponents)


class _Tangents(NamedTuple):
    """The state of an orbit, with the tangent vectors that are carried along it.

    Attributes:
        state: The present state.
        frame: The orthonormal tangent vectors, as columns, in units of `scale`.
        scale: The typical size of each component.
        total: The sum of the logarithms of each vector's growth so far.
        inaccurate: Whether any step missed the integrator's tolerance.
        pieces: How many parts a flow's sample is cut into, with a decomposition after each.
    """

    state: State
    frame: Float[Array, "d d"]
    scale: State
    total: State
    inaccurate: Flag
    pieces: Int[Array, ""]


def _underlying(system: System, start: Array, interval: Array) -> tuple[System, Array]:
    """The system and its start. For a section, its flow, sampled at the mean time of a return."""
    if not isinstance(system, Section):
        return system, start
    flow = system.flow.sampled(jnp.where(interval > 0, interval, system.flow.dt))
    return flow, system.lift(start)


def _is_subdivided(system: System) -> TypeGuard[Flow]:
    """Whether the system is a flow with adaptive steps, whose samples can be cut into parts."""
    return isinstance(system, Flow) and system.substeps is None


def _begin(
    system: System, steps: Array, discard: Array, start: State, interval: Scalar
) -> _Tangents:
    system, start = _underlying(system, start, interval)
    size = len(start)
    frame = np.linalg.qr(np.random.default_rng(0).normal(size=(size, size)))[0].astype(start.dtype)
    pieces = _pieces(system, start) if _is_subdivided(system) else jnp.int32(1)
    scale = lax.stop_gradient(jnp.abs(start))
    return _Tangents(start, frame, scale, jnp.zeros_like(start), jnp.bool_(False), pieces)


def _advance(
    system: System,
    steps: Array,
    discard: Array,
    start: State,
    interval: Scalar,
    at: _Tangents,
    first: Array,
    last: Array,
) -> _Tangents:
    system, pieces = _underlying(system, start, interval)[0], at.pieces
    if not _is_subdivided(system):
        return lanes.repeat(lambda i, at: _step(system, i, i < discard, at), at, last, first)
    part = system.sampled(system.dt / pieces)

    def sample(index: Array, at: _Tangents) -> _Tangents:
        done = index.astype(start.dtype) * pieces
        return lanes.repeat(lambda i, at: _step(part, done + i, index < discard, at), at, pieces)

    return lanes.repeat(sample, at, last, first)


def _step(system: System, index: Array, transient: Flag, at: _Tangents) -> _Tangents:
    def advance(state: Array) -> tuple:
        sample = system.advance(state, index)
        return sample.state, sample

    jacobian, sample = jax.jacfwd(advance, has_aux=True)(at.state)
    # Each component is measured by its own size, or rounding in a large one would swamp a small
    # one. The sizes are learned during the transient. A component that is almost zero gets a
    # thousandth of the size of the terms that feed it.
    sizes = lanes.larger(jnp.abs(sample.state), 1e-3 * jnp.abs(jacobian) @ jnp.abs(at.state))
    scale = lax.stop_gradient(jnp.where(transient & (sizes > at.scale), sizes, at.scale))
    before, after = (jnp.where(each > 0, each, 1) for each in (at.scale, scale))
    frame, growth = _orthonormal(jacobian * before * (1 / after)[:, None] @ at.frame)
    total = jnp.where(transient, 0, at.total + jnp.log(growth))
    inaccurate = at.inaccurate | (sample.inaccurate is not None and sample.inaccurate)
    return _Tangents(sample.state, frame, scale, total, inaccurate, at.pieces)


def _finish(
    system: System, steps: Array, discard: Array, start: State, interval: Scalar, at: _Tangents
) -> tuple[Float[Array, " exponents"], Flag, Flag]:
    exponents, bounded = -jnp.sort(-at.total) / steps, is_bounded(at.state, start)
    if isinstance(system, Section):  # The flow's exponents, without that along the flow.
        exponents = jnp.delete(
            exponents, jnp.argmin(jnp.abs(exponents)), assume_unique_indices=True
        )
        bounded &= jnp.isfinite(interval)
    elif isinstance(system, Flow):
        exponents /= system.dt
    return jnp.where(bounded & ~at.inaccurate, exponents, jnp.nan), bounded, at.inaccurate


def _add_returns(
    section: Section,
    steps: Array,
    start: State,
    carry: tuple[State, Scalar],
    first: Array,
    last: Array,
) -> tuple[State, Scalar]:
    def add(_: Array, carry: tuple) -> tuple:
        sample = section.advance(carry[0])
        return sample.state, carry[1] + sample.elapsed / steps

    return lanes.repeat(add, carry, last, first)


_SPECTRUM = Staged(_begin, _advance, _finish)
_RETURN_TIME = Staged(
    lambda section, steps, start: (start, jnp.zeros((), start.dtype)),
    _add_returns,
    lambda section, steps, start, carry: jnp.where(jnp.isfinite(carry[0].sum()), carry[1], jnp.nan),
)


def _orthonormal(matrix: Array) -> tuple[Array, Array]:
    """The Q of a QR decomposition, and the absolute values of R's diagonal.

    A small matrix is done by Gram–Schmidt, which costs less than a call to LAPACK.
    """
    if matrix.size > CARRIED:
        q, r = jnp.linalg.qr(matrix)
        return q, jnp.abs(jnp.diagonal(r))
    columns: list[Array] = []
    lengths = []
    for column, spare in zip(
        matrix.T, np.cos(np.arange(matrix.size) ** 2).reshape(matrix.shape), strict=True
    ):
        spare = spare.astype(matrix.dtype)
        for earlier in columns:
            column, spare = (v - jnp.sum(v * earlier) * earlier for v in (column, spare))
        lengths.append(jnp.sqrt(jnp.sum(column * column)))
        # A direction that the Jacobian wipes out is replaced.
        column = jnp.where(lengths[-1] > 0, column, spare)
        columns.append(column / jnp.where(lengths[-1] > 0, lengths[-1], jnp.linalg.norm(spare)))
    return jnp.stack(columns, axis=1), jnp.stack(lengths)


def _pieces(flow: Flow, start: Array) -> Array:
    """How many parts to cut a sample into, so that tangent vectors spread by at most `_SPREAD`.

    The spread of the rates is estimated from the traces of J and J², where J is the field's
    Jacobian, since these do not depend on the units. It is averaged over the first 32 samples.
    """

    def add(index: Array, carry: tuple) -> tuple:
        state, total = carry
        rates = jax.jacfwd(flow.velocity, 1)(index * flow.dt, state)
        spread = jnp.abs(jnp.trace(rates)) + jnp.sqrt(jnp.abs(jnp.sum(rates * rates.T)))
        return coast(flow, state, index, 1)[0], total + spread / 32

    spread = lanes.repeat(add, (start, jnp.zeros((), start.dtype)), 32)[1]
    return jnp.clip(jnp.nan_to_num(jnp.ceil(spread * flow.dt / _SPREAD)), 1, 1000).astype(np.int32)
