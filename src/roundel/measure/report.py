"""The JSON form of a benchmark's results, with the machine that they came from."""

from __future__ import annotations

import platform
from typing import Any

import numpy as np

from ..engine import native
from ..engine.native import group_of
from ..host import cgroups, identity, memory, topology
from ..runtime.job import limits_for
from ..runtime.plans import lead_side
from ..version import __version__
from .cell import Cell

VERSION = 1


def header() -> dict[str, Any]:
    """What every file of results starts with."""
    software = {"roundel": __version__, "python": platform.python_version()}
    return {"version": VERSION, **software, "numpy": np.__version__, "machine": identity.describe()}


def host() -> dict[str, Any]:
    """What the figures of a large machine depend on."""
    return {
        "topology": topology.census(topology.online()),
        "memory_bytes": memory.physical_bytes(),
        "cgroup_cores": min(cgroups.core_limits(), default=None),
        "cgroup_memory_bytes": memory.usable_bytes() if cgroups.memory_limits() else None,
        "kernels": native.KERNELS,
    }


def job(comm: Any) -> dict[str, Any]:
    """How the ranks are placed, and what the choice of algorithms knew."""
    group = group_of(comm)
    settings, setting = group.job.settings, group.setting
    return {
        "hosts": setting.hosts,
        "places": [place._asdict() for place in settings.places],
        "domains": setting.domains,
        "usable_cores": settings.cores,
        "ranks_per_core": group.job.cluster.crowding,
        "cache_bytes_per_rank": settings.cache_bytes,
        "limits": limits_for(group.job.segment.layout.ranks)._asdict(),
        "tuned": bool(settings.tuning),
        "reads_peers": group.job.engine.can_read(group.members[-1]),
    }


def chosen(comm: Any, cell: Cell) -> str:
    """The algorithm that a cell runs. With `vary`, that for its mean length."""
    group = group_of(comm)
    nbytes = cell.nbytes if lead_side(cell.collective, group.setting) >= 0 else None
    default: str = group.job.selector.choose(cell.collective, group.setting, nbytes, True).name
    return cell.algorithm or default


def mpi_title(mpi: Any) -> str:
    """The name and version of the library behind the module `mpi4py.MPI`."""
    vendor, version = mpi.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"
