"""How much memory this process may use."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from .checks import ChaosError

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_memory(what: str, size: float, remedy: str) -> None:
    """Refuse, before allocating, `size` bytes that exceed half of what the process may use."""
    total, whose = min(_limits())
    # The other half is left for temporary copies and for all else that the process holds.
    if size > total / 2:
        raise ChaosError(
            f"{what} needs {size / 1e9:,.1f} GB, and the limit is half of {whose}, "
            f"{total / 2e9:,.1f} GB: {remedy}."
        )


def _limits() -> Iterator[tuple[float, str]]:
    """Each limit on this process's memory, in bytes, with its description for a message."""
    yield psutil.virtual_memory().total, "this machine's memory"
    for limit in _group_limits(_OWN_GROUPS, _GROUPS):
        yield limit, "this container's or job's memory"
    # Slurm may enforce its limit by polling, with no control group. Zero means the whole node.
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    megabytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0))
    if megabytes := megabytes or per_cpu * int(os.environ.get("SLURM_CPUS_ON_NODE", 0)):
        yield megabytes * 2**20, "this Slurm job's memory"
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        for kind, used in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                # JAX reserves gigabytes of addresses that it never fills, and those count too.
                yield max(limit - getattr(process.memory_info(), used), 0), "what `ulimit` leaves"


@functools.cache
def _group_limits(own: Path, root: Path) -> list[int]:
    """The limits of Linux's control groups, versions 1 and 2, from ours up to the topmost."""
    limits = []
    for line in own.read_text().splitlines() if own.exists() else []:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            group = Path(path.lstrip("/"))
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (group, *group.parents):
                with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                    limits.append(int((root / controllers / folder / name).read_text()))
    return limits
