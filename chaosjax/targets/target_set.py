"""The result of both target builders."""

import dataclasses

import numpy as np

from ..core.checks import ChaosError, as_count
from ..goals.orbit import Orbit


@dataclasses.dataclass(frozen=True, eq=False)
class TargetSet:
    """States from which the system reaches the goal: the paper's S0.

    A closed set contains the goal, and the nearest target to each target's image is one step
    closer to it. The paper's set as printed holds only the far ends of those segments.

    Attributes:
        points: `(n, d)`.
        steps_to_go: `(n,)`: the steps from each point to the goal. The hold can only shorten them.
        goal: The orbit that they lead to.
        radius: The distance from the goal within which the hold takes over.
        successors: `(n,)`: the index of each point's next target, if the set is closed.
        symbols: `(n, length)`, if built from symbols: 0 for the left branch and 1 for the right.
        delayed: Whether the points are delay coordinates, to which no kick can lead.
    """

    points: np.ndarray
    steps_to_go: np.ndarray
    goal: Orbit
    radius: float
    successors: np.ndarray | None = None
    symbols: np.ndarray | None = None
    delayed: bool = False

    @property
    def words(self) -> list[str]:
        """Each point's symbols, as a string such as "0111"."""
        if self.symbols is None:
            raise ChaosError("Only a set from cx.targets_from_symbols has words.")
        letters = np.ascontiguousarray(self.symbols + ord("0"), np.uint8)
        return letters.view(f"S{letters.shape[1]}").ravel().astype(str).tolist()

    def segment(self, index: int) -> np.ndarray:
        """One piece of homoclinic orbit.

        Args:
            index: The target to begin at.

        Returns:
            The targets from there to the goal, `(steps_to_go + 1, d)`.

        Raises:
            ChaosError: If the set is not closed.
        """
        path = [as_count("index", index, 0, len(self) - 1)]
        for _ in range(self.steps_to_go[path[0]]):
            path.append(self._successors()[path[-1]])
        return self.points[path]

    def segments(self) -> list[np.ndarray]:
        """All the pieces of homoclinic orbit.

        Returns:
            The segment from every point that no other leads to. Together they cover the set.

        Raises:
            ChaosError: If the set is not closed.
        """
        firsts = np.setdiff1d(np.arange(len(self)), self._successors())
        return [self.segment(index) for index in firsts]

    def _successors(self) -> np.ndarray:
        if self.successors is None:
            raise ChaosError("The set as printed has no segments: build it with `closed=True`.")
        return self.successors

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        kind = "as printed" if self.successors is None else "closed"
        return (
            f"TargetSet({len(self):,} points, {kind}, up to {self.steps_to_go.max()} steps to go, "
            f"hold radius {self.radius:.3g})"
        )
