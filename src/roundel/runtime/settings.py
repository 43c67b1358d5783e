"""What the process that creates a job decides for all its ranks. This imports no NumPy."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from ..engine import segment
from ..errors import RoundelError
from ..host import cpu
from ..version import __version__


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


def new_segment(ranks: int, ancestor: int | None = None) -> int:
    """The descriptor of the shared memory for a job with this many ranks on this machine."""
    from ..selection import tuning  # here, because most ranks never need it

    is_rank = any(name in os.environ for name in (*cpu.BINDING_LAUNCHERS, "TORCHELASTIC_RUN_ID"))
    ancestor = ancestor or (os.getppid() if is_rank and os.getppid() > 1 else os.getpid())
    cores = cpu.usable_cores()
    settings = Settings(
        __version__, tuning.read_text(), cores, ancestor, cpu.cache_per_rank(ranks / cores)
    )
    return segment.create(ranks, json.dumps(settings).encode())
