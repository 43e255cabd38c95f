"""What a user would write instead of calling chaosjax: Numba loops, plain JAX and Diffrax.

The closed loops clip the kick, test for escape, and keep the capture time and the effort.
"""

import diffrax
import jax
import jax.numpy as jnp
import numba
import numpy as np

DWELL = 50


@numba.njit(inline="always", fastmath=True)
def _table(x, y, table, low, density):
    i = min(max(int((x - low[0]) * density[0]), 0), table.shape[0] - 1)
    j = min(max(int((y - low[1]) * density[1]), 0), table.shape[1] - 1)
    return table[i, j, 0], table[i, j, 1]


@numba.njit(inline="always", fastmath=True)
def _gp(x, y, centres, weights, rates):
    ux = uy = 0.0
    for i in range(centres.shape[1]):
        r = np.sqrt((x * rates[0] - centres[0, i]) ** 2 + (y * rates[1] - centres[1, i]) ** 2)
        k = (1 + r) * np.exp(-r)
        ux += k * weights[0, i]
        uy += k * weights[1, i]
    return ux, uy


def _henon_loop(policy):
    @numba.njit(parallel=True, fastmath={"contract", "reassoc"})
    def loop(starts, steps, model, goal, radius, bound, tol, noise):
        captures, efforts = np.full(len(starts), np.nan), np.zeros(len(starts))
        first, second, third = model
        for n in numba.prange(len(starts)):
            x, y = starts[n]
            streak, captured, effort = 0, -1, 0.0
            for t in range(steps):
                streak = streak + 1 if max(abs(x - goal[0]), abs(y - goal[1])) <= tol else 0
                if captured < 0 and streak >= DWELL:
                    captured = t + 1 - DWELL
                seen_x, seen_y = x, y
                if noise > 0:
                    seen_x += noise * np.random.standard_normal()
                    seen_y += noise * np.random.standard_normal()
                ux, uy = goal[0] - seen_x, goal[1] - seen_y
                if max(abs(ux), abs(uy)) > radius:
                    ux, uy = policy(seen_x, seen_y, first, second, third)
                ux, uy = min(max(ux, -bound), bound), min(max(uy, -bound), bound)
                if captured < 0:
                    effort += ux * ux + uy * uy
                x, y = 1 - 1.4 * (x + ux) ** 2 + y + uy, 0.3 * (x + ux)
                if not abs(x) < 1e8:
                    break
            captures[n] = captured if captured >= 0 else np.nan
            efforts[n] = effort
        return captures, efforts

    return loop


numba_henon_table = _henon_loop(_table)
numba_henon_gp = _henon_loop(_gp)


def plain_henon_table(steps, table, low, density, goal, radius, bound, tol):
    """`vmap` of `scan`, on arrays."""
    table, last = jnp.asarray(table), np.array(table.shape[:2]) - 1

    def step(carry, t):
        s, streak, captured, effort = carry
        distance = jnp.abs(s - goal).max()
        streak = jnp.where(distance <= tol, streak + 1, 0)
        captured = jnp.where((captured < 0) & (streak >= DWELL), t + 1 - DWELL, captured)
        i, j = jnp.clip(((s - low) * density).astype(int), 0, last)
        u = jnp.clip(jnp.where(distance <= radius, goal - s, table[i, j]), -bound, bound)
        x, y = s + u
        effort += jnp.where(captured < 0, u @ u, 0)
        return (jnp.array([1 - 1.4 * x * x + y, 0.3 * x]), streak, captured, effort), None

    return jax.jit(jax.vmap(lambda s: jax.lax.scan(step, (s, 0, -1, 0.0), jnp.arange(steps))[0]))


def numpy_henon(predict, starts, steps):
    """A NumPy loop around a scikit-learn model."""
    states = np.array(starts)
    for _ in range(steps):
        x, y = (states + predict(states)).T
        states = np.clip(np.column_stack([1 - 1.4 * x * x + y, 0.3 * x]), -9, 9)
    return states


_TABLEAU = diffrax.Tsit5.tableau
(_A21,), (_A31, _A32), (_A41, _A42, _A43), _A5, _A6, _B = (tuple(a) for a in _TABLEAU.a_lower)


@numba.njit(inline="always", fastmath=True)
def _lorenz(s):
    x, y, z = s
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


@numba.njit(inline="always", fastmath=True)
def _plus(s, h, k):
    return s[0] + h * k[0], s[1] + h * k[1], s[2] + h * k[2]


@numba.njit(inline="always", fastmath=True)
def _plus4(s, h, a, k1, k2, k3, k4):
    return _plus(_plus(_plus(_plus(s, h * a[0], k1), h * a[1], k2), h * a[2], k3), h * a[3], k4)


@numba.njit(parallel=True, fastmath=True)
def numba_lorenz(starts, samples, substeps, goal, tol):
    """Tsit5 at 0.01, with the capture time taken every `substeps` steps."""
    finals, captures, h = np.empty_like(starts), np.full(len(starts), -1), 0.01
    for n in numba.prange(len(starts)):
        s, streak = (starts[n, 0], starts[n, 1], starts[n, 2]), 0
        for t in range(samples):
            distance = max(abs(s[0] - goal[0]), abs(s[1] - goal[1]), abs(s[2] - goal[2]))
            streak = streak + 1 if distance <= tol else 0
            if captures[n] < 0 and streak >= DWELL:
                captures[n] = t + 1 - DWELL
            for _ in range(substeps):
                k1 = _lorenz(s)
                k2 = _lorenz(_plus(s, h * _A21, k1))
                k3 = _lorenz(_plus(_plus(s, h * _A31, k1), h * _A32, k2))
                k4 = _lorenz(_plus(_plus(_plus(s, h * _A41, k1), h * _A42, k2), h * _A43, k3))
                k5 = _lorenz(_plus4(s, h, _A5, k1, k2, k3, k4))
                k6 = _lorenz(_plus(_plus4(s, h, _A6, k1, k2, k3, k4), h * _A6[4], k5))
                s = _plus(_plus(_plus4(s, h, _B, k1, k2, k3, k4), h * _B[4], k5), h * _B[5], k6)
        finals[n, 0], finals[n, 1], finals[n, 2] = s
    return finals, captures


def diffrax_solve(field, params, steps):
    """`vmap(diffeqsolve)`, with Tsit5 at 0.01."""

    def solve(start):
        term, solver = diffrax.ODETerm(field), diffrax.Tsit5()
        return diffrax.diffeqsolve(term, solver, 0, steps / 100, 0.01, start, params).ys

    return jax.jit(jax.vmap(solve))
