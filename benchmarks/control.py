"""Capture times under a bound, beside the classical controllers.

`python benchmarks/control.py scoreboard`, `unseen`, `waiting`, `keys` or `scaling`.
"""

import argparse
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import networkx as nx
import numpy as np
from timing import compared, seconds, show, timed, within

import chaosjax as cx

HENON, LOGISTIC, LORENZ = cx.systems.Henon(), cx.systems.Logistic(), cx.systems.Lorenz()
GUESSES = {id(HENON): [0.6, 0.2], id(LOGISTIC): 0.7, id(LORENZ): [8, 8, 27]}


def logistic_optimum(bound):
    """The least mean capture time at r = 4, from the exact sets that reach the goal in n steps."""
    reached, mean = np.array([[0.75 - bound, 0.75 + bound]]), 0.0
    while (outside := 1 - 2 / np.pi * np.diff(np.arcsin(reached**0.5)).sum()) > 1e-9:
        mean += outside
        half = np.sqrt(1 - reached) / 2
        widened = np.vstack([0.5 - half, 0.5 + half[:, ::-1]]) + np.array([-bound, bound])
        pieces = np.clip(np.vstack([reached, widened]), 0, 1)
        pieces = pieces[np.argsort(pieces[:, 0])]
        ends = np.maximum.accumulate(pieces[:, 1])
        opens = np.append(True, pieces[1:, 0] > ends[:-1])
        reached = np.column_stack([pieces[opens, 0], ends[np.roll(opens, -1)]])
    return mean


def trial(system, controller, tol, count, steps, noise=0):
    starts = cx.sample_attractor(system, count, key=jax.random.key(7))
    result = cx.simulate(system, controller, starts, steps=steps, tol=tol, observation_noise=noise)
    return result.summary()


def recording(system, samples, seed, noise=0):
    start = cx.sample_attractor(system, 20, key=jax.random.key(100 + seed))[0]
    series = np.asarray(cx.trajectory(system, start, steps=samples))
    return series + noise * np.random.default_rng(seed).normal(size=series.shape)


def classical(system, goal, actuator, tol, horizon=20):
    """Each classical controller's mean capture time, with its share held if that is short."""

    def cell(controller, count, steps):
        s = trial(system, controller, tol, count, steps)
        mean = "never" if np.isnan(s["capture_mean"]) else f"{s['capture_mean']:,.1f}"
        return mean if s["held"] >= 0.99 else f"{mean} ({s['held']:.0%} held)"

    few, many, long = (128, 1000, 2000) if system.continuous else (2000, 4000, 50_000)
    return {
        "shooting": cell(cx.Shooting(system, goal, actuator, horizon=horizon), few, 300),
        "saturated LQR": cell(cx.LQR(system, goal, actuator, wait=False), many, long),
        "waiting LQR": cell(cx.LQR(system, goal, actuator), many, long),
        "OGY": cell(cx.OGY(system, goal, actuator), many, long),
    }


def designed(system, goal, actuator, tol, sources, noise=0):
    """`design` with its default settings, from each source: the worst share and the range."""
    runs = []
    for source in sources:
        began = time.perf_counter()
        controller = cx.design(source, goal, actuator)
        taken = time.perf_counter() - began
        s = trial(system, controller, tol, 20_000 if system.continuous else 100_000, 400, noise)
        runs.append((s["held"], s["capture_mean"], taken))
    held, means, times = np.transpose(runs)
    mean = f"{means[0]:.3f}" if len(runs) == 1 else f"{means.min():.2f} to {means.max():.2f}"
    return {"design": mean, "held": f"{held.min():.2%}", "seconds": round(np.median(times), 1)}


