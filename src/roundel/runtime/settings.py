"""What the process that creates a job decides for all its ranks. This imports no NumPy."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from .. import __version__
from ..engine import segment
from ..errors import RoundelError

# Launchers that may bind each rank to a core of its own.
_BINDERS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_USUAL_CACHE = 32 * 1024 * 1024, 8  # its bytes, and the cores that share it


class Settings(NamedTuple):
    version: str
    tuning: str | None
    cores: int
    ancestor: int
    """The process that all the ranks descend from."""
    cache_bytes: int
    """How much of the largest cache a rank can count on."""

    @classmethod
    def parse(cls, text: bytes) -> Settings:
        version, *rest = json.loads(text)
        if version != __version__:
            raise RoundelError(f"this rank has Roundel {__version__}, but the job has {version}")
        return cls(version, *rest)


def usable_cores() -> int:
    """The cores that the ranks of this machine share."""
    cores = os.sched_getaffinity(0)
    if any(name in os.environ for name in _BINDERS):
        try:
            cores |= os.sched_getaffinity(os.getppid())
        except OSError:
            return os.cpu_count() or 1
    return len(cores)


def cache_share(crowding: float, folder: str = "/sys/devices/system/cpu/cpu0/cache/index3") -> int:
    """A rank's bytes of the third-level cache, with this many ranks to a core."""
    try:
        with open(f"{folder}/size") as size, open(f"{folder}/shared_cpu_map") as users:
            nbytes = 1024 * int(size.read().strip().removesuffix("K"))
            cores = int(users.read().replace(",", ""), 16).bit_count()
    except (OSError, ValueError):
        nbytes, cores = _USUAL_CACHE
    # Other data needs room too. Among many ranks, those that wait leave theirs to the rest.
    return int(5 / 8 * nbytes / min(max(cores * crowding, 1), 8))


def new_segment(ranks: int) -> int:
    """The descriptor of the shared memory for a job with this many ranks on this machine."""
    from ..selection import tuning  # here, because most ranks never need it

    is_rank = any(name in os.environ for name in (*_BINDERS, "TORCHELASTIC_RUN_ID"))
    ancestor = os.getppid() if is_rank and os.getppid() > 1 else os.getpid()
    cores = usable_cores()
    settings = Settings(
        __version__, tuning.read_text(), cores, ancestor, cache_share(ranks / cores)
    )
    return segment.create(ranks, json.dumps(settings).encode())
