"""A grid of trials beside one `simulate` call of the same size, then 10^8 starts."""

import resource

import numpy as np
from timing import compared, seconds, show, timed

import chaosjax as cx

if __name__ == "__main__":
    system = cx.systems.Henon()
    goal, series = cx.fixed_point(system, [0.6, 0.2]), cx.trajectory(system, discard=500)
    controller = cx.learn(cx.Nearest(cx.targets_from_series(series, goal)), series)
    starts, options = np.asarray(cx.sample_attractor(system, 1000)), {"steps": 1000, "tol": 0.02}

    trial = {"a": np.linspace(1.39, 1.41, 32), "observation_noise": np.linspace(1e-4, 1e-3, 32)}
    every = np.tile(starts, (1024, 1))
    grid = timed(
        lambda: cx.sweep(system, controller, starts, trial=trial, progress=False, **options),
        1024e6,
        3,
    )
    one = timed(
        lambda: cx.simulate(system, controller, every, observation_noise=5e-4, **options), 1024e6, 3
    )
    show([compared("32 × 32 trials", grid, "one simulate", one, 0.8)])

    taken = seconds(lambda: print(cx.sweep(system, controller, 10**8, steps=70, tol=0.02).iloc[0]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"10^8 starts: {taken:.0f} s, and a peak of {peak:.2f} GB")
