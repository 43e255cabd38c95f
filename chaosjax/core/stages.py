"""Long loops in stages, between which Python can answer Ctrl-C.

A compiled call cannot be interrupted. So a loop hands back what it carries a few times a second,
and is called again. The same compiled code runs whatever the stages' lengths, so they change no
result.
"""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from . import devices

# Short enough to feel prompt, and a thousand times as long as a call takes by itself.
_SECONDS = 0.2
# A short stage's time is mostly the call's own, and says little about a much longer one.
_MOST_GROWTH = 256


class Staged(NamedTuple):
    """A loop, as three functions that all begin with the same arguments.

    Attributes:
        begin: `(*arguments)`: the first carry.
        advance: `(*arguments, carry, first, last)`: the carry after steps `first` to `last - 1`.
        finish: `(*arguments, carry)`: the result.
    """

    begin: Callable
    advance: Callable
    finish: Callable

    def whole(self, total: Any, *arguments: Any) -> Any:
        """All `total` steps at once."""
        return self.finish(*arguments, self.advance(*arguments, self.begin(*arguments), 0, total))

    def stage(self, first: Array, last: Array, *arguments: Any) -> tuple[Any, Any]:
        """The carry and the result so far. The last argument is the carry, unless `first` is 0."""
        *given, carry = arguments
        carry = lax.cond(first == 0, lambda: self.begin(*given), lambda: carry)
        carry = self.advance(*given, carry, first, last)
        return carry, self.finish(*given, carry)


class Pace:
    """Chooses the length of each stage, for all the threads that share a batch."""

    def __init__(self, total: int) -> None:
        self.total, self.opening = total, 1
        self.stopped = threading.Event()

    def run(self, stage: Callable[[Any, Any, Any], tuple[Any, Any]], carry: Any) -> Any:
        """The result of `stage(first, last, carry)`, once all the steps are done."""
        first, length = 0, self.opening
        while not self.stopped.is_set():
            last, began = min(first + length, self.total), time.perf_counter()
            carry, result = jax.block_until_ready(stage(np.int32(first), np.int32(last), carry))
            growth = min(_SECONDS / (time.perf_counter() - began), _MOST_GROWTH)
            length = int(devices.agreed(np.int32(np.clip((last - first) * growth, 1, 2**30))))
            if first == 0:  # A run's first steps are its dearest, before any hold takes over.
                self.opening = length
            if last == self.total:
                return result
            first = last
        raise KeyboardInterrupt
