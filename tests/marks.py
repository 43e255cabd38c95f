import pytest


def slow_but(names, *quick):
    """Parameters of a test, all marked as slow but for these."""
    assert set(quick) <= set(names)
    return [pytest.param(name, marks=[pytest.mark.slow] * (name not in quick)) for name in names]
