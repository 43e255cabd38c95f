"""Well-known chaotic systems. Each is only a `Map`, `Flow` or `Network`, filled in.

Their arguments are the parameters in their equations, which also name their knobs, and a flow's
time between samples, `dt`. One that is no finite number raises a `ChaosError`. The flows pass
further keywords (`solver`, `substeps`, `tolerance`) on to `Flow`.
"""

from typing import TypedDict, Unpack

import diffrax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jax import Array

from ..core.checks import as_number, as_positive
from ..core.types import ArrayLike, Numbers
from .flow import Flow
from .network import Network
from .system import Map


class Integration(TypedDict, total=False):
    """How a flow is integrated. See `Flow`."""

    solver: diffrax.AbstractSolver
    substeps: int
    tolerance: float


def _params(**values: ArrayLike) -> dict[str, Numbers]:
    return {name: as_number(name, value) for name, value in values.items()}


def _logistic(state: Array, p: dict) -> Array:
    return p["r"] * state * (1 - state)


def Logistic(r: ArrayLike = 4.0) -> Map:
    """`x' = r x (1 - x)`, on [0, 1] (May, 1976)."""
    return Map(_logistic, _params(r=r), start=[0.3], domain=(0, 1))


def _henon(state: Array, p: dict) -> Array:
    x, y = state
    return jnp.array([1 - p["a"] * x * x + y, p["b"] * x])


def Henon(a: ArrayLike = 1.4, b: ArrayLike = 0.3) -> Map:
    """`x' = 1 - a x² + y`, `y' = b x` (Hénon, 1976)."""
    return Map(_henon, _params(a=a, b=b), start=[0.1, 0.1])


def _tent(state: Array, p: dict) -> Array:
    return p["slope"] * jnp.minimum(state, 1 - state)


def Tent(slope: ArrayLike = 1.99) -> Map:
    """`x' = slope * min(x, 1 - x)`, on [0, 1]. Its Lyapunov exponent is `ln slope` (Ott, 1993)."""
    return Map(_tent, _params(slope=slope), start=[0.3], domain=(0, 1))


def _ikeda(state: Array, p: dict) -> Array:
    x, y = state
    angle = p["phase"] - p["alpha"] / (1 + x * x + y * y)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([p["a"] + p["b"] * (x * cos - y * sin), p["b"] * (x * sin + y * cos)])


def Ikeda(
    b: ArrayLike = 0.9, phase: ArrayLike = 0.4, alpha: ArrayLike = 6.0, a: ArrayLike = 1.0
) -> Map:
    """`z' = a + b z exp(i (phase - α / (1 + |z|²)))`, for `z = x + iy`.

    It is Ikeda's ring cavity (1979), in the form of Hammel, Jones and Moloney (1985).
    """
    return Map(_ikeda, _params(b=b, phase=phase, alpha=alpha, a=a), start=[0.1, 0.1])


# Between two kicks the rods turn against friction, which takes their velocities y to L y and adds
# M y to their angles. Here L = exp(A) and M = A⁻¹ (L - I).
_FRICTION = np.array([[-2.0, 1.0], [1.0, -1.0]])
_SLOWING = scipy.linalg.expm(_FRICTION)
_TURNING = np.linalg.solve(_FRICTION, _SLOWING - np.eye(2))


def _double_rotor(state: Array, p: dict) -> Array:
    slowing, turning = (matrix.astype(state.dtype) for matrix in (_SLOWING, _TURNING))
    angles = state[:2] + turning @ state[2:]
    torques = jnp.array([jnp.sin(angles[0]) / 2**0.5, jnp.sin(angles[1])])
    return jnp.concatenate([angles, slowing @ state[2:] + p["f0"] * torques])


def DoubleRotor(f0: ArrayLike = 9.0) -> Map:
    """Two jointed rods, kicked with the strength `f0` (Romeiras, Grebogi, Ott and Dayawansa, 1992).

    `x' = x + M y`, `y' = L y + f0 (sin x₁' / √2, sin x₂')`, with `L = exp(A)`, `M = A⁻¹ (L - I)`
    and `A = [[-2, 1], [1, -1]]`. The state is the two angles x, from 0 to 2π, and their rates y. It
    has two positive Lyapunov exponents, and 36 fixed points.
    """
    angles = dict.fromkeys((0, 1), 2 * np.pi)
    return Map(_double_rotor, _params(f0=f0), start=[1.0, 2.0, 0.5, 0.5], angles=angles)


def _lorenz(t: Array, state: Array, p: dict) -> Array:
    x, y, z = state
    return jnp.array([p["sigma"] * (y - x), x * (p["rho"] - z) - y, x * y - p["beta"] * z])


