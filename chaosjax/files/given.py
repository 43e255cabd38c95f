"""The user's own system, functions and modules, which `load` is given in place of their code."""

import equinox as eqx
import jax

from ..control.shooting import Shots
from ..core.checks import ChaosError
from ..core.modules import replaced
from ..models.surrogate import Surrogate
from ..planning.nodes.policy import Nodewise
from ..rollout.controller import Controller
from ..systems.network import Network
from ..systems.system import System
from .contents import UsersObject, UsersSystem, users_name
from .probes import Probe, difference, probe_of


def given_system(system: System | None, saved: UsersSystem) -> System:
    """The system to put in the saved one's place. A network also stands for its node."""
    if system is None:
        raise ChaosError(f"This controller runs {saved.text}: pass that as `system`.")
    if isinstance(system, Network) and not saved.text.startswith("Network"):
        system = system.node
    _require_same(system, saved.probe, saved.text)
    return system.stamped(saved.probe.states.shape[1])


def require_stored_models(controller: Controller, system: System) -> None:
    """Raise if the file itself holds equations, or a graph, that are not the given system's."""
    for part in jax.tree.leaves(controller, lambda part: isinstance(part, Shots | Nodewise)):
        if not isinstance(part, Shots | Nodewise):
            continue
        model = part.system if isinstance(part, Shots) else part.network
        if isinstance(model, Network) and not isinstance(system, Network):
            model = model.node
        elif isinstance(model, Network) and isinstance(system, Network) and not model.coupling:
            model = replaced(model, coupling=system.coupling)  # Its plan leaves the coupling out.
        # A fit to recordings is never quite the plant.
        parts = jax.tree.leaves(model, lambda part: isinstance(part, Surrogate))
        if not any(isinstance(each, Surrogate) for each in parts):
            _require_same(system, probe_of(model, part.goal, part.actuator), repr(model))


def _require_same(system: System, probe: Probe, text: str) -> None:
    if how := difference(system, probe):
        raise ChaosError(f"This controller was made for {text}, and {system} {how}.")


class Likes:
    """The objects in `like`. In a list they are told apart by name, and then by their order."""

    def __init__(self, like: object) -> None:
        self.given = [] if like is None else list(like) if isinstance(like, list) else [like]
        self.names: list[str] = []

    def restored(self, saved: UsersObject, parts: list) -> object:
        named = [each for each in self.given if users_name(each) == saved.name]
        alone = len(self.given) == 1 and set(self.names) <= {saved.name}
        candidates = self.given if alone else named
        if not candidates or (len(self.given) == 1 and not alone):
            others = "".join(f" and {name}" for name in set(self.names) - {saved.name})
            remedy = "pass a list of them" if self.given else "pass one"
            raise ChaosError(
                f"This controller holds your own {saved.name}{others}: {remedy} as `like`."
            )
        like = candidates[min(self.names.count(saved.name), len(candidates) - 1)]
        if isinstance(like, type):
            raise ChaosError(f"`like` must be an instance, but is the class {like.__name__}.")
        if saved.named and isinstance(like, eqx.Module) and users_name(like) != saved.name:
            raise ChaosError(f"`like` must be your own {saved.name}, but is a {users_name(like)}.")
        self.names.append(saved.name)
        try:
            return saved.restore(like, parts)
        except ValueError:
            raise ChaosError(
                f"`like` does not have the arrays of the saved {saved.name}."
            ) from None
