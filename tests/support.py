"""What several test files share."""

import functools

import pytest

import chaosjax as cx

# A small planner, for the tests' time. test_published.py runs the defaults.
QUICK = cx.CellPlanner(rounds=[2**14, 2**14], walkers=4096, starts=4096, trial_starts=512)
QUICK_NODES = cx.NodewisePlanner(
    node=cx.CellPlanner(rounds=[2**14], walkers=4096), trial_starts=256
)
quick_design = functools.partial(cx.design, planner=QUICK)


def slow_but(names, *quick):
    """Parameters of a test, all marked as slow but for these."""
    assert set(quick) <= set(names)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in names]
