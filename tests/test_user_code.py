"""What runs is what the user's code says now, and only a change in that compiles."""

import argparse
import dataclasses
import functools
import gc
import io
import types
import weakref

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import chaosjax as cx
from chaosjax.core import compiled, jaxprs, lanes

STILL = cx.Map(lambda s, p: s)
RATE = 2.0


class Model:
    rate = 2.0

    def __call__(self, s):
        return self.scaled(s)

    def scaled(self, s):
        return self.rate * s


def by_a_global(patch):
    return lambda s: RATE * s, lambda rate: patch.setitem(globals(), "RATE", rate)


def by_a_closure(patch):
    rate = 2.0

    def change(new):
        nonlocal rate
        rate = new

    return lambda s: rate * s, change


def by_a_helper(patch):
    scope = {"helper": lambda s: 2.0 * s}
    exec("def outer(s): return helper(s)", scope)
    return scope["outer"], lambda rate: exec(f"def helper(s): return {rate} * s", scope)


def by_an_attribute(patch):
    model = Model()
    return model.scaled, lambda rate: setattr(model, "rate", rate)


def by_a_class(patch):
    return Model(), lambda rate: patch.setattr(Model, "rate", rate)


def by_a_module(patch):
    settings = types.ModuleType("settings")
    settings.rate = 2.0
    return lambda s: settings.rate * s, lambda rate: setattr(settings, "rate", rate)


def by_an_array(patch):
    matrix = 2 * np.eye(200)
    return lambda s: (matrix @ jnp.tile(s, 200))[-1:], functools.partial(np.fill_diagonal, matrix)


def by_an_option(patch):
    options = argparse.Namespace(rates={"main": [2.0]})
    function = jax.tree_util.Partial(lambda s, o=options: o.rates["main"][0] * s)
    return function, lambda rate: options.rates["main"].__setitem__(0, rate)


def by_an_operator(patch):
    class Rate(types.SimpleNamespace):
        def __rmul__(self, s):
            return self.value * s

    rate = Rate(value=2.0)
    return lambda s: s * rate, lambda new: setattr(rate, "value", new)


def by_a_file(patch):
    file = io.StringIO("2")
    return lambda s: float(file.read(file.seek(0) + 9)) * s, lambda rate: file.write(
        f"{rate}"[file.seek(0) :]
    )


def by_a_long_program(patch):
    rates = [2.0]
    return lambda s: sum(rates[0] * s for _ in range(64)) / 64, lambda rate: rates.insert(0, rate)


def by_a_callback(patch):
    rates = [2.0]

    def function(s):
        rate = rates[0]
        return jax.pure_callback(lambda x: rate * x, s, s, vmap_method="expand_dims")

    return function, lambda rate: rates.insert(0, rate)


WAYS = [way for name, way in globals().items() if name.startswith("by_")]


@pytest.mark.parametrize("way", WAYS)
def test_a_map_and_a_controller_follow_a_change(way, monkeypatch):
    function, change = way(monkeypatch)
    step = lambda s, p: function(s)  # noqa: E731
    system, law = cx.Map(step), cx.Feedback(function, 0.0)
    for rate in (2.0, 3.0, 2.0):
        change(rate)
        assert system([1.0]) == cx.Map(step)([1.0]) == rate
        assert law(1.0) == law([1.0, 1.0])[0] == rate


class Proportional(cx.Controller):
    goal: cx.Orbit
    actuator: cx.Kick

    def step(self, memory, observation):
        return memory, RATE * observation


def first_control(controller, system=STILL, **options):
    return cx.simulate(system, controller, 1.0, steps=2, tol=1, dwell=1, record=True, **options)


@pytest.mark.slow
def test_every_verb_follows_a_change(monkeypatch):
    system = cx.Map(lambda s, p: s / RATE + 1, start=[0.0])
    flow = cx.Flow(lambda t, s, p: (-RATE * s[1], RATE * s[0]), dt=1.0, start=[1.0, 0.0])
    section, network = cx.Section(flow, 1), cx.Network(system, np.eye(2))
    own = cx.Hold(Proportional(cx.Orbit(np.zeros((1, 1))), cx.Kick()), 0.1)
    mirror, observe = cx.Feedback(lambda s: s, 0.0), lambda s: RATE * s
    slow, options = cx.Feedback(lambda s: 2 - s, 2.0), {"steps": 3, "tol": 0.1, "dwell": 1}
    for rate in (2.0, 3.0):
        monkeypatch.setitem(globals(), "RATE", rate)
        found = {
            "trajectory": 1 / (cx.trajectory(system, 1.0, 2)[1, 0] - 1),
            "lyapunov": np.exp(-cx.lyapunov(system, steps=9)[0]),
            "fixed_point": 1 / cx.fixed_point(system, 1.0).multipliers[0],
            "sample_attractor": 1 / (1 - 1 / cx.sample_attractor(system, 2)[0, 0]),
            "network": 1 / (network([1.0, 1.0])[0] - 1),
            "flow": np.arccos(flow([1.0, 0.0])[0]),
            "section": 2 * np.pi / cx.simulate(section, slow, 1.0, **options).capture_duration[0],
            "controller": first_control(own).controls[0, 0, 0],
            "step": own.step(None, 1.0)[1][0],
            "observe": first_control(mirror, observe=observe).controls[0, 0, 0],
        }
        assert found == pytest.approx(dict.fromkeys(found, rate), rel=1e-5)


