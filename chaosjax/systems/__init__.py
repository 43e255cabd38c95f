"""Systems, actuators and orbits. The names here are the catalogue of ready-made systems."""

from .catalogue import Henon, Logistic, Lorenz, PaperNetwork

__all__ = ["Henon", "Logistic", "Lorenz", "PaperNetwork"]
