"""Time every public function and command: `python benchmarks/calls.py [NAME ...]`.

Each row runs in a process of its own, on systems that are not in the catalogue. It makes a first
call on a small input; a second with other parameters, another key and a slightly other size; and
one on a large input.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from timing import machine, seconds, show
from typer.testing import CliRunner

import chaosjax as cx
from chaosjax.cli import app

ROWS = {}


def row(name, small, large=None, unit=""):
    """Registers `prepare(size, turn)`, which returns the call to time. `turn` is 0 or 1."""
    return lambda prepare: ROWS.setdefault(name, (prepare, small, large, unit))[0]


def _lozi(s, p):
    return jnp.array([1 - p["a"] * jnp.abs(s[0]) + s[1], p["b"] * s[0]])


def _rotor(s, p):
    momentum = 0.5 * s[1] + p["k"] * jnp.sin(s[0])
    return jnp.array([(s[0] + momentum) % (2 * np.pi), momentum])


def _ricker(s, p):
    return s * jnp.exp(p["r"] - s)


def _lorenz96(t, s, p):
    return (jnp.roll(s, -1) - jnp.roll(s, 2)) * jnp.roll(s, 1) - s + p["f"]


def _sprott(t, s, p):
    return jnp.array([s[1], s[2], -p["a"] * s[2] + s[1] ** 2 - s[0]])


def lozi(turn):
    return cx.Map(_lozi, {"a": 1.7 + turn / 1e3, "b": 0.3}, [0.1, 0.1])


def rotor(turn):
    return cx.Map(_rotor, {"k": 6 + turn / 1e3}, [1.0, 1.0])


def ricker(turn):
    return cx.Map(_ricker, {"r": 3 + turn / 1e3}, [0.5], (0, 8))


def lorenz96(turn):
    return cx.Flow(_lorenz96, {"f": 8 + turn / 1e3}, 0.05, np.cos(np.arange(10)))


def jerk(turn):
    return cx.Flow(_sprott, {"a": 2.017 + turn / 1e3}, 0.5, [4.0, 2.0, 0.0])


def section(turn):
    return cx.Section(jerk(turn), 1, 0, -1)


def lattice(nodes, turn):
    ring = scipy.sparse.eye_array(nodes, k=1) + scipy.sparse.eye_array(nodes, k=1 - nodes)
    return cx.Network(ricker(turn), ring + ring.T, 0.02)


def goal(system):
    """The fixed point, in closed form, so that preparing a call compiles nothing for it."""
    p = system.params
    if "b" in p:
        return np.array([1, p["b"]]) / (1 + p["a"] - p["b"])
    return np.full(10, p["f"]) if "f" in p else np.array([np.pi, 0]) if "k" in p else p["r"][None]


def series(system, steps):
    return np.asarray(cx.trajectory(system, steps=steps, discard=200))


def teacher(turn):
    return cx.Nearest(cx.targets_from_series(series(lozi(turn), 2000), goal(lozi(turn))))


def table(turn):
    return cx.learn(teacher(turn), series(lozi(turn), 2000))


def jiggled(size, turn):
    states, shifts = cx.jiggle(ricker(turn), cx.Knob("r", 0.02), size)
    return np.asarray(states[:, 0]), np.asarray(shifts[:, 0])


def text_file(size, turn):
    columns = np.column_stack([np.arange(size), *jiggled(size, turn)])
    np.savetxt("run.csv", columns, "%.9g", ",", header="time,x,r", comments="")
    return "run.csv"


def _pull(goal, state):
    return goal - state


def simulation(make, size, turn, controller=None, wrap=lambda f: f, **options):
    system, key = make(turn), jax.random.key(turn)
    if controller is None:
        pull = jax.tree_util.Partial(_pull, goal(system))
        controller = lambda turn: cx.Feedback(pull, goal(system), cx.Kick(0.01))  # noqa: E731
    starts = np.resize(series(system, 2000), (size, system.dimension))
    run = partial(cx.simulate, system, controller(turn), steps=200, tol=0.01, key=key, **options)
    return partial(wrap(run), starts)


for name, large, arguments in [
    ("a map", 10**6, {"make": lozi}),
    ("a map with a sine", 10**6, {"make": rotor}),
    ("float32", 10**6, {"make": lozi, "dtype": jnp.float32}),
    ("both noises", 10**6, {"make": lozi, "observation_noise": 1e-4, "process_noise": 1e-4}),
    ("record=True", 10**5, {"make": lozi, "record": True}),
    ("under jit", 10**6, {"make": lozi, "wrap": jax.jit}),
    ("a flow of ten dimensions", 10**4, {"make": lorenz96}),
    ("the nearest target", 10**5, {"make": lozi, "controller": teacher, "process_noise": 0.02}),
]:
    row(f"simulate, {name}", 1000, large, "starts")(
        lambda size, turn, arguments=arguments: simulation(size=size, turn=turn, **arguments)
    )


@row("simulate, under grad", 100, 10**4, "starts")
def _(size, turn):
    def gradient(run):
        return jax.grad(lambda starts: run(starts).effort.mean())

    return simulation(lozi, size, turn, wrap=gradient)


for name, make, large in [("a map", rotor, 10**7), ("a flow", lorenz96, 10**5)]:
    row(f"trajectory, {name}", 1000, large, "steps")(
        lambda size, turn, make=make: partial(cx.trajectory, make(turn), steps=size)
    )
    row(f"lyapunov, {name}", 1000, large // 10, "steps")(
        lambda size, turn, make=make: partial(cx.lyapunov, make(turn), steps=size)
    )
    row(f"sample_attractor, {name}", 1000, large // 10, "states")(
        lambda size, turn, make=make: partial(
            cx.sample_attractor, make(turn), size, key=jax.random.key(turn)
        )
    )

for name, make in [("a map", lozi), ("a flow", lorenz96)]:
    row(f"fixed_point, {name}", 0)(
        lambda _, turn, make=make: partial(cx.fixed_point, make(turn), 1.1 * goal(make(turn)))
    )

for name, make, small, large in [("a map", lozi, 4, 14), ("a section", section, 1, 4)]:
    row(f"periodic_orbits, {name}", small, large, "points")(
        lambda size, turn, make=make: partial(cx.periodic_orbits, make(turn), size)
    )

for name in ("OGY", "LQR", "Shooting"):
    row(name, 0)(
        lambda _, turn, name=name: partial(
            getattr(cx, name), lozi(turn), goal(lozi(turn)), cx.Knob("a", 0.01)
        )
    )

for name, regressor, large in [
    ("Table", cx.Table(), 10**6),
    ("GP", cx.GP(), 10**5),
    ("Forest", cx.Forest(), 10**5),
    ("MLP", cx.MLP(), 10**6),
]:
    row(f"learn, {name}", 1000, large, "states")(
        lambda size, turn, regressor=regressor: partial(
            cx.learn, teacher(turn), series(lozi(turn), size), regressor, key=jax.random.key(turn)
        )
    )

for name, make, actuator in [
    ("a map", lozi, cx.Knob("a", 0.01)),
    ("a map with a sine", rotor, cx.Kick(0.03)),
]:
    row(f"design, {name}", 0)(
        lambda _, turn, make=make, actuator=actuator: partial(
            cx.design, make(turn), goal(make(turn)), actuator, key=jax.random.key(turn)
        )
    )


@row("Section", 0)
def _(_, turn):
    return partial(section, turn)


@row("periodic_orbit, a flow", 0)
def _(_, turn):
    return partial(cx.periodic_orbit, jerk(turn), [5.0, 0.0, -2.0], 9.3)


@row("periodic_orbits, a flow", 12, 40, "time units")
def _(size, turn):
    return partial(cx.periodic_orbits, jerk(turn), size)


@row("LQR, a flow", 0)
def _(_, turn):
    return partial(cx.LQR, lorenz96(turn), goal(lorenz96(turn)), cx.Force(1))


@row("design, a section", 0)
def _(_, turn):
    (orbit, *_) = cx.periodic_orbits(section(turn), 1)
    return partial(cx.design, section(turn), orbit, cx.Knob("a", 0.002))


@row("design, a recording", 2000, 10**6, "samples")
def _(size, turn):
    return partial(cx.design, series(lozi(turn), size), goal(lozi(turn)), cx.Kick(0.01))


@row("design, a network", 100, 30_000, "nodes")
def _(size, turn):
    return partial(cx.design, lattice(size, turn), goal(ricker(turn)), cx.Kick(0.1))


@row("choose_sites", 100, 100_000, "nodes")
def _(size, turn):
    return partial(cx.choose_sites, lattice(size, turn), size // 5)


@row("targets_from_series", 2000, 10**7, "samples")
def _(size, turn):
    return partial(cx.targets_from_series, series(lozi(turn), size), goal(lozi(turn)))


@row("targets_from_symbols", 4, 20, "symbols")
def _(size, turn):
    return partial(cx.targets_from_symbols, ricker(turn), goal(ricker(turn)), size)


@row("choose_targets", 2000, 10**5, "samples")
def _(size, turn):
    system, options = lozi(turn), {"peak": 9, "tol": 0.02, "progress": False}
    return partial(cx.choose_targets, system, goal(system), series(system, size), **options)


@row("controller(states)", 1000, 10**7, "states")
def _(size, turn):
    return partial(table(turn), series(lozi(turn), size))


@row("tune", 100, 1000, "iterations")
def _(size, turn):
    states = series(lozi(turn), 1000)
    student = cx.learn(teacher(turn), states, cx.MLP(iterations=500))
    return partial(cx.tune, lozi(turn), student, states, iterations=size, progress=False)


@row("sweep", 100, 10**4, "cells")
def _(size, turn):
    options = {"steps": 200, "tol": 0.02, "progress": False}
    trial = {"a": np.linspace(1.69, 1.71, size)}
    return partial(cx.sweep, lozi(turn), table(turn), 1000, trial=trial, **options)


@row("jiggle", 1000, 10**7, "steps")
def _(size, turn):
    return partial(cx.jiggle, ricker(turn), cx.Knob("r", 0.02), size, key=jax.random.key(turn))


@row("score", 1000, 10**7, "steps")
def _(size, turn):
    return partial(cx.score, *jiggled(size, turn), 3.0, tol=0.01)


@row("read", 1000, 10**6, "rows")
def _(size, turn):
    return partial(cx.read, text_file(size, turn))


for name in ("peaks", "suggest_embedding", "embed"):
    row(name, 10_000, 10**6, "samples")(
        lambda size, turn, name=name: partial(getattr(cx, name), series(jerk(turn), size)[:, 0])
    )


@row("orbits_from_series", 2000, 10**6, "samples")
def _(size, turn):
    return partial(cx.orbits_from_series, series(lozi(turn), size), 2)


@row("fit_model", 2000, 10**6, "samples")
def _(size, turn):
    return partial(cx.fit_model, *jiggled(size, turn))


@row("save and load", 128, 2048, "cells a side")
def _(size, turn):
    controller = cx.learn(teacher(turn), series(lozi(turn), 2000), cx.Table(size))
    return lambda: (cx.save("saved.npz", controller), cx.load("saved.npz"))


@row("print(result), to_frame", 1000, 10**7, "starts")
def _(size, turn):
    result = simulation(lozi, size, turn)()
    return lambda: (str(result), len(result.to_frame()))


@row("plot, four figures", 1000, 10**6, "states")
def _(size, turn):
    states, result = series(lozi(turn), size), simulation(lozi, size, turn)()
    targets, controller = cx.targets_from_series(states, goal(lozi(turn))), table(turn)

    def drawn():
        figures = (
            cx.plot.capture_times(result),
            cx.plot.return_map(states),
            cx.plot.targets(targets, states),
            cx.plot.policy(controller, states),
        )
        return [ax.figure.savefig(io.BytesIO()) for ax in figures]

    return drawn


def command(*arguments):
    def run():
        assert CliRunner().invoke(app, arguments).exit_code == 0

    return run


for name, options in [("inspect", []), ("design", ["--bound", "0.02"])]:
    row(f"chaosjax {name}", 2000, 10**6, "rows")(
        lambda size, turn, line=(name, "--knob", "r", "--force", *options): command(
            *line, text_file(size, turn)
        )
    )

row("import chaosjax", 0)(
    lambda size, turn: partial(subprocess.check_call, [sys.executable, "-c", "import chaosjax"])
)
row("chaosjax reproduce", 0)(lambda size, turn: command("reproduce"))


def measured(name):
    prepare, small, large, unit = ROWS[name]
    compiles = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: event.endswith("backend_compile_duration") and compiles.append(event)
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        line = {"call": name, "small": f"{small:,} {unit}" if small else ""}
        line["first, s"] = seconds(prepare(small, 0))
        second = prepare(small + small // 20, 1)
        compiles.clear()
        line |= {"second, s": seconds(second), "compiled again": len(compiles)}
        line["large"] = large and f"{large:,} {unit}"
        line["large, s"] = large and seconds(prepare(large, 1))
    return line | {"peak, GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the rows whose names contain one of these")
    parser.add_argument("--json", type=Path, help="also write the figures to this file")
    arguments = parser.parse_args()
    names = [n for n in ROWS if any(part in n for part in arguments.names or [""])]
    lines = []
    for name in sorted(names, key=str.lower):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            lines.append(pool.apply(measured, (name,)))
    show(lines, ", ".join(f"{name} {value}" for name, value in machine().items()))
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine(), "rows": lines}, indent=2))
