"""What `tune` gains, on fresh starts: `python benchmarks/tuning.py [names]`."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from timing import show

import chaosjax as cx

HENON = cx.systems.Henon()


def fresh(system, count):
    return cx.sample_attractor(system, count, key=jax.random.key(9))


def henon_gp():
    goal, series = cx.fixed_point(HENON, [0.6, 0.2]), cx.trajectory(HENON, steps=1000, discard=500)
    targets = cx.targets_from_series(series, goal, count=64, depth=9)
    return cx.learn(cx.Nearest(targets, cx.Kick(0.05)), series, cx.GP())


def measured(systems, controller, count, **options):
    runs = [cx.simulate(s, controller, fresh(s, count), **options).summary() for s in systems]
    held, mean = np.mean([(run["held"], run["capture_mean"]) for run in runs], axis=0)
    return f"{held:.2%} held" + f", {mean:.2f} steps" * bool(held)


def gp():
    """The paper's Hénon GP, under Kick(0.05)"""

    def measure(controller):
        return measured([HENON], controller, 20_000, steps=300, tol=0.02)

    return measure, (HENON, henon_gp(), cx.sample_attractor(HENON, 20_000)), {}


def mlp():
    """Lorenz under Force(50) on x: a 32 × 2 MLP, from the hold alone"""
    system, goal = cx.systems.Lorenz(dt=0.01), np.array([-(72**0.5), -(72**0.5), 27])
    force, starts = cx.Force(50, components=[0]), cx.sample_attractor(system, 20_000)
    teacher = cx.LQR(system, goal, force, wait=False, state_cost=1, control_cost=0.001)
    controller = cx.learn(cx.LQR(system, goal, force), starts, cx.MLP())

    def loss(state, u):
        return jnp.sum((state - goal) ** 2) + 0.001 * jnp.sum(u**2)

    def measure(controller):
        options = {"steps": 300, "tol": 0.5, "dwell": 1, "record": True}
        run = cx.simulate(system, controller, fresh(system, 4000), **options)
        cost = 0.01 * jax.vmap(jax.vmap(loss))(run.states[:, :-1], run.controls).sum(1).mean()
        return f"cost {cost:.1f}, {run.held.mean():.2%} within 0.5"

    print("The saturated LQR:", measure(teacher))
    return measure, (system, controller, starts), {"steps": 300, "loss": loss, "tol": 0.5}


def pyragas():
    """Rössler under delayed feedback on y, from a gain of 0.05"""
    system = cx.systems.Rossler()
    cycle = cx.periodic_orbit(system, [0, -8.4, 0.03], period=5.9)
    controller = cx.Pyragas(system, cycle, cx.Force(components=[1]), gain=0.05)

    def measure(controller):
        held = measured([system], controller, 500, steps=3000, tol=0.05)
        return f"gain {controller.gain[0, 1]:.3f}: {held}"

    options = {"steps": 1000, "iterations": 100}
    return measure, (system, controller, cx.sample_attractor(system, 500)), options


def robust():
    """The Hénon GP, over a ± 0.02"""
    plants = [cx.systems.Henon(a) for a in np.linspace(1.38, 1.42, 9)]

    def measure(controller):
        return measured(plants, controller, 4000, steps=70, tol=0.02)

    starts = cx.sample_attractor(HENON, 20_000)
    return measure, (HENON, henon_gp(), starts), {"spread": {"a": 0.02}, "tol": 0.02}


def row(task):
    measure, arguments, options = task()
    began = time.perf_counter()
    tuned = cx.tune(*arguments, **options)
    seconds = round(time.perf_counter() - began)
    before, after = measure(arguments[1]), measure(tuned)
    return {"task": task.__doc__, "before": before, "after": after, "seconds": seconds}


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (gp, mlp, pyragas, robust)}
    show([row(tasks[name]) for name in sys.argv[1:] or tasks])
