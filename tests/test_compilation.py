"""New parameter values, keys and batch sizes compile nothing."""

import jax
import numpy as np
import pytest

import chaosjax as cx

EVENTS = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **__: "backend_compile" in event and EVENTS.append(event)
)


def logistic(state, p):
    return p["r"] * state * (1 - state)


def waiting(c):
    return cx.Hold(cx.NoControl(c.goal, c.kick), c.kick.bound)


def simulated(c, **options):
    return cx.simulate(c.system, waiting(c), c.starts, tol=c.kick.bound, key=c.key, **options)


class Case:
    def __init__(self, r, count, seed):
        self.system, self.goal = cx.Map(logistic, {"r": r}, 0.3, (0, 1)), 1 - 1 / r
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
    "design": lambda c: cx.design(c.system, c.goal, c.kick, key=c.key).steps_to_go(c.starts),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_second_call_compiles_nothing(name, few_rounds):
    CALLS[name](Case(3.99, 1000, 0))
    assert EVENTS, "The first call of all must be seen."
    count = len(EVENTS)
    CALLS[name](Case(3.9, 1100, 1))
    CALLS[name](Case(3.95, 99, 2))
    assert EVENTS[count:] == []
