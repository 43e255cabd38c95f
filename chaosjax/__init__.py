"""Bring a chaotic system to an unstable orbit, and hold it there with tiny nudges."""

from . import plot, systems
from .analysis.identify import fit_model
from .analysis.lyapunov import lyapunov
from .analysis.networks import choose_sites
from .analysis.orbits import fixed_point, periodic_orbit
from .analysis.reconstruct import embed, peaks, suggest_embedding
from .analysis.recurrences import find_orbits
from .analysis.search import periodic_orbits
from .control.classical import LQR, OGY
from .control.delayed import Pyragas
from .control.design import design
from .control.history import Lagged
from .control.hold import Hold
from .control.learn import learn
from .control.nearest import Coast, Nearest
from .control.targeting import Shooting
from .control.tune import tune
from .core.checks import ChaosError
from .files.read import Recording, read
from .files.saved import load, save
from .regression.forest import Forest
from .regression.gp import GP
from .regression.mlp import MLP
from .regression.regressor import Regressor
from .regression.table import Table
from .rollout.controller import Controller, Feedback, NoControl
from .rollout.free import sample_attractor, trajectory
from .rollout.laboratory import jiggle, score
from .rollout.result import Result
from .rollout.simulate import simulate
from .sweeps.settings import choose_targets
from .sweeps.sweep import sweep
from .systems.actuators import Force, Kick, Knob
from .systems.flow import Flow
from .systems.network import Network
from .systems.orbit import Cycle, Orbit
from .systems.section import Section
from .systems.system import Map, System
from .targets.series import targets_from_series
from .targets.symbols import targets_from_symbols
from .targets.target_set import TargetSet

__version__ = "0.1.0"

__all__ = [
    "GP",
    "LQR",
    "MLP",
    "OGY",
    "ChaosError",
    "Coast",
    "Controller",
    "Cycle",
    "Feedback",
    "Flow",
    "Force",
    "Forest",
    "Hold",
    "Kick",
    "Knob",
    "Lagged",
    "Map",
    "Nearest",
    "Network",
    "NoControl",
    "Orbit",
    "Pyragas",
    "Recording",
    "Regressor",
    "Result",
    "Section",
    "Shooting",
    "System",
    "Table",
    "TargetSet",
    "choose_sites",
    "choose_targets",
    "design",
    "embed",
    "find_orbits",
    "fit_model",
    "fixed_point",
    "jiggle",
    "learn",
    "load",
    "lyapunov",
    "peaks",
    "periodic_orbit",
    "periodic_orbits",
    "plot",
    "read",
    "sample_attractor",
    "save",
    "score",
    "simulate",
    "suggest_embedding",
    "sweep",
    "systems",
    "targets_from_series",
    "targets_from_symbols",
    "trajectory",
    "tune",
]
