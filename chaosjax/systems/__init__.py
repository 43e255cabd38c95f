"""Systems and actuators. The names here are the catalogue of ready-made systems."""

from .catalogue import (
    Chua,
    DoubleRotor,
    Duffing,
    Henon,
    Ikeda,
    Logistic,
    Lorenz,
    PaperNetwork,
    Pendulum,
    Rossler,
    Tent,
)

__all__ = [
    "Chua",
    "DoubleRotor",
    "Duffing",
    "Henon",
    "Ikeda",
    "Logistic",
    "Lorenz",
    "PaperNetwork",
    "Pendulum",
    "Rossler",
    "Tent",
]
