"""Row F: free orbits and Lyapunov spectra, beside pynamicalsys (`pip install pynamicalsys`)."""

import numpy as np
from rollouts import HENON, LORENZ, lorenz
from timing import compared, timed

import chaosjax as cx


def row_f():
    """Flows are counted in steps of 0.01: RK4 for the peer, and the dearer Tsit5 for us."""
    try:
        from pynamicalsys import ContinuousDynamicalSystem, DiscreteDynamicalSystem
    except ModuleNotFoundError:
        print("Row F is left out: it needs `pip install pynamicalsys`.")
        return

    peer_map = DiscreteDynamicalSystem(model="henon map")
    peer_flow = ContinuousDynamicalSystem(model="lorenz system")
    peer_flow.integrator("rk4", time_step=0.01)
    flow = cx.Flow(lorenz, LORENZ, 0.01, [-5.8, -8.9, 17.5], substeps=1, tolerance=1e-4)
    cases = [
        ("Hénon", HENON, peer_map, [1.4, 0.3], 1, {"method": "ER"}, 2_000_000),
        ("Lorenz", flow, peer_flow, [10, 28, 8 / 3], 0.01, {}, 200_000),
    ]
    for name, system, peer, params, dt, method, steps in cases:
        starts = np.array(cx.sample_attractor(system, 1024))
        short = steps // 500
        verbs = [
            ("trajectory", cx.trajectory, peer.trajectory, {}),
            ("spectrum", cx.lyapunov, peer.lyapunov, method),
        ]
        for verb, ours, theirs, options in verbs:

            def mine(start, steps, ours=ours, system=system):
                return ours(system, start, steps=steps, discard=0)

            def other(start, steps, theirs=theirs, dt=dt, params=params, options=options):
                return theirs(start, steps * dt, parameters=params, **options)

            def others(starts, steps, other=other, batched=verb == "trajectory"):
                return other(starts, steps) if batched else [other(s, steps) for s in starts]

            one = (timed(lambda f=f, s=starts[0], n=steps: f(s, n), steps) for f in (mine, other))
            yield compared(f"F  {name}, one {verb}", next(one), "pynamicalsys", next(one), 2)
            many = (
                timed(lambda f=f, s=starts, n=short: f(s, n), len(starts) * short, 3)
                for f in (mine, others)
            )
            yield compared(
                f"F  {name}, {verb} of 1,024", next(many), "pynamicalsys", next(many), 10
            )
