"""What the process that creates a job decides for all its ranks. This imports no NumPy."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from .. import __version__
from ..engine import segment
from ..errors import RoundelError
from . import tuning

# Launchers that may bind each rank to a core of its own.
_BINDERS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")


class Settings(NamedTuple):
    version: str
    tuning: str | None
    cores: int
    ancestor: int
    """The process that all the ranks descend from."""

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


def new_segment(ranks: int) -> int:
    """The descriptor of the shared memory for a job with this many ranks on this machine."""
    is_rank = any(name in os.environ for name in (*_BINDERS, "TORCHELASTIC_RUN_ID"))
    ancestor = os.getppid() if is_rank and os.getppid() > 1 else os.getpid()
    settings = Settings(__version__, tuning.read_text(), usable_cores(), ancestor)
    return segment.create(ranks, json.dumps(settings).encode())
