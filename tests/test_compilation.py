"""New parameter values, keys, batch sizes and an equal lambda compile nothing."""

import jax
import numpy as np
import pytest
from support import quick_design

import chaosjax as cx


def waiting(c):
    return cx.Hold(cx.NoControl(c.goal, c.kick), c.kick.bound)


def simulated(c, **options):
    return cx.simulate(c.system, waiting(c), c.starts, tol=c.kick.bound, key=c.key, **options)


class Case:
    def __init__(self, r, count, seed):
        self.system, self.goal = (
            cx.Map(lambda s, p: p["r"] * s * (1 - s), {"r": r}, 0.3, (0, 1)),
            1 - 1 / r,
        )
        self.starts, self.key = np.linspace(0.1, 0.9, count), jax.random.key(seed)
        self.kick, self.steps = cx.Kick(r / 100), 60 + seed


CALLS = {
    "a step": lambda c: c.system(c.starts),
    "trajectory": lambda c: cx.trajectory(c.system, c.starts, 9, discard=c.steps),
    "sample_attractor": lambda c: cx.sample_attractor(c.system, len(c.starts), c.key),
    "lyapunov": lambda c: cx.lyapunov(c.system, c.starts, c.steps),
    "fixed_point": lambda c: cx.fixed_point(c.system, c.goal + 0.01),
    "periodic_orbits": lambda c: cx.periodic_orbits(c.system, 2, c.key, guesses=len(c.starts)),
    "jiggle": lambda c: cx.jiggle(c.system, c.kick, 9, key=c.key),
    "simulate": lambda c: simulated(c, steps=c.steps, observation_noise=c.kick.bound / 9),
    "record": lambda c: str(simulated(c, steps=60, record=True, dtype=np.float32)),
    "Feedback": lambda c: cx.Feedback(lambda s: 0.75 - s, c.goal, c.kick)(c.starts),
    "observe": lambda c: simulated(c, steps=c.steps, observe=lambda s: s[::-1]),
    "a controller": lambda c: cx.OGY(c.system, c.goal, c.kick)(c.starts),
    "learn": lambda c: cx.learn(waiting(c), c.starts, key=c.key)(c.starts),
    "tune": lambda c: cx.tune(
        c.system,
        cx.Pyragas(c.system, c.goal, c.kick, 0.1),
        c.starts,
        steps=9,
        iterations=2,
        window=2,
        key=c.key,
        progress=False,
    ),
    "design": lambda c: quick_design(c.system, c.goal, c.kick, key=c.key).steps_to_go(c.starts),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_second_call_compiles_nothing(name, compilations):
    jax.jit(lambda: name == "")()
    assert compilations, "A compilation must be seen."
    CALLS[name](Case(3.99, 1000, 0))
    count = len(compilations)
    CALLS[name](Case(3.9, 1100, 1))
    CALLS[name](Case(3.95, 99, 2))
    assert compilations[count:] == []
