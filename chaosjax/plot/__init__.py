"""Figures. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from .runs import capture_times, controls, space_time, states
from .state_space import network, policy, return_map, steps_to_go, targets
from .sweeps import heat_map, lines

__all__ = [
    "capture_times",
    "controls",
    "heat_map",
    "lines",
    "network",
    "policy",
    "return_map",
    "space_time",
    "states",
    "steps_to_go",
    "targets",
]
