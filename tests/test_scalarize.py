"""Code run on scalars must give what it gives on arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax import lax

import chaosjax as cx
from chaosjax.core import lanes
from chaosjax.core.scalarize import on_scalars

MATRIX = np.arange(16.0).reshape(4, 4) / 7
PICK = np.array([3, 0, 0])

SCALAR_ONLY = {
    "roll": lambda s: jnp.roll(s, 1) * jnp.roll(s, -2) - s[::-1],
    "matrix": lambda s: MATRIX @ s + s @ MATRIX,
    "outer": lambda s: (jnp.outer(s, s) @ MATRIX).T.sum(axis=0),
    "set": lambda s: s.at[0].set(s[1]).at[2:].add(s[:2]),
    "repeated add": lambda s: s.at[PICK].add(s[1:]),
    "pick": lambda s: jnp.concatenate([s[PICK], s[-1:]]),
    "where": lambda s: jnp.where(s > 0, jnp.sin(s), jnp.clip(s, -0.5, 0.5)),
    "reduce": lambda s: s * s.max() + s.prod() - jnp.linalg.norm(s) * jnp.all(s < 1),
    "pad": lambda s: jnp.pad(jnp.diff(s), (1, 0)) + jnp.tile(jnp.split(s, 2)[1], 2),
}
WITH_FALLBACK = {
    "sort": lambda s: jnp.sort(s) + jnp.cumsum(s),
    "traced index": lambda s: s * s[jnp.argmax(s)],
    "out of bounds": lambda s: s.at[np.array([1, 9, 2, 0])].get(mode="fill", fill_value=7.0),
    "solve": lambda s: jnp.linalg.solve(MATRIX + 9 * np.eye(4), s),
    "branch": lambda s: lax.cond(s[0] > 0, lambda: 2 * s, lambda: -s),
    "custom derivative": jax.nn.relu,
    "complex": lambda s: jnp.exp(1j * s).real,
    "random": lambda s: s + jax.random.normal(jax.random.key(1), (4,)),
    "large": lambda s: (jnp.ones((200, 4)) * s).mean(axis=0),
    "wide product": lambda s: (
        s * jnp.dot(*[(60 * s).astype("i1")] * 2, preferred_element_type="i4")
    ),
    "narrow product": lambda s: s * jnp.dot(*[(60 * s).astype("i1")] * 2),
    "boolean product": lambda s: s * ((MATRIX > 1) @ (s > 0)),
    "half precision": lambda s: s * lax.stop_gradient(jnp.tile(s, 9).astype("f2").sum()),
    "apply": lambda s: s + lax.stop_gradient(s).at[1].apply(jnp.cos),
    "multiply at": lambda s: s + lax.stop_gradient(s).at[PICK].multiply(2.0).at[1].max(0.3),
    "split bits": lambda s: s * lax.bitcast_convert_type(jnp.round(4 * s), "u1")[:, 6],
    "joined bits": lambda s: s * lax.bitcast_convert_type((9 * s).astype("i1"), "i4") / 1e9,
    "barrier": lambda s: jnp.multiply(*lax.optimization_barrier((s, s[:1]))),
    "permuted reshape": lambda s: lax.reshape(s.reshape(2, 2), (4,), (1, 0)),
    "batched product": lambda s: jnp.einsum("ij,ik->ij", s.reshape(2, 2), s.reshape(2, 2)).ravel(),
    "large quotient": lambda s: (jnp.round(1e3 * s) * 1e12 + 7) % 13.0 + s % 0.3,
    "loop": lambda s: lax.scan(lambda c, x: (c * x + 1, c), s[0], s)[1],
}
STATES = np.random.default_rng(0).normal(size=(5, 4))


@pytest.mark.parametrize("name", SCALAR_ONLY | WITH_FALLBACK)
def test_values_and_derivatives_are_unchanged(name):
    function = (SCALAR_ONLY | WITH_FALLBACK)[name]

    def both(s):
        pair = function, lambda s: lanes.call(function, s)
        return [(f(s), jax.jacrev(f)(s)) for f in pair]

    expected, found = jax.jit(jax.vmap(both))(STATES)
    for a, b in zip(expected, found, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-12, atol=1e-13)


@pytest.mark.parametrize("name", SCALAR_ONLY)
def test_no_array_is_left(name):
    unpacked, _ = on_scalars(SCALAR_ONLY[name], STATES[0])
    jaxpr = jax.make_jaxpr(unpacked)([list(STATES[0])]).jaxpr
    assert {var.aval.shape for equation in jaxpr.eqns for var in equation.outvars} <= {()}


OPERATIONS = SCALAR_ONLY | WITH_FALLBACK
# Each line of a program applies an operation to one earlier value, and combines it with another.
LINES = st.tuples(
    st.sampled_from(list(OPERATIONS)),
    st.sampled_from([jnp.add, jnp.multiply, jnp.maximum, jnp.arctan2]),
    st.integers(0, 9),
    st.integers(0, 9),
)


@given(st.lists(LINES, min_size=2, max_size=4))
def test_generated_programs_agree_with_plain_jax(lines):
    def program(s):
        values = [s]
        for name, combine, first, second in lines:
            result = OPERATIONS[name](values[first % len(values)])
            values.append(jnp.tanh(combine(result / 3, 0.1 + values[second % len(values)])))
        return sum(values[1:])

    def both(s):
        pair = program, cx.Map(lambda s, p: program(s))
        return [(f(s), jax.jacrev(f)(s)) for f in pair]

    for a, b in zip(*jax.jit(jax.vmap(both))(STATES), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-11)


def test_a_branch_runs_only_if_some_lane_needs_it():
    skipping = jax.vmap(lambda x: lanes.if_any(x > 0, lambda: x + 10))
    np.testing.assert_array_equal(skipping(jnp.array([-1.0, -2.0])), [0, 0])
    np.testing.assert_array_equal(skipping(jnp.array([-1.0, 2.0])), [9, 12])


@pytest.mark.parametrize(
    ("dtype", "most"), [(np.float64, 2**25), (np.float32, 2**10), (np.float64, 2.0**70)]
)
def test_the_remainder_is_the_c_librarys(dtype, most):
    rng = np.random.default_rng(0)
    y = (rng.normal(size=9000) * 10.0 ** rng.integers(-9, 9, 9000)).astype(dtype)
    x = y * (rng.uniform(-1, 1, 9000) * most ** rng.random(9000)).astype(dtype)
    multiples = y * np.trunc(x / y)
    x = np.concatenate([x, multiples, np.nextafter(multiples, 0), np.nextafter(multiples, y)])
    x, y = (v[np.abs(x) > 1e-25] for v in (x, np.tile(y, 4)))
    odd = [(np.nan, 2), (0, 0), (3, np.inf), (3, np.nan), (-4, 2)]
    odd += [(np.inf, 2), (3, 0), (1e30, 0.25)] * (most > 2**26)  # One of these slows all lanes.
    x, y = np.hstack([[x, y], np.transpose(odd)]).astype(dtype)
    with np.errstate(invalid="ignore"):
        expected = np.fmod(x, y)
    found = jax.jit(jax.vmap(lambda x, y: lanes.call(lax.rem, x, y)))(x, y)
    np.testing.assert_array_equal(found, expected)
    assert jax.grad(lambda *xs: lanes.call(jnp.mod, *xs), (0, 1))(7.0, 2.1) == (1, -3)
