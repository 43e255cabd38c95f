import gc
import os
from importlib.metadata import version

os.environ["MPLBACKEND"] = "Agg"
# The workers already fill the cores, and most of their time goes to compiling.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_cpu_parallel_codegen_split_count=1"
    # jax 0.10's older code generator compiles faster. test_process.py runs with the usual one.
    + " --xla_cpu_use_fusion_emitters=false" * version("jax").startswith("0.10."),
)

import hypothesis
import jax
import numpy as np
import pytest

import chaosjax as cx

# Tracing makes millions of small objects, and the default collects far too often for that.
gc.freeze()
gc.set_threshold(100_000, 50, 100)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def compilations():
    """A list that grows with each one."""
    events = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, _, **__: "backend_compile" in event and events.append(event)
    )
    return events


@pytest.fixture(scope="session")
def henon():
    return cx.systems.Henon()


@pytest.fixture(scope="session")
def goal():
    """Hénon's fixed point, in closed form."""
    x = (-0.7 + np.sqrt(0.7**2 + 4 * 1.4)) / 2.8
    return np.array([x, 0.3 * x])


@pytest.fixture(scope="session")
def series(henon):
    return np.asarray(cx.trajectory(henon, [0.1, 0.1], steps=1000, discard=500))


@pytest.fixture(scope="session")
def starts(henon):
    return np.asarray(cx.sample_attractor(henon, 1500))


@pytest.fixture(scope="session")
def targets(series, goal):
    return cx.targets_from_series(series, goal, count=64, depth=9)
