"""Work through a sweep's cells: check those that are stored, and compute the others."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from jax.typing import DTypeLike

from ..files.folders import Cell, Folder, Row, is_same, machine
from ..rollout.loop import Loop
from .resume import difference, identity
from .trials import Starts, run_trials


@dataclasses.dataclass
class Job:
    """The work of one sweep. Cell number `i * len(trials) + j` is design i under trial j.

    `build` gives a design's closed loop, or the message of its failure. `advance` moves the
    progress bar.
    """

    build: Callable[[dict], Loop | str]
    designs: list[dict]
    trials: list[dict]
    starts: Starts
    dtype: DTypeLike
    key: str
    folder: Folder | None
    advance: Callable[[str, int], None]

    def run(self) -> dict[int, Cell]:
        rows: dict[int, Row] = {}
        built = {} if self.folder is None else self._check(self.folder, rows)
        for design, values in enumerate(self.designs):
            if pending := [number for number in self._numbers(design) if number not in rows]:
                loop = built.pop(design, None) or self.build(values)
                built.clear()  # Building may change what the user's functions read.
                digests = (
                    None if self.folder is None or isinstance(loop, str) else self._identity(loop)
                )
                for group in self._computed(design, loop, pending):
                    rows |= group
                    self._store(group, digests)
        here = machine()
        return {number: Cell(row, None, here, self.key) for number, row in rows.items()}

    def _check(self, folder: Folder, rows: dict[int, Row]) -> dict[int, Loop]:
        """Put the stored results into `rows`, or raise if they come from a different sweep.

        A stored error is left out, to be tried again, since its cause may have passed.

        Returns:
            The loop that was built last, by its design's number, so that it need not be rebuilt.
        """
        done = {number: cell for number, cell in folder.cells.items() if "error" not in cell.row}
        built, replacements = {}, []
        for design in sorted({number // len(self.trials) for number in done}):
            loop = self.build(self.designs[design])
            if isinstance(loop, str):
                raise folder.different(f"or else a finished design now fails ({loop})")
            built, digests = {design: loop}, self._identity(loop)
            numbers = [number for number in self._numbers(design) if number in done]
            known = [number for number in numbers if done[number].identity == digests]
            rows |= {number: done[number].row for number in known}
            self.advance("checking", len(known))
            for group in self._computed(design, loop, sorted(set(numbers) - set(known))):
                for number, row in group.items():
                    if how := difference(done[number], row, digests):
                        raise folder.different(how)
                rows |= group
                if all(is_same(done[number].row, row) for number, row in group.items()):
                    folder.add(group, digests, self.key)
                else:  # These replace stored rows, so they are written only once all checks pass.
                    replacements.append((group, digests))
        if done:
            folder.claim()
        for group, digests in replacements:
            folder.add(group, digests, self.key)
        return built

    def _numbers(self, design: int) -> range:
        return range(design * len(self.trials), (design + 1) * len(self.trials))

    def _identity(self, loop: Loop) -> dict[str, str]:
        """The digests of all that a design's rows depend on."""
        return identity(loop, self.starts, self.trials, self.dtype)

    def _computed(
        self, design: int, loop: Loop | str, pending: list[int]
    ) -> Iterator[dict[int, Row]]:
        """The rows of these cells, a group at a time."""
        trials = [self.trials[number % len(self.trials)] for number in pending]
        numbers = iter(pending)
        groups: Iterable[Sequence[Mapping[str, float | str]]]
        if isinstance(loop, str):
            groups = [[{"error": loop}] * len(pending)]
        else:
            groups = run_trials(loop, self.starts, trials, self.dtype)
        for rows in groups:
            yield {next(numbers): dict(row) for row in rows}
            self.advance(", ".join(f"{n}={v}" for n, v in self.designs[design].items()), len(rows))

    def _store(self, rows: dict[int, Row], digests: dict[str, str] | None) -> None:
        if self.folder is None:
            return
        stored = self.folder.cells
        self.folder.claim()
        # An error that recurs need not be stored again.
        if any(
            n not in stored or (stored[n].row, stored[n].key) != (rows[n], self.key) for n in rows
        ):
            self.folder.add(rows, digests, self.key)
