"""The limits that a container or a batch system sets through control groups, version 1 or 2."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress

from .files import text_of

_PROC, _MOUNT = "/proc/self/cgroup", "/sys/fs/cgroup"


def memory_limits(proc: str = _PROC, mount: str = _MOUNT) -> list[int]:
    """In bytes: those of this process's group and of the groups above it."""
    limits = []
    for folder, unified in _folders("memory", proc, mount):
        name = "memory.max" if unified else "memory.limit_in_bytes"
        with suppress(ValueError):  # there is no such file, or it says "max"
            limits.append(int(text_of(f"{folder}/{name}")))
    return limits


def core_limits(proc: str = _PROC, mount: str = _MOUNT) -> list[float]:
    """The same for processor time, in cores."""
    limits = []
    for folder, unified in _folders("cpu", proc, mount):
        names = ["cpu.max"] if unified else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        with suppress(ValueError):
            quota, period = map(int, " ".join(text_of(f"{folder}/{n}") for n in names).split())
            if quota > 0 and period > 0:
                limits.append(quota / period)
    return limits


def _folders(controller: str, proc: str, mount: str) -> Iterator[tuple[str, bool]]:
    """From the root down to our own group, each with whether it is of version 2."""
    with suppress(OSError), open(proc) as lines:
        for _, controllers, path in (line.rstrip("\n").split(":", 2) for line in lines):
            if not controllers or controller in controllers.split(","):
                parts = path.rstrip("/").split("/")
                for depth in range(len(parts)):
                    yield os.path.join(mount, controllers, *parts[: depth + 1]), not controllers
