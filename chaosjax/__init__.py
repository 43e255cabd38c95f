"""Bring a chaotic system to an unstable orbit, and hold it there with tiny nudges."""

from . import plot, systems
from .analysis.lyapunov import lyapunov
from .analysis.networks import choose_sites
from .analysis.orbits import fixed_point, periodic_orbit
from .analysis.search import periodic_orbits
from .control.classical import LQR, OGY
from .control.estimator import Estimated, Estimator
from .control.hold import Hold
from .control.lagged import Lagged
from .control.learn import learn
from .control.nearest import Coast, Nearest
from .control.pyragas import Pyragas
from .control.shooting import Shooting
from .core.checks import ChaosError
from .files.read import Recording, read
from .files.saved import load, save
from .goals.goal import Goal
from .goals.orbit import Cycle, Orbit
from .models.identify import fit_model
from .planning.cells.planner import CellPlanner
from .planning.cost import Cost
from .planning.design import design
from .planning.nodes.planner import NodewisePlanner
from .planning.planner import Plan, Planner
from .planning.problem import Problem
from .planning.report import Designed, Report
from .planning.shooting import ShootingPlanner
from .regression.forest import Forest
from .regression.gp import GP
from .regression.mlp import MLP
from .regression.regressor import Regressor
from .regression.table import Table
from .rollout.controller import Controller
from .rollout.feedback import Feedback, NoControl
from .rollout.free import sample_attractor, trajectory
from .rollout.laboratory import jiggle, score
from .rollout.result import Result
from .rollout.simulate import simulate
from .signals.reconstruct import embed, peaks, suggest_embedding
from .signals.recurrences import orbits_from_series
from .sweeps.choose import choose_targets
from .sweeps.sweep import sweep
from .systems.actuators import Force, Kick, Knob
from .systems.flow import Flow
from .systems.network import Network
from .systems.section import Section
from .systems.system import Map, System
from .targets.series import targets_from_series
from .targets.symbols import targets_from_symbols
from .targets.target_set import TargetSet
from .tuning.tune import tune

__version__ = "0.2.0.dev0"

__all__ = [
    "GP",
    "LQR",
    "MLP",
    "OGY",
    "CellPlanner",
    "ChaosError",
    "Coast",
    "Controller",
    "Cost",
    "Cycle",
    "Designed",
    "Estimated",
    "Estimator",
    "Feedback",
    "Flow",
    "Force",
    "Forest",
    "Goal",
    "Hold",
    "Kick",
    "Knob",
    "Lagged",
    "Map",
    "Nearest",
    "Network",
    "NoControl",
    "NodewisePlanner",
    "Orbit",
    "Plan",
    "Planner",
    "Problem",
    "Pyragas",
    "Recording",
    "Regressor",
    "Report",
    "Result",
    "Section",
    "Shooting",
    "ShootingPlanner",
    "System",
    "Table",
    "TargetSet",
    "choose_sites",
    "choose_targets",
    "design",
    "embed",
    "fit_model",
    "fixed_point",
    "jiggle",
    "learn",
    "load",
    "lyapunov",
    "orbits_from_series",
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
