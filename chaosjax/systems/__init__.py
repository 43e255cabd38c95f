"""Systems, actuators and orbits. The names here are the catalogue of ready-made systems."""

from .catalogue import Chua, Duffing, Henon, Ikeda, Logistic, Lorenz, PaperNetwork, Rossler, Tent

__all__ = [
    "Chua",
    "Duffing",
    "Henon",
    "Ikeda",
    "Logistic",
    "Lorenz",
    "PaperNetwork",
    "Rossler",
    "Tent",
]