def scoreboard(recordings):
    """Mean steps to capture. `tol` is the bound, and 0.02 under noise."""
    rows = [
        ("logistic", LOGISTIC, cx.Kick(0.01), 0, 0),
        ("logistic", LOGISTIC, cx.Kick(0.001), 0, 0),
        ("Hénon", HENON, cx.Kick(0.01), 10_000, 0),
        ("Hénon", HENON, cx.Kick(0.01), 1000, 0),
        ("Hénon", HENON, cx.Kick(0.01), 0, 0),
        ("Hénon", HENON, cx.Kick(0.001), 0, 0),
        ("Hénon", HENON, cx.Knob("a", 0.01), 0, 0),
        ("Hénon", HENON, cx.Kick(0.01), 10_000, 5e-4),
        ("Lorenz", LORENZ, cx.Kick(0.5), 0, 0),
        ("Lorenz", LORENZ, cx.Kick(0.1), 0, 0),
    ]
    for number, (name, system, actuator, samples, noise) in enumerate(rows, 1):
        goal, tol = cx.fixed_point(system, GUESSES[id(system)]), 0.02 if noise else actuator.bound
        sources, given = [system], "model"
        if samples:
            sources = [recording(system, samples, seed, noise) for seed in range(recordings)]
            given = f"{samples:,} samples" + f", noise {noise}" * bool(noise)
        row = {"#": number, "plant": f"{name}, {actuator}", "given": given}
        row |= designed(system, goal, actuator, tol, sources, noise)
        row["optimum"] = logistic_optimum(float(tol)) if system is LOGISTIC else None
        yield row | ({} if samples else classical(system, goal, actuator, tol))


def unseen(recordings):
    """Mean steps to capture on other systems, with the same default settings."""

    def standard(s, _):
        momentum = 0.5 * s[1] + 6 * jnp.sin(s[0])
        return jnp.array([(s[0] + momentum) % (2 * np.pi), momentum])

    def cubic(s, p):
        return jnp.array([s[1], -0.2 * s[0] + p["d"] * s[1] - s[1] ** 3])

    def shimizu(t, s, _):
        return jnp.array([s[1], s[0] - 0.75 * s[1] - s[0] * s[2], s[0] ** 2 - 0.45 * s[2]])

    rotor = cx.Map(standard, start=[1.0, 1.0])
    holmes = cx.Map(cubic, {"d": 2.75}, start=[0.5, 0.5])
    flow = cx.Flow(shimizu, dt=0.5, start=[0.1, 0.1, 0.1])
    cases = [
        ("kicked rotor", rotor, [np.pi, 0], cx.Kick(0.03), 0.03, 0),
        ("Holmes's cubic map", holmes, [1.2, 1.2], cx.Knob("d", 0.005), 0.01, 0),
        ("Holmes's cubic map", holmes, [1.2, 1.2], cx.Kick(0.005), 0.005, 3000),
        ("Ikeda", cx.systems.Ikeda(), [0.5, 0.25], cx.Kick(0.01), 0.01, 3000),
        ("Shimizu–Morioka", flow, [0.7, 0, 1], cx.Kick(0.02), 0.02, 0),
    ]
    for name, system, guess, actuator, tol, samples in cases:
        goal = cx.fixed_point(system, guess)
        source = recording(system, samples, 0) if samples else system
        row = {
            "plant": f"{name}, {actuator}",
            "given": f"{samples:,} samples" if samples else "model",
        }
        row |= designed(system, goal, actuator, tol, [source])
        yield row | classical(system, goal, actuator, tol)


def waiting(recordings):
    """The waiting controllers: the share held in 30,000 steps, and the mean steps of those held."""
    rotor = cx.systems.DoubleRotor()
    cases = [
        ("Hénon", HENON, [0.6, 0.2], cx.Knob("a", 0.01), 0.01),
        ("Ikeda", cx.systems.Ikeda(), [0.5, 0.25], cx.Knob("a", 0.03), 0.01),
        ("double rotor", rotor, [4.872, 2.369, -4.555, 10.374], cx.Knob("f0", 1), 0.05),
    ]
    for name, system, guess, knob, tol in cases:
        goal, row = cx.fixed_point(system, guess), {"plant": f"{name}, {knob}"}
        controllers = {
            "OGY as published": cx.OGY(system, goal, knob, anywhere=True),
            "OGY in its tested region": cx.OGY(system, goal, knob, anywhere=False),
            "OGY": cx.OGY(system, goal, knob),
            "waiting LQR": cx.LQR(system, goal, knob),
        }
        for label, controller in controllers.items():
            s = trial(system, controller, tol, 4000, 30_000)
            row[label] = f"{s['held']:.0%}, {s['capture_mean']:,.0f}"
        yield row


