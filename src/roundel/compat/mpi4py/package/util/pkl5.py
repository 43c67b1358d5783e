"""mpi4py has these classes for objects beyond 2 GiB, which the stand-in's own take as they are."""

from __future__ import annotations

from roundel import MPI
from roundel.MPI import (
    ANY_SOURCE,
    ANY_TAG,
    PROC_NULL,
    ROOT,
    Message,
    Pickle,
    Request,
    Status,
    pickle,
)

__all__ = [
    "ANY_SOURCE",
    "ANY_TAG",
    "PROC_NULL",
    "ROOT",
    "Comm",
    "Intercomm",
    "Intracomm",
    "Message",
    "Pickle",
    "Request",
    "Status",
    "pickle",
]


class Comm(MPI.Comm):
    pass


class Intracomm(Comm, MPI.Intracomm):
    pass


class Intercomm(Comm, MPI.Intercomm):
    pass