def Lorenz(
    sigma: ArrayLike = 10.0,
    rho: ArrayLike = 28.0,
    beta: ArrayLike = 8 / 3,
    dt: ArrayLike = 0.1,
    **options: Unpack[Integration],
) -> Flow:
    """`ẋ = σ (y - x)`, `ẏ = x (ρ - z) - y`, `ż = x y - β z` (Lorenz, 1963)."""
    params = _params(sigma=sigma, rho=rho, beta=beta)
    return Flow(_lorenz, params, dt, start=[-5.8, -8.9, 17.5], **options)


def _rossler(t: Array, state: Array, p: dict) -> Array:
    x, y, z = state
    return jnp.array([-y - z, x + p["a"] * y, p["b"] + z * (x - p["c"])])


def Rossler(
    a: ArrayLike = 0.2,
    b: ArrayLike = 0.2,
    c: ArrayLike = 5.7,
    dt: ArrayLike = 0.1,
    **options: Unpack[Integration],
) -> Flow:
    """`ẋ = -y - z`, `ẏ = x + a y`, `ż = b + z (x - c)` (Rössler, 1976)."""
    return Flow(_rossler, _params(a=a, b=b, c=c), dt, start=[0.0, -6.0, 0.03], **options)


def _chua(t: Array, state: Array, p: dict) -> Array:
    x, y, z = state
    diode = p["m1"] * x + (p["m0"] - p["m1"]) * jnp.clip(x, -1, 1)
    return jnp.array([p["alpha"] * (y - x - diode), x - y + z, -p["beta"] * y])


def Chua(
    alpha: ArrayLike = 15.6,
    beta: ArrayLike = 28.0,
    m0: ArrayLike = -8 / 7,
    m1: ArrayLike = -5 / 7,
    dt: ArrayLike = 0.1,
    **options: Unpack[Integration],
) -> Flow:
    """Chua's circuit: `ẋ = α (y - x - h(x))`, `ẏ = x - y + z`, `ż = -β y` (Matsumoto, 1984).

    The diode's h has the slope `m0` between -1 and 1, and `m1` outside.
    """
    params = _params(alpha=alpha, beta=beta, m0=m0, m1=m1)
    return Flow(_chua, params, dt, start=[0.7, 0.0, 0.0], **options)


def _duffing(t: Array, state: Array, p: dict) -> Array:
    x, v = state
    return jnp.array([v, x - x**3 - p["delta"] * v + p["gamma"] * jnp.cos(p["omega"] * t)])


def Duffing(
    delta: ArrayLike = 0.25,
    gamma: ArrayLike = 0.4,
    omega: ArrayLike = 1.0,
    dt: ArrayLike | None = None,
    **options: Unpack[Integration],
) -> Flow:
    """The driven double well, `ẍ + δ ẋ - x + x³ = γ cos ωt` (Holmes, 1979). The state is (x, ẋ).

    By default it is sampled once a period of the drive, which makes it a time-invariant map.
    """
    params = _params(delta=delta, gamma=gamma, omega=omega)
    dt = 2 * np.pi / as_positive("omega", omega) if dt is None else dt
    return Flow(_duffing, params, dt, start=[0.1, 0.1], **options)


def _pendulum(t: Array, state: Array, p: dict) -> Array:
    angle, rate = state
    torque = p["gamma"] * jnp.cos(p["omega"] * t)
    return jnp.array([rate, torque - p["delta"] * rate - jnp.sin(angle)])


def Pendulum(
    delta: ArrayLike = 0.5,
    gamma: ArrayLike = 1.5,
    omega: ArrayLike = 2 / 3,
    dt: ArrayLike | None = None,
    **options: Unpack[Integration],
) -> Flow:
    """The driven pendulum, `θ″ + δ θ′ + sin θ = γ cos ωt`. The state is (θ, θ′).

    θ is an angle, from -π to π. By default it is sampled once a period of the drive, which makes it
    a time-invariant map.
    """
    params = _params(delta=delta, gamma=gamma, omega=omega)
    dt = 2 * np.pi / as_positive("omega", omega) if dt is None else dt
    return Flow(_pendulum, params, dt, start=[0.1, 0.1], angles={0: (-np.pi, np.pi)}, **options)


def PaperNetwork(r: ArrayLike = 4.0, coupling: ArrayLike = 0.1) -> Network:
    """Six logistic maps on the graph of García's paper (arXiv:1903.05137, section 4.3)."""
    edges = [(0, 2), (0, 3), (0, 4), (1, 2), (1, 3), (1, 4), (1, 5), (2, 4), (3, 4), (4, 5)]
    adjacency = np.zeros((6, 6))
    adjacency[tuple(np.transpose(edges))] = 1
    return Network(Logistic(r), adjacency + adjacency.T, coupling)
