"""The cores that this process may use, and their cache."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Mapping
from contextlib import suppress

from . import cgroups, processes

BINDING_LAUNCHERS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
"""A variable of each launcher that may bind a rank to a core of its own."""

_USUAL_CACHE = 32 * 1024 * 1024, 8  # its bytes, and the cores that share it
_GUEST_CORES, _GUEST_CACHE = 4, 8 * 2**20
"""A small virtual machine shows a whole cache, and not the other guests that share it."""


def all_cores() -> int:
    """The machine's logical cores, whoever may use them."""
    return os.cpu_count() or 1


def affinity() -> frozenset[int]:
    """The cores that this process and its children may run on."""
    return frozenset(os.sched_getaffinity(0))


def within_quota(cores: Collection[int]) -> int:
    """How many of these cores the control groups let ranks keep busy."""
    return min([len(cores), *map(math.ceil, cgroups.core_limits())])


def usable_cores() -> int:
    """The cores that the ranks of this machine share.

    A launcher or a wrapper script may have bound this rank, so the launcher's own cores count too.
    """
    cores = affinity()
    if _is_of_a_rank(os.environ):
        for ancestor in processes.ancestors():
            with suppress(OSError):
                cores |= os.sched_getaffinity(ancestor.pid)
            if not _is_of_a_rank(processes.initial_variables(ancestor.pid)):
                break
        else:  # the launcher is outside this container
            cores = frozenset(range(all_cores()))
    return within_quota(cores)


def _is_of_a_rank(variables: Mapping[str, str]) -> bool:
    return any(name in variables for name in BINDING_LAUNCHERS)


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
    share = int(5 / 8 * nbytes / min(max(cores * ranks_per_core, 1), 8))
    return min(share, _GUEST_CACHE) if cores <= _GUEST_CORES else share
