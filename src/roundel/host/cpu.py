"""The cores that this process may use, and their cache."""

from __future__ import annotations

import os

BINDING_LAUNCHERS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
"""A variable of each launcher that may bind a rank to a core of its own."""

_USUAL_CACHE = 32 * 1024 * 1024, 8  # its bytes, and the cores that share it


def all_cores() -> int:
    """The machine's logical cores, whoever may use them."""
    return os.cpu_count() or 1


def affinity() -> frozenset[int]:
    """The cores that this process and its children may run on."""
    return frozenset(os.sched_getaffinity(0))


def usable_cores() -> int:
    """The cores that the ranks of this machine share."""
    cores = affinity()
    if any(name in os.environ for name in BINDING_LAUNCHERS):
        try:
            cores |= os.sched_getaffinity(os.getppid())
        except OSError:
            return all_cores()
    return len(cores)


def cache_per_rank(
    ranks_per_core: float, folder: str = "/sys/devices/system/cpu/cpu0/cache/index3"
) -> int:
    """The bytes of the third-level cache that a rank can count on."""
    try:
        with open(f"{folder}/size") as size, open(f"{folder}/shared_cpu_map") as users:
            nbytes = 1024 * int(size.read().strip().removesuffix("K"))
            cores = int(users.read().replace(",", ""), 16).bit_count()
    except (OSError, ValueError):
        nbytes, cores = _USUAL_CACHE
    # Other data needs room too. Among many ranks, those that wait leave theirs to the rest.
    return int(5 / 8 * nbytes / min(max(cores * ranks_per_core, 1), 8))
