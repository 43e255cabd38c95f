"""Long loops in stages, between which Python can answer Ctrl-C.

A compiled call cannot be interrupted. So a loop hands back what it carries a few times a second,
and is called again. The same compiled code runs whatever the stages' lengths, so they change no
result.
"""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from . import devices
from .types import Index

# The intended duration of a stage. It is short enough for Ctrl-C to feel prompt, and a thousand
# times the overhead of a call.
_SECONDS = 0.2
# The largest ratio of a stage's length to that of the one before. A short stage's time is mostly
# overhead, and predicts little about a much longer one.
_MOST_GROWTH = 256


class Staged(NamedTuple):
    """A loop, as three functions that all begin with the same arguments.

    Attributes:
        begin: `(*arguments)`: the first carry.
        advance: `(*arguments, carry, first, last)`: the carry after steps `first` to `last - 1`.
        finish: `(*arguments, carry)`: the result.
    """

    begin: Callable[..., PyTree]
    advance: Callable[..., PyTree]
    finish: Callable[..., PyTree]

    def whole(self, total: Index, *arguments: PyTree) -> PyTree:
        """All `total` steps at once."""
        return self.finish(*arguments, self.advance(*arguments, self.begin(*arguments), 0, total))

    def stage(self, first: Array, last: Array, *arguments: PyTree) -> tuple[PyTree, PyTree]:
        """Run steps `first` to `last - 1`, and return the carry and the result so far.

        The last argument is the carry of the previous stage, which is ignored if `first` is 0.
        """
        *given, carry = arguments
        carry = lax.cond(first == 0, lambda: self.begin(*given), lambda: carry)
        carry = self.advance(*given, carry, first, last)
        return carry, self.finish(*given, carry)


class Pace:
    """Chooses the length of each stage, for all the threads that share a batch."""

    def __init__(self, total: int) -> None:
        self.total, self.first_length = total, 1
        self.stopped = threading.Event()

    def run(
        self, stage: Callable[[np.int32, np.int32, PyTree], tuple[PyTree, PyTree]], carry: PyTree
    ) -> PyTree:
        """The result of `stage(first, last, carry)`, once all the steps are done."""
        first, length = 0, self.first_length
        while not self.stopped.is_set():
            last, began = min(first + length, self.total), time.perf_counter()
            carry, result = jax.block_until_ready(stage(np.int32(first), np.int32(last), carry))
            growth = min(_SECONDS / (time.perf_counter() - began), _MOST_GROWTH)
            # All processes must use the same length, and it must fit a 32-bit counter.
            length = int(devices.agreed(np.int32(np.clip((last - first) * growth, 1, 2**30))))
            # Later blocks of the batch begin with this length. It is measured on a run's first
            # steps because those cost the most, before any hold takes over.
            if first == 0:
                self.first_length = length
            if last == self.total:
                return result
            first = last
        raise KeyboardInterrupt