def test_a_changed_rule_for_a_derivative_is_followed():
    def slope(rate):
        same = jax.custom_jvp(lambda s: 0.5 * s)
        same.defjvp(lambda primals, tangents: (0.5 * primals[0], rate * tangents[0]))
        return np.exp(cx.lyapunov(cx.Map(lambda s, p: same(s)), 1.0, steps=9)[0])

    assert [slope(2.0), slope(3.0)] == pytest.approx([2, 3])


def test_an_earlier_function_is_not_traced_for_an_equal_one():
    rates = [2.0]
    assert cx.Map(lambda s, p: rates[0] * s + 7)([1.0]) == 9
    rates[0] = 5.0
    np.testing.assert_array_equal(cx.Map(lambda s, p: 2.0 * s + 7)(np.ones((99, 1))), 9)


def test_a_function_may_close_over_what_is_differentiated():
    rates = [0.0]
    system = cx.Map(lambda s, p: rates[0] ** 2 * s)

    def image(rate):
        rates[0] = rate
        return system([1.0])[0]

    assert [jax.grad(image)(rate) for rate in (2.0, 3.0)] == [4, 6]


def test_a_called_controller_can_be_collected():
    controller = Proportional(cx.Orbit(np.zeros((1, 1))), cx.Kick())
    assert controller(1.0) == 2
    alive = weakref.ref(controller)
    del controller
    gc.collect()
    assert alive() is None


def test_what_is_given_is_copied():
    array, holder = np.ones(1), Model()
    holder.rate = array
    systems = [cx.Map(lambda s, p: p * s, array, array), cx.Map(lambda s, p: p(s), holder, array)]
    controller = cx.Hold(cx.NoControl(cx.Orbit(array[None]), cx.Kick(array)), array)
    array[0] = 0.1
    for system in systems:
        assert system(system.start) == 1
    assert controller(0.5) == 0.5


@pytest.mark.parametrize("frozen", [False, True])
def test_a_dataclass_will_do_for_params(frozen):
    kind = dataclasses.make_dataclass("Params", ["rate", "shifts"], frozen=frozen)

    def image(rate):
        return cx.Map(lambda s, p: p.rate * s + p.shifts[1], kind(rate, np.arange(2.0)))([3.0])[0]

    assert [image(1.0), image(2.0), jax.grad(image)(2.0)] == [4, 7, 3]


@pytest.mark.parametrize("start", [None, [1.0, 2.0, 3.0]])
def test_an_integer_stays_one_only_as_a_count_or_an_index(start):
    def step(s, p):
        for _ in range(p["rounds"]):
            s = p["rate"] * jnp.roll(s, p["shift"])
        return s.at[p["site"]].add(p["gift"])

    params = {"rounds": 2, "rate": 3, "shift": 1, "site": np.int64(0), "gift": 1}
    system, state = cx.Map(step, params, start), [1.0, 2.0, 3.0]
    assert system(state).tolist() == [19, 27, 9]
    assert system.with_params(params | {"rounds": 1, "rate": 0.5})(state).tolist() == [2.5, 0.5, 1]
    slopes = eqx.filter_grad(lambda system: system(state).sum())(cx.Map(step, params, state)).params
    assert (slopes["rate"], slopes["gift"], slopes["rounds"]) == (36, 1, None)
    with pytest.raises(cx.ChaosError, match="'rounds' is a count"):
        cx.jiggle(cx.Map(step, params, state), cx.Knob("rounds", 1), 9)


def test_a_seed_stays_an_integer():
    system = cx.Map(lambda s, p: s + jax.random.normal(jax.random.key(p["seed"])), {"seed": 3})
    assert system([0.0]).item() == jax.random.normal(jax.random.key(3)).item()


def test_a_kick_may_act_on_what_a_measured_goal_leaves_out():
    system = cx.Map(lambda s, p: (s[1], 2 * s[1]))
    law = cx.Feedback(lambda seen: -2 * seen, [0.0], cx.Kick(components=[1]))
    for controller in (law, cx.learn(law, np.linspace(-9, 9, 99), cx.GP(iterations=2))):
        options = {"steps": 2, "tol": 0.5, "dwell": 1, "observe": lambda s: s[0]}
        assert cx.simulate(system, controller, [1.0, 2.0], **options).peak > 1.9


def test_an_option_that_xla_does_not_know_is_dropped():
    known = compiled._CPU_OPTIONS[0]
    assert compiled._accepted((("xla_cpu_of_another_release", 1), known)) == (known,)


def test_loops_run_on_whole_arrays_if_programs_cannot_be_read(monkeypatch):
    monkeypatch.setattr(jaxprs, "can_evaluate", lambda: False)
    monkeypatch.delattr(jaxprs, "evaluate")
    doubled = lanes.repeat(lambda i, s: lax.rev(2 * s, (0,)), jnp.arange(3.0), 3)
    assert doubled.tolist() == [16, 8, 0]
