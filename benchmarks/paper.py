"""The measurements behind docs/method.md: `python benchmarks/paper.py readings` and so on."""

import argparse
import time

import jax
import numpy as np
from timing import seconds, show

import chaosjax as cx
from chaosjax.core.modules import replaced
from chaosjax.paper.experiments import EXPERIMENTS


def setting(name, seed, samples=None):
    """An experiment's system, goal, recording and a builder of its target sets."""
    experiment = EXPERIMENTS[name]
    system = experiment.system()
    goal = cx.fixed_point(system, experiment.guess)
    first = cx.sample_attractor(system, 1000, key=jax.random.key(seed + 1))[0]
    series = cx.trajectory(system, first, steps=samples or experiment.samples)

    def targets(**options):
        if len(experiment.sizes) == 1:
            return cx.targets_from_symbols(system, goal, *experiment.sizes, **options)
        return cx.targets_from_series(series, goal, *experiment.sizes, **options)

    return system, goal, series, targets


def trial(name, system, controller, plant=None):
    starts = cx.sample_attractor(system, 1000)
    options = {"steps": 300, "tol": EXPERIMENTS[name].tol, "check": False}
    summary = cx.simulate(plant or system, controller, starts, **options).summary()
    return summary["held"], summary["capture_mean"], summary["peak_median"]


def digest(trials):
    held, times, _ = np.transpose(trials)
    good = held >= 0.999
    return f"{good.sum()}/{len(held)}" + (f", {times[good].mean():.1f}" if good.any() else "")


def readings(count):
    """For each reading of the paper: recordings that hold 99.9%, and their mean capture time."""

    def all_readings(name, seed):
        system, goal, series, targets = setting(name, seed)
        printed, closed = targets(closed=False), targets()
        bare = cx.Nearest(printed, hold=False)
        literal = cx.Map(lambda s, _: system(s) + bare(s), domain=system.domain)
        yield "f(s) + u(s), as printed", trial(name, system, cx.NoControl(goal), literal)
        yield "f(s + u(s)), printed set", trial(name, system, bare)
        coast = cx.Coast(cx.Nearest(printed), printed.steps_to_go[0])
        yield "printed set, coast, hold", trial(name, system, coast)
        yield "closed set, no hold", trial(name, system, cx.Nearest(closed, hold=False))
        yield "closed set, hold", trial(name, system, cx.Nearest(closed))
        learned = cx.learn(cx.Nearest(closed), series, EXPERIMENTS[name].regressor)
        yield "learned, no hold", trial(name, system, learned.inner)
        yield "learned, hold", trial(name, system, learned)
        if len(EXPERIMENTS[name].sizes) == 2:
            radius = np.sort(np.abs(series - goal.points).max(axis=1))[EXPERIMENTS[name].sizes[0]]
            teacher = cx.Nearest(targets(radius=radius))
            learned = cx.learn(teacher, series, EXPERIMENTS[name].regressor)
            yield "learned, max-norm radius", trial(name, system, learned)

    table = {}
    for name in EXPERIMENTS:
        runs = [dict(all_readings(name, seed)) for seed in range(2 if name == "network" else count)]
        for reading in runs[0]:
            row = table.setdefault(reading, {"reading": reading} | dict.fromkeys(EXPERIMENTS))
            row[name] = digest([run[reading] for run in runs])
    return list(table.values())


def recordings(count):
    """The five experiments over many recordings."""

    def row(name, count):
        runs, unboxed = [], []
        for seed in range(count):
            system, _, series, targets = setting(name, seed)
            learned = cx.learn(cx.Nearest(targets()), series, EXPERIMENTS[name].regressor)
            runs.append(trial(name, system, learned))
            free = cx.Hold(replaced(learned.inner, landings=None), law=learned.law)
            unboxed.append(trial(name, system, free)[0])
        held, times, peaks = np.transpose(runs)
        low, median, high = np.quantile(times, [0, 0.5, 1]).round(2)
        return {
            "experiment": name,
            "recordings": count,
            "least held": held.min(),
            "mean capture": f"{median} ({low} to {high})",
            "peak kick": np.median(peaks),
            "under 99.9% without the landing box": np.sum(np.less(unboxed, 0.999)),
        }

    shares = {"logistic-symbols": 4, "lorenz": 4, "network": 20}
    return [row(name, max(count // shares.get(name, 1), 1)) for name in EXPERIMENTS]


def regressors(count):
    """Each regressor on each size of problem, as the median over recordings."""
    cases = [("logistic-series", 500), ("henon", 1000), ("henon", 20_000), ("lorenz", 2000)]
    cases += [("lorenz", 12_000), ("network", 2000), ("network", 25_000)]

    def measure(name, samples, regressor, seed):
        system, goal, series, _ = setting(name, seed, samples)
        experiment = EXPERIMENTS[name]
        nearest = max(experiment.sizes[0] * samples // experiment.samples, 16)
        teacher = cx.Nearest(cx.targets_from_series(series, goal, nearest, experiment.sizes[1]))
        began = time.perf_counter()
        learned = cx.learn(teacher, series, regressor)
        fit, states = time.perf_counter() - began, cx.sample_attractor(system, 20_000)
        cost = min(seconds(lambda: learned.inner(states)) for _ in range(3)) / len(states)
        return *trial(name, system, learned)[:2], learned.error, fit, 1e9 * cost

    rows = []
    for name, samples in cases:
        for regressor in [cx.GP(), cx.Forest()] + [cx.Table()] * (name != "network"):
            runs = np.array([measure(name, samples, regressor, seed) for seed in range(count)])
            figures = runs[:, 0].min(), *np.median(runs[:, 1:], axis=0)
            labels = ["least held", "mean capture", "error", "fit, s", "one u, ns"]
            case = {"system": name, "samples": samples, "regressor": type(regressor).__name__}
            rows.append(case | dict(zip(labels, figures, strict=True)))
    return rows


if __name__ == "__main__":
    studies = {
        "readings": (readings, 8),
        "recordings": (recordings, 100),
        "regressors": (regressors, 3),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--count", type=int, help="how many recordings to use")
    arguments = parser.parse_args()
    study, default = studies[arguments.study]
    show(study(arguments.count or default), study.__doc__)