def keys(recordings):
    """Mean steps to capture for four keys of `design`, on the rows that depend on it the most."""
    ring = cx.Network(LOGISTIC, nx.cycle_graph(100))
    cases = [
        ("Hénon", HENON, [0.6, 0.2], 0.001, 100_000),
        ("Lorenz", LORENZ, [8, 8, 27], 0.5, 10_000),
        ("ring of 100", ring, 0.7, 0.01, 2000),
    ]
    for name, system, guess, bound, count in cases:
        goal, row = cx.fixed_point(system, guess), {"plant": f"{name}, kick {bound}"}
        for seed in range(4):
            controller = cx.design(system, goal, cx.Kick(bound), key=jax.random.key(seed))
            row[f"key {seed}"] = trial(system, controller, bound, count, 200)["capture_mean"]
        yield row


def row_g():
    """A designed controller beside shooting. Noise keeps both out of their hold, and so at work."""
    for name, system, bound, budget in (("Hénon", HENON, 0.01, 10), ("Lorenz", LORENZ, 0.5, 60)):
        arguments = system, cx.fixed_point(system, GUESSES[id(system)]), cx.Kick(bound)
        taken = seconds(lambda arguments=arguments: cx.design(*arguments))
        yield within(f"G  design for {name}", taken, taken, budget)

    goal, kick = cx.fixed_point(HENON, [0.6, 0.2]), cx.Kick(0.001)
    starts = np.asarray(cx.sample_attractor(HENON, 65_536))
    ours, theirs = cx.design(HENON, goal, kick), cx.Shooting(HENON, goal, kick)

    def batched(controller, starts):
        options = {"steps": 60, "tol": 0.001, "observation_noise": 0.002}
        return timed(lambda: cx.simulate(HENON, controller, starts, **options), 60 * len(starts))

    yield compared(
        "G  design, in batch", batched(ours, starts), "shooting", batched(theirs, starts[:4096]), 20
    )

    def called(controller):
        return timed(lambda: [np.asarray(controller(state)) for state in starts[:2000]], 2000)

    call = called(ours)
    yield compared("G  one controller(state)", call, "shooting", called(theirs))
    yield within("G  one controller(state)", call.first, 1 / call.rate, 50e-6)


def scaling(recordings):
    """Hénon's mean steps to capture against the bound of a kick."""
    import matplotlib.pyplot as plt

    goal, rows = cx.fixed_point(HENON, [0.6, 0.2]), []
    for bound in np.logspace(-1, -4, 7):
        kick = cx.Kick(bound)
        quick = trial(HENON, cx.design(HENON, goal, kick), bound, 20_000, 400)
        waiting = cx.Hold(cx.NoControl(goal, kick), bound)
        slow = trial(HENON, waiting, bound, 1000, int(60 * bound**-1.4))
        rows.append({"bound": bound, "design": quick["capture_mean"], "held": quick["held"]})
        rows[-1] |= {"waiting": slow["capture_mean"], "its held": slow["held"]}

    bounds, quick, _, slow, _ = np.transpose([list(row.values()) for row in rows])
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    power, line = (
        np.polyfit(np.log(bounds), np.log(slow), 1),
        np.polyfit(np.log10(bounds), quick, 1),
    )
    axes[0].loglog(
        bounds, slow, "s-", color="#D55E00", label=f"wait and hold: bound$^{{{power[0]:.2f}}}$"
    )
    axes[0].loglog(bounds, quick, "o-", color="#0072B2", label="design")
    axes[1].semilogx(bounds, quick, "o", color="#0072B2", label="design")
    label = f"{-line[0]:.1f} steps a decade"
    axes[1].semilogx(bounds, np.polyval(line, np.log10(bounds)), color="grey", label=label)
    for ax in axes:
        ax.set(xlabel="bound of a kick", ylabel="mean steps to capture", xlim=(0.15, 7e-5))
        ax.legend()
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "scaling.png", dpi=110)
    return rows


if __name__ == "__main__":
    studies = {study.__name__: study for study in (scoreboard, unseen, waiting, keys, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--recordings", type=int, default=10, help="how many for a row from data")
    arguments = parser.parse_args()
    study = studies[arguments.study]
    show(list(study(arguments.recordings)), study.__doc__)
