"""Let the other ranks read this process's memory where Yama allows that only to its ancestors."""

from __future__ import annotations

import os

from ..engine.native import allow_readers
from ..host import processes

_decided_in = 0  # a fork doesn't inherit the permission


def admit_readers(ancestor: int) -> None:
    """Admit the descendants of `ancestor`, unless others may have been admitted already.

    A process has one such permission, which can be replaced but not read. MPI libraries set it
    for their own transfers, and fail if it is narrowed. Roundel only loses speed without it.
    """
    global _decided_in
    if os.getpid() not in (ancestor, _decided_in):
        _decided_in = os.getpid()
        if not processes.has_loaded("libmpi"):
            allow_readers(ancestor)
