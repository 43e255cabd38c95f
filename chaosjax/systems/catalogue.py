"""Well-known chaotic systems. Each is only a `Map`, `Flow` or `Network`, filled in.

The flows pass further keywords (`solver`, `substeps`, `tolerance`) on to `Flow`.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from .flow import Flow
from .network import Network
from .system import Map


def _logistic(state: Array, p: dict) -> Array:
    return p["r"] * state * (1 - state)


def Logistic(r: Any = 4.0) -> Map:
    """`x' = r x (1 - x)`, on [0, 1] (May, 1976)."""
    return Map(_logistic, {"r": r}, start=[0.3], domain=(0, 1))


def _henon(state: Array, p: dict) -> Array:
    x, y = state
    return jnp.array([1 - p["a"] * x * x + y, p["b"] * x])


def Henon(a: Any = 1.4, b: Any = 0.3) -> Map:
    """`x' = 1 - a x² + y`, `y' = b x` (Hénon, 1976)."""
    return Map(_henon, {"a": a, "b": b}, start=[0.1, 0.1])


def _lorenz(t: Array, state: Array, p: dict) -> Array:
    x, y, z = state
    return jnp.array([p["sigma"] * (y - x), x * (p["rho"] - z) - y, x * y - p["beta"] * z])


def Lorenz(
    sigma: Any = 10.0, rho: Any = 28.0, beta: Any = 8 / 3, dt: Any = 0.1, **options: Any
) -> Flow:
    """`ẋ = σ (y - x)`, `ẏ = x (ρ - z) - y`, `ż = x y - β z` (Lorenz, 1963)."""
    params = {"sigma": sigma, "rho": rho, "beta": beta}
    return Flow(_lorenz, params, dt, start=[-5.8, -8.9, 17.5], **options)


def PaperNetwork(r: Any = 4.0, coupling: Any = 0.1) -> Network:
    """Six logistic maps on the graph of García's paper (arXiv:1903.05137, section 4.3)."""
    edges = [(0, 2), (0, 3), (0, 4), (1, 2), (1, 3), (1, 4), (1, 5), (2, 4), (3, 4), (4, 5)]
    adjacency = np.zeros((6, 6))
    adjacency[tuple(np.transpose(edges))] = 1
    return Network(Logistic(r), adjacency + adjacency.T, coupling)
